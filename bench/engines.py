"""How compare.py drives each engine. Every method runs one process, and speeds are in tokens a second."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

USER_PROMPT = 1  # tokens; llama-batched-bench cannot generate without one

Argument = str | int | Path


@dataclass
class Run:
    output: str
    log: str
    seconds: float
    peak_bytes: int


@dataclass
class Figure:
    value: float
    share: float | None = None  # of the machine's measured ceiling


def text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def run(*arguments: Argument) -> Run:
    command = [str(argument) for argument in arguments]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        result = Run(text_of(output), text_of(log), seconds, usage.ru_maxrss * 1024)
    if status:
        sys.exit(f"{result.log[-2000:]}failed: {shlex.join(command)}")
    return result


def table_rows(result: Run) -> list[dict[str, str]]:
    """ik_llama.cpp prints its tables among its logs."""
    head, _, *rows = [line.split("|") for line in (result.output + result.log).splitlines() if line.startswith("|")]
    return [dict(zip(map(str.strip, head), row, strict=True)) for row in rows]


def speeds(result: Run) -> list[Figure]:
    rows: list[dict[str, Any]] = json.loads(result.output)
    return [Figure(row["avg_ts"], row.get("share") or None) for row in rows]


class Engine:
    """One with llama-bench's command line."""

    def __init__(self, label: str, bench: list[Argument], threads: int) -> None:
        self.label, self.bench, self.threads = label, bench, threads

    def run_bench(self, model: Path, *flags: Argument) -> Run:
        return run(*self.bench, "-m", model, "-t", self.threads, "-r", 1, "-o", "json", *flags)

    def speed(self, model: Path, prompt: int, generated: int) -> list[Figure]:
        """Prefill, then decode."""
        return speeds(self.run_bench(model, "-p", prompt, "-n", generated))

    def speed_at_depth(self, model: Path, prompt: int, generated: int, depth: int) -> list[Figure]:
        """Likewise, but with no shares, which do not count attention."""
        result = self.run_bench(model, "-p", prompt, "-n", generated, "-d", depth)
        return [Figure(speed.value) for speed in speeds(result)]

    def users(self, model: Path, counts: list[int], steps: int) -> list[Figure]:
        """For each count, a generation of that many sequences, with logits for all."""
        raise NotImplementedError

    def first_token(self, model: Path, prompt: int) -> Run:
        raise NotImplementedError


class Heron(Engine):
    def __init__(self, program: Path, threads: int) -> None:
        super().__init__("heron", [program, "bench"], threads)
        self.program = program

    def users(self, model: Path, counts: list[int], steps: int) -> list[Figure]:
        flags: list[Argument] = ["-p", 0, "-d", USER_PROMPT, "--apart"]
        return [speeds(self.run_bench(model, *flags, "--rows", count, "-n", count * steps))[0] for count in counts]

    def first_token(self, model: Path, prompt: int) -> Run:
        """The whole program, with its tokenizer, template and sampler. Each digit is a token."""
        return run(self.program, "run", model, "7" * prompt, "-n", 1, "-t", self.threads)


class LlamaCpp(Engine):
    """Its defaults are its best flags."""

    bench_flags: tuple[str, ...] = ()
    tool_flags: tuple[str, ...] = ()
    no_warmup: tuple[str, ...] = ("--no-warmup",)

    def __init__(self, folder: Path, threads: int) -> None:
        checkouts = [path.parent.name for path in folder.absolute().parents if path.name.startswith("build")]
        label = checkouts[0] if checkouts else folder.absolute().name
        super().__init__(label, [folder / "llama-bench", *self.bench_flags], threads)
        self.folder = folder

    def run_tool(self, name: str, model: Path, *flags: Argument) -> list[dict[str, str]]:
        return table_rows(run(self.folder / name, "-m", model, "-t", self.threads, *self.tool_flags, *flags))

    def users(self, model: Path, counts: list[int], steps: int) -> list[Figure]:
        sizes: list[Argument] = ["-npp", USER_PROMPT, "-ntg", steps, "-npl", ",".join(map(str, counts))]
        rows = self.run_tool("llama-batched-bench", model, "-c", max(counts) * (USER_PROMPT + steps), *sizes)
        return [Figure(float(row["S_TG t/s"])) for row in rows]

    def first_token(self, model: Path, prompt: int) -> Run:
        return self.run_bench(model, "-p", prompt, "-n", 0, *self.no_warmup)


class IkLlamaCpp(LlamaCpp):
    """It is fastest when it repacks the weights. Its llama-bench has no depth."""

    bench_flags = ("-rtr", "1")
    tool_flags = ("-rtr",)
    no_warmup = ("-w", "0")

    def speed_at_depth(self, model: Path, prompt: int, generated: int, depth: int) -> list[Figure]:
        sizes: list[Argument] = ["-c", depth + prompt, "-ub", prompt, "-n", generated]
        rows = self.run_tool("llama-sweep-bench", model, *sizes, "--sweep-stride", depth // prompt)
        (row,) = [row for row in rows if int(row["N_KV"]) == depth]
        return [Figure(float(row["S_PP t/s"])), Figure(float(row["S_TG t/s"]))]


def peer_in(folder: Path, threads: int) -> Engine:
    usage = run(folder / "llama-bench", "--help").output
    return (IkLlamaCpp if "--run-time-repack" in usage else LlamaCpp)(folder, threads)
