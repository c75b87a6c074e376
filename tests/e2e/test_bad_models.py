"""One fault at a time in a good model: `info` and `run` each give one line that names it, and exit with 1."""

import json
import os
import struct
import subprocess

import numpy as np
import pytest
from model_files import GgufCopy, Type, Value, copy_folder, editing_json, editing_safetensors
from paths import HERON, MINI, MINI_FOLDER, TINY

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 269060552\n"
WHAT_RUNS = "heron runs llama, mistral3, smollm3, qwen2, qwen3, "


def assert_refused(model, cause):
    for command in (["info", model], ["run", model, "Hello", "-n", "1"]):
        result = subprocess.run([HERON, *command], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert result.stderr.startswith("heron: ") and result.stderr.count("\n") == 1, result.stderr
        assert cause in result.stderr


def tiny_gguf(family):
    return GgufCopy(TINY / family / "model.gguf")


def tiny_folder(family, tmp_path):
    return copy_folder(TINY / family / "model", tmp_path / "model")


@pytest.mark.parametrize("family", ["qwen35", "qwen3", "qwen2", "llama"])
def test_copies_without_a_fault_run(tmp_path, family):
    for model in (tiny_gguf(family).write(tmp_path / "model.gguf"), tiny_folder(family, tmp_path)):
        result = subprocess.run(
            [HERON, "run", model, "Hello", "-n", "1"], stdin=subprocess.DEVNULL, capture_output=True
        )
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"GGUF\x03", "truncated"),
        (b"<!DOCTYPE html><title>404</title>", "not a GGUF file"),
        (LFS_POINTER.encode(), "is a Git LFS pointer"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "GGUF version 1 is not supported"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0), "declares 9223372036854775808 tensors"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**40), "declares 1099511627776 keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_that_is_no_model(tmp_path, content, cause):
    (tmp_path / "model.gguf").write_bytes(content)
    assert_refused(tmp_path / "model.gguf", cause)


def test_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "model.gguf")
    assert_refused(tmp_path / "model.gguf", "is not a regular file")


@pytest.mark.parametrize("kept", [20, 3000, 100_000, -1])
def test_truncated_files(tmp_path, kept):
    (tmp_path / "model.gguf").write_bytes((TINY / "llama" / "model.gguf").read_bytes()[:kept])
    assert_refused(tmp_path / "model.gguf", "truncated")
    shard = tiny_folder("qwen3", tmp_path) / "model-00002-of-00003.safetensors"
    shard.write_bytes(shard.read_bytes()[:kept])
    assert_refused(shard.parent, f"{shard.name}: truncated")


def test_ordinary_token_with_no_row_in_the_embedding(tmp_path):
    model = GgufCopy(TINY / "gemma3" / "model.gguf")
    for key, value in {"tokens": "heron", "scores": -1000.0, "token_type": 1}.items():
        model.keys[f"tokenizer.ggml.{key}"][0].append(value)
    assert_refused(model.write(tmp_path / "model.gguf"), "'heron' has id 320, outside the model's vocabulary of 320")


