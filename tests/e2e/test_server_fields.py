"""A field that changes a result is obeyed or refused by name, on every API, and a past never blocks a conversation."""

import json

import anthropic
import pytest
from apis import APIS, MESSAGES, RESPONSES, Messages, Responses, named_events
from paths import MINI_FOLDER
from serving import CHAT, COMPLETIONS, HELLO, RAW_HELLO, Server, error_of, joined, user
from templating import say
from test_prompts import text_of
from test_repairs import IMAGE_LINE, prompts  # noqa: F401

every_api = pytest.mark.parametrize("api", APIS, ids=repr)
CONTEXT = 1024


@pytest.fixture(scope="module")
def server(mini_gguf):
    with Server(mini_gguf, "-c", str(CONTEXT), "-t", "1", "--spec-type", "none") as running:
        yield running


@pytest.fixture(scope="module")
def llama(mini_gguf, programs):
    drafter = ("-md", MINI_FOLDER / "dflash-Q8_0.gguf", "--spec-type", "draft-dflash")
    with Server("-m", mini_gguf, "-c", "1024", "-t", "1", *drafter, program=programs["llama-server"]) as running:
        yield running


def refusal(server, path, body):
    reply = server.request("POST", path, body)
    assert reply.status == 400, reply.body
    return json.loads(reply.body)["error"]["message"]


def count_openings(server, api, **fields):
    """At this temperature, min_p keeps the model's sure greeting if it acts first, and many tokens if it acts later."""
    body = api.body(limit=1) | {"temperature": 10, "min_p": 0.1, "enable_thinking": False, **fields}
    return len({api.ask(server, body | {"seed": seed}, seed % 2).text for seed in range(12)})


@every_api
def test_the_name_and_the_request_choose_the_samplers_order(server, llama, api):
    assert count_openings(llama, api) == 1 < count_openings(server, api)
    for running in server, llama:
        assert count_openings(running, api, samplers=["min-p", "xtc", "Temp"]) == 1
        assert count_openings(running, api, samplers="kt") > 4
        assert count_openings(running, api, samplers=["temperature", "min_p"]) > 4
        assert count_openings(running, api, samplers=[], dry_multiplier=0.8) == 1


@pytest.mark.parametrize(
    ("name", "flag", "order"),
    [
        ("heron", "--samplers=dry;min_p;typ_p;temperature", ["min_p", "temperature"]),
        ("llama-server", "--sampler-seq=txm", ["temperature", "min_p"]),
    ],
)
def test_flags_choose_it_too(programs, mini_gguf, name, flag, order):
    with Server("-m", mini_gguf, "-c", "512", "-t", "1", flag, program=programs[name]) as running:
        assert running.get("/props")["default_generation_settings"]["params"]["samplers"] == order
        assert (count_openings(running, APIS[0]) == 1) == (order[0] == "min_p")


@pytest.mark.parametrize("order", ["ekpmt", "tpk", "kmet", "pte"])
def test_drafts_change_no_reply_in_any_order(server, llama, order):
    settings = {"temperature": 3, "top_p": 0.9999, "min_p": 0, "repeat_penalty": 1.2, "repeat_last_n": 8, "seed": 1}
    body = {"prompt": RAW_HELLO, "max_tokens": 24, "n": 4, "samplers": order, **settings}
    plain, drafted = (running.post(COMPLETIONS, body) for running in (server, llama))
    assert plain["choices"] == drafted["choices"] and drafted["timings"]["draft_n_accepted"] > 0


