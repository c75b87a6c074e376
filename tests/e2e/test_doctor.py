"""heron doctor's report, and the trial script that is built around it."""

import os
import re
import subprocess

from gpu import with_gpu
from paths import HERON, ROOT


def heron(*arguments, **environment):
    return subprocess.run([HERON, *arguments], capture_output=True, text=True, env=os.environ | environment)


def test_the_report_names_the_build_and_the_device_and_checks_every_op():
    result = heron("doctor", "--cpu", "-t", "1", HERON_KERNELS="portable")
    assert result.returncode == 0, result.stdout
    assert result.stdout.startswith(heron("--version").stdout.splitlines()[0]) and "\nGPU kernels: " in result.stdout
    assert re.search(r"^device: .*portable.*\nreason: \S", result.stdout, re.MULTILINE)
    passed = re.findall(r"^  (\S.*?) +ok +[\d.]+ s$", result.stdout, re.MULTILINE)
    ops = {"matmul", "attention", "rotations", "GDN", "select", "drafters'", "experts"}
    assert {name.split()[0].rstrip(",") for name in passed} == ops
    assert result.stdout.endswith(f"{len(passed)} of {len(passed)} checks passed\n")


def test_a_device_that_cannot_be_opened_is_in_the_report():
    result = heron("doctor", "--cpu", HERON_KERNELS="sse9")
    assert result.returncode == 1 and "no kernels were checked" in result.stderr
    assert re.search(r"device: FAILED\n.*sse9", result.stdout)


def test_a_gpu_that_fails_is_named_with_each_check_that_it_failed():
    result = heron("doctor", **with_gpu("rdna4", faults="wait=1"), HSA_OVERRIDE_GFX_VERSION="12.0.1")
    assert result.returncode == 1 and "checks failed" in result.stderr
    assert "HSA_OVERRIDE_GFX_VERSION" in result.stdout and re.search(r"^device: .*gfx1201", result.stdout, re.MULTILINE)
    assert re.search(r"matmul and embed, F32 +FAILED\n    \S", result.stdout)


def test_the_version_lists_the_gpu_targets():
    assert re.fullmatch(r"heron \S+ \(\w+\)\nGPU kernels: (none|((gfx\w+|ptx) ?)+)\n", heron("--version").stdout)


def test_a_packed_trial_runs_after_a_move_and_reports_each_step(tmp_path):
    subprocess.run([ROOT / "scripts/gpu_trial.sh", "pack", HERON.parent, tmp_path / "packed"], check=True)
    folder = (tmp_path / "packed").rename(tmp_path / "moved here")
    libraries = {path.name.split(".so")[0] for path in (folder / "lib").iterdir()}
    assert "libjson-c" in libraries and not libraries & {"libc", "libm"}
    assert str(ROOT / "tests" / "data").encode() not in (folder / "bin/test_schedules").read_bytes()

    # The slow programs give way to ones that fail and hang, and the budget ends the run.
    for name, script in {
        "heron": "echo ran $1",
        "test_row_independence": "exit 3",
        "test_schedules": "sleep 60",
    }.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    command = [folder / "gpu_trial.sh", "run", "report"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"BUDGET": "4"}, capture_output=True, text=True)
    report = (tmp_path / "report/report.txt").read_text()
    assert result.returncode == 1 and "ran doctor" in report
    for line in ("doctor .* ok", "test_row_independence .* status 3", "test_schedules .* stopped", "gdn .* skipped"):
        assert re.search(line, report)
