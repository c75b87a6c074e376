"""Large requests, and those past a limit, on a server whose processor time and memory the kernel caps."""

import ctypes
import itertools
import json
import math
import resource
import select
import string
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from apis import APIS, MESSAGES, RESPONSES, Chat, function
from paths import DATA, real_templates
from serving import CHAT, COMPLETIONS, Server, raw_post, reply_on, user

MODEL = DATA / "tiny" / "qwen35" / "model.gguf"
TEMPLATE = real_templates() / "qwen3_5_think.jinja"
SPARE_MEMORY = 8 << 20
SENTENCE = "The heron stands in the shallows, and waits for a fish to pass. "


def tools(count):
    """Each is about 600 bytes, and no two have the same schema."""
    return [
        function(
            f"tool_{number}",
            [f"path_{number}"],
            **{f"path_{number}": {"type": "string", "description": SENTENCE * 2}},
            mode={"enum": ["read", "write", f"mode_{number}"]},
            lines={"type": "array", "items": {"type": "integer", "minimum": 0}},
        )
        | {"description": SENTENCE * 4}
        for number in range(count)
    ]


def round_of(path, number):
    """A question, a call, its result and an answer."""
    name, key, arguments = "tool_0", f"call_{number}", {"path_0": f"file_{number}"}
    call = {"name": name, "arguments": json.dumps(arguments)}
    work = {
        CHAT: [
            {"role": "assistant", "tool_calls": [{"id": key, "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": key, "content": SENTENCE},
        ],
        RESPONSES: [
            {"type": "function_call", "call_id": key, **call},
            {"type": "function_call_output", "call_id": key, "output": SENTENCE},
        ],
        MESSAGES: [
            {"role": "assistant", "content": [{"type": "tool_use", "id": key, "name": name, "input": arguments}]},
            user([{"type": "tool_result", "tool_use_id": key, "content": SENTENCE}]),
        ],
    }
    return [user(SENTENCE), *work[path], {"role": "assistant", "content": SENTENCE}]


def with_messages(api, count, choice=None):
    messages = [message for number in range(count // 4) for message in round_of(api.path, number)]
    return api.body(tools=tools(1), choice=choice) | {
        "input" if api.path == RESPONSES else "messages": [*messages, user(SENTENCE)]
    }


# At a scale of 1: 64 KB of prompt, 40 tools, 200 messages.
SHAPES = {
    "prompt": lambda api, scale: api.body(SENTENCE * 1000 * scale),
    "tools": lambda api, scale: api.body(tools=tools(40 * scale)),
    "required call": lambda api, scale: api.body(tools=tools(40 * scale), choice="required"),
    "messages": lambda api, scale: with_messages(api, 200 * scale),
}


def processor_seconds(server):
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(server.process.pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


@contextmanager
def capped_server(seconds, memory, context, template=TEMPLATE):
    """Beyond what it took to start, more processor time kills it, and more memory fails to allocate."""
    with Server(MODEL, "-t", "1", "-np", "1", "-c", str(context), "--chat-template-file", template) as server:
        caps = {
            resource.RLIMIT_CPU: math.ceil(processor_seconds(server) + seconds),
            resource.RLIMIT_DATA: server.memory("VmData") + memory,
        }
        for kind, cap in caps.items():
            resource.prlimit(server.process.pid, kind, (cap, cap))
        yield server


def allowance(body):
    """Seconds and bytes, in proportion to its size."""
    return len(body) / 1e6, SPARE_MEMORY + 60 * len(body)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [10, pytest.param(100, marks=pytest.mark.soak)])
@pytest.mark.parametrize("api", APIS, ids=str)
def test_a_large_request_is_prepared_in_proportion_to_its_size(api, scale, shape):
    """A stream opens once its prompt and grammar are made. Attention, which comes next, is quadratic by nature."""
    body = json.dumps(SHAPES[shape](api, scale) | {"stream": True}).encode()
    with (
        capped_server(*allowance(body), context=len(body) * 2) as server,
        closing(server.send("POST", api.path, body)) as connection,
    ):
        with connection.getresponse() as reply:
            assert reply.status == 200, reply.read()
        connection.close()
        prompt_tokens = int(server.await_log(r" 499: (\d+) prompt tokens")[1])
    assert prompt_tokens > len(body) // 4


@pytest.mark.parametrize("api", APIS, ids=str)
def test_a_call_is_chosen_among_thousands_of_tools(api, tmp_path):
    """The template shows only the first, which keeps the prompt short. The grammar has them all."""
    template = tmp_path / "first.jinja"
    template.write_text("{% set tools = tools[:1] if tools else tools %}" + TEMPLATE.read_text())
    offered = tools(4000)
    body = api.body(tools=offered, choice="required", limit=60)
    with capped_server(*allowance(json.dumps(body)), 4096, template) as server:
        name, _ = api.ask(server, body).calls[0]
    assert name in {tool["name"] for tool in offered}


def many_values(count):
    return '{"a": [' + "{}," * (count // 2) + "{}]}"


def calls_with(arguments, count):
    """The same history, for each API."""
    call = {"name": "f", "arguments": arguments}
    return {
        CHAT: {"messages": [{"role": "assistant", "tool_calls": [{"function": call}] * count}]},
        RESPONSES: {"input": [{"type": "function_call", **call}] * count},
        MESSAGES: {
            "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "name": "f", "input": arguments}] * count}
            ]
        },
    }


def with_schema(schema):
    return Chat().body(schema=schema)


# The path, a maker of the body, the status, and words of the refusal.
REFUSALS = {
    "body": (CHAT, lambda: b" " * ((32 << 20) + 1), 413, "32 MiB"),
    "nesting": (CHAT, lambda: b"[" * 900_000, 400, "128 deep"),
    "values": (CHAT, lambda: many_values(4_000_000).encode(), 413, "JSON values"),
    **{
        f"values in arguments, {api}": (
            api.path,
            lambda api=api: calls_with(many_values(4_000_000), 1)[api.path],
            413,
            "JSON values",
        )
        for api in APIS
    },
    "values in many arguments": (
        CHAT,
        lambda: calls_with(json.dumps({"a": [0] * 10_000}), 400)[CHAT],
        413,
        "JSON values",
    ),
    "context": (CHAT, lambda: Chat().body(SENTENCE * 50_000), 400, "context length"),
    "context, by one word": (CHAT, lambda: Chat().body("he" * 500_000), 400, "context length"),
    "listed tokens": ("/tokenize", lambda: {"content": "1" * 2_000_001}, 400, "2000000"),
    "prompts": (COMPLETIONS, lambda: {"prompt": ["a"] * 500_000}, 400, "1024 prompts"),
    "stop strings": (CHAT, lambda: Chat().body() | {"stop": ["a"] * 500_000}, 400, "64"),
    "pattern": (CHAT, lambda: with_schema({"pattern": "(a{1000}){1000}"}), 400, "pattern"),
    "automaton": (CHAT, lambda: with_schema({"pattern": "^[ab]*a[ab]{40}$"}), 400, "pattern"),
    "alternatives": (
        CHAT,
        lambda: with_schema({"allOf": [{"anyOf": [{"minLength": n}, {"maxLength": 99 + n}]} for n in range(40)]}),
        400,
        "schema",
    ),
}


@pytest.mark.parametrize("limit", REFUSALS)
def test_a_refusal_takes_little_time_and_memory(limit):
    path, make_body, status, words = REFUSALS[limit]
    with capped_server(3, 192 << 20, context=4096) as server:
        reply = server.request("POST", path, make_body())
        assert reply.status == status, reply.body
        assert words in json.loads(reply.body)["error"]["message"]
        assert server.post(CHAT, Chat().body(limit=1))["usage"]["completion_tokens"] == 1


MAX_PAUSE = 1  # second of the server's processor time


@contextmanager
def beside_a_stream(server):
    """Checks that the server did little between any two of the stream's events, and stayed within its plan."""
    pauses, done = [], threading.Event()

    def watch(connection):
        before, is_last = processor_seconds(server), False
        while not is_last and (data := connection.recv(1 << 22)):
            is_last, now = done.is_set(), processor_seconds(server)
            pauses.append((now - before) / max(1, data.count(b"data: ")))  # several, if this thread was late
            before = now
        pauses.append(0 if is_last else math.inf)

    with server.connect() as connection:
        body = Chat().body() | {"stream": True, "ignore_eos": True, "temperature": 1, "n": 128}
        connection.sendall(raw_post(body, headers="x-api-key: other\r\n"))
        assert connection.recv(1)
        watcher = threading.Thread(target=watch, args=[connection])
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
    assert max(pauses) < MAX_PAUSE
    assert_within_plan(server)


def assert_within_plan(server):
    assert server.memory("VmHWM") < server.metrics(KEY)["heron_memory_planned_bytes host"]


KEY = {"x-api-key": "k"}


@pytest.fixture(scope="module")
def tight(mini_gguf):
    with Server(mini_gguf, "-t", "1", "-c", "4096", "-np", "2", "--memory", "200", "--api-key", "k,other") as server:
        yield server


def many_patterns():
    pairs = itertools.islice(itertools.combinations(string.ascii_letters, 2), 600)
    return {"anyOf": [{"type": "string", "pattern": f"^[^{a}{b}]*$"} for a, b in pairs]}


def long_tables():
    """Each option takes 4 MB once it is compiled."""
    pattern = "^(aaa|bbbbb){0,300}$"
    return {"anyOf": [{"type": "string", "pattern": pattern, "minLength": 500 + n} for n in range(200)]}


MANY_SCORES = {"n": 128, "logprobs": True, "top_logprobs": 20, "ignore_eos": True}

# The path, a maker of the body, the status, and words of the reply.
BURDENS = {
    **{
        f"{name}, {api}": (api.path, lambda api=api, length=length: api.body(f"a{' ' * length}b"), status, words)
        for api in APIS
        for name, length, status, words in [
            ("30 MB of spaces", 30_000_000, 413, "memory plan"),
            ("2 MB of spaces", 2_000_000, 400, "too long" if api.path == MESSAGES else "at least"),
        ]
    },
    "a raw prompt of one word": (COMPLETIONS, lambda: {"prompt": "he" * 1_000_000}, 400, "at least"),
    "a count": (MESSAGES + "/count_tokens", lambda: {"messages": [user("1" * 2_000_000)]}, 200, ":20000"),
    "pieces": ("/tokenize", lambda: {"content": "1" * 1_999_999, "with_pieces": True}, 400, "memory plan"),
    "values": (CHAT, lambda: many_values(600_000).encode(), 413, "memory plan"),
    "patterns": (CHAT, lambda: Chat().body(schema=many_patterns(), limit=12), 200, "choices"),
    "tables": (CHAT, lambda: Chat().body(schema=long_tables()), 400, "memory plan"),
    "tables, not strict": (CHAT, lambda: Chat().body(limit=2) | {"json_schema": long_tables()}, 200, "choices"),
    **{
        f"tools, {api}": (api.path, lambda api=api: api.body(tools=[{"name": "t"}] * 15_000), 413, "memory plan")
        for api in APIS
    },
    "logprobs": (CHAT, lambda: Chat().body(limit=900) | MANY_SCORES, 400, "stream it"),
    "logprobs that fit": (CHAT, lambda: Chat().body(limit=2) | MANY_SCORES, 200, '"index":127'),
}


@pytest.mark.parametrize("burden", BURDENS)
def test_a_heavy_request_costs_others_little(tight, burden):
    path, make_body, status, words = BURDENS[burden]
    body = make_body()
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    with beside_a_stream(tight):
        reply = tight.request("POST", path, body, headers=KEY)
    assert reply.status == status and words.encode() in reply.body, reply.body[:500]


def test_schemas_that_wait_count_against_the_queue(tight):
    body = Chat().body() | {"json_schema": long_tables(), "stream": True, "n": 128}
    with ExitStack() as stack:
        replies = [stack.enter_context(closing(tight.send("POST", CHAT, body, KEY))).getresponse() for _ in range(4)]
        assert replies[0].status == 200 and replies[0].headers["Heron-Not-Enforced"]
        assert replies[-1].status == 503 and b"queue is full" in replies[-1].read()
    assert_within_plan(tight)


def test_large_requests_leave_no_memory_behind(mini_gguf):
    """They are prepared on several threads, each of which has its own heap."""
    body = json.dumps({"content": "1" * 900_000, "with_pieces": True}).encode()
    with Server(mini_gguf, "-t", "1", "-c", "256", "--memory", "150") as server, ThreadPoolExecutor(3) as clients:
        before = server.memory("RssAnon")
        statuses = set(clients.map(lambda _: server.request("POST", "/tokenize", body).status, range(9)))
        assert 200 in statuses and statuses <= {200, 503}
        server.await_metric("heron_requests_held", 0)
        assert server.memory("RssAnon") < before + SPARE_MEMORY


# The headers, the count of clients, the bytes that each sends after those, and the status that it gets.
UPLOADS = {
    "with no key": (f"Content-Length: {32 << 20}", 8, (32 << 20) - 1, 401),
    "a chunk's size": ("x-api-key: k\r\nTransfer-Encoding: chunked", 1, 64 << 20, 400),
}


@pytest.mark.parametrize("upload", UPLOADS)
def test_a_bad_upload_costs_others_little(tight, upload):
    headers, clients, length, status = UPLOADS[upload]
    data = f"POST {CHAT} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + b"1" * length
    with beside_a_stream(tight), ExitStack() as stack:
        for _ in range(clients):
            connection = stack.enter_context(tight.connect())
            connection.sendall(data)
            assert reply_on(connection).status == status
        assert tight.request("POST", CHAT, Chat().body(limit=1) | {"padding": " " * 10**6}, headers=KEY).status == 200


def test_slow_preparations_are_overtaken(tmp_path):
    """Each of the large requests renders until the template's limit, which is far more work than the small one is."""
    template = tmp_path / "slow.jinja"
    loops = "{% for a in range(100000) %}{% for b in range(100000) %}{% endfor %}{% endfor %}"
    template.write_text("{% if messages[0].content == 'slow' %}" + loops + "{% endif %}{{ messages[0].content }}")
    with Server(MODEL, "-t", "1", "-c", "64", "--chat-template-file", template) as server, ExitStack() as stack:
        slow = Chat().body("slow") | {"padding": " " * 2_000_000}
        sockets = [stack.enter_context(closing(server.send("POST", CHAT, slow))).sock for _ in range(4)]
        server.await_metric("heron_requests_held", 4)
        server.post(CHAT, Chat().body(limit=1))
        assert len(select.select(sockets, [], [], 0)[0]) < 2
