#!/usr/bin/env bash
# Makes build-go/bin/go and gofmt, of Go 1.23 or later: this machine's, else conda-forge's, else the distribution's.
# It needs no root, and changes nothing outside build-go.
set -euo pipefail
exec </dev/null >&2

cd "$(dirname "$0")/.."
folder=$PWD/build-go
rm -rf "$folder"
mkdir -p "$folder/bin"

# Debian 12 has it in its backports alone, which are asked for at the mirror that the machine already uses.
unpack_from_apt() {
    mkdir -p "$folder/apt/lists/partial"
    cd "$folder/apt"
    local options=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User="$(id -un)")
    local mirror name
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
    if [[ -n $mirror ]]; then
        echo "deb $mirror bookworm-backports main" >sources.list
        options+=(-o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-)
    fi
    apt-get "${options[@]}" update || true # one broken source need not stop the rest
    name=$(apt-cache "${options[@]}" pkgnames golang-1. | sed -nE 's/^(golang-1\.(2[3-9]|[3-9][0-9]))-go$/\1/p' | sort | sed -n 1p)
    [[ -n $name ]] && apt-get "${options[@]}" download "$name-go" "$name-src" || return
    for package in *.deb; do dpkg -x "$package" . || return; done
    root=$PWD/usr/lib/go-${name#golang-}
}

if [[ $(go env GOVERSION 2>/dev/null) =~ ^go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 23)); then
    root=$(go env GOROOT)
elif command -v micromamba >/dev/null; then
    echo "Installing Go from conda-forge"
    micromamba create --yes --quiet --prefix "$folder/conda" --channel conda-forge go-nocgo=1.23 # brings no C compiler
    root=$folder/conda
elif ! { command -v apt-get >/dev/null && echo "Unpacking Go from apt" && unpack_from_apt; }; then
    echo "The Go package needs Go 1.23 or later, and it could not be installed. Put one on the path."
    exit 1
fi
ln -s "$root/bin/gofmt" "$root/bin/go" "$folder/bin"
