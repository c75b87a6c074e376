"""Batching, the prefix cache and the memory plan, through a server on the trained miniature."""

import json
import random
import re
import resource
import shutil
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from model_files import GgufCopy
from paths import DATA, HERON
from planning import least_memory, mebibytes, plan_of
from serving import CHAT, COMPLETIONS, PATIENCE, Server, user

QUIET = ("-t", "1", "-c", "4096")


def digits(count, seed=0):
    """Each is a token."""
    return "".join(random.Random(seed).choices("0123456789", k=count))


def system(content):
    return {"role": "system", "content": content}


def body_for(messages, tokens=24):
    """Sampled, and with logprobs, so that any difference in the logits shows."""
    settings = {"temperature": 1, "seed": 3, "logprobs": True, "top_logprobs": 2, "ignore_eos": True}
    return {"messages": messages, "max_tokens": tokens, **settings}


def ask(server, messages, tokens=24):
    reply = server.post(CHAT, body_for(messages, tokens))
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["usage"]["prompt_tokens"]


def cold(model, messages, tokens=24, *flags):
    with Server(model, *QUIET, *flags) as server:
        choices, cached, _ = ask(server, messages, tokens)
    assert cached == 0
    return choices


def metric(server, name):
    return float(re.search(rf"^heron_{name} (\S+)$", server.request("GET", "/metrics").body.decode(), re.M)[1])


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


FIRST = [system(digits(2000)), user("What is the capital of Austria?")]
SECOND = [*FIRST, {"role": "assistant", "content": "Vienna."}, user("What is the capital of Colombia?")]


@pytest.fixture(scope="module")
def second_cold(mini_gguf):
    return cold(mini_gguf, SECOND)


def test_a_turn_whose_reasoning_was_dropped_is_not_read_again(mini_gguf, second_cold):
    with Server(mini_gguf, *QUIET) as server:
        _, _, first_length = ask(server, FIRST)
        choices, cached, _ = ask(server, SECOND)
        assert choices == second_cold
        assert first_length - 8 <= cached < first_length  # all but "<|im_start|>assistant\n<think>\n"
        server.await_log(r"diverged at token \d+, in messages\[2\] \(assistant\)")
        ask(server, [FIRST[0], user("What is the capital of Peru?"), *SECOND[2:]])
        server.await_log(r"diverged at token \d+, in messages\[1\] \(user\)")


def test_clients_share_a_system_prompt(mini_gguf):
    requests = [[system(digits(900)), user(digits(800, seed))] for seed in range(1, 7)]
    with Server(mini_gguf, *QUIET) as server:
        replies = [ask(server, messages) for messages in requests[:3]]
    with Server(mini_gguf, *QUIET) as server, ThreadPoolExecutor(6) as clients:
        together = list(clients.map(lambda messages: ask(server, messages), requests))
    assert [cached > 900 for _, cached, _ in replies] == [False, True, True]
    assert sorted(cached > 900 for _, cached, _ in together) == [False] + [True] * 5
    assert all(total > 1700 for _, _, total in replies)
    assert [reply[0] for reply in replies] == [reply[0] for reply in together[:3]]


@pytest.mark.parametrize("flags", [(), ("-ctk", "q8_0", "-ctv", "q8_0")])
def test_a_reply_does_not_depend_on_who_else_asked(mini_gguf, flags):
    mine = [user(digits(300))]
    others = [[user(digits(200 + 500 * seed, seed))] for seed in range(1, 6)]
    expected = cold(mini_gguf, mine, 60, *flags)
    with Server(mini_gguf, *QUIET, "-np", "1", *flags) as server:
        ask(server, others[0])
        assert ask(server, mine, 60)[0] == expected
    with Server(mini_gguf, *QUIET, "-np", "1", *flags) as server:
        aborted = server.send("POST", CHAT, {**body_for(others[1], 2000), "stream": True})
        aborted.getresponse().read(2000)
        aborted.close()
        assert ask(server, mine, 60)[0] == expected
    with Server(mini_gguf, "-t", "2", "-c", "4096", *flags) as server, ThreadPoolExecutor(4) as clients:
        replies = list(clients.map(lambda messages: ask(server, messages, 60), [*others[2:4], mine, others[4]]))
        assert replies[2][0] == expected


def test_clients_that_overlap_get_their_solo_replies(tmp_path):
    """On a tiny model, which TSan has time for. Others poll, flush and hang up meanwhile."""
    settings = {"temperature": 1, "top_k": 3, "seed": 1, "ignore_eos": True, "max_tokens": 24}
    bodies = [{"prompt": digits(40) + digits(9 * seed, seed), **settings} for seed in range(6)]
    model = DATA / "tiny" / "qwen35" / "model.gguf"
    with Server(model, "-t", "2", "-c", "256", "-np", "3", "--cache-dir", tmp_path) as server:
        alone = [server.post(COMPLETIONS, body)["choices"] for body in bodies]
        with ThreadPoolExecutor(len(bodies)) as clients:
            replies = [clients.submit(server.post, COMPLETIONS, body) for body in bodies]
            server.send("POST", COMPLETIONS, {**bodies[0], "stream": True}).close()
            for method, path in (("GET", "/metrics"), ("GET", "/slots"), ("POST", "/flush_cache")):
                assert server.request(method, path).status == 200
        assert [reply.result()["choices"] for reply in replies] == alone