def test_llama_servers_presence_penalty_counts_the_prompts_end(server, llama):
    body = {"prompt": RAW_HELLO, "max_tokens": 1, "temperature": 0, "logprobs": 2}
    best, second = llama.post(COMPLETIONS, body)["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    prompt = llama.post("/tokenize", {"content": body["prompt"]})["tokens"]
    gap = best["logprob"] - second["logprob"]
    assert best["id"] in prompt and second["id"] not in prompt
    body |= {"logit_bias": {best["id"]: 61 - gap, second["id"]: 60}, "presence_penalty": 2}
    texts = [running.post(COMPLETIONS, body)["choices"][0]["text"] for running in (server, llama)]
    assert texts == [best["token"], second["token"]]


REFUSED = {
    "bad_words": (["Hello"], []),
    "allowed_token_ids": ([1], None),
    "min_tokens": (20, 0),
    "min_new_tokens": (20, 0),
    "prompt_logprobs": (0, None),
    "lora": ([{"id": 0, "scale": 1}], []),
    "lora_path": ("mine", ""),
    "dry_multiplier": (0.8, 0.0),
    "typical_p": (0.5, 1),
    "xtc_probability": (0.5, 0),
    "mirostat": (2, 0),
    "skip_special_tokens": (False, True),
    "add_special_tokens": (True, False),
    "truncate_prompt_tokens": (5, None),
    "use_beam_search": (True, False),
    "chat_template": ("{{ 1 }}", ""),
    "regex": ("a", ""),
    "grammar": ("root ::= [a]", ""),
    "image_data": ([{"data": "AAAA", "id": 1}], []),
    "images": (["AAAA"], []),
    "include_reasoning": (False, True),
    "return_logprob": (True, False),
    "no_repeat_ngram_size": (3, 0),
    "banned_strings": (["Hello"], []),
    "add_generation_prompt": (False, True),
    "samplers": (["temprature"], ["temperature"]),
}
ONLY_IN_CHAT = {"n": (2, 1), "top_logprobs": (3, 0), "n_probs": (3, 0), "include_stop_str_in_output": (True, False)}


@every_api
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_field_is_refused_unless_it_asks_for_nothing(server, api, stream):
    fields = REFUSED | ({} if api.path == CHAT else ONLY_IN_CHAT)
    fields |= {"instructions" if api.path == MESSAGES else "system": ("Be brief", "")}
    for name, (value, _) in fields.items():
        assert refusal(server, api.path, api.body() | {name: value, "stream": stream}).startswith(name + " ")
    harmless = {name: value for name, (_, value) in fields.items()}
    assert api.ask(server, api.body() | harmless, stream).text == "Hello! How can I help?"


@every_api
def test_every_api_takes_the_others_endings(server, api):
    for name in "n_predict", "max_new_tokens", "max_tokens", "max_output_tokens":
        assert api.ask(server, api.body() | {name: 2}).usage[2] == 2
    for name in "stop", "stop_sequences":
        assert api.ask(server, api.body() | {name: [" can"]}).text == "Hello! How"
    assert api.ask(server, api.body(limit=30) | {"ignore_eos": True, "min_tokens": 30}).usage[2] == 30


@every_api
def test_every_api_takes_the_others_formats(server, api):
    for other in APIS:
        asked = other.body(schema={"const": 7})
        formats = {key: asked[key] for key in ("response_format", "text", "output_config") if key in asked}
        assert api.ask(server, api.body() | formats).text.strip() == "7"


@pytest.mark.parametrize("name", ["include_stop_str_in_output", "no_stop_trim"])
def test_the_stop_string_can_stay(server, name):
    fields, expected = {"stop": ["w ca"], name: True, "temperature": 0}, "Hello! How ca"
    assert server.post(CHAT, HELLO | fields)["choices"][0]["message"]["content"] == expected
    assert joined(server.stream(CHAT, HELLO | fields), "content") == expected
    raw = {"prompt": RAW_HELLO, **fields}
    assert server.post(COMPLETIONS, raw)["choices"][0]["text"] == expected
    assert "".join(chunk["choices"][0]["text"] for chunk in server.stream(COMPLETIONS, raw)) == expected


def conversation(path, *messages):
    return {"input" if path == RESPONSES else "messages": list(messages), "max_tokens": 1}


MEDIA = {
    CHAT: [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "input_audio"}, {"type": "file"}],
    RESPONSES: [{"type": "input_image", "image_url": "data:,"}, {"type": "input_file", "file_id": "1"}],
    MESSAGES: [{"type": "image", "source": {}}, {"type": "document", "source": {"type": "base64"}}],
}


