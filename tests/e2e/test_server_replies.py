"""What each API makes of the model's output, which is scripted: calls, reasoning, limits and silence."""

import json
import select
import time

import pytest
from apis import APIS, MESSAGES, RESPONSES, Messages, Reply, Responses, function, named_events
from paths import real_templates
from schemas import record
from scripting import END, SILENCE, ScriptedServer, tagged
from serving import CHAT, hang_up, raw_post, read_to_end, user

every_api = pytest.mark.parametrize("api", APIS, ids=repr)
TOOLS = [
    function("read", path="string"),
    function("sh", cmd="string", timeout="number", quiet="boolean", env="object"),
    function("grep", required=["pattern"], pattern="string", dir="string"),
]
READ, READ_CALL = tagged("read", path="a.c"), ("read", {"path": "a.c"})


@pytest.fixture(scope="module")
def server(mini_gguf, tmp_path_factory):
    with ScriptedServer(tmp_path_factory.mktemp("script"), mini_gguf, "-c", "16384", hurry=True) as running:
        yield running


def assert_reads_as(server, api, output, expected, extra=None, **request):
    """Whole and streamed, in the model's own tokens and with a token for each byte."""
    for stream, bytewise in (False, False), (True, False), (True, True):
        server.script(output, bytewise)
        assert api.ask(server, api.body(**request) | (extra or {}), stream) == expected, (stream, bytewise)


SHELL = "make && ./t <in.txt"
CALLS = {
    "after text": ("I will look.\n\n" + READ, Reply(text="I will look.", calls=[READ_CALL])),
    "two": (READ + "\n" + tagged("sh"), Reply(calls=[READ_CALL, ("sh", {})])),
    "white space is the value's": (tagged("sh", cmd="\t\tx++;\n\n"), Reply(calls=[("sh", {"cmd": "\t\tx++;\n\n"})])),
    "no XML": (tagged("sh", cmd=SHELL), Reply(calls=[("sh", {"cmd": SHELL})])),
    "a missing end tag": (
        tagged("sh", cmd=SHELL).replace("</parameter>\n", ""),
        Reply(calls=[("sh", {"cmd": SHELL})]),
    ),
    "types": (
        tagged("sh", cmd="500", timeout="500", quiet="True", env='{"é": [1.50]}'),
        Reply(calls=[("sh", {"cmd": "500", "timeout": 500, "quiet": True, "env": {"é": [1.5]}})]),
    ),
    "an end of turn in a value": (tagged("sh", cmd=f"a{END}b"), Reply(calls=[("sh", {"cmd": "ab"})])),
    "a control token in a value": (tagged("sh", cmd=f"a{SILENCE}b"), Reply(calls=[("sh", {"cmd": f"a{SILENCE}b"})])),
    "a tool that was not offered": (tagged("fly", to="3"), Reply(calls=[("fly", {"to": 3})])),
    "only talk of one": ("Write <tool_call> and <function=x>.", Reply(text="Write <tool_call> and <function=x>.")),
}


@every_api
@pytest.mark.parametrize(("output", "expected"), CALLS.values(), ids=CALLS)
def test_calls(server, api, output, expected):
    assert_reads_as(server, api, output + END, expected, tools=TOOLS)


@every_api
def test_numbers_keep_their_spelling(server, api):
    for spelling in "500", "500.0", "5e2", "12345678901234567890123":
        server.script(tagged("sh", timeout=spelling) + END)
        body = server.request("POST", api.path, api.body(tools=TOOLS)).body.decode()
        assert '{"timeout":' + spelling + "}" in body.replace("\\", "")


IN_REASONING = {
    "closed": ("Look.\n" + READ + "\n</think>\n\n", Reply("Look.", calls=[READ_CALL])),
    "left open": ("Look.\n" + READ, Reply("Look.", calls=[READ_CALL])),
    "more reasoning follows": (READ + "\nNo.\n</think>\n\nHi", Reply(READ + "\nNo.", "Hi")),
    "an answer follows": (READ + "\n</think>\n\nHi", Reply(READ, "Hi")),
    "another call follows": (READ + "\n</think>\n\n" + tagged("sh"), Reply(READ, calls=[("sh", {})])),
    "not offered": (tagged("fly") + END + "Hi", Reply(tagged("fly"), "Hi")),
    "not whole": ("<tool_call>\n<function=read>" + END + "Hi", Reply("<tool_call>\n<function=read>", "Hi")),
}