def tight_flags(model, context):
    """For a pool of little more than one context."""
    flags = ("-t", "1", "-c", str(context), "-np", "4", "--cache-ram", "0")
    return (*flags, "--memory", str(least_memory(model, *flags)))


def test_preempted_requests_give_the_same_replies(mini_gguf):
    requests = [[user(digits(100, seed))] for seed in range(4)]
    with Server(mini_gguf, *tight_flags(mini_gguf, 1024)) as server, ThreadPoolExecutor(4) as clients:
        replies = list(clients.map(lambda messages: ask(server, messages, 850)[0], requests))
        assert metric(server, "preemptions_total") > 0
    with Server(mini_gguf, *QUIET, "-np", "1") as server:
        assert replies == [ask(server, messages, 850)[0] for messages in requests]


def test_what_leaves_the_pool_comes_back_from_host_memory(mini_gguf, second_cold):
    for host_cache, reused in (("64", True), ("0", False)):
        with Server(mini_gguf, "-t", "1", "-c", "2200", "-np", "1", "--cache-ram", host_cache) as server:
            ask(server, FIRST)
            ask(server, [user(digits(2100, 9))])
            choices, cached, _ = ask(server, SECOND)
            assert choices == second_cold and (cached > 2000) == reused


@pytest.mark.parametrize("family", ["gemma3", "mistral"])
def test_sliding_layers_resume_from_every_tier_with_the_same_tokens(family, tmp_path):
    model = DATA / "tiny" / family / "model"
    assert "window pool" in plan_of(model)
    flags = ("-t", "1", "-c", "3000", "-np", "1")
    first, more, other = (random.Random(count).choices(range(10, 250), k=count) for count in (1000, 100, 2900))

    def complete(server, prompt):
        settings = {"temperature": 1, "seed": 3, "logprobs": 2, "ignore_eos": True, "max_tokens": 60}
        reply = server.post(COMPLETIONS, {"prompt": prompt, **settings})
        return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    def push_out(server):
        for shift in range(16):
            complete(server, other[shift:])

    with Server(model, *flags, "--spec-type", "none") as server:
        expected, cached = complete(server, first + more)
        assert cached == 0
        assert complete(server, first + more) == (expected, 1099)
    with Server(model, *flags, "--cache-dir", tmp_path) as server:
        complete(server, first)
    with Server(model, *flags, "--cache-dir", tmp_path) as server:
        choices, cached = complete(server, first + more)
        assert choices == expected and cached >= 999
    for host_cache, reused in (("64", True), ("0", False)):
        with Server(model, *flags, "--cache-ram", host_cache) as server:
            complete(server, first)
            push_out(server)
            choices, cached = complete(server, first + more)
            assert choices == expected and (cached >= 999) == reused


def cache_files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def saved(mini_gguf, tmp_path):
    """A disk cache that holds the first turn."""
    folder = tmp_path / "a new" / "folder"
    with Server(mini_gguf, *QUIET, "--cache-dir", folder) as server:
        ask(server, FIRST)
    return folder


def test_the_disk_cache_survives_a_restart_and_is_private(mini_gguf, second_cold, saved):
    with Server(mini_gguf, *QUIET, "--cache-dir", saved) as server:
        choices, cached, _ = ask(server, SECOND)
        other = subprocess.run([HERON, "run", mini_gguf, "Hi", "--cache-dir", saved], capture_output=True, input=b"")
    assert choices == second_cold and cached > 2000
    assert {stat.S_IMODE(path.stat().st_mode) for path in saved.rglob("*")} == {0o700, 0o600}
    assert other.returncode == 1 and b"in use by another heron" in other.stderr


@pytest.mark.parametrize("change", ["weights", "kernels", "rope", "build"])
def test_the_disk_cache_is_ignored_when_anything_differs(mini_gguf, tmp_path, monkeypatch, change):
    model = Path(shutil.copy(mini_gguf, tmp_path))
    program = Path(shutil.copy(HERON, tmp_path))

    def cached_tokens(*flags):
        command = [program, "run", model, digits(200), "-n", "1", "-t", "1", "--cache-dir", tmp_path, *flags]
        log = subprocess.run(command, capture_output=True, input="", text=True, check=True).stderr
        return int(re.search(r"prompt: (\d+) new tokens", log)[1]) < 200

    assert [cached_tokens(), cached_tokens()] == [False, True]
    if change == "weights":
        edited = GgufCopy(model)
        edited.tensors["blk.1.ffn_up.weight"][0][77, 5] ^= 1
        edited.write(model)
    elif change == "kernels":
        monkeypatch.setenv("HERON_KERNELS", "portable")
    elif change == "build":
        data = bytearray(program.read_bytes())
        data[data.index(b"\x03\0\0\0GNU\0") + 8] ^= 1  # the first byte of the linker's hash
        program.write_bytes(data)
    assert not cached_tokens(*(["--rope-freq-base", "5000"] if change == "rope" else []))


