"""llama-server's routes and conventions, checked against what transformers gave for the trained miniature."""

import json

import pytest
from gguf import GGUFReader
from paths import MINI, real_templates
from serving import CHAT, COMPLETIONS, ENDLESS, HELLO, RAW_HELLO, Server, events_of, hang_up, joined, start_stream, user
from tokenizers import Tokenizer

CONTEXT = 512
GREEDY = {"prompt": RAW_HELLO, "temperature": 0}


@pytest.fixture(scope="module")
def server(programs, mini_gguf):
    """A drafter that is named always drafts, however long that takes."""
    flags = "-m", mini_gguf, "-c", str(CONTEXT), "-t", "1", "--metrics", "--spec-type", "draft-mtp"
    with Server(*flags, program=programs["llama-server"]) as running:
        yield running


@pytest.fixture(scope="module")
def busy_server(programs, smollm):
    with Server("-m", smollm, "-np", "2", "-c", "16384", "-t", "1", program=programs["llama-server"]) as running:
        yield running


def llama_error(reply, status, kind):
    assert reply.status == status, reply.body
    error = json.loads(reply.body)["error"]
    assert (error.pop("code"), error.pop("type")) == (status, kind)
    return error


def stream_completion(server, body):
    """It has no end mark."""
    reply = server.request("POST", "/completion", {**body, "stream": True})
    assert reply.status == 200, reply.body
    return [json.loads(event) for event in events_of(reply.body)]


@pytest.mark.parametrize("path", ["/completion", "/completions"])
def test_a_completion(server, cases, mini_gguf, path):
    case = cases["greet"]
    reply = server.post(path, {**GREEDY, "return_tokens": True, "n_probs": 3, "seed": 9, "logit_bias": [[5, False]]})
    prompt, drawn = len(case["prompt_tokens"]), len(case["tokens"])
    expected = {
        "index": 0,
        "content": case["content"],
        "tokens": case["tokens"],
        "id_slot": 0,
        "stop": True,
        "model": str(mini_gguf),
        "prompt": RAW_HELLO,
        "has_new_line": False,
        "truncated": False,
        "stop_type": "eos",
        "stopping_word": "",
        "tokens_predicted": drawn,
        "tokens_evaluated": prompt,
        "tokens_cached": prompt + drawn - 1,
    }
    settings, timings, scored = map(reply.pop, ["generation_settings", "timings", "completion_probabilities"])
    assert reply == expected
    assert (timings["cache_n"] + timings["prompt_n"], timings["predicted_n"]) == (prompt, drawn)
    assert (settings["seed"], settings["temperature"], settings["logit_bias"]) == (9, 0, [{"token": 5, "bias": None}])
    assert [entry["id"] for entry in scored] == case["tokens"]
    assert "".join(entry["token"] for entry in scored) == case["content"]
    assert [entry["logprob"] for entry in scored] == pytest.approx(case["logprobs"], abs=1e-3)
    assert [entry["id"] for entry in scored[0]["top_logprobs"]][:2] == [*map(int, case["first_logits"])][:2]


def test_a_stream_has_an_event_for_each_token(server, cases):
    case = cases["count-thinking"]
    *events, end = stream_completion(server, {"prompt": case["prompt_tokens"], "temperature": 0})
    assert [event["tokens"] for event in events] == [[token] for token in case["tokens"]]
    assert [event["tokens_predicted"] for event in events] == list(range(1, len(events) + 1))
    assert "".join(event["content"] for event in events) == case["text"].removesuffix("<|im_end|>")
    assert not any(event["stop"] for event in events)
    assert (end["stop"], end["content"], end["tokens"], end["has_new_line"]) == (True, "", [], True)
    assert end["timings"]["draft_n_accepted"] > 0


@pytest.mark.parametrize(
    ("change", "content", "stop_type", "word"),
    [
        ({"stop": ["zz", "can I"]}, "Hello! How ", "word", "can I"),
        ({"n_predict": 2}, "Hello!", "limit", ""),
        ({"n_predict": 3, "max_tokens": 1, "stop": " How are"}, "Hello! How", "limit", ""),
        ({"n_predict": 0}, "", "limit", ""),
    ],
)
def test_how_a_completion_ends(server, change, content, stop_type, word):
    whole, events = server.post("/completion", GREEDY | change), stream_completion(server, GREEDY | change)
    assert whole["content"] == "".join(event["content"] for event in events) == content
    for end in whole, events[-1]:
        assert (end["stop_type"], end["stopping_word"], end["truncated"], end["tokens"]) == (stop_type, word, False, [])


