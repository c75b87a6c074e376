#!/usr/bin/env bash
# Makes build-compose/docker-compose, of version 2.24.4 or later: this machine's, else conda-forge's, else the
# distribution's. It needs no root and no container engine, and changes nothing outside build-compose.
set -euo pipefail
exec </dev/null >&2

cd "$(dirname "$0")/.."
folder=$PWD/build-compose
rm -rf "$folder"
mkdir "$folder"

# Links the first program that is new enough for !override. conda-forge's says that it is "dev", which sorts last.
take_one_of() {
    local program version
    for program; do
        version=$("$program" version --short 2>/dev/null) || continue
        printf '%s\n' 2.24.4 "${version#v}" | sort --version-sort --check=quiet || continue
        ln -s "$program" "$folder/docker-compose"
        return
    done
    return 1
}

from_conda() {
    command -v micromamba >/dev/null || return
    echo "Installing Docker Compose from conda-forge"
    micromamba create --yes --quiet --prefix "$folder/conda" --channel conda-forge docker-compose=5 &&
        take_one_of "$folder/conda/bin/docker-compose"
}

# Debian 12's is too old, so Debian 13's is asked for at the mirror that the machine already uses.
from_apt() {
    command -v apt-get >/dev/null || return
    echo "Unpacking Docker Compose from apt"
    mkdir -p "$folder/apt/lists/partial"
    cd "$folder/apt"
    local options=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User="$(id -un)")
    local mirror
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
    if [[ -n $mirror ]]; then
        echo "deb $mirror trixie main" >sources.list
        options+=(-o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-)
    fi
    apt-get "${options[@]}" update || true # one broken source need not stop the rest
    apt-get "${options[@]}" download docker-compose-v2 2>/dev/null || # Ubuntu's name
        apt-get "${options[@]}" download docker-compose || return
    dpkg -x ./*.deb . && take_one_of "$PWD"/usr/lib*/docker/cli-plugins/docker-compose
}

take_one_of {~/.docker,/usr{/local,}/lib{exec,}/docker}/cli-plugins/docker-compose "$(command -v docker-compose)" ||
    from_conda || from_apt || {
    echo "Checking compose.yaml needs Docker Compose 2.24.4 or later, and it could not be installed. Put one on the path."
    exit 1
}
