"""heron doctor's report, and the trial script that is built around it."""

import gzip
import os
import re
import subprocess

import pytest
from gpu import STANDIN, with_gpu
from paths import HERON, ROOT


def heron(*arguments, **environment):
    return subprocess.run([HERON, *arguments], capture_output=True, text=True, env=os.environ | environment)


def test_the_report_names_the_build_and_the_device_and_checks_every_op():
    result = heron("doctor", "--cpu", "-t", "1", HERON_KERNELS="portable")
    assert result.returncode == 0, result.stdout
    assert result.stdout.startswith(heron("--version").stdout.splitlines()[0]) and "\nGPU kernels: " in result.stdout
    assert re.search(r"^device: .*portable.*\nreason: \S", result.stdout, re.MULTILINE)
    passed = re.findall(r"^  (\S.*?) +ok +[\d.]+ s$", result.stdout, re.MULTILINE)
    ops = {"matmul", "attention", "rotations", "GDN", "norms", "top-k", "drafters'", "experts"}
    assert {name.split()[0].rstrip(",") for name in passed} == ops
    assert result.stdout.endswith(f"{len(passed)} of {len(passed)} checks passed\n")


def test_a_device_that_cannot_be_opened_is_in_the_report():
    result = heron("doctor", "--cpu", HERON_KERNELS="sse9")
    assert result.returncode == 1 and "no kernels were checked" in result.stderr
    assert re.search(r"device: FAILED\n.*sse9", result.stdout)


def test_a_gpu_that_fails_is_named_with_each_check_that_it_failed():
    result = heron("doctor", **with_gpu("amd", faults="wait=1"), HSA_OVERRIDE_GFX_VERSION="12.0.1")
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
    assert str(ROOT / "tests" / "data").encode() not in gzip.decompress((folder / "bin/test_schedules.gz").read_bytes())

    # The slow programs give way to ones that fail and hang, and the budget ends the run.
    for name, script in {
        "heron": "echo ran $1",
        "test_row_independence": "exit 3",
        "test_schedules": "sleep 60",
    }.items():
        (folder / "bin" / f"{name}.gz").write_bytes(gzip.compress(f"#!/bin/sh\n{script}\n".encode()))
    command = [folder / "gpu_trial.sh", "run", "report"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"BUDGET": "4"}, capture_output=True, text=True)
    report = (tmp_path / "report/report.txt").read_text()
    assert result.returncode == 1 and "ran doctor" in report
    for line in ("doctor .* ok", "test_row_independence .* status 3", "test_schedules .* stopped", "gdn .* skipped"):
        assert re.search(line, report)


def test_graphs_that_replay_wrongly_or_are_off_are_in_the_report():
    def line(faults):
        # Memory runs out once the graphs are checked, which cuts the other checks short.
        result = heron("doctor", **with_gpu(faults=f"{faults} allocation=2"))
        return re.search(r"^  graph replay +(.*\n.*)", result.stdout, re.MULTILINE)[1]

    assert re.match(r"ok .*\n    a launch costs [\d.]+ us alone, and [\d.]+ in a graph", line(""))
    assert re.match(r"FAILED\n    a replayed graph failed its check: .*one by one", line("stale=2"))
    assert line("version=70226015").startswith("off, since HIP 7.2 may replay them with stale data")


