#!/usr/bin/env bash
# Installs what this machine lacks to build heron, to bundle it as well, to test it, or to lint it too: each level
# includes those before it. "browser" is "test" with Chromium, "fuzz" is "test" with libFuzzer, and "arm64" is "test"
# with a cross compiler and an emulator. Does nothing if all is there.
# GPU_TARGETS is the Makefile's. Unless it names targets, heron can do without the compiler for GPU kernels.
# shellcheck disable=SC2317,SC2329 # lists and probes are called by name
set -euo pipefail
exec </dev/null >&2 # standard input and output belong to the chat that follows

level=${1:-build}
python=${PYTHON:-python3}
gpu_targets=${GPU_TARGETS:-auto}
read -ra compiler <<<"${CC:-cc}"
if [[ $# -gt 1 || ! $level =~ ^(build|bundle|test|lint|browser|fuzz|arm64)$ ]]; then
    echo "usage: scripts/setup.sh [build|bundle|test|lint|browser|fuzz|arm64]"
    exit 2
fi

# Each list has lines of: need WHAT PACKAGES PROBE...
# PACKAGES are alternatives, best first; a comma joins packages that go together.
tools() {
    need "a C compiler" "gcc,libc6-dev clang,libc6-dev" compiles stdio.h
    need "make" "make" command -v make
    need "CMake 3.16 or later" "cmake" has_cmake
    need "pkg-config" "pkgconf pkg-config" command -v pkg-config
    need "CA certificates" "ca-certificates" has_certificates
    [[ $level != build ]] || return 0
    need "patchelf" "patchelf" command -v patchelf
    need "curl" "curl" command -v curl
    is_for_tests || return 0
    need "Python 3.10 or later, with venv" "python3-venv" \
        "$python" -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 10))'
    need "the openssl command" "openssl" command -v openssl
    need "a C++ compiler, to check the public header" "g++" command -v c++
    need "localedef's character maps" "locales" test -d /usr/share/i18n/charmaps
    need "ip, to confine the coding agents" "iproute2" env PATH="$PATH:/usr/sbin:/sbin" ip -V
    if [[ $level == browser ]]; then
        need "Chromium and its driver" "chromium,chromium-driver" chromedriver --version
    fi
    if [[ $level == fuzz ]]; then
        need "clang with libFuzzer" "clang-22,libclang-rt-22-dev clang,libclang-rt-dev" \
            "$(dirname "$0")/find_libfuzzer.sh"
    fi
    if [[ $level == arm64 ]]; then
        need "gcc for aarch64" "gcc-aarch64-linux-gnu" command -v aarch64-linux-gnu-gcc
        need "qemu for aarch64 programs" "qemu-user" command -v qemu-aarch64
    fi
    [[ $level == lint ]] || return 0
    need "ShellCheck" "shellcheck" command -v shellcheck
    need "zsh, to check its completion" "zsh" command -v zsh
    need "fish, to check its completion" "fish" command -v fish
    need "mandoc, to check the man page" "mandoc" command -v mandoc
}

libraries() {
    need "json-c" "libjson-c-dev" pkg-config --exists json-c
    need "YAJL" "libyajl-dev" pkg-config --exists yajl
    need "PCRE2" "libpcre2-dev" pkg-config --exists libpcre2-8
    need "utf8proc" "libutf8proc-dev" pkg-config --exists libutf8proc
    need "libevent" "libevent-dev" pkg-config --exists libevent_core libevent_extra libevent_pthreads
    need "libedit" "libedit-dev" pkg-config --exists libedit
    need "Nettle" "nettle-dev" pkg-config --exists nettle
    need "xxHash" "libxxhash-dev" pkg-config --exists libxxhash
    need "libcurl" "libcurl4-openssl-dev libcurl4-gnutls-dev libcurl4-nss-dev" pkg-config --exists libcurl
    is_for_tests || return 0
    need "cmocka" "libcmocka-dev" pkg-config --exists cmocka
    need "SIMDe" "libsimde-dev" compiles simde/simde-features.h
}

gpu_compiler() {
    [[ $gpu_targets != none ]] || return 0
    [[ $level != build || $gpu_targets != auto ]] || has_gpu || return 0
    local version packages=()
    for version in 22 21 20; do
        packages+=("clang-$version,lld-$version")
        ! is_for_tests || packages[-1]+=",llvm-$version" # to disassemble
    done
    need "clang 20 to 23 with its lld, for GPU kernels" "${packages[*]}" has_gpu_compiler
}

