#!/usr/bin/env python3
"""Embeds the same batches of texts on heron and on llama-server in turn, and checks that their vectors agree.

bench/embedding.py --peer llama.cpp/build/bin/llama-server all-MiniLM-L6-v2-F16.gguf
"""

import argparse
import math
import os
import random
import shlex
import sys
import time
from contextlib import ExitStack
from statistics import median

from serving import HERON, WORDS, request, serving

LENGTHS = {"queries": (6, 24), "passages": (60, 240)}  # in words, each of which is a token
# llama.cpp attends over a whole micro-batch under a mask, so its best size depends on the texts. Each is tried.
PEER_BATCHES = [(4, 512), (32, 512), (32, 2048)]  # slots, and tokens in a micro-batch
LEAST_COSINE = 0.99

Vectors = list[list[float]]


def make_texts(count: int, lengths: tuple[int, int], seed: int) -> list[str]:
    """Each round has its own, so that no cache can help."""
    source = random.Random(seed)
    return [" ".join(source.choices(WORDS, k=source.randint(*lengths))) for _ in range(count)]


def embed(port: int, texts: list[str]) -> tuple[float, Vectors]:
    """Tokens a second by the client's clock, and the vectors."""
    start = time.perf_counter()
    reply = request(port, "/v1/embeddings", {"input": texts})
    seconds = time.perf_counter() - start
    return reply["usage"]["prompt_tokens"] / seconds, [item["embedding"] for item in reply["data"]]


def cosine(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True)) / (math.hypot(*a) * math.hypot(*b))


def compare(ports: list[int], batches: list[list[str]]) -> tuple[list[list[float]], float]:
    """Each server's speeds, less that of a first batch to warm up, and the least cosine with the first server."""
    speeds: list[list[float]] = [[] for _ in ports]
    cosines: list[float] = []
    for texts in batches:
        results = []
        for port in ports:
            time.sleep(0.2)  # the last server's workers spin for a while
            results.append(embed(port, texts))
        for runs, (speed, vectors) in zip(speeds, results, strict=True):
            runs.append(speed)
            cosines += [cosine(ours, theirs) for ours, theirs in zip(results[0][1], vectors, strict=True)]
    if not all(value >= LEAST_COSINE for value in cosines):
        sys.exit(f"the servers' vectors differ: a cosine is below {LEAST_COSINE}")
    return [runs[1:] for runs in speeds], min(cosines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--peer", required=True, help="llama-server, and any flags of its own")
    parser.add_argument("--heron", default=str(HERON))
    parser.add_argument("--texts", type=int, default=128, help="in a request")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("-t", default=str(len(os.sched_getaffinity(0))), help="threads")
    args = parser.parse_args()
    flags = ["-m", args.model, "-t", args.t, "--embeddings"]
    settings = [f"-np {slots} -b {tokens} -ub {tokens} -c {slots * 512}" for slots, tokens in PEER_BATCHES]
    commands = [[args.heron, "serve", *flags], *([*shlex.split(args.peer), *flags, *own.split()] for own in settings)]

    print("| tokens/s | heron | peer | ratio | least cosine | the peer's best flags |\n|---|--:|--:|--:|--:|---|")
    with ExitStack() as servers:
        ports = [servers.enter_context(serving(command)) for command in commands]
        for name, lengths in LENGTHS.items():
            batches = [make_texts(args.texts, lengths, seed) for seed in range(args.rounds + 1)]
            speeds, least = compare(ports, batches)
            ours, *peers = map(median, speeds)
            theirs, best = max(zip(peers, settings, strict=True))
            row = f"{ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} | {least:.5f} | {best}"
            print(f"| {args.texts} {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
