"""The three APIs as agents and the official clients use them, against real models."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import openai
import pydantic
import pytest
from apis import APIS, MESSAGES, RESPONSES, Messages, Responses, function
from paths import HERON, real_templates
from schemas import validator, varied_schemas
from serving import CHAT, COMPLETIONS, PATIENCE, Server, error_of, user
from test_repairs import AGENTS, claude_code

every_api = pytest.mark.parametrize("api", APIS, ids=repr)
CONTEXT = 4096
WEATHER = function("get_weather", ["city"], city="string") | {"description": "Get the weather in a city"}
ADD = function("add", ["a", "b"], a="integer", b="integer") | {"description": "Add two numbers"}


class Person(pydantic.BaseModel):
    name: str
    age: int


@pytest.fixture(scope="module")
def server(mini_gguf):
    with Server(mini_gguf, "-c", str(CONTEXT), "-t", "1", "--temp", "0", "-a", "mini's") as running:
        yield running


@pytest.fixture(scope="module")
def smol(smollm):
    with Server(smollm, "-c", "2048", "--temp", "0", "--quant", "Q8_0") as running:
        yield running


def anthropic_client(server):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(
        base_url=f"http://127.0.0.1:{server.port}", api_key="any", max_retries=0, timeout=PATIENCE, http_client=http
    )


# Each loop asks, answers the calls with `run`, and returns the calls and the last text.
def chat_loop(server, question, tool, run, choice):
    messages, tools, calls = [user(question)], [{"type": "function", "function": tool | {"strict": True}}], []
    for turn in range(2):
        settings = {"tool_choice": "none" if turn and choice == "required" else choice, "max_tokens": 120}
        with server.client.chat.completions.stream(model="any", messages=messages, tools=tools, **settings) as stream:
            message = stream.get_final_completion().choices[0].message
        messages.append(message)
        for call in message.tool_calls or []:
            calls.append(call.function.parsed_arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": run(**calls[-1])})
    return calls, message.content


def responses_loop(server, question, tool, run, choice):
    items, tools, calls = [user(question)], [{"type": "function", "strict": True, **tool}], []
    for turn in range(2):
        settings = {"tool_choice": "none" if turn and choice == "required" else choice, "max_output_tokens": 120}
        with server.client.responses.stream(model="any", input=items, tools=tools, **settings) as stream:
            response = stream.get_final_response()
        items += response.output
        for call in (item for item in response.output if item.type == "function_call"):
            calls.append(call.parsed_arguments)
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": run(**calls[-1])})
    return calls, response.output_text


def messages_loop(server, question, tool, run, choice):
    tools = [{"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}]
    messages, calls = [user(question)], []
    for turn in range(2):
        kind = "auto" if choice == "auto" else "none" if turn else "any"
        settings = {"tool_choice": {"type": kind}, "thinking": {"type": "adaptive"}, "max_tokens": 120}
        with anthropic_client(server) as client:
            counted = client.messages.count_tokens(
                model="any", messages=messages, tools=tools, tool_choice={"type": kind}, thinking={"type": "adaptive"}
            )
            with client.messages.stream(model="any", messages=messages, tools=tools, **settings) as stream:
                message = stream.get_final_message()
        assert counted.input_tokens == message.usage.input_tokens + message.usage.cache_read_input_tokens
        uses = [block for block in message.content if block.type == "tool_use"]
        calls += [use.input for use in uses]
        results = [{"type": "tool_result", "tool_use_id": use.id, "content": run(**use.input)} for use in uses]
        messages += [{"role": "assistant", "content": message.content}, user(results)]
    return calls, "".join(block.text for block in message.content if block.type == "text")


every_loop = pytest.mark.parametrize("loop", [chat_loop, responses_loop, messages_loop])


@every_loop
def test_a_client_runs_a_tool_loop(server, loop):
    skies = {"Lima": "sunny", "Oslo": "rainy"}
    calls, text = loop(server, "What is the weather in Lima and Oslo?", WEATHER, lambda city: skies[city], "auto")
    assert calls == [{"city": "Lima"}, {"city": "Oslo"}]
    assert text == "It is sunny in Lima and rainy in Oslo."


@every_loop
def test_a_model_that_knows_no_tools_makes_a_required_call(smol, loop):
    tool = WEATHER | {"parameters": function("", ["city"], city={"enum": ["Lima", "Oslo"]})["parameters"]}
    calls, text = loop(smol, "What is the weather in Oslo?", tool, lambda city: f"It is rainy in {city}.", "required")
    assert calls and all(call in ({"city": "Lima"}, {"city": "Oslo"}) for call in calls)
    assert text.strip()


def test_the_clients_parse_typed_answers(server):
    question, ada = "Ada is 31. Give that as JSON.", Person(name="Ada", age=31)
    chat = server.client.chat.completions.parse(model="any", messages=[user(question)], response_format=Person)
    assert chat.choices[0].message.parsed == ada
    assert server.client.responses.parse(model="any", input=question, text_format=Person).output_parsed == ada
    with anthropic_client(server) as client:
        message = client.messages.parse(model="any", max_tokens=99, messages=[user(question)], output_format=Person)
    assert message.parsed_output == ada


@every_api
@pytest.mark.parametrize("thinking", [False, True])
def test_tool_choice_is_obeyed(server, api, thinking):
    def calls(question, choice):
        body = api.body(question, [WEATHER, ADD], thinking, choice=choice, one_call=True, limit=400)
        reply = api.ask(server, body, stream=thinking)
        assert bool(reply.reasoning) == thinking and "<tool_call>" not in reply.text
        return [name for name, _ in reply.calls]

    assert calls("Name a colour.", "required") in (["get_weather"], ["add"])
    assert calls("Name a colour.", "add") == ["add"]
    assert calls("What is the weather in Lima?", None) == ["get_weather"]
    assert calls("What is the weather in Lima?", "none") == []
    assert b"not among the tools" in server.request("POST", api.path, api.body(tools=[ADD], choice="fly")).body


def test_allowed_tools_narrow_the_choice_and_keep_the_prompt(server):
    body = Responses().body("What is the weather in Lima?", [WEATHER, ADD], limit=200, one_call=True)
    usual = Responses().ask(server, body)
    only_add = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "add"}]}
    narrowed = Responses().ask(server, body | {"tool_choice": only_add})
    assert [name for name, _ in usual.calls + narrowed.calls] == ["get_weather", "add"]
    assert narrowed.usage[0] == usual.usage[0]


@every_api
@pytest.mark.parametrize("thinking", [False, True])
def test_a_schema_holds_only_the_answer(server, api, thinking):
    schema = {
        "type": "object",
        "properties": {"n": {"type": "integer"}},
        "required": ["n"],
        "additionalProperties": False,
    }
    reply = api.ask(server, api.body("What is the capital of Peru?", thinking=thinking, schema=schema), stream=thinking)
    validator(schema).validate(json.loads(reply.text))
    assert ("Peru" in reply.reasoning) == thinking


def test_every_finished_answer_validates_with_drafts_and_without(server, mini_gguf):
    quote, *closers = server.post("/tokenize", {"content": ['"', "}", "]", "<|im_end|>"]})["tokens"]
    wild = {"temperature": 16, "top_k": 0, "logit_bias": dict.fromkeys(closers, 60) | {quote: 95}}  # it roams, yet ends

    def answers(running):
        for seed, schema in enumerate(varied_schemas()):
            body = APIS[0].body("Ada is 31. Give that as JSON.", schema=schema, limit=160)
            yield APIS[0].ask(running, body | wild | {"seed": seed})

    with Server(mini_gguf, "-c", "512", "-t", "1", "--spec-type", "draft-mtp") as drafting:
        replies = list(answers(drafting))
        assert drafting.metrics()["heron_draft_tokens_accepted_total"] > 0
    finished = [(reply, schema) for reply, schema in zip(replies, varied_schemas(), strict=True) if not reply.cut]
    assert len(replies) >= 200 and len(finished) > len(replies) * 0.7
    for reply, schema in finished:
        validator(schema).validate(json.loads(reply.text))
    assert [reply for reply, _ in zip(answers(server), range(30), strict=False)] == replies[:30]


@pytest.mark.parametrize("template", [None, "qwen3", "llama3_1"])
def test_every_finished_strict_call_validates(mini_gguf, template):
    flags = ["--chat-template-file", real_templates() / f"{template}.jinja"] if template else []
    schemas = varied_schemas()[-40 if template is None else -10 :]
    with Server(mini_gguf, "-c", "4096", "-t", "1", *flags) as running:
        closers = running.post("/tokenize", {"content": ['"', "}", "]", "\n", "</", "parameter", ">"]})["tokens"]
        wild = {"temperature": 3, "top_k": 0, "logit_bias": dict.fromkeys(closers, 8), "seed": 1}
        tools = [[{"name": "f", "parameters": schema, "strict": True}] for schema in schemas]
        replies = [APIS[0].ask(running, APIS[0].body(tools=one, choice="f", limit=200) | wild) for one in tools]
    finished = [(reply, schema) for reply, schema in zip(replies, schemas, strict=True) if not reply.cut]
    assert len(finished) >= len(schemas) / 4
    for reply, schema in finished:
        validator(schema).validate(reply.calls[0][1])


def test_json_mode_and_a_raw_prompt(server):
    reply = server.post(
        CHAT, APIS[0].body("Ada is 31. Give that as JSON.") | {"response_format": {"type": "json_object"}}
    )
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"name": "Ada", "age": 31}
    reply = server.post(COMPLETIONS, {"prompt": "Hello", "json_schema": {"enum": [[1, "a"]]}})
    assert json.loads(reply["choices"][0]["text"]) == [1, "a"]


def test_a_strict_schema_is_refused_by_the_keywords_path_and_another_is_served(server):
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "(?<=a)b"}}}
    tool = {"name": "f", "parameters": schema}
    for change, path in [
        (APIS[0].body(schema=schema), "response_format.json_schema.schema"),
        (APIS[0].body(tools=[ADD, tool | {"strict": True}]), "tools[1].function.parameters"),
    ]:
        error = error_of(server.request("POST", CHAT, change | {"stream": True}), 400)
        assert (error["param"], error["code"]) == (f"{path}.properties.a.pattern", "unsupported_value")
    assert APIS[0].ask(server, APIS[0].body(tools=[tool], choice="f", limit=30)).calls


@every_api
def test_a_short_limit_still_gets_an_answer_and_a_long_one_is_lowered(server, api):
    for limit in 16, 40, 10**6:
        assert api.ask(server, api.body("Count from 3 to 16.", thinking=True, limit=limit)).text


def test_messages_tells_a_full_window_from_the_limit(mini_gguf):
    with Server(mini_gguf, "-c", "32", "-t", "1") as small:
        reasons = [
            small.post(MESSAGES, Messages().body("Count from 3 to 16.", limit=n))["stop_reason"] for n in (2, 99)
        ]
    assert reasons == ["max_tokens", "model_context_window_exceeded"]


@every_api
def test_usage_counts_cached_tokens_inside_the_input(server, api):
    body = api.body(f"Repeat: red fox {len(api.path)} lamp", [WEATHER])
    first, second = api.ask(server, body), api.ask(server, body, stream=True)
    assert (first.usage[0], first.usage[2]) == (second.usage[0], second.usage[2])
    assert second.usage[0] > second.usage[1] > second.usage[0] - 10


def test_ids_never_repeat(server, mini_gguf):
    def ids(running):
        bodies = [(api, api.body("What is the weather in Lima and Oslo?", [WEATHER], thinking=True)) for api in APIS]
        return [one for api, body in bodies * 2 for one in api.ask(running, body | {"seed": 1}).ids]

    with Server(mini_gguf, "-c", "1024", "-t", "1") as restarted:
        every = ids(server) + ids(restarted)
    assert len(set(every)) == len(every) > 40


def test_routes_work_without_their_version(server):
    for api in APIS:
        headers = {"anthropic-beta": "made-up-2027", "anthropic-version": "2023-06-01"}
        reply = server.request("POST", api.path.removeprefix("/v1") + "?beta=true", api.body(), headers=headers)
        assert api.read_whole(json.loads(reply.body)).text == "Hello! How can I help?"
    assert server.post("/completions", {"prompt": "a", "max_tokens": 1})["object"] == "text_completion"
    assert server.get("/models/mini's") == server.get("/v1/models")["data"][0]
    counted = server.client.responses.input_tokens.count(model="any", input="Hello")
    assert counted.input_tokens == server.client.responses.create(model="any", input="Hello").usage.input_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_overflow_is_told_in_each_apis_words(server, stream):
    chat, responses, messages = (
        server.request("POST", api.path, api.body("é" * CONTEXT) | {"stream": stream}) for api in APIS
    )
    tokens = server.post(MESSAGES + "/count_tokens", Messages().body("é" * CONTEXT))["input_tokens"]
    for error in error_of(chat, 400), error_of(responses, 400):
        assert error["code"] == "context_length_exceeded"
        assert f"this model's maximum context length is {CONTEXT} tokens" in error["message"]
        assert f" {tokens} " in error["message"]
    error = {"type": "invalid_request_error", "message": f"prompt is too long: {tokens} tokens > {CONTEXT} maximum"}
    assert (messages.status, json.loads(messages.body)) == (400, {"type": "error", "error": error})


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]"),
        ({"input": []}, "input"),
        ({"input": 1}, "input"),
        ({"truncation": "middle"}, "truncation"),
        ({"include": ["message.output_text.logprobs"]}, "include[0]"),
        ({"tools": [{"type": "namespace", "name": "a", "tools": [{}]}]}, "tools[0].tools[0].name"),
        ({"max_output_tokens": "1"}, "max_output_tokens"),
    ],
)
def test_responses_names_a_bad_field(server, change, field):
    assert error_of(server.request("POST", RESPONSES, Responses().body() | change), 400)["param"] == field


def test_errors_become_the_anthropic_clients_exceptions(server, mini_gguf):
    with anthropic_client(server) as client, pytest.raises(anthropic.BadRequestError) as raised:
        client.messages.create(model="any", max_tokens=1, messages=[user([{"type": "text", "text": 1}])])
    assert raised.value.body["error"]["message"].startswith("messages[0].content[0].text must be")
    with Server(mini_gguf, "-c", "512", "--api-key", "secret") as locked, anthropic_client(locked) as client:
        with pytest.raises(anthropic.AuthenticationError) as raised:
            client.messages.create(model="any", max_tokens=1, messages=[user("Hi")])
        assert raised.value.body["error"]["type"] == "authentication_error"
        with pytest.raises(openai.AuthenticationError):
            locked.client.responses.create(model="any", input="Hi")


@pytest.mark.parametrize("name", ["heron", "llama-server"])
def test_what_is_dropped_is_logged_once(programs, mini_gguf, name):
    with Server("-m", mini_gguf, "-c", "4096", "-t", "1", program=programs[name]) as running:
        for route, request in AGENTS.items():
            for _ in range(2):
                reply = running.post(route, request() | {"max_tokens": 1, "max_output_tokens": 1})
                assert "safeguards" not in json.dumps(reply)
        too_long = running.request("POST", RESPONSES, {"input": "é" * 5000})
        assert error_of(too_long, 400)["code"] == "context_length_exceeded"
    lines = [line for line in running.log if "passed over" in line]
    assert len(lines) == 3
    for words in (
        "tools[2] (web_search_20250305)",
        "messages[3].content[0].content[1]",
        "safeguards",
        "context_management",
    ):
        assert words in lines[0]


def test_an_agents_turns_reuse_what_the_last_one_read(server):
    def ask(request):
        return Messages().ask(server, request | {"max_tokens": 20}).usage

    request = claude_code()
    request["system"][2]["text"] += " with a long list of rules" * 60
    first, _, _ = ask(request)
    ask(Messages().body("Give this a title"))
    rewritten = {"type": "tool_use", "id": "c", "name": "Read", "input": {"limit": 5, "path": "c"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "third"}
    request["messages"] += [{"role": "assistant", "content": [rewritten]}, user([result])]
    assert ask(request)[1] >= first - 5  # the tokens that open the reply
    total, cached, _ = ask(request | {"messages": [user("Another")]})
    assert cached > total - 20


def setup(server, client, *flags, key=None):
    environment = {name: value for name, value in os.environ.items() if name != "HERON_API_KEY"}
    command = [HERON, "setup", client, *(flags or ["--port", str(server.port)])]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment | ({"HERON_API_KEY": key} if key else {})
    )


def exported(lines, key=""):
    script = f"HERON_API_KEY={key}; {lines} env -0"
    listed = subprocess.run(["env", "-i", "/bin/sh", "-c", script], capture_output=True, text=True, check=True).stdout
    return dict(line.split("=", 1) for line in listed.split("\0") if line and not line.startswith("PWD="))


def test_setup_prints_each_clients_settings(server):
    url, name, output = f"http://127.0.0.1:{server.port}", "mini's", CONTEXT // 8
    assert setup(server, "codex").stdout.splitlines() == [
        f'model = "{name}"',
        'model_provider = "heron"',
        f"model_context_window = {CONTEXT}",
        "",
        "[model_providers.heron]",
        'name = "heron"',
        f'base_url = "{url}/v1"',
    ]
    assert exported(setup(server, "claude").stdout) == {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": "local",
        **{f"ANTHROPIC_{size}MODEL": name for size in ("", "DEFAULT_HAIKU_", "DEFAULT_SONNET_", "DEFAULT_OPUS_")},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(CONTEXT),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(output),
    }
    assert exported(setup(server, "open-webui").stdout)["OPENAI_API_BASE_URL"] == f"{url}/v1"
    crush, opencode, aider, zed = (
        json.loads(setup(server, one).stdout) for one in ("Crush", "opencode", "aider", "zed")
    )
    model = {"id": name, "name": name, "context_window": CONTEXT, "default_max_tokens": output}
    provider = {"type": "openai-compat", "base_url": f"{url}/v1", "api_key": "local", "models": [model]}
    assert crush == {"providers": {"heron": provider}}
    assert opencode["model"] == f"heron/{name}" and opencode["provider"]["heron"]["options"]["baseURL"] == f"{url}/v1"
    assert opencode["provider"]["heron"]["models"] == {name: {"limit": {"context": CONTEXT, "output": output}}}
    assert aider[f"openai/{name}"]["max_input_tokens"] == CONTEXT
    assert zed["language_models"]["openai_compatible"]["heron"]["available_models"][0]["max_tokens"] == CONTEXT
    assert f"only {CONTEXT} tokens" in setup(server, "zed", "--url", f"localhost:{server.port}/v1/").stderr


def test_setup_with_a_key_and_with_no_server(mini_gguf):
    with Server(mini_gguf, "-c", "32768", "--api-key", "secret") as locked:
        assert "needs its key in HERON_API_KEY" in setup(locked, "claude").stderr
        assert "name a client" in setup(locked, "emacs").stderr
        claude, codex = (setup(locked, client, key="secret") for client in ("claude", "codex"))
        assert "secret" not in claude.stdout + claude.stderr + codex.stdout and "only" not in claude.stderr
        assert exported(claude.stdout, "secret")["ANTHROPIC_AUTH_TOKEN"] == "secret"
        assert codex.stdout.endswith('\nenv_key = "HERON_API_KEY"\n')
    gone = setup(locked, "codex")
    assert (gone.returncode, gone.stdout) == (1, "") and "start 'heron serve' first" in gone.stderr


def test_setup_tries_again_while_the_server_is_not_ready():
    statuses = [503, 200]

    class Loading(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop(0))
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(b'{"data": [{"id": "late", "meta": {"n_ctx": 32768}}]}')

    with HTTPServer(("127.0.0.1", 0), Loading) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        result = setup(None, "codex", "--port", str(mock.server_port))
        mock.shutdown()
    assert result.returncode == 0 and 'model = "late"' in result.stdout
    assert "HTTP 503; trying again" in result.stderr