def test_a_full_context_truncates_and_an_overflow_is_refused(server):
    reply = server.post("/completion", {"prompt": [5] * (CONTEXT - 3), "ignore_eos": True})
    assert (reply["truncated"], reply["stop_type"], reply["tokens_predicted"]) == (True, "limit", 3)
    error = llama_error(server.request("POST", "/completion", {"prompt": [5] * 600}), 400, "exceed_context_size_error")
    assert (error["n_prompt_tokens"], error["n_ctx"]) == (600, CONTEXT)


def test_a_prompt_may_mix_text_and_tokens(server, cases):
    tokens = cases["greet"]["prompt_tokens"]
    reply = server.post("/completion", GREEDY | {"prompt": [*tokens[:3], "Hello", *tokens[4:]]})
    assert (reply["content"], reply["prompt"]) == (cases["greet"]["content"], RAW_HELLO)


def test_an_array_holds_separate_prompts(server, cases):
    both = [cases["greet"], cases["capital"]]
    body, contents = GREEDY | {"prompt": [RAW_HELLO, both[1]["prompt_tokens"]]}, [case["content"] for case in both]
    assert [(reply["index"], reply["content"]) for reply in server.post("/completion", body)] == [*enumerate(contents)]
    assert [event["index"] for event in stream_completion(server, body) if event["stop"]] == [0, 1]

    whole = server.post(COMPLETIONS, body)
    assert [(choice["index"], choice["text"]) for choice in whole["choices"]] == [*enumerate(contents)]
    *chunks, last = server.stream(COMPLETIONS, body | {"stream_options": {"include_usage": True}})
    choices = [chunk["choices"][0] for chunk in chunks]
    assert ["".join(choice["text"] for choice in choices if choice["index"] == i) for i in (0, 1)] == contents
    for usage in whole["usage"], last["usage"], server.stream(COMPLETIONS, body)[-1]["usage"]:
        assert usage["prompt_tokens"] == sum(len(case["prompt_tokens"]) for case in both)
        assert usage["completion_tokens"] == sum(len(case["tokens"]) for case in both)


def test_a_later_prompt_that_is_refused_fails_the_request(server):
    body = GREEDY | {"prompt": [RAW_HELLO, [5] * 600]}
    llama_error(server.request("POST", "/completion", body), 400, "exceed_context_size_error")
    assert stream_completion(server, body)[-1]["error"]["type"] == "exceed_context_size_error"


def test_cache_prompt(server):
    body = {"prompt": "one two " * 50, "n_predict": 8, "seed": 1, "n_probs": 1, "ignore_eos": True}
    first, cached, afresh = (server.post("/completion", body | {"cache_prompt": use}) for use in (True, True, False))
    assert cached["timings"]["cache_n"] == cached["tokens_evaluated"] - 1
    assert afresh["timings"]["cache_n"] == 0
    assert first["completion_probabilities"] == cached["completion_probabilities"] == afresh["completion_probabilities"]


def test_its_defaults_and_its_own_fields(server, busy_server):
    def settings(**fields):
        return server.post("/completion", {"prompt": "a", "n_predict": 1, **fields})["generation_settings"]

    usual = server.get("/props")["default_generation_settings"]["params"]
    expected = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1, "repeat_last_n": 64}
    assert expected.items() <= busy_server.get("/props")["default_generation_settings"]["params"].items()
    expected |= {"temperature": 0.6, "top_k": 20}  # the miniature's own
    assert expected.items() <= usual.items() and expected.items() <= settings().items()
    assert usual["n_predict"] == -1
    assert settings(seed=usual["seed"])["seed"] != settings(seed=usual["seed"])["seed"]
    assert server.post("/completion", usual | GREEDY)["stop_type"] == "eos"  # as clients send them back
    assert settings(repeat_penalty=1.5, repetition_penalty=1.25)["repeat_penalty"] == 1.5
    fewer = settings(samplers=["dry", "top_p"], repeat_penalty=1.5)
    assert [fewer[key] for key in expected] == [1, 0, 0.95, 0, 1, 64]


@pytest.mark.parametrize(
    "change",
    [
        {"mirostat": 2},
        {"typical_p": 0.9},
        {"dry_multiplier": 0.8},
        {"top_n_sigma": 1},
        {"grammar": "root ::= [a]"},
        {"lora": [{"id": 0, "scale": 1}]},
        {"samplers": ["temperature", "infill"]},
        {"n_cmpl": 2},
        {"prompt": {"prompt_string": "a"}},
    ],
)
def test_what_would_change_the_result_is_refused_by_name(server, change):
    for path in "/completion", COMPLETIONS:
        error = llama_error(server.request("POST", path, GREEDY | change), 400, "invalid_request_error")
        assert error["message"].split()[0] in change


