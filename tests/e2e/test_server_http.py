"""Routes, limits, connections and the process's life."""

import http.client
import json
import re
import resource
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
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
    hang_up,
    has_ipv6,
    needs_ipv6,
    raw_post,
    read_to_end,
    start_stream,
    user,
)

MAX_BODY, MAX_HEADERS = 32 << 20, 64 << 10


@pytest.fixture(scope="module")
def server(mini_gguf):
    with Server(mini_gguf, "-c", "1024", "-t", "1") as running:
        yield running


@pytest.fixture(scope="module")
def slow_server(smollm):
    with Server(smollm, "-t", "1") as running:
        yield running


@pytest.mark.parametrize("host", ["127.0.0.1", pytest.param("::1", marks=needs_ipv6)])
def test_health(server, host):
    reply = server.request("GET", "/health", host=host)
    assert (reply.status, json.loads(reply.body)) == (200, {"status": "ok"})


def test_it_listens_on_loopback_only(server):
    tables = [path.read_text() for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    listening = set(re.findall(rf"(\w+):{server.port:04X} 0+:0000 0A", "".join(tables)))
    assert listening == {"0100007F"} | ({"0" * 24 + "01000000"} if has_ipv6() else set())


def test_unknown_routes_and_methods(server):
    assert "/v1/moderations" in error_of(server.request("POST", "/v1/moderations", {}), 404)["message"]
    for method, path, allowed in [
        ("GET", CHAT, "POST"),
        ("OPTIONS", CHAT, "POST"),
        ("POST", "/health", "GET, HEAD"),
        ("PROPFIND", "/v1/models", "GET, HEAD"),
    ]:
        reply = server.request(method, path)
        assert allowed in error_of(reply, 405)["message"]
        assert reply.headers["Allow"] == allowed


def test_one_connection_carries_pipelined_requests(server):
    padded = {**HELLO, "padding": "x" * 200_000}
    with server.connect() as connection:
        connection.sendall(raw_post(HELLO))
        connection.sendall(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n" + raw_post({**HELLO, "stream": True}))
        connection.sendall(raw_post(padded, headers="Connection: close\r\n"))
        _, whole, head, stream, last = read_to_end(connection).split(b"HTTP/1.1 200 OK\r\n")
    assert GREETING in whole and b"data: [DONE]" in stream and GREETING in last
    assert head.endswith(b"\r\n\r\n")


@pytest.mark.parametrize("wish", ["keep-alive", "Keep-Alive, TE"])
def test_an_http_1_0_stream_ends_with_its_connection(server, wish):
    with server.connect() as connection:
        connection.sendall(raw_post({**HELLO, "stream": True}, "1.0", f"Connection: {wish}\r\n"))
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        assert events_of(reply.read())[-1] == "[DONE]"


def test_a_base_address_that_ends_in_a_slash(server):
    assert server.get("//health?verbose") == {"status": "ok"}
    for path in "/v1//models", "//v1///models//", "/v1/models/":
        (model,) = server.get(path)["data"]
    assert server.get(f"/v1//models/{model['id']}") == model
    for path in "//v1/chat/completions", "//chat/completions", "/v1//chat//completions/":
        assert GREETING in server.request("POST", path, HELLO).body


def test_head_and_connect_are_told_the_length(server):
    assert int(server.request("HEAD", "/health").headers["Content-Length"]) == len(
        server.request("GET", "/health").body
    )
    with server.connect() as connection:
        connection.sendall(f"CONNECT localhost:{server.port} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        assert reply.status == 404
        assert reply.length > 0


@pytest.mark.parametrize("method", ["HEAD", "TRACE", "PROPFIND"])
def test_a_body_is_never_taken_for_a_request(server, method):
    body = "GET /absent HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    head = f"{method} /health HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    last = (
        "GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"  # ends it where libevent reads the body
    )
    with server.connect() as connection:
        connection.sendall((head + body + last).encode())
        replies = read_to_end(connection)
    assert replies.startswith(b"HTTP/1.1 ")
    assert b"/absent" not in replies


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
        server.request("POST", CHAT, {"messages": [user([{"type": "fox"}])], "max_tokens": 1})
        server.request("POST", CHAT, {"messages": [{"role": "fox"}]})
        server.request("POST", CHAT, {"messages": [user("fox " * 1000)]})
        server.request("GET", "/nowhere?key=fox")
    lines = server.log[opening:]
    assert lines.pop(1) == f"{CHAT}: passed over messages[0].content[0]\n"
    assert [line.split(":")[0] for line in lines] == [f"{CHAT} 200"] * 2 + [f"{CHAT} 400"] * 2 + ["/nowhere 404"]
    assert "fox" not in "".join(lines)


def tokens_before_cancel(server):
    return int(server.await_log(r" 499: .* (\d+) reply tokens .* hung up")[1])


def test_hang_ups_end_streamed_and_whole_requests(slow_server):
    running, events = start_stream(slow_server, ENDLESS)
    assert events.readline().startswith(b"data: ")
    stream, _ = start_stream(slow_server, ENDLESS)
    whole = slow_server.send("POST", COMPLETIONS, ENDLESS)
    slow_server.await_metric("heron_requests_held", 3)
    for connection in whole, stream, running:
        hang_up(connection)
    assert 0 < max(tokens_before_cancel(slow_server) for _ in range(3)) < ENDLESS["max_tokens"]
    assert slow_server.post(COMPLETIONS, {**ENDLESS, "max_tokens": 2})["usage"]["completion_tokens"] == 2


def test_a_hang_up_in_prefill(slow_server):
    connection, _ = start_stream(slow_server, {"prompt": "two " * 8000, "max_tokens": 1})
    hang_up(connection)
    assert tokens_before_cancel(slow_server) == 0


def test_a_hang_up_before_the_end_of_the_body(server):
    with server.connect() as connection:
        connection.sendall(raw_post(HELLO)[:-5])
    assert GREETING in server.request("POST", CHAT, HELLO).body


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
