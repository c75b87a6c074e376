"""heron's machine code for AMD's chips, on the simulated card and behind the real HIP runtime."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import simcard
from amd import CHIPS, WITH_OTHER_KERNELS, builds_clang, cmake_list, compile_heron_kernels, finding, on_cards
from gpu import tuned
from paths import BUILD, HERON, ROOT, SMOLLM, TINY, probe
from serving import CHAT, Server, error_of, user
from test_gpu import HYBRID, SMALL, heron, plan_of
from test_logits import F16_ERROR, FAMILIES, GROWTH, logits, recorded, relative_error
from test_speculation import DRAFTERS

on_each_chip = pytest.mark.parametrize("chip", CHIPS)
UNKNOWN_TO_HIP = ["gfx1152", "gfx1153"]  # to the release that the card runs
OTHER_CHIPS = [chip for chip in cmake_list("KNOWN_TARGETS") if chip not in ["ptx", *CHIPS, *UNKNOWN_TO_HIP]]


def launches_in(counts):
    return [json.loads(line) for line in counts.read_text().splitlines()]


def doctor(env, program=HERON):
    return subprocess.run([program, "doctor", "-t", "1"], capture_output=True, text=True, env=env)


def assert_healthy(result, chip):
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"device: Simulated Radeon ({chip})" in result.stdout and "HIP 6.3" in result.stdout
    assert re.search(r"^(\d\d) of \1 checks passed", result.stdout, re.MULTILINE)


@pytest.mark.amd
@on_each_chip
def test_doctor_passes_and_has_run_every_kernel(chip, tmp_path):
    result = doctor(tuned(on_cards(tmp_path, chip, counts=tmp_path / "counts"), tmp_path))
    assert_healthy(result, chip)
    assert re.search("variants, bit for bit +ok", result.stdout)
    image = (BUILD / "gpu" / f"{chip}.hsaco").read_bytes()
    kernels = {name.decode() for name in re.findall(rb"\0(\w+)\.kd(?=\0)", image)}
    run = {launch["kernel"] for launch in launches_in(tmp_path / "counts")}
    assert kernels - run == {"rate_read", "rate_multiply"}  # which are only timed


@on_each_chip
@pytest.mark.parametrize(
    "model",
    [
        pytest.param("tiny/qwen35/model", marks=pytest.mark.amd),
        pytest.param("tiny/qwen3moe/model with q8_0", marks=pytest.mark.amd_full),
        pytest.param("tiny/qwen35moe/model.gguf", marks=pytest.mark.amd_full),
    ],
)
def test_rows_are_independent(model, chip, tmp_path):
    env = on_cards(tmp_path, chip) | {"HERON_TEST_GPU": "1"}
    result = subprocess.run([probe("test_row_independence"), model], capture_output=True, text=True, env=env)
    assert result.returncode == 0 and "1 test(s) run" in result.stdout, result.stderr


@pytest.mark.amd
@on_each_chip
def test_the_miniature_answers_the_same_plain_and_drafted(chip, mini_gguf, cases, tmp_path):
    case = cases["capital-thinking"]
    request = {"messages": case["messages"], "temperature": 0, "logprobs": True, "top_logprobs": 2}
    choices = []
    for flags in (("--spec-type", "none"), DRAFTERS["mtp"], DRAFTERS["dflash2"]):
        with Server(mini_gguf, *SMALL, *flags, env=on_cards(tmp_path, chip)) as server:
            reply = server.post(CHAT, request)
            assert any(chip in line for line in server.log)
        assert "none" in flags or reply["timings"]["draft_n_accepted"] > len(case["tokens"]) / 2
        choices.append(reply["choices"][0])
    message = choices[0]["message"]
    assert (message["reasoning_content"], message["content"]) == (case["reasoning"], case["content"])
    assert choices[1] == choices[2] == choices[0]


@pytest.mark.amd
@on_each_chip
@pytest.mark.parametrize("family", [*FAMILIES, "qwen35moe"])
def test_logits_match_transformers(family, chip, tmp_path):
    record = recorded(family, "model.gguf")
    actual = logits(TINY / family / "model.gguf", record["tokens"], env=on_cards(tmp_path, chip))
    assert relative_error(actual[record["positions"]], record["plain"]) < GROWTH * F16_ERROR


@pytest.mark.amd
@on_each_chip
def test_two_cards_with_slow_copies(chip, tmp_path):
    record, counts = recorded("qwen35"), tmp_path / "counts"
    env = on_cards(tmp_path, chip, chip, copy_delay_ms=2, counts=counts)

    def split(*flags):
        result = logits(HYBRID, record["tokens"], "-dev", "ROCm0,ROCm1", *flags, env=env)
        return result, {launch["card"] for launch in launches_in(counts) if launch["kernel"].startswith("matmul")}

    one, _ = split("-sm", "none")
    by_layer, by_tensor, by_peers = (
        split("-sm", "layer"),
        split("-sm", "tensor"),
        split("-sm", "tensor", "--peer-copies"),
    )
    assert by_layer[1] == by_tensor[1] == {0, 1}
    assert np.array_equal(by_layer[0], one) and np.array_equal(by_peers[0], by_tensor[0])
    assert not np.array_equal(by_tensor[0], one)
    assert relative_error(by_tensor[0][record["positions"]], record["plain"]) < GROWTH * F16_ERROR


def planned_mib(plan):
    size, unit = re.search(r"GPU total +([\d.]+) ([GM])iB", plan).groups()
    return float(size) * (1024 if unit == "G" else 1)


@pytest.mark.amd
@pytest.mark.parametrize(
    ("card", "most_mib"),
    [
        (simcard.Card("gfx1201", pool_mib=2048, desktop_mib=1024), 1024),
        (simcard.Card("gfx1151", pool_mib=1024, sysfs_mib=96 << 10), 1024),
    ],
)
def test_the_plan_takes_only_memory_that_is_there(card, most_mib, mini_gguf, tmp_path):
    env = on_cards(tmp_path, card)
    assert most_mib / 2 < planned_mib(plan_of(mini_gguf, env=env)) < most_mib
    result = heron("run", mini_gguf, "Hello", "-n", "1", "-t", "1", env=env)
    assert result.returncode == 0, result.stderr


@pytest.mark.amd
def test_after_a_page_fault_the_server_says_why_and_exits(tmp_path):
    server = Server(HYBRID, *SMALL, env=on_cards(tmp_path, "gfx1151", page_fault=tmp_path / "fault"))
    try:
        request = {"messages": [user("Hi")], "max_tokens": 2}
        server.post(CHAT, request)
        (tmp_path / "fault").touch()
        assert "lost" in error_of(server.request("POST", CHAT, request), 500)["message"]
        assert server.process.wait(120) == 1
    finally:
        server.process.kill()
    server.reader.join()
    assert "lost" in server.log[-1]


@pytest.mark.amd
@on_each_chip
def test_a_removed_barrier_is_caught(chip, tmp_path):
    """In every kernel at once, each barrier becomes an s_nop."""
    barriers = {"gfx1151": [0xBFBD0000], "gfx1201": [0xBE804EC1, 0xBF94FFFF]}[chip]
    words = np.fromfile(BUILD / "gpu" / f"{chip}.hsaco", np.uint32)
    np.where(np.isin(words, barriers), np.uint32(0xBF800000), words).tofile(tmp_path / f"{chip}.hsaco")
    env = on_cards(tmp_path, chip) | {"OTHER_KERNELS": str(tmp_path / f"{chip}.hsaco")}
    assert finding(doctor(env, WITH_OTHER_KERNELS)).startswith("a race in LDS")


@pytest.mark.amd
def test_a_wrong_fragment_layout_is_caught(mini_gguf, tmp_path):
    """RDNA3 gets RDNA4's order of rows."""
    edit = (
        "tile.h",
        "PARTS == 2 ? lane_column(item) : (lane_index() & 1) * 8 + (lane_index() >> 1 & 7)",
        "lane_column(item)",
    )
    env = on_cards(tmp_path, "gfx1151") | {"OTHER_KERNELS": str(compile_heron_kernels(tmp_path, "gfx1151", edit=edit))}
    command = [WITH_OTHER_KERNELS, "run", mini_gguf, "Hello", *SMALL]
    result = subprocess.run(command, input="", capture_output=True, text=True, env=env)
    assert result.returncode == 1 and re.search("matmul.*got .*wanted", result.stderr), result.stderr


