# shellcheck shell=bash
# What the bundle's scripts share.
set -euo pipefail
shopt -s inherit_errexit nullglob
export LC_ALL=C

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Prints NAME, a tab and PATH for all that an ELF file needs beyond glibc, at any depth, with FOLDER as the only
# LD_LIBRARY_PATH. PATH is "not found" for a library that is missing.
needed_libraries() {
    local file=$1 folder=$2 listing
    listing=$(env -i LD_LIBRARY_PATH="$folder" "$(command -v ldd)" "$file" 2>&1) || fail "$file cannot be loaded: $listing"
    sed -nE -e '/^\t(lib(c|m|mvec|dl|rt|pthread|resolv|util|anl)\.so\.|[^ ]*ld-linux)/d' \
        -e 's/ \(0x[0-9a-f]+\)$//; s/^\t([^ ]+) => /\1\t/p' <<<"$listing"
}

# Copies the licence of the package that installed FILE into FOLDER, with the standard texts that it refers to.
copy_package_licence() {
    local file folder=$2 owner notice text
    file=$(realpath "$1")
    owner=$(dpkg-query --search "$file" 2>/dev/null || dpkg-query --search "${file#/usr}" 2>/dev/null || true)
    notice=/usr/share/doc/${owner%%:*}/copyright
    if [[ ! -f $notice ]]; then
        echo "warning: no licence was found for $file; add it before you pass the bundle on" >&2
        return
    fi
    install -D -m 644 "$notice" "$folder/${owner%%:*}.txt"
    for text in /usr/share/common-licenses/*; do
        ! grep -qF "$text" "$notice" || install -D -m 644 -t "$folder/common-licenses" "$text"
    done
}