# A key's name is followed by its type and value. A matrix's is followed by its rank, two dimensions, type and offset.
@pytest.mark.parametrize(
    ("name", "distance", "layout", "value", "cause"),
    [
        ("general.name", 0, "I", 13, "key general.name: unknown value type 13"),
        ("general.name", 4, "Q", 2**64 - 1, "key general.name: truncated or damaged"),
        ("tokenizer.ggml.tokens", 4, "I", 9, "nested arrays"),
        ("tokenizer.ggml.tokens", 8, "Q", 2**61, "key tokenizer.ggml.tokens: truncated or damaged"),
        ("general.name", -4, "4s", b"type", "key general.type appears twice"),
        ("blk.1.ffn_up.weight", -15, "1s", b"0", "tensor blk.0.ffn_up.weight appears twice"),
        ("token_embd.weight", 0, "I", 99, "tensor token_embd.weight has 99 dimensions"),
        ("token_embd.weight", 4, "Q", 0, "token_embd.weight has shape [320, 0]"),
        ("token_embd.weight", 4, "Q", 2**62, "token_embd.weight has a shape too large"),
        ("token_embd.weight", 12, "Q", 2**40, "token_embd.weight ends beyond the file"),
        ("token_embd.weight", 20, "I", Type.Q4_K, "rows of 64, but Q4_K needs a multiple of 256"),
        ("token_embd.weight", 20, "I", Type.TQ2_0, "has type TQ2_0, which is not supported; use a Q4_K_M"),
        ("token_embd.weight", 20, "I", 43, "has type F8_E4M3"),
        ("token_embd.weight", 20, "I", 139, "has type id 139"),
        ("token_embd.weight", 24, "Q", 2**64 - 32, "token_embd.weight ends beyond the file"),
        ("token_embd.weight", 24, "Q", 4, "token_embd.weight is not aligned to 32 bytes"),
        ("token_embd.weight", 24, "Q", 64, "and token_embd.weight overlap"),
    ],
)
def test_damaged_gguf_header(tmp_path, name, distance, layout, value, cause):
    content = bytearray((TINY / "llama" / "model.gguf").read_bytes())
    struct.pack_into(f"<{layout}", content, content.index(name.encode()) + len(name) + distance, value)
    (tmp_path / "model.gguf").write_bytes(content)
    assert_refused(tmp_path / "model.gguf", cause)


@pytest.mark.parametrize(
    ("family", "key", "value", "cause"),
    [
        ("llama", "general.architecture", None, "general.architecture is missing"),
        ("llama", "general.architecture", "falcon", f"architecture 'falcon' is not supported; {WHAT_RUNS}"),
        ("llama", "general.architecture", "qwen2moe", "'qwen2moe' is not supported"),
        ("llama", "general.architecture", "two\nlines\x1b[2J", "'two?lines?[2J'"),
        ("llama", "general.type", "adapter", "general.type = 'adapter' is not supported"),
        ("llama", "general.alignment", 0, "general.alignment is 0"),
        ("llama", "llama.expert_count", 8, "a mixture of 8 experts is not supported in the architecture llama"),
        ("llama", "llama.attention.causal", False, "llama.attention.causal = false"),
        ("llama", "llama.block_count", None, "llama.block_count is missing"),
        ("llama", "llama.block_count", 0, "llama.block_count is 0"),
        ("llama", "llama.block_count", 2**31 - 1, "llama.block_count is 2147483647"),
        ("llama", "llama.block_count", "2", "llama.block_count has type string, expected integer"),
        ("llama", "llama.block_count", 3, "tensor blk.2.attn_norm.weight is missing"),
        ("llama", "llama.block_count", 1, "tensor blk.1.attn_k.weight has no place"),
        ("llama", "llama.embedding_length", -64, "llama.embedding_length is -64"),
        ("llama", "llama.feed_forward_length", 128, "has shape [96, 64], but the configuration calls for [128, 64]"),
        ("llama", "llama.attention.head_count", 0, "llama.attention.head_count is 0"),
        ("llama", "llama.attention.head_count_kv", [2, 2], "head_count_kv has type integer array"),
        ("llama", "llama.attention.head_count_kv", 3, "4 attention heads cannot share 3 KV heads"),
        ("llama", "llama.attention.value_length", 8, "value_length is 8, but key_length is 16"),
        ("llama", "llama.attention.layer_norm_rms_epsilon", None, "layer_norm_rms_epsilon is missing"),
        ("llama", "llama.attention.layer_norm_rms_epsilon", float("nan"), "layer_norm_rms_epsilon is nan"),
        ("llama", "llama.rope.dimension_count", 8, "RoPE on 8 of a head's 16 entries"),
        ("llama", "llama.rope.freq_base", 0.0, "llama.rope.freq_base is 0"),
        ("llama", "llama.rope.freq_base", 500, "llama.rope.freq_base has type integer, expected float"),
        ("llama", "llama.rope.scaling.type", "longrope", "RoPE scaling 'longrope' is not supported"),
        ("llama", "tokenizer.ggml.tokens", None, "holds no tokenizer"),
        ("llama", "tokenizer.ggml.model", "rwkv", "'rwkv'"),
        ("llama", "tokenizer.ggml.pre", "falcon", "'falcon'"),
        ("qwen3", "qwen3.rope.scaling.yarn_log_multiplier", 0.1, "yarn_log_multiplier are not supported"),
        ("qwen35", "qwen35.rope.dimension_count", 7, "RoPE cannot rotate 7 of a head's 32 entries"),
        ("qwen35", "qwen35.attention.head_count_kv", [0, 2], "head_count_kv lists 2 layers, expected 3"),
        ("qwen35", "qwen35.attention.head_count_kv", [0, 2, 1], "layers with 2 and 1 KV heads are not supported"),
        ("qwen35", "qwen35.attention.head_count_kv", [0, 0, 0], "head_count_kv: 0 KV heads are not from 1 to"),
        ("qwen35", "qwen35.attention.recurrent_layers", [True], "lists 1 layers, expected 3"),
        ("qwen35", "qwen35.full_attention_interval", 0, "full_attention_interval is 0"),
        ("qwen35", "qwen35.nextn_predict_layers", 3, "nextn_predict_layers is 3"),
        ("qwen35", "qwen35.ssm.group_count", 4, "6 GDN value heads cannot share 4 key heads"),
        ("qwen35", "qwen35.ssm.inner_size", 100, "ssm.inner_size is 100"),
        ("qwen35", "qwen35.decision.type", "choice", "qwen35.decision.type"),
        ("qwen35", "prism.hadamard.version", 1, "rotated basis (prism.hadamard)"),
    ],
)
def test_gguf_key(tmp_path, family, key, value, cause):
    model = tiny_gguf(family)
    if value is None:
        del model.keys[key]
    else:
        model.keys[key] = (value, Value.get_type(value))
    assert_refused(model.write(tmp_path / "model.gguf"), cause)


