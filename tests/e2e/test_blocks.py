"""Every weight type's decoder against the gguf package's."""

import subprocess

import gguf
import numpy as np
import pytest
from model_files import Type
from paths import probe

PLAIN = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q4_K", "Q5_K", "Q6_K"]
INDEXED = ["Q3_K", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS", "MXFP4"]


@pytest.mark.parametrize("name", PLAIN + INDEXED)
def test_random_blocks_decode_exactly(name):
    kind = Type[name]
    blocks = np.random.default_rng(kind).integers(256, size=(4096, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    if name in ("F16", "BF16"):
        blocks = np.arange(1 << 16, dtype=np.uint16).reshape(-1, 1).view(np.uint8)
    with np.errstate(all="ignore"):  # random scales include infinities and NaN
        expected = gguf.quants.dequantize(blocks, kind).ravel()
    result = subprocess.run([probe("dequantise"), str(kind.value)], input=blocks.tobytes(), capture_output=True)
    assert np.isfinite(expected).mean() > 0.9
    np.testing.assert_array_equal(np.frombuffer(result.stdout, np.float32), expected, strict=True)


@pytest.mark.parametrize("name", ["Q4_K", "Q5_K", "Q6_K", "IQ4_XS"])
def test_folded_weights_are_within_a_step_of_the_exact_ones(name):
    kind = Type[name]
    blocks = np.random.default_rng(kind).integers(256, size=(4096, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    with np.errstate(all="ignore"):
        exact = gguf.quants.dequantize(blocks, kind).astype(np.float64)
    command = [probe("dequantise"), str(kind.value), "folded"]
    folded = np.frombuffer(subprocess.check_output(command, input=blocks.tobytes()), np.float32).reshape(exact.shape)
    is_finite = np.isfinite(exact).all(axis=1)
    assert np.array_equal(np.isfinite(folded).all(axis=1), is_finite) and not is_finite.all()
    exact, folded = exact[is_finite], folded[is_finite]
    # Centred types take the next power of two for their range, which can double the step.
    step = np.abs(exact).max(axis=1, keepdims=True) / 127 * (2 if name in ("Q6_K", "IQ4_XS") else 1)
    errors = (folded - exact) / step
    assert 0.3 < np.abs(errors).max() < 0.75 and abs(errors.mean()) < 0.02