@pytest.mark.parametrize("path", MEDIA)
def test_only_the_last_questions_image_is_refused(server, prompts, path):  # noqa: F811
    for part in MEDIA[path]:
        question = user([{"type": "text", "text": "What is this?"}, part])
        for after in [], [say("system", "Be brief")]:
            cause = refusal(server, path, conversation(path, question, *after))
            assert "[0].content[1] is a" in cause and "reads only text" in cause
    if path == CHAT:
        assert "images[0] is an image" in refusal(server, path, conversation(path, say("user", "See", images=["AA"])))
    question = user(MEDIA[path][:1])
    later = [[user("Never mind")], [say("assistant", "Hm"), user("Go on")]]
    later += [[say("assistant", "Hm"), say("tool", "Attached"), question]]
    for prompt in prompts(path, *(conversation(path, question, *after) for after in later)):
        assert IMAGE_LINE in text_of(prompt)


@pytest.mark.parametrize("template", ["qwen3_5_think", "qwen2_5", "llama3_1", "mistral_v3", "smollm2"])
def test_a_malformed_past_call_blocks_nothing(prompts, template):  # noqa: F811
    odd = [(None, "{}"), ("", None), (5, '{"a": 1}'), ("f", ["kept"]), ("f", 7), ("f", '{"cut'), ("a>b", "null")]
    histories = {CHAT: [], RESPONSES: [], MESSAGES: []}
    for name, arguments in odd:
        function = {"name": name, "arguments": arguments}
        histories[CHAT] += [
            [say("assistant", None, tool_calls=[{"id": None, "function": function}]), say("tool", "omega")],
            [say("assistant", None, function_call=function), say("function", "omega", name="f")],
        ]
        result = {"type": "function_call_output", "call_id": "1", "output": "omega"}
        histories[RESPONSES].append([{"type": "function_call", "call_id": "1", **function}, result])
        use = {"type": "tool_use", "id": "1", "name": name, "input": arguments}
        result = {"type": "tool_result", "tool_use_id": "1", "content": "omega"}
        histories[MESSAGES].append([say("assistant", [use]), user([result])])
    histories[CHAT].append([say("assistant", None, tool_calls=[None, {"id": "1"}]), say("tool", "omega")])
    for path, pasts in histories.items():
        bodies = [conversation(path, user("Hi"), *past) for past in pasts]
        for body, prompt in zip(bodies, prompts(path, *bodies, template=template), strict=True):
            assert "omega" in text_of(prompt) and ("kept" in text_of(prompt)) == ("kept" in str(body))


@pytest.mark.parametrize("data", [{"rows": [1]}, [{"type": "fruit", "name": "fig"}], ["a", "b"], 42, False], ids=str)
def test_a_result_may_be_data_and_an_id_a_number(prompts, data):  # noqa: F811
    """The results come in the other order, so only their ids can pair them."""
    results, function = [(2, "omega"), (1, data)], {"name": "f", "arguments": "{}"}
    histories = {
        CHAT: [
            say("assistant", None, tool_calls=[{"id": key, "function": function} for key in (1, 2)]),
            *(say("tool", value, tool_call_id=key) for key, value in results),
        ],
        RESPONSES: [
            *({"type": "function_call", "call_id": key, **function} for key in (1, 2)),
            *({"type": "function_call_output", "call_id": key, "output": value} for key, value in results),
        ],
        MESSAGES: [
            say("assistant", [{"type": "tool_use", "id": key, "name": "f"} for key in (1, 2)]),
            user([{"type": "tool_result", "tool_use_id": key, "content": value} for key, value in results]),
        ],
    }
    for path, past in histories.items():
        prompt = text_of(prompts(path, conversation(path, user("Hi"), *past))[0])
        assert prompt.index(json.dumps(data, separators=(",", ":"))) < prompt.index("omega")