def test_the_report_file_has_the_checks_and_each_op_beside_its_ceiling(tmp_path):
    report = tmp_path / "report.txt"
    report.write_text("heron doctor report, format 1\nan earlier one\n")
    result = heron("doctor", "--cpu", "-t", "1", "--report", report, "--shape", "tiny-moe:Q8_0", "-d", "64")
    assert (result.returncode, result.stderr) == (0, "")
    text = report.read_text()
    assert text.startswith("heron doctor report, format 1\nheron ") and text.endswith("\nend of the report\n")
    assert f"\nsystem: Linux {os.uname().release}," in text and "checks passed" in text
    speeds = text.partition("checks passed")[2]
    assert speeds == result.stdout.partition("checks passed")[2]

    ceilings = re.search(r"ceilings: reads ([\d.]+) GB/s; ([\d.]+) G int8", speeds)
    bytes_per_us, multiply_adds_per_us = (1e3 * float(figure) for figure in ceilings.groups())
    tables = dict(re.findall(r"^  (\w+, \d+ rows? at depth \d+): [\d.]+ ms a step\n((?:    .*\n)+)", speeds, re.M))
    steps = ("prefill, 512 rows", "decode, 1 row", "decode, 8 rows")
    assert list(tables) == [f"{step} at depth {depth}" for depth in (0, 64) for step in steps]

    def row(table, op):
        calls, each, ceiling = re.search(rf"^    {op} +(\d+) +([\d.]+) +([\d.]+) +\d+% ", tables[table], re.M).groups()
        assert float(each) > 0
        return int(calls), float(ceiling)

    def least(weights_read, multiply_adds):
        """Within the rounding of the printed figures."""
        time = max(weights_read * 34 / 32 / bytes_per_us, multiply_adds / multiply_adds_per_us)
        return pytest.approx(time, rel=6 / min(bytes_per_us, multiply_adds_per_us), abs=0.06)

    # The shape is 256 wide, has 1024 tokens, and takes 2 of 6 experts and a shared one, each 256 wide.
    head, expert = 256 * 1024, 3 * 256 * 256
    assert row("decode, 1 row at depth 0", "matmul 1 x 256 to 1024 Q8_0") == (8, least(head, head))
    assert row("decode, 1 row at depth 0", "experts, 1 x 2 of 6") == (8 * 4, least(3 * expert, 3 * expert))
    assert row("prefill, 512 rows at depth 0", "experts, 512 x 2 of 6") == (3, least(7 * expert, 512 * 3 * expert))
    assert row("decode, 1 row at depth 64", "gdn")[0] == 8 * 3
    assert row("prefill, 512 rows at depth 64", "attention")[1] > row("prefill, 512 rows at depth 0", "attention")[1]


def test_the_report_file_holds_nothing_personal(tmp_path):
    home = tmp_path / "Ada Lovelace"
    (home / "rocm/lib").mkdir(parents=True)
    (home / "rocm/lib/libamdhip64.so.7").write_text("not a library")
    (home / "libamdhip64.so.7").symlink_to(STANDIN / "libamdhip64.so.7")
    (home / "dev").mkdir()
    (home / "dev/dxg").touch()
    searching = {"HERON_SYSTEM_ROOT": str(home), "ROCM_PATH": str(home / "rocm"), "HERON_KERNELS": "none"}
    for variables, kept in [
        (searching, ".../libamdhip64.so.7: file too short"),
        (with_gpu(faults="load=209") | {"HERON_GPU_LIBRARY": str(home / "libamdhip64.so.7")}, "from .../libamdhip64"),
        ({"HERON_GPU_LIBRARY": str(home)}, "HERON_GPU_LIBRARY: .../: cannot read"),
    ]:
        hidden = {"CUDA_VISIBLE_DEVICES": "0,GPU-8932f937"}
        result = heron("doctor", "--report", tmp_path / "report.txt", **variables, **hidden)
        text = (tmp_path / "report.txt").read_text()
        assert result.returncode == 1 and str(home) in result.stdout and kept in text
        for secret in ("Ada", "Lovelace", tmp_path.name, str(HERON.parent), "8932f937", f" {os.uname().nodename} "):
            assert secret not in text


def test_a_crash_leaves_what_was_learned(tmp_path):
    command = [HERON, "doctor", "--report", tmp_path / "report.txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=with_gpu()) as doctor:
        next(line for line in doctor.stdout if "matmul and embed, F32" in line)
        doctor.kill()
    assert re.search(r"(?s)HIP 7\.15.*graph replay +ok.*matmul and embed, F32", (tmp_path / "report.txt").read_text())


def test_a_report_replaces_no_other_file_and_says_when_it_cannot_be_written(tmp_path):
    (tmp_path / "model.gguf").write_text("GGUF")
    for path, words in [("model.gguf", "is not a report"), ("no/report", "No such file"), ("/dev/full", "No space")]:
        result = heron("doctor", "--cpu", "--report", tmp_path / path)
        assert (result.returncode, result.stdout) == (1, "") and words in result.stderr
    assert (tmp_path / "model.gguf").read_text() == "GGUF"
