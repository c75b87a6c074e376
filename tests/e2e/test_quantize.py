"""heron quantize and --quant: against llama.cpp's converter and llama-quantize's choices, read by the gguf package."""

import json
import os
import resource
import signal
import struct
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from model_files import GgufCopy, Type, Value, copy_folder, editing_json, editing_safetensors
from paths import DRAFTERS, HERON, MINI, TINY
from safetensors.numpy import load_file
from test_logits import FAMILIES, assert_as_recorded, logits
from tokenizer_files import SAMPLES, encode, gguf_fields, oracle

# Keys that nothing computes with. The converter writes an interval of 4 even where the list of layers says otherwise.
UNUSED_KEYS = {"general.name", "general.size_label", "qwen35.full_attention_interval"} | {
    f"tokenizer.ggml.{name}" for name in ["add_eos_token", "add_sep_token", "padding_token_id", "clean_spaces"]
}
# A folder's SentencePiece vocabulary has no scores, and one split has several names. The tokenizers' own tests compare
# the ids that such files give.
RESPELLED_KEYS = {f"tokenizer.ggml.{name}" for name in ["scores", "token_type", "pre"]} | {
    f"tokenizer.ggml.{name}_token_id" for name in ["unknown", "mask", "seperator"]
}
JOINS = {"attn_qkv_gate": ["attn_qkv", "attn_gate"], "ssm_beta_alpha": ["ssm_beta", "ssm_alpha"]}


def heron(*arguments, **options):
    return subprocess.run([HERON, *map(str, arguments)], capture_output=True, text=True, **options)


def quantize(source, output, mix, *flags):
    result = heron("quantize", source, output, mix, *flags)
    assert result.returncode == 0, result.stderr
    return output