def test_no_item_with_text_is_dropped(prompts):  # noqa: F811
    task = [{"type": "input_text", "text": "alpha"}, {"type": "encrypted_content", "encrypted_content": "beta"}]
    items = [
        {"type": "agent_message", "author": "/root", "recipient": "/root/worker", "content": task},
        {"type": "compaction", "encrypted_content": "gamma"},
        {"type": "compaction", "encrypted_content": "gAAAAABsecret"},
        {"type": "shell_call", "call_id": "1", "action": {"commands": ["delta"]}},
        {"type": "shell_call_output", "call_id": "1", "output": [{"stdout": "epsilon"}]},
        {"type": "mcp_call", "id": "2", "name": "zeta", "arguments": '{"a": "theta"}', "output": "iota"},
        {"type": "computer_call_output", "call_id": "3", "output": {"type": "computer_screenshot"}},
        {"type": "yet_to_come", "text": "kappa"},
        {"type": "agent_message", "content": {"type": "input_text", "text": "lambda"}},
        {"type": "input_image", "file_id": "4"},
        {"type": "mcp_approval_response", "approve": False, "reason": "sigma"},
    ]
    prompt = text_of(prompts(RESPONSES, {"input": items})[0])
    words = [
        "user\nalpha\n\nbeta",
        "gamma",
        "=shell>",
        "delta",
        "epsilon",
        "zeta",
        "theta",
        "iota",
        IMAGE_LINE,
        "kappa",
        "lambda",
        "sigma",
    ]
    assert sorted(words, key=prompt.index) == words and "secret" not in prompt and prompt.count(IMAGE_LINE) == 2


def test_no_text_beside_the_content_is_dropped(prompts):  # noqa: F811
    found = {
        "type": "search_result",
        "title": "alpha",
        "source": "beta",
        "content": [{"type": "text", "text": "gamma"}],
    }
    paper = {"type": "document", "title": "delta", "context": "zeta", "source": {"type": "text", "data": "eta"}}
    (prompt,) = prompts(MESSAGES, conversation(MESSAGES, user([found, paper])))
    assert "\n\n".join(["alpha", "beta", "gamma", "delta", "zeta", "eta"]) in text_of(prompt)
    (prompt,) = prompts(CHAT, conversation(CHAT, user("Hi"), say("assistant", None, refusal="No way"), user("Why?")))
    assert "No way" in text_of(prompt)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_truncation_drops_the_oldest_turns_only_when_asked(server, stream):
    def ask(*items, **fields):
        return Responses().ask(server, Responses().body([say("system", "Be kind."), *items], limit=1) | fields, stream)

    def count(*items):
        return ask(*items).usage[0]

    turns = [say(role, f"Turn {i}. " * 5) for i in range(60) for role in ("user", "assistant")] + [user("Hello")]
    assert "maximum context length" in refusal(server, RESPONSES, {"input": turns, "truncation": "disabled"})
    kept = ask(*turns, truncation="auto").usage[0]
    last_turns = (count(*turns[start:]) for start in range(len(turns) - 1, 0, -2))
    assert CONTEXT / 2 < kept < CONTEXT and next(tokens for tokens in last_turns if tokens >= kept) == kept
    assert ask(*turns[-3:], truncation="auto").usage[0] == count(*turns[-3:])

    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}
    step = [call, {"type": "function_call_output", "call_id": "1", "output": "a result"}]
    kept = ask(user("Hello"), *step * 60, truncation="auto").usage[0]
    first, second = count(user("Hello"), *step), count(user("Hello"), *step * 2)
    assert kept > second and (kept - first) % (second - first) == 0
    too_long = {"input": [*turns, user("a, " * CONTEXT)], "truncation": "auto", "stream": stream}
    assert error_of(server.request("POST", RESPONSES, too_long), 400)["code"] == "context_length_exceeded"


def test_messages_reasons_unasked_only_as_llama_server(server, llama):
    assert Messages().ask(llama, Messages().body(), stream=True).reasoning
    assert not Messages().ask(server, Messages().body()).reasoning
    assert not Messages().ask(llama, Messages().body() | {"thinking": {"type": "disabled"}}).reasoning


def test_anthropics_client_gets_a_signature_and_the_models(server):
    body = Messages().body(thinking=True) | {"stream": True}
    deltas = [event.get("delta", {}).get("type") for event in named_events(server.request("POST", MESSAGES, body).body)]
    assert deltas.count("signature_delta") == 1 and deltas[deltas.index("signature_delta") - 1] == "thinking_delta"
    listed = server.get("/v1/models")
    model = anthropic.types.ModelInfo.model_validate(listed["data"][0])
    assert model.display_name == listed["last_id"] == model.id and listed["has_more"] is False
    assert model.created_at.timestamp() == listed["data"][0]["created"]
