"""What one API key, or one cache_salt, can learn of another's requests: nothing."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from apis import APIS
from paths import DATA
from serving import COMPLETIONS, Server

ALICE, BOB = "alices-key", "bobs-key"
KEYS = ("--api-key", f"{ALICE},{BOB}", "-t", "1")
SECRET = "My PIN is " + "934482" * 40
PLAIN = DATA / "tiny" / "qwen3" / "model.gguf"  # with no GDN layers, so that a prefix of any length is reused
ENDLESS = {"prompt": "1", "ignore_eos": True, "n": 128, "stream": True}


@pytest.fixture(scope="module")
def server(mini_gguf):
    with Server(mini_gguf, *KEYS, "-c", "4096", "-np", "2") as running:
        yield running


def ask(server, key, path, body=None, method="POST"):
    reply = server.request(method, path, body, headers={"x-api-key": key})
    assert reply.status == 200, reply.body
    return json.loads(reply.body)


def cached(server, key, prompt, **fields):
    usage = ask(server, key, COMPLETIONS, {"prompt": prompt, "max_tokens": 1, **fields})["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS, ids=repr)
def test_a_prompt_is_reused_only_under_its_own_key_and_salt(server, api, stream):
    def reuses(headers, **fields):
        body = api.body(f"{api} {stream} {SECRET}", limit=1) | {"stream": stream} | fields
        reply = server.request("POST", api.path, body, headers=headers).body
        return (api.read_stream(reply) if stream else api.read_whole(json.loads(reply))).usage[1] > 0

    scopes = [({"x-api-key": key}, {"cache_salt": salt}) for key in (ALICE, BOB) for salt in (None, "ann", "anna")]
    assert [reuses(headers, **fields) for headers, fields in scopes] == [False] * len(scopes)
    assert [reuses(headers, **fields) for headers, fields in scopes] == [True] * len(scopes)
    assert reuses({"Authorization": f"Bearer {ALICE}"})


def test_not_one_token_can_be_guessed():
    with Server(PLAIN, *KEYS, "-c", "512", "--pooling", "last") as server:
        cached(server, ALICE, SECRET)
        ask(server, ALICE, "/v1/embeddings", {"input": "Embedded: " + SECRET})
        assert cached(server, BOB, SECRET[:12]) == cached(server, BOB, "Embedded: " + SECRET) == 0
        assert cached(server, ALICE, SECRET[:12]) > 0 and cached(server, ALICE, "Embedded: " + SECRET) > 200
    assert "diverged" not in "".join(server.log)


def test_the_totals_are_the_same_for_a_right_guess_and_a_wrong_one():
    def totals_after(guess):
        with Server(PLAIN, *KEYS, "-c", "512") as server:
            cached(server, ALICE, SECRET)
            cached(server, BOB, guess)
            server.await_metric("heron_reply_tokens_total", 2, headers)
            totals = server.metrics(headers) | ask(server, BOB, "/v1/stats", method="GET")
        return {name: value for name, value in totals.items() if name.endswith(("tokens", "tokens_total"))}

    headers = {"x-api-key": BOB}
    right, wrong = totals_after(SECRET), totals_after(SECRET.replace("934482", "111111"))
    assert right == wrong and right["heron_cached_tokens_total"] == 0


def test_a_salt_needs_no_key():
    with Server(PLAIN, "-t", "1", "-c", "512") as server:
        reused = [cached(server, "any", SECRET, cache_salt=salt) > 0 for salt in (None, "a", "b", "a", "")]
    assert reused == [False, False, False, True, True]


def test_requests_that_arrive_together_share_nothing(server):
    prompt = "together " + SECRET * 8
    with ThreadPoolExecutor(2) as clients:
        assert list(clients.map(lambda key: cached(server, key, prompt), [ALICE, BOB])) == [0, 0]


def test_every_tier_is_kept_apart_and_flushed_apart(mini_gguf, tmp_path):
    """The pool holds one prompt, so the others are in host memory, and after a restart on disk."""
    flags = (*KEYS, "-c", "300", "-np", "1", "--cache-ram", "32", "--cache-dir", tmp_path)
    first, second, third = (f"{number} {SECRET}" for number in range(3))
    with Server(mini_gguf, *flags) as server:
        assert [cached(server, ALICE, prompt) for prompt in (first, second, third)] == [0, 0, 0]
        assert cached(server, BOB, first) == 0 < cached(server, ALICE, first)
    stored = b"".join(path.name.encode() + path.read_bytes() for path in tmp_path.glob("*/*"))
    digest = hashlib.sha256(ALICE.encode())
    assert not any(trace in stored for trace in (ALICE.encode(), digest.digest()[:8], digest.hexdigest()[:16].encode()))
    with Server(mini_gguf, *flags) as server:
        assert cached(server, BOB, second) == cached(server, BOB, second, cache_salt="salt") == 0
        assert cached(server, ALICE, second) > 0
        ask(server, BOB, "/flush_cache")
        assert all(cached(server, ALICE, prompt) > 0 for prompt in (second, first, third))
        assert cached(server, BOB, first) == cached(server, BOB, second, cache_salt="salt") == 0


def test_a_key_sees_and_aborts_only_its_own_requests(server):
    def occupants(key):
        return [set(slot) for slot in ask(server, key, "/slots", method="GET") if slot["is_processing"]]

    with closing(server.send("POST", COMPLETIONS, ENDLESS, {"x-api-key": ALICE})) as connection:
        events = connection.getresponse()
        name = {"rid": json.loads(events.readline().removeprefix(b"data: "))["id"]}
        assert occupants(BOB) == [{"id", "n_ctx", "speculative", "is_processing"}]
        assert "params" in occupants(ALICE)[0]
        assert not ask(server, BOB, "/abort_request", name)["success"]
        assert ask(server, ALICE, "/abort_request", name)["success"]
        assert b'"abort"' in events.read()