def refusal(folder, *arguments, **options):
    """The message of a run that fails and leaves `folder` as it was."""
    before = {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
    result = heron("quantize", *arguments, **options)
    assert result.returncode == 1, result.stderr
    assert {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")} == before
    return result.stderr.splitlines()[-1]


def floats(model):
    return {name: gguf.quants.dequantize(array, kind) for name, (array, kind) in model.tensors.items()}


def assert_as_converted(own, theirs, respelled=frozenset()):
    """Every key and tensor of the converter's file, whose joined tensors heron writes apart."""
    keys = theirs.keys.keys() - UNUSED_KEYS - respelled
    assert {key: own.keys.get(key) for key in keys} == {key: theirs.keys[key] for key in keys}
    tensors = dict(own.tensors)
    for name, (expected, kind) in theirs.tensors.items():
        join = next((join for join in JOINS if join in name), None)
        parts = [tensors.pop(name.replace(join, part)) for part in JOINS[join]] if join else [tensors.pop(name)]
        assert {part_kind for _, part_kind in parts} == {kind}, name
        computed = name.endswith(("ssm_a", "rope_freqs.weight"))  # by another library's exp and pow
        actual = np.concatenate([array for array, _ in parts])
        np.testing.assert_allclose(actual, expected, rtol=1e-6 * computed, err_msg=name, strict=True)
    assert not tensors


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_becomes_what_the_converter_writes(family, tmp_path):
    output = quantize(TINY / family / "model", tmp_path / "out.gguf", "f32")
    respelled = RESPELLED_KEYS if family in ("smollm3", "gemma3", "mistral", "ministral3") else set()
    assert_as_converted(GgufCopy(output), GgufCopy(TINY / family / "model.gguf"), respelled)
    assert_as_recorded(output, family)  # also with the settings that the converter drops


@pytest.mark.parametrize(
    ("name", "target"), [("dflash", "qwen35/model"), ("dflash2", "qwen35/model.gguf"), ("dflash-qwen3", "qwen3/model")]
)
def test_a_drafters_folder_becomes_what_the_converter_writes(name, target, tmp_path):
    output = quantize(DRAFTERS / name / "model", tmp_path / "out.gguf", "F32", "--target", TINY / target)
    assert_as_converted(GgufCopy(output), GgufCopy(DRAFTERS / name / "model.gguf"))


def test_a_drafter_needs_its_own_target(tmp_path):
    arguments = [DRAFTERS / "dflash" / "model", tmp_path / "out.gguf", "Q8_0"]
    assert "name that model with --target" in refusal(tmp_path, *arguments)
    assert "does not fit" in refusal(tmp_path, *arguments, "--target", MINI)
    assert "only for a DFlash" in refusal(tmp_path, MINI, *arguments[1:], "--target", MINI)


def test_a_drafters_convolutions_stay_floats(tmp_path):
    tensors = GgufCopy(quantize(DRAFTERS / "dflash2" / "model.gguf", tmp_path / "out.gguf", "Q8_0")).tensors
    names = ["blk.0.attn_conv_base", "blk.0.attn_conv_proj.weight", "fc.weight", "selector_successor.weight"]
    assert [tensors[name][1] for name in names] == [Type.F32, Type.Q8_0, Type.Q8_0, Type.Q8_0]


def test_a_folders_mtp_head_becomes_the_last_block(tmp_path):
    folder = copy_folder(TINY / "qwen35" / "model", tmp_path / "model")
    with editing_safetensors(folder / "model.safetensors") as tensors:
        tensors |= load_file(DRAFTERS / "mtp" / "mtp.safetensors")
    expected = GgufCopy(DRAFTERS / "mtp" / "mtp-model.gguf")
    expected.tensors |= GgufCopy(TINY / "qwen35" / "model.gguf").tensors
    output = GgufCopy(quantize(folder, tmp_path / "out.gguf", "F32"))
    assert_as_converted(output, expected)
    assert output.keys["qwen35.full_attention_interval"][0] == 2


def test_every_rope_setting_is_written(tmp_path):
    folder = copy_folder(TINY / "qwen3" / "model", tmp_path / "model")
    yarn = {"beta_fast": 8, "beta_slow": 2, "attention_factor": 1.5, "truncate": False}
    for index, settings in enumerate([yarn, {"rope_type": "linear"}]):
        with editing_json(folder / "config.json") as config:
            config["rope_parameters"] |= settings
        output = quantize(folder, tmp_path / f"{index}.gguf", "F32")
        np.testing.assert_array_equal(logits(output, range(90)), logits(folder, range(90)))


def test_a_real_tokenizer_is_written_whole(smollm, tmp_path):
    folder = copy_folder(TINY / "qwen3" / "model", tmp_path / "model")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes((smollm / name).read_bytes())
    spec = json.loads((folder / "tokenizer.json").read_text())
    fields = gguf_fields(spec, "smollm")
    with editing_json(folder / "config.json") as config:
        config["vocab_size"] = rows = len(fields["tokens"])
    with editing_safetensors(folder / "model-00001-of-00003.safetensors") as tensors:
        tensors["model.embed_tokens.weight"] = np.zeros((rows, 64), np.float32)
    output = quantize(folder, tmp_path / "out.gguf", "Q8_0")
    for texts in (["smollm"], fields["tokens"], fields["merges"]):  # the gguf package takes seconds to parse these
        assert b"".join(struct.pack("<Q", len(text.encode())) + text.encode() for text in texts) in output.read_bytes()
    assert encode(output, rows, SAMPLES) == [oracle(spec).encode(text).ids for text in SAMPLES]


def test_further_stops_and_templates_are_kept(tmp_path):
    folder = copy_folder(TINY / "qwen3" / "model", tmp_path / "model")
    with editing_json(folder / "generation_config.json") as generation:
        generation["eos_token_id"] = [302, 301]
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("tools")
    keys = GgufCopy(quantize(folder, tmp_path / "out.gguf", "F16")).keys
    assert [keys[f"tokenizer.ggml.{name}_token_id"][0] for name in ("eos", "eot")] == [302, 301]
    assert (keys["tokenizer.chat_template.tool_use"][0], keys["tokenizer.chat_templates"][0]) == ("tools", ["tool_use"])


@pytest.fixture(scope="module")
def wide_folder(tmp_path_factory):
    """The tiny Qwen3.5, with rows wide enough for K blocks and new random weights."""
    folder = copy_folder(TINY / "qwen35" / "model", tmp_path_factory.mktemp("wide") / "model")
    with editing_json(folder / "config.json") as config:
        config["text_config"] |= {"hidden_size": 256, "intermediate_size": 288, "linear_value_head_dim": 128}
    random, values = np.random.default_rng(0), 6 * 128
    shapes = {
        "in_proj_qkv": (128 + values, 256),
        "conv1d": (128 + values, 1, 4),
        "in_proj_z": (values, 256),
        "out_proj": (256, values),
        "linear_attn.norm": (128,),
        "gate_proj": (288, 256),
        "up_proj": (288, 256),
        "down_proj": (256, 288),
        "o_proj": (256, 128),
    }
    with editing_safetensors(folder / "model.safetensors") as tensors:
        for name, array in tensors.items():
            widened = (*array.shape[:-1], 256) if array.shape[-1] == 64 else array.shape
            shape = next((shape for part, shape in shapes.items() if part in name), widened)
            tensors[name] = random.normal(0, 0.1, shape).astype(np.float32)
    return folder


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q5_K_S", "Q4_0", "Q8_0", "BF16"])
def test_every_road_gives_the_same_weights(wide_folder, mix, tmp_path):
    direct = quantize(wide_folder, tmp_path / "direct.gguf", mix, "-t", 1)
    exact = quantize(wide_folder, tmp_path / "exact.gguf", "F32")
    assert quantize(exact, tmp_path / "again.gguf", mix, "-t", 5).read_bytes() == direct.read_bytes()
    expected = logits(direct, range(40))
    assert np.isfinite(expected).all()
    for source in (wide_folder, exact):
        np.testing.assert_array_equal(logits(source, range(40), "--quant", mix), expected)


def test_quant_follows_joined_tensors_and_shows_in_info(tmp_path):
    output = quantize(MINI, tmp_path / "out.gguf", "Q4_K_M")
    np.testing.assert_array_equal(logits(MINI, range(40), "--quant", "Q4_K_M"), logits(output, range(40)))
    lines = [heron("info", *arguments).stdout.splitlines() for arguments in ([output], [MINI, "--quant", "q4_k"])]
    stored, loaded = ([line for line in output if "bits a weight" in line] for output in lines)
    assert stored == loaded and "Q4_K_M" in stored[0]


def test_quant_has_a_disk_cache_of_its_own(mini_gguf, tmp_path):
    def cached_files(*flags):
        arguments = ["-n", 1, "-c", 512, "--cache-dir", tmp_path, *flags]
        assert heron("run", mini_gguf, "Count from 1 to 9. " * 20, *arguments, stdin=subprocess.DEVNULL).returncode == 0
        return sum(path.is_file() for path in tmp_path.rglob("*"))

    assert 0 < cached_files("--quant", "Q6_K") == cached_files("--quant", "Q6_K") < cached_files("--quant", "Q4_0")


@pytest.fixture(scope="module")
def deep_gguf(tmp_path_factory):
    """Sixteen layers. The FFN's rows of 96, and the attention's of 48, are too narrow for some blocks."""
    model, random = GgufCopy(TINY / "llama" / "model.gguf"), np.random.default_rng(0)
    sizes = {"block_count": 16, "embedding_length": 256, "feed_forward_length": 256, "attention.head_count": 3}
    model.keys |= {
        f"llama.{key}": (size, Value.UINT32) for key, size in (sizes | {"attention.head_count_kv": 1}).items()
    }
    layer = {"attn_q": (48, 256), "attn_k": (16, 256), "attn_v": (16, 256), "attn_output": (256, 48)}
    layer |= dict.fromkeys(["ffn_gate", "ffn_up", "ffn_down"], (256, 256)) | {"attn_norm": 256, "ffn_norm": 256}
    shapes = {"token_embd": (320, 256), "output": (320, 256), "output_norm": 256}
    shapes |= {f"blk.{index}.{name}": shape for index in range(16) for name, shape in layer.items()}
    model.tensors = {
        f"{name}.weight": (random.normal(0, 0.1, shape).astype(np.float32), Type.F32) for name, shape in shapes.items()
    }
    return model.write(tmp_path_factory.mktemp("deep") / "deep.gguf")


def write_imatrix(path, entries):
    """As a GGUF, or in the older form."""
    if path.suffix == ".dat":
        records = [
            struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 7, len(sums)) + sums.astype(np.float32).tobytes()
            for name, sums in entries.items()
        ]
        path.write_bytes(struct.pack("<i", len(records)) + b"".join(records) + struct.pack("<ii4s", 7, 4, b"text"))
        return path
    matrix = GgufCopy()
    matrix.keys["general.type"] = ("imatrix", Value.STRING)
    for name, sums in entries.items():
        matrix.tensors[f"{name}.in_sum2"] = (sums.astype(np.float32), Type.F32)
        matrix.tensors[f"{name}.counts"] = (np.array([7], np.float32), Type.F32)
    return matrix.write(path)


SPREAD = [0, 1, 4, 7, 10, 13, 14, 15]


# As llama-quantize (f5e6915c2) gives this file: the usual type, the head's, and that of some attn_v and ffn_down.
@pytest.mark.parametrize(
    ("mix", "usual", "head", "favoured", "values", "downs"),
    [
        ("Q4_K_M", "Q4_K", "Q6_K", "Q6_K", SPREAD, SPREAD),
        ("Q5_K_M", "Q5_K", "Q6_K", "Q6_K", SPREAD, SPREAD),
        ("Q4_K_S", "Q4_K", "Q6_K", "Q5_K", [0, 1, 2, 3], [0, 1]),
        ("Q5_K_S", "Q5_K", "Q6_K", None, [], []),
        ("Q6_K", "Q6_K", "Q6_K", None, [], []),
        ("Q8_0", "Q8_0", "Q8_0", None, [], []),
        ("Q4_0", "Q4_0", "Q6_K", None, [], []),
        ("Q4_0", "Q4_0", "Q6_K", "Q4_1", [], [0, 1]),
        ("F16", "F16", "F16", None, [], []),
    ],
)
def test_mixes_are_llama_quantizes(deep_gguf, tmp_path, mix, usual, head, favoured, values, downs):
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {"blk.0.ffn_up.weight": np.ones(256)})
    flags = ["--imatrix", imatrix] if favoured == "Q4_1" else []
    output = gguf.GGUFReader(quantize(deep_gguf, tmp_path / "out.gguf", mix, *flags))
    special = {f"blk.{index}.attn_v.weight": favoured for index in values} | {"output.weight": head}
    special |= {f"blk.{index}.ffn_down.weight": favoured for index in downs}
    for tensor in output.tensors:
        other = "F32" if "norm" in tensor.name else "F16" if "attn_output" in tensor.name else usual
        assert tensor.tensor_type.name == special.get(tensor.name, other), tensor.name
    assert output.fields["general.file_type"].contents() == gguf.LlamaFileType[f"MOSTLY_{mix}"]


