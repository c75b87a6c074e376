#!/usr/bin/env bash
# usage: check_bundle.sh TARBALL GPU_TARGETS [rocm]
# Checks a bundle as its user will get it: unpacked somewhere else, and run with an empty environment.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

MOST_BYTES=30000000 # without a ROCm runtime

(($# == 2 || $# == 3)) || fail "usage: check_bundle.sh TARBALL GPU_TARGETS [rocm]"
checkout=$(realpath "$(dirname "$0")/..")
tarball=$(realpath "$1")
with_rocm=${3:-}
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
bundle="$scratch/moved bundle"
mkdir "$bundle"
tar -xf "$tarball" -C "$bundle" --strip-components=1
heron=$bundle/bin/heron

# Reads words, and prints each once, in order, on one line.
as_set() {
    tr -s ' ,;' '\n' | sort -u | xargs
}

# Each library of the bundle has a broken namesake on LD_LIBRARY_PATH, which the loader must never try.
check_libraries() {
    local files file needed name path
    mapfile -t files < <(find "$bundle/lib" -type f -name '*.so*')
    mkdir decoys
    for file in "${files[@]}"; do echo decoy >"decoys/${file##*/}"; done
    for file in "$heron" "${files[@]}"; do
        needed=$(needed_libraries "$file" "$scratch/decoys")
        while IFS=$'\t' read -r name path; do
            [[ ! $name || $path == "$bundle"/* ]] || fail "${file#"$bundle/"} needs $name from outside the bundle ($path)"
        done <<<"$needed"
    done
    echo "ok: it needs only glibc, $(objdump -p "$heron" "${files[@]}" | sed -n 's/.* GLIBC_\([0-9]\)/\1/p' | sort -V | tail -n 1) or later"
}

check_version() {
    version=$(env -i "$heron" --version)
    [[ $version == "heron "[0-9]* ]] || fail "--version printed '$version'"
    echo "ok: ${version%%$'\n'*}"
}

# Both by the program's word, and by the target that each image names in its own bytes.
check_chips() {
    local asked=${1,,} listed inside file
    [[ ! $asked =~ ^(all|auto)$ ]] || asked=$(sed -n 's/^set(KNOWN_TARGETS \(.*\))$/\1/p' "$checkout/cmake/GpuImages.cmake")
    asked=$(as_set <<<"$asked")
    listed=$(sed -n 's/^GPU kernels: //p' <<<"$version" | as_set)
    [[ $listed == "$asked" ]] || fail "the GPU targets are '$listed', but '$asked' were asked for"
    for file in bin/heron lib/libheron.so lib/libheron.a; do
        inside=$(strings -a "$bundle/$file" |
            sed -nE 's/.*amdgcn-amd-amdhsa--(gfx[0-9a-f]+).*/\1/p; s/^\.target sm_.*/ptx/p' | as_set)
        [[ ${inside:-none} == "$asked" ]] || fail "$file holds kernels for '$inside', but '$asked' were asked for"
    done
    echo "ok: its GPU targets are $asked"
}

check_names() {
    local links=("$bundle"/libexec/heron/*) link
    ((${#links[@]})) || fail "the compatible names are missing"
    for link in "${links[@]}"; do
        [[ $link -ef $heron ]] || fail "${link#"$bundle/"} does not lead to the program"
    done
    echo "ok: ${links[*]##*/} lead to it"
}

# heron looks for HIP only on a machine that may have a GPU, so it is shown one. No device has the name that doctor is
# given, so that stops after its report.
check_runtime() {
    local report
    mkdir -p machine/dev
    touch machine/dev/dxg
    report=$(env -i HERON_SYSTEM_ROOT="$scratch/machine" LD_LIBRARY_PATH="$scratch/decoys" "$heron" doctor --device ROCm99 2>&1 || true)
    [[ $report =~ "ROCm runtime: "(HIP [0-9.]+)", from $bundle/" ]] || fail "the bundled runtime does not load: $report"
    echo "ok: its own ${BASH_REMATCH[1]} loads"
}

# On the CPU, as this machine's GPU need not be one that the bundle is for.
check_generation() {
    cp "$checkout/tests/data/tiny/llama/model.gguf" .
    if ! env -i "$heron" run model.gguf Hello --cpu --temp 0 -n 4 >reply 2>log </dev/null ||
        ! grep -q '^\[reply: 4 tokens' log || [[ ! -s reply ]]; then
        fail "it generates no tokens: $(<log)"
    fi
    echo "ok: it generates tokens"
}

check_size() {
    local bytes
    bytes=$(stat -c %s "$tarball")
    ((bytes < MOST_BYTES)) || fail "the tarball has $bytes bytes, and must have under $MOST_BYTES"
    echo "ok: it has $bytes bytes"
}

check_libraries
check_version
check_chips "$2"
check_names
check_generation
if [[ $with_rocm ]]; then check_runtime; else check_size; fi
