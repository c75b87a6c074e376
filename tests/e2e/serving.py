"""A `heron serve` process for tests, and plain HTTP to it."""

import http.client
import json
import queue
import re
import socket
import subprocess
import threading
import time
from pathlib import Path

import openai
import pytest
from paths import HERON
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 120  # seconds; only so that a hang fails
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


class Server:
    def __init__(self, *arguments, program=(HERON, "serve"), **popen_options):
        command = [*program, *arguments, "--port", "0"]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", **popen_options)
        self.log = []
        self.unread = queue.Queue()
        self.reader = threading.Thread(target=self.read_log, daemon=True)
        self.reader.start()
        self.port = int(self.await_log(r"listening on http://\S+:(\d+)")[1])
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key="any",
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        """Also checks the exit status, which is where sanitizers report."""
        self.client.close()
        self.process.terminate()
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        self.reader.join()
        assert status == 0, "".join(self.log[-60:])

    def read_log(self):
        for line in self.process.stderr:
            self.log.append(line)
            self.unread.put(line)
        self.unread.put(None)

    def await_log(self, pattern):
        """The next line that matches."""
        while (line := self.unread.get(timeout=PATIENCE)) is not None:
            if match := re.search(pattern, line):
                return match
        raise AssertionError("the server ended:\n" + "".join(self.log))

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def send(self, method, path, body=None, headers=None, host="127.0.0.1"):
        """Returns the connection, with the reply unread. Bytes go as they are, and anything else as JSON."""
        connection = http.client.HTTPConnection(host, self.port, timeout=PATIENCE)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, data, headers or {})
        return connection

    def request(self, method, path, body=None, **options):
        connection = self.send(method, path, body, **options)
        reply = connection.getresponse()
        reply.body = reply.read()
        connection.close()
        return reply

    def post(self, path, body):
        reply = self.request("POST", path, body)
        assert reply.status == 200, reply.body
        assert reply.headers["Content-Type"] == "application/json"
        return json.loads(reply.body)

    def get(self, path):
        reply = self.request("GET", path)
        assert reply.status == 200, reply.body
        return json.loads(reply.body)

    def metrics(self, headers=None):
        """Each sample's value, by its name followed by its labels' values."""
        families = text_string_to_metric_families(self.request("GET", "/metrics", headers=headers).body.decode())
        samples = [sample for family in families for sample in family.samples]
        return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}

    def await_metric(self, name, value, headers=None):
        deadline = time.monotonic() + PATIENCE
        while self.metrics(headers).get(name) != value:
            assert time.monotonic() < deadline, f"{name} never became {value}"
            time.sleep(0.02)

    def memory(self, kind):
        """A figure of /proc/PID/status, such as RssAnon, in bytes."""
        return int(re.search(rf"{kind}:\s*(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text())[1]) << 10

    def stream(self, path, body):
        reply = self.request("POST", path, {**body, "stream": True})
        assert reply.status == 200, reply.body
        assert reply.headers["Content-Type"].startswith("text/event-stream")
        *chunks, end = events_of(reply.body)
        assert end == "[DONE]"
        return [json.loads(chunk) for chunk in chunks]


def events_of(body):
    *events, rest = body.decode().split("\n\n")
    assert rest == ""
    assert all(event.startswith("data: ") and "\n" not in event for event in events)
    return [event.removeprefix("data: ") for event in events]


def joined(chunks, key):
    return "".join(choice["delta"].get(key, "") for chunk in chunks for choice in chunk["choices"])


def error_of(reply, status):
    """The error in a reply that must have `status` and OpenAI's shape."""
    assert reply.status == status, reply.body
    assert reply.headers["Content-Type"] == "application/json"
    error = json.loads(reply.body)["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["type"] == ("invalid_request_error" if status < 500 else "server_error")
    return error


def user(content):
    return {"role": "user", "content": content}


def raw_post(body, version="1.1", headers=""):
    data = json.dumps(body)
    return (
        f"POST {CHAT} HTTP/{version}\r\nHost: localhost\r\n{headers}Content-Length: {len(data)}\r\n\r\n{data}".encode()
    )


def read_to_end(connection):
    return connection.makefile("rb").read()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no ::1")


def start_stream(server, body):
    """Returns once the request is queued."""
    connection = server.send("POST", COMPLETIONS, {**body, "stream": True})
    return connection, connection.getresponse()


def hang_up(connection):
    connection.sock.shutdown(socket.SHUT_RDWR)
    connection.close()


def reply_on(connection):
    """The next reply on a socket."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    reply.body = reply.read()
    return reply


HELLO = {"messages": [user("Hello")], "temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
RAW_HELLO = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
GREETING = b"Hello! How can I help?"

# SmolLM2 goes on with this until the context is full, which takes far longer than any test waits.
ENDLESS = {"prompt": "1, " * 40, "temperature": 0, "max_tokens": 8000}