@pytest.mark.parametrize(("mix", "usual"), [("Q4_K_S", "Q5_0"), ("Q5_K_S", "Q5_1"), ("Q6_K", "Q8_0")])
def test_narrow_rows_fall_back(mix, usual, tmp_path):
    tensors = GgufCopy(quantize(TINY / "qwen3" / "model", tmp_path / "out.gguf", mix)).tensors
    assert (tensors["blk.1.ffn_up.weight"][1], tensors["token_embd.weight"][1]) == (Type[usual], Type.Q8_0)


def test_importance_moves_the_error_to_quiet_inputs(tmp_path):
    sums = np.exp(np.random.default_rng(0).normal(0, 2, 768))
    entries = {"blk.0.ssm_out.weight": sums, "blk.0.attn_qkv.weight": sums[:256], "blk.1.ffn_up.weight": sums[:256] * 0}
    original, plain = floats(GgufCopy(MINI)), floats(GgufCopy(quantize(MINI, tmp_path / "plain.gguf", "Q4_K_S")))
    new, old = (
        GgufCopy(
            quantize(MINI, tmp_path / f"{name}.out", "Q4_K_S", "--imatrix", write_imatrix(tmp_path / name, entries))
        )
        for name in ("imatrix.gguf", "imatrix.dat")
    )
    assert new.keys["quantize.imatrix.file"][0] == "imatrix.gguf"
    weighed = floats(new)
    np.testing.assert_equal(floats(old), weighed)
    np.testing.assert_array_equal(weighed["blk.2.ssm_out.weight"], plain["blk.2.ssm_out.weight"])

    def ratio(name, costs):
        errors = [((model[name] - original[name]) ** 2 * costs).sum() for model in (weighed, plain)]
        return errors[0] / errors[1]

    assert ratio("blk.0.ssm_out.weight", sums) < 0.7
    assert ratio("blk.0.attn_qkv_gate.weight", sums[:256]) < 0.7  # by the entry of one of its parts
    assert ratio("blk.1.ffn_up.weight", 1) < 1.01  # the text never reached it