@every_api
@pytest.mark.parametrize(("output", "expected"), IN_REASONING.values(), ids=IN_REASONING)
def test_a_call_that_ends_the_reasoning_counts_if_nothing_follows(server, api, output, expected):
    assert_reads_as(server, api, output + END, expected, tools=TOOLS, thinking=True)


@every_api
def test_parallel_calls_stream_as_they_form(server, api):
    text = "the value of the function " * 800
    server.script(READ + "\n" + tagged("sh", cmd=text) + END)
    reply = api.ask(server, api.body(tools=TOOLS), stream=True)
    assert reply.calls == [READ_CALL, ("sh", {"cmd": text})]
    assert max(len(piece) for piece in reply.pieces) < 100
    assert len(set(reply.ids)) == len(reply.ids) >= 2


@every_api
def test_a_second_call_is_dropped_where_one_is_allowed(server, api):
    assert_reads_as(server, api, READ + "\n" + tagged("sh") + END, Reply(calls=[READ_CALL]), tools=TOOLS, one_call=True)


@every_api
def test_a_call_that_is_cut_short_is_not_made_to_look_whole(server, api):
    start = "<tool_call>\n<function=sh>\n<parameter=cmd>\nrm -r /tmp"
    for stream in False, True:
        server.script(tagged("sh", cmd="rm -r /tmp/x"), bytewise=True)
        reply = api.ask(server, api.body(tools=TOOLS, limit=len(start)), stream)
        assert reply == Reply(calls=[("sh", '{"cmd":"rm -r /tmp')], cut=True)


@every_api
@pytest.mark.parametrize("request_", [{"choice": "required"}, {"choice": "grep"}, {"strict": True}], ids=str)
def test_the_grammar_takes_parameters_in_any_order(server, api, request_):
    tools = [tool | {"strict": request_.get("strict", False)} for tool in TOOLS]
    expected = Reply(calls=[("grep", {"dir": "src", "pattern": "a <b>"})])
    output = tagged("grep", dir="src", pattern="a <b>") + END
    assert_reads_as(server, api, output, expected, tools=tools, choice=request_.get("choice"))


STRING = {"type": "string"}
UNION = {"anyOf": [record(k={"const": "a"}, v=STRING), record(k={"const": "b"}, v={"type": "integer"})]}


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        (UNION, {"k": "b", "v": 5}),
        (UNION, {"k": "a", "v": "five"}),
        ({"allOf": [{"properties": {"v": {"description": "Any"}}}, {"properties": {"v": STRING}}]}, {"v": "5"}),
        (record(v={"anyOf": [{"const": str(number)} for number in range(300)]}), {"v": "7"}),
        (record(v={"$ref": "#/$defs/a%20b"}) | {"$defs": {"a b": STRING}}, {"v": "7"}),
        (record(**{"a<b": STRING}), {"a<b": "1"}),
        (record(n={"type": "integer"}) | {"additionalProperties": STRING}, {"n": 1, "n ": "x"}),
    ],
)
def test_a_strict_call_is_read_as_its_grammar_meant_it(server, parameters, arguments):
    tools = [{"name": "f", "parameters": parameters, "strict": True}]
    assert_reads_as(server, APIS[0], tagged("f", **arguments) + END, Reply(calls=[("f", arguments)]), tools=tools)


def test_reasoning_that_is_left_in_the_answer_holds_no_calls(mini_gguf, tmp_path):
    with ScriptedServer(tmp_path, mini_gguf, "--reasoning-format", "none") as server:
        thought = f"Not {tagged('sh')}.\n</think>"
        for schema in None, {"type": "object"}:
            expected = Reply(text=f"<think>\n{thought}", calls=[READ_CALL])
            request = {"tools": TOOLS, "thinking": True, "schema": schema}
            assert_reads_as(server, APIS[0], f"{thought}\n\n{READ}{END}", expected, **request)


@every_api
def test_reasoning_that_was_switched_off_is_closed_at_once(server, api):
    assert_reads_as(server, api, "<think>Hi" + END, Reply(text="Hi"))


