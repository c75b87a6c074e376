"""Estimates heron's speed on Strix Halo and on an R9700, from real steps that the simulated card counts.

    make gpu-estimate
    make gpu-estimate FORMAT=json
    make gpu-estimate ESTIMATE="--setup r9700-27b --folding off --rows 1-64 -- -ctk q8_0"

Options after -- go to heron. The JSON has tokens a second with --fold-weights, and under "unfolded" without it.
costs.py has the model.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import costs
import simcard

SHAPES = {"27b": "qwen3.8-27b:Q4_K_M", "a3b": "qwen3.6-35b-a3b:Q4_K_M"}
CHIPS = {"halo": costs.HALO, "r9700": costs.R9700}
SETUPS = [f"{chip}-{shape}" for shape in SHAPES for chip in CHIPS]
PROMPT, SHALLOW, DEPTHS = 8192, 200, (32768, 131072)
FOLDINGS = {"on": [True], "off": [False], "both": [True, False]}
SAMPLE = 48


@dataclass
class Step:
    depth: int
    rows: int
    ops: list[str]  # that each launch is for
    launches: list[costs.Counts]

    def launch_seconds(self, chip: costs.Chip, outlook: costs.Outlook = costs.LIKELY) -> list[float]:
        """The step is timed after one like it, which leaves the caches as they would be."""
        card = costs.Card(chip, outlook)
        return [card.seconds(launch) for launch in 2 * self.launches][len(self.launches) :]

    def seconds(self, chip: costs.Chip, outlook: costs.Outlook = costs.LIKELY) -> float:
        return costs.HOST + sum(self.launch_seconds(chip, outlook))


def count_steps(build: Path, chip: str, shape: str, steps: Sequence[str], flags: Sequence[str]) -> list[Step]:
    """tests/probes/steps.c says how steps are spelled."""
    with tempfile.TemporaryDirectory() as folder:
        root, counts = Path(folder), Path(folder) / "counts"
        cards = [simcard.Card(chip, pool_mib=64 << 10)]
        variables = simcard.environment(root, cards, counts=counts, sample=SAMPLE)
        output = subprocess.check_output(
            [build / "tests/steps", shape, *flags],
            input="\n".join(steps),
            text=True,
            env=os.environ | variables | {"HERON_GPU_GRAPHS": "0"},
        )
        lines = map(json.loads, counts.read_text().splitlines())
        launches = (launch for launch in lines if not launch["kernel"].startswith("__amd"))
        return [
            Step(**step, launches=[next(launches) for _ in step["ops"]])
            for step in map(json.loads, output.splitlines())
        ]


def describe(title: str, step: Step, chip: costs.Chip, by_kernel: bool) -> None:
    low, likely, high = (step.seconds(chip, outlook) for outlook in (costs.LOW, costs.LIKELY, costs.HIGH))
    print(
        f"  {title}: {step.rows / likely:,.1f} tokens/s ({step.rows / low:,.0f} to {step.rows / high:,.0f});"
        f" {1e3 * likely:.2f} ms and {len(step.launches)} launches for {step.rows} row{'s' * (step.rows > 1)}"
    )
    names = [
        f"{op}: {launch['kernel']}" if by_kernel else op for op, launch in zip(step.ops, step.launches, strict=True)
    ]
    times: dict[str, float] = {"host": costs.HOST}
    for name, seconds in zip(names, step.launch_seconds(chip), strict=True):
        times[name] = times.get(name, 0) + seconds
    ranked = sorted(times.items(), key=lambda item: -item[1])
    if not by_kernel:
        print("    " + ", ".join(f"{name} {time / likely:.1%}" for name, time in ranked if time > likely / 2000))
        return
    for name, time in ranked:
        own = [launch for other, launch in zip(names, step.launches, strict=True) if other == name]
        print(f"    {name:50} {1e3 * time:8.3f} ms {time / likely:6.1%} {len(own):4}{details(own)}")


def details(launches: list[costs.Counts]) -> str:
    if not launches:
        return ""
    totals: Counter[str] = Counter()
    for launch in launches:
        totals.update({name: count for name, count in launch.items() if isinstance(count, int)})
    text = f"; {costs.resident_waves(launches[0])} waves, {totals['memory_waits'] / totals['waves']:.1f} trips"
    if matrix := totals["int8_matrix_instructions"] + totals["float_matrix_instructions"]:
        vector, loaded = totals["vector_instructions"] / matrix, totals["global_bytes_loaded"] / matrix
        return f"{text}; {vector:.2f} vector and {loaded:.0f} B a matrix instruction"
    return f"{text} and {totals['vector_instructions'] / totals['waves']:.0f} vector a wave"


def parse_rows(text: str) -> list[int]:
    ranges = (part.split("-") for part in text.split(",") if part)
    return [rows for ends in ranges for rows in range(int(ends[0]), int(ends[-1]) + 1)]


def plan_steps(options: argparse.Namespace) -> dict[str, str]:
    """A step's time grows evenly with its depth, so the middle one stands for a whole prompt."""
    steps = {f"prefill of {PROMPT} tokens": f"prompt {PROMPT // 2} 0", "decode": f"decode {SHALLOW} 1"}
    if options.format == "json":
        return steps
    steps |= {f"{rows} rows": f"decode {SHALLOW} {rows}" for rows in options.rows}
    for depth in options.depths:
        steps[f"prefill at {depth}"] = f"prompt {depth} 0"
        steps[f"decode at {depth}"] = f"decode {depth} 1"
        steps[f"16 rows at {depth}"] = f"decode {depth} 16"
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", type=Path, default=simcard.BUILD.parent / "build-test")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--setup", choices=SETUPS, action="append", help="by default, all")
    parser.add_argument("--folding", choices=FOLDINGS, default="both")
    parser.add_argument("--rows", type=parse_rows, default="16,17,64", help="such as 1-64: further shallow steps")
    parser.add_argument("--depths", type=parse_rows, default=DEPTHS)
    parser.add_argument("--kernels", action="store_true", help="show each kernel's time and counts")
    parser.add_argument("flags", nargs="*", help="for heron")
    options = parser.parse_args()
    steps = plan_steps(options)
    runs = [(setup, folds) for setup in options.setup or SETUPS for folds in FOLDINGS[options.folding]]

    def count(run: tuple[str, bool]) -> list[Step]:
        chip, shape = run[0].split("-")
        flags = ["--fold-weights"] * run[1] + options.flags
        return count_steps(options.build, CHIPS[chip].name, SHAPES[shape], list(steps.values()), flags)

    results: list[dict[str, object]] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (setup, folds), counted in zip(runs, pool.map(count, runs), strict=True):
            chip = CHIPS[setup.split("-")[0]]
            prefill, decode = (round(step.rows / step.seconds(chip), 2) for step in counted[:2])
            if options.folding == "both" and not folds:
                results[-1]["unfolded"] = {"prefill": prefill, "decode": decode}
            else:
                results.append({"setup": setup, "prefill": prefill, "decode": decode})
            if options.format == "text":
                print(f"{setup} {'with' if folds else 'without'} --fold-weights, estimated; no card has run this")
                for title, step in zip(steps, counted, strict=True):
                    describe(title, step, chip, options.kernels)
    if options.format == "json":
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
