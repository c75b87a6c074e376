"""Two replicas behind SGLang's router, started by the command in docs/deployment.md."""

import json
import os
import re
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from paths import ROOT
from serving import CHAT, COMPLETIONS, GREETING, HELLO, PATIENCE, Server, free_port, hang_up, joined, start_stream, user

pytestmark = pytest.mark.router

KEY = "secret"
NAMES = ["Pia", "Gus", "Milo", "Dev"]


class Keyed(Server):
    def send(self, method, path, body=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"} if headers is None else headers
        return super().send(method, path, body, headers, **options)


class Router(Keyed):
    def __init__(self, process, port, replicas):
        self.process, self.port, self.replicas = process, port, replicas

    def await_healthy(self, count):
        deadline = time.monotonic() + PATIENCE
        while True:
            with suppress(ConnectionRefusedError):
                if sum(worker["is_healthy"] for worker in self.get("/workers")["workers"]) == count:
                    return
            assert self.process.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)

    def who_answers(self, body):
        """The replica that a chat went to, and its reply."""
        before = [replica.get("/v1/stats")["total_requests"] for replica in self.replicas]
        reply = self.post(CHAT, body)
        after = [replica.get("/v1/stats")["total_requests"] for replica in self.replicas]
        (index,) = (i for i in range(len(before)) if after[i] != before[i])
        return self.replicas[index], reply

    @contextmanager
    def one_replica_busy(self):
        """And hanging up must reach that replica."""
        connection, _ = start_stream(self, {"model": "any", "prompt": "1, ", "max_tokens": 60000, "ignore_eos": True})
        (busy,) = (replica for replica in self.replicas if replica.metrics()["heron_requests_held"])
        yield
        hang_up(connection)
        busy.await_metric("heron_requests_total 499", 1)


def documented_command(port, replicas):
    """With this test's addresses in place of the page's."""
    page = (ROOT / "docs" / "deployment.md").read_text().replace("\\\n", "")
    pin = re.search(r"pip install (\S+)", page)[1]
    assert pin in (ROOT / "requirements" / "router.txt").read_text().split()
    ours = {"sglang-router": ROOT / "build-router/bin/sglang-router", "$KEY": KEY, "30000": port, "29000": free_port()}
    ours |= {f"http://10.0.0.{i + 1}:8080": f"http://127.0.0.1:{replica.port}" for i, replica in enumerate(replicas)}
    line = re.search(r"^ +(sglang-router launch .*)", page, re.MULTILINE)[1]
    command = [str(ours.get(word, word)) for word in shlex.split(line)]
    assert set(re.findall(r"\d+(?:\.\d+){3}", " ".join(command[1:]))) == {"127.0.0.1"}
    return command


@pytest.fixture
def router(mini_gguf):
    replicas = [Keyed(mini_gguf, "--api-key", KEY, "-t", "1", "-c", "65536", "--temp", "0") for _ in range(2)]
    port, processes = free_port(), [replica.process for replica in replicas]
    try:
        # The router looks for the model's tokenizer, which it can do without, and must not ask the real hub.
        environment = {"PATH": os.environ["PATH"], "HF_ENDPOINT": f"http://127.0.0.1:{replicas[0].port}"}
        processes.append(subprocess.Popen(documented_command(port, replicas), env=environment))
        router = Router(processes[-1], port, replicas)
        router.await_healthy(2)
        yield router
    finally:
        for process in processes:
            process.kill()
            process.wait()


class Conversation:
    def __init__(self, router, name):
        self.router, self.name, self.messages = router, name, []

    def say(self, text):
        self.messages.append(user(text))
        replica, reply = self.router.who_answers({**HELLO, "messages": self.messages, "max_tokens": 20})
        self.messages.append(reply["choices"][0]["message"])
        return replica, reply["usage"]