@every_api
def test_a_schema_beside_tools_allows_either(server, api):
    request = {"tools": TOOLS, "schema": {"type": "object", "properties": {"a": {"type": "string"}}}}
    assert_reads_as(server, api, READ + END, Reply(calls=[READ_CALL]), **request)
    answer = json.dumps({"a": "<tool_call> <function=read>"})
    assert_reads_as(server, api, answer + END, Reply(text=answer), **request)


JSON_CALL = '<tool_call>\n{"name": "sh", "arguments": {"cmd": "a\\"}", "timeout": 5}}\n</tool_call>'
BARE_CALL = '{"name": "sh", "parameters": {"cmd": "a\\"}", "timeout": 5}}'


@pytest.mark.parametrize(("template", "output"), [("qwen3", JSON_CALL), ("llama3_1", BARE_CALL), (None, JSON_CALL)])
def test_the_template_decides_the_form_of_a_call(mini_gguf, tmp_path, template, output):
    flags = ["--chat-template-file", real_templates() / f"{template}.jinja"] if template else ["--chat-template=chatml"]
    expected = Reply(calls=[("sh", {"cmd": 'a"}', "timeout": 5})])
    with ScriptedServer(tmp_path, mini_gguf, *flags) as server:
        for api in APIS:
            for choice in None, "required":
                assert_reads_as(server, api, output + END, expected, tools=TOOLS, choice=choice)
            assert_reads_as(server, api, '{"name": "Ada"}' + END, Reply(text='{"name": "Ada"}'), tools=TOOLS)


PATCH = '*** Begin Patch\n+\tsay "é\\n" 🦙\x01\n*** End Patch\n'


def response_to(server, output, tools):
    """The output, which must be the same whole and streamed, without its ids."""
    body = Responses().body() | {"tools": tools}
    server.script(output + END)
    whole = server.post(RESPONSES, body)
    server.script(output + END, bytewise=True)
    streamed, _ = Responses().check_stream(server.request("POST", RESPONSES, body | {"stream": True}).body)
    for item in whole["output"] + streamed["output"]:
        assert item.pop("id") and item.pop("call_id") and item.pop("status") == "completed"
    assert whole["output"] == streamed["output"]
    return whole["output"]


