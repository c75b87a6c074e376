"""Logits against transformers, for every family and from every kind of file. tests/oracle/ made the data."""

import functools
import json
import subprocess

import gguf
import numpy as np
import pytest
import safetensors
from huggingface_hub import snapshot_download
from model_files import GgufCopy, Type, Value, copy_folder, editing_json, editing_safetensors
from paths import DATA, HERON, MINI, TINY, probe
from tokenizer_files import SAMPLES
from tokenizer_files import encode as tokenize
from tokenizers import Tokenizer

FAMILIES = ["qwen35", "qwen3", "qwen2", "llama", "smollm3", "gemma3", "mistral", "ministral3"]

# Bounds on the relative error of logits.
# Both sides compute in float32, and differ in the order of sums and in the few keys that then round the other way.
SAME_ARITHMETIC = 1e-4
# Otherwise one side rounds its operands. Sixteen or so roundings in a row add up to four times the RMS error of one,
# and a layer may double an error.
GROWTH = 8
F16_ERROR = 2**-10 / 12**0.5 / 1.4  # a step of 2^-10 on significands of about 1.4
BF16_ERROR = 2**-7 / 12**0.5 / 1.4
INT8_ERROR = 3 / 127 / 12**0.5  # a block's largest activation is about three times its RMS


def logits(model, tokens, *flags, env=None):
    text = " ".join(map(str, tokens)).encode()
    result = subprocess.run([probe("logits"), model, *flags], input=text, capture_output=True, env=env)
    assert result.returncode == 0, result.stderr
    return np.frombuffer(result.stdout, np.float32).reshape(len(tokens), -1)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def log_softmax(values):
    values = values.astype(np.float64)
    shifted = values - values.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


@functools.cache
def recorded(family, kind="model"):
    """Where llama.cpp's converter drops a setting, its file is of another model, which has a record of its own."""
    record = dict(np.load(TINY / family / "logits.npz"))
    return (
        record | dict.fromkeys(["plain", "f16_kv"], record["gguf"]) if "gguf" in record and kind != "model" else record
    )


def tiny_logits(model, family, *flags):
    return logits(model, recorded(family)["tokens"], *flags)[recorded(family)["positions"]]


def assert_as_recorded(model, family, run="f16_kv"):
    assert relative_error(tiny_logits(model, family), recorded(family)[run]) < SAME_ARITHMETIC


@pytest.mark.parametrize("kind", ["model", "model.gguf"])
@pytest.mark.parametrize("family", FAMILIES)
def test_tiny_models_on_every_kernel_set(family, kind):
    kernel_sets = subprocess.check_output([probe("logits"), "--list"], text=True).split()
    assert kernel_sets
    for kernels in kernel_sets:
        actual = tiny_logits(TINY / family / kind, family, "--kernels", kernels)
        assert relative_error(actual, recorded(family, kind)["f16_kv"]) < SAME_ARITHMETIC, kernels
        assert relative_error(actual, recorded(family, kind)["plain"]) < GROWTH * F16_ERROR, kernels


# Other spellings of the same GGUF.


@pytest.mark.parametrize("family", ["qwen2", "llama"])
def test_fused_attention_projections(family):
    assert "blk.0.attn_qkv.weight" in GgufCopy(TINY / family / "fused.gguf").tensors
    assert_as_recorded(TINY / family / "fused.gguf", family)


def test_separate_gdn_tensors_beside_a_fused_attention_layer(tmp_path):
    """attn_qkv then means one thing in layers 0 and 2, and another in layer 1."""
    model = GgufCopy(TINY / "qwen35" / "model.gguf")
    for layer in (0, 2):
        qkv, gate = np.split(model.tensors.pop(f"blk.{layer}.attn_qkv_gate.weight")[0], [2 * 2 * 32 + 6 * 16])
        beta, alpha = np.split(model.tensors.pop(f"blk.{layer}.ssm_beta_alpha.weight")[0], 2)
        for name, rows in {"attn_qkv": qkv, "attn_gate": gate, "ssm_beta": beta, "ssm_alpha": alpha}.items():
            model.tensors[f"blk.{layer}.{name}.weight"] = (rows, Type.F32)
    parts = [model.tensors.pop(f"blk.1.attn_{part}.weight")[0] for part in "qkv"]
    model.tensors["blk.1.attn_qkv.weight"] = (np.concatenate(parts), Type.F32)
    assert_as_recorded(model.write(tmp_path / "model.gguf"), "qwen35")


