"""Where a request ends, and what is decided before its body has come."""

import json
import resource
import socket
from contextlib import ExitStack
from functools import partial

import pytest
from apis import APIS, MESSAGES
from serving import CHAT, GREETING, HELLO, Server, error_of, raw_post, read_to_end, reply_on

SMALL = ("-c", "4096", "-t", "1")
MAX_BODY = 32 << 20
KEY, CHUNKED = "x-api-key: k\r\n", "Transfer-Encoding: chunked\r\n"
DATA = json.dumps(HELLO).encode()


@pytest.fixture(scope="module")
def server(mini_gguf):
    with Server(mini_gguf, *SMALL, "--api-key", "k", "--cors-origins", "https://app.example") as running:
        yield running


def head(headers, path=CHAT):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode()


def answer_to(server, data):
    with server.connect() as connection:
        connection.sendall(data)
        return reply_on(connection)


@pytest.mark.parametrize("api", APIS, ids=repr)
@pytest.mark.parametrize(
    "length",
    [
        "Content-Length: 10\r\n",
        f"Content-Length: {1 << 40}\r\n",
        CHUNKED,
        f"Content-Length: {MAX_BODY}\r\nExpect: 100-continue\r\n",
    ],
)
def test_a_wrong_key_is_refused_at_the_headers(server, api, length):
    with server.connect() as connection:
        connection.sendall(head(f"{length}Origin: https://app.example\r\nx-api-key: wrong\r\n", api.path))
        reply = read_to_end(connection)
    assert reply.startswith(b"HTTP/1.1 401 ") and b"Allow-Origin: https://app.example" in reply
    assert (b"authentication_error" if api.path == MESSAGES else b"invalid_api_key") in reply


@pytest.mark.parametrize("headers", ["", "Connection: close\r\n", KEY + "Origin: https://other.example\r\n"])
def test_a_strangers_upload_is_not_kept_and_its_refusal_arrives(server, headers):
    before = server.memory("RssAnon")
    with ExitStack() as stack:
        strangers = [stack.enter_context(server.connect()) for _ in range(3)]
        for stranger in strangers:
            stranger.sendall(head(f"{headers}Content-Length: {MAX_BODY}\r\n") + bytes(MAX_BODY // 4))
        assert server.memory("RssAnon") < before + MAX_BODY // 4
        assert {reply_on(stranger).status for stranger in strangers} == {403 if KEY in headers else 401}


def test_strangers_do_not_use_up_the_connections(mini_gguf):
    few_descriptors = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))
    with Server(mini_gguf, *SMALL, "--api-key", "k", preexec_fn=few_descriptors) as server, ExitStack() as stack:
        client = stack.enter_context(server.connect())
        client.sendall(raw_post(HELLO, headers=KEY))
        assert reply_on(client).status == 200
        strangers = [stack.enter_context(server.connect()) for _ in range(100)]
        assert strangers[0].recv(1) == b""
        client.sendall(raw_post(HELLO, headers=KEY))
        assert reply_on(client).status == answer_to(server, raw_post(HELLO, headers=KEY)).status == 200


def test_a_client_that_waits_is_told_to_go_on(server):
    with server.connect() as connection:
        connection.sendall(head(f"{KEY}Expect: 100-Continue\r\nContent-Length: {len(DATA)}\r\n"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(DATA)
        assert GREETING in reply_on(connection).body


@pytest.mark.parametrize("size", [b"%x;a=b", b'%X ; a = "b;\\"c" ;d', b"000%x"])
def test_chunks_may_have_extensions_and_trailers(server, size):
    chunks = b"".join(size % len(part) + b"\r\n" + part + b"\r\n" for part in (DATA[:26], DATA[26:]))
    request = head(KEY + CHUNKED) + chunks + b"0;last\r\nChecksum: none\r\n\r\n"
    with server.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request:
            connection.sendall(bytes([byte]))
        connection.sendall(request + b"\r\n" + raw_post(HELLO, headers=KEY + "Connection: close\r\n"))
        assert read_to_end(connection).count(GREETING) == 3


@pytest.mark.parametrize(
    ("headers", "body", "status", "words"),
    [
        pytest.param(CHUNKED, b"1" * 5000, 400, "4 KiB", id="long size"),
        pytest.param(CHUNKED, b"1;" + b"a" * 5000, 400, "4 KiB", id="long extension"),
        pytest.param(CHUNKED, b"0\r\n" + b"a: b\r\n" * 12_000, 400, "64 KiB", id="long trailers"),
        pytest.param("a: b\r\n" * 1000, b"", 400, "1000 headers", id="many headers"),
        (CHUNKED, b"-1\r\n", 400, "hexadecimal"),
        (CHUNKED, b"0x1\r\n", 400, "hexadecimal"),
        (CHUNKED, b"1\r\nab\r\n", 400, "longer than its size"),
        (CHUNKED, b"1\r\na\r\nffffffffffffffffff\r\n", 413, "32 MiB"),
        (CHUNKED + "Content-Length: 2\r\n", b"{}", 400, "more than one way"),
        ("Content-Length: 2\r\nContent-Length: 3\r\n", b"{}", 400, "more than one way"),
        ("Transfer-Encoding: gzip\r\n", b"", 400, "chunked"),
        ("Content-Length: +2\r\n", b"{}", 400, "not a number"),
        ("Content-Length : 2\r\n", b"{}", 400, "colon"),
        ("a: b\rContent-Length: 2\r\n", b"{}", 400, "carriage return"),
    ],
)
def test_bad_framing_is_refused_in_words_and_ends_the_connection(server, headers, body, status, words):
    with server.connect() as connection:
        connection.sendall(head(KEY + headers) + body)
        assert words in error_of(reply_on(connection), status)["message"]
        assert connection.recv(1) == b""


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("behind", [100_000, MAX_BODY + (1 << 20)])
def test_a_hang_up_is_seen_behind_pipelined_bytes(server, stream, behind):
    endless = HELLO | {"ignore_eos": True, "n": 128, "stream": stream}
    with server.connect() as connection:
        connection.sendall(raw_post(endless, headers=KEY) + bytes(behind))
        connection.shutdown(socket.SHUT_WR)
        server.await_log(" 499: .* hung up")