@pytest.mark.amd_full
@pytest.mark.parametrize("chip", OTHER_CHIPS)
def test_the_other_chips(chip, mini_gguf, cases, tmp_path):
    env, case = on_cards(tmp_path, chip), cases["capital-thinking"]
    assert_healthy(doctor(tuned(env, tmp_path)), chip)
    result = heron("run", mini_gguf, case["messages"][0]["content"], "--temp", "0", *SMALL, env=env)
    assert result.stdout.strip() == case["content"], result.stderr


def clang_of(version):
    """conda-forge's, kept between runs."""
    prefix = simcard.BUILD / f"clang-{version}"
    command = ["flock", simcard.BUILD, sys.executable, ROOT / "tests/simcard/conda.py", prefix, f"clang-{version}"]
    subprocess.run(command, check=True)
    return prefix / "bin" / f"clang-{version}"


@pytest.mark.amd_full
@on_each_chip
@pytest.mark.parametrize("version", cmake_list("TESTED_CLANGS"))
def test_every_compiler_that_the_build_accepts(version, chip, tmp_path):
    image = compile_heron_kernels(tmp_path, chip, clang_of(version))
    env = tuned(on_cards(tmp_path, chip), tmp_path) | {"OTHER_KERNELS": str(image)}
    assert_healthy(doctor(env, WITH_OTHER_KERNELS), chip)


@pytest.mark.amd_full
def test_clang_23s_miscompilation_is_caught(tmp_path):
    """embed_tokens again takes its layout at run time."""
    call = (
        "weight = weight_at(a.layout, lookup_of(a.palette), a.weights, group, index % PANEL_OUTPUTS, thread_index());"
    )
    image = compile_heron_kernels(tmp_path, "gfx1151", clang_of(23), ("rowwise.h", "EACH_LAYOUT(EMBED)", call))
    result = doctor(on_cards(tmp_path, "gfx1151") | {"OTHER_KERNELS": str(image)}, WITH_OTHER_KERNELS)
    assert sorted(re.findall(r"embed, (\w+) +FAILED", result.stdout)) == ["Q2_K", "Q4_K", "Q5_K"]


@pytest.mark.amd
def test_a_compiler_that_was_never_tested_is_refused(tmp_path):
    newer = max(map(int, cmake_list("TESTED_CLANGS"))) + 1
    clang = tmp_path / "clang"
    clang.write_text(f'#!/bin/sh\n[ "$1" = -dumpversion ] && echo {newer}.1.0 || exec {builds_clang()} "$@"\n')
    clang.chmod(0o755)
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DHERON_GPU_TARGETS=gfx1151", f"-DHERON_GPU_CLANG={clang}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and f"clang 20 to {newer - 1}" in result.stderr


@pytest.mark.amd_full
@on_each_chip
def test_a_released_model_answers(chip, smollm, tmp_path):
    result = heron("run", SMOLLM, "What is the capital of France?", "--temp", "0", env=on_cards(tmp_path, chip))
    assert result.stdout == "The capital of France is Paris.\n" and chip in result.stderr
