#!/usr/bin/env python3
"""Measures how much folding raises a quantised model's KL divergence from its BF16 weights. It needs no GPU.

.venv/bin/python bench/folding.py HuggingFaceTB/SmolLM2-1.7B-Instruct --text TEXT --work FOLDER

The quantised weights, plain and folded, are each written out as BF16, so both go through the same kernels. That leaves
out the noise of int8 activations, which would only make the rise look smaller.
"""

import argparse
import re
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np

BUILD = Path(__file__).resolve().parents[1] / "build-test"


def heron(build: Path, *arguments: str | Path) -> str:
    return subprocess.run([build / "heron", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def overwrite_weights(build: Path, target: Path, source: Path, folded: bool) -> None:
    """Gives each of a BF16 file's matrices the values that it has in `source`."""
    quantised = {tensor.name: tensor for tensor in gguf.GGUFReader(source).tensors}
    for tensor in gguf.GGUFReader(target, "r+").tensors:
        if tensor.tensor_type == gguf.GGMLQuantizationType.BF16:
            own = quantised[tensor.name]
            command = [str(build / "tests/dequantise"), str(own.tensor_type.value), *["folded"] * folded]
            floats = subprocess.run(command, input=own.data.tobytes(), check=True, stdout=subprocess.PIPE).stdout
            bits = np.frombuffer(floats, np.uint32)
            tensor.data.reshape(-1).view(np.uint16)[:] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder or a repository, with BF16 weights")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="a folder to make, and to remove afterwards")
    parser.add_argument("--type", default="Q4_K_M")
    parser.add_argument("--chunks", default="32")
    parser.add_argument("--build", type=Path, default=BUILD)
    options = parser.parse_args()
    build, work = options.build, options.work
    wide, narrow, logits = work / "wide.gguf", work / "narrow.gguf", work / "logits"
    work.mkdir()
    try:
        heron(build, "quantize", options.model, wide, "BF16")
        heron(build, "quantize", options.model, narrow, options.type)
        scoring = ("perplexity", wide, "--cpu", "--kl-divergence-base", logits)
        heron(build, *scoring, "-f", options.text, "--chunks", options.chunks)
        divergences = []
        for folded in (False, True):
            overwrite_weights(build, wide, narrow, folded)
            report = heron(build, *scoring, "--kl-divergence")
            print("folded:" if folded else "plain:", report, sep="\n", flush=True)
            divergences.append(float(re.findall(r"KL divergence +([\d.]+)", report)[0]))
        print(f"folding raises the KL divergence by {divergences[1] / divergences[0] - 1:.2%}")
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
