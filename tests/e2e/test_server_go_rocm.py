"""The server as go-rocm uses llama-server: its command line, environment, polling, parsing and stopping."""

import http.client
import json
import os
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
from serving import CHAT, COMPLETIONS, PATIENCE, free_port, user

LINE_LIMIT = 64 << 10


def is_ready(port):
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
            connection.request("GET", "/health")
            reply = connection.getresponse()
            return reply.status == 200 and json.load(reply)["status"] == "ok"
    except ConnectionRefusedError:
        return False


@contextmanager
def launched(program, model, *sizes):
    port = free_port()
    command = [*program, "--model", model, "--host", "127.0.0.1", "--port", str(port), "--n-gpu-layers", "999", *sizes]
    environment = os.environ | {"HIP_VISIBLE_DEVICES": "0"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + PATIENCE
            while not is_ready(port):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            yield port
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def tokens_from(port, path, body):
    """Each chunk with text is a token. Closing the generator closes the connection, which is how it cancels."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
        connection.request("POST", path, json.dumps({"temperature": 0, **body, "stream": True}), headers)
        reply = connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(reply.read(256).decode())
        for line in reply:
            assert len(line) <= LINE_LIMIT
            if line == b"data: [DONE]\n":
                return
            if line.startswith(b"data: "):
                for choice in json.loads(line.removeprefix(b"data: ")).get("choices", [])[:1]:
                    if text := choice.get("text") or choice.get("delta", {}).get("content"):
                        yield text
        raise AssertionError("the stream has no end mark")


def test_a_token_for_each_chunk_though_drafts_are_accepted(programs, mini_gguf, mini_cases):
    case = next(case for case in mini_cases if case["name"] == "count-thinking")
    with launched(programs["llama-server"], mini_gguf, "--ctx-size", "4096", "--parallel", "4") as port:
        answer = list(tokens_from(port, CHAT, {"messages": case["messages"], "max_tokens": 256}))
        assert "".join(answer) == case["content"]
        end_of_thought = case["tokens"].index(1008)  # then come two newlines, the answer and the end of the turn
        assert len(answer) == len(case["tokens"]) - end_of_thought - 3

        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
            connection.request("GET", "/metrics")
            assert b"\nllamacpp:spec_decode_num_accepted_tokens_total 0\n" not in connection.getresponse().read()
        with pytest.raises(RuntimeError, match="1024"):
            list(tokens_from(port, COMPLETIONS, {"prompt": "1" * 1024}))


def test_a_real_model(programs, smollm):
    with launched(programs["llama-server"], smollm, "--ctx-size", "4096") as port:
        question = {"messages": [user("What is the capital of France?")], "max_tokens": 12}
        assert "Paris" in "".join(tokens_from(port, CHAT, question))
        settings = {"max_tokens": 6, "temperature": 0.7, "top_k": 1, "top_p": 0.9, "repeat_penalty": 1.01}
        assert list(tokens_from(port, COMPLETIONS, {"prompt": "1, 2, 3, 4", **settings})) == [*", 5, 6"]
        with closing(tokens_from(port, COMPLETIONS, {"prompt": "1, " * 40})) as endless:
            assert next(endless)