@pytest.mark.parametrize("name", ["imatrix.gguf", "imatrix.dat"])
@pytest.mark.parametrize(
    ("entries", "kept", "message"),
    [
        ({"blk.0.ffn_up.weight": np.ones(128)}, None, "made for another model: it has 128 values"),
        ({"blk.9.ffn_up.weight": np.ones(256)}, None, "names no matrix"),
        ({"blk.0.ffn_up.weight": np.full(256, np.nan)}, None, "holds nan"),
        ({"blk.0.ffn_up.weight": np.ones(256)}, 600, "truncated"),
        ({}, None, "not an importance matrix"),
    ],
)
def test_bad_importance_is_refused(name, entries, kept, message, tmp_path):
    imatrix = write_imatrix(tmp_path / name, entries)
    imatrix.write_bytes(imatrix.read_bytes()[:kept])
    assert message in refusal(tmp_path, MINI, tmp_path / "out.gguf", "Q4_K_M", "--imatrix", imatrix)


def test_unknown_keys_and_tensors_are_kept(tmp_path):
    model = GgufCopy(TINY / "qwen2" / "fused.gguf")
    model.keys |= {"my.list": ([1.5, 2.5], Value.ARRAY, Value.FLOAT64), "my.note": ("a\0b", Value.STRING)}
    strangers = {
        "blk.0.mine.weight": (np.ones((4, 64), np.float32), Type.F32),
        "table": (np.arange(30, dtype=np.int32).reshape(2, 3, 5), Type.I32),
        "last": (np.arange(7, dtype=np.int8), Type.I8),
    }
    model.tensors |= strangers
    output = GgufCopy(quantize(model.write(tmp_path / "in.gguf", alignment=256), tmp_path / "out.gguf", "Q8_0"))
    changed = {"general.file_type": (7, Value.UINT32), "general.alignment": (256, Value.UINT32)}
    assert output.keys == model.keys | changed
    assert list(output.tensors) == list(model.tensors)
    for name, (array, kind) in model.tensors.items():
        quantised = array.ndim == 2 and name not in strangers
        expected = (gguf.quants.quantize(array, Type.Q8_0), Type.Q8_0) if quantised else (array, kind)
        np.testing.assert_equal(output.tensors[name], expected)


