"""Models as people keep them: in caches, beside other files, as Ollama's blobs, and as Windows saves text."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from model_files import GgufCopy, Type, Value, copy_folder, editing_safetensors
from paths import DATA, DRAFTERS, HERON, TINY
from safetensors.numpy import load_file
from serving import COMPLETIONS, Server, user
from test_bad_models import assert_refused
from test_logits import assert_as_recorded, logits

QWEN3 = TINY / "qwen3"
BLOB = "sha256-" + "5e" * 32
OLD, NEW = "0" * 40, "f" * 40


def described(model):
    """Without the memory plan, which follows what is free."""
    return subprocess.check_output([HERON, "info", model], text=True).split("\n\n")[0]


def place(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, path)


def write_projector(path, **keys):
    projector = GgufCopy()
    projector.keys = {
        f"general.{key}": (value, Value.STRING) for key, value in {"architecture": "clip", **keys}.items()
    }
    projector.tensors = {"v.blk.0.ln1.weight": (np.ones(8, np.float32), Type.F32)}
    return projector.write(path)


def add_snapshot(repository, commit, files):
    """As huggingface_hub leaves one: relative links to nameless blobs."""
    for index, (name, source) in enumerate(files.items()):
        link = repository / "snapshots" / commit / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(place(source, repository / "blobs" / f"{commit}{index:024}"), link.parent))
    return repository / "snapshots" / commit


def set_main(repository, commit):
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(commit)


def files_in(folder):
    return {path.name: path for path in folder.iterdir()}


@pytest.mark.parametrize(
    "files",
    [
        files_in(QWEN3 / "model"),
        {"config.json": QWEN3 / "model/config.json", "F32/tiny-F32.gguf": QWEN3 / "model.gguf"},
    ],
    ids=["safetensors", "gguf"],
)
def test_a_snapshot_and_the_folders_above_it(tmp_path, files):
    repository = tmp_path / "models--owner--tiny"
    snapshot = add_snapshot(repository, NEW, files)
    assert_as_recorded(repository, "qwen3")  # a download of a fixed revision writes no ref
    add_snapshot(repository, OLD, files_in(TINY / "llama/model"))
    assert_refused(repository, f"holds 2 models; give the path of one: snapshots/{OLD}, snapshots/{NEW}")
    set_main(repository, NEW)
    for path in (snapshot, repository, f"{repository}/", tmp_path):
        assert_as_recorded(path, "qwen3")
        assert "owner/tiny" in described(path)


def test_a_snapshot_that_lacks_its_weights(tmp_path):
    add_snapshot(tmp_path, NEW, {"config.json": QWEN3 / "model/config.json"})
    set_main(tmp_path, NEW)
    assert_refused(tmp_path, f"snapshots/{NEW} has no model.safetensors")


def test_one_gguf_among_its_companions(tmp_path):
    place(TINY / "qwen35/model.gguf", tmp_path / "Tiny F32.GGUF")
    write_projector(tmp_path / "mmproj-F16.gguf", type="mmproj")
    write_projector(tmp_path / "eyes.gguf")
    write_projector(tmp_path / "weights.gguf", type="imatrix", architecture="qwen35")
    place(DATA / "drafters/dflash/model.gguf", tmp_path / "a-drafter.gguf")
    place(DATA / "drafters/mtp/mtp-model.gguf", tmp_path / "head.gguf")
    for name in ("._Tiny F32.GGUF", "mmproj-BF16.gguf", "other.gguf.part", "README.md"):
        (tmp_path / name).write_text("something else")
    (tmp_path / "gone.gguf").symlink_to("nowhere")
    assert_as_recorded(tmp_path, "qwen35")
    assert "Tiny F32" in described(tmp_path)


def test_a_split_gguf_is_one_model(tmp_path):
    GgufCopy(QWEN3 / "model.gguf").write(tmp_path / "tiny.gguf", split_max_tensors=10, small_first_shard=True)
    assert len(list(tmp_path.iterdir())) > 2
    assert_as_recorded(tmp_path, "qwen3")


def test_several_models_are_listed(tmp_path):
    place(QWEN3 / "model.gguf", tmp_path / "b-Q8_0.gguf")
    place(QWEN3 / "model.gguf", tmp_path / "owner/repo/c.gguf")
    copy_folder(QWEN3 / "model", tmp_path / "a")
    write_projector(tmp_path / "mmproj.gguf")
    assert_refused(tmp_path, f"{tmp_path} holds 3 models; give the path of one: a, b-Q8_0.gguf, owner/repo/c.gguf\n")
    for number in range(100):
        (tmp_path / f"copy-{number:02}.gguf").symlink_to("b-Q8_0.gguf")
    assert_refused(tmp_path, "holds 103 models")
    assert_refused(tmp_path, ".gguf, ...\n")


def test_a_link_to_the_model_is_no_second_one(tmp_path):
    place(QWEN3 / "model.gguf", tmp_path / "a-Q8_0.gguf")
    (tmp_path / "model.gguf").symlink_to("a-Q8_0.gguf")
    assert described(tmp_path) == described(tmp_path / "a-Q8_0.gguf")


def test_a_checkpoint_does_not_stand_in_for_weights_that_cannot_be_read(tmp_path):
    copy_folder(QWEN3 / "model", tmp_path / "checkpoint-500")
    place(QWEN3 / "model/config.json", tmp_path / "config.json")
    (tmp_path / "pytorch_model.bin").touch()
    assert_refused(tmp_path, "safetensors")


def test_a_folder_gives_its_model_or_its_drafter_as_asked(tmp_path):
    place(TINY / "qwen35/model.gguf", tmp_path / "model.gguf")
    copy_folder(DRAFTERS / "dflash2/model", tmp_path / "drafter")
    assert described(tmp_path) == described(tmp_path / "model.gguf")
    with Server(tmp_path, "-md", tmp_path, "-c", "64") as server:
        assert "DFlash2" in "".join(server.log)


def test_a_folder_with_no_whole_model(tmp_path):
    write_projector(tmp_path / "mmproj.gguf")
    assert_refused(tmp_path, "has no config.json and no GGUF model")
    (tmp_path / "cut.gguf").write_bytes((QWEN3 / "model.gguf").read_bytes()[:3000])
    assert_refused(tmp_path, "cut.gguf: key tokenizer.ggml.tokens: truncated")


def in_ollamas_dialect():
    """The tiny Qwen3.5 as Ollama's converter wrote the published ones. Only the list says which layers attend."""
    model = GgufCopy(TINY / "qwen35/model.gguf")
    for key in ("general.type", "qwen35.attention.recurrent_layers", "qwen35.full_attention_interval"):
        model.keys.pop(key, None)
    model.keys |= {
        "qwen35.attention.head_count_kv": ([0, 2, 0], Value.ARRAY, Value.UINT32),
        "qwen35.rope.dimension_sections": ([2, 1, 1], Value.ARRAY, Value.INT32),
        "qwen35.rope.mrope_interleaved": (True, Value.BOOL),
        "qwen35.ssm.v_head_reordered": (True, Value.BOOL),
        "qwen35.vision.block_count": (1, Value.UINT32),
    }
    for layer in (0, 2):
        for joined, parts, rows in [
            ("attn_qkv_gate", "attn_qkv attn_gate", 224),
            ("ssm_beta_alpha", "ssm_beta ssm_alpha", 6),
        ]:
            values, kind = model.tensors.pop(f"blk.{layer}.{joined}.weight")
            for name, part in zip(parts.split(), np.split(values, [rows]), strict=True):
                model.tensors[f"blk.{layer}.{name}.weight"] = (part, kind)
    model.tensors = {name.replace("ssm_dt.bias", "ssm_dt"): tensor for name, tensor in model.tensors.items()}
    for name in ("v.blk.0.attn_q.weight", "mm.0.weight", "mtp.fc.weight", "mtp.layers.0.attn_norm.weight"):
        model.tensors[name] = (np.full((8, 32), np.nan, np.float32), Type.F32)
    return model


