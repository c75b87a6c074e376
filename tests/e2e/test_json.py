"""JSON is read and written as Python's json does it, and its values reach the model and come back as they were sent."""

import json
import random
import re
import subprocess

import pytest
from apis import APIS, CHAT, MESSAGES, RESPONSES, function
from paths import probe
from scripting import END, ScriptedServer, tagged
from serving import user
from templating import JINJA, render_all

EDGES = [sign * 2**bits + step for sign in (1, -1) for bits in (53, 63, 64, 127) for step in (-1, 0, 1)]
INTEGERS = [0, -1, 25000000000000000000, 25000000000000000001, 10**400, -(10**400), *EDGES]
STRINGS = [
    "",
    "a\0b",
    "a\0c",
    "\0",
    "\U0001d800",
    "\U0010ffff",
    "NaN",
    '\\"/\b\f\n\r\t\x1f\x7f',
    "é\u2028😀",
    "\\ud800",
]
AWKWARD = {"wei": 25000000000000000001, "debt": -(2**63) - 1, "a\0b": 1, "a\0c": [10**400], "sign": "\U0001d800"}


def copy_all(texts):
    """Each is also parsed and written with every allocation failing in turn."""
    lines = "".join(text.hex() + "\n" for text in texts)
    run = subprocess.run([probe("starved/starved_json")], input=lines.encode(), capture_output=True)
    assert run.returncode == 0, run.stderr[-2000:]
    return run.stdout.decode().split("\n")[:-1]


def python_copy(text):
    """As heron should write it, or None if it is no JSON."""
    try:
        value = json.loads(text.decode("utf-8-sig"), parse_constant=lambda _: None)
    except ValueError:
        return None
    return re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False))


def assert_as_python(texts):
    for text, copy in zip(texts, copy_all(texts), strict=True):
        if python_copy(text) is None:
            assert copy.startswith("!invalid JSON at byte"), text
        else:
            assert python_copy(copy.encode()) == python_copy(text), text


def random_value(rng, depth=3):
    kind = rng.randrange(6 if depth else 4)
    if kind == 4:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 5:
        return {rng.choice(STRINGS): random_value(rng, depth - 1) for _ in range(rng.randrange(4))}
    return rng.choice([INTEGERS, STRINGS, [None, True, False], [0.1, -0.0, 1e22, 5e-324, float("nan"), -1e999]][kind])


def test_values_and_their_damaged_texts_are_read_as_python_reads_them():
    rng = random.Random(1)
    texts = [json.dumps(random_value(rng), ensure_ascii=bool(i % 2)).encode() for i in range(600)]
    pieces = [b"", *(bytes([byte]) for byte in b"\"\\{}[],:-.0e'/ \n\0\xc0\xed"), b"NaN", b"-Infinity", b"\\udc00"]
    for text in texts * 4:
        at = rng.randrange(len(text) + 1)
        texts.append(text[:at] + rng.choice(pieces) + text[at + rng.randrange(2) :])
    assert_as_python(texts)


def test_edges_are_read_as_python_reads_them():
    halves = ["", "a", "\\ud83d", "\\uDE00", "\\u0041", "\\\\", '\\"', "ud83d"]
    texts = [f'"{a}{b}{c}"' for a in halves for b in halves for c in halves]
    texts += ["", " ", "12", "-0", "1e999", "1.", "01", '{} "open', "{} tru", "1 2", "NaN", "1NaN", "-NaN", "\ufeff[]"]
    texts += ['{"a":1,"b":2,"a":null}', json.dumps(dict.fromkeys(map(str, range(50)), "x" * 3000 + "\n"))]
    assert_as_python([text.encode() for text in texts] + [b'"\xc0\x80"', b'"\xed\xa0\x80"', b'{"a\xc0\x80":1}'])


def test_numbers_keep_their_spelling_and_nesting_has_a_limit():
    numbers, deepest = "[1.0,1E+2,0.10,25000000000000000001,1e999]", "[" * 128 + "]" * 128
    copies = copy_all([numbers.encode(), deepest.encode(), f"[{deepest}]".encode()])
    assert copies == [numbers, deepest, "!JSON is nested more than 128 deep"]