@pytest.mark.parametrize(("first_is_empty", "opened"), [(False, 0), (True, 0), (False, 2)])
def test_split_gguf_through_links(tmp_path, first_is_empty, opened):
    """As in a hub cache, only the links have the parts' names."""
    model = GgufCopy(TINY / "llama" / "model.gguf")
    model.write(tmp_path / "model.gguf", split_max_tensors=6, small_first_shard=first_is_empty)
    parts = sorted(tmp_path.glob("model-*.gguf"))
    for index, part in enumerate(parts):
        part.symlink_to(part.rename(tmp_path / f"blob{index}"))
    assert len(parts) >= 4
    assert_as_recorded(parts[opened], "llama")


def test_gguf_with_wide_numbers_another_alignment_and_no_extension(tmp_path):
    model = GgufCopy(TINY / "qwen3" / "model.gguf")
    wider = {Value.UINT32: Value.INT64, Value.INT32: Value.UINT64, Value.FLOAT32: Value.FLOAT64}
    model.keys = {name: (value, wider.get(kind, kind), *rest) for name, (value, kind, *rest) in model.keys.items()}
    assert_as_recorded(model.write(tmp_path / "sha256-0123", alignment=256), "qwen3")


def test_gguf_with_an_interval_an_mtp_key_and_cache_scales(tmp_path):
    """A fine-tune may count an MTP block that it does not hold."""
    model = GgufCopy(TINY / "qwen35" / "model.gguf")
    del model.keys["qwen35.attention.recurrent_layers"]
    for key, value in {"full_attention_interval": 2, "block_count": 4, "nextn_predict_layers": 1}.items():
        model.keys[f"qwen35.{key}"] = (value, Value.UINT32)
    for name in ("attn_k.k_scale", "attn_v.v_scale"):
        model.tensors[f"blk.1.{name}"] = (np.full(1, 3, np.float32), Type.F32)
    assert_as_recorded(model.write(tmp_path / "model.gguf"), "qwen35")


# Other spellings of the same folder.


