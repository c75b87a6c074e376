"""crane-serve's routes and conventions, started as its compose file starts it."""

import json
import subprocess

import pytest
from serving import CHAT, COMPLETIONS, ENDLESS, HELLO, PATIENCE, Server, events_of, has_ipv6, start_stream, user
from tokenizers import Tokenizer

SMALL = ("--max-seq-len", "4096", "-t", "1")
STORY = "Once upon a time"


@pytest.fixture(scope="module")
def composed(programs, smollm):
    with Server("--model-path", smollm, "--host", "[::]", program=programs["crane-serve"]) as running:
        yield running


@pytest.fixture(scope="module")
def server(programs, mini_gguf):
    with Server("-m", mini_gguf, "--model-name", "my/mini é", *SMALL, program=programs["crane-serve"]) as running:
        yield running


def crane_error(reply, status):
    assert reply.status == status, reply.body
    error = json.loads(reply.body)["error"]
    assert (set(error), error["type"]) == ({"message", "type", "code"}, "invalid_request_error")
    return error


def cached_tokens(server, prompt):
    reply = server.post(COMPLETIONS, {"prompt": prompt, "max_tokens": 1})
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_the_compose_line_serves_both_families(composed, smollm):
    for host in ["127.0.0.1", "::1"][: 1 + has_ipv6()]:
        assert json.loads(composed.request("GET", "/health", host=host).body) == {"status": "ok"}
    assert composed.get("/health_generate") == {"status": "ok"}
    (model,) = composed.get("/v1/models")["data"]
    assert model["owned_by"] == "crane"
    question = {"messages": [user("What is the capital of France?")], "temperature": 0, "max_tokens": 12}
    assert "Paris" in composed.post(CHAT, {"model": model["id"], **question})["choices"][0]["message"]["content"]

    about, info = composed.get("/model_info"), composed.get("/server_info")
    assert about.pop("device").startswith("CPU")
    assert about == {"model_path": str(smollm), "model_type": "llama", "is_generation": True, "dtype": "BF16"}
    version = subprocess.run([composed.process.args[0], "--version"], capture_output=True, text=True, timeout=PATIENCE)
    assert info.pop("version") == version.stdout.split()[1]
    assert info.pop("stats").keys() == composed.get("/v1/stats").keys()
    assert info == {
        "model_path": str(smollm),
        "model_type": "llama",
        "served_model_name": model["id"],
        "host": "[::]",
        "port": composed.port,
        "max_concurrent": 16,
        "decode_tokens_per_seq": 1,
        "max_seq_len": 8192,
        "gpu_memory_limit": "unlimited",
    }


@pytest.mark.parametrize("prefix", ["", "/v1"])
def test_tokenizing_agrees_with_the_tokenizers_library(composed, smollm, prefix):
    oracle, text = Tokenizer.from_file(str(smollm / "tokenizer.json")), "Hi <|im_end|> 🦩"
    ids = oracle.encode(text).ids
    assert composed.post(f"{prefix}/tokenize", {"text": text}) == {"tokens": ids, "count": len(ids)}
    assert composed.post(f"{prefix}/detokenize", {"tokens": ids}) == {"text": oracle.decode(ids)} != {"text": text}
    assert "text or messages" in crane_error(composed.request("POST", f"{prefix}/tokenize", {}), 400)["message"]


def test_tokenizing_messages(server, cases):
    case = cases["capital-thinking"]
    assert server.post("/tokenize", {"messages": case["messages"]})["tokens"] == case["prompt_tokens"]


def test_generate(server, cases):
    case = cases["count"]
    body = {"input_ids": case["prompt_tokens"], "sampling_params": {"temperature": 0}, "rid": 'my "id"'}
    counts = {"prompt_tokens": len(case["prompt_tokens"]), "completion_tokens": len(case["tokens"])}
    meta = {"id": 'my "id"', **counts, "finish_reason": "stop"}
    assert server.post("/generate", body) == {"text": case["content"], "meta_info": meta}
    *deltas, end = server.stream("/generate", body)
    assert end == {"text": "", "meta_info": meta}
    assert [list(delta) for delta in deltas] == [["text"]] * (len(case["tokens"]) - 1)
    assert "".join(delta["text"] for delta in deltas) == case["content"]


def test_stop_and_seed_take_effect(server):
    def generate(**params):
        return server.post("/generate", {"text": STORY, "sampling_params": {"temperature": 5, **params}})

    first, again, other = (generate(seed=seed, ignore_eos=True) for seed in (1, 1, 2))
    assert first["text"] == again["text"] != other["text"]
    assert first["meta_info"]["id"].startswith("gen-") and first["meta_info"]["id"] != again["meta_info"]["id"]
    stop = first["text"][40:44]
    assert generate(seed=1, ignore_eos=True, stop=stop)["text"] == first["text"].split(stop)[0]


def test_its_defaults(server):
    wild = {"seed": 3, "ignore_eos": True, "temperature": 4}
    bare = server.post(COMPLETIONS, {"prompt": STORY, **wild})
    assert bare["usage"]["completion_tokens"] == 512
    spelled = {"top_k": 40, "top_p": 0.95, "min_p": 0, "repetition_penalty": 1.05, "max_tokens": 512}
    assert server.post(COMPLETIONS, {"prompt": STORY, **wild, **spelled})["choices"] == bare["choices"]
    unpenalised = server.post(COMPLETIONS, {"prompt": STORY, **wild, "repetition_penalty": 1})
    assert unpenalised["choices"] != bare["choices"]

    generated = server.post("/generate", {"text": STORY, "sampling_params": wild})
    spelled |= {"top_k": 20, "repetition_penalty": 1, "max_tokens": 128}
    assert generated["text"] == server.post(COMPLETIONS, {"prompt": STORY, **wild, **spelled})["choices"][0]["text"]
    assert generated["meta_info"]["finish_reason"] == "length"


