#!/usr/bin/env bash
# usage: fetch_rocm.sh FOLDER
# Prints the place of AMD's TheRock build of ROCm under FOLDER, after downloading and unpacking it if it is missing.
# ROCM_VERSION, ROCM_URL and ROCM_SHA256 replace the pin.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

# AMD publishes no checksums. Two other projects that downloaded this file give this one.
PINNED_VERSION=10.1.0
PINNED_SHA256=50deb993035bc2f6a5aba5e3de8d476d8c512a2eec2cbfd5aa569d71e0b8b337

(($# == 1)) || fail "usage: fetch_rocm.sh FOLDER"
version=${ROCM_VERSION:-$PINNED_VERSION}
[[ $version =~ ^[0-9][0-9A-Za-z.+-]*$ ]] || fail "ROCM_VERSION is '$version', not a version such as $PINNED_VERSION"
expected=${ROCM_SHA256:-}
[[ $expected || $version != "$PINNED_VERSION" ]] || expected=$PINNED_SHA256

# Only the maths libraries are specific to the chip in the name.
name=therock-dist-linux-gfx1151-$version
url=${ROCM_URL:-https://stable.repo.amd.com/rocm/core/tarball/$name.tar.gz}
tree=$1/$name
tarball=$tree.tar.gz

is_expected() {
    actual=$(sha256sum <"$1" | cut -d ' ' -f 1)
    [[ $expected ]] || echo "warning: ROCm $version is unverified; ROCM_SHA256=$actual would pin it" >&2
    [[ ${expected,,} == "$actual" || ! $expected ]]
}

download() {
    echo "Downloading $url" >&2
    curl --fail --location --progress-bar --retry 3 --continue-at - --output "$tarball.part" "$url" ||
        fail "could not download $url; put the file at $tarball, or give a runtime's folder as ROCM"
    if ! is_expected "$tarball.part"; then
        rm "$tarball.part"
        fail "$url has the SHA-256 $actual, not $expected"
    fi
    mv "$tarball.part" "$tarball"
}

if [[ ! -d $tree ]]; then
    mkdir -p "$1"
    if [[ -f $tarball ]]; then
        is_expected "$tarball" || fail "$tarball has the SHA-256 $actual, not $expected; remove it to download it again"
    else
        download
    fi
    rm -rf "$tree.part"
    mkdir "$tree.part"
    tar -xf "$tarball" -C "$tree.part" --no-same-owner --exclude='*.a' || fail "$tarball cannot be unpacked"
    mv "$tree.part" "$tree"
fi
echo "$tree"
