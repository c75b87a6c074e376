#!/usr/bin/env python3
"""Runs heron and a peer's llama-bench in turns on the same files, and prints median speeds and their ratio.

bench/compare.py --peer llama.cpp/build/bin/llama-bench a.gguf b.gguf
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

HERON = Path(__file__).resolve().parents[1] / "build" / "heron"


@dataclass
class Results:
    """One program's on one file."""

    speeds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    peak_bytes: int = 0
    kernels: str = ""


def name_of(row: dict[str, Any]) -> str:
    test = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
    return f"{test} @ d{row['n_depth']}" if row["n_depth"] else test


def measure(command: list[str], results: Results) -> None:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {shlex.join(command)}")
    results.peak_bytes = max(results.peak_bytes, usage.ru_maxrss * 1024)
    for row in json.loads(output):
        results.speeds[name_of(row)] += row["samples_ts"]
        results.kernels = row.get("kernels", "")


def report(model: Path, ours: Results, theirs: Results) -> None:
    for test, samples in ours.speeds.items():
        speed, peer_speed = median(samples), median(theirs.speeds[test])
        print(f"| {model.stem} | {ours.kernels} | {test} | {speed:.1f} | {peer_speed:.1f} | {speed / peer_speed:.2f} |")
    peak, peer_peak = ours.peak_bytes / 1e6, theirs.peak_bytes / 1e6
    label = f"peak MB, for a file of {model.stat().st_size / 1e6:.0f}"
    print(f"| {model.stem} | {ours.kernels} | {label} | {peak:.0f} | {peer_peak:.0f} | {peak / peer_peak:.2f} |")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--peer", required=True, help="the peer's llama-bench, and any flags of its own")
    parser.add_argument("--heron", default=str(HERON))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each program gets")
    parser.add_argument("-p", default="512", help="prompt lengths")
    parser.add_argument("-n", default="64", help="generation lengths")
    parser.add_argument("-d", default="0", help="depths")
    parser.add_argument("-t", default=str(len(os.sched_getaffinity(0))), help="threads")
    args = parser.parse_args()

    flags = ["-p", args.p, "-n", args.n, "-d", args.d, "-t", args.t, "-r", "1", "-o", "json"]
    print("| model | kernels | test | heron | peer | ratio |\n|---|---|---|--:|--:|--:|")
    for model in args.models:
        ours, theirs = Results(), Results()
        for _ in range(args.rounds):
            measure([args.heron, "bench", "-m", str(model), *flags], ours)
            measure([*shlex.split(args.peer), "-m", str(model), *flags], theirs)
        report(model, ours, theirs)


if __name__ == "__main__":
    main()
