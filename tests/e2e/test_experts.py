"""Mixtures of experts: against transformers from every kind of file, on every device, and through the tools."""

import json
import re
import subprocess

import gguf
import numpy as np
import pytest
from gpu import with_gpu, without_gpu
from model_files import GgufCopy, Type, Value, copy_folder, editing_json, editing_safetensors
from paths import DRAFTERS, TINY, probe
from safetensors.numpy import load_file
from serving import Server
from test_cards import TWO
from test_drafts import assert_as_recorded as assert_drafts_as_recorded
from test_gpu import SMALL, complete, heron
from test_library import chat
from test_logits import F16_ERROR, GROWTH, SAME_ARITHMETIC, assert_as_recorded, logits, recorded, relative_error
from test_quantize import assert_as_converted, floats, quantize, write_imatrix

MIXTURES = ["qwen35moe", "qwen3moe"]
SHARING, PLAIN = TINY / "qwen35moe" / "model.gguf", TINY / "qwen3moe" / "model.gguf"
MTP = DRAFTERS / "mtp-moe"
STANDIN_TOKENS = 33  # it is slow


def error_of(family, file, *flags, env, run="plain", tokens=None):
    record = recorded(family)
    actual = logits(TINY / family / file, record["tokens"][:tokens], *flags, env=env)
    reached = record["positions"] < len(actual)
    return relative_error(actual[record["positions"][reached]], record[run][reached])


def with_gate_and_up_apart(path):
    model = GgufCopy(path)
    for name in [name for name in model.tensors if "gate_up_exps" in name]:
        array, kind = model.tensors.pop(name)
        for part, rows in zip(["gate", "up"], np.split(array, 2, axis=1), strict=True):
            model.tensors[name.replace("gate_up", part)] = (np.ascontiguousarray(rows), kind)
    return model


# Files.


@pytest.mark.parametrize("file", ["model", "model.gguf"])
@pytest.mark.parametrize("family", MIXTURES)
def test_logits_match_transformers_on_every_kernel_set(family, file):
    for kernels in subprocess.check_output([probe("logits"), "--list"], text=True).split():
        assert error_of(family, file, "--kernels", kernels, env=without_gpu(), run="f16_kv") < SAME_ARITHMETIC, kernels


def test_the_recorded_files_have_every_layout():
    assert "blk.0.ffn_gate_up_exps.weight" in GgufCopy(SHARING).tensors
    assert "blk.0.ffn_gate_exps.weight" in GgufCopy(PLAIN).tensors
    joined = load_file(TINY / "qwen35moe" / "model" / "model.safetensors")
    assert "model.language_model.layers.0.mlp.experts.gate_up_proj" in joined
    shards = json.loads((TINY / "qwen3moe" / "model" / "model.safetensors.index.json").read_text())["weight_map"]
    assert (
        len(
            {shards[f"model.layers.0.mlp.experts.{expert}.gate_proj.weight"] for expert in range(5)}
            | {shards["model.layers.0.mlp.experts.4.down_proj.weight"]}
        )
        > 1
    )


def test_a_folder_whose_layers_differ_in_layout(tmp_path):
    folder = copy_folder(TINY / "qwen35moe" / "model", tmp_path / "model")
    prefix = "model.language_model.layers.1.mlp.experts"
    with editing_safetensors(folder / "model.safetensors") as tensors:
        gates, ups = np.split(tensors.pop(f"{prefix}.gate_up_proj"), 2, axis=1)
        for part, stack in {"gate": gates, "up": ups, "down": tensors.pop(f"{prefix}.down_proj")}.items():
            tensors |= {f"{prefix}.{expert}.{part}_proj.weight": matrix.copy() for expert, matrix in enumerate(stack)}
    assert_as_recorded(folder, "qwen35moe")

    with editing_safetensors(folder / "model.safetensors") as tensors:
        tensors[f"{prefix}.3.up_proj.weight"] = tensors[f"{prefix}.3.up_proj.weight"].astype(np.float16)
    assert "experts.3.up_proj.weight is F16, but " in heron("info", folder, env=None).stderr


