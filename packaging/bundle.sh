#!/usr/bin/env bash
# Builds a relocatable tarball, checks it, and prints its path. `make bundle` runs this; see docs/deployment.md.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
exec 3>&1 </dev/null >&2 # standard output is the path alone
umask 022

packaging=$(realpath "$(dirname "$0")")
build=$(realpath -m "${BUILD_DIR:-build-bundle}")
gpu_targets=${GPU_TARGETS:-all}
rocm=${ROCM:-}
mkdir -p "$build"
stage=$(mktemp -d "$build/stage.XXXXXX")
trap 'rm -rf "$stage"' EXIT
prefix=$stage/prefix

# shellcheck disable=SC2016 # the loader expands it
cmake -S "$packaging/.." -B "$build/cmake" -DHERON_WERROR=OFF -DHERON_STATIC_DEPENDENCIES=ON \
    -DHERON_GPU_TARGETS="$gpu_targets" ${GPU_CACHE:+"-DHERON_GPU_CACHE=$GPU_CACHE"} -DCMAKE_INSTALL_LIBDIR=lib \
    -DCMAKE_INSTALL_RPATH='$ORIGIN/../lib' -DCMAKE_{EXE,SHARED}_LINKER_FLAGS="-Wl,--disable-new-dtags ${LDFLAGS:-}" \
    -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_TARGET_MESSAGES=OFF >/dev/null

# Before the build, so that a wrong folder is refused at once.
[[ $rocm != therock ]] || rocm=$("$packaging/fetch_rocm.sh" "$build/rocm")
[[ ! $rocm ]] || "$packaging/copy_rocm.sh" "$rocm" "$prefix"

MAKEFLAGS=--no-print-directory cmake --build "$build/cmake" -j "${JOBS:-$(nproc)}"
DESTDIR='' cmake --install "$build/cmake" --prefix "$prefix" >/dev/null
while read -r archive; do
    copy_package_licence "$archive" "$prefix/share/doc/heron/licences"
done <"$build/cmake/archives.txt"

version=$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/cmake/CMakeCache.txt")
name=heron-$version-linux-$(uname -m)${rocm:+-rocm}
mv "$prefix" "$stage/$name"
tar -czf "$stage/$name.tar.gz" -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner "$name"

# A tarball that fails does not replace an earlier one.
"$packaging/check_bundle.sh" "$stage/$name.tar.gz" "$gpu_targets" ${rocm:+rocm}
mv "$stage/$name.tar.gz" "$build"
echo "$build/$name.tar.gz" >&3
