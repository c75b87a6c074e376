"""One allocation fails, during a load or a request: nothing leaks, nothing is wrong in silence, and the server goes on.

A seeded sample of the allocations is tried, or each of them if STARVE_EVERY is set.
"""

import json
import mmap
import os
import random
import shutil
import subprocess

import pytest
from apis import APIS, function
from fuzz_seeds import histories
from model_files import GgufCopy, Value, copy_folder
from paths import DATA, probe, real_templates
from schemas import record
from serving import Server

SAMPLES = 0 if os.environ.get("STARVE_EVERY") else 16
TEMPLATE = real_templates() / "qwen3_5_think.jinja"
TINY = DATA / "tiny" / "qwen35"
WEATHER = function("get_weather", ["city"], city={"enum": ["Oslo", "Rome"]}, days={"type": "integer", "maximum": 9})
REFERRING = record(a={"type": "string", "pattern": "^[ab]{2}$"}, b={"$ref": "#/$defs/b"})
REFERRING |= {"$defs": {"b": {"const": {"\0": 2**64}}}}
ASKS = {
    "tools": {"question": "What is the weather in Oslo?", "tools": [WEATHER], "choice": "get_weather", "limit": 40},
    "history": {"limit": 3},
    "schema": {"schema": REFERRING, "limit": 48},
}


@pytest.mark.parametrize("kind", ["gguf", "folder", "gemma3", "bert", "xlm-roberta"])
def test_a_load_fails_cleanly(kind, tmp_path):
    """The last three are the folder with another kind of tokenizer."""
    if kind == "gguf":
        copy = GgufCopy(TINY / "model.gguf")
        copy.keys["tokenizer.chat_template"] = (TEMPLATE.read_text(), Value.STRING)
        model = copy.write(tmp_path / "model.gguf")
    else:
        model = copy_folder(TINY / "model", tmp_path / "model")
        shutil.copyfile(TEMPLATE, model / "chat_template.jinja")
        if kind != "folder":
            shutil.copyfile(DATA / "tokenizers-2.0" / kind / "tokenizer.json", model / "tokenizer.json")
    run = subprocess.run([probe("starved/starved_load"), model, str(SAMPLES * 4)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-4000:]
    assert int(run.stdout) > 0


@pytest.fixture(scope="module")
def starved(mini_gguf, tmp_path_factory):
    """A server, which must exit with no leak, and its count of allocations until one fails."""
    path = tmp_path_factory.mktemp("starved") / "count"
    path.write_bytes(bytes(8))
    program, variables = (probe("starved/starved_heron"), "serve"), os.environ | {"STARVE_FILE": str(path)}
    with path.open("r+b") as file, Server(mini_gguf, "-t", "1", "-c", "2048", program=program, env=variables) as server:
        yield server, memoryview(mmap.mmap(file.fileno(), 0)).cast("q")


def ask_starved(server, api, body):
    """The reply, or None if the server said that it failed, or hung up without a reply."""
    try:
        reply = server.request("POST", api.path, body)
    except ConnectionError:
        return None
    if reply.status != 200:
        assert reply.status in (500, 503) and (not reply.body or b"memory" in reply.body), reply.body
        return None
    if b"out of memory" in reply.body:
        return None
    return api.read_stream(reply.body) if body["stream"] else api.read_whole(json.loads(reply.body))


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("ask", ASKS)
@pytest.mark.parametrize("api", APIS, ids=repr)
def test_a_request_fails_alone(starved, api, ask, stream):
    server, left = starved
    body = api.body(**ASKS[ask]) | {"stream": stream}
    if ask == "history":
        body |= dict(histories())[api.path] | {"n": 1, "metadata": None}
    expected = api.ask(server, body, stream)
    assert expected.calls if ask == "tools" else expected.text
    left[0] = 0
    assert api.ask(server, body, stream) == expected
    every = range(1, 1 - left[0])
    replies = {}
    for failing in random.Random(1).sample(every, SAMPLES) if SAMPLES else every:
        left[0] = failing
        replies[failing] = ask_starved(server, api, body)
        if reply := replies[failing]:
            assert (reply, reply.usage[0]) == (expected, expected.usage[0]), f"allocation {failing} of {len(every)}"
    left[0] = 0
    assert None in replies.values()
    assert api.ask(server, body, stream) == expected