def test_weights_that_are_not_renormalised_survive_conversion(tmp_path):
    assert relative_error(recorded("qwen3moe")["unnormalised"], recorded("qwen3moe")["f16_kv"]) > 0.05
    folder = copy_folder(TINY / "qwen3moe" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        del config["norm_topk_prob"]
    assert_as_recorded(folder, "qwen3moe", "unnormalised")
    assert_as_recorded(quantize(folder, tmp_path / "out.gguf", "F32"), "qwen3moe", "unnormalised")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("decoder_sparse_step", 2, "decoder_sparse_step leaves some layers without experts"),
        ("mlp_only_layers", [0], "mlp_only_layers leaves some layers without experts"),
        ("num_experts_per_tok", 6, "a token cannot use 6 of 5 experts"),
        ("moe_intermediate_size", 48, "multiples of 32, not 48"),
        ("num_local_experts", 6, "mlp.gate.weight has shape [5, 32], but the configuration calls for [6, 32]"),
        ("num_local_experts", 2000, "num_local_experts"),
    ],
)
def test_what_cannot_run_is_refused(key, value, message, tmp_path):
    folder = copy_folder(TINY / "qwen3moe" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config[key] = value
    result = heron("info", folder, env=None)
    assert result.returncode == 1 and message in result.stderr


def test_the_mtp_head_has_experts_too(tmp_path):
    assert_drafts_as_recorded("mtp-moe", SHARING, "-md", MTP / "mtp-model.gguf")
    folder = copy_folder(TINY / "qwen35moe" / "model", tmp_path / "model")
    with editing_safetensors(folder / "model.safetensors") as tensors:
        tensors |= load_file(MTP / "mtp.safetensors")
    assert_drafts_as_recorded("mtp-moe", folder)
    assert_drafts_as_recorded("mtp-moe", quantize(folder, tmp_path / "out.gguf", "F32"))


# Devices.


@pytest.mark.parametrize(
    ("family", "cards", "flags"),
    [
        ("qwen35moe", "nvidia", ""),
        ("qwen3moe", "amd", ""),
        ("qwen35moe", "amd", "--cpu-moe"),
        ("qwen3moe", "nvidia", "-ncmoe 1"),
        ("qwen35moe", "amd", "-ngl 1 -cmoe"),
        ("qwen35moe", TWO, "-sm tensor -ncmoe 1"),
        ("qwen3moe", TWO, "-sm tensor -ncmoe 1"),
    ],
)
def test_gpus_match_transformers(family, cards, flags):
    error = error_of(family, "model.gguf", *flags.split(), env=with_gpu(cards), tokens=STANDIN_TOKENS)
    assert error < GROWTH * F16_ERROR


@pytest.mark.parametrize("file", ["model", "model.gguf"])
@pytest.mark.parametrize("family", MIXTURES)
def test_a_split_by_tensor_matches_transformers(family, file):
    assert error_of(family, file, "-sm", "tensor", "-ts", "1,1", env=without_gpu(), run="f16_kv") < SAME_ARITHMETIC


def test_experts_too_narrow_for_the_cards_are_refused():
    result = heron("info", PLAIN, "-sm", "tensor", env=with_gpu(f"{TWO} {TWO}"))
    assert "64 columns of an expert cannot be divided among 4 cards" in result.stderr


@pytest.mark.parametrize("flags", [(), ("--cpu-moe",)])
def test_a_split_by_layer_changes_no_bit(flags):
    tokens = recorded("qwen35moe")["tokens"][:9]
    one = logits(SHARING, tokens, *flags, "-sm", "none", env=with_gpu(TWO))
    assert np.array_equal(logits(SHARING, tokens, *flags, env=with_gpu(TWO)), one)


def test_drafts_change_no_reply_with_experts_on_the_cpu():
    replies = []
    for flags in (["--spec-type", "none"], ["--spec-type", "draft-mtp", "-md", MTP / "mtp-model.gguf"]):
        with Server(SHARING, *SMALL, "-ncmoe", "1", *flags, env=with_gpu()) as server:
            replies.append(complete(server, "Hello", max_tokens=6))
    assert replies[0] == replies[1]


def test_a_decode_step_is_one_graph_whatever_it_chooses(tmp_path):
    def counts(tokens):
        with Server(SHARING, *SMALL, env=with_gpu(counts=tmp_path / "counts")) as server:
            complete(server, "Hello", max_tokens=tokens)
        return json.loads((tmp_path / "counts").read_text())

    short, long = counts(5), counts(15)
    step = {name: (long[name] - short[name]) / 10 for name in short}
    assert (step["graph_launches"], step["waits"], step["launches"], step["graphs"]) == (1, 1, 0, 0)
    assert step["graph_kernels"] == 8 * 2 + 7


def test_a_kernel_that_miscomputes_stops_the_load():
    result = heron("run", PLAIN, "Hi", *SMALL, env=with_gpu(faults="wrong=experts_combine"))
    assert result.returncode == 1 and "the device failed its check: experts" in result.stderr


# The tools.


def test_info_counts_what_a_token_uses():
    text = heron("info", SHARING, env=without_gpu()).stdout
    sizes = {name: array.size for name, (array, _) in GgufCopy(SHARING).tensors.items()}
    active = sum(size * (2 / 5 if "_exps" in name else 1) for name, size in sizes.items())
    assert f"{sum(sizes.values()) / 1e6:.2f} million, {active / 1e6:.2f} of them active" in text
    assert "qwen35moe, from GGUF" in text and "5 a layer, of which a token uses 2, and a shared one of width 96" in text


def test_a_small_card_is_told_how_many_layers_experts_to_leave(tmp_path):
    model = GgufCopy(PLAIN)
    model.keys["qwen3moe.expert_feed_forward_length"] = (width := 1 << 15, Value.UINT32)
    model.keys["qwen3moe.expert_used_count"] = (1, Value.UINT32)
    for name in [name for name in model.tensors if "_exps" in name]:
        model.tensors[name] = (np.zeros((5, 32, width) if "down" in name else (5, width, 32), np.float16), Type.F16)
    path = model.write(tmp_path / "wide.gguf")

    def info(*flags):
        return heron("info", path, "-c", "512", "-np", "1", "--spec-type", "none", *flags, env=with_gpu()).stdout

    def gpu_mib(*flags):
        amount, unit = re.search(r"GPU total +([\d.]+) (.)iB", info(*flags)).groups()
        return float(amount) * {"M": 1, "G": 1024}[unit]

    whole, half, none = gpu_mib(), gpu_mib("-ncmoe", "1"), gpu_mib("--cpu-moe")
    assert whole > half + 30 and half > none + 30  # a layer's experts have 30 MiB
    assert "--n-cpu-moe 1 would fit" in info("--memory", str(int(half + 10)))
    assert "but the experts of 1 of those on the CPU" in info("--memory", str(int(half + 10)), "-ncmoe", "1")


@pytest.mark.parametrize(
    ("program", "flags", "variables", "layers"),
    [
        ("llama-server", "-c 512", {"LLAMA_ARG_CPU_MOE": "1"}, 2),
        ("llama-server", "-c 512", {"LLAMA_ARG_N_CPU_MOE": "1"}, 1),
        ("crane-serve", "--host 127.0.0.1 --offload-experts", {}, 2),
    ],
)
def test_other_programs_names_place_the_experts(program, flags, variables, layers, links):
    with Server("-m", PLAIN, "-t", "1", *flags.split(), program=[links[program]], env=with_gpu() | variables) as server:
        assert any(f"the experts of {layers} of those on the CPU" in line for line in server.log)


def test_the_library_places_the_experts():
    whole, less = (
        chat(PLAIN, "user=Hi", "max_tokens=1", f"cpu_expert_layers={layers}", env=with_gpu())[0] for layers in (0, 2)
    )
    assert whole["gpu_bytes"] > less["gpu_bytes"] > 0


def test_llama_bench_tries_each_count_of_layers(links):
    line = [
        links["llama-bench"],
        "-m",
        PLAIN,
        "-ncmoe",
        "1,2",
        "-p",
        "0",
        "-n",
        "1",
        "-r",
        "1",
        "-t",
        "1",
        "-o",
        "json",
    ]
    assert [row["n_cpu_moe"] for row in json.loads(subprocess.check_output(line, env=with_gpu()))] == [1, 2]


def test_bench_counts_only_the_experts_that_are_read(tmp_path):
    saved = tmp_path / "tiny.gguf"
    assert heron("bench", "--shape", "tiny-moe", "--save", saved, env=without_gpu()).returncode == 0
    sizes = {tensor.name: tensor.n_bytes for tensor in gguf.GGUFReader(saved).tensors if "embd" not in tensor.name}
    result = heron("bench", "--shape", "tiny-moe", "-p", "0", "-n", "2", "-r", "1", "-o", "json", env=without_gpu())
    (row,) = json.loads(result.stdout)
    read = sum(size * (2 / 6 if "_exps" in name else 1) for name, size in sizes.items())
    assert row["share"] * row["device_bytes_per_second"] / row["avg_ts"] == pytest.approx(read, rel=1e-3)


@pytest.mark.parametrize("family", MIXTURES)
def test_a_folder_becomes_what_the_converter_writes(family, tmp_path):
    output = quantize(TINY / family / "model", tmp_path / "out.gguf", "F32")
    expected = with_gate_and_up_apart(TINY / family / "model.gguf")
    for unused in ("full_attention_interval", "feed_forward_length"):
        expected.keys.pop(f"{family}.{unused}", None)
    assert_as_converted(GgufCopy(output), expected)
    assert_as_recorded(output, family)


@pytest.mark.parametrize("file", ["model", "model.gguf"])
def test_quant_gives_the_logits_of_the_quantised_file(file, tmp_path):
    source, tokens = TINY / "qwen35moe" / file, recorded("qwen35moe")["tokens"][:20]
    output = quantize(source, tmp_path / "out.gguf", "Q4_0")
    types = {name: kind for name, (_, kind) in GgufCopy(output).tensors.items() if name.startswith("blk.0.ffn")}
    assert all(kind == (Type.F32 if "gate_inp" in name else Type.Q4_0) for name, kind in types.items())
    expected = logits(output, tokens, env=without_gpu())
    assert np.array_equal(logits(source, tokens, "--quant", "Q4_0", env=without_gpu()), expected)


def test_each_expert_has_an_importance_of_its_own(tmp_path):
    """The entry is for the gate alone, and serves the joined tensor. One expert was hardly used, and one never."""
    sums = np.exp(np.random.default_rng(0).normal(0, 2, (5, 32))) * np.array([[1], [1], [1], [1e-12], [0]])
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {"blk.1.ffn_gate_exps.weight": sums})
    name = "blk.1.ffn_gate_up_exps.weight"
    original = floats(GgufCopy(SHARING))[name]
    weighed, plain = (
        (floats(GgufCopy(quantize(SHARING, tmp_path / f"{len(flags)}.gguf", "Q4_0", *flags)))[name] - original) ** 2
        for flags in (["--imatrix", imatrix], [])
    )
    for expert in range(4):
        assert (weighed[expert] * sums[expert]).sum() < 0.8 * (plain[expert] * sums[expert]).sum()
    assert weighed[4].sum() < 1.01 * plain[4].sum()