def test_chat(server, cases):
    case = cases["capital-thinking"]
    body = {"messages": case["messages"], "temperature": 0}
    reply = server.post("/chat/completions", body)
    assert reply["system_fingerprint"] == server.get("/props")["build_info"]
    assert reply["choices"][0]["message"]["reasoning_content"] == case["reasoning"]
    inline = server.post(CHAT, body | {"reasoning_format": "none"})["choices"][0]["message"]
    assert inline == {"role": "assistant", "content": "<think>\n" + case["text"].removesuffix("<|im_end|>")}
    legacy = body | {"reasoning_format": "deepseek-legacy"}
    assert server.post(CHAT, legacy)["choices"] == reply["choices"]
    assert joined(server.stream(CHAT, legacy), "content") == inline["content"]
    direct = server.post(CHAT, body | {"reasoning_effort": "none"})["choices"][0]["message"]
    assert direct == {"role": "assistant", "content": case["content"]}
    assert server.post(CHAT, body | {"n_predict": 2})["usage"]["completion_tokens"] == 2

    begun = HELLO | {"messages": [user("Hello"), {"role": "assistant", "content": "Hello! How"}]}
    assert server.post(CHAT, begun)["choices"][0]["message"]["content"] == " can I help?"
    assert server.post("/apply-template", begun | {"continue_final_message": False})["prompt"].count("assistant") == 2


def test_the_template_gives_the_prompt_that_transformers_does(server, mini_cases):
    for case in mini_cases:
        body = {key: case[key] for key in ("messages", "tools")}
        body["chat_template_kwargs"] = {"enable_thinking": case["enable_thinking"]}
        prompt = server.post("/apply-template", body)["prompt"]
        assert server.post("/tokenize", {"content": prompt}) == {"tokens": case["prompt_tokens"]}
        assert server.post("/detokenize", {"tokens": case["prompt_tokens"]}) == {"content": prompt}
    closed = HELLO | {"add_generation_prompt": False}
    assert server.post("/apply-template", closed) == {"prompt": "<|im_start|>user\nHello<|im_end|>\n"}
    assert server.request("POST", CHAT, closed).status == 400


def test_tokenizing_agrees_with_the_tokenizers_library(busy_server, smollm):
    oracle, text = Tokenizer.from_file(str(smollm / "tokenizer.json")), 'Hi <|im_end|> "\0\\ 🦩'
    ids = oracle.encode(text).ids
    assert busy_server.post("/tokenize", {"content": text})["tokens"] == ids
    pieces = busy_server.post("/tokenize", {"content": text, "with_pieces": True})["tokens"]
    assert [piece["id"] for piece in pieces] == ids
    spelled = [piece["piece"] for piece in pieces]
    assert isinstance(spelled[-1], list)
    assert b"".join(bytes(piece) if isinstance(piece, list) else piece.encode() for piece in spelled) == text.encode()
    for kept in ids, ids[:-1], []:
        decoded = oracle.decode(kept, skip_special_tokens=False)
        assert busy_server.post("/detokenize", {"tokens": kept}) == {"content": decoded}
    oracle.encode_special_tokens = True
    plain = busy_server.post("/tokenize", {"content": text, "parse_special": False})["tokens"]
    assert plain == oracle.encode(text).ids != ids


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/tokenize", {"text": "a"}, "content is required"),
        ("/detokenize", {"tokens": [1, 10**6]}, "tokens[1] must be"),
        ("/detokenize", {"tokens": ["a"]}, "tokens[0] must be"),
        ("/completion", {"prompt": [-1]}, "prompt[0] must be"),
        ("/completion", {"prompt": []}, "empty"),
        ("/apply-template", {"messages": []}, "at least one message"),
    ],
)
def test_bad_input_is_explained(server, path, body, cause):
    assert cause in llama_error(server.request("POST", path, body), 400, "invalid_request_error")["message"]


def test_props_and_models_describe_the_file(server, mini_gguf):
    file = GGUFReader(MINI)
    props, listing = server.get("/props"), server.get("/models")
    assert props["chat_template"] == (real_templates() / "qwen3_5_think.jinja").read_text()
    assert (props["model_path"], props["model_alias"]) == (str(mini_gguf), str(mini_gguf))
    assert (props["total_slots"], props["default_generation_settings"]["n_ctx"]) == (4, CONTEXT)
    assert props["eos_token"] == "<|im_end|>"
    assert listing == server.get("/v1/models")
    (model,) = listing["data"]
    assert model["id"] == listing["models"][0]["name"] == str(mini_gguf)
    assert model == server.get(f"/v1/models/{mini_gguf}")
    assert model["meta"]["n_vocab"] == len(file.fields["tokenizer.ggml.tokens"].data)
    assert model["meta"]["vocab_type"] == 2  # BPE
    assert model["meta"]["n_embd"] == file.fields["qwen35.embedding_length"].contents()
    assert model["meta"]["n_ctx_train"] == file.fields["qwen35.context_length"].contents()


