#!/usr/bin/env bash
# Takes heron through its checks and benchmarks on a machine that has a GPU, but no network and no packages.
#
#   scripts/gpu_trial.sh pack BUILD FOLDER    on the build machine, after a build with -DHERON_TESTS=ON
#   FOLDER/gpu_trial.sh run REPORT [FLAG...]  on the GPU's machine; the flags, such as --device, go to heron
#
# SHAPE (qwen3.8-27b:Q4_K_M), DEPTHS (0 32768 131072) and BUDGET (465 seconds in all) change what runs.
set -euo pipefail

TESTS=(test_row_independence test_schedules)
MAX_PACK_MB=60
# What the other machine must have its own of.
NOT_PACKED='^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|cuda|amdhip64|hsa-runtime64))\.so'

here=$(cd "$(dirname "$0")" && pwd)

die() {
    echo "gpu_trial.sh: $*" >&2
    exit 1
}

# The tests hold the full path of their data. This makes it "./data", padded with slashes to the same length.
point_at_packed_data() {
    local program=$1 tests=$2
    FROM="$tests/data" perl -0777 -pi -e '
        $to = "." . "/" x (length($ENV{FROM}) - 5) . "data";
        s/\Q$ENV{FROM}\E/$to/g or die "$ARGV does not name $ENV{FROM}\n"' "$program"
}

pack() {
    local build=$1 folder=$2 program source name library size
    for program in heron "${TESTS[@]/#/tests/}"; do
        [[ -x $build/$program ]] || die "$build/$program is missing; build with -DHERON_TESTS=ON"
    done
    [[ ! -e $folder ]] || die "$folder exists already"
    source=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$build/CMakeCache.txt")
    mkdir -p "$folder"/{bin,lib}
    for program in heron "${TESTS[@]/#/tests/}"; do
        strip -o "$folder/bin/${program#tests/}" "$build/$program"
        while read -r name _ library _; do
            [[ $name =~ $NOT_PACKED || $library != /* ]] || cp -L "$library" "$folder/lib/$name"
        done < <(ldd "$build/$program")
    done
    for program in "${TESTS[@]}"; do
        point_at_packed_data "$folder/bin/$program" "$source/tests"
    done
    gzip --fast "$folder"/bin/* # each program holds the GPU kernels, which shrink to a fraction
    cp -R "$source/tests/data" "$folder/data"
    cp "$0" "$folder/gpu_trial.sh"
    size=$(du -sm "$folder" | cut -f 1)
    ((size < MAX_PACK_MB)) || die "$folder takes $size MB; the limit is $MAX_PACK_MB"
    echo "packed $size MB, for $(getconf GNU_LIBC_VERSION) or later; now run: $folder/gpu_trial.sh run REPORT"
}

# step NAME SECONDS COMMAND...: runs it into REPORT/NAME.txt, within its own limit and what is left of the budget.
step() {
    local name=$1 limit=$2 start=$SECONDS status=0 result=ok
    shift 2
    ((limit <= budget - SECONDS)) || limit=$((budget - SECONDS))
    if ((limit > 0)); then
        echo "\$ $*" >"$report/$name.txt"
        timeout --kill-after=5 "$limit" env LD_LIBRARY_PATH="$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$@" \
            >>"$report/$name.txt" 2>&1 </dev/null || status=$?
        case $status in
        0) ;;
        124) result="stopped at its limit of $limit s" ;;
        *) result="FAILED with status $status" ;;
        esac
    else
        result="skipped: no time is left"
    fi
    [[ $result == ok ]] || failures=$((failures + 1))
    printf '%-24s %4d s  %s\n' "$name" $((SECONDS - start)) "$result" | tee -a "$report/summary.txt"
}

run() {
    local shape=${SHAPE:-qwen3.8-27b:Q4_K_M} budget=${BUDGET:-465} failures=0 report depths depth program
    read -ra depths <<<"${DEPTHS:-0 32768 131072}"
    [[ ! -e $here/bin/heron.gz ]] || gunzip "$here"/bin/*.gz
    [[ -x $here/bin/heron ]] || die "run the copy of this script that 'pack' puts in its folder"
    mkdir -p "$1"
    report=$(cd "$1" && pwd)
    shift
    cd "$here"
    date -u '+%F %T UTC' >"$report/summary.txt"
    local bench=(bin/heron bench --shape "$shape" "$@")

    # NVIDIA's driver compiles the kernels at first use and keeps them. This is the time to load without that cache.
    step cold_start 40 env CUDA_CACHE_DISABLE=1 HERON_GPU_VARIANTS=default \
        bin/heron bench --shape tiny -p 0 -n 1 -r 1 "$@"
    step doctor 100 bin/heron doctor "$@"
    for program in "${TESTS[@]}"; do
        if grep -qs '^device: CPU' "$report/doctor.txt"; then
            echo "$program is left out, since no GPU is in use" | tee -a "$report/summary.txt"
        else
            step "$program" 45 env HERON_TEST_GPU=1 "bin/$program"
        fi
    done
    step topk 15 bin/heron bench topk "$@"
    step gdn 30 bin/heron bench gdn 16 512 128 128 30 "$@"
    step "depth_${depths[0]}" 70 "${bench[@]}" -d "${depths[0]}" -p 512,2048 -n 64 --rows 1,8,16,32,64 -r 3
    step folded 40 "${bench[@]}" --fold-weights -p 512,2048 -n 64 -r 3
    step profile 50 env HERON_PROF=1 "${bench[@]}" -n 16 --rows 1,8,16 -r 1
    # These come last, since filling a long context takes most of the time.
    for depth in "${depths[@]:1}"; do
        step "depth_$depth" $((60 + depth / 1000)) "${bench[@]}" -d "$depth" -n 32 --rows 1,8,16 -r 2
    done

    (cd "$report" && tail -n +1 summary.txt doctor.txt cold_start.txt topk.txt gdn.txt depth_*.txt folded.txt) \
        >"$report/report.txt" 2>/dev/null || true # a skipped step has no file
    echo "the report is $report/report.txt"
    ((failures == 0)) || die "$failures steps did not pass"
}

case ${1:-}:$# in
pack:3) pack "$2" "$3" ;;
run:1) die "name a folder for the report" ;;
run:*) run "${@:2}" ;;
*) die "usage: gpu_trial.sh pack BUILD FOLDER | run REPORT [FLAG...]" ;;
esac
