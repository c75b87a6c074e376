"""What drafters draft, against their references: a broken drafter would only lower acceptance.

tests/oracle/record_drafters.py made the data.
"""

import subprocess

import numpy as np
import pytest
from gpu import with_gpu
from model_files import GgufCopy, Value, copy_folder, editing_json, editing_safetensors
from paths import DATA, DRAFTERS, HERON, MINI, TINY, probe
from safetensors.numpy import load_file
from test_logits import F16_ERROR, GROWTH, SAME_ARITHMETIC, logits, relative_error

TARGETS = {"mtp": "qwen35", "dflash": "qwen35", "dflash-qwen3": "qwen3", "dflash2": "qwen35"}
HYBRID = TINY / "qwen35" / "model.gguf"


def recorded(name):
    return np.load(DRAFTERS / name / "drafts.npz")


def file_of(name):
    return DRAFTERS / name / ("mtp-model.gguf" if name == "mtp" else "model.gguf")


def drafts(script, *arguments, env=None):
    """The logits and the choice of every draft."""
    numbers = [len(script["tokens"]), *script["tokens"], script["prompt"], *np.ravel(script["rounds"])]
    text = " ".join(map(str, numbers)).encode()
    result = subprocess.run([probe("drafts"), *arguments], input=text, capture_output=True, env=env)
    assert result.returncode == 0, result.stderr
    values, counts = np.frombuffer(result.stdout, np.float32), [count for count, _ in script["rounds"] if count]
    width = len(values) // sum(counts) - 1
    rounds = list(zip(np.split(values, np.cumsum(counts) * (width + 1))[:-1], counts, strict=True))
    rows = np.concatenate([part[:-count].reshape(count, width) for part, count in rounds])
    return rows, np.concatenate([part[-count:] for part, count in rounds])


def assert_as_recorded(name, *arguments, env=None, bound=SAME_ARITHMETIC):
    actual, chosen = drafts(recorded(name), *arguments, env=env)
    assert relative_error(actual, recorded(name)["logits"]) < bound
    assert list(chosen) == list(recorded(name)["chosen"])


@pytest.mark.parametrize("target_kind", ["model", "model.gguf"])
@pytest.mark.parametrize("kind", ["model", "model.gguf"])
@pytest.mark.parametrize("name", ["dflash", "dflash-qwen3", "dflash2"])
def test_dflash_matches_its_authors_package(name, kind, target_kind):
    assert_as_recorded(name, TINY / TARGETS[name] / target_kind, "-md", DRAFTERS / name / kind)


def test_the_recorded_selector_overrules_the_logits():
    record = recorded("dflash2")
    assert 0.3 < np.mean(record["logits"].argmax(-1) != record["chosen"]) < 1


@pytest.mark.parametrize("target_kind", ["model", "model.gguf"])
def test_mtp_in_a_file_of_its_own(target_kind):
    assert_as_recorded("mtp", TINY / "qwen35" / target_kind, "-md", file_of("mtp"))


def test_mtp_in_the_targets_gguf(tmp_path):
    whole = GgufCopy(file_of("mtp"))
    whole.tensors |= GgufCopy(HYBRID).tensors
    assert_as_recorded("mtp", whole.write(tmp_path / "whole.gguf"))


@pytest.mark.parametrize("prefix", ["", "model."])
def test_mtp_in_the_targets_folder(tmp_path, prefix):
    folder = copy_folder(TINY / "qwen35" / "model", tmp_path / "model")
    with editing_safetensors(folder / "model.safetensors") as tensors:
        tensors |= {prefix + name: array for name, array in load_file(DRAFTERS / "mtp" / "mtp.safetensors").items()}
    assert_as_recorded("mtp", folder)


@pytest.mark.parametrize(("name", "key"), [("mtp", "blk.3.nextn.shared_head_head.weight"), ("dflash", "output.weight")])
def test_a_drafters_own_head_replaces_the_targets(tmp_path, name, key):
    drafter = GgufCopy(file_of(name))
    embedding, kind = GgufCopy(HYBRID).tensors["token_embd.weight"]
    drafter.tensors[key] = (2 * embedding, kind)
    actual, _ = drafts(recorded(name), HYBRID, "-md", drafter.write(tmp_path / "drafter.gguf"))
    assert relative_error(actual, 2 * recorded(name)["logits"]) < SAME_ARITHMETIC


