"""Speculative decoding through the server, on trained models."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gguf
import pytest
from gpu import with_gpu
from paths import HERON, MINI, MINI_FOLDER
from serving import CHAT, COMPLETIONS, Server, user

PEER = json.loads((MINI_FOLDER / "expected.json").read_text())["llama_cpp_drafts"]
SMALL = ("-t", "1", "-c", "2048")
DRAFTERS = {
    "mtp": ("--spec-type", "draft-mtp"),
    "dflash": ("--spec-type", "draft-dflash", "-md", MINI_FOLDER / "dflash-Q8_0.gguf"),
    "dflash2": ("--spec-type", "draft-dflash", "-md", MINI_FOLDER / "dflash2-Q8_0.gguf"),
    "simple": ("--spec-type", "draft-simple", "-md", MINI),
    "ngram": ("--spec-type", "ngram"),
    "list": ("--spec-type", "ngram-mod, draft-mtp", "--spec-draft-n-max", "64"),
    "auto": ("-md", MINI_FOLDER / "dflash2-Q8_0.gguf"),
}
REPEAT = "Repeat: red fox 12 lamp red fox 12 lamp"
REQUESTS = [
    {"messages": [user("Count from 3 to 11.")], "temperature": 0},
    {"messages": [user("Count from 3 to 11.")], "temperature": 0, "stop": [", 7"]},
    {"messages": [user(REPEAT)], "temperature": 0, "max_tokens": 13},
    {"messages": [user(REPEAT)], "temperature": 1, "ignore_eos": True, "max_tokens": 40},
    {"messages": [user("Tell me a story.")], "temperature": 1.5, "top_k": 0, "max_tokens": 60},
    {"messages": [user("Tell me a story.")], "presence_penalty": 1.5, "frequency_penalty": 1, "max_tokens": 60},
    {"messages": [user("Name a colour.")], "temperature": 2, "logit_bias": {"13": 4}, "max_tokens": 30},
]


def answer(server, request):
    reply = server.post(CHAT, {"seed": 7, "logprobs": True, "top_logprobs": 2, **request})
    return reply["choices"], reply["usage"]["completion_tokens"]


def expected_request(case):
    settings = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": case["enable_thinking"]}}
    return {"messages": case["messages"], **settings} | ({"tools": case["tools"]} if case["tools"] else {})


@pytest.fixture(scope="module")
def plain_answers(mini_gguf):
    with Server(mini_gguf, *SMALL, "--spec-type", "none") as server:
        answers = [answer(server, request) for request in REQUESTS]
        assert server.metrics()["heron_draft_tokens_total"] == 0
    return answers


@pytest.mark.parametrize("name", DRAFTERS)
def test_every_drafter_gives_the_plain_tokens_and_logprobs(mini_gguf, plain_answers, name):
    with Server(mini_gguf, *SMALL, *DRAFTERS[name]) as server, ThreadPoolExecutor(len(REQUESTS)) as clients:
        assert list(clients.map(lambda request: answer(server, request), REQUESTS)) == plain_answers
        assert [answer(server, request) for request in REQUESTS] == plain_answers
        assert server.metrics()["heron_draft_tokens_accepted_total"] > 0


@pytest.mark.parametrize("name", ["dflash", "dflash2"])
def test_a_block_of_eight_drafts_fifteen(mini_gguf, plain_answers, name):
    reader = gguf.GGUFReader(DRAFTERS[name][-1])
    assert [field.contents() for key, field in reader.fields.items() if key.endswith("block_size")] == [8]
    with Server(mini_gguf, *SMALL, *DRAFTERS[name], "--spec-draft-n-max", "15") as server:
        assert [answer(server, request) for request in REQUESTS] == plain_answers
        timings = server.post(CHAT, REQUESTS[0])["timings"]
    assert timings["draft_n"] % 15 == 0 and timings["draft_n"] % 7 and timings["draft_n_accepted"] > 7


@pytest.mark.parametrize("name", PEER)
def test_tokens_a_round_match_llama_cpp(mini_gguf, mini_cases, name):
    length = PEER[name]["draft_length"]
    with Server(mini_gguf, *SMALL, *DRAFTERS[name], "--spec-draft-n-max", str(length)) as server:
        timings = [server.post(CHAT, expected_request(case))["timings"] for case in mini_cases]
        server.await_metric("heron_draft_tokens_total", sum(timing["draft_n"] for timing in timings))
        server.await_metric("heron_draft_tokens_accepted_total", sum(timing["draft_n_accepted"] for timing in timings))
    assert [timing["predicted_n"] for timing in timings] == [len(case["tokens"]) for case in mini_cases]
    assert all(timing["draft_n"] % length == 0 for timing in timings)
    rounds = sum(timing["draft_n"] for timing in timings) / length
    tokens = sum(timing["predicted_n"] - 1 for timing in timings)
    print(name, tokens / rounds)
    assert tokens / rounds >= 0.97 * PEER[name]["tokens_per_round"]


def acceptance(timings):
    return sum(timing["draft_n_accepted"] for timing in timings) / sum(timing["draft_n"] for timing in timings)


def test_a_drafter_that_agrees_is_accepted_at_any_temperature(mini_gguf):
    request = {"prompt": "Once", "temperature": 2, "top_k": 20, "presence_penalty": 1, "max_tokens": 60}
    with Server(mini_gguf, *SMALL, *DRAFTERS["simple"]) as server:
        timings = [server.post(COMPLETIONS, request | {"seed": seed})["timings"] for seed in range(4)]
    assert acceptance(timings) > 0.9  # only drafts past the end of a reply are lost


def test_the_shortlist_keeps_nearly_all_of_the_full_heads_acceptance(smollm):
    """A model drafts for itself, so the full head would always be right."""
    questions = ["Describe the life of a grey heron.", "Write a Python function that parses a CSV file."]
    flags = ("--spec-type", "draft-simple", "-md", smollm, "--spec-draft-n-max", "1", "-c", "512")
    with Server(smollm, *flags) as server, ThreadPoolExecutor(2) as clients:
        requests = [{"messages": [user(question)], "temperature": 0, "max_tokens": 130} for question in questions]
        timings = [reply["timings"] for reply in clients.map(lambda request: server.post(CHAT, request), requests)]
    print(acceptance(timings))
    assert acceptance(timings) >= 0.97


def test_drafts_are_as_good_from_the_disk_cache_and_another_drafter_ignores_it(mini_gguf, tmp_path):
    results = []
    for name in ("dflash2", "dflash2", "dflash"):
        with Server(mini_gguf, *SMALL, *DRAFTERS[name], "--cache-dir", tmp_path) as server:
            timings = server.post(CHAT, REQUESTS[0])["timings"]
        results.append((timings["cache_n"] > 0, timings["draft_n"], timings["draft_n_accepted"]))
    assert [result[0] for result in results] == [False, True, False]
    assert results[0][1:] == results[1][1:]


@pytest.mark.parametrize(("name", "vendor"), [("mtp", "amd"), ("dflash2", "nvidia")])
def test_on_the_gpu(mini_gguf, name, vendor):
    request = {"messages": [user("Name a colour.")], "temperature": 1, "max_tokens": 9}
    with Server(mini_gguf, *SMALL, "--spec-type", "none", env=with_gpu(vendor)) as server:
        plain = answer(server, request)
    with Server(mini_gguf, *SMALL, *DRAFTERS[name], env=with_gpu(vendor)) as server:
        assert answer(server, request) == plain
        assert server.metrics()["heron_draft_tokens_accepted_total"] > 0


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ((), "up to 7 from MTP, or up to 15 from prompt lookup"),
        (DRAFTERS["auto"], "up to 15 from DFlash2, or up to 15 from prompt lookup"),
        (DRAFTERS["mtp"], "3 from MTP"),
        ((*DRAFTERS["dflash"], "--draft-max", "20"), "15 from DFlash"),
        (DRAFTERS["list"], "31 from MTP, or up to 31 from prompt lookup"),
        (DRAFTERS["ngram"], "up to 15 from prompt lookup"),
        (("--spec-type", "none"), "none"),
        ((*DRAFTERS["mtp"], "--spec-type", "ngram-mod"), "3 from MTP, or up to 15 from prompt lookup"),
        ((*DRAFTERS["mtp"], "--spec-type", "none", *DRAFTERS["ngram"]), "up to 15 from prompt lookup"),
        (("--spec-draft-n-max", "0"), "none"),
    ],
)
def test_the_plan_says_what_drafts(mini_gguf, flags, line):
    assert f"\ndrafts        {line}\n" in subprocess.check_output([HERON, "info", mini_gguf, *flags], text=True)
