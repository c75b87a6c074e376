"""Slow clients, full queues and stopping."""

import http.client
import json
import re
import resource
import select
import signal
import subprocess
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest
from apis import Responses, function
from paths import HERON
from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    GREETING,
    HELLO,
    PATIENCE,
    Server,
    error_of,
    events_of,
    raw_post,
    reply_on,
    start_stream,
)

MAX_REQUESTS, MAX_CONNECTIONS, MAX_BODY, MAX_HELD, MAX_ARRIVING = 1024, 4096, 32 << 20, 384 << 20, 128 << 20
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
LONG_NAME = "n" * 100_000  # is in every event, so a short stream fills the socket


@pytest.fixture(scope="module", autouse=True)
def descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * MAX_CONNECTIONS)), hard))


@pytest.fixture(scope="module")
def impatient(mini_gguf):
    with Server(mini_gguf, "-c", "4096", "-t", "1", "--timeout", "1", "--alias", LONG_NAME) as running:
        yield running


def test_an_idle_connection_is_closed(impatient):
    with impatient.connect() as unused, impatient.connect() as used:
        used.sendall(HEALTH)
        assert reply_on(used).status == 200
        assert unused.recv(1) == used.recv(1) == b""


def test_a_sender_that_dribbles_or_stalls_is_refused(impatient):
    with impatient.connect() as dribbler, impatient.connect() as staller:
        staller.sendall(raw_post(HELLO)[:-1])
        dribbler.sendall(b"GET /health HTTP/1.1\r\nCookie: ")
        for _ in range(PATIENCE * 10):
            if select.select([dribbler], [], [], 0.1)[0]:
                break
            dribbler.sendall(b"x")
        else:
            raise AssertionError("the dribbler is still welcome")
        for connection in dribbler, staller:
            assert "--timeout" in error_of(reply_on(connection), 408)["message"]


def test_a_steady_sender_may_take_longer_than_the_timeout(impatient):
    data = raw_post({**HELLO, "padding": "x" * 750_000})
    with impatient.connect() as connection:
        for start in range(0, len(data), 50_000):
            assert not select.select([connection], [], [], 0.1)[0]
            connection.sendall(data[start : start + 50_000])
        assert GREETING in reply_on(connection).body


def test_a_stream_that_is_not_read_is_cancelled(mini_gguf):
    body = {**HELLO, "stream": True, "ignore_eos": True, "max_tokens": 4000}
    with Server(mini_gguf, "-c", "4096", "-t", "1", "--alias", LONG_NAME) as server, server.connect() as connection:
        connection.sendall(raw_post(body))
        server.await_log("4.0 MiB of its stream is unread")
        assert int(server.await_log(r" 499: .* (\d+) reply tokens")[1]) < body["max_tokens"]
        server.await_metric("heron_connections", 1)


def test_streams_that_are_not_read_share_a_limit(mini_gguf):
    """A stream that gets ahead of the others meets its own limit first, so new ones come until enough overlap."""
    body = {**HELLO, "stream": True, "ignore_eos": True, "max_tokens": 900}
    flags = ("-c", "1024", "-t", "1", "-np", "16", "--memory", "170", "--alias", LONG_NAME)
    with Server(mini_gguf, *flags) as server, ExitStack() as stack:
        for stream in range(400):
            if stream >= 16 and server.await_log(r"more than (.*) of its stream is unread")[1] == "16.0 KiB":
                return
            stack.enter_context(server.connect()).sendall(raw_post(body))
    raise AssertionError("every stream was allowed its own 4 MiB")


def test_a_stream_may_open_with_more_than_a_client_may_fall_behind(impatient):
    """The Responses API repeats the tools, even those that the model is not shown."""
    api, deferred = Responses(), function("rare") | {"description": "x" * (5 << 20), "defer_loading": True}
    assert api.ask(impatient, api.body(tools=[deferred], limit=4), stream=True).usage[2] == 4


def test_replies_that_are_not_read_end_the_connection(impatient):
    with impatient.connect() as connection:
        connection.sendall(HEALTH.replace(b"/health", b"/v1/models") * 500)
        impatient.await_log("its reply went unread for 1 s")


def test_the_limit_on_json_values(impatient):
    assert "JSON values" in error_of(impatient.request("POST", CHAT, {"a": [{}] * 500_000}), 413)["message"]
    assert GREETING in impatient.request("POST", CHAT, {**HELLO, "text": '\\",[{' * 400_000}).body


def test_a_body_that_an_empty_queue_could_not_hold_is_not_worth_sending_again(impatient):
    nested = '{"a":' * 100 + "0" + "}" * 100
    body = '{"a": [' + ",".join([nested] * 8000) + "]}"
    assert "384 MiB" in error_of(impatient.request("POST", CHAT, body.encode()), 413)["message"]


def test_a_body_of_objects_counts_for_the_memory_that_it_takes(smollm):
    with Server(smollm, "-t", "1") as server:
        before = server.memory("RssAnon")
        connection, _ = start_stream(server, {**ENDLESS, "padding": [{}] * 300_000})
        assert server.memory("RssAnon") - before < 1.5 * server.metrics()["heron_request_body_bytes"]
        connection.close()