@pytest.mark.parametrize(
    ("family", "name", "shape", "cause"),
    [
        ("qwen2", "blk.1.attn_k.bias", None, "is missing"),
        ("qwen3", "blk.0.attn_q_norm.weight", 64, "has shape [1, 64], but the configuration calls for [1, 32]"),
        ("qwen35", "blk.0.ssm_beta_alpha.weight", (6, 64), "has shape [6, 64]"),
        ("qwen35", "blk.0.ssm_alpha.weight", (6, 64), "has no place"),
        ("qwen35", "blk.0.ffn_up.scale", 1, "has no place"),
        ("qwen35", "cls.output.weight", (2, 64), "has no place"),
        ("llama", "blk.0.attn_q.bias", 64, "has no place"),
        ("llama", "rope_freqs.weight", 512, "has shape [1, 512]"),
        ("llama", "rope_freqs.weight", 8, "holds the divisor 0"),
    ],
)
def test_gguf_tensor(tmp_path, family, name, shape, cause):
    model = tiny_gguf(family)
    if shape is None:
        del model.tensors[name]
    else:
        model.tensors[name] = (np.zeros(shape, np.float32), Type.F32)
    assert_refused(model.write(tmp_path / "model.gguf"), f"tensor {name} {cause}")


def test_drafters_alone(tmp_path):
    assert_refused(MINI_FOLDER / "dflash-Q8_0.gguf", "holds only a DFlash drafter")
    model = GgufCopy(MINI)
    model.tensors = {name: value for name, value in model.tensors.items() if name[:5] == "blk.4" or name[:3] != "blk"}
    assert_refused(model.write(tmp_path / "mtp.gguf"), "holds only an MTP head")