def spread_conversations(router):
    """Each with its first turn's replica and usage. A tie goes one way, so half begin while that replica is busy."""
    conversations = [Conversation(router, name) for name in NAMES]

    def begin(conversation):
        return conversation, *conversation.say(f"{conversation.name} is my name. " * 12)

    begun = [begin(conversation) for conversation in conversations[:2]]
    with router.one_replica_busy():
        begun += [begin(conversation) for conversation in conversations[2:]]
    assert {replica for _, replica, _ in begun} == set(router.replicas)
    return begun


def test_conversations_stay_on_their_cache(router):
    for conversation, home, usage in spread_conversations(router):
        for _ in range(3):
            read_before = usage["prompt_tokens"]
            replica, usage = conversation.say("What is my name?")
            assert replica is home
            # The template writes the opening of a past reply otherwise than that of a new one.
            assert usage["prompt_tokens_details"]["cached_tokens"] >= read_before - 8


def test_new_requests_all_succeed_when_a_replica_is_killed(router):
    doomed, _ = router.who_answers(HELLO)  # so that the same request is drawn to it afterwards
    doomed.process.kill()
    doomed.process.wait()

    def ask(i):
        if i % 2:
            return joined(router.stream(CHAT, HELLO), "content")
        return router.post(CHAT, HELLO)["choices"][0]["message"]["content"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(24))) == [GREETING.decode()] * 24
    router.await_healthy(1)

    with subprocess.Popen([*doomed.process.args, "--port", str(doomed.port)]) as restarted:
        try:
            router.await_healthy(2)
        finally:
            restarted.kill()


def test_one_clients_mistakes_shut_nobody_out(router):
    for _ in range(30):
        refusal = router.request("POST", CHAT, {**HELLO, "logit_bias": {"999999": 1}})
        assert refusal.status == 400 and json.loads(refusal.body)["error"]["param"].startswith("logit_bias")
    assert router.post(CHAT, HELLO)["choices"][0]["message"]["content"] == GREETING.decode()


def on_the_wire(message):
    calls = [
        {**call, "function": {**call["function"], "arguments": json.dumps(call["function"]["arguments"])}}
        for call in message.get("tool_calls", [])
    ]
    return {**message, "tool_calls": calls} if calls else message


def test_what_the_router_carries(router, mini_cases):
    direct = router.replicas[0]
    for case in mini_cases:
        body = {"messages": [on_the_wire(message) for message in case["messages"]], "tools": case["tools"] or None}
        body["chat_template_kwargs"] = {"enable_thinking": case["enable_thinking"]}
        usage = router.post(CHAT, body)["usage"]
        assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(case["prompt_tokens"]), len(case["tokens"]))
    completion = {"model": "any", "prompt": "12, 13,", "max_tokens": 8}
    assert router.post(COMPLETIONS, completion)["choices"] == direct.post(COMPLETIONS, completion)["choices"]
    assert [model["id"] for model in router.get("/v1/models")["data"]] == [direct.get("/v1/models")["data"][0]["id"]]

    assert router.request("POST", CHAT, {**HELLO, "repeat_last_n": "never arrives"}).status == 200
    assert router.request("POST", CHAT, {**HELLO, "max_tokens": -1}).status == 400

    assert router.post("/v1/responses", {"model": "any", "input": "Hello"})["status"] == "completed"
    assert router.request("POST", "/v1/messages", {**HELLO, "model": "any", "max_tokens": 8}).status == 404
    assert [router.request("GET", path).status for path in ("/", "/metrics")] == [404, 404]
    assert router.request("POST", CHAT, HELLO, headers={"Content-Type": "application/json"}).status == 401


def test_the_router_listens_on_loopback_alone(router):
    process = Path("/proc") / str(router.process.pid)
    files = set()
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):  # a health check's socket may close meanwhile
            files.add(os.readlink(descriptor))
    sockets = [line.split() for table in process.glob("net/tcp*") for line in table.read_text().splitlines()[1:]]
    listening = [row[1].split(":")[0] for row in sockets if row[3] == "0A" and f"socket:[{row[9]}]" in files]
    assert listening == ["0100007F"] * 2  # 127.0.0.1, for requests and for metrics
