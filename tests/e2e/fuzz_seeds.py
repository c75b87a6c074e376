"""What each fuzz target starts from, made from the test data. The top of tests/fuzz/fuzz_NAME.c lays its input out."""

import itertools
import json
import math
import re
import struct

import jinja_cases
from apis import APIS
from gguf import GGUFReader
from model_files import GgufCopy, Value
from paths import DATA, MINI, ROOT, real_templates
from schemas import record, varied_schemas
from scripting import tagged
from templating import CONVERSATIONS, PROSE, TOOLS, template_variables
from tokenizer_files import SAMPLES

TEMPLATES = ["gemma", "llama3_1", "qwen3", "qwen3_5_think", "smollm2"]  # each takes calls and roles in its own way
VALUES = {"text": "a\nb", "lines": "[1, 2.5]", "mode": '{"append": true}', "other": "None"}
ARGUMENTS = json.dumps({"text": "é\n🦙", "lines": [1]})
REPLIES = [
    "<think>\nHm.\n</think>\n\n" + PROSE,
    "Hm.\n</think>\n\nSo " + tagged("write", **VALUES) + "\n" + tagged("get_weather", days=3),
    "<think>\n" + tagged("write", text="x") + "\n</think>",
    f'</think><tool_call>\n{{"name": "write", "arguments": {ARGUMENTS}}}\n</tool_call>',
    f'<tool_call>\n{{"arguments": {json.dumps(ARGUMENTS)}, "name": "write"}}\n</tool_call> Done.',
    f'{{"name": "write", "parameters": {ARGUMENTS}}}',
    "So:\n\n````xml\n" + tagged("write", text="```\n~~~") + "\n````\n`<function=write>`\n```\n" + tagged("write"),
    "```\n<tool_call>\n<function=write>\n<parameter=text>\nx\n```\n\n> "
    + tagged("write")
    + "\n\n    "
    + tagged("write"),
    f'```json\n{{"name": "write", "arguments": {ARGUMENTS}}}\n```',
    tagged("write", **{'"lines"': "['1', (2,), +.5]", "mode": "{append: 'True', 'k': [{'\\x41': None]"}),
    """<tool_call>{"name": "write", "arguments": {"lines": "[1]", "mode": {"append": "yes",]}</tool_call>""",
    '[{"a": [1, true]}, "\\u00e9\'", {}]',
]
ODD_SCHEMAS = [
    {"const": {"a\0b": [25 * 10**18 + 1, -(2**63) - 1]}},
    {"type": "integer", "minimum": 2**70, "exclusiveMaximum": 2**70 + 9},
    record(["a"], z={"type": "object", "properties": {}}, a={"$ref": "#n"}) | {"$defs": {"x": {"$anchor": "n"}}},
    {"$id": "http://a/b", "$ref": "c#/$defs/~0%20", "$defs": {"c": {"$id": "/c", "$defs": {"~ ": {"type": "null"}}}}},
    record(**{"é,": {"not": {"const": 1}, "oneOf": [{}, {"type": "null"}]}}),
    {"anyOf": [{"type": "string", "pattern": f"^[^{a}{b}]*$"} for a, b in itertools.combinations("abcdefghijkl", 2)]},
]


def parts(*items):
    """A tuple is bytes of settings, and any other collection is JSON."""
    spell = {bytes: bytes, tuple: bytes, str: str.encode}
    return b"\x1e".join(spell.get(type(item), lambda value: json.dumps(value).encode())(item) for item in items)


def read(path):
    return path.read_bytes() if path.exists() else b""


def gguf(_):
    for source in [*DATA.glob("tiny/*/*.gguf"), *DATA.glob("drafters/*/*.gguf"), DATA / "embedding" / "model.gguf"]:
        whole = source.read_bytes()
        yield len(whole).to_bytes(3, "little") + whole[: GGUFReader(source).data_offset]


def folder(_):
    texts = ["config", "generation_config", "modules", "1_Pooling/config", "model.safetensors.index"]
    shards = ["model", *(f"model-0000{number}-of-00003" for number in (1, 2, 3))]
    for model in DATA.glob("**/model"):
        files = [read(model / f"{name}.safetensors") for name in shards]
        headers = [file[8 : 8 + int.from_bytes(file[:8], "little")] for file in files]
        wrapped = [re.sub(rb'"(model|lm_head)\.', rb'"module.\1._orig_mod.', header) for header in headers]
        for names in headers, wrapped:
            yield parts(*(read(model / f"{name}.json") for name in texts), *names)