def test_split_gguf(tmp_path):
    tiny_gguf("llama").write(tmp_path / "model.gguf", split_max_tensors=8)
    first, second, third = sorted(tmp_path.iterdir())
    (tmp_path / "renamed.gguf").write_bytes(first.read_bytes())
    assert_refused(tmp_path / "renamed.gguf", "is one of 3 parts, but is not named like NAME-00001-of-00003.gguf")
    shorter = GgufCopy(third)
    shorter.tensors.popitem()
    shorter.write(third)
    assert_refused(first, "the parts hold 21 tensors, but split.tensors.count is 22")
    third.write_bytes(second.read_bytes())
    assert_refused(first, f"{third.name} says that it is part 2 of 3")
    second.unlink()
    assert_refused(first, f"part 2 of 3: cannot open {second}")


@pytest.mark.parametrize(
    ("family", "key", "value", "cause"),
    [
        ("llama", "model_type", None, "model_type is missing"),
        ("llama", "model_type", "phi3", f"architecture 'phi3' is not supported; {WHAT_RUNS}"),
        ("llama", "model_type", "qwen2_moe", "'qwen2_moe' is not supported"),
        ("llama", "num_local_experts", 8, "a mixture of 8 experts"),
        ("llama", "quantization_config", {"quant_method": "awq"}, "(quant_method awq) are not supported; use a GGUF"),
        ("llama", "attention_bias", True, "attention_bias = true is not supported"),
        ("llama", "mlp_bias", True, "mlp_bias = true"),
        ("llama", "is_causal", False, "is_causal = false"),
        ("llama", "hidden_act", "gelu", "hidden_act = 'gelu'"),
        ("llama", "hidden_size", None, "hidden_size is missing"),
        ("llama", "hidden_size", 0, "hidden_size is 0"),
        ("llama", "hidden_size", 64.5, "hidden_size is 64.5"),
        ("llama", "hidden_size", 2**32 + 64, "hidden_size is 4294967360"),
        ("llama", "hidden_size", "64", "hidden_size has type string"),
        ("llama", "vocab_size", 300, "has shape [320, 64], but the configuration calls for [300, 64]"),
        ("llama", "tie_word_embeddings", "false", "tie_word_embeddings has type string"),
        ("llama", "rope_scaling", "yarn", "rope_scaling is not an object"),
        ("llama", "rope_scaling", {"type": "dynamic", "factor": 2}, "RoPE scaling 'dynamic' is not supported"),
        ("llama", "rope_scaling", {"rope_type": "yarn"}, "factor is missing"),
        ("llama", "rope_scaling", {"rope_type": "linear", "factor": 0}, "factor is 0"),
        ("llama", "rope_scaling", {"rope_type": "llama3", "factor": 8, "low_freq_factor": 4}, "low_freq_factor"),
        ("qwen2", "use_sliding_window", True, "use_sliding_window = true"),
        ("qwen2", "tie_word_embeddings", False, "tensor lm_head.weight is missing"),
        ("qwen3", "layer_types", ["full_attention", "sliding_attention"], "layer_types has 'sliding_attention'"),
        ("qwen35", "layer_types", ["full_attention"], "layer_types lists 1 layers, but num_hidden_layers is 3"),
        ("qwen35", "attn_output_gate", False, "attn_output_gate = false"),
        ("qwen35", "output_gate_type", "sigmoid", "output_gate_type = 'sigmoid'"),
        ("qwen35", "mtp_use_dedicated_embeddings", True, "mtp_use_dedicated_embeddings = true"),
        ("qwen35", "linear_conv_kernel_dim", 9, "linear_conv_kernel_dim is 9, expected a whole number from 1 to 8"),
        ("smollm3", "no_rope_layers", [1, 0], "no_rope_layers lists 2 layers, expected 5"),
        ("smollm3", "no_rope_layers", [1, 1, 1, 0.5, 1], "no_rope_layers must list whole numbers"),
        ("smollm3", "no_rope_layers", "1110", "no_rope_layers must list whole numbers"),
        ("gemma3", "final_logit_softcapping", 30.0, "models with final_logit_softcapping are not supported"),
        ("gemma3", "use_bidirectional_attention", True, "use_bidirectional_attention = true"),
        ("gemma3", "sliding_window", -1, "sliding_window is -1"),
        ("mistral", "layer_types", ["full_attention", "sliding_attention"], "gives only some layers the window"),
        ("ministral3", "model_type", "mistral4", "model_type = 'mistral4' is not supported"),
        ("qwen35", "num_attention_heads", 4096, "the limit is 262144"),
    ],
)
def test_config_key(tmp_path, family, key, value, cause):
    folder = tiny_folder(family, tmp_path)
    with editing_json(folder / "config.json") as config:
        config.get("text_config", config)[key] = value
    assert_refused(folder, cause)


