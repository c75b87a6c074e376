#!/usr/bin/env bash
# usage: copy_rocm.sh ROCM PREFIX
# Copies the HIP runtime that is under ROCM into PREFIX/lib, with all that it needs beyond glibc, and their licences.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

(($# == 2)) || fail "usage: copy_rocm.sh ROCM PREFIX"
[[ -d $1 ]] || fail "there is no folder '$1' to take a ROCm runtime from"
hip=$(find -L "$1" -maxdepth 3 -name 'libamdhip64.so.[67]' -printf '%f\t%p\n' 2>/dev/null | sort -V | tail -n 1 || true)
[[ $hip ]] || fail "there is no libamdhip64.so.6 or .so.7 under '$1'"
from=$(dirname "$(realpath "${hip#*$'\t'}")")
to=$2/lib
licences=$2/share/doc/heron/licences

# By the name that the loader asks for. The runtime may open all but the first with dlopen, which ldd cannot see.
declare -A sources
for root in "$from/${hip%%$'\t'*}" "$from"/{libamd_comgr.so.[0-9],libhsa-amd-aqlprofile64.so{,.[0-9]},librocdxg.so}; do
    [[ -e $root ]] || continue
    sources[${root##*/}]=$root
    needed=$(needed_libraries "$root" "$from")
    while IFS=$'\t' read -r name path; do
        [[ $path != "not found" ]] || fail "${root##*/} needs $name, which is neither in '$from' nor on this system"
        [[ ! $name ]] || sources[$name]=$path
    done <<<"$needed"
done

# ROCm's own folders are kept, as its libraries look for data relative to themselves. The system's libraries get a
# folder that is off the program's RPATH, so that the host's libcurl is not given them.
declare -A folder_of folders
for name in "${!sources[@]}"; do
    folder=$(realpath --relative-base="$from" "$(dirname "${sources[$name]}")")
    if [[ $folder == /* ]]; then
        folder=rocm_system
        copy_package_licence "${sources[$name]}" "$licences"
    fi
    install -D -m 755 "${sources[$name]}" "$to/$folder/$name"
    folder_of[$name]=$folder
    folders[$folder]=
done

# LD_LIBRARY_PATH outranks the RUNPATH that they come with, but not an RPATH.
for name in "${!sources[@]}"; do
    rpath=
    for folder in "${!folders[@]}"; do
        rpath+=":\$ORIGIN/$(realpath --relative-to="$to/${folder_of[$name]}" "$to/$folder")"
    done
    patchelf --force-rpath --set-rpath "${rpath#:}" "$to/${folder_of[$name]}/$name"
done

names=rocm_sysdeps/share/libdrm/amdgpu.ids # of the cards
[[ ! -f $from/$names ]] || install -D -m 644 "$from/$names" "$to/$names"

notices=("$from"/../share/doc/*/{LICEN[CS]E,NOTICE,COPYING}*)
if [[ -d $from/../share/doc/heron/licences ]]; then # the runtime is an earlier bundle's
    mkdir -p "$licences"
    cp -RT "$from/../share/doc/heron/licences" "$licences"
elif ((${#notices[@]} == 0)); then
    echo "warning: ROCm's licences were not found; add them before you pass the bundle on" >&2
fi
for notice in "${notices[@]}"; do
    [[ ! -f $notice ]] || install -D -m 644 -t "$licences/$(basename "$(dirname "$notice")")" "$notice"
done
echo "Copied ${#sources[@]} libraries for $from/${hip%%$'\t'*}" >&2
