"""What requests mean, checked against the replies that transformers gave for the trained miniature."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from paths import MINI
from serving import CHAT, COMPLETIONS, HELLO, RAW_HELLO, Server, error_of, joined, user

CONTEXT = 1024
GREETING = "Hello! How can I help?"


@pytest.fixture(scope="module")
def server(mini_gguf):
    with Server(mini_gguf, "-c", str(CONTEXT), "-t", "1", "--alias", 'mini "é"') as running:
        yield running


def request_for(case):
    messages = copy.deepcopy(case["messages"])
    for message in messages:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    thinking = {"enable_thinking": case["enable_thinking"]}
    return {"messages": messages, "tools": case["tools"], "temperature": 0, "chat_template_kwargs": thinking}


def calls_of(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [{"name": function["name"], "arguments": json.loads(function["arguments"])} for function in functions]


def assert_usage(usage, case):
    prompt, reply = len(case["prompt_tokens"]), len(case["tokens"])
    counts = [usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]]
    assert counts == [prompt, reply, prompt + reply], case["name"]


def assert_answers(reply, case):
    (choice,) = reply["choices"]
    assert (choice["message"]["content"] or "") == case["content"], case["name"]
    assert calls_of(choice["message"]) == case["tool_calls"], case["name"]
    assert choice["message"].get("reasoning_content", "") == case["reasoning"], case["name"]
    assert choice["finish_reason"] == ("tool_calls" if case["tool_calls"] else "stop")
    assert_usage(reply["usage"], case)


def content_of(reply):
    return reply["choices"][0]["message"]["content"]


def test_every_case_whole_and_streamed(server, mini_cases):
    for case in mini_cases:
        assert_answers(server.post(CHAT, request_for(case)), case)
        chunks = server.stream(CHAT, {**request_for(case), "stream_options": {"include_usage": True}})
        assert joined(chunks, "content") == case["content"], case["name"]
        assert joined(chunks, "reasoning_content") == case["reasoning"], case["name"]
        assert_usage(chunks[-1]["usage"], case)


def test_concurrent_clients_get_their_own_replies(server, mini_cases):
    short = [case for case in mini_cases if not case["tools"]] * 2
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda case: server.post(CHAT, request_for(case)), short))
    for reply, case in zip(replies, short, strict=True):
        assert_answers(reply, case)
    assert len({reply["id"] for reply in replies}) == len(short)


def test_shape_of_a_stream(server):
    first, *middle, last = chunks = server.stream(CHAT, HELLO)
    assert first["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert len(middle) > 1
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert {(chunk["id"], chunk["object"], chunk["model"]) for chunk in chunks} == {
        (first["id"], "chat.completion.chunk", 'mini "é"')
    }
    assert first["id"].startswith("chatcmpl-")
    assert "timings" in last
    assert not any("usage" in chunk for chunk in chunks)

    *_, finish, usage = server.stream(CHAT, {**HELLO, "stream_options": {"include_usage": True}})
    assert finish["choices"][0]["finish_reason"] == "stop"
    assert usage["choices"] == []
    assert "timings" in usage


def test_timings_agree_with_usage(server):
    reply = server.post(CHAT, HELLO)
    usage, timings = reply["usage"], reply["timings"]
    assert timings["cache_n"] == usage["prompt_tokens_details"]["cached_tokens"]
    assert timings["cache_n"] + timings["prompt_n"] == usage["prompt_tokens"]
    assert timings["predicted_n"] == usage["completion_tokens"]
    for phase, tokens in ("prompt", timings["prompt_n"]), ("predicted", timings["predicted_n"] - 1):
        milliseconds = pytest.approx(timings[f"{phase}_ms"], rel=0.001, abs=0.01)  # printed to three decimals
        assert timings[f"{phase}_per_token_ms"] * tokens == milliseconds
        assert 1000 * tokens / timings[f"{phase}_per_second"] == milliseconds


def test_models(server):
    (model,) = server.client.models.list().data
    assert (model.id, model.object, model.meta) == ('mini "é"', "model", {"n_ctx": CONTEXT})


@pytest.mark.parametrize("prompt", [RAW_HELLO, [RAW_HELLO]])
def test_a_raw_prompt_may_hold_control_tokens(server, cases, prompt):
    reply = server.post(COMPLETIONS, {"prompt": prompt, "temperature": 0})
    assert (reply["object"], reply["choices"][0]["text"]) == ("text_completion", GREETING)
    assert_usage(reply["usage"], cases["greet"])
    chunks = server.stream(COMPLETIONS, {"prompt": prompt, "temperature": 0})
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == GREETING
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"


@pytest.mark.parametrize(
    ("stop", "content"),
    [(" can", "Hello! How"), (["help", "ow c"], "Hello! H"), (["help!"], GREETING), ([], GREETING), ("", GREETING)],
)
def test_stop_strings(server, stop, content):
    reply = server.post(CHAT, {**HELLO, "stop": stop})
    assert (content_of(reply), reply["choices"][0]["finish_reason"]) == (content, "stop")
    assert joined(server.stream(CHAT, {**HELLO, "stop": stop}), "content") == content


def test_stop_strings_leave_reasoning_alone(server, cases):
    case = cases["capital-thinking"]
    message = server.post(CHAT, {**request_for(case), "stop": "Austria"})["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == (case["reasoning"], "The capital of ")


@pytest.mark.parametrize(
    ("limits", "tokens", "reason"),
    [
        ({"max_tokens": 3}, 3, "length"),
        ({"max_tokens": 0}, 0, "length"),
        ({"max_tokens": 2.0}, 2, "length"),
        ({"max_tokens": 5, "max_completion_tokens": 2}, 2, "length"),
        ({"max_tokens": -1}, 8, "stop"),
        ({"max_tokens": 100 * CONTEXT}, 8, "stop"),
    ],
)
def test_max_tokens_is_a_ceiling(server, limits, tokens, reason):
    reply = server.post(CHAT, {**HELLO, **limits})
    assert (reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]) == (tokens, reason)
    assert GREETING.startswith(content_of(reply))


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_each_filter_reaches_the_sampler(server, narrow):
    wild = {**HELLO, "temperature": 100, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 1, "max_tokens": 12}
    assert content_of(server.post(CHAT, wild)) != GREETING
    assert content_of(server.post(CHAT, {**wild, **narrow})) == GREETING


def test_seeds(server):
    def draw(seed):
        return content_of(server.post(CHAT, {**HELLO, "temperature": 100, "max_tokens": 20, "seed": seed}))

    seeds = [0, 7, -7, 2**63 - 1, 2**63, 2**64 - 2]
    drawn = [draw(seed) for seed in seeds]
    assert [draw(seed) for seed in seeds] == drawn
    assert len(set(drawn)) == len(seeds)
    assert draw(7.0) == draw(7)
    for unseeded in None, -1:
        assert len({draw(unseeded) for _ in range(4)}) > 1


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_each_sample_is_the_reply_of_the_next_seed(server, path):
    prompts = 1 if path == CHAT else 2
    body = HELLO if path == CHAT else {"prompt": [RAW_HELLO, "Hello"]}
    body = {**body, "temperature": 100, "max_tokens": 6}

    def text_of(choice):
        return choice.get("text") or choice.get("message", choice.get("delta", {})).get("content", "")

    alone = [server.post(path, {**body, "seed": seed}) for seed in (4, 5, 6)]
    expected = [text_of(reply["choices"][prompt]) for prompt in range(prompts) for reply in alone]
    whole = server.post(path, {**body, "seed": 4, "n": 3})
    assert [(choice["index"], text_of(choice)) for choice in whole["choices"]] == list(enumerate(expected))
    assert len(set(expected)) == len(expected)
    assert whole["usage"]["prompt_tokens"] == alone[0]["usage"]["prompt_tokens"]
    assert whole["usage"]["completion_tokens"] == sum(reply["usage"]["completion_tokens"] for reply in alone)
    streamed = [""] * len(expected)
    for chunk in server.stream(path, {**body, "seed": 4, "n": 3}):
        streamed[chunk["choices"][0]["index"]] += text_of(chunk["choices"][0])
    assert streamed == expected


NULLS = "model tools tool_choice stop stream stream_options seed top_k top_p min_p max_tokens n logprobs"
NEUTRAL = {"n": 1.0, "logprobs": False, "logit_bias": {}, "response_format": {"type": "text"}, "tool_choice": "auto"}
PARTS = [{"type": "text", "text": "Hel", "cache_control": {}}, {"type": "text", "text": "lo"}]


@pytest.mark.parametrize(
    "body",
    [
        {**HELLO, **dict.fromkeys(NULLS.split())},
        {**HELLO, **NEUTRAL},
        {**HELLO, "model": "gpt-5", "user": "u", "store": False, "made_up": [1], "top_k": -1, "presence_penalty": 1.5},
        {**HELLO, "messages": [user(PARTS)]},
        b"\xef\xbb\xbf" + json.dumps(HELLO, indent="\t").replace("\n", "\r\n").encode() + b"\r\n",
        json.dumps(HELLO).replace("Hello", r"\u0048ello").encode(),
    ],
)
def test_other_spellings_of_one_request(server, cases, body):
    assert_answers(server.post(CHAT + "?beta=true", body), cases["greet"])


def test_other_spellings_of_past_calls(server, cases):
    case = cases["get_time-result-thinking"]
    for arguments in "", " ", "{}", {}, None:
        request = request_for(case)
        question, past, result = request["messages"]
        past["tool_calls"][0]["function"]["arguments"] = arguments
        past["reasoning"], past["content"] = past.pop("reasoning_content"), None
        for message in question, result:
            message["content"] = [{"type": "text", "text": message["content"]}]
        assert_answers(server.post(CHAT, request), case)


def test_developer_is_system(server):
    def prompt_tokens(*opening):
        reply = server.post(CHAT, {**HELLO, "messages": [*opening, user("Hello")], "max_tokens": 1})
        return reply["usage"]["prompt_tokens"]

    system, developer = ({"role": role, "content": "Be brief."} for role in ("system", "developer"))
    assert prompt_tokens(developer) == prompt_tokens(system) > prompt_tokens()


@pytest.mark.parametrize("content", ["half an emoji \ud83d", "a\0b"])
def test_odd_text_is_served(server, content):
    reply = server.post(CHAT, {**HELLO, "messages": [user(content)], "max_tokens": 1})
    assert reply["usage"]["completion_tokens"] == 1


INVALID = [
    ({"messages": None}, "messages"),
    ({"messages": []}, "messages"),
    ({"messages": "Hi"}, "messages"),
    ({"messages": [None]}, "messages[0]"),
    ({"messages": [user("Hi"), {"content": "Hi"}]}, "messages[1].role"),
    ({"messages": [{"role": "user\0", "content": "Hi"}]}, "messages[0].role"),
    ({"messages": [user(5)]}, "messages[0].content"),
    ({"messages": [user(["Hi"])]}, "messages[0].content[0]"),
    ({"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text"),
    ({"messages": [{"role": "assistant", "reasoning": 1}]}, "messages[0].reasoning"),
    ({"messages": [{"role": "assistant", "tool_calls": {}}]}, "messages[0].tool_calls"),
    ({"tools": {}}, "tools"),
    ({"tools": [{"type": "function"}]}, "tools[0].function"),
    ({"tools": [{"function": {"name": "a>b"}}]}, "tools[0].function.name"),
    ({"tools": [{"function": {"name": "f", "parameters": []}}]}, "tools[0].function.parameters"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"tool_choice": {"type": "function", "function": {"name": "f"}}}, "tool_choice.function.name"),
    ({"response_format": {"type": "json_schema", "json_schema": {}}}, "response_format.json_schema.schema"),
    ({"continue_final_message": True}, "continue_final_message"),
    ({"reasoning": {"effort": 1}}, "reasoning.effort"),
    ({"chat_template_kwargs": []}, "chat_template_kwargs"),
    ({"chat_template_kwargs": {"enable_thinking": "false"}}, "chat_template_kwargs.enable_thinking"),
    ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
    ({"stop": ["a", 1]}, "stop[1]"),
    *(
        ({field: value}, field)
        for field, values in {
            "model": [5],
            "temperature": [-0.1, 101, "1", True, float("nan")],
            "top_p": [1.01],
            "min_p": [-1],
            "top_k": [-2, 1.5],
            "max_tokens": [-2, 0.5, "9"],
            "max_completion_tokens": [[]],
            "seed": [0.5, "1", 1e300],
            "stop": [5, ["a"] * 65],
            "stream": ["true"],
            "n": [0, 129],
            "presence_penalty": [3],
        }.items()
        for value in values
    ),
]
UNSUPPORTED = [
    ({"response_format": {"type": "regex"}}, "response_format.type"),
    ({"add_generation_prompt": False}, "add_generation_prompt"),
    ({"grammar": "root ::= [a]"}, "grammar"),
    ({"guided_choice": ["a"]}, "guided_choice"),
    ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
    ({"functions": [{"name": "f"}]}, "functions"),
]


@pytest.mark.parametrize(
    ("change", "field", "code"),
    [(*case, "invalid_value") for case in INVALID] + [(*case, "unsupported_value") for case in UNSUPPORTED],
)
def test_a_bad_field_is_named(server, change, field, code):
    for stream in False, True:
        error = error_of(server.request("POST", CHAT, {**HELLO, "stream": stream, **change}), 400)
        assert (error["param"], error["code"]) == (field, code)
        assert error["message"].startswith(field + " ")


@pytest.mark.parametrize(
    "change", [{"prompt": None}, {"prompt": 1}, {"prompt": ["a"] * 1025}, {"echo": True}, {"logprobs": 21}]
)
def test_a_bad_completion_field_is_named(server, change):
    assert [error_of(server.request("POST", COMPLETIONS, {"prompt": "a", **change}), 400)["param"]] == list(change)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b'{"prompt": ""}', "empty"),
        (b'{"prompt": ', "invalid JSON"),
        (b'{"prompt": "a"} x', "invalid JSON"),
        (b"[]", "must be an object"),
        (b"null", "must be an object"),
        (b'{"prompt": "\xe9"}', "UTF-8"),
        (b'{"prompt": "\xed\xa0\xbd"}', "UTF-8"),
        (b"[" * 1000, "nested"),
    ],
)
def test_a_bad_body_is_explained(server, body, cause):
    assert cause in error_of(server.request("POST", COMPLETIONS, body), 400)["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_overflow_is_refused_before_any_stream(server, stream):
    error = error_of(server.request("POST", COMPLETIONS, {"prompt": "<|im_end|>" * 2000, "stream": stream}), 400)
    assert error["code"] == "context_length_exceeded"
    assert "2000" in error["message"] and str(CONTEXT) in error["message"]


def test_flags_are_defaults_for_requests(mini_gguf, cases):
    flags = ["--temp", "100", "--seed", "5", "-n", "20", "--chat-template-kwargs", '{"enable_thinking": false}']
    with Server("--model-path", mini_gguf, "-t", "1", *flags) as server:
        bare = {"messages": [user("Hello")]}
        wild = server.post(CHAT, bare)
        assert wild["usage"]["completion_tokens"] == 20
        assert content_of(wild) == content_of(server.post(CHAT, {**bare, "seed": 5}))
        assert content_of(wild) != content_of(server.post(CHAT, {**bare, "seed": 6}))

        case = cases["count-thinking"]
        assert_answers(server.post(CHAT, {**request_for(case), "max_tokens": -1}), case)
        others = {"enable_thinking": None, "unused": 1}
        assert_answers(server.post(CHAT, {**HELLO, "chat_template_kwargs": others}), cases["greet"])


def test_a_model_with_no_template_only_completes():
    with Server(MINI, "-t", "1") as server:
        assert "template" in error_of(server.request("POST", CHAT, HELLO), 400)["message"]
        assert server.post(COMPLETIONS, {"prompt": RAW_HELLO, "temperature": 0})["choices"][0]["text"] == GREETING
