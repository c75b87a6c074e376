"""What the server does under each of its names: while the model loads, and with the other two's routes."""

import http.client
import json
import resource
import subprocess
import threading
from contextlib import contextmanager

import pytest
from hub.mock_hub import REPO, Hub, answer_with, stall_after
from hub.user import User
from model_files import GgufCopy, Value
from serving import CHAT, COMPLETIONS, GREETING, HELLO, PATIENCE, Server, error_of, free_port, hang_up

NAMES = ["heron", "llama-server", "crane-serve"]
LOADING = {"error": {"code": 503, "message": "Loading model", "type": "unavailable_error"}}
FILE = "model-Q8_0.gguf"


class Loading(Server):
    """One that has its port, and has not been waited for."""

    def __init__(self, process, port):
        self.process, self.port = process, port


@contextmanager
def held_in_download(program, model, home, fault):
    """The server has asked the hub for the model, and `fault` answers once the hub is released."""
    with Hub() as hub:
        asked, port = threading.Event(), free_port()

        def hold(*download):
            asked.set()
            fault(hub.released)(*download)

        hub.files, hub.faults[FILE] = {FILE: model.read_bytes()}, [hold]
        command = [*program, "-m", REPO, "--host", "127.0.0.1", "--port", str(port), "-t", "1"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **User(home, hub).options({})) as process:
            try:
                assert asked.wait(PATIENCE)
                yield Loading(process, port), hub.released
            finally:
                process.kill()


def says_loading(reply):
    return (reply.status, json.loads(reply.body)) == (503, LOADING)


def send_ahead(server, method, path, body=None):
    """The request has been taken in when this returns: the loop has gone on to a later one."""
    connection = server.send(method, path, body)
    assert says_loading(server.request("GET", "/health")) and says_loading(server.request("GET", "/health"))
    return connection


@pytest.mark.parametrize("name", ["heron", "crane-serve"])
def test_requests_wait_for_the_model(programs, mini_gguf, tmp_path, name):
    with held_in_download(programs[name], mini_gguf, tmp_path, lambda gate: stall_after(9, gate)) as (server, released):
        assert all(says_loading(server.request("GET", path)) for path in ("/health", "/v1/health", "/health_generate"))
        assert server.request("GET", "/nowhere").status == 404
        hang_up(send_ahead(server, "POST", CHAT, HELLO))
        chat, models = send_ahead(server, "POST", CHAT, HELLO), send_ahead(server, "GET", "/v1/models")
        released.set()
        assert GREETING in chat.getresponse().read()
        assert models.getresponse().status == 200
        assert server.get("/health") == {"status": "ok"}
        assert server.get("/v1/stats")["total_requests"] == 1
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        chat.close()
        models.close()


