"""Every weight type's encoder, read back by the gguf package and held to llama.cpp's error on the same values."""

import subprocess

import gguf
import numpy as np
import pytest
from model_files import Type
from paths import probe

COLUMNS = 768
REFUSED = 2

# The squared error of llama.cpp's ggml_quantize_chunk (f5e6915c2) on weights(), over that of all zeros: plain, and
# with importance().
PEER_ERRORS = {
    "Q4_0": (1.033e-02, 8.555e-03),
    "Q4_1": (7.557e-03, 4.778e-03),
    "Q5_0": (2.563e-03, 2.119e-03),
    "Q5_1": (1.762e-03, 1.123e-03),
    "Q4_K": (6.358e-03, 4.997e-03),
    "Q5_K": (1.643e-03, 1.335e-03),
    "Q6_K": (4.185e-04, 3.447e-04),
}


def weights():
    """Long tails, and rows of several sizes."""
    random = np.random.default_rng(0)
    return (random.standard_t(6, (67, COLUMNS)) * random.uniform(0.01, 0.03, (67, 1))).astype(np.float32)


def importance():
    values = np.exp(np.random.default_rng(1).normal(0, 1.2, COLUMNS))
    return (values / values.max()).astype(np.float32)


def run(name, values, weighing=None):
    command = [probe("encode"), str(Type[name].value), str(values.shape[1])]
    if weighing is not None:
        command, values = [*command, "importance"], np.vstack([weighing, values])
    return subprocess.run(command, input=values.astype(np.float32).tobytes(), capture_output=True)


def encode(name, values, weighing=None):
    result = run(name, values, weighing)
    assert result.returncode == 0
    return np.frombuffer(result.stdout, np.uint8).reshape(len(values), -1)


def round_trip(name, values, weighing=None):
    return gguf.quants.dequantize(encode(name, values, weighing), Type[name])


def error_share(restored, values, weighing=1):
    return ((restored - values) ** 2 * weighing).sum() / (values**2 * weighing).sum()


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", "Q8_0"])
def test_types_without_a_search_equal_the_reference(name):
    values = weights()
    values[0], values[1, :32] = 0, [127, *np.arange(-15, 16) + 0.5]  # ties
    np.testing.assert_array_equal(encode(name, values), gguf.quants.quantize(values, Type[name]).view(np.uint8))


@pytest.mark.parametrize("name", PEER_ERRORS)
def test_error_is_no_more_than_the_peers(name):
    values, weighing = weights(), importance()
    plain, weighed = PEER_ERRORS[name]
    assert error_share(round_trip(name, values), values) <= plain
    assert error_share(round_trip(name, values, weighing), values, weighing) <= weighed


@pytest.mark.parametrize("weighing", [None, importance(), np.where(np.arange(COLUMNS) % 32 == 5, 1, 1e-10)])
@pytest.mark.parametrize("name", PEER_ERRORS)
def test_unusual_blocks_stay_close(name, weighing):
    usual = weights()[0]
    spike = np.where(np.arange(COLUMNS) % 256 == 37, 1000, usual)
    ones = np.ones(COLUMNS)
    rows = [
        ones,
        -ones,
        abs(usual),
        -abs(usual),
        usual + 1,
        usual - 1,
        spike,
        usual / 30,
        usual / abs(usual).max() * 65504,
    ]
    values = np.array([*rows, 0 * ones, usual * 1e-12, usual * 1e-38], np.float32)
    restored = round_trip(name, values, weighing)
    assert np.isfinite(restored).all()
    for row in range(len(rows)):
        assert error_share(restored[row], values[row], 1 if weighing is None else weighing) < 0.02, row
    assert abs(restored[len(rows) :]).max() < 1e-12


@pytest.mark.parametrize("name", ["F32", "BF16", "F16", "Q8_0", "Q4_0", "Q4_K"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -65520])
def test_values_that_a_type_cannot_hold_are_refused(name, bad):
    values = weights()[:3]
    values[2, -1] = bad
    assert run(name, values).returncode == (0 if np.isfinite(bad) and name in ("F32", "BF16") else REFUSED)