def test_an_array_of_strings_is_one_prompt(server):
    settings = {"temperature": 0, "max_tokens": 5}
    joined, whole = (server.post(COMPLETIONS, {"prompt": prompt, **settings}) for prompt in (["Hel", "lo"], "Hello"))
    assert joined["choices"] == whole["choices"]
    assert joined["usage"]["prompt_tokens"] == 1


def test_errors(server):
    for body, field in [
        ({}, "text or input_ids"),
        ({"text": "a", "image_url": "data:,"}, "image_url"),
        ({"text": "a", "sampling_params": {"n": 2}}, "sampling_params.n"),
        ({"text": "a", "sampling_params": {"top_p": 2}}, "sampling_params.top_p"),
        ({"input_ids": [10**6]}, "input_ids[0]"),
    ]:
        error = crane_error(server.request("POST", "/generate", body), 400)
        assert error["message"].startswith(field + " ") and error["code"] is None
    overflow = crane_error(server.request("POST", "/generate", {"input_ids": [5] * 5000}), 400)
    assert overflow["code"] == "context_length_exceeded"
    assert server.request("POST", CHAT, {**HELLO, "unused": "x" * (3 << 20)}).status == 200


def test_a_model_by_its_id(server):
    assert [server.get("/v1/models/my/mini%20%C3%A9")] == server.get("/v1/models")["data"]
    assert "my/mini é" in crane_error(server.request("GET", "/v1/models/other"), 404)["message"]


def test_stats(server):
    before = server.get("/v1/stats")
    usage = server.post(CHAT, HELLO)["usage"]
    server.request("POST", "/generate", {"input_ids": [5] * 5000})
    server.post("/tokenize", {"text": "a"})
    after = server.get("/v1/stats")
    expected = {
        "total_requests": 2,
        "completed_requests": 1,
        "cancelled_requests": 0,
        "failed_requests": 1,
        "total_prompt_tokens": usage["prompt_tokens"],
        "total_completion_tokens": usage["completion_tokens"],
    }
    assert {name: after[name] - before[name] for name in expected} == expected
    assert all(isinstance(after[name], int) for name in [*expected, "active_sequences", "total_kv_swaps"])
    assert all(after[f"avg_{name}"] > 0 for name in ("decode_tokens_per_sec", "prefill_tokens_per_sec", "ttft_ms"))


def test_abort_ends_one_request_and_a_flush_spares_the_other(composed):
    endless = {"text": ENDLESS["prompt"], "sampling_params": {"temperature": 0, "ignore_eos": True}}
    endless["sampling_params"] |= {"max_new_tokens": 8000}
    connection, stream = start_stream(composed, ENDLESS | {"ignore_eos": True})
    first = json.loads(stream.readline().removeprefix(b"data: "))
    whole = composed.send("POST", "/generate", endless | {"rid": "mine"})
    composed.await_metric("heron_requests_running", 2)
    cancelled = composed.get("/v1/stats")["cancelled_requests"]

    assert not composed.post("/abort_request", {"rid": "min"})["success"]
    assert composed.post("/abort_request", {"rid": "mine"})["success"]
    assert json.load(whole.getresponse())["meta_info"]["finish_reason"] == "abort"
    assert composed.get("/flush_cache")["success"]
    assert composed.get("/v1/stats")["active_sequences"] == 1
    assert composed.metrics()["heron_cache_idle_tokens"] == 0

    assert composed.post("/abort_request", {"rid": first["id"]})["success"]
    *_, last, end = events_of(stream.read().removeprefix(b"\n"))
    assert (json.loads(last)["choices"][0]["finish_reason"], end) == ("abort", "[DONE]")
    assert composed.get("/v1/stats")["cancelled_requests"] == cancelled + 2
    assert "rid is required" in crane_error(composed.request("POST", "/abort_request", {}), 400)["message"]
    connection.close()
    whole.close()


def test_a_flush_empties_every_tier(programs, mini_gguf, tmp_path):
    flags = "-m", mini_gguf, "--max-seq-len", "512", "--max-concurrent", "1", "-t", "1", "--cache-dir", tmp_path
    prompts = [f"{i} " + "1234567" * 60 for i in range(8)]
    with Server(*flags, "--cache-ram", "1", program=programs["crane-serve"]) as server:
        assert [cached_tokens(server, prompt) for prompt in prompts] == [0] * len(prompts)
    with Server(*flags, "--cache-ram", "1", program=programs["crane-serve"]) as server:
        assert all(cached_tokens(server, prompt) > 400 for prompt in prompts)
        assert cached_tokens(server, "new " + prompts[0]) == cached_tokens(server, "also " + prompts[0]) == 0
        tiers = [f"heron_cache_{name}" for name in ("idle_tokens", "snapshots", "host_bytes", "disk_bytes")]
        server.await_metric("heron_requests_running", 0)
        assert all(server.metrics()[tier] > 0 for tier in tiers)
        assert server.post("/flush_cache", None)["success"]
        assert [server.metrics()[tier] for tier in tiers] == [0] * len(tiers)
        assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size > 1000]
        assert [cached_tokens(server, prompt) for prompt in prompts] == [0] * len(prompts)
        assert cached_tokens(server, prompts[-1]) > 400


def test_stats_need_no_key(programs, mini_gguf):
    with Server("-m", mini_gguf, *SMALL, "--api-key", "k", program=programs["crane-serve"]) as server:
        assert server.get("/v1/stats")["total_requests"] == 0
        for path in "/server_info", "/flush_cache", "/health_generate", "/v1/models":
            assert crane_error(server.request("GET", path), 401)["code"] is None
