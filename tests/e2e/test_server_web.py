"""The web page's files over plain HTTP. test_web_page.py runs them in a browser."""

import os
import re

import pytest
from hub.mock_hub import stall_after
from paths import DATA, ROOT
from serving import Server, error_of
from test_server_dialects import held_in_download, says_loading

WEB = ROOT / "src" / "server" / "web"
TINY = ("-m", DATA / "tiny" / "llama" / "model.gguf", "--host", "127.0.0.1", "-t", "1")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@pytest.fixture(scope="module")
def locked():
    with Server(*TINY, "--api-key", "secret") as server:
        yield server


@pytest.mark.parametrize("file", sorted(WEB.iterdir()), ids=lambda file: file.name)
def test_every_file_is_compiled_in_and_needs_no_key(locked, file):
    reply = locked.request("GET", "/" if file.name == "index.html" else f"/web/{file.name}")
    assert (reply.status, reply.body) == (200, file.read_bytes())
    assert reply.headers.get_content_type() == TYPES[file.suffix]
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    policy = dict(rule.split(" ", 1) for rule in reply.headers["Content-Security-Policy"].split("; "))
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'"}


def test_nothing_else_is_opened(locked):
    assert [locked.request("HEAD", path).status for path in ("/", "/?a=b", "/index.html")] == [200] * 3
    for method, path in ("POST", "/"), ("GET", "/web/"), ("GET", "/web/../metrics"), ("GET", "/web/api.js/x"):
        error_of(locked.request(method, path), 401)
    error_of(locked.request("GET", "/", headers={"Host": "other.example"}), 403)
    error_of(locked.request("GET", "/", headers={"Origin": "http://other.example"}), 403)


@pytest.mark.parametrize("name", ["heron", "llama-server"])
def test_the_page_does_not_wait_for_the_model(programs, mini_gguf, tmp_path, name):
    with held_in_download(programs[name], mini_gguf, tmp_path, lambda gate: stall_after(9, gate)) as (server, _):
        assert [server.request("GET", path).status for path in ("/", "/web/main.js")] == [200, 200]
        assert says_loading(server.request("GET", "/health"))


@pytest.mark.parametrize(
    ("name", "flags", "variables", "is_served"),
    [
        ("heron", ["--no-webui"], {}, False),
        ("heron", [], {"LLAMA_ARG_UI": "0"}, True),
        ("llama-server", [], {}, True),
        ("llama-server", ["--no-ui"], {}, False),
        ("llama-server", [], {"LLAMA_ARG_UI": "0"}, False),
        ("llama-server", [], {"LLAMA_ARG_WEBUI": "false"}, False),
        ("llama-server", [], {"LLAMA_ARG_NO_WEBUI": "1"}, False),
        ("llama-server", ["--webui"], {"LLAMA_ARG_NO_UI": "1"}, True),
        ("crane-serve", [], {}, False),
        ("crane-serve", ["--ui"], {}, True),
    ],
)
def test_turning_it_off(programs, name, flags, variables, is_served):
    with Server(*TINY, *flags, program=programs[name], env=os.environ | variables) as server:
        assert {server.request("GET", path).status for path in ("/", "/web/main.js")} == {200 if is_served else 404}
        assert server.get("/props")["ui"] == is_served
        assert not any("ignored" in line for line in server.log)


def test_the_memory_figures_are_the_plan_that_was_logged():
    with Server(*TINY) as server:
        figures = server.metrics()
    logged = re.search(r"total +([\d.]+) (.i?B) at most, of the ([\d.]+) (.i?B)", "".join(server.log))
    for name, (number, unit) in ("planned", logged.group(1, 2)), ("budget", logged.group(3, 4)):
        scale = (1024 if "i" in unit else 1000) ** ("KMGT".index(unit[0].upper()) + 1)
        decimals = len(number.partition(".")[2])
        assert f"{figures[f'heron_memory_{name}_bytes host'] / scale:.{decimals}f}" == number
