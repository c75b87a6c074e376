"""A model that heron cannot run is refused before its weights are fetched."""

import json

import numpy as np
import pytest
from model_files import GgufCopy, Type, Value
from paths import TINY

from .mock_hub import REPO, stall_after
from .user import GGUF, contents

LLAMA = TINY / "llama"
PADDING = {"padding": (np.zeros(1 << 20, np.float32), Type.F32)}
TERNARY = {"blk.1.ffn_up.weight": (np.zeros((4, 66), np.uint8), Type.TQ2_0)}


def written(tmp_path, keys=None, tensors=None, **splitting):
    model = GgufCopy(LLAMA / "model.gguf")
    model.keys |= {key: (value, Value.STRING) for key, value in (keys or {}).items()}
    model.tensors |= (tensors or {}) | PADDING
    (tmp_path / "written").mkdir()
    model.write(tmp_path / "written" / GGUF, **splitting)
    return dict(sorted(contents(tmp_path / "written").items()))


@pytest.mark.parametrize(
    ("keys", "tensors", "cause"),
    [
        ({"general.architecture": "falcon"}, {}, "architecture 'falcon' is not supported"),
        ({"general.architecture": "falcon", "general.notes": "x" * 1_000_000}, {}, "architecture 'falcon'"),
        ({"tokenizer.ggml.model": "llama"}, {}, "SentencePiece"),
        ({"tokenizer.ggml.pre": "jais"}, {}, "'jais' is not supported"),
        ({"llama.block_count": "two"}, {}, "llama.block_count"),
        ({}, TERNARY, "has type TQ2_0"),
    ],
)
@pytest.mark.parametrize("command", [("pull", REPO), ("run", REPO, "Hello")])
def test_gguf(hub, user, tmp_path, keys, tensors, cause, command):
    hub.files = written(tmp_path, keys, tensors)
    hub.faults[GGUF] = [stall_after(2 << 20, hub.released)]  # the rest never comes
    assert cause in user.refusal(*command)
    assert len(hub.downloads) == 1
    assert not list((user.repository / "blobs").iterdir())


def test_split_gguf(hub, user, tmp_path):
    hub.files = written(tmp_path, {"general.architecture": "falcon"}, split_max_tensors=12, small_first_shard=True)
    assert "'falcon'" in user.refusal()
    assert hub.downloads == [(next(iter(hub.files)), 0)]


def test_a_split_gguf_that_runs_is_let_through(hub, user, tmp_path):
    hub.files = written(tmp_path, split_max_tensors=12, small_first_shard=True)
    assert contents(user.pull().parent) == hub.files


def test_gguf_that_another_program_fetched(hub, user, tmp_path):
    hub.files = written(tmp_path, {"general.architecture": "falcon"})
    user.official(f"hf.snapshot_download('{REPO}')")
    assert "'falcon'" in user.refusal()
    assert contents(user.repository / "snapshots" / hub.commit) == hub.files


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"model_type": "falcon"}, "architecture 'falcon' is not supported"),
        ("config.json", {"model_type": None}, "model_type is missing"),  # not one of transformers' models at all
        ("config.json", {"quantization_config": {"quant_method": "awq"}}, "quant_method awq"),
        ("config.json", {"use_sliding_window": True}, "use_sliding_window"),
        ("tokenizer.json", {"normalizer": {"type": "NFKC"}}, "'NFKC'"),
        ("hadamard_packing.json", {}, "rotated basis"),
    ],
)
@pytest.mark.parametrize("family", ["llama", "qwen3"], ids=["single", "sharded"])
def test_folder(hub, user, family, file, changes, cause):
    hub.files = contents(TINY / family / "model")
    hub.files[file] = json.dumps(json.loads(hub.files.get(file, "{}")) | changes).encode()
    assert cause in user.refusal()
    assert not hub.storage.requests
