"""A model that mixes all the types which heron runs but does not write, beside the gguf package's reading of it."""

import itertools

import gguf
import numpy as np
import pytest
from gpu import with_gpu
from model_files import GgufCopy, Type, Value
from paths import MINI
from test_experts import SHARING as MIXTURE
from test_info import info
from test_logits import GROWTH, INT8_ERROR, logits, relative_error
from test_quantize import quantize

# The bytes that 256 weights take in memory.
PACKED_BYTES = (
    {"Q2_K": 84}
    | dict.fromkeys(["Q3_K", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S"], 114)
    | dict.fromkeys(["IQ3_XXS", "IQ3_S", "IQ4_XS"], 138)
    | dict.fromkeys(["IQ4_NL", "MXFP4"], 144)
)


def random_matrix(kind, rows, columns, rng):
    """Of random blocks: those whose scales happen to give small weights."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(256, size=(4096, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        peaks = abs(gguf.quants.dequantize(blocks, kind)).max(axis=1)
    return rng.choice(blocks[(peaks > 0.005) & (peaks < 0.1)], rows * columns // weights).reshape(rows, -1)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The mixed file, and the same weights in F32."""
    folder, rng = tmp_path_factory.mktemp("types"), np.random.default_rng(1)
    mixed, plain = GgufCopy(MINI), GgufCopy(MINI)
    mixed.keys["general.file_type"] = (gguf.LlamaFileType.MOSTLY_IQ3_M.value, Value.UINT32)
    kinds = itertools.cycle(Type[name] for name in PACKED_BYTES)
    for name, (array, stored) in plain.tensors.items():
        if stored == Type.Q8_0:
            kind = next(kinds)
            blocks = random_matrix(kind, *gguf.quants.quant_shape_from_byte_shape(array.shape, stored), rng)
            mixed.tensors[name] = (blocks, kind)
            plain.tensors[name] = (gguf.quants.dequantize(blocks, kind), Type.F32)
    return mixed.write(folder / "mixed.gguf"), plain.write(folder / "plain.gguf")


def test_logits_are_those_of_the_same_weights_in_floats(models):
    mixed, plain = (logits(model, range(100, 120)) for model in models)
    assert relative_error(mixed, plain) < GROWTH * INT8_ERROR


def test_requantising_reads_every_type(models, tmp_path):
    written, expected = GgufCopy(quantize(models[0], tmp_path / "out.gguf", "F32")), GgufCopy(models[1])
    assert written.tensors.keys() == expected.tensors.keys()
    for name, (array, _) in expected.tensors.items():
        np.testing.assert_array_equal(written.tensors[name][0], array, err_msg=name)


def test_info_names_the_mix_and_says_what_widening_costs(models):
    tensors = [tensor for tensor in gguf.GGUFReader(models[0]).tensors if tensor.tensor_type != Type.F32]
    more = sum(tensor.n_elements // 256 * PACKED_BYTES[tensor.tensor_type.name] - tensor.n_bytes for tensor in tensors)
    description, memory = info(models[0])
    assert description["weights"].startswith("IQ3_M, ")
    assert all(f" {name} " in description["weights"] for name in PACKED_BYTES)
    size, unit = memory["weights"].split("(")[1].split(" more than on disk")[0].split()
    assert float(size) == pytest.approx(more / {"KiB": 2**10, "MiB": 2**20}[unit], abs=0.06)
    assert "disk" not in info(MINI)[1]["weights"]


@pytest.mark.parametrize("cards", [None, "amd"])
def test_a_mixture_whose_experts_have_such_types(tmp_path, cards):
    """Gate and up are joined. The tiny model's rows are too short for the types with larger blocks."""
    mixed, plain, rng = GgufCopy(MIXTURE), GgufCopy(MIXTURE), np.random.default_rng(2)
    kinds = itertools.cycle([Type.MXFP4, Type.IQ4_NL, Type.IQ4_NL])
    for name, (array, _) in plain.tensors.items():
        if "_exps" in name:
            kind, (experts, rows, columns) = next(kinds), array.shape
            blocks = random_matrix(kind, experts * rows, columns, rng).reshape(experts, rows, -1)
            mixed.tensors[name] = (blocks, kind)
            plain.tensors[name] = (gguf.quants.dequantize(blocks, kind), Type.F32)
    expected = logits(plain.write(tmp_path / "plain.gguf"), range(100, 120))
    actual = logits(mixed.write(tmp_path / "mixed.gguf"), range(100, 120), env=with_gpu(cards) if cards else None)
    assert (
        relative_error(actual, expected)
        < GROWTH * INT8_ERROR
        < relative_error(logits(MIXTURE, range(100, 120)), expected)
    )