def test_parts_become_one_file(tmp_path):
    source = TINY / "llama" / "model.gguf"
    GgufCopy(source).write(tmp_path / "in.gguf", split_max_tensors=8)
    joined = quantize(tmp_path / "in-00002-of-00003.gguf", tmp_path / "joined.gguf", "Q4_0")
    assert joined.read_bytes() == quantize(source, tmp_path / "whole.gguf", "Q4_0").read_bytes()


def test_quantised_input_is_warned_of_or_left_alone(tmp_path):
    assert "quantised already" in heron("quantize", MINI, tmp_path / "less.gguf", "Q4_0").stderr
    assert "warning" not in heron("quantize", MINI, tmp_path / "same.gguf", "Q8_0").stderr
    np.testing.assert_equal(GgufCopy(tmp_path / "same.gguf").tensors, GgufCopy(MINI).tensors)


def test_nothing_is_overwritten(tmp_path):
    source = GgufCopy(TINY / "llama" / "model.gguf").write(tmp_path / "in.gguf")
    folder = copy_folder(TINY / "llama" / "model", tmp_path / "model")
    (tmp_path / "soft.gguf").symlink_to(source)
    (tmp_path / "dangling.gguf").symlink_to(tmp_path / "nowhere")
    os.link(source, tmp_path / "hard.gguf")
    for output in ["in.gguf", "./model/../in.gguf", "soft.gguf", "hard.gguf", "dangling.gguf"]:
        assert "exists already" in refusal(tmp_path, source, output, "Q8_0", cwd=tmp_path)
    assert "exists already" in refusal(tmp_path, folder, folder / "config.json", "Q8_0")
    assert "is a folder" in refusal(tmp_path, source, folder, "Q8_0")
    for output in ["absent/out.gguf", "absent/", ""]:
        assert "No such file" in refusal(tmp_path, source, output, "Q8_0", cwd=tmp_path)