def tokenizer(folder):
    text = PROSE + "<|im_end|><think> 12345 <s>[CLS]  ▁É中\u0301\n\n<mask>"
    for model in [*DATA.glob("tiny/*/model"), *DATA.glob("encoders/*/model")]:
        names = ["tokenizer", "tokenizer_config", "config", "generation_config"]
        yield parts(text, *(json.loads(read(model / f"{name}.json") or "{}") for name in names))
        copy = GgufCopy(model.with_suffix(".gguf"))
        copy.keys, copy.tensors = {key: value for key, value in copy.keys.items() if "tokenizer" in key}, {}
        yield parts(text, copy.write(folder / "seed.gguf").read_bytes())
        copy.keys["general.architecture"] = (model.parent.name, Value.STRING)
        del copy.keys["tokenizer.ggml.pre"]
        yield parts(text, copy.write(folder / "seed.gguf").read_bytes())
    for path in DATA.glob("tokenizers-2.0/*/tokenizer.json"):
        yield parts(text, json.loads(read(path)) | {"role_to_token": {"eos_token": "<|endoftext|>"}}, {}, {}, {})


def text(folder):
    (folder / "model.gguf").symlink_to(MINI)
    return (bytes([index % 3]) + sample.encode()[:500] for index, sample in enumerate(SAMPLES + REPLIES))


def jinja(_):
    for template in jinja_cases.WORKING + jinja_cases.FAILING:
        yield parts(template, jinja_cases.VARIABLES)
    for name, conversation in zip(TEMPLATES, CONVERSATIONS, strict=True):
        yield parts(read(real_templates() / f"{name}.jinja"), template_variables(conversation, bos_token=""))


MISTRAL_REPLIES = [
    '[THINK]Hm[/THINK]So `a`[TOOL_CALLS]write[ARGS]{"text": "a"}[TOOL_CALLS]write[ARGS]{"lines": [1]}',
    '[TOOL_CALLS]write[CALL_ID]a1B2c3D4e[ARGS]{"text": "a"}',
    '[TOOL_CALLS][{"name": "write", "arguments": {"text": "a"}, "id": "a1B2c3D4e"}, {"arguments": {}, "name": "f"}]',
]


def schema(folder):
    (folder / "model.gguf").symlink_to(MINI)
    for index, root in enumerate(varied_schemas()[:120]):
        yield parts((index % 5 > 0, index % 2, index // 2 % 6, 0), root)
    for root, is_call in itertools.product(ODD_SCHEMAS, range(2)):
        yield parts((1, is_call, 1, 0), root)


def reply(_):
    for written, phase, call_format in itertools.product(REPLIES, range(3), range(3)):
        yield parts((0, phase, call_format, 0, 0, 5, call_format == 2, 0, phase), TOOLS[1], "Done", written)
    for (call_format, written), spelled in itertools.product(enumerate(MISTRAL_REPLIES, 3), range(2)):
        yield parts((0, 1, call_format, 0, 0, 5, spelled, 0, 0), TOOLS[1], "Done", written)


def histories():
    """For each API, a request with what an agent sends back."""
    function, image = TOOLS[1]["function"], {"type": "image", "source": {"type": "base64", "data": ""}}
    yield "/v1/chat/completions", CONVERSATIONS[4] | {"logprobs": True, "top_logprobs": 2, "n": 2, "stop": ["Done"]}
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "function_call", "call_id": "1", "name": "f", "namespace": "group", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "1", "output": [image]},
        {"type": "custom_tool_call", "call_id": "2", "name": "write", "input": "x"},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "ok"},
        {"type": "tool_search_call", "call_id": "3", "arguments": {}},
        {"type": "tool_search_output", "call_id": "3", "tools": [{"type": "function", "name": "found"}]},
    ]
    tools = [
        {
            "type": "custom",
            "name": "write",
            "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
        },
        {"type": "namespace", "name": "group", "description": "d", "tools": [{"type": "function", "name": "f"}]},
        {"type": "tool_search", "execution": "client", "parameters": {}},
    ]
    yield "/v1/responses", {"instructions": "Help.", "input": items, "tools": tools, "metadata": {"a": math.nan}}
    use = {"type": "tool_use", "id": "1", "name": "write", "input": {"text": "x"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "write"}]}
    messages = [
        {"role": "user", "content": [image, {"type": "document", "source": {"type": "text", "data": "d"}}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use]},
        {"role": "user", "content": [result, {"type": "text", "text": "And?"}]},
        {"role": "assistant", "content": "Well"},
    ]
    tools = [{"name": "write", "input_schema": function["parameters"], "defer_loading": True}]
    yield "/v1/messages", {"system": [{"type": "text", "text": "Help."}], "messages": messages, "tools": tools}


