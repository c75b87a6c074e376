#!/usr/bin/env python3
"""Runs heron and its peers in turns, on the same files and threads, and prints medians and ratios to the best peer.

bench/compare.py --peer llama.cpp/build/bin --peer ik_llama.cpp/build/bin a.gguf b.gguf

A peer's folder holds llama-bench, and for some work llama-batched-bench and ik_llama.cpp's llama-sweep-bench.
"""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from engines import Engine, Figure, Heron, peer_in

HERON = Path(__file__).resolve().parents[1] / "build" / "heron"
USERS = [4, 8]
SHORT_PROMPT = 8


@dataclass
class Work:
    rows: list[str]
    measure: Callable[[Engine, Path], list[Figure]]
    is_cost: bool = False  # so that less is better


def known_work(prompt: int, generated: int, depth: int) -> dict[str, Work]:
    def start(engine: Engine, model: Path) -> list[Figure]:
        peak_bytes = engine.first_token(model, prompt).peak_bytes  # first, as it brings the file into the page cache
        return [Figure(engine.first_token(model, SHORT_PROMPT).seconds * 1e3), Figure(peak_bytes / 1e6)]

    return {
        "speed": Work([f"prefill {prompt}", "decode"], lambda engine, model: engine.speed(model, prompt, generated)),
        "users": Work(
            [f"{count} users" for count in USERS], lambda engine, model: engine.users(model, USERS, generated)
        ),
        "depth": Work(
            [f"prefill {prompt} at {depth}", f"decode at {depth}"],
            lambda engine, model: engine.speed_at_depth(model, prompt, generated, depth),
        ),
        "start": Work(["first token, ms", "peak memory, MB"], start, is_cost=True),
    }


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def compare(work: Work, model: Path, engines: list[Engine], rounds: int) -> None:
    """Heron is the first engine. A ratio above 1 is in its favour."""
    results = [[work.measure(engine, model) for engine in engines] for _ in range(rounds)]
    for i, name in enumerate(work.rows):
        ours, *peers = [median(result[engine][i].value for result in results) for engine in range(len(engines))]
        ratio = min(peers) / ours if work.is_cost else ours / max(peers)
        shares = [share for result in results if (share := result[0][i].share)]
        cells = [f"{value:.{0 if value >= 100 else 1}f}" for value in (ours, *peers)]
        print_row(model.stem, name, *cells, f"{ratio:.2f}", f"{median(shares):.0%}" if shares else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--peer", required=True, action="append", type=Path, help="a folder of programs; repeatable")
    parser.add_argument("--heron", type=Path, default=HERON)
    parser.add_argument("--work", default="speed,users,depth,start", help="some of %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("-p", type=int, default=512, help="tokens of prompt")
    parser.add_argument("-n", type=int, default=32, help="steps of a generation")
    parser.add_argument("-d", type=int, default=8192, help="the depth, a multiple of the prompt")
    parser.add_argument("-t", type=int, default=len(os.sched_getaffinity(0)), help="threads")
    args = parser.parse_args()
    if min(args.rounds, args.p, args.n, args.d, args.t) < 1 or args.d % args.p:
        parser.error("numbers must be positive, and -d a multiple of -p")
    known, wanted = known_work(args.p, args.n, args.d), args.work.split(",")
    if not known.keys() >= set(wanted):
        parser.error(f"--work takes some of {','.join(known)}")
    for path in (args.heron, *args.models, *(folder / "llama-bench" for folder in args.peer)):
        if not path.exists():
            parser.error(f"there is no {path}")

    engines = [Heron(args.heron, args.t), *(peer_in(folder, args.t) for folder in args.peer)]
    print_row("Model", "Work", *(engine.label for engine in engines), "Ratio", "Share")
    print("|---|---|" + "--:|" * (len(engines) + 2))
    for name in wanted:
        for model in args.models:
            compare(known[name], model, engines, args.rounds)


if __name__ == "__main__":
    main()
