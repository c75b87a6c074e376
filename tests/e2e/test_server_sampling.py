"""Penalties, biases and log-probabilities on the wire, against transformers' record of the trained miniature."""

from collections import Counter

import numpy as np
import pytest
from gguf import GGUFReader
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.completion_choice import Logprobs
from paths import MINI
from serving import CHAT, COMPLETIONS, HELLO, RAW_HELLO, Server, error_of, joined
from test_logits import INT8_ERROR

BODIES = {CHAT: HELLO, COMPLETIONS: {"prompt": RAW_HELLO, "temperature": 0}}
GREETING = "Hello! How can I help?"
HELLO_ID, HOW_ID = 665, 740
TOKENS = GGUFReader(MINI).fields["tokenizer.ggml.tokens"].contents()


@pytest.fixture(scope="module")
def server(mini_gguf):
    with Server(mini_gguf, "-c", "1024", "-t", "1") as running:
        yield running


@pytest.fixture(params=[(path, stream) for path in BODIES for stream in (False, True)], ids=str)
def answer(request, server):
    """The answer to "Hello", by each route and way of replying."""
    path, stream = request.param

    def ask(**settings):
        body = {**BODIES[path], "max_tokens": 20, **settings}
        replies = server.stream(path, body) if stream else [server.post(path, body)]
        if path == COMPLETIONS:
            return "".join(reply["choices"][0]["text"] for reply in replies)
        return joined(replies, "content") if stream else replies[0]["choices"][0]["message"]["content"]

    return ask


def test_biases(answer):
    assert answer(logit_bias={}) == answer(logit_bias=[]) == answer(logit_bias={str(HELLO_ID): -1}) == GREETING
    for ban in {str(HELLO_ID): -100}, {str(HELLO_ID): False}, [[HELLO_ID, False]], [[HELLO_ID, -99.5]]:
        assert not answer(logit_bias=ban).startswith("Hello")
    assert answer(logit_bias={str(HOW_ID): 100}, max_tokens=3) == " How How How"
    assert "Hello" not in answer(logit_bias=[[HELLO_ID, 100], [HELLO_ID, 100], [HELLO_ID, -100]])


def test_stop_tokens(answer):
    assert answer(stop_token_ids=[5, HOW_ID]) == "Hello!"


def test_ignore_eos(answer):
    text = answer(ignore_eos=True)
    assert text.startswith(GREETING) and text != GREETING


@pytest.mark.parametrize("key", ["repeat_penalty", "repetition_penalty"])
def test_the_repetition_penalty_sees_its_window(answer, key):
    distance = 10  # of the prompt's "Hello" from its end
    assert answer(**{key: 100}, repeat_last_n=distance - 1, max_tokens=1) == "Hello"
    for window in distance, -1:
        assert answer(**{key: 100}, repeat_last_n=window, max_tokens=1) != "Hello"


@pytest.mark.parametrize(("presence", "frequency"), [(2, 0), (0, 2), (-2, 1)])
def test_presence_and_frequency_follow_openais_formula(server, presence, frequency):
    settings = {"presence_penalty": presence, "frequency_penalty": frequency, "ignore_eos": True}
    changed = 0
    for prompt in "x x x x x x", "the the", "1 2", "red fox", "Hello Hello", "{":
        body = {"prompt": prompt, "temperature": 0, "max_tokens": 60, "logprobs": 20, **settings}
        logprobs = server.post(COMPLETIONS, body)["choices"][0]["logprobs"]
        seen = Counter()
        for token, top in zip(logprobs["tokens"], logprobs["top_logprobs"], strict=True):
            top = {text: value for text, value in top.items() if text not in ("<|im_end|>", "<|endoftext|>")}
            scores = {text: value - frequency * seen[text] - presence * (seen[text] > 0) for text, value in top.items()}
            assert scores[token] == pytest.approx(max(scores.values()), abs=1e-4)
            changed += top[token] < max(top.values())
            seen[token] += 1
    assert changed


def chat_logprobs(server, body, stream):
    if stream:
        replies = [ChatCompletionChunk.model_validate(chunk, strict=True) for chunk in server.stream(CHAT, body)]
    else:
        replies = [ChatCompletion.model_validate(server.post(CHAT, body), strict=True)]
    return [entry for reply in replies if (found := reply.choices[0].logprobs) for entry in found.content]


def completion_logprobs(server, body, stream):
    replies = server.stream(COMPLETIONS, body) if stream else [server.post(COMPLETIONS, body)]
    parts = [Logprobs.model_validate(found, strict=True) for r in replies if (found := r["choices"][0]["logprobs"])]
    return Logprobs(**{key: [item for part in parts for item in getattr(part, key)] for key in Logprobs.model_fields})


