"""/v1/embeddings against transformers. tests/oracle/record_embeddings.py made the data."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from gpu import with_gpu
from links import environment
from model_files import GgufCopy, Value, copy_folder, editing_json
from paths import DATA, HERON, MINI
from serving import CHAT, COMPLETIONS, Server, error_of, hang_up, user
from test_bad_models import assert_refused
from test_logits import F16_ERROR, GROWTH, SAME_ARITHMETIC

ROUTE = "/v1/embeddings"
FOLDER, GGUF = DATA / "embedding/model", DATA / "embedding/model.gguf"
HYBRID = MINI
CASES = json.loads((DATA / "embedding/vectors.json").read_text())
TEXTS = [case["text"] for case in CASES]
CONTEXT = 640  # more than one step holds


def serve(model, *flags, **options):
    return Server(model, "-c", str(CONTEXT), "-t", "2", *flags, **options)


@pytest.fixture(scope="module")
def server():
    with serve(FOLDER) as running:
        yield running


def embed(server, inputs, **fields):
    data = server.post(ROUTE, {"input": inputs, **fields})["data"]
    assert [(item["object"], item["index"]) for item in data] == [("embedding", index) for index in range(len(data))]
    return np.array([item["embedding"] for item in data], np.float32)


def assert_as_recorded(vectors, pooling, bound=SAME_ARITHMETIC, dimensions=None):
    expected = np.array([case[pooling][:dimensions] for case in CASES])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert vectors.shape == expected.shape
    assert np.linalg.norm(vectors - expected, axis=1).max() < bound


def with_pooling(tmp_path, modes):
    folder = copy_folder(FOLDER, tmp_path / "model")
    (folder / "1_Pooling/config.json").write_text(json.dumps(modes))
    return folder


def gguf_with_pooling(tmp_path, number):
    model = GgufCopy(GGUF)
    model.keys["qwen3.pooling_type"] = (number, Value.UINT32)
    return model.write(tmp_path / "model.gguf")


def random_inputs(lengths):
    """They share a prefix, which is cached."""
    random = np.random.default_rng(0)
    prefix = random.integers(300, size=100).tolist()
    return [(prefix + random.integers(300, size=length).tolist())[:length] for length in lengths]


# Values.


@pytest.mark.parametrize(
    ("model", "flags", "pooling"),
    [
        (lambda tmp: FOLDER, [], "last"),
        (lambda tmp: GGUF, [], "last"),
        (
            lambda tmp: with_pooling(tmp, {"pooling_mode_mean_tokens": True, "pooling_mode_lasttoken": False}),
            [],
            "mean",
        ),
        (lambda tmp: with_pooling(tmp, {"pooling_mode": "mean"}), [], "mean"),
        (lambda tmp: with_pooling(tmp, {"pooling_mode": ["lasttoken"]}), [], "last"),
        (lambda tmp: gguf_with_pooling(tmp, 1), [], "mean"),
        (lambda tmp: gguf_with_pooling(tmp, 2), ["--pooling", "mean"], "mean"),
    ],
)
def test_vectors_are_those_of_transformers(tmp_path, model, flags, pooling):
    with serve(model(tmp_path), *flags) as server:
        assert_as_recorded(embed(server, TEXTS), pooling)
        assert_as_recorded(embed(server, TEXTS, dimensions=20), pooling, dimensions=20)


@pytest.mark.parametrize(
    ("cards", "flags", "pooling"),
    [("amd", "", "last"), ("nvidia", "-ngl 1", "mean"), ("gfx1201 gfx1201", "-ts 1,1", "last")],
)
def test_on_gpus(cards, flags, pooling):
    with serve(GGUF, "--pooling", pooling, *flags.split(), env=with_gpu(cards)) as server:
        assert "layers on the GPU" in "".join(server.log)
        vectors = embed(server, TEXTS)
        assert_as_recorded(vectors, pooling, GROWTH * F16_ERROR)
        assert np.array_equal(embed(server, TEXTS[1]), vectors[1:2])


def test_the_flag_overrides_a_pooling_that_cannot_be_read(tmp_path):
    folder = with_pooling(tmp_path, {"pooling_mode": "weightedmean"})
    with serve(folder, "--pooling", "last") as server:
        assert_as_recorded(embed(server, TEXTS), "last")


@pytest.mark.parametrize(("mode", "pooling"), [("lasttoken", "last"), ("mean", "mean")])
def test_quantize_carries_the_pooling_and_the_closing_token(tmp_path, mode, pooling):
    output = tmp_path / "out.gguf"
    subprocess.run([HERON, "quantize", with_pooling(tmp_path, {"pooling_mode": mode}), output, "F32"], check=True)
    keys, converters = GgufCopy(output).keys, GgufCopy(GGUF).keys
    assert keys["qwen3.pooling_type"] == ({"last": 3, "mean": 1}[pooling], converters["qwen3.pooling_type"][1])
    for key in ("tokenizer.ggml.eos_token_id", "tokenizer.ggml.add_eos_token"):
        assert keys[key] == converters[key]
    with serve(output) as server:
        assert_as_recorded(embed(server, TEXTS), pooling)


@pytest.mark.parametrize("pooling", ["last", "mean"])
@pytest.mark.parametrize("model", [GGUF, DATA / "tiny/qwen35/model.gguf"], ids=["attention", "hybrid"])
def test_the_bits_are_the_same_however_batched_or_cached(model, pooling):
    inputs = random_inputs([1, 2, 31, 32, 33, 100, 101, 101, 257, 513, CONTEXT, 150, 7])
    with serve(model, "--pooling", pooling, "-np", "1") as server:
        alone = []
        for tokens in inputs:
            assert server.request("POST", "/flush_cache").status == 200
            alone.append(embed(server, tokens)[0])
    with serve(model, "--pooling", pooling, "-np", "5") as server:
        assert np.array_equal(embed(server, inputs), alone)
        assert np.array_equal(embed(server, inputs[::-1])[::-1], alone)
        with ThreadPoolExecutor(4) as clients:
            assert np.array_equal(list(clients.map(lambda tokens: embed(server, tokens)[0], inputs)), alone)
        assert (server.metrics()["heron_cached_tokens_total"] > 0) == (pooling == "last")


def test_the_inputs_of_a_request_share_steps(server):
    """There are many, since the engine may get through a hundred of the first before the others reach it."""
    before, inputs = server.metrics()["heron_steps_total"], np.random.default_rng(3).integers(300, size=(1024, 24))
    assert len(np.unique(embed(server, inputs.tolist()), axis=0)) == len(inputs)
    assert server.metrics()["heron_steps_total"] - before < len(inputs) / 2


def test_a_chat_model_with_a_pooling_replies_and_embeds_in_the_same_steps():
    story, inputs = {"prompt": "1, 2, 3", "temperature": 0, "max_tokens": 60}, random_inputs(range(1, 40))
    with serve(HYBRID, "--pooling", "mean", "--spec-type", "draft-mtp") as server, ThreadPoolExecutor(1) as other:
        reply, vectors = server.post(COMPLETIONS, story)["choices"], embed(server, inputs)
        meanwhile = other.submit(server.post, COMPLETIONS, story)
        assert np.array_equal(embed(server, inputs), vectors)
        assert meanwhile.result()["choices"] == reply


# The wire.


def test_the_official_client_gets_the_same_vectors_as_floats_and_as_base64(server):
    floats = server.client.embeddings.create(model="any", input=TEXTS, encoding_format="float")
    vectors = np.array([item.embedding for item in floats.data], np.float32)
    assert_as_recorded(vectors, "last")
    count = sum(len(case["tokens"]) for case in CASES)
    assert (floats.object, floats.model) == ("list", "model")
    assert (floats.usage.prompt_tokens, floats.usage.total_tokens) == (count, count)

    decoded = server.client.embeddings.create(model="any", input=TEXTS)  # which asks for base64
    assert np.array_equal([item.embedding for item in decoded.data], vectors)
    encoded = server.post(ROUTE, {"input": ["red fox", "blue whale"], "encoding_format": "base64"})["data"]
    assert [base64.b64decode(item["embedding"], validate=True) for item in encoded] == [*map(bytes, vectors[:2])]


def test_every_shape_of_input(server):
    vectors, tokens = embed(server, TEXTS), [case["tokens"] for case in CASES]
    assert np.array_equal(embed(server, TEXTS[0]), vectors[:1])
    assert np.array_equal(embed(server, tokens[0]), vectors[:1])
    assert np.array_equal(embed(server, tokens), vectors)
    assert np.array_equal(embed(server, [tokens[0], TEXTS[1]], user="me", dimensions=None), vectors[:2])
    assert server.post("/embeddings", {"input": TEXTS}) == server.post(ROUTE, {"input": TEXTS})
    assert len(embed(server, ["a"] * 2048, dimensions=1)) == 2048


def test_an_input_may_fill_the_context_and_is_never_cut(server):
    full = [7] * CONTEXT
    first, last, same = embed(server, [[8, *full[1:]], [*full[1:], 8], full])
    assert not np.array_equal(first, same) and not np.array_equal(last, same)
    server.await_metric("heron_requests_running", 0)  # a step is counted only after its replies have gone out
    steps = server.metrics()["heron_steps_total"]
    with pytest.raises(openai.BadRequestError, match=f"input 1 has {CONTEXT + 1} tokens") as refusal:
        server.client.embeddings.create(model="any", input=[[7], [*full, 7]])
    assert refusal.value.code == "context_length_exceeded"
    assert server.metrics()["heron_steps_total"] == steps


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "input is required"),
        ({"input": 1.5}, "input must be"),
        ({"input": []}, "input must hold from 1 to 2048 inputs, not 0"),
        ({"input": ["a"] * 2049}, "not 2049"),
        ({"input": ["a", None]}, "input[1] is required"),
        ({"input": [[1], []]}, "input 1 is empty"),
        ({"input": [[1, 320]]}, "input[0][1] must be"),
        ({"input": "a", "dimensions": 0}, "dimensions must be"),
        ({"input": "a", "dimensions": 65}, "dimensions is 65, but the model's vectors have only 64"),
        ({"input": "a", "encoding_format": "int8"}, 'encoding_format must be "float" or "base64"'),
        ({"input": "a", "embd_normalize": -1}, "embd_normalize is not supported"),
    ],
)
def test_refused_requests(server, body, cause):
    assert cause in error_of(server.request("POST", ROUTE, body), 400)["message"]


def test_too_many_dimensions_are_named_as_the_parameter(server):
    assert error_of(server.request("POST", ROUTE, {"input": "a", "dimensions": 65}), 400)["param"] == "dimensions"


def test_a_long_request_is_overtaken_and_ends_when_its_client_leaves():
    with serve(GGUF, "--pooling", "mean", "-np", "2") as server:
        connection = server.send("POST", ROUTE, {"input": ["x" * (CONTEXT - 1)] * 2048})
        server.await_metric("heron_requests_running", 2)
        assert_as_recorded(embed(server, TEXTS), "mean")
        hang_up(connection)
        server.await_log(f"{ROUTE} 499")
        assert server.metrics()["heron_computed_tokens_total"] < 1024 * CONTEXT


def test_llama_servers_flags_and_routes(programs):
    flags = ["-m", GGUF, "--embedding", "-ub", "8", "-c", "1024"]
    with Server(*flags, program=programs["llama-server"], env=environment(LLAMA_ARG_POOLING="mean")) as server:
        vectors = embed(server, TEXTS)
        assert_as_recorded(vectors, "mean")
        for route in ("/embedding", "/embeddings"):
            listed = server.post(route, {"content": TEXTS})
            assert [item["index"] for item in listed] == list(range(len(TEXTS)))
            assert np.array_equal(np.array([item["embedding"] for item in listed], np.float32), vectors[:, None])


# Models of the wrong kind.


def test_an_embedding_model_says_that_it_cannot_chat(server):
    cause = "model is an embedding model: it gives vectors, and cannot chat or write text"
    for route, body in [(CHAT, {"messages": [user("Hi")]}), (COMPLETIONS, {"prompt": "Hi", "stream": True})]:
        assert error_of(server.request("POST", route, body), 400)["message"] == cause
    run = subprocess.run([HERON, "run", GGUF, "Hi"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (1, "", f"heron: {cause}\n")
    assert "64 dimensions, pooling last; it writes no text" in subprocess.check_output([HERON, "info", GGUF], text=True)


def test_a_chat_model_says_that_it_cannot_embed():
    with serve(HYBRID, "--embeddings") as server:
        assert "needs --pooling" in "".join(server.log)
        assert "gives no embeddings" in error_of(server.request("POST", ROUTE, {"input": "a"}), 400)["message"]


def test_damaged_weights_give_an_error_and_no_vector(tmp_path):
    model = GgufCopy(GGUF)
    table, kind = model.tensors["token_embd.weight"]
    model.tensors["output.weight"] = (table.copy(), kind)
    table[9] = np.nan
    with serve(model.write(tmp_path / "model.gguf")) as server:
        assert "not finite" in error_of(server.request("POST", ROUTE, {"input": [[1], [9, 1]]}), 500)["message"]
        assert np.isfinite(embed(server, [1, 2])).all()


@pytest.mark.parametrize(
    ("modes", "cause"),
    [
        ({"pooling_mode_cls_token": True}, "pooling by the first token (cls) is not supported"),
        ({"pooling_mode_max_tokens": True}, "pooling mode 'max_tokens' is not supported"),
        ({"pooling_mode": ["mean", "lasttoken"]}, "several pooling modes"),
        ({"pooling_mode_lasttoken": False}, "1_Pooling/config.json: no pooling mode is set"),
    ],
)
def test_refused_poolings(tmp_path, modes, cause):
    assert_refused(with_pooling(tmp_path, modes), cause)


def test_projections_and_rerankers_are_refused(tmp_path):
    folder = copy_folder(FOLDER, tmp_path / "model")
    with editing_json(folder / "modules.json") as modules:
        modules.append({"path": "3_Dense", "type": "sentence_transformers.models.Dense"})
    assert_refused(folder, "modules.json lists 'sentence_transformers.models.Dense'")
    assert_refused(gguf_with_pooling(tmp_path, 4), "rerankers are not supported")
