"""Routes, limits, connections and the process's life."""

import http.client
import json
import re
import resource
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from paths import HERON
from serving import CHAT, COMPLETIONS, PATIENCE, Server, error_of, events_of, user

MAX_BODY, MAX_HEADERS, MAX_REQUESTS = 32 << 20, 64 << 10, 256
HELLO = {"messages": [user("Hello")], "temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
GREETING = b"Hello! How can I help?"

# SmolLM2 goes on with this until the context is full, which takes far longer than any test waits.
ENDLESS = {"prompt": "1, " * 40, "temperature": 0, "max_tokens": 8000}


@pytest.fixture(scope="module")
def server(mini_gguf):
    with Server(mini_gguf, "-c", "1024", "-t", "1") as running:
        yield running


@pytest.fixture(scope="module")
def slow_server(smollm):
    with Server(smollm, "-t", "1") as running:
        yield running


def raw_post(body, version="1.1", headers=""):
    data = json.dumps(body)
    return (
        f"POST {CHAT} HTTP/{version}\r\nHost: localhost\r\n{headers}Content-Length: {len(data)}\r\n\r\n{data}".encode()
    )


def read_to_end(connection):
    return connection.makefile("rb").read()


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no ::1")


@pytest.mark.parametrize("host", ["127.0.0.1", pytest.param("::1", marks=needs_ipv6)])
def test_health(server, host):
    reply = server.request("GET", "/health", host=host)
    assert (reply.status, json.loads(reply.body)) == (200, {"status": "ok"})


def test_it_listens_on_loopback_only(server):
    tables = [path.read_text() for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    listening = set(re.findall(rf"(\w+):{server.port:04X} 0+:0000 0A", "".join(tables)))
    assert listening == {"0100007F"} | ({"0" * 24 + "01000000"} if has_ipv6() else set())


def test_unknown_routes_and_methods(server):
    assert "/v1/embeddings" in error_of(server.request("POST", "/v1/embeddings", {}), 404)["message"]
    for method, path, allowed in [
        ("GET", CHAT, "POST"),
        ("OPTIONS", CHAT, "POST"),
        ("POST", "/health", "GET, HEAD"),
        ("PROPFIND", "/v1/models", "GET, HEAD"),
    ]:
        reply = server.request(method, path)
        assert allowed in error_of(reply, 405)["message"]
        assert reply.headers["Allow"] == allowed


def test_other_origins_get_no_access(server):
    for method in "OPTIONS", "POST":
        reply = server.request(method, CHAT, HELLO, headers={"Origin": "http://localhost:1"})
        assert not [name for name in reply.headers if name.lower().startswith("access-control")]


def test_one_connection_carries_pipelined_requests(server):
    padded = {**HELLO, "padding": "x" * 200_000}  # more than is read ahead during a reply
    with server.connect() as connection:
        connection.sendall(raw_post(HELLO))
        connection.sendall(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n" + raw_post({**HELLO, "stream": True}))
        connection.sendall(raw_post(padded, headers="Connection: close\r\n"))
        _, whole, head, stream, last = read_to_end(connection).split(b"HTTP/1.1 200 OK\r\n")
    assert GREETING in whole and b"data: [DONE]" in stream and GREETING in last
    assert head.endswith(b"\r\n\r\n")


def test_an_http_1_0_stream_ends_with_its_connection(server):
    with server.connect() as connection:
        connection.sendall(raw_post({**HELLO, "stream": True}, "1.0", "Connection: keep-alive\r\n"))
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        assert events_of(reply.read())[-1] == "[DONE]"


def test_a_chunked_body(server):
    data = json.dumps(HELLO).encode()
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
    connection.request("POST", CHAT, iter([data[:20], data[20:]]))
    assert GREETING in connection.getresponse().read()
    connection.close()


def test_the_limit_on_bodies(server):
    largest = json.dumps(HELLO).encode().ljust(MAX_BODY)
    assert GREETING in server.request("POST", CHAT, largest).body
    assert "32 MiB" in error_of(server.request("POST", CHAT, largest + b" "), 413)["message"]
    assert server.request("POST", CHAT, headers={"Content-Length": str(1 << 40)}).status == 413


def test_the_limit_on_headers(server):
    assert server.request("GET", "/health", headers={"Cookie": "x" * (MAX_HEADERS - 200)}).status == 200
    assert server.request("GET", "/health", headers={"Cookie": "x" * MAX_HEADERS}).status == 400


def test_the_log_has_a_line_for_each_request_and_no_prompt(mini_gguf):
    with Server(mini_gguf, "-c", "256", "-t", "1") as server:
        opening = len(server.log)
        server.post(CHAT, {**HELLO, "messages": [user("Repeat: red fox lamp")]})
        server.request("POST", CHAT, {"messages": [user([{"type": "fox"}])]})
        server.request("POST", CHAT, {"messages": [user("fox " * 1000)]})
        server.request("GET", "/nowhere?key=fox")
    lines = server.log[opening:]
    assert [line.split(":")[0] for line in lines] == [f"{CHAT} 200", f"{CHAT} 400", f"{CHAT} 400", "/nowhere 404"]
    assert "fox" not in "".join(lines)


def start_stream(server, body):
    """Returns once the request is queued."""
    connection = server.send("POST", COMPLETIONS, {**body, "stream": True})
    return connection, connection.getresponse()


def hang_up(connection):
    connection.sock.shutdown(socket.SHUT_RDWR)
    connection.close()


def tokens_before_cancel(server):
    return int(server.await_log(r" 499: .* (\d+) reply tokens .* hung up")[1])


def test_hang_ups_while_generating_and_queued(slow_server):
    running, events = start_stream(slow_server, ENDLESS)
    assert events.readline().startswith(b"data: ")
    queued_stream, _ = start_stream(slow_server, ENDLESS)
    queued_whole = slow_server.send("POST", COMPLETIONS, ENDLESS)
    assert slow_server.request("GET", "/health").status == 200
    for connection in queued_whole, queued_stream:
        hang_up(connection)
    assert slow_server.request("GET", "/v1/models").status == 200
    hang_up(running)
    first, second, third = sorted(tokens_before_cancel(slow_server) for _ in range(3))
    assert first == second == 0 < third < ENDLESS["max_tokens"]
    assert slow_server.post(COMPLETIONS, {**ENDLESS, "max_tokens": 2})["usage"]["completion_tokens"] == 2


def test_a_hang_up_in_prefill(slow_server):
    connection, _ = start_stream(slow_server, {"prompt": "two " * 8000, "max_tokens": 1})
    hang_up(connection)
    assert tokens_before_cancel(slow_server) == 0


def test_a_hang_up_before_the_end_of_the_body(server):
    with server.connect() as connection:
        connection.sendall(raw_post(HELLO)[:-5])
    assert GREETING in server.request("POST", CHAT, HELLO).body


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_a_full_queue_refuses_and_a_signal_ends_every_request(smollm, stop_signal):
    with Server(smollm, "-t", "1") as server:
        whole = server.send("POST", COMPLETIONS, ENDLESS)
        streams = [start_stream(server, ENDLESS) for _ in range(MAX_REQUESTS - 1)]
        assert {events.status for _, events in streams} == {200}
        refused = server.request("POST", COMPLETIONS, ENDLESS)
        assert "queue is full" in error_of(refused, 503)["message"]
        assert int(refused.headers["Retry-After"]) > 0
        assert server.request("GET", "/health").status == 200

        server.process.send_signal(stop_signal)
        assert server.process.wait(PATIENCE) == 0
        reply = whole.getresponse()
        reply.body = reply.read()
        assert "shutting down" in error_of(reply, 503)["message"]
        whole.close()
        for connection, events in streams:
            assert "shutting down" in json.loads(events_of(events.read())[-1])["error"]["message"]
            connection.close()


def assert_falls_asleep(server):
    """There comes a pause in which no thread runs at all."""

    def activity():
        statuses = [(task / "status").read_text() for task in Path(f"/proc/{server.process.pid}/task").iterdir()]
        return re.findall(r"State:\t(\w)", "".join(statuses)), re.findall(r"switches:\t(\d+)", "".join(statuses))

    for _ in range(50):
        before = activity()
        time.sleep(0.3)
        if activity() == before and set(before[0]) == {"S"}:
            return
    raise AssertionError("the server never rests")


def test_an_idle_server_sleeps(mini_gguf):
    with Server(mini_gguf, "-c", "256", "-t", "2") as server, server.connect():
        server.post(CHAT, HELLO)
        assert_falls_asleep(server)


def test_running_out_of_descriptors_passes(mini_gguf):
    with Server(mini_gguf, "-c", "256", "-t", "1") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (32, 32))
        with ExitStack() as connections:
            for _ in range(32):
                connections.enter_context(server.connect())
            server.await_log("cannot accept a connection")
            assert_falls_asleep(server)
        assert server.request("GET", "/health").status == 200


@pytest.mark.parametrize(
    ("host", "family"), [("127.0.0.1", socket.AF_INET), pytest.param("::1", socket.AF_INET6, marks=needs_ipv6)]
)
def test_a_busy_port_is_reported_before_the_model_is_read(tmp_path, host, family):
    with socket.create_server((host, 0), family=family) as taken:
        port = str(taken.getsockname()[1])
        result = subprocess.run([HERON, "serve", tmp_path, "--port", port], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == f"heron: port {port} is already in use; choose another with --port\n"