def test_other_spellings_of_a_dflash2_drafter(tmp_path):
    drafter = GgufCopy(file_of("dflash2"))
    del drafter.keys["dflash.attention.causal"]
    assert_as_recorded("dflash2", HYBRID, "-md", drafter.write(tmp_path / "drafter.gguf"))

    folder = copy_folder(DRAFTERS / "dflash2" / "model", tmp_path / "drafter")
    with editing_json(folder / "config.json") as config:
        config |= config.pop("dflash_config") | {"rope_theta": config.pop("rope_parameters")["rope_theta"]}
    with editing_safetensors(folder / "model.safetensors") as tensors:
        for name in [name for name in tensors if name.endswith("codebook")]:
            tensors[f"{name}.weight"] = tensors.pop(name)
    assert_as_recorded("dflash2", HYBRID, "-md", folder)


@pytest.mark.parametrize(("target", "drafter"), [("qwen3", "qwen35"), ("qwen35", "qwen35"), ("qwen35", "qwen2")])
def test_a_smaller_model_drafts_its_own_logits(target, drafter):
    """With runs of plain steps, which it puts off."""
    tokens, rounds = list(recorded("mtp")["tokens"]), [(3, 1), *[(0, 0)] * 19, (4, 4), (0, 0), (0, 0), (2, 0), (1, 1)]
    script = {"tokens": tokens, "prompt": 20, "rounds": rounds}
    actual, chosen = drafts(script, TINY / target / "model.gguf", "-md", TINY / drafter / "model.gguf")
    anchor, first = script["prompt"], 0
    for count, accepted in rounds:
        if count:
            text = tokens[: anchor + 1] + [int(token) for token in chosen[first : first + count - 1]]
            assert np.array_equal(actual[first : first + count], logits(TINY / drafter / "model.gguf", text)[anchor:])
        anchor, first = anchor + accepted + 1, first + count


@pytest.mark.parametrize(
    ("name", "vendor", "flags"),
    [
        ("mtp", "amd", ()),
        ("mtp", "nvidia", ("-ngl", "1")),
        ("dflash", "amd", ("-ngl", "2")),
        ("dflash-qwen3", "amd", ()),
        ("dflash2", "nvidia", ()),
    ],
)
def test_on_the_gpu(name, vendor, flags):
    arguments = (TINY / TARGETS[name] / "model.gguf", "-md", file_of(name), "-t", "1", *flags)
    assert_as_recorded(name, *arguments, env=with_gpu(vendor), bound=GROWTH * F16_ERROR)


# Drafters that must be refused.


def assert_refused(cause, *arguments):
    for command in (["info"], ["run", "Hi"]):
        result = subprocess.run([HERON, command[0], *arguments, *command[1:]], capture_output=True, text=True)
        assert result.returncode == 1 and cause in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("target", "drafter", "cause"),
    [
        ("qwen2", file_of("dflash"), "its hidden size is 64, but the model's is 96"),
        ("qwen3", file_of("dflash"), "it taps layer 1, but the model has only layers 0 to 0"),
        ("qwen3", DRAFTERS / "dflash" / "model", "its target's layer count is 3, but the model's is 2"),
        ("qwen3", file_of("mtp"), "it is an MTP head for qwen35, but the model is qwen3"),
        ("qwen35", MINI, "its vocabulary is another: token 256"),
        ("qwen35", DATA / "missing.gguf", "no such file"),
    ],
)
def test_a_drafter_for_another_model(target, drafter, cause):
    assert_refused(cause, TINY / target / "model.gguf", "-md", drafter)