INDEX = "model.safetensors.index.json"
SHARD = "model-00002-of-00003.safetensors"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", '{"model_type": "qwen3",', "config.json: invalid JSON"),
        ("config.json", LFS_POINTER, "config.json is a Git LFS pointer"),
        ("generation_config.json", '{"temperature": "warm"}', "generation_config.json: temperature has type string"),
        ("hadamard_packing.json", "{}", "rotated basis (hadamard_packing.json)"),
        ("tokenizer.json", None, "has no tokenizer"),
        ("tokenizer.json", LFS_POINTER, "tokenizer.json is a Git LFS pointer"),
        (INDEX, None, "has no model.safetensors or model.safetensors.index.json"),
        (INDEX, "{}", "has no weight_map"),
        (INDEX, '{"weight_map": {"w": "../other.safetensors"}}', "names no file in the folder for w"),
        (SHARD, None, f"{SHARD}: No such file"),
        (SHARD, "", f"{SHARD}: truncated"),
        (SHARD, LFS_POINTER, f"{SHARD} is a Git LFS pointer"),
    ],
    ids=lambda value: "pointer" if value is LFS_POINTER else None,
)
def test_file_in_folder(tmp_path, name, content, cause):
    folder = tiny_folder("qwen3", tmp_path)
    if content is None:
        (folder / name).unlink()
    else:
        (folder / name).write_text(content)
    assert_refused(folder, cause)


def test_folders_of_other_files(tmp_path):
    folder = tiny_folder("llama", tmp_path)
    assert_refused(folder / "model.safetensors", "or a Hugging Face model's folder")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_refused(folder, "PyTorch's .bin files are not supported")


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("dtype", "F8_E4M3", "has type F8_E4M3, which is not supported"),
        ("dtype", 7, "has no dtype"),
        ("dtype", "F16", "needs 128 bytes, but its data_offsets span 256"),
        ("shape", [-64], "has an invalid shape"),
        ("shape", [2**40, 2**40], "has a shape too large"),
        ("data_offsets", [256, 0], "has invalid data_offsets"),
        ("data_offsets", [2**50, 2**50 + 256], "ends beyond the file"),
        ("data_offsets", [4, 260], "overlap"),
    ],
)
def test_safetensors_entry(tmp_path, field, value, cause):
    path = tiny_folder("llama", tmp_path) / "model.safetensors"
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    header["model.norm.weight"][field] = value
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + content[end:])
    assert_refused(path.parent, f"model.norm.weight {cause}")


def test_missing_expert(tmp_path):
    folder = tiny_folder("qwen3moe", tmp_path)
    name = "model.layers.0.mlp.experts.3.gate_proj.weight"
    with editing_json(folder / INDEX) as index:
        shard = index["weight_map"].pop(name)
    with editing_safetensors(folder / shard) as tensors:
        del tensors[name]
    assert_refused(folder, f"tensor {name} is missing")


def test_extra_tensor_in_folder(tmp_path):
    folder = tiny_folder("qwen2", tmp_path)
    with editing_safetensors(folder / "model.safetensors") as tensors:
        tensors["score.weight"] = np.ones((2, 96), np.float32)
    assert_refused(folder, "tensor score.weight has no place")
