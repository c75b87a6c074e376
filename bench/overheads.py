#!/usr/bin/env python3
"""Measures what the server adds to the model's own work, after `make build-test`.

bench/overheads.py turn model.gguf      an agent's cached turn of 100 KB
bench/overheads.py decode model.gguf    streaming, and streaming under a schema, beside the library alone
"""

import argparse
import http.client
import json
import re
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile
from typing import Any

from grammar import TEXT, record
from serving import request, serving

ROOT = Path(__file__).resolve().parents[1]
PROMPT, TOKENS = "The sightings, as JSON:", 128


def agent_turn() -> dict[str, Any]:
    """Twenty tools, a long system text, and as many files read as make 100 KB."""
    manual = "".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md")))
    schema = record(path=TEXT | {"description": manual[:200]}, limit={"type": "integer"})
    tools = [{"name": f"tool{i}", "description": manual[i * 800 :][:800], "input_schema": schema} for i in range(20)]
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Read the engine."}]
    body = {"system": manual[-20_000:], "tools": tools, "messages": messages, "thinking": {"type": "adaptive"}}
    for number, path in enumerate(sorted((ROOT / "src").rglob("*.c"))):
        if len(json.dumps(body)) >= 100_000:
            break
        use = {"type": "tool_use", "id": f"toolu_{number}", "name": "tool0", "input": {"path": path.name}}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": path.read_text()[:2000]}
        messages.append({"role": "assistant", "content": [{"type": "thinking", "thinking": "The next file."}, use]})
        messages.append({"role": "user", "content": [result]})
    return body | {"max_tokens": 1}


def milliseconds(port: int, path: str, body: dict[str, Any]) -> float:
    start = time.perf_counter()
    request(port, path, body)
    return (time.perf_counter() - start) * 1e3


def measure_turn(build: Path, model: str, rounds: int) -> None:
    """The profile says how much of a request's time was the model's."""
    body = agent_turn()
    command = ["env", "HERON_PROF=1", str(build / "heron"), "serve", model, "-c", "65536", "--spec-type", "none"]
    with NamedTemporaryFile("r") as log, serving([*command, "--log-file", log.name]) as port:
        request(port, "/v1/messages", body)
        usage = request(port, "/v1/messages", body)["usage"]
        counting = [milliseconds(port, "/v1/messages/count_tokens", body) for _ in range(rounds)]
        log.read()
        others = []
        for _ in range(rounds):
            whole = milliseconds(port, "/v1/messages", body)
            (forward,) = re.findall(r"pass \d+.*?: submit ([\d.]+) \+ device ([\d.]+) ms", log.read())
            others.append(whole - sum(map(float, forward)))
    cached, new = usage["cache_read_input_tokens"], usage["input_tokens"]
    print(f"{len(json.dumps(body))} bytes: {cached} cached tokens and {new} new")
    print(f"parsing, rendering and tokenising: {median(counting):.1f} ms")
    print(f"all of the request but the forward pass: {median(others):.1f} ms")


def streamed_speed(port: int, more: dict[str, Any]) -> float:
    """By the client's clock."""
    body = {
        "prompt": PROMPT,
        "max_tokens": TOKENS,
        "temperature": 1,
        "top_k": 20,
        "top_p": 1,
        "seed": 1,
        "stream": True,
    }
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/completions", json.dumps(body | more))
    events = [(time.perf_counter(), line) for line in connection.getresponse() if line.startswith(b"data: {")]
    connection.close()
    tokens: int = json.loads(events[-1][1].removeprefix(b"data: "))["timings"]["predicted_n"]
    return (tokens - 1) / (events[-1][0] - events[0][0])


def measure_decode(build: Path, model: str, rounds: int) -> None:
    sighting = record(
        site=TEXT | {"maxLength": 60}, count={"type": "integer", "maximum": 999}, young={"type": "boolean"}
    )
    schema = {"json_schema": {"type": "array", "items": sighting, "minItems": 100}}
    library = [str(build / "tests" / "library_speed"), model, PROMPT, str(TOKENS)]
    speeds: dict[str, list[float]] = {"the library": [], "the server": [], "the server, under a schema": []}
    for _ in range(rounds):
        speeds["the library"].append(float(subprocess.check_output(library)))
        with serving([str(build / "heron"), "serve", model, "-c", "4096", "--spec-type", "none"]) as port:
            speeds["the server"].append(streamed_speed(port, {}))
            speeds["the server, under a schema"].append(streamed_speed(port, schema))
    for name, runs in speeds.items():
        print(
            f"{name}: {median(runs):.1f} tokens/s, {median(runs) / median(speeds['the library']):.3f} of the library's"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["turn", "decode"])
    parser.add_argument("model")
    parser.add_argument("--build", type=Path, default=ROOT / "build-test")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    {"turn": measure_turn, "decode": measure_decode}[options.what](options.build, options.model, options.rounds)


if __name__ == "__main__":
    main()