is_for_tests() {
    [[ $level != build && $level != bundle ]]
}

has_gpu() {
    local devices=${HERON_SYSTEM_ROOT:-}/dev
    [[ -e $devices/kfd || -e $devices/nvidiactl || -e $devices/dxg ]]
}

# The first that cmake/GpuImages.cmake would take.
has_gpu_compiler() {
    local clang version
    for clang in clang-22 clang-23 clang-21 clang-20 clang; do
        version=$("$clang" -dumpversion) || continue
        if ((${version%%.*} >= 20 && ${version%%.*} <= 23)) && [[ -x $("$clang" -print-prog-name=ld.lld) ]]; then
            ! is_for_tests || [[ -x $("$clang" -print-prog-name=llvm-objdump) ]]
            return
        fi
    done
    return 1
}

compiles() {
    echo "int main(void) { return 0; }" | "${compiler[@]}" -include "$1" -x c - -o "$scratch/probe"
}

has_cmake() {
    echo "cmake_minimum_required(VERSION 3.16)" >"$scratch/probe.cmake" && cmake -P "$scratch/probe.cmake"
}

has_certificates() {
    [[ -s ${SSL_CERT_FILE:-} || -s ${CURL_CA_BUNDLE:-} || -s /etc/ssl/certs/ca-certificates.crt ||
        -s /etc/pki/tls/certs/ca-bundle.crt || -s /etc/ssl/ca-bundle.pem || -s /etc/ssl/cert.pem ]]
}

need() {
    if ! "${@:3}" >/dev/null 2>&1; then
        missing+=("$1")
        offers+=("$2")
    fi
}

find_missing() {
    missing=()
    offers=()
    for list; do "$list"; done
}

can_install() {
    command -v apt-get >/dev/null && { ((EUID == 0)) || command -v sudo >/dev/null; }
}

# sudo clears the environment, where a proxy may be named.
apt_as_root() {
    local command=(env DEBIAN_FRONTEND=noninteractive) name
    for name in http_proxy https_proxy no_proxy; do
        [[ -z ${!name:-} ]] || command+=("$name=${!name}")
    done
    ((EUID == 0)) || command=(sudo "${command[@]}")
    "${command[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

# Whatever fails here is found missing afterwards, and named then.
install_missing() {
    find_missing "$1"
    ((${#missing[@]})) && can_install || return 0
    if [[ -z $updated ]]; then
        updated=yes
        echo "Updating the package lists"
        apt_as_root update || true # one broken source need not stop the rest
    fi
    local chosen=() offer alternative packages
    for offer in "${offers[@]}"; do
        for alternative in $offer; do
            IFS=, read -ra packages <<<"$alternative"
            if apt-get --simulate install --no-remove --no-install-recommends "${packages[@]}" >/dev/null 2>&1; then
                chosen+=("${packages[@]}")
                break
            fi
        done
    done
    ((${#chosen[@]})) || return 0
    echo "Installing ${chosen[*]}"
    apt_as_root install --yes --no-remove --no-install-recommends "${chosen[@]}" >/dev/null || true
}

report_missing() {
    echo "heron needs these, and they could not be installed:"
    for i in "${!missing[@]}"; do
        local choices=${offers[i]// / or }
        echo "  ${missing[i]} (on Debian and Ubuntu: ${choices//,/ and })"
    done
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt here. Install them, with their headers, by this system's package manager."
    elif ! can_install; then
        echo "Installing needs root, and there is no sudo here. Run 'scripts/setup.sh $level' as root."
    else
        echo "Check the network and apt's sources; on Ubuntu, some of these packages are in 'universe'."
    fi
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
updated=

find_missing tools libraries gpu_compiler
((${#missing[@]})) || exit 0
# Libraries are probed with the tools, so those come first: a libcurl of another flavour must be seen, not replaced.
install_missing tools
install_missing libraries
install_missing gpu_compiler
hash -r
find_missing tools libraries
[[ $gpu_targets == auto ]] || gpu_compiler # otherwise the build says what it lacks, and goes on
((${#missing[@]})) || exit 0
report_missing
exit 1
