#!/usr/bin/env python3
"""Replays an agent's conversation, then streams to several clients at once, on heron and on llama-server in turn.

bench/serving.py --peer llama.cpp/build/bin/llama-server model.gguf
"""

import argparse
import http.client
import json
import os
import random
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

HERON = Path(__file__).resolve().parents[1] / "build" / "heron"
WORDS = "the file test build run code line error fix read write call name type value list path time user step".split()  # noqa: SIM905
STREAMS = 8

Conversation = list[dict[str, str]]


def request(port: int, path: str, body: dict[str, Any] | None = None) -> Any:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    sent = json.dumps(body) if body else None
    connection.request("POST" if body else "GET", path, sent, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    text = reply.read()
    connection.close()
    if reply.status != 200:
        raise ConnectionError(f"{path}: {reply.status} {text!r}")
    return json.loads(text)


@contextmanager
def serving(command: list[str]) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [*command, "--port", str(port)], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                try:
                    request(port, "/health")
                    break
                except ConnectionError:
                    time.sleep(0.2)
            else:
                sys.exit(f"failed: {shlex.join(command)}")
            yield port
        finally:
            server.terminate()


def say(role: str, words: int, source: random.Random) -> dict[str, str]:
    """Each word is a token."""
    return {"role": role, "content": " ".join(source.choices(WORDS, k=words))}


def agent_requests(turns: int, system_tokens: int) -> Iterator[Conversation]:
    """What the model writes stands for reasoning: it is dropped, and a scripted answer goes into the history."""
    source = random.Random(1)
    system = say("system", system_tokens, source)
    history = [system]
    for turn in range(turns):
        history.append(say("user", 150, source))
        if turn == turns * 3 // 4:
            history[-5] = {**history[-5], "content": "edited " + history[-5]["content"]}
        yield list(history)
        history.append(say("assistant", 50, source))
        if turn == turns // 4:
            yield [say("system", 50, source), say("user", 200, source)]
        if turn == turns // 2:
            words = system["content"].split()
            words[-system_tokens // 50] = "Tuesday"
            yield [{**system, "content": " ".join(words)}, say("user", 150, source)]


def chat(port: int, messages: Conversation, tokens: int) -> Any:
    body = {"messages": messages, "max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    return request(port, "/v1/chat/completions", body)


def replay(port: int, requests: list[Conversation]) -> tuple[int, float]:
    """Prompt tokens that were computed, and seconds."""
    start = time.monotonic()
    computed = sum(chat(port, messages, 32)["timings"]["prompt_n"] for messages in requests)
    return computed, time.monotonic() - start


def shared_length(a: list[int], b: list[int]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def count_new_tokens(peer_port: int, requests: list[Conversation]) -> int:
    """Those past the longest start that any earlier prompt shares, by the peer's template and tokenizer."""
    prompts: list[list[int]] = []
    new = 0
    for messages in requests:
        text = request(peer_port, "/apply-template", {"messages": messages})["prompt"]
        tokens = request(peer_port, "/tokenize", {"content": text})["tokens"]
        new += len(tokens) - max((shared_length(tokens, seen) for seen in prompts), default=0)
        prompts.append(tokens)
    return new


def stream_speed(port: int, seed: int) -> float:
    """Reply tokens a second over all clients, from the first request to the last reply."""
    source = random.Random(seed)
    prompts = [[say("user", 16, source)] for _ in range(STREAMS)]
    start = time.monotonic()
    with ThreadPoolExecutor(STREAMS) as clients:
        replies = list(clients.map(lambda messages: chat(port, messages, 128), prompts))
    tokens: int = sum(reply["usage"]["completion_tokens"] for reply in replies)
    return tokens / (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--peer", required=True, help="llama-server, and any flags of its own")
    parser.add_argument("--heron", default=str(HERON))
    parser.add_argument("--turns", type=int, default=20, help="of the conversation; 0 to skip it")
    parser.add_argument("--system-tokens", type=int, default=8192)
    parser.add_argument("--rounds", type=int, default=3, help="of streaming; 0 to skip it")
    parser.add_argument("-t", default=str(len(os.sched_getaffinity(0))), help="threads")
    args = parser.parse_args()
    flags = ["-m", args.model, "-t", args.t, "-c", "32768"]
    heron = [args.heron, "serve", *flags, "--spec-type", "none"]  # random weights repeat, which would flatter lookup
    peer = [*shlex.split(args.peer), *flags]

    print("| test | heron | peer | ratio |\n|---|--:|--:|--:|")
    if args.turns:
        requests = list(agent_requests(args.turns, args.system_tokens))
        with serving(heron) as port:
            computed, seconds = replay(port, requests)
        with serving(peer) as port:
            peer_computed, peer_seconds = replay(port, requests)
            new = count_new_tokens(port, requests)
        print(
            f"| agent, prompt tokens computed over the {new} new | {computed / new:.3f} | {peer_computed / new:.3f} | |"
        )
        print(f"| agent, seconds | {seconds:.0f} | {peer_seconds:.0f} | {peer_seconds / seconds:.2f} |", flush=True)
    if args.rounds:
        with serving(heron) as port, serving([*peer, "-np", str(STREAMS)]) as peer_port:
            speeds = [(stream_speed(port, seed), stream_speed(peer_port, seed)) for seed in range(args.rounds)]
        ours, theirs = map(median, zip(*speeds, strict=True))
        print(f"| {STREAMS} streams, tokens/s | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