def test_an_ollama_blob(tmp_path):
    blobs = tmp_path / "blobs"
    blobs.mkdir()
    (blobs / ("sha256-" + "aa" * 32)).write_text('{"temperature": 1}')
    blob = in_ollamas_dialect().write(blobs / BLOB)
    assert_as_recorded(blob, "qwen35")
    assert_as_recorded(blobs, "qwen35")
    subprocess.run([HERON, "quantize", blob, tmp_path / "copy.gguf", "F32"], check=True)
    assert_as_recorded(tmp_path / "copy.gguf", "qwen35")


def test_ollamas_value_heads_in_their_first_order(tmp_path):
    model, own = in_ollamas_dialect(), load_file(TINY / "qwen35/model/model.safetensors")
    model.keys["qwen35.ssm.v_head_reordered"] = (False, Value.BOOL)
    names = {"attn_qkv.weight": "in_proj_qkv.weight", "attn_gate.weight": "in_proj_z.weight", "ssm_dt": "dt_bias"}
    names |= {"ssm_alpha.weight": "in_proj_a.weight", "ssm_beta.weight": "in_proj_b.weight", "ssm_a": "A_log"}
    names |= {"ssm_conv1d.weight": "conv1d.weight", "ssm_out.weight": "out_proj.weight"}
    for layer in (0, 2):
        for name, source in names.items():
            values = own[f"model.language_model.layers.{layer}.linear_attn.{source}"].squeeze()
            model.tensors[f"blk.{layer}.{name}"] = (-np.exp(values) if name == "ssm_a" else values, Type.F32)
    assert_as_recorded(model.write(tmp_path / BLOB), "qwen35")
    plain, converted = (logits(tmp_path / BLOB, range(20), *flags) for flags in ([], ["--quant", "F32"]))
    assert np.array_equal(plain, converted)


