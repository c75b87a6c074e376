#!/usr/bin/env bash
# usage: man_page.sh PROGRAM OUTPUT
# Writes heron's man page from its own help, so that the two cannot differ.
set -euo pipefail
shopt -s inherit_errexit
export LC_ALL=C
heron=$1

# A command's help quotes its subcommands, as 'heron bench gdn'.
describe() {
    local help subcommand
    help=$("$heron" "$@" --help)
    echo "@command $*"
    echo "$help"
    { grep -o "'heron $* [a-z]*'" <<<"$help" || true; } | tr -d "'" | sort -u | while read -ra subcommand; do
        describe "${subcommand[@]:1}"
    done
}

overview=$("$heron" --help)
version=$("$heron" --version | awk 'NR == 1 { print $2 }')
{
    echo "$overview"
    awk '/^Usage:/ { listing = 1 } /^$/ { listing = 0 } listing && /^  heron [a-z]/ { print $2 }' <<<"$overview" |
        while read -r command; do describe "$command"; done
} | awk -v version="$version" -f "$(dirname "$0")/man_page.awk" >"$2.new"
mv "$2.new" "$2"