def bodies():
    yield from histories()
    tools = [TOOLS[1]["function"]]
    for api in APIS:
        yield api.path, api.body(tools=tools, thinking=True)
        yield api.path, api.body(tools=tools, choice="write", limit=30)
        yield api.path, api.body(schema=record(n={"type": "integer"}))
    anything = dict.fromkeys(("prompt", "input", "text", "content"), "Hi") | {"tokens": [1, 2]} | CONVERSATIONS[0]
    routes = "".join(path.read_text() for path in sorted((ROOT / "src/server/apis").glob("*/*.c")))
    for path in re.findall(r'\{"(/[^"]+)",[^{]*\.protocol', routes):
        yield path, anything


def request(folder):
    (folder / "model.gguf").symlink_to(MINI)
    for name in TEMPLATES:
        (folder / f"{name}.jinja").symlink_to(real_templates() / f"{name}.jinja")
    for index, ((path, body), stream) in enumerate(itertools.product(bodies(), [False, True, True])):
        settings = (index % len(TEMPLATES), index // 2 % 3)
        yield parts(settings, path, body | {"stream": stream}, REPLIES[index % 7 % len(REPLIES)])


def cache(_):
    page = struct.pack("<32sQ2i32id24s", b"key", 5, 32, 3, *[7, 8, 9] + [0] * 29, 1.5, b"keys and values")
    return [page, page + b"\1", page + bytes(200) + b"\1"]


def json_texts(_):
    odd = rb'{"a\u0000b": [25000000000000000001, -0.10e+2, NaN], "\ud836\udc00": "\ud83d\n", "": -Infinity}'
    return [odd, *(json.dumps(body).encode() for _, body in histories())]


def framing(_):
    plain = b"POST /a HTTP/1.1\r\nHost: b\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n{}"
    chunked = b"POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;a=b\r\n{\r\n01\r\n}\r\n0\r\nc: d\r\n\r\n"
    return [b"\0" + plain, b"\2" + chunked + plain, b"\5GET / HTTP/1.0\n\n\r\n" + chunked]


# Each target's seeds, and the sources whose string literals make its dictionary.
TARGETS = {
    "request": (request, ["server/**/*.c", "chat/output/call_*", "chat/formats/*"]),
    "framing": (framing, ["server/http/framing.c"]),
    "reply": (reply, ["chat/output/call_*", "chat/formats/*", "chat/output/parameter.c", "chat/output/reply_parser.h"]),
    "schema": (schema, ["text/grammar/*.c"]),
    "jinja": (jinja, ["text/jinja/*.c"]),
    "gguf": (gguf, ["format/*.c"]),
    "folder": (folder, ["format/*.c"]),
    "tokenizer": (tokenizer, ["text/tokenizer.c", "text/tokenizer/*.c", "chat/prompt/template_source.c"]),
    "text": (text, ["text/tokenizer.c"]),
    "json": (json_texts, ["base/json_*.c"]),
    "cache": (cache, ["engine/cache/disk.c"]),
}


def words(patterns):
    sources = "".join(path.read_text() for pattern in patterns for path in (ROOT / "src").glob(pattern))
    literals = re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r"#include.*", "", sources))
    return sorted(
        {word for literal in literals if literal.count(" ") < 2 for word in re.findall(r"[\w<>/=$|.-]+", literal, re.A)}
    )


def prepare(name, place):
    """Fills the empty folder in which a target will run."""
    make_seeds, sources = TARGETS[name]
    (place / "seeds").mkdir()
    for index, seed in enumerate(sorted(make_seeds(place))):
        (place / "seeds" / str(index)).write_bytes(seed)
    known = [word for word in words(sources) if len(word) < 64]
    (place / "words.json").write_text(json.dumps(known))
    (place / "dictionary").write_text("".join(f'"{word}"\n' for word in known))