def test_a_custom_tool_gets_its_input_raw(server):
    tools = [{"type": "custom", "name": "apply_patch"}]
    as_json = "<tool_call>" + json.dumps({"name": "apply_patch", "arguments": {"input": PATCH}}) + "</tool_call>"
    slips = tagged("apply_patch", path="input", input=PATCH), tagged("apply_patch", path="a.c", patch=PATCH)
    for output in tagged("apply_patch", input=PATCH), as_json, *slips:
        assert response_to(server, output, tools) == [
            {"type": "custom_tool_call", "name": "apply_patch", "input": PATCH}
        ]
    server.script(as_json + END)
    body = {"messages": [user("Hi")], "tools": [{"type": "custom", "custom": tools[0]}], "enable_thinking": False}
    (call,) = server.post(CHAT, body)["choices"][0]["message"]["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "apply_patch", "input": PATCH})


@pytest.mark.parametrize("spelling", ["mcp__files.read", "read"])
def test_a_call_in_a_namespace_has_its_bare_name(server, spelling):
    tools = [
        {"type": "namespace", "name": "mcp__files", "description": "", "tools": [{"type": "function", **TOOLS[0]}]}
    ]
    expected = {"type": "function_call", "namespace": "mcp__files", "name": "read", "arguments": '{"path":"1"}'}
    assert response_to(server, tagged(spelling, path="1"), tools) == [expected]


def test_a_search_for_tools_is_the_clients_to_run(server):
    tools = [{"type": "tool_search", "execution": "client", "parameters": TOOLS[0]["parameters"]}]
    expected = {"type": "tool_search_call", "execution": "client", "arguments": {"path": "1"}}
    assert response_to(server, tagged("tool_search", path="1"), tools) == [expected]


@every_api
def test_a_character_is_whole_or_one_replacement(server, api):
    assert_reads_as(server, api, "a🦙" + END, Reply(text="a🦙"))
    for stream in False, True:
        server.script("a🦙", bytewise=True)
        assert api.ask(server, api.body(limit=4), stream) == Reply(text="a\ufffd", cut=True)


@pytest.mark.parametrize(("api", "key"), [(APIS[0], "stop"), (APIS[2], "stop_sequences")], ids=repr)
def test_stop_strings_end_only_the_text(server, api, key):
    request = {"extra": {key: ["END."]}, "thinking": True, "tools": TOOLS}
    assert_reads_as(server, api, "END.\n</think>\n\nok END. more", Reply("END.", "ok "), **request)
    assert_reads_as(server, api, "END.\n</think>\n\nok END" + END, Reply("END.", "ok END"), **request)
    expected = Reply(text="EN", calls=[("sh", {"cmd": "END."})])
    assert_reads_as(server, api, "</think>EN" + tagged("sh", cmd="END.") + END, expected, **request)


def test_messages_names_the_stop_sequence(server):
    server.script("a b")
    reply = server.post(MESSAGES, Messages().body() | {"stop_sequences": ["x", " b"]})
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", " b")


def test_no_block_holds_only_white_space(server):
    assert_reads_as(server, Messages(), " \n" + END, Reply())
    assert_reads_as(server, Messages(), " \n" + READ + "\n" + END, Reply(calls=[READ_CALL]), tools=TOOLS)
    assert_reads_as(server, Messages(), " \na" + END, Reply(text=" \na"))


@every_api
@pytest.mark.parametrize("output", ["Hm" + END + "\n\nHi", "Hm\n</think>\n\n" + END + "Hi", "Hm" + END + END + "Hi"])
def test_a_reply_does_not_end_with_only_reasoning(server, api, output):
    assert_reads_as(server, api, output + END, Reply("Hm", "Hi"), thinking=True)


@pytest.mark.parametrize(
    ("api", "budget"),
    [
        (APIS[0], {"thinking_budget_tokens": 32}),
        (APIS[0], {"reasoning": {"max_tokens": 32}}),
        (APIS[1], {"thinking_token_budget": 32}),
        (APIS[2], {"thinking": {"type": "enabled", "budget_tokens": 32}}),
    ],
    ids=str,
)
def test_a_budget_closes_the_reasoning(server, api, budget):
    for stream in False, True:
        server.script("x" * 30 + "🦙" + "Hi" + END, bytewise=True)
        assert api.ask(server, api.body(thinking=True) | budget, stream) == Reply("x" * 30 + "🦙", "Hi")


@every_api
def test_a_short_reply_keeps_half_for_its_answer(server, api):
    server.script("x" * 20 + "A title" + END, bytewise=True)
    assert api.ask(server, api.body(thinking=True, limit=40)) == Reply("x" * 20, "A title")


def test_the_flag_is_a_default_budget_and_a_template_with_no_switch_is_closed(mini_gguf, tmp_path):
    template = "{{ messages[0].content }}<|im_start|><think>{{ '\n' }}"
    with ScriptedServer(tmp_path, mini_gguf, "--reasoning-budget", "3", "--chat-template", template) as server:
        for extra, expected in [
            ({}, Reply("abc", "de")),
            ({"reasoning_budget_tokens": 4}, Reply("abcd", "e")),
            ({"reasoning_effort": "none"}, Reply("", "abcde")),
        ]:
            server.script("abcde" + END, bytewise=True)
            assert APIS[0].ask(server, APIS[0].body(thinking=True) | extra) == expected


def test_reasoning_tokens_are_counted(server):
    server.script("abc</think>d" + END, bytewise=True)
    usage = server.post(RESPONSES, Responses().body(thinking=True))["usage"]
    assert (usage["output_tokens_details"]["reasoning_tokens"], usage["output_tokens"]) == (4, 6)


def read_event(reply):
    lines = b""
    while (line := reply.readline()) != b"\n":
        assert line, "the stream ended"
        lines += line
    return lines + b"\n"


HEARTBEATS = {CHAT: b'"delta":{}', RESPONSES: b"event: response.in_progress", MESSAGES: b"event: ping"}
BEATS_A_MINUTE = 15  # of the server's hurried clock


@every_api
@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_a_silent_stream_gets_real_events_while_the_engine_works(server, api, phase):
    server.gate.unlink(missing_ok=True)
    server.script(SILENCE * (500 if phase == "decode" else 0) + READ + END, pace="slow")
    question = api.path + "é" * (4000 if phase == "prefill" else 0)
    reply = server.send("POST", api.path, api.body(question, TOOLS) | {"stream": True}).getresponse()
    body = b""
    while body.count(HEARTBEATS[api.path]) < BEATS_A_MINUTE + 2:
        body += read_event(reply)
    assert b"a.c" not in body
    if api.path == MESSAGES:  # pings alone hold Claude Code for only ten minutes
        assert b'{"type":"thinking_delta","thinking":""}' in body
    server.gate.touch()
    assert api.read_stream(body + reply.read()) == Reply(calls=[READ_CALL])


def test_heartbeats_do_not_hide_a_dead_engine_and_counting_does_not_wait_for_it(server):
    server.gate.unlink(missing_ok=True)
    server.script("Hi" + END, pace="stuck")
    request = Messages().body(tools=TOOLS)
    with server.connect() as connection:
        connection.sendall(
            raw_post(request | {"stream": True}, version="1.0").replace(CHAT.encode(), MESSAGES.encode())
        )
        received = b""
        while received.count(b"event: ping") < BEATS_A_MINUTE - 1:
            received += connection.recv(4096)
        counted = server.post(MESSAGES + "/count_tokens?beta=true", request)
        while select.select([connection], [], [], 0.5)[0]:
            received += connection.recv(4096)
            assert received.count(b"event: ping") <= BEATS_A_MINUTE + 1
        server.gate.touch()
        received += read_to_end(connection)
    assert counted == {"input_tokens": Messages().read_stream(received.split(b"\r\n\r\n")[1]).usage[0]}


def test_a_prompt_that_is_sent_again_after_a_hang_up_goes_on_where_it_was(server):
    server.gate.unlink(missing_ok=True)
    server.script("Hi" + END, pace="slow")
    server.await_metric("heron_requests_running", 0)
    body, before = APIS[0].body("ü" * 3000), server.metrics()["heron_computed_tokens_total"]
    connection = server.send("POST", CHAT, body | {"stream": True})
    while (read := server.metrics()["heron_computed_tokens_total"] - before) == 0:
        time.sleep(0.01)
    hang_up(connection)
    server.await_log(" 499: ")
    server.gate.touch()
    server.script("Hi" + END)
    assert APIS[0].ask(server, body).usage[1] >= read


def test_a_stream_that_fails_ends_in_its_apis_own_way(server):
    def last_event(api):
        server.script("Hi", pace="broken")
        body = server.request("POST", api.path, api.body() | {"stream": True}).body
        return named_events(body)[-1] if api.path != CHAT else json.loads(body.split(b"data: ")[-1])

    chat, response, message = map(last_event, APIS)
    assert (chat["error"]["type"], chat["error"]["message"]) == ("server_error", "the script broke")
    assert (response["type"], response["response"]["status"]) == ("response.failed", "failed")
    assert response["response"]["error"] == {"code": "server_error", "message": "the script broke"}
    assert message == {"type": "error", "error": {"type": "api_error", "message": "the script broke"}}


@pytest.mark.parametrize(
    "spelling",
    [
        "<function={{ f.name }}>{{ f.arguments | tojson }}</function>",
        "<seed:tool_call>\n<function={{ f.name }}>\n<parameter=x>{{ f.arguments.x }}</parameter>",
        "<tool_call>{{ f.name }}<arg_key>x</arg_key>",
    ],
    ids=["functionary", "Seed-OSS", "GLM"],
)
def test_an_unknown_form_of_call_is_said_to_be_unknown(mini_gguf, tmp_path, spelling):
    template = (
        "{{ tools | tojson }}{% for m in messages %}{{ m.content }}"
        "{% for f in m.tool_calls | default([]) | map(attribute='function') %}" + spelling + "{% endfor %}{% endfor %}"
    )
    with ScriptedServer(tmp_path, mini_gguf, "--chat-template", template) as server:
        prompt = server.post("/apply-template", APIS[0].body(tools=TOOLS))["prompt"]
        assert "You can call these functions" in prompt
        server.await_log("tool calls in an unknown form")
        expected = Reply(calls=[("sh", {"cmd": 'a"}', "timeout": 5})])
        assert_reads_as(server, APIS[0], JSON_CALL + END, expected, tools=TOOLS, choice="required")