def test_the_limit_on_connections(mini_gguf):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    limit = min(MAX_CONNECTIONS, hard * 3 // 4)
    low_soft_limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, hard))
    with Server(mini_gguf, "-c", "256", "-t", "1", preexec_fn=low_soft_limit) as server:
        with ExitStack() as stack:
            last = [stack.enter_context(server.connect()) for _ in range(limit)][-1]
            last.sendall(HEALTH)
            assert reply_on(last).status == 200
            refused = server.request("POST", CHAT, HELLO)
            assert f"{limit} connections" in error_of(refused, 503)["message"]
            assert int(refused.headers["Retry-After"]) > 0
        for _ in range(PATIENCE * 100):
            if server.request("GET", "/health").status == 200:
                return
        raise AssertionError("closed connections still count")


def test_the_limit_on_bodies_that_are_arriving(mini_gguf):
    unfinished = f"POST {CHAT} HTTP/1.1\r\nContent-Length: {MAX_BODY}\r\n\r\n".encode().ljust(MAX_BODY)
    with Server(mini_gguf, "-c", "256", "-t", "1") as server, ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(MAX_ARRIVING // MAX_BODY + 1)]
        for connection in connections:
            with suppress(ConnectionError):
                connection.sendall(unfinished)
        refused = select.select(connections, [], [], PATIENCE)[0][0]
        assert "128 MiB" in error_of(reply_on(refused), 503)["message"]
        assert GREETING in server.request("POST", CHAT, HELLO).body


def test_waiting_for_the_model_is_not_timed_and_held_bodies_are_limited(smollm):
    heavy = json.dumps({**ENDLESS, "stream": True, "padding": [None] * 950_000}).encode()
    weight = len(heavy) + 950_000 * 128
    with Server(smollm, "-t", "1", "--timeout", "1") as server, ExitStack() as stack:
        silent = stack.enter_context(closing(server.send("POST", COMPLETIONS, ENDLESS)))
        prefilling, _ = start_stream(server, {"prompt": "two " * 8000})
        stack.callback(prefilling.close)
        with ExitStack() as held:
            for _ in range(MAX_HELD // weight):
                assert held.enter_context(closing(server.send("POST", COMPLETIONS, heavy))).getresponse().status == 200
            assert "queue is full" in error_of(server.request("POST", COMPLETIONS, heavy), 503)["message"]
        assert not select.select([silent.sock], [], [], 1.5)[0]
        assert "dropped" not in "".join(server.log)
        stack.close()
        server.await_metric("heron_request_body_bytes", 0)


def assert_told_of_the_stop(events):
    assert "shutting down" in json.loads(events_of(events.read())[-1])["error"]["message"]


def test_a_full_queue_refuses_and_a_signal_ends_every_request(smollm):
    with Server(smollm, "-t", "1") as server:
        whole = server.send("POST", COMPLETIONS, ENDLESS)
        streams = [start_stream(server, ENDLESS) for _ in range(MAX_REQUESTS - 1)]
        assert {events.status for _, events in streams} == {200}
        refused = server.request("POST", COMPLETIONS, ENDLESS)
        assert "queue is full" in error_of(refused, 503)["message"]
        assert int(refused.headers["Retry-After"]) > 0
        assert [server.request("GET", path).status for path in ("/health", "/v1/models")] == [200, 200]
        assert server.metrics()["heron_requests_held"] == MAX_REQUESTS

        server.process.terminate()
        server.await_log("stopping")
        assert "shutting down" in error_of(server.request("POST", COMPLETIONS, ENDLESS), 503)["message"]
        assert server.process.wait(PATIENCE) == 0
        assert "shutting down" in error_of(reply_on(whole.sock), 503)["message"]
        whole.close()
        for connection, events in streams:
            assert_told_of_the_stop(events)
            connection.close()


def test_a_short_request_finishes_after_a_signal(mini_gguf):
    with Server(mini_gguf, "-c", "256", "-t", "1") as server:
        connection, events = start_stream(server, {"prompt": "Hello", "ignore_eos": True, "max_tokens": 60})
        server.process.send_signal(signal.SIGINT)
        assert events_of(events.read())[-1] == "[DONE]"
        assert server.process.wait(PATIENCE) == 0
        connection.close()


def test_a_second_signal_cancels_requests(smollm):
    with Server(smollm, "-t", "1") as server:
        connection, events = start_stream(server, ENDLESS)
        server.process.send_signal(signal.SIGINT)
        server.await_log("stopping")
        server.process.send_signal(signal.SIGINT)
        assert_told_of_the_stop(events)
        assert server.process.wait(PATIENCE) == 0
        connection.close()


def test_a_log_that_is_not_read_loses_lines_and_counts_them(mini_gguf, tmp_path):
    command = [HERON, "serve", mini_gguf, "-c", "256", "-t", "1", "--port", "0", "--log-file", tmp_path / "log"]
    requests = 2000
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, pipesize=4096) as process:
        try:
            port = int(next(line for line in process.stderr if "listening on" in line).split(":")[-1])
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:

                def flood():
                    for path in ["/" + "x" * 100] * requests + ["/metrics"]:
                        connection.request("GET", path)
                        body = connection.getresponse().read()
                    return int(re.search(rb"^heron_log_lines_dropped_total (\d+)", body, re.M)[1])

                dropped = flood()
                lines = [next(process.stderr) for _ in range(requests - dropped + 1)]
                assert lines[-1].startswith(f"warning: {dropped} lines") and all(
                    " 404: " in line for line in lines[:-1]
                )
                assert flood() > dropped
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
    assert (tmp_path / "log").read_text().count(" 404: ") == 2 * requests