def test_a_smaller_model_with_too_few_tokens():
    assert_refused("its vocabulary has 320 tokens", MINI, "-md", HYBRID)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--spec-type", "draft-mtp"), "holds no MTP head"),
        (("--spec-type", "draft-dflash"), "needs a drafter"),
        (("--spec-type", "draft-dflash2", "-md", file_of("dflash")), "is DFlash, not what --spec-type names"),
        (("--spec-type", "draft-simple", "-md", file_of("mtp")), "is MTP, not what --spec-type names"),
        (("--spec-type", "draft-mtp,draft-dflash"), "names two drafters"),
        (("--spec-type", "auto,ngram"), "auto stands alone"),
        (("--spec-type", "draft-eagle3"), "not 'draft-eagle3'"),
        (("--spec-type", ""), "not ''"),
        (("--spec-draft-n-max", "-2"), "from 0 up"),
    ],
)
def test_flags_that_cannot_be_met(flags, cause):
    result = subprocess.run([HERON, "info", HYBRID, *flags], capture_output=True, text=True)
    assert result.returncode != 0 and cause in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("general.architecture", ("dflash-draft", Value.STRING), "ik_llama.cpp's dflash-draft"),
        ("lilicorr.rank", (4, Value.UINT32), "LiliCorr"),
        ("dflash.sample_from_anchor", (True, Value.BOOL), "sample_from_anchor = true"),
        ("dflash.attention.scale", (0.5, Value.FLOAT32), "attention.scale"),
        ("dflash.attention.value_scale", (0.5, Value.FLOAT32), "value_scale = 0.5"),
        ("dflash.rope.dimension_count", (16, Value.UINT32), "RoPE on 16 of a head's 32"),
        ("dflash.target_layers", ([0, 1], Value.ARRAY, Value.INT32), "target_layers must list"),
        ("dflash.target_layers", None, "target_layers must list"),
        ("dflash.conv_group_size", (24, Value.UINT32), "does not divide"),
        ("dflash.selector_top_k", (0, Value.UINT32), "has no place"),
        ("tokenizer.ggml.mask_token_id", (320, Value.UINT32), "mask_token_id is 320"),
        ("tokenizer.ggml.mask_token_id", None, "mask_token_id is missing"),
    ],
)
def test_gguf_look_alike_by_key(tmp_path, key, value, cause):
    drafter = GgufCopy(file_of("dflash2"))
    drafter.keys = {name: value for name, value in (drafter.keys | {key: value}).items() if value}
    assert_refused(cause, HYBRID, "-md", drafter.write(tmp_path / "drafter.gguf"))


@pytest.mark.parametrize(
    ("name", "cause"), [("markov_w1.weight", "DSpark"), ("d2t", "reduced vocabulary"), ("blk.0.attn_sinks", "sinks")]
)
def test_gguf_look_alike_by_tensor(tmp_path, name, cause):
    drafter = GgufCopy(file_of("dflash"))
    drafter.tensors[name] = drafter.tensors["output_norm.weight"]
    assert_refused(cause, HYBRID, "-md", drafter.write(tmp_path / "drafter.gguf"))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("aux_hidden_state_layer_ids", [1, 2], "speculators"),
        ("model_type", "gemma4", "model_type = 'gemma4'"),
        ("partial_rotary_factor", 0.5, "partial_rotary_factor = 0.5"),
        ("rope_is_neox_style", False, "rope_is_neox_style = false"),
        ("vocab_size", 352, "its vocabulary is 352, but the model's is 320"),
    ],
)
def test_folder_look_alike(tmp_path, key, value, cause):
    folder = copy_folder(DRAFTERS / "dflash" / "model", tmp_path / "drafter")
    with editing_json(folder / "config.json") as config:
        config[key] = value
    assert_refused(cause, HYBRID, "-md", folder)


def test_a_drafter_that_is_not_finite_fails_at_load(tmp_path):
    drafter = GgufCopy(file_of("dflash"))
    drafter.tensors["output_norm.weight"][0][3] = np.nan
    command = [HERON, "run", HYBRID, "Hi", "-md", drafter.write(tmp_path / "drafter.gguf")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "the drafter computed values that are not finite" in result.stderr


def test_an_unusable_head_is_skipped_unless_it_was_asked_for(tmp_path):
    whole = GgufCopy(file_of("mtp"))
    whole.tensors |= GgufCopy(HYBRID).tensors
    del whole.tensors["blk.3.nextn.enorm.weight"]
    path = whole.write(tmp_path / "whole.gguf")
    result = subprocess.run([HERON, "run", path, "Hi", "-n", "2"], capture_output=True, text=True, errors="replace")
    assert result.returncode == 0 and "MTP head is not used" in result.stderr
    assert_refused("enorm.weight is missing", path, "--spec-type", "draft-mtp")
