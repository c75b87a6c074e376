"""Runs each libFuzzer target: for FUZZ_SECONDS on a corpus that it keeps, or with 0, briefly from a fixed seed."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from fuzz_seeds import TARGETS, prepare
from paths import BUILD, ROOT

pytestmark = pytest.mark.fuzz

SECONDS = int(os.environ.get("FUZZ_SECONDS", "0"))
CORPUS = Path(os.environ.get("FUZZ_CORPUS", BUILD / "corpus")).resolve()
BRIEF_RUNS = 1000


def test_every_target_has_seeds():
    assert {path.stem for path in ROOT.glob("tests/fuzz/fuzz_*.c")} == {f"fuzz_{name}" for name in TARGETS}


@pytest.mark.parametrize("name", TARGETS)
def test_no_input_breaks_it(name, tmp_path):
    prepare(name, tmp_path)
    corpus = CORPUS / name if SECONDS else tmp_path / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    timed = [f"-max_total_time={SECONDS}", "-entropic_scale_per_exec_time=1"]
    extent = timed if SECONDS else ["-seed=1", f"-runs={BRIEF_RUNS}"]
    options = ["-dict=dictionary", "-timeout=60", "-print_funcs=0", f"-artifact_prefix={BUILD}/{name}-", *extent]
    command = [BUILD / "tests" / "fuzz" / f"fuzz_{name}", *options, corpus, "seeds"]
    run = subprocess.run(command, cwd=tmp_path, stderr=subprocess.PIPE, errors="replace")
    assert run.returncode == 0, f"in {tmp_path}:\n{run.stderr[-8000:]}"
    taken = int(re.search(r"accepted_inputs: (\d+)", run.stderr)[1])
    assert taken > len(list((tmp_path / "seeds").iterdir())) / 2, "the seeds have gone stale"