def test_ollamas_list_of_stop_tokens(tmp_path):
    model = in_ollamas_dialect()
    model.keys["tokenizer.ggml.eos_token_ids"] = ([40, 41], Value.ARRAY, Value.INT32)
    with Server(model.write(tmp_path / BLOB), "-c", "64") as server:
        for token, reason in [(41, "stop"), (42, "length")]:
            reply = server.post(COMPLETIONS, {"prompt": "a", "max_tokens": 3, "logit_bias": {token: 100}})
            assert reply["choices"][0]["finish_reason"] == reason


@pytest.mark.parametrize("source", [QWEN3 / "model", TINY / "llama/model", DATA / "embedding/model"])
def test_text_files_as_windows_saves_them(tmp_path, source):
    folder = copy_folder(source, tmp_path / "model")
    for path in [*folder.rglob("*.json"), *folder.glob("*.jinja")]:
        text = json.dumps(json.loads(path.read_text()), indent="\t") if path.suffix == ".json" else path.read_text()
        path.write_text(text + "\n", encoding="utf-8-sig", newline="\r\n")
    seen = []
    for model in (source, folder):
        with Server(model, "-c", "64", "--pooling", "last") as server:
            prompt = server.post("/apply-template", {"messages": [user("Hi")]})["prompt"]
            vectors = server.post("/v1/embeddings", {"input": prompt})
            seen.append((prompt, vectors, server.get("/props")["default_generation_settings"]["params"]["top_k"]))
    assert seen[0] == seen[1]


def as_transformers_5_5(name):
    """It saved the text model under three wrappers, and later only the vision model under one."""
    return name.replace("model.language_model.", "model." + "language_model." * 3).replace(
        "model.visual.", "model.language_model.visual."
    )


WRAPPINGS = {
    "transformers 5.5": as_transformers_5_5,
    "text model first": lambda name: name.replace("model.language_model.", "language_model.model."),
    "compiled and parallel": lambda name: f"module._orig_mod.{name}",
    "PEFT": lambda name: "base_model.model." + as_transformers_5_5(name).replace("_proj.w", "_proj.base_layer.w"),
    "FSDP": lambda name: re.sub(r"layers\.\d+\.", r"\g<0>_fsdp_wrapped_module._checkpoint_wrapped_module.", name),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("family", ["qwen35", "qwen35moe", "qwen2"])
def test_wrappers_in_tensor_names(tmp_path, family, wrapping):
    folder = copy_folder(TINY / family / "model", tmp_path / "model")
    with editing_safetensors(folder / "model.safetensors") as tensors:
        tensors["model.visual.blocks.0.mlp.fc.weight"] = np.ones((2, 2), np.float32)
        if family == "qwen35":
            tensors |= load_file(DRAFTERS / "mtp/mtp.safetensors")
        for name in list(tensors):
            tensors[WRAPPINGS[wrapping](name)] = tensors.pop(name)
    assert np.array_equal(logits(folder, [1, 2, 3]), logits(TINY / family / "model", [1, 2, 3]))
    if family == "qwen35":
        assert "from MTP" in subprocess.check_output([HERON, "info", folder], text=True)


@pytest.mark.parametrize("extra", ["layers.0.mlp.up_proj.lora_A.default.weight", "ema.embed_tokens.weight"])
def test_a_trainers_own_tensors_are_not_passed_over(tmp_path, extra):
    folder = copy_folder(TINY / "qwen2/model", tmp_path / "model")
    with editing_safetensors(folder / "model.safetensors") as tensors:
        tensors[f"model.other.{extra}"] = tensors["model.embed_tokens.weight"]
    assert_refused(folder, f"{extra} has no place")
