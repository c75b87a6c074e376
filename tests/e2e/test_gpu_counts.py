"""What real steps of a 27B and of a 35B-A3B do on the simulated card: the counts behind their estimated speed."""

import json
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import costs
import pytest
from estimate import CHIPS, SHAPES, count_steps
from paths import BUILD, ROOT

pytestmark = pytest.mark.amd
on_each_chip = pytest.mark.parametrize("chip", CHIPS)
LAYERS = {"27b": 64, "a3b": 40}
AROUND_LAYERS = 8  # launches: the embedding, the head and the selection
KV_BYTES_A_KEY = 2 * 4 * 256 * 2  # in a layer of the 27B


def steps(chip, shape, *wanted, flags=()):
    return count_steps(BUILD, CHIPS[chip].name, SHAPES[shape], wanted, flags)


def launches_of(step, start):
    found = [launch for launch in step.launches if launch["kernel"].startswith(start)]
    assert found, f"no {start} among {sorted({launch['kernel'] for launch in step.launches})}"
    return found


def totals(launches):
    sums = Counter()
    for launch in launches:
        sums.update({name: count for name, count in launch.items() if isinstance(count, int)})
    return sums


def per_matrix_instruction(launches, count):
    sums = totals(launches)
    return sums[count] / (sums["int8_matrix_instructions"] + sums["float_matrix_instructions"])


@on_each_chip
@pytest.mark.parametrize(("shape", "most"), [("27b", 7), ("a3b", 8)])
def test_a_decode_step_has_few_launches_and_short_chains(chip, shape, most):
    (step,) = steps(chip, shape, "decode 200 1")
    assert len(step.launches) <= most * LAYERS[shape] + AROUND_LAYERS
    for kernel, trips in {"gdn_convolve": 7, "gdn_recur": 7, "gdn_finish": 5, "attention_merge": 7}.items():
        sums = totals(launches_of(step, kernel))
        assert sums["memory_waits"] <= trips * sums["waves"], kernel
    assert totals(launches_of(step, "gdn_recur"))["shuffles"] == 0  # those through shared memory


@on_each_chip
@pytest.mark.parametrize("flags", [(), ("--fold-weights",)])
def test_no_row_costs_a_fifth_more_and_weights_are_read_once(chip, flags):
    counts = (1, 2, 3, 4, 16, 17, 32, 33, 48, 49, 64)  # the neighbours between which a schedule changes
    counted = steps(chip, "27b", *(f"decode 200 {rows}" for rows in counts), flags=flags)
    for fewer, more in pairwise(counted):
        assert more.seconds(CHIPS[chip]) / fewer.seconds(CHIPS[chip]) < 1.2, more.rows
    assert len(counted[-1].launches) <= (11 if chip == "halo" else 10) * LAYERS["27b"] + AROUND_LAYERS

    def from_large_buffers(step):
        buffers = (buffer for launch in launches_of(step, "matmul") for buffer in launch["buffers"])
        return sum(buffer["loaded"] for buffer in buffers if buffer["high"] - buffer["low"] > 10e6)

    assert 14e9 < from_large_buffers(counted[-1]) < 1.1 * from_large_buffers(counted[0])


@on_each_chip
@pytest.mark.parametrize(
    ("flags", "kernel", "vector", "loaded"),
    [((), "matmul_128x128_INT4_SUB", 6.4, 100), (("--fold-weights",), "matmul_256x64_INT4_SUB_folded", 3.7, 91)],
)
def test_a_prompts_kernels_do_little_beside_their_matrix_instructions(chip, flags, kernel, vector, loaded):
    (step,) = steps(chip, "27b", "prompt 4096 0", flags=flags)
    assert step.rows == 2048 and len(step.launches) <= 11 * LAYERS["27b"]
    longest_loop = max(launches_of(step, kernel), key=lambda launch: launch["memory_waits"] / launch["waves"])
    assert per_matrix_instruction([longest_loop], "vector_instructions") <= vector
    assert per_matrix_instruction(launches_of(step, kernel), "global_bytes_loaded") <= loaded
    assert max(launch["lds"] for launch in launches_of(step, kernel)) <= 32 << 10
    # That the sample is sound: a WMMA is 16³ multiply-adds, and the layers have 24.35 billion weights.
    assert totals(step.launches)["int8_matrix_instructions"] == pytest.approx(24.35e9 * step.rows / 16**3, rel=0.02)

    assert per_matrix_instruction(launches_of(step, "attend"), "global_bytes_loaded") <= (
        230 if chip == "halo" else 200
    )
    norms, recurrences = totals(launches_of(step, "prepare_input")), totals(launches_of(step, "gdn_recur"))
    assert norms["memory_waits"] <= 4 * norms["waves"]
    assert recurrences["global_bytes_loaded"] <= 350 * step.rows * 48 * 48 * 128  # layers, heads and columns


@on_each_chip
def test_attention_at_depth_fills_the_card_and_keeps_its_partial_sums_small(chip):
    spans = [f"prompt 32768 {rows}" for rows in (1, 16, 130, 512)]
    *at_32k, near, far = steps(chip, "27b", *spans, "decode 8192 16", "decode 131072 16")
    for step in at_32k:
        assert min(launch["waves"] for launch in launches_of(step, "attend")) >= 512, step.rows

    def partial_sums(step):
        return max(buffer["high"] - buffer["low"] for buffer in launches_of(step, "attention_merge")[0]["buffers"])

    moved = 2 * (partial_sums(far) - partial_sums(near))  # they are written and read
    assert 0.1 < moved / ((far.depth - near.depth) * KV_BYTES_A_KEY) <= 0.2


def test_the_estimates_are_json_and_hold_their_ground():
    command = [sys.executable, ROOT / "tests/simcard/estimate.py", "--build", BUILD, "--format", "json"]
    least = {"halo-27b": (740, 13), "r9700-27b": (3000, 33.8), "halo-a3b": (4000, 88), "r9700-a3b": (12000, 185)}
    estimates = json.loads(subprocess.check_output(command))
    assert [estimate["setup"] for estimate in estimates] == list(least)
    for estimate, (prefill, decode) in zip(estimates, least.values(), strict=True):
        assert estimate["prefill"] >= prefill and estimate["decode"] >= decode, estimate
        assert 0.6 * prefill < estimate["unfolded"]["prefill"] < estimate["prefill"]


def made_up_launch(workgroups=4000, loaded=0, **counts):
    path = Counter(trips=[])
    buffers = [{"address": 1, "loaded": loaded, "stored": 0, "low": 0, "high": loaded}]
    shape = {"kernel": "matmul", "workgroups": workgroups, "waves_a_workgroup": 8, "vgprs": 96, "lds": 0}
    return Counter(counts | shape | {"buffers": buffers, "paths": path, "longest_path": path})


@pytest.mark.parametrize(("chip", "tops", "streaming"), [(costs.HALO, 55e12, 215e9), (costs.R9700, 325e12, 590e9)])
def test_the_cost_model_gives_the_published_rates(chip, tops, streaming):
    multiplying = costs.Card(chip).seconds(made_up_launch(int8_matrix_instructions=10**9))
    assert 2 * 16**3 * 10**9 / multiplying == pytest.approx(costs.LIKELY.usual * tops, rel=0.01)
    assert 1e9 / costs.Card(chip).seconds(made_up_launch(loaded=10**9)) == pytest.approx(streaming, rel=0.01)
    card, small = costs.Card(chip), made_up_launch(loaded=10**7)
    assert card.seconds(small) > 5 * card.seconds(small) == pytest.approx(5 * chip.launch)  # now from the cache
