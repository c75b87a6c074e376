#!/usr/bin/env python3
"""Measures speculative decoding: on a file edit and a story beside llama-server, or round by round.

bench/speculation.py serve model.gguf --peer llama.cpp/build/bin/llama-server [--useless other.gguf]
bench/speculation.py rounds model.gguf [-md drafter.gguf]
"""

import argparse
import os
import shlex
import subprocess
from statistics import median
from typing import Any

from serving import HERON, request, serving

PROBE = HERON.parents[1] / "build-test" / "tests" / "draft_costs"
SOURCE = '''\
import csv
from collections import defaultdict


def read_sightings(path):
    """Reads rows of date, site and count."""
    with open(path, newline="") as file:
        return [(row["date"], row["site"], int(row["count"])) for row in csv.DictReader(file)]


def totals_by_site(sightings):
    totals = defaultdict(int)
    for date, site, count in sightings:
        totals[site] += count
    return dict(totals)


def busiest_site(sightings):
    totals = totals_by_site(sightings)
    if not totals:
        return None
    return max(totals, key=totals.get)


def print_report(path):
    sightings = read_sightings(path)
    for site, total in sorted(totals_by_site(sightings).items()):
        print(f"{site:20} {total:6}")
    print("Busiest:", busiest_site(sightings))
'''
TASKS = {
    "edit": f"Rename totals_by_site to site_totals, and give back the whole file.\n\n```python\n{SOURCE}```",
    "story": "Write a long story about a heron.",
}


def timings_of(port: int, task: str) -> Any:
    body = {"messages": [{"role": "user", "content": TASKS[task]}], "max_tokens": 256, "temperature": 0}
    return request(port, "/v1/chat/completions", body)["timings"]


def compare_servers(args: argparse.Namespace) -> None:
    """The servers take turns. Each ratio is to the plain decoding of the same program."""
    flags = ["-m", args.model, "-t", args.t, "-c", "2048"]
    heron, peer = [args.heron, "serve", *flags], [*shlex.split(args.peer), *flags]
    arms = {
        ("heron", "none"): [*heron, "--spec-type", "none"],
        ("heron", "ngram"): [*heron, "--spec-type", "ngram"],
        ("heron", "auto"): heron,
        **({("heron", "auto, useless drafter"): [*heron, "-md", args.useless]} if args.useless else {}),
        ("peer", "none"): peer,
        ("peer", args.peer_type): [*peer, "--spec-type", args.peer_type],
    }
    print("| task | program | drafts | tokens/s | ratio | accepted |\n|---|---|---|--:|--:|--:|")
    for task in TASKS:
        runs: dict[tuple[str, str], list[Any]] = {arm: [] for arm in arms}
        for _ in range(args.rounds):
            for arm, command in arms.items():
                with serving(command) as port:  # afresh, so that none has learnt or cached the reply
                    runs[arm].append(timings_of(port, task))
        speeds = {arm: median(timing["predicted_per_second"] for timing in runs[arm]) for arm in arms}
        for (program, drafts), speed in speeds.items():
            last = runs[program, drafts][-1]
            accepted = f"{last['draft_n_accepted']} of {last['draft_n']}" if last.get("draft_n") else ""
            ratio = speed / speeds[program, "none"]
            print(f"| {task} | {program} | {drafts} | {speed:.1f} | {ratio:.2f} | {accepted} |", flush=True)


def time_rounds(args: argparse.Namespace) -> None:
    """Acceptance is scripted, so the weights may be random."""
    command = [args.probe, args.model, "-t", args.t, *(["-md", args.md] if args.md else [])]
    rows = [[float(word) for word in line.split()] for line in subprocess.check_output(command).splitlines()]
    plain = median(verifying for length, _, verifying in rows if length == 0)
    print(f"A plain step takes {1000 * plain:.1f} ms.\n\n| drafts | drafting, in steps | verifying |\n|--:|--:|--:|")
    for length in sorted({row[0] for row in rows} - {0}):
        drafting, verifying = (median(row[column] for row in rows if row[0] == length) for column in (1, 2))
        print(f"| {length:.0f} | {drafting / plain:.2f} | {verifying / plain:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model")
    common.add_argument("-t", default=str(len(os.sched_getaffinity(0))), help="threads")
    commands = parser.add_subparsers(required=True)
    serve = commands.add_parser("serve", parents=[common])
    serve.add_argument("--peer", required=True, help="llama-server, and any flags of its own")
    serve.add_argument("--peer-type", default="ngram-mod", help="its --spec-type")
    serve.add_argument("--useless", help="a smaller model with the same vocabulary that is never right")
    serve.add_argument("--heron", default=str(HERON))
    serve.add_argument("--rounds", type=int, default=3)
    serve.set_defaults(run=compare_servers)
    rounds = commands.add_parser("rounds", parents=[common])
    rounds.add_argument("-md", help="a drafter; by default the model's MTP head")
    rounds.add_argument("--probe", default=str(PROBE), help="which `make build-test` builds")
    rounds.set_defaults(run=time_rounds)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
