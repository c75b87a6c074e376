#!/usr/bin/env python3
"""Runs heron and any number of peers' llama-bench in turns, and prints median speeds and the ratio to the best peer.

bench/compare.py --peer llama.cpp/build/bin/llama-bench --peer 'ik_llama.cpp/build/bin/llama-bench -rtr 1' a.gguf b.gguf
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
    return f"{test} @ d{row['n_depth']}" if row.get("n_depth") else test


def label_of(command: list[str]) -> str:
    """The checkout that a peer was built in, or else the program, and then its own flags."""
    program = Path(command[0]).absolute()
    checkouts = [folder.parent.name for folder in program.parents if folder.name.startswith("build")]
    return " ".join([checkouts[0] if checkouts else program.name, *command[1:]])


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


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def report(model: Path, ours: Results, peers: list[Results]) -> None:
    for test in ours.speeds:
        speeds = [median(results.speeds[test]) for results in (ours, *peers)]
        ratio = speeds[0] / max(speeds[1:])
        print_row(model.stem, ours.kernels, test, *(f"{speed:.1f}" for speed in speeds), f"{ratio:.2f}")
    peaks = [results.peak_bytes / 1e6 for results in (ours, *peers)]
    label = f"peak MB, for a file of {model.stat().st_size / 1e6:.0f}"
    print_row(model.stem, ours.kernels, label, *(f"{peak:.0f}" for peak in peaks), f"{peaks[0] / min(peaks[1:]):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument(
        "--peer", required=True, action="append", type=shlex.split, help="a llama-bench and its own flags; repeatable"
    )
    parser.add_argument("--heron", default=str(HERON))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each program gets")
    parser.add_argument("-p", default="512", help="prompt lengths")
    parser.add_argument("-n", default="64", help="generation lengths")
    parser.add_argument("-d", help="depths, which not every peer takes")
    parser.add_argument("-t", default=str(len(os.sched_getaffinity(0))), help="threads")
    args = parser.parse_args()

    flags = ["-p", args.p, "-n", args.n, "-t", args.t, "-r", "1", "-o", "json", *(["-d", args.d] if args.d else [])]
    commands = [[args.heron, "bench"], *args.peer]
    print_row("model", "kernels", "test", "heron", *map(label_of, args.peer), "ratio to the best")
    print("|---|---|---|" + "--:|" * (len(commands) + 1))
    for model in args.models:
        results = [Results() for _ in commands]
        for _ in range(args.rounds):
            for command, own in zip(commands, results, strict=True):
                measure([*command, "-m", str(model), *flags], own)
        report(model, results[0], results[1:])


if __name__ == "__main__":
    main()
