#!/usr/bin/env python3
"""Times heron and the tokenizers package in turns, on one thread: loading a tokenizer.json, and encoding mixed text.

bench/tokenizing.py FOLDER ROWS, where FOLDER holds a tokenizer.json and ROWS is the model's vocabulary size
"""

import argparse
import json
import os
import random
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from serving import HERON
from tokenizers import Tokenizer

ROOT = HERON.parents[1]
TEXT_BYTES = 1_000_000
PARAGRAPH = 1000  # characters
# The first and last letter of Han, Hiragana, Hangul, Cyrillic, Arabic, Devanagari and some emoji.
SCRIPTS = ["一龥", "ぁゖ", "가힣", "ая", "ءغ", "कौ", "😀🙏"]


class Run(NamedTuple):
    loading: float
    encoding: float
    ids: list[int]


def paragraphs(pattern: str) -> list[str]:
    text = "".join(path.read_text() for path in sorted(ROOT.glob(pattern)))
    return [text[at : at + PARAGRAPH] for at in range(0, len(text), PARAGRAPH)]


def made_up_paragraphs(chance: random.Random) -> list[str]:
    """Words of random letters, in which the commonest come as often as Zipf's law has them."""
    result = []
    for ends in SCRIPTS:
        letters = [chr(point) for point in range(ord(ends[0]), ord(ends[1]) + 1)]
        words = ["".join(chance.choices(letters, k=chance.randint(1, 6))) for _ in range(5000)]
        weights = [1 / rank for rank in range(1, len(words) + 1)]
        result += [" ".join(chance.choices(words, weights, k=PARAGRAPH // 8)) + "\n" for _ in range(100)]
    return result


def mixed_text() -> str:
    """Paragraphs of heron's manual, its C, its Python and other scripts, in turn."""
    chance = random.Random(0)
    kinds = [paragraphs("docs/*.md"), paragraphs("src/**/*.c"), paragraphs("tests/**/*.py"), made_up_paragraphs(chance)]
    count = TEXT_BYTES // PARAGRAPH // len(kinds)
    turns = zip(*(chance.choices(kind, k=count) for kind in kinds), strict=True)
    return "".join(map("".join, turns)).encode()[:TEXT_BYTES].decode(errors="ignore")


def run_heron(probe: Path, folder: Path, rows: str, text: str) -> Run:
    output = subprocess.check_output([probe, folder, rows], input=text.encode().hex() + "\n", text=True)
    replies = [json.loads(line) for line in output.splitlines()]
    if "error" in replies[-1]:
        raise SystemExit(replies[-1]["error"])
    return Run(replies[0]["seconds"], replies[1]["seconds"], replies[1]["ids"])


def run_peer(folder: Path, text: str) -> Run:
    """Its fastest call keeps no offsets. Making a Python list of the ids is not timed."""
    start = time.perf_counter()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()  # an encoder's file may ask for both
    tokenizer.no_padding()
    loaded = time.perf_counter()
    (encoding,) = tokenizer.encode_batch_fast([text], add_special_tokens=False)
    return Run(loaded - start, time.perf_counter() - loaded, encoding.ids)


def print_row(name: str, own: list[float], peer: list[float]) -> None:
    print(f"| {name} | {median(own) * 1e3:.0f} | {median(peer) * 1e3:.0f} | {median(peer) / median(own):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows")
    parser.add_argument("--text", type=Path, help="a file to encode in place of the mixed text")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--probe", type=Path, default=ROOT / "build-test" / "tests" / "tokenize")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    text = options.text.read_text() if options.text else mixed_text()
    own, peer = [], []
    for _ in range(options.rounds):
        own.append(run_heron(options.probe, options.folder, options.rows, text))
        peer.append(run_peer(options.folder, text))
        if own[-1].ids != peer[-1].ids:
            raise SystemExit("the ids differ")
    print(f"{len(text.encode()):,} bytes give the same {len(own[0].ids):,} ids. Medians of {options.rounds}, in ms:\n")
    print("| | heron | tokenizers | Times as fast |\n|---|--:|--:|--:|")
    print_row("Encoding", [run.encoding for run in own], [run.encoding for run in peer])
    print_row("Loading", [run.loading for run in own], [run.loading for run in peer])


if __name__ == "__main__":
    main()