def assert_logprobs(chosen, first_top, case):
    """The record is of BF16 weights. Near certainty, a log-probability is minus the others' odds."""
    best = np.array(list(case["first_logits"].values()))
    drift = 2 * INT8_ERROR * best.max()  # the most that a logit may move
    np.testing.assert_allclose(chosen, case["logprobs"][:-1], rtol=np.expm1(2 * drift), atol=1e-5)
    np.testing.assert_allclose(first_top, best - best[0] + case["logprobs"][0], atol=2 * drift, rtol=0)


@pytest.mark.parametrize("stream", [False, True])
def test_chat_logprobs(server, mini_cases, stream):
    for case in mini_cases[:10]:
        body = {**HELLO, "messages": case["messages"], "logprobs": True, "top_logprobs": 5}
        body["chat_template_kwargs"] = {"enable_thinking": case["enable_thinking"]}
        entries = chat_logprobs(server, body, stream)
        assert b"".join(bytes(entry.bytes) for entry in entries).decode() + "<|im_end|>" == case["text"]
        assert_logprobs([entry.logprob for entry in entries], [top.logprob for top in entries[0].top_logprobs], case)
        for entry in entries:
            assert entry.top_logprobs[0].model_dump() == entry.model_dump(exclude={"top_logprobs"})


@pytest.mark.parametrize("stream", [False, True])
def test_completion_logprobs(server, mini_cases, stream):
    logprobs = completion_logprobs(server, {**BODIES[COMPLETIONS], "logprobs": 5}, stream)
    assert "".join(logprobs.tokens) == GREETING
    assert_logprobs(logprobs.token_logprobs, list(logprobs.top_logprobs[0].values()), mini_cases[0])
    assert logprobs.text_offset == [len(RAW_HELLO + "".join(logprobs.tokens[:i])) for i in range(len(logprobs.tokens))]


@pytest.mark.parametrize("stream", [False, True])
def test_a_token_that_is_part_of_a_character(server, stream):
    lead, tail = TOKENS.index("Ã"), TOKENS.index("©")  # the two bytes of é
    settings = {"logit_bias": {lead: 100}, "max_tokens": 2, "temperature": 0}
    entries = chat_logprobs(server, {**HELLO, **settings, "logprobs": True}, stream)
    assert [(entry.token, entry.bytes, entry.top_logprobs) for entry in entries] == [("\\xc3", [0xC3], [])] * 2
    for token, spelling, count in (lead, "bytes:\\xc3", 0), (tail, "bytes:\\xa9", 2):
        body = {**settings, "prompt": "é" + RAW_HELLO, "logit_bias": {token: 100}, "logprobs": count}
        logprobs = completion_logprobs(server, body, stream)
        assert logprobs.tokens == [spelling] * 2
        assert len(logprobs.top_logprobs[0]) == count + 1
        assert logprobs.top_logprobs[0][spelling] == logprobs.token_logprobs[0] < -5
        assert token == tail or logprobs.text_offset == [len(RAW_HELLO) + 1, len(RAW_HELLO) + 2]


def test_logprobs_are_null_unless_asked_for(server):
    for path, body in BODIES.items():
        assert server.post(path, {**body, "logprobs": False})["choices"][0]["logprobs"] is None


@pytest.mark.parametrize(
    ("change", "field"),
    [
        *(
            ({"logit_bias": {key: 1}}, "logit_bias")
            for key in ["1000000", "-1", "Hello", "", "1.5", "9" * 30, "é" * 99]
        ),
        ({"logit_bias": 5}, "logit_bias"),
        *(({"logit_bias": {"5": bias}}, "logit_bias.5") for bias in [101, True, "1"]),
        ({"logit_bias": [[1, 1], [1000000, 1]]}, "logit_bias[1][0]"),
        ({"logit_bias": [[None, 1]]}, "logit_bias[0][0]"),
        ({"logit_bias": [[1]]}, "logit_bias[0]"),
        *(({"stop_token_ids": [1, token]}, "stop_token_ids[1]") for token in [1000000, -1, None, "1"]),
        ({"stop_token_ids": [1] * 257}, "stop_token_ids"),
        ({"ignore_eos": 1}, "ignore_eos"),
        ({"repeat_last_n": -2}, "repeat_last_n"),
        ({"repetition_penalty": -1}, "repetition_penalty"),
        ({"frequency_penalty": 2.5}, "frequency_penalty"),
        ({"logprobs": 21}, "logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"top_logprobs": 2}, "top_logprobs"),
    ],
)
def test_a_bad_setting_is_named(server, change, field):
    for path, body in BODIES.items():
        assert error_of(server.request("POST", path, {**body, **change}), 400)["param"] == field