def test_bad_input_leaves_nothing(tmp_path):
    output, source = tmp_path / "out.gguf", tmp_path / "in.gguf"
    model = GgufCopy(TINY / "llama" / "model.gguf")
    model.tensors["blk.1.attn_v.weight"][0][-1, -1] = np.nan  # met after most of the output is written
    assert "blk.1.attn_v.weight holds a value that is not finite" in refusal(
        tmp_path, model.write(source), output, "Q4_0"
    )
    source.write_bytes(source.read_bytes()[:-100])
    assert "truncated" in refusal(tmp_path, source, output, "Q4_0")
    assert "runs Q3_K_M files but cannot make them; expected Q4_K_M" in refusal(tmp_path, MINI, output, "Q3_K_M")
    assert "give IN, OUT and TYPE" in refusal(tmp_path, MINI, "Q4_0")
    folder = copy_folder(TINY / "qwen2" / "model", tmp_path / "model")
    with editing_json(folder / "tokenizer.json") as tokenizer:
        pattern = tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"]
        pattern["Regex"] = pattern["Regex"].replace(r"|\p{N}|", r"|\p{N}{1,2}|")
    assert "cannot describe this pre-tokenizer" in refusal(tmp_path, folder, output, "Q8_0")


def test_a_full_disk_leaves_nothing(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    assert "which takes 5.5 MiB: File too large" in refusal(
        tmp_path, MINI, tmp_path / "out.gguf", "Q8_0", preexec_fn=limit
    )


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing(smollm, ending, tmp_path):
    command = [HERON, "quantize", smollm, tmp_path / "out.gguf", "Q5_K_M", "-t", "1"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        assert process.stderr.readline().startswith("writing")
        process.send_signal(ending)
        assert process.wait() == -ending
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("writer", ["quantize", "perplexity", "bench"])
def test_a_signal_leaves_nothing_where_files_need_names(smollm, writer, tmp_path):
    shim, out = tmp_path / "shim.so", tmp_path / "out" / "file"
    source = Path(__file__).with_name("no_nameless_files.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", shim], check=True)
    out.parent.mkdir()
    arguments = {
        "quantize": [smollm, out, "Q5_K_M", "-t", "1"],
        "perplexity": [smollm, "-f", __file__, "--kl-divergence-base", out, "-t", "1"],
        "bench": ["--shape", "qwen3-0.6b", "--save", out],
    }[writer]
    with subprocess.Popen([HERON, writer, *arguments], env=os.environ | {"LD_PRELOAD": str(shim)}) as process:
        while not list(out.parent.glob("heron-*.partial")):
            assert process.poll() is None
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert not list(out.parent.iterdir())
