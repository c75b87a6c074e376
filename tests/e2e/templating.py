"""jinja2 as transformers sets it up, conversations to render, and the probe that renders them with heron."""

import json
import subprocess
from datetime import datetime
from typing import ClassVar

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from paths import probe


class Generation(Extension):
    tags: ClassVar = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("write"), [], [], body)

    def write(self, caller):
        return caller()


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


# Folding constants takes much of the time to compile a template, and each is rendered only a few times.
JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols], optimized=False
)
JINJA.filters["tojson"] = tojson
JINJA.globals.update(raise_exception=raise_exception, strftime_now=lambda spelling: datetime.now().strftime(spelling))


def ask(command, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    output = subprocess.run(command, input=lines.encode(), stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def render_all(requests):
    return ask([probe("render")], requests)


def render(template, **fields):
    return render_all([{"template": template, **fields}])[0]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(identifier, name, **arguments):
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, description, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


PROSE = " Größere Bäume, İstanbul, Γειά σου, שָׁלוֹם, 你好，世界！ नमस्ते 👩‍👩‍👧‍👦\u3000\n"
CODE = "```c\nif (a < b && *p != '\\n')\r\n\tprintf(\"{{ %d }}\\n\", x);\n```\n\n"
TOOLS = [
    tool(
        "get_weather",
        'The "weather" <now> & später',
        city={"type": "string", "description": "名前, as in l'été"},
        unit={"type": "string", "enum": ["°C", "°F"], "default": "°C", "description": "Of temperature"},
        days={"type": "integer", "minimum": -1, "maximum": 1e16, "nullable": True, "description": "Ahead"},
    ),
    tool(
        "write",
        "Writes\nfiles",
        text={"type": "string", "description": "What"},
        lines={"type": "array", "items": {"type": "number"}, "description": "Where"},
        mode={"type": "object", "properties": {"append": {"type": "boolean"}}, "description": "How"},
    ),
]
WEATHER = call("call00001", "get_weather", city="Reykjavík", days=3)
WRITE = call("call00002", "write", text=CODE, lines=[1, 2.5e-7, None], mode={"append": True})
CONVERSATIONS = [
    {"messages": [say("user", "Hello")]},
    {"messages": [say("system", PROSE), say("user", CODE)], "enable_thinking": False},
    {
        "messages": [
            say("user", PROSE),
            say("assistant", CODE, reasoning_content="\nLet me see.\n"),
            say("user", ""),
            say("assistant", "<think>\nHm.\n</think>\n\n" + PROSE),
            say("user", "And then?"),
        ],
        "enable_thinking": True,
    },
    {
        "messages": [
            say("user", "Is it raining?"),
            say("assistant", "", tool_calls=[WEATHER]),
            say("tool", '{"rain": true}', tool_call_id="call00001", name="get_weather"),
        ],
        "tools": TOOLS,
    },
    {
        "messages": [
            say("system", "Be brief."),
            say("user", PROSE),
            say("assistant", "On it.", reasoning_content="Two calls.", tool_calls=[WEATHER, WRITE]),
            say("tool", PROSE, tool_call_id="call00001"),
            say("tool", "ok", tool_call_id="call00002"),
            say("assistant", "Done."),
            say("user", "Thanks"),
        ],
        "tools": TOOLS,
    },
]


def template_variables(conversation, **more):
    return {"tools": None, "documents": None, "add_generation_prompt": True, **conversation, **more}
