"""Requests of every kind, and clients that send them well and badly."""

import http.client
import json
import socket
import struct
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from apis import APIS, MESSAGES, RESPONSES, function
from serving import CHAT, COMPLETIONS, PATIENCE, events_of, user

WORDS = ["heron", "river", "the", "stands", "in", "a", "of", "grey", "fish", "12", "naïve", "鷺", "<|im_end|>", "\n"]
TOOLS = [function("add", ["a", "b"], a={"enum": [1, 22, 333]}, b="boolean"), function("now")]
SCHEMA = function("", ["kind", "code"], kind={"enum": ["bird", "fish"]}, code={"pattern": "^[a-f]{3}$"})["parameters"]


@dataclass(eq=False)
class Case:
    method: str
    path: str
    body: bytes
    read: Callable  # gives the part of a reply's body that is the same every time
    status: int = 200

    def __repr__(self):
        return f"{self.method} {self.path} {self.body[:600]!r}"

    def wire(self):
        head = f"{self.method} {self.path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(self.body)}\r\n\r\n"
        return head.encode() + self.body


def post(path, body, read=bytes, status=200):
    return Case("POST", path, body if isinstance(body, bytes) else json.dumps(body).encode(), read, status)


def text(random, most):
    return " ".join(random.choices(WORDS, k=random.randint(1, most)))


def sampled(random):
    """A random model's draws are close calls, so a wrong bit anywhere soon changes them."""
    return {"temperature": random.choice([0, 1]), "seed": random.randrange(1000), "stream": random.random() < 0.5}


def read_turn(api, stream, body):
    reply = api.read_stream(body) if stream else api.read_whole(json.loads(body))
    prompt_tokens, _, reply_tokens = reply.usage
    return reply, prompt_tokens, reply_tokens


def read_completion(stream, body):
    """Leaves out the empty chunks that keep a waiting stream alive."""
    chunks = events_of(body)[:-1] if stream else [body]
    choices = (choice for chunk in chunks for choice in json.loads(chunk)["choices"])
    return [choice for choice in choices if choice["text"] or choice["logprobs"] or choice["finish_reason"]]


def turns(random):
    kinds = [
        {},
        {"thinking": True},
        {"schema": SCHEMA | {"additionalProperties": False}},
        {"tools": TOOLS},
        {"tools": [tool | {"strict": True} for tool in TOOLS], "choice": "required", "limit": 90},
    ]
    for api in APIS:
        for kind in kinds:
            body = api.body(text(random, 30), **{"limit": 40} | kind) | sampled(random)
            yield post(api.path, body, partial(read_turn, api, body["stream"]))


def completions(random):
    """One reply outgrows its room in the cache, and another the buffers of a slow reader's connection."""
    opening = text(random, 100)
    for options in {"max_tokens": 400}, {"max_tokens": 8, "n": 2}, {"max_tokens": 200, "logprobs": 20}:
        body = {"prompt": opening + text(random, 30), "ignore_eos": True} | options | sampled(random)
        yield post(COMPLETIONS, body, partial(read_completion, body["stream"]))


def counts(random):
    yield post(f"{MESSAGES}/count_tokens", {"messages": [user(text(random, 300))]})
    yield post(f"{RESPONSES}/input_tokens", {"input": text(random, 300)})
    yield post("/tokenize", {"content": text(random, 300)})


def pages(random):
    yield Case("GET", "/health", b"", bytes)
    yield Case("GET", "/v1/models", b"", lambda body: json.loads(body)["data"][0]["id"])
    yield Case("GET", "/slots", b"", lambda body: {"is_processing" in slot for slot in json.loads(body)})
    yield Case("GET", "/metrics", b"", lambda body: body.count(b"# TYPE heron_cache_"))
    yield Case("GET", f"/absent/{random.randrange(1000)}", b"", bytes, 404)


def bad_bodies(random):
    """Refused by the parser, by an API's reader, by the grammar's compiler and by the engine."""
    api = random.choice(APIS)
    whole = json.dumps(api.body(text(random, 30), TOOLS)).encode()
    yield post(api.path, random.choice([whole[: len(whole) // 2], whole.replace(b"add", b"\xff"), b""]), status=400)
    yield post(api.path, api.body(tools=TOOLS, choice="absent") | sampled(random), status=400)
    yield post(api.path, api.body(schema={"pattern": "("}) | sampled(random), status=400)
    yield post(CHAT, {"messages": [user("1" * 5000)]} | sampled(random), status=400)


def cases(random, sets):
    return [
        case for _ in range(sets) for kind in (turns, completions, counts, pages, bad_bodies) for case in kind(random)
    ]


class Client:
    """Keeps its connection between requests. Each way to send returns what the case reads, or None if it hung up."""

    def __init__(self, server, random):
        self.server, self.random = server, random
        self.connection = server.connect()

    def close(self):
        self.connection.close()

    def ask(self, case):
        self.connection.sendall(case.wire())
        return outcome(case, self.connection, lambda reply: reply.read())

    def ask_slowly(self, case):
        """Small segments keep the server's socket buffer small too, so that a reply backs up into the server."""
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 512)
            connection.settimeout(PATIENCE)
            connection.connect(("127.0.0.1", self.server.port))
            data = case.wire()
            cut = self.random.randrange(len(data))
            for piece in data[:cut], data[cut:]:
                connection.sendall(piece)
                time.sleep(0.1)
            return outcome(case, connection, read_slowly)

    def hang_up(self, case):
        """Within the request, straight after it, or once the reply has begun; by a close or by a reset."""
        data, moment = case.wire(), self.random.choice(["sending", "waiting", "reading"])
        with self.connection:
            self.connection.sendall(data[: self.random.randrange(len(data))] if moment == "sending" else data)
            if moment == "reading":
                assert self.connection.recv(100).startswith(b"HTTP/1.1 ")
            self.connection.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", self.random.randrange(2), 0)
            )
        self.connection = self.server.connect()


def read_slowly(reply):
    pieces = []
    while piece := reply.read(8192):
        pieces.append(piece)
        time.sleep(0.02)
    return b"".join(pieces)


def outcome(case, connection, read):
    with closing(http.client.HTTPResponse(connection)) as reply:
        reply.begin()
        body = read(reply)
    assert reply.status == case.status, (case, body)
    return case.read(body)