@pytest.mark.parametrize("prefix", ["model.", ""])
def test_text_only_qwen35_folder(tmp_path, prefix):
    folder = copy_folder(TINY / "qwen35" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config.update(config.pop("text_config"), full_attention_interval=2)
        del config["vision_config"], config["layer_types"]
    with editing_safetensors(folder / "model.safetensors") as tensors:
        for name in list(tensors):
            array = tensors.pop(name)
            if not name.startswith("model.visual."):
                tensors[name.replace("model.language_model.", prefix)] = array
        tensors["mtp.fc.weight"] = np.ones((64, 128), np.float32)
    assert_as_recorded(folder, "qwen35")


def test_read_only_folder_of_links(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "a snapshot [1]"
    copy_folder(TINY / "qwen3" / "model", blobs)
    snapshot.mkdir()
    for index, file in enumerate(sorted(blobs.iterdir())):
        file.rename(blobs / str(index)).chmod(0o444)
        (snapshot / file.name).symlink_to(f"../blobs/{index}")
    snapshot.chmod(0o555)
    before = sorted(tmp_path.rglob("*"))
    assert_as_recorded(f"{snapshot}/", "qwen3")
    assert sorted(tmp_path.rglob("*")) == before  # root may write there regardless
    snapshot.chmod(0o755)


def test_yarn_added_to_a_config_by_hand(tmp_path):
    folder = copy_folder(TINY / "qwen3" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config["rope_parameters"] = {"rope_type": "default", "rope_theta": 1000}
        config["rope_scaling"] = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 128.0}
    assert_as_recorded(folder, "qwen3")


def test_a_head_that_is_present_wins_over_tying(tmp_path):
    folder = copy_folder(TINY / "llama" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config["tie_word_embeddings"] = True
    with editing_safetensors(folder / "model.safetensors") as tensors:
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    assert_as_recorded(folder, "llama")


@pytest.mark.parametrize(
    ("family", "variant"),
    [("smollm3", "other_layers"), ("gemma3", "pattern"), ("gemma3", "listed"), ("ministral3", "unequal_mscale")],
)
def test_other_settings_from_a_folder_and_through_quantize(tmp_path, family, variant):
    assert relative_error(recorded(family)[variant], recorded(family)["f16_kv"]) > 0.05
    folder = copy_folder(TINY / family / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config.get("text_config", config).update(json.loads(recorded(family)["config_variants"].item())[variant])
    assert_as_recorded(folder, family, variant)
    subprocess.run([HERON, "quantize", folder, tmp_path / "model.gguf", "F32"], check=True, capture_output=True)
    assert_as_recorded(tmp_path / "model.gguf", family, variant)


def test_gemma_with_rope_parameters_for_each_kind_of_layer(tmp_path):
    """As transformers 5 saves it."""
    folder = copy_folder(TINY / "gemma3" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        text = config["text_config"]
        text["rope_parameters"] = {
            "full_attention": text.pop("rope_scaling") | {"rope_theta": text.pop("rope_theta")},
            "sliding_attention": {"rope_type": "default", "rope_theta": text.pop("rope_local_base_freq")},
        }
    assert_as_recorded(folder, "gemma3")


def test_smollm3_whose_list_has_whole_numbers_with_points(tmp_path):
    folder = copy_folder(TINY / "smollm3" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config["no_rope_layers"] = [0.0, 1.0, 0.0, 1.0, 1.0]
    assert_as_recorded(folder, "smollm3", "other_layers")


def test_smollm3_gguf_that_lists_no_layers(tmp_path):
    """The released files are older than that key."""
    model = GgufCopy(TINY / "smollm3" / "model.gguf")
    del model.keys["smollm3.attention.rope_pattern"]
    assert_as_recorded(model.write(tmp_path / "model.gguf"), "smollm3")


@pytest.mark.parametrize(
    ("kinds", "window", "run"),
    [(["sliding"] * 2, 70, "f16_kv"), (["full"] * 2, 70, "gguf"), (["full", "sliding"], 512, "gguf")],
)
def test_mistral_that_lists_its_layers(tmp_path, kinds, window, run):
    """The last is as in Ministral 8B, whose window is as long as its context. The run `gguf` has no window."""
    folder = copy_folder(TINY / "mistral" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config.update(layer_types=[f"{kind}_attention" for kind in kinds], sliding_window=window)
    assert_as_recorded(folder, "mistral", run)
    subprocess.run([HERON, "quantize", folder, tmp_path / "model.gguf", "F32"], check=True, capture_output=True)
    assert_as_recorded(tmp_path / "model.gguf", "mistral", run)


# Files as Ollama's converter writes them.


def rename_keys(model, prefix, names):
    for old, new in names.items():
        model.keys[f"{prefix}.{new}"] = model.keys.pop(f"{prefix}.{old}")


def assert_tokenizes_as_folder(path, family):
    oracle = Tokenizer.from_file(str(TINY / family / "model" / "tokenizer.json"))
    wanted = [encoding.ids for encoding in oracle.encode_batch(SAMPLES, add_special_tokens=False)]
    assert tokenize(path, 320, SAMPLES) == wanted


@pytest.mark.parametrize("has_vision", [False, True])
def test_gemma_from_ollama(tmp_path, has_vision):
    model = GgufCopy(TINY / "gemma3" / "model.gguf")
    bases = {"freq_base": "global.freq_base", "freq_base_swa": "local.freq_base"}
    rename_keys(model, "gemma3.rope", bases)
    if has_vision:
        for key in ("rope.scaling.type", "rope.scaling.factor", "attention.layer_norm_rms_epsilon"):
            del model.keys[f"gemma3.{key}"]
        model.keys["gemma3.vision.block_count"] = (1, Value.UINT32)
        model.tensors["v.post_layernorm.weight"] = (np.ones(8, np.float32), Type.F32)
    else:
        model.keys["gemma3.final_logit_softcapping"] = (30.0, Value.FLOAT32)
    for key, value in {"tokens": "<image_soft_token>", "scores": -1000.0, "token_type": 4}.items():
        model.keys[f"tokenizer.ggml.{key}"][0].append(value)
    del model.keys["tokenizer.ggml.add_space_prefix"]
    path = model.write(tmp_path / "sha256-0123")
    assert_as_recorded(path, "gemma3", "gguf")
    assert_tokenizes_as_folder(path, "gemma3")


@pytest.mark.parametrize(("mscale_all_dim", "run"), [(1.0, "f16_kv"), (0.5, "unequal_mscale")])
def test_ministral_from_ollama(tmp_path, mscale_all_dim, run):
    model = GgufCopy(TINY / "ministral3" / "model.gguf")
    rename_keys(model, "mistral3", {"attention.temperature_scale": "rope.scaling_beta"})
    rename_keys(model, "mistral3.rope.scaling", {"yarn_beta_fast": "beta_fast", "yarn_beta_slow": "beta_slow"})
    del model.keys["mistral3.rope.scaling.yarn_log_multiplier"]
    model.keys["mistral3.rope.scaling.mscale"] = (1.0, Value.FLOAT32)
    model.keys["mistral3.rope.scaling.mscale_all_dim"] = (mscale_all_dim, Value.FLOAT32)
    model.keys["tokenizer.ggml.pre"] = ("default", Value.STRING)
    path = model.write(tmp_path / "sha256-0123")
    assert_as_recorded(path, "ministral3", run)
    assert_tokenizes_as_folder(path, "ministral3")


def test_yarn_from_ollama(tmp_path):
    rope = json.loads(recorded("qwen3")["rope_variants"].item())["tuned_yarn"]
    model = GgufCopy(TINY / "qwen3" / "model.gguf")
    for name, (key, kind) in ROPE_KEYS.items():
        if name in rope:
            model.keys[f"qwen3.rope.scaling.{key}"] = (rope[name], kind)
    rename_keys(model, "qwen3.rope.scaling", {"yarn_beta_fast": "beta_fast", "yarn_beta_slow": "beta_slow"})
    assert_as_recorded(model.write(tmp_path / "sha256-0123"), "qwen3", "tuned_yarn")


def test_no_scaling_from_ollama(tmp_path):
    model = GgufCopy(TINY / "mistral" / "model.gguf")
    model.keys["llama.rope.scaling.type"] = ("", Value.STRING)
    model.keys["llama.rope.scaling.factor"] = (0.0, Value.FLOAT32)
    assert_as_recorded(model.write(tmp_path / "sha256-0123"), "mistral", "gguf")


ROPE_KEYS = {
    "rope_type": ("type", Value.STRING),
    "factor": ("factor", Value.FLOAT32),
    "original_max_position_embeddings": ("original_context_length", Value.UINT32),
    "beta_fast": ("yarn_beta_fast", Value.FLOAT32),
    "beta_slow": ("yarn_beta_slow", Value.FLOAT32),
    "attention_factor": ("yarn_attn_factor", Value.FLOAT32),
    "truncate": ("yarn_truncate", Value.BOOL),
}


@pytest.mark.parametrize(("family", "variant"), [("qwen3", "linear"), ("qwen3", "tuned_yarn"), ("qwen35", "yarn")])
def test_rope_scalings(tmp_path, family, variant):
    rope = json.loads(recorded(family)["rope_variants"].item())[variant]
    assert relative_error(recorded(family)[variant], recorded(family)["f16_kv"]) > 0.05
    folder = copy_folder(TINY / family / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config.get("text_config", config)["rope_parameters"] = rope
    assert_as_recorded(folder, family, variant)
    model = GgufCopy(TINY / family / "model.gguf")
    for name, (key, kind) in ROPE_KEYS.items():
        if name in rope:
            model.keys[f"{family}.rope.scaling.{key}"] = (rope[name], kind)
    assert_as_recorded(model.write(tmp_path / "model.gguf"), family, variant)


# Flags that override a file's settings.


@pytest.mark.parametrize("kind", ["model", "model.gguf"])
@pytest.mark.parametrize(
    ("family", "run", "flags"),
    [
        ("qwen35", "yarn", "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 128"),
        ("qwen35", "yarn", "--rope-scaling=YaRN --rope-freq-scale 0.25 --rope-scale 4 --yarn-orig-ctx 128"),
        ("qwen3", "linear", "--rope-scaling linear"),  # with the factor of the file's YaRN
        ("qwen3", "f16_kv", "--rope-scaling yarn"),
        ("qwen3", "f16_kv", "--rope-freq-scale 0.25"),
        ("llama", "f16_kv", "--rope-scaling none --rope-scale 1"),  # as in llama.cpp, Llama 3's own scaling stays
        ("qwen2", "f16_kv", "--rope-freq-base 0 --rope-freq-scale 0 --yarn-orig-ctx 0 -ctk f16 -ctv F16"),
    ],
)
def test_rope_flags(family, run, flags, kind):
    actual = tiny_logits(TINY / family / kind, family, *flags.split())
    assert relative_error(actual, recorded(family)[run]) < SAME_ARITHMETIC


@pytest.mark.parametrize(
    ("family", "run", "in_file", "flags"),
    [
        ("qwen3", "linear", {}, "--rope-freq-scale 0.25"),
        (
            "qwen3",
            "f16_kv",
            {"rope_type": "linear", "factor": 2},
            "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 128",
        ),
        (
            "qwen3",
            "f16_kv",
            {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 128},
            "--rope-scale 4",
        ),
        ("qwen2", "f16_kv", {"rope_type": "yarn", "factor": 2}, "--rope-scaling none"),
    ],
)
def test_rope_flags_put_a_wrong_file_right(tmp_path, family, run, in_file, flags):
    folder = copy_folder(TINY / family / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        base = config.get("rope_parameters", config)["rope_theta"]
        config["rope_parameters"] = {**in_file, "rope_theta": 77}
    model = GgufCopy(TINY / family / "model.gguf")
    model.keys = {name: value for name, value in model.keys.items() if ".rope.scaling." not in name}
    model.keys[f"{family}.rope.freq_base"] = (77, Value.FLOAT32)
    for name, value in in_file.items():
        model.keys[f"{family}.rope.scaling.{ROPE_KEYS[name][0]}"] = (value, ROPE_KEYS[name][1])
    for path in (folder, model.write(tmp_path / "model.gguf")):
        assert relative_error(tiny_logits(path, family), recorded(family)[run]) > 0.05
        actual = tiny_logits(path, family, "--rope-freq-base", str(base), *flags.split())
        assert relative_error(actual, recorded(family)[run]) < SAME_ARITHMETIC


@pytest.mark.parametrize("flags", ["--rope-freq-base 9000", "--rope-scale 2", "--rope-scaling yarn --rope-scale 2"])
def test_rope_flags_over_llama3_scaling_agree_between_folder_and_gguf(flags):
    folder, file = (tiny_logits(TINY / "llama" / kind, "llama", *flags.split()) for kind in ("model", "model.gguf"))
    assert relative_error(folder, recorded("llama")["f16_kv"]) > 0.05
    assert relative_error(folder, file) < SAME_ARITHMETIC


@pytest.mark.parametrize("kind", ["model", "model.gguf"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rope-scaling yarn", "--rope-scaling yarn needs --rope-scale"),
        ("--rope-scaling linear", "--rope-scaling linear needs --rope-scale"),
        ("--rope-scaling none --rope-scale 2", "--rope-scaling none contradicts --rope-scale"),
        ("--rope-scale 2 --rope-freq-scale 2", "--rope-scale 2 contradicts --rope-freq-scale 2"),
        ("--rope-scale 2 --yarn-orig-ctx 64", "--yarn-orig-ctx needs --rope-scaling yarn"),
        ("--rope-freq-base 1", "--rope-freq-base must be from 2"),
        ("--rope-scale 1e-9", "--rope-scale must be from 0.001"),
        ("--rope-scaling llama3", "--rope-scaling: expected none, linear or yarn, not 'llama3'"),
        ("-ctv q9_0", "-ctv: expected f16 or q8_0, not 'q9_0'"),
    ],
)
def test_bad_overrides(flags, message, kind):
    command = [probe("logits"), TINY / "llama" / kind, *flags.split()]
    result = subprocess.run(command, input="1", capture_output=True, text=True, errors="replace")
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize("family", FAMILIES)
def test_q8_0_keys_and_values(family):
    choices = ["", "-ctk q8_0", "-ctv q8_0", "--cache-type-k q8_0 --cache-type-v q8_0"]
    runs = [tiny_logits(TINY / family / "model", family, *flags.split()) for flags in choices]
    assert len({run.tobytes() for run in runs}) == len(choices)
    for run in runs:
        assert relative_error(run, recorded(family)["plain"]) < GROWTH * INT8_ERROR


# Weight types. Each file is compared with an F32 twin that holds the very same values, which leaves only the rounding
# of activations between them.


def is_matrix(name, array):
    return array.ndim == 2 and "conv1d" not in name


def with_twin(source, folder, kind, encode):
    """Two copies of a GGUF: one whose matrices are `encode`d as `kind`, and one with those values in F32."""
    model, twin = GgufCopy(source), GgufCopy(source)
    for name, (array, stored) in model.tensors.items():
        if is_matrix(name, array):
            blocks = encode(gguf.quants.dequantize(array, stored), kind)
            model.tensors[name] = (blocks, kind)
            twin.tensors[name] = (gguf.quants.dequantize(blocks, kind), Type.F32)
    return model.write(folder / "model.gguf"), twin.write(folder / "twin.gguf")


def assert_only_rounding(model, twin, tokens, rounding):
    """How far an error grows depends on the model, so it is measured: relative noise on a weight has the effect of the
    same on its activation. The median leaves out positions where a GDN head's output is near zero before its norm."""
    noisy, random = GgufCopy(twin), np.random.default_rng(0)
    for name, (array, _) in noisy.tensors.items():
        if is_matrix(name, array):
            array *= 1 + rounding * random.standard_normal(array.shape, np.float32)
    exact = logits(twin, tokens)
    error, expected = (
        np.median(np.linalg.norm(logits(path, tokens) - exact, axis=1))
        for path in (model, noisy.write(twin.with_name("noisy.gguf")))
    )
    assert error < 1.5 * expected


@pytest.mark.parametrize("name", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"])
@pytest.mark.parametrize("family", FAMILIES)
def test_weight_types(tmp_path, family, name):
    model, twin = with_twin(TINY / family / "model.gguf", tmp_path, Type[name], gguf.quants.quantize)
    rounding = {"F16": F16_ERROR, "BF16": BF16_ERROR}.get(name, INT8_ERROR)
    assert_only_rounding(model, twin, recorded(family)["tokens"][:150], rounding)


@pytest.mark.parametrize("name", ["Q4_K", "Q5_K", "Q6_K"])
def test_k_quants(tmp_path, name):
    """The gguf package cannot write these, so the miniature, whose rows are long enough, gets random blocks."""
    random = np.random.default_rng(0)

    def random_blocks(values, kind):
        blocks = random.integers(256, size=(values.size // 256, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
        scales = blocks[:, -2:] if kind == Type.Q6_K else blocks[:, :4]
        centred = np.array({"Q4_K": [1, 7.5], "Q5_K": [1, 15.5], "Q6_K": [1]}[name])
        scales[:] = centred.astype(np.float16).view(np.uint8)
        scales[:] = (centred * values.std() / gguf.quants.dequantize(blocks, kind).std()).astype(np.float16).view("u1")
        return blocks.reshape(len(values), -1)

    model, twin = with_twin(MINI, tmp_path, Type[name], random_blocks)
    assert_only_rounding(model, twin, random.integers(1024, size=40), INT8_ERROR)


def test_f16_folder(tmp_path):
    folders = []
    for dtype in (np.float16, np.float32):
        folders.append(copy_folder(TINY / "qwen35" / "model", tmp_path / dtype.__name__))
        with editing_safetensors(folders[-1] / "model.safetensors") as tensors:
            tensors.update({name: array.astype(np.float16).astype(dtype) for name, array in tensors.items()})
    assert relative_error(*(tiny_logits(folder, "qwen35") for folder in folders)) < SAME_ARITHMETIC


# Trained models.


def test_miniature_replies(mini_cases):
    """The record is of BF16 weights, so Q8_0's rounding of the weights adds to that of the activations."""
    for case in mini_cases:
        reply = logits(MINI, case["prompt_tokens"] + case["tokens"][:-1])[-len(case["tokens"]) :]
        assert reply.argmax(axis=1).tolist() == case["tokens"], case["name"]
        best = np.array(list(case["first_logits"].values()))
        drift = 2 * INT8_ERROR * best.max()  # the most that a logit may move
        np.testing.assert_allclose(reply[0, list(map(int, case["first_logits"]))], best, atol=drift, rtol=0)
        # Near certainty, a log-probability is minus the others' odds, which move by up to twice the drift.
        logprobs = log_softmax(reply).max(axis=1)
        np.testing.assert_allclose(logprobs, case["logprobs"], rtol=np.expm1(2 * drift), atol=1e-5)


def smollm_divergence(model, *flags, name="smollm2"):
    """The mean KL divergence from transformers, over its 32 likeliest tokens and the rest as one."""
    record = np.load(DATA / f"{name}.npz")
    actual = log_softmax(logits(model, record["tokens"], *flags)[record["positions"]])
    best = np.exp(record["logits"] - record["log_sum"][:, None]), np.exp(np.take_along_axis(actual, record["best"], 1))
    p, q = (np.column_stack([side, 1 - side.sum(axis=1)]).clip(1e-6) for side in best)
    return (p * np.log(p / q)).sum(axis=1).mean()


def divergence_bound(error):
    """Noise of deviation s on logits costs s²/2 nats, and SmolLM2's likely logits spread over about 3."""
    return (3 * GROWTH * error) ** 2 / 2


def test_smollm_folder(smollm):
    assert smollm_divergence(smollm) < divergence_bound(BF16_ERROR)


@pytest.mark.released
def test_released_smollm3():
    folder = snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=["*.json", "*.jinja", "*.safetensors"])
    assert smollm_divergence(folder, name="smollm3") < divergence_bound(BF16_ERROR)
    assert smollm_divergence(folder, "--quant", "Q8_0", name="smollm3") < divergence_bound(INT8_ERROR)


def test_smollm_with_q8_0_keys_and_values(smollm):
    assert smollm_divergence(smollm, "-ctk", "q8_0", "-ctv", "q8_0") < divergence_bound(INT8_ERROR)


def test_smollm_as_q8_0_gguf(smollm, tmp_path):
    config = json.loads((smollm / "config.json").read_text())
    model = GgufCopy()
    model.keys["general.architecture"] = ("llama", Value.STRING)
    for key, name in {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
    }.items():
        model.keys[f"llama.{key}"] = (config[name], Value.UINT32)
    model.keys["llama.rope.freq_base"] = (float(config["rope_theta"]), Value.FLOAT32)
    model.keys["llama.attention.layer_norm_rms_epsilon"] = (config["rms_norm_eps"], Value.FLOAT32)
    model.keys["tokenizer.ggml.tokens"] = (list(map(str, range(config["vocab_size"]))), Value.ARRAY, Value.STRING)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in safetensors.deserialize((smollm / "model.safetensors").read_bytes()):
        values = (np.frombuffer(stored["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        values = values.reshape(stored["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # makes each head's RoPE pairs adjacent
            values = values.reshape(-1, 2, 32, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        kind = Type.Q8_0 if values.ndim == 2 else Type.F32
        model.tensors[names.get_name(name, [".weight"])] = (gguf.quants.quantize(values, kind), kind)
    path = model.write(tmp_path / "model.gguf")
    assert smollm_divergence(path) < divergence_bound(INT8_ERROR)
    path.unlink()