def test_the_abilities_of_two_templates(server, busy_server):
    def abilities(running):
        return {
            name.removeprefix("supports_") for name, has in running.get("/props")["chat_template_caps"].items() if has
        }

    plain = {"string_content", "system_role"}
    assert abilities(busy_server) == plain
    assert abilities(server) == plain | {"tools", "tool_calls", "parallel_tool_calls", "object_arguments"}


def test_a_template_that_takes_levels_of_effort(programs, mini_gguf):
    source = (
        "{% if reasoning_effort not in ['low', 'xhigh'] %}{{ raise_exception('no') }}{% endif %}{{ reasoning_effort }}"
    )
    with Server("-m", mini_gguf, "-t", "1", "--chat-template", source, program=programs["llama-server"]) as server:
        props = server.get("/props")
        assert props["chat_template"] == source
        assert props["chat_template_caps"]["reasoning_effort_levels"] == ["low", "xhigh"]
        assert "high" in props["chat_template_caps"]["reasoning_effort_rejected"]
        body = {"messages": [user("a")], "reasoning_effort": "low"}
        assert server.post("/apply-template", body) == {"prompt": "low"}
        overruled = body | {"chat_template_kwargs": {"reasoning_effort": "xhigh"}}
        assert server.post("/apply-template", overruled) == {"prompt": "xhigh"}


def test_slots_show_the_running_requests(busy_server):
    idle = [{"id": seat, "n_ctx": 8192, "speculative": True, "is_processing": False} for seat in (0, 1)]
    assert busy_server.get("/slots?fail_on_no_slot=1") == idle
    streams = []
    for top_k in 7, 8:
        streams.append(start_stream(busy_server, ENDLESS | {"top_k": top_k, "stop": "a secret"}))
        assert streams[-1][1].readline() and streams[-1][1].readline() and streams[-1][1].readline()
    streams.append(start_stream(busy_server, ENDLESS))
    busy_server.await_metric("llamacpp:requests_deferred", 1)
    slots = busy_server.get("/slots")
    assert [slot["params"]["top_k"] for slot in slots if slot["is_processing"]] == [7, 8]
    assert "secret" not in json.dumps(slots)
    for slot in slots:
        (progress,) = slot["next_token"]
        assert 0 < progress["n_decoded"] == ENDLESS["max_tokens"] - progress["n_remain"]
        prompt = slot["n_prompt_tokens_cache"] + slot["n_prompt_tokens_processed"]
        assert prompt == slot["n_prompt_tokens"] - progress["n_decoded"] == 120
    llama_error(busy_server.request("GET", "/slots?fail_on_no_slot=1"), 503, "unavailable_error")
    assert busy_server.post("/tokenize", {"content": "1"})["tokens"]
    for connection, _ in streams:
        hang_up(connection)
    busy_server.await_metric("heron_requests_held", 0)
    assert busy_server.get("/slots") == idle


def test_its_metrics(server):
    before = server.metrics()
    timings = server.post("/completion", {**GREEDY, "cache_prompt": False})["timings"]
    drafts = "llamacpp:spec_decode_num_draft_tokens_total"
    server.await_metric(drafts, before[drafts] + timings["draft_n"])
    grown = {name.removeprefix("llamacpp:"): value - before.get(name, 0) for name, value in server.metrics().items()}
    assert (grown["prompt_tokens_total"], grown["tokens_predicted_total"]) == (13, 8)
    assert grown["prompt_seconds_total"] == pytest.approx(timings["prompt_ms"] / 1000, abs=1e-6)
    assert grown["tokens_predicted_seconds_total"] == pytest.approx(timings["predicted_ms"] / 1000, abs=1e-6)
    assert 0 < grown["spec_decode_num_drafts_total"] < grown["n_decode_total"]


def test_keys_and_what_is_turned_off(programs, mini_gguf):
    flags = "-m", mini_gguf, "-c", "256", "-t", "1", "--api-key", "k", "--no-slots"
    with Server(*flags, program=programs["llama-server"]) as server:
        assert server.get("/health") == server.get("/v1/health") == {"status": "ok"}
        for path in "/v1/models", "/props", "/slots", "/v1/stats", "/health_generate":
            llama_error(server.request("GET", path), 401, "authentication_error")
        key = {"headers": {"X-Api-Key": "k"}}
        assert server.request("POST", CHAT, HELLO, **key).status == 200
        llama_error(server.request("GET", "/slots", **key), 501, "not_supported_error")
        llama_error(server.request("POST", "/slots/0?action=save", {}, **key), 501, "not_supported_error")
        llama_error(server.request("GET", "/nowhere", **key), 404, "not_found_error")