def test_the_limit_on_those_who_wait(programs, mini_gguf, tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with held_in_download(programs["heron"], mini_gguf, tmp_path, lambda gate: stall_after(9, gate)) as (
        server,
        released,
    ):
        waiting = [send_ahead(server, "GET", "/v1/models") for _ in range(1024)]
        assert "queue is full" in error_of(server.request("GET", "/v1/models"), 503)["message"]
        hang_up(waiting.pop())
        assert says_loading(server.request("GET", "/health"))
        waiting.append(send_ahead(server, "GET", "/v1/models"))
        released.set()
        assert {connection.getresponse().status for connection in waiting} == {200}
        for connection in waiting:
            connection.close()


def test_llama_server_refuses_everything_while_it_loads(programs, mini_gguf, tmp_path):
    program = programs["llama-server"]
    with held_in_download(program, mini_gguf, tmp_path, lambda gate: stall_after(9, gate)) as (server, _):
        assert all(says_loading(server.request("GET", path)) for path in ("/health", "/v1/models", "/props", "/slots"))
        assert all(says_loading(server.request("POST", path, HELLO)) for path in (CHAT, "/completion", "/tokenize"))
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


def test_those_who_wait_are_told_when_the_load_fails(programs, mini_gguf, tmp_path):
    def refuse(gate):
        return lambda *download: gate.wait(PATIENCE) and answer_with(404)(*download)

    with held_in_download(programs["heron"], mini_gguf, tmp_path, refuse) as (server, released):
        chat = send_ahead(server, "POST", CHAT, HELLO)
        released.set()
        assert chat.getresponse().status == http.client.SERVICE_UNAVAILABLE
        assert server.process.wait(PATIENCE) == 1
        chat.close()


@pytest.fixture(scope="module")
def with_bos(mini_gguf, tmp_path_factory):
    """The miniature, made to start raw prompts with its token 1000."""
    model = GgufCopy(mini_gguf)
    model.keys["tokenizer.ggml.bos_token_id"] = (1000, Value.UINT32)
    model.keys["tokenizer.ggml.add_bos_token"] = (True, Value.BOOL)
    return model.write(tmp_path_factory.mktemp("bos") / "model.gguf")


@pytest.mark.parametrize("name", NAMES)
def test_every_name_has_the_routes_that_do_not_clash(programs, with_bos, mini_cases, name):
    case = mini_cases[0]
    ids, greedy = case["prompt_tokens"], {"temperature": 0}
    with Server("-m", with_bos, "--host", "127.0.0.1", "-t", "1", program=programs[name]) as server:
        assert server.post("/completion", {"prompt": ids, **greedy})["content"] == case["content"]
        assert server.post("/generate", {"input_ids": ids, "sampling_params": greedy})["text"] == case["content"]
        assert server.post(COMPLETIONS, {"prompt": ids, **greedy})["usage"]["prompt_tokens"] == len(ids)
        assert server.post("/chat/completions", HELLO)["choices"][0]["message"]["content"] == case["content"]
        assert server.post("/apply-template", HELLO)["prompt"].startswith("<|im_start|>user\nHello")
        assert server.get("/props")["total_slots"] == len(server.get("/slots"))
        assert server.get("/server_info")["model_type"] == server.get("/model_info")["model_type"] == "qwen3_5"
        assert server.get("/health_generate") == server.get("/v1/health")
        assert server.post("/flush_cache", None)["success"]
        assert server.request("GET", "/flush_cache").status == (200 if name == "crane-serve" else 405)

        assert server.post("/v1/tokenize", {"text": "Hello"})["tokens"] == [1000, 665]
        assert server.post("/v1/tokenize", {"text": "Hello", "add_special_tokens": False})["tokens"] == [665]
        both = {"text": "Hello", "content": "Hello", "tokens": [1000, 665]}
        if name == "crane-serve":
            assert server.post("/tokenize", both) == {"tokens": [1000, 665], "count": 2}
            assert server.post("/detokenize", both) == {"text": "Hello"}
        else:
            assert server.post("/tokenize", both) == {"tokens": [665]}
            assert server.post("/tokenize", both | {"add_special": True}) == {"tokens": [1000, 665]}
            assert server.post("/detokenize", both) == {"content": "<|endoftext|>Hello"}


def test_heron_keeps_its_own_conventions(mini_gguf):
    with Server(mini_gguf, "-c", "256", "-t", "1") as server:
        assert error_of(server.request("POST", CHAT, HELLO | {"mirostat": 2}), 400)["param"] == "mirostat"
        assert (
            error_of(server.request("POST", "/completion", {"prompt": "a", "mirostat": 2}), 400)["param"] == "mirostat"
        )
        assert len(server.post(COMPLETIONS, {"prompt": ["a", "b"], "max_tokens": 1})["choices"]) == 2


def test_the_limit_on_listed_tokens(mini_gguf):
    with Server(mini_gguf, "-c", "256", "-t", "1") as server:
        reply = server.request("POST", "/tokenize", {"content": "1" * 2_000_001})
        assert "at most 2000000" in error_of(reply, 400)["message"]