def test_templates_see_them_as_jinja2_does():
    variables = {"values": AWKWARD, "numbers": [*INTEGERS, 2.5e19, -1e300, 0.5]}
    templates = [
        "{{ values }} {{ values | tojson }} {{ values | tojson(true, 1, sort_keys=true) }} {{ values['a\\x00b'] }}",
        "{% for n in numbers %}{{ n }} {{ n is integer }} {{ n is number }} {{ n ~ '' }} {{ not n }} {% endfor %}",
        "{% for a in numbers %}{% for b in numbers %}{{ a < b }}{{ a == b }}{% endfor %}{% endfor %}",
        "{{ numbers | sort }} {{ values.wei | int }} {{ values.wei | float }} {{ '%d' % values.wei }}",
    ]
    answers = render_all(
        [{"template": template, "variables": variables} for template in [*templates, "{{ 1 + values.wei }}"]]
    )
    assert [answer.get("text", answer) for answer in answers[:-1]] == [
        JINJA.from_string(template).render(variables) for template in templates
    ]
    assert "more than 64 bits" in answers[-1]["error"]


@pytest.fixture(scope="module")
def server(mini_gguf, tmp_path_factory):
    with ScriptedServer(tmp_path_factory.mktemp("script"), mini_gguf) as server:
        yield server


def test_a_past_call_reaches_the_prompt_from_every_api(server):
    arguments = {"nested": AWKWARD, "wei": AWKWARD["wei"]}
    call = {"name": "pay", "arguments": json.dumps(arguments)}
    histories = {
        CHAT: {"messages": [user("Pay"), {"role": "assistant", "tool_calls": [{"id": "1", "function": call}]}]},
        RESPONSES: {"input": [user("Pay"), {"type": "function_call", "call_id": "1", **call}]},
        MESSAGES: {
            "messages": [
                user("Pay"),
                {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "pay", "input": arguments}]},
            ],
            "thinking": {"type": "adaptive"},
        },
    }
    prompt = server.post("/apply-template", histories[CHAT])["prompt"]
    assert tagged("pay", nested=json.dumps(AWKWARD, ensure_ascii=False), wei=AWKWARD["wei"]) in prompt
    for path, count in ((RESPONSES, "/input_tokens"), (MESSAGES, "/count_tokens")):
        assert server.post(path + count, histories[path])["input_tokens"] == len(server.tokens_of(prompt))


def test_a_past_calls_decimals_keep_their_value(server):
    exact = ["3.14159265358979323846", "12345678901234567.89", "-0.000100000000000000001", "1e400", "1e-400"]
    for sent, shown in [*zip(exact, exact, strict=True), ("1.500000000000000000", "1.5"), ("0.00E5", "0.0")]:
        call = {"function": {"name": "f", "arguments": f'{{"one": {sent}, "list": [{sent}]}}'}}
        body = {"messages": [user("Pay"), {"role": "assistant", "tool_calls": [call]}]}
        assert tagged("f", one=shown, list=f"[{shown}]") in server.post("/apply-template", body)["prompt"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS, ids=repr)
def test_the_models_own_arguments_arrive(server, api, stream):
    server.script(tagged("pay", nested=json.dumps(AWKWARD), wei=AWKWARD["wei"]) + END)
    reply = api.ask(server, api.body(tools=[function("pay", nested="object", wei="integer")]), stream)
    assert reply.calls == [("pay", {"nested": AWKWARD, "wei": AWKWARD["wei"]})]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS, ids=repr)
def test_strict_constants_are_written_as_sent(server, api, stream):
    for schema in {"const": AWKWARD}, {"enum": [AWKWARD], "type": "object"}:
        assert json.loads(api.ask(server, api.body(schema=schema), stream).text) == AWKWARD
    pay = function("pay", ["wei"], wei={"type": "integer", "enum": [AWKWARD["wei"]]}) | {"strict": True}
    pay["parameters"]["additionalProperties"] = False
    reply = api.ask(server, api.body(tools=[pay], choice="pay", one_call=True), stream)
    assert reply.calls == [("pay", {"wei": AWKWARD["wei"]})]
