"""What heron bench runs and how it reports. No test looks at how fast anything was."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from paths import DATA, HERON, ROOT

HYBRID, DENSE = DATA / "tiny" / "qwen35" / "model.gguf", DATA / "tiny" / "llama" / "model"


def bench(*arguments, **environment):
    return subprocess.run([HERON, "bench", *arguments], capture_output=True, text=True, env=os.environ | environment)


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def test_json_has_every_combination_under_llama_benchs_names():
    flags = ["-p", "4,600", "-n", "3", "-d", "0-40+40", "-t", "1", "-t", "2", "-r", "2", "-o", "json"]
    rows = json.loads(bench("-m", f"{HYBRID},{DENSE}", *flags).stdout)
    assert [
        tuple(row[key] for key in ("model_filename", "n_threads", "n_depth", "n_prompt", "n_gen")) for row in rows
    ] == [
        (str(model), threads, depth, *test)
        for model in (HYBRID, DENSE)
        for threads in (1, 2)
        for depth in (0, 40)
        for test in ((4, 0), (600, 0), (0, 3))
    ]
    for row in rows:
        rates = [(row["n_prompt"] + row["n_gen"]) * 1e9 / time for time in row["samples_ns"]]
        assert len(rates) == 2
        assert row["samples_ts"] == pytest.approx(rates, rel=1e-3)
        assert row["avg_ts"] == pytest.approx(sum(rates) / 2, rel=1e-3)


def test_the_table_names_the_kernels_that_ran():
    header, _, *rows = cells(bench(HYBRID, "-p", "1-4*2", "-n", "2", "-d", "5", HERON_KERNELS="portable").stdout)
    assert [row[header.index("test")] for row in rows] == ["pp1 @ d5", "pp2 @ d5", "pp4 @ d5", "tg2 @ d5"]
    assert {row[header.index("backend")] for row in rows} == {"CPU portable"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a model"),
        ([HYBRID, "-p", "5-2"], "5-2"),
        ([HYBRID, "-p", "0-8*2"], "0-8*2"),
        ([HYBRID, "-n", "1-1000"], "more than 256"),
        ([HYBRID, "-t", "0"], "from 1"),
        ([HYBRID, "-o", "csv"], "md or json"),
        ([HYBRID, "--fast"], "--fast"),
    ],
)
def test_bad_flags(arguments, cause):
    result = bench(*arguments)
    assert result.returncode != 0 and not result.stdout
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_unknown_kernels_are_refused_with_the_choices():
    result = bench(HYBRID, HERON_KERNELS="sse9")
    assert result.returncode != 0 and "sse9" in result.stderr and "portable" in result.stderr


def test_the_comparison_script():
    peer = shlex.join([str(HERON), "bench"])
    command = [ROOT / "bench" / "compare.py", HYBRID, "--heron", HERON, "--peer", peer, "-p", "8", "-n", "2"]
    _, _, *rows = cells(subprocess.check_output([sys.executable, *command], text=True))
    assert [row[2].split(",")[0] for row in rows] == ["pp8", "tg2", "peak MB"]
    for *_, ours, theirs, ratio in rows[:2]:
        assert float(ratio) == pytest.approx(float(ours) / float(theirs), abs=0.02)
