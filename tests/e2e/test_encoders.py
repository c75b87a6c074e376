"""BERT and XLM-R against sentence-transformers. tests/oracle/record_encoders.py made the data."""

import json
import subprocess

import numpy as np
import pytest
from gpu import with_gpu
from huggingface_hub import snapshot_download
from model_files import GgufCopy, copy_folder, editing_json, editing_safetensors
from paths import DATA, HERON, TINY
from serving import CHAT, Server, user
from test_bad_models import assert_refused
from test_embeddings import ROUTE, embed
from test_logits import F16_ERROR, GROWTH, INT8_ERROR, SAME_ARITHMETIC
from test_quantize import RESPELLED_KEYS, assert_as_converted, quantize
from tokenizers import Tokenizer

ENCODERS = DATA / "encoders"
POOLINGS = {"bert": "mean", "xlm-roberta": "cls"}
CONTEXT = 384
each_encoder = pytest.mark.parametrize("name", POOLINGS)


def cases_of(name):
    return json.loads((ENCODERS / name / "vectors.json").read_text())


def assert_as_recorded(server, name, pooling=None, bound=SAME_ARITHMETIC):
    cases = cases_of(name)
    expected = np.array([case[pooling or POOLINGS[name]] for case in cases])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert np.linalg.norm(embed(server, [case["text"] for case in cases]) - expected, axis=1).max() < bound


@each_encoder
@pytest.mark.parametrize("kind", ["model", "model.gguf"])
def test_vectors_are_those_of_sentence_transformers(name, kind):
    with Server(ENCODERS / name / kind) as server:
        assert_as_recorded(server, name)
        assert_as_recorded(server, name, "vector", GROWTH * F16_ERROR)  # whose keys and values are not rounded


@pytest.mark.parametrize(("name", "pooling"), [("bert", "cls"), ("xlm-roberta", "mean")])
def test_the_flag_chooses_another_pooling(name, pooling):
    with Server(ENCODERS / name / "model.gguf", "--pooling", pooling) as server:
        assert_as_recorded(server, name, pooling)


@pytest.mark.parametrize(
    ("name", "cards", "flags"),
    [("bert", "amd", ""), ("xlm-roberta", "nvidia", "-ngl 1"), ("bert", "gfx1201 gfx1201", "-sm tensor")],
)
def test_on_gpus(name, cards, flags):
    with Server(ENCODERS / name / "model.gguf", *flags.split(), env=with_gpu(cards)) as server:
        assert "layers on the GPU" in "".join(server.log)
        assert_as_recorded(server, name, bound=GROWTH * F16_ERROR)


@each_encoder
def test_a_folder_becomes_what_the_converter_writes(name, tmp_path):
    output = quantize(ENCODERS / name / "model", tmp_path / "out.gguf", "F32")
    respelled = RESPELLED_KEYS | ({"tokenizer.ggml.tokens"} if name == "xlm-roberta" else set())  # it drops <mask>
    assert_as_converted(GgufCopy(output), GgufCopy(ENCODERS / name / "model.gguf"), respelled)
    with Server(output) as server:
        assert_as_recorded(server, name)


def test_a_pretrained_folder_with_old_names_and_no_pooling(tmp_path):
    folder = copy_folder(ENCODERS / "bert" / "model", tmp_path / "model")
    (folder / "modules.json").unlink()
    with editing_safetensors(folder / "model.safetensors") as tensors:
        for name in list(tensors):
            old = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")
            tensors[f"bert.{old}"] = tensors.pop(name)
        tensors["bert.embeddings.position_ids"] = np.arange(CONTEXT)[None]
        tensors["cls.predictions.bias"] = np.zeros(8, np.float32)
    with Server(folder) as server:
        assert_as_recorded(server, "bert")


@each_encoder
def test_a_text_gets_both_of_its_ends(name):
    oracle = Tokenizer.from_file(str(ENCODERS / name / "model" / "tokenizer.json"))
    oracle.no_padding()
    opening, closing = oracle.encode("").tokens
    with Server(ENCODERS / name / "model") as server:
        for text in ["red fox", opening + "red fox" + closing]:
            ids = oracle.encode(text).ids
            assert server.post("/tokenize", {"content": text, "add_special": True})["tokens"] == ids
            assert server.post("/v1/tokenize", {"text": text})["tokens"] == ids
            assert server.post("/tokenize", {"content": text})["tokens"] == ids[1:-1]
            assert np.array_equal(embed(server, text), embed(server, ids))


def test_the_bits_are_the_same_alone_or_batched():
    random = np.random.default_rng(0)
    prefix = random.integers(50, size=100).tolist()  # which must not come from a cache: each row sees what follows it
    inputs = [(prefix + random.integers(50, size=size).tolist())[:size] for size in [1, 2, 33, 100, 101, 257, CONTEXT]]
    with Server(ENCODERS / "bert" / "model") as server:
        alone = [embed(server, tokens)[0] for tokens in inputs]
        assert np.array_equal(embed(server, inputs * 20), alone * 20)


def test_what_an_encoder_cannot_do():
    with Server(ENCODERS / "bert" / "model", "-c", "4096") as server:
        too_long = server.request("POST", ROUTE, {"input": [1] * (CONTEXT + 1)})
        assert too_long.status == 400 and str(CONTEXT) in too_long.body.decode()
        assert "is an embedding model" in server.request("POST", CHAT, {"messages": [user("Hi")]}).body.decode()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--pooling", "none"], "an encoder only makes embeddings"),
        (["-md", TINY / "llama" / "model"], "is an encoder"),
    ],
)
def test_flags_that_do_not_suit_an_encoder(flags, cause):
    result = subprocess.run([HERON, "info", ENCODERS / "bert" / "model", *flags], capture_output=True, text=True)
    assert result.returncode == 1 and cause in result.stderr


@pytest.mark.parametrize("command", [["bench"], ["perplexity", "-f", __file__]], ids=lambda command: command[0])
def test_commands_that_need_logits(command):
    result = subprocess.run([HERON, *command, ENCODERS / "bert" / "model"], capture_output=True, text=True)
    assert result.returncode == 1 and "is an encoder, which gives no logits" in result.stderr


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("position_embedding_type", "relative_key", "position_embedding_type = 'relative_key'"),
        ("architectures", ["XLMRobertaForSequenceClassification"], "rerankers and other classifiers"),
        ("is_decoder", True, "is_decoder = true"),
        ("hidden_act", "relu", "hidden_act = 'relu'"),
        ("max_position_embeddings", 2, "leaves no position"),
    ],
)
def test_refused_settings(tmp_path, key, value, cause):
    folder = copy_folder(ENCODERS / "xlm-roberta" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config[key] = value
    assert_refused(folder, cause)


@pytest.mark.parametrize("mix", [None, "F16", "Q8_0"])
def test_released_minilm(mix, tmp_path):
    model = snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=["*.json", "model.safetensors"])
    record = np.load(DATA / "minilm.npz")
    with Server(quantize(model, tmp_path / "out.gguf", mix) if mix else model) as server:
        cosines = (embed(server, record["texts"].tolist()) * record["vectors"]).sum(axis=1)
    # An error of e turns a unit vector by e, and Q8_0 rounds the weights as well as the activations.
    assert cosines.min() > (1 - 2 * (GROWTH * INT8_ERROR) ** 2 / 2 if mix == "Q8_0" else 0.9995)