def test_damaged_files_are_computed_again(mini_gguf, second_cold, saved):
    for index, path in enumerate(sorted(cache_files(saved))):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data if index % 2 else data[: index * 50])
    (saved / "heron-prompts" / "notes.txt").write_text("mine")
    with Server(mini_gguf, *QUIET, "--cache-dir", saved) as server:
        assert ask(server, SECOND)[:2] == (second_cold, 0)
    assert (saved / "heron-prompts" / "notes.txt").read_text() == "mine"


def test_an_idle_server_saves_its_cache_and_may_be_killed(mini_gguf, second_cold, tmp_path):
    server = Server(mini_gguf, *QUIET, "--cache-dir", tmp_path)
    try:
        ask(server, FIRST)
        wait_until(lambda: len(list(tmp_path.rglob("*.page"))) > 2000 / 32 and list(tmp_path.rglob("*.state")))
    finally:
        server.process.kill()
        server.process.wait()
    with Server(mini_gguf, *QUIET, "--cache-dir", tmp_path) as server:
        choices, cached, _ = ask(server, SECOND)
    assert choices == second_cold and cached > 0


def test_a_full_disk_costs_only_the_cache(mini_gguf, second_cold, tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30000, 30000))

    flags = ("-t", "1", "-c", "2200", "-np", "1", "--cache-ram", "0", "--cache-dir", tmp_path)
    with Server(mini_gguf, *flags, preexec_fn=fill_disk) as server:
        ask(server, FIRST)
        ask(server, [user(digits(2100, 9))])
        assert ask(server, SECOND)[0] == second_cold
    assert sum("cannot write to the disk cache" in line for line in server.log) == 1
    assert cache_files(tmp_path) == []


def test_the_disk_cache_keeps_to_its_size(mini_gguf, tmp_path):
    with Server(mini_gguf, *QUIET, "--cache-dir", tmp_path, "--cache-disk", "6") as server:
        for seed in range(3):
            ask(server, [user(digits(2000, seed))])
    assert 4 << 20 < sum(path.stat().st_size for path in cache_files(tmp_path)) <= 6 << 20


def test_what_does_not_fit_is_refused_with_what_would(mini_gguf):
    command = [HERON, "serve", mini_gguf, "--port", "0", "--memory", "150", "-c", "200000"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    fitting = re.search(r"--memory allows 150.0 MiB: --ctx-size (\d+) would fit", result.stderr)[1]
    with Server(mini_gguf, "--memory", "150", "-c", fitting) as server:
        assert json.loads(server.request("GET", "/v1/models").body)["data"][0]["meta"]["n_ctx"] == int(fitting)


def test_memory_stays_inside_the_plan_and_idling_is_free(mini_gguf):
    flags = ("-c", "2048", "-np", "4", "--cache-ram", "24")
    plan = plan_of(mini_gguf, *flags)
    with Server(mini_gguf, *flags) as server, ThreadPoolExecutor(4) as clients:
        assert all(any(plan[name] in line for line in server.log) for name in ("KV pool", "GDN state", "host cache"))

        def peak_after(seeds):
            list(clients.map(lambda seed: ask(server, [user(digits(2000, seed))]), seeds))
            return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024

        def wakings():
            tasks = Path(f"/proc/{server.process.pid}/task").glob("*/status")
            return [re.findall(r"^State:.*|.*ctxt_switches.*", task.read_text(), re.M) for task in tasks]

        def stays_asleep():
            before = wakings()
            time.sleep(2.5)
            return wakings() == before and all("sleeping" in state for state, *_ in before)

        full, later = peak_after(range(10)), peak_after(range(10, 20))
        assert full > sum(mebibytes(plan[name]) for name in ("weights", "KV pool", "GDN state", "host cache"))
        assert later < min(full + 4, mebibytes(plan["total"]))
        wait_until(stays_asleep)


def test_more_memory_than_is_free_is_capped(mini_gguf):
    result = subprocess.run([HERON, "info", mini_gguf, "--memory", str(1 << 30)], capture_output=True, text=True)
    capped = re.fullmatch(r"warning: --memory asks for .*, but is capped at the (.*) that .* allows\n", result.stderr)[
        1
    ]
    total = re.search(r"^total +(.*) at most", result.stdout, re.M)[1]
    assert mebibytes(total) >= mebibytes(plan_of(mini_gguf, "--memory", str(int(mebibytes(capped) * 0.9)))["total"])


@pytest.mark.parametrize(("kind", "name"), [(resource.RLIMIT_AS, "ulimit -v"), (resource.RLIMIT_DATA, "ulimit -d")])
def test_the_plan_keeps_to_a_resource_limit(mini_gguf, kind, name):
    with Server(mini_gguf, "-t", "2", preexec_fn=lambda: resource.setrlimit(kind, (300 << 20, 300 << 20))) as server:
        assert any(f"that {name} allows" in line for line in server.log)
        assert ask(server, FIRST)[2] > 2000
        assert b"context length" in server.request("POST", CHAT, {"messages": [user("1" * 2_000_000)]}).body
