#!/usr/bin/env bash
# Prints the name of a clang that can link a libFuzzer target, or fails.
set -euo pipefail

program=$(mktemp)
trap 'rm -f "$program"' EXIT
for clang in clang-22 clang-23 clang-21 clang-20 clang; do
    if echo "int LLVMFuzzerTestOneInput(void) { return 0; }" |
        "$clang" -fsanitize=fuzzer,address -x c - -o "$program" 2>/dev/null; then
        echo "$clang"
        exit
    fi
done
exit 1
