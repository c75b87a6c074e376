"""Scripted output that quotes calls, slips in writing them, or spells its markers, on every API."""

import json
import re

import pytest
from apis import APIS, MESSAGES, Reply, function
from model_files import GgufCopy, Value
from paths import real_templates
from schemas import record
from scripting import END, SILENCE, ScriptedServer, tagged
from serving import user
from test_server_replies import assert_reads_as, every_api

EDITS = {"type": "array", "items": {"type": "object", "properties": {"line": {"type": "integer"}}}}
TOOLS = [function("sh", command="string", tags="array", edits=EDITS, env={"type": "object", "properties": {}})]
STRICT = [tool | {"strict": True} for tool in TOOLS]
REMOVE, LIST, LISTED = tagged("sh", command="rm -r build"), tagged("sh", command="ls"), ("sh", {"command": "ls"})


@pytest.fixture(scope="module")
def server(mini_gguf, tmp_path_factory):
    with ScriptedServer(tmp_path_factory.mktemp("script"), mini_gguf, "-c", "4096") as running:
        yield running


@pytest.fixture(scope="module")
def fine_tune(mini_gguf, tmp_path_factory):
    """With Qwen2.5's template, and no tokens for the reasoning's markers."""
    folder, model = tmp_path_factory.mktemp("fine-tune"), GgufCopy(mini_gguf)
    tokens, *types = model.keys["tokenizer.ggml.tokens"]
    renamed = {"<think>": "<|file_sep|>", "</think>": "<|repo_name|>"}
    model.keys["tokenizer.ggml.tokens"] = ([renamed.get(token, token) for token in tokens], *types)
    model.keys["tokenizer.chat_template"] = ((real_templates() / "qwen2_5.jinja").read_text(), Value.STRING)
    with ScriptedServer(folder, model.write(folder / "model.gguf"), "-c", "4096") as running:
        yield running


FENCED = f"You could:\n\n```xml\n{REMOVE}\n```\n\nI have not run it."
LOOSELY = f"Write `<tool_call>`, as in\n  ~~~~\n{tagged('fly', to='x')}\n  ~~~~"
QUOTING = {
    "a fence": (FENCED, Reply(text=FENCED)),
    "no call that the tools allow": (LOOSELY, Reply(text=LOOSELY)),
    "and then a call": (f"`{REMOVE}`\n{LIST}", Reply(text=f"`{REMOVE}`", calls=[LISTED])),
    "an example that breaks off": (f"```\n{REMOVE[:-39]}\n```", Reply(text=f"```\n{REMOVE[:-39]}\n```")),
    "a fence that never closes": (
        f"```c\nint a;\n{tagged('sh', command='```')}\n{LIST}",
        Reply(text="```c\nint a;", calls=[("sh", {"command": "```"}), LISTED]),
    ),
}


@every_api
@pytest.mark.parametrize("tools", [TOOLS, STRICT], ids=["free", "strict"])
def test_a_quoted_call_is_text(server, api, tools):
    for output, expected in QUOTING.values():
        assert_reads_as(server, api, output + END, expected, tools=tools)


def test_quotes_open_no_way_around_a_strict_tool(server):
    unclosed = "```\n" + tagged("sh", other="x")
    assert_reads_as(server, APIS[0], unclosed + END, Reply(text=unclosed), tools=STRICT)
    remarked = f"```\n{LIST}\nDone."
    assert_reads_as(server, APIS[0], remarked + END, Reply(text="```\nDone.", calls=[LISTED]), tools=STRICT)
    for quote in "`a`", "```\na\n```\n":
        server.script(quote + LIST.replace("sh>", "Xsh>") + END, bytewise=True)  # a banned token is skipped
        assert APIS[0].ask(server, APIS[0].body(tools=STRICT)) == Reply(text=quote.strip(), calls=[LISTED])


def test_a_quoted_call_does_not_count_against_one_call_or_survive_a_cut(server):
    assert_reads_as(server, APIS[0], f"{FENCED}{LIST}{END}", Reply("", FENCED, [LISTED]), tools=TOOLS, one_call=True)
    start = FENCED[: FENCED.index("\n```\n")]
    server.script(FENCED, bytewise=True)
    assert APIS[0].ask(server, APIS[0].body(tools=TOOLS, limit=len(start))) == Reply(text=start, cut=True)


@every_api
def test_a_call_that_the_reasoning_quotes_is_not_made(server, api):
    request = {"tools": TOOLS, "thinking": True}
    assert_reads_as(server, api, f"```\n{REMOVE}\n```{END}Hi{END}", Reply(f"```\n{REMOVE}\n```", "Hi"), **request)
    assert_reads_as(server, api, f"```\n{LIST}{END}", Reply("```", calls=[LISTED]), **request)
    assert_reads_as(server, api, f"```\n</think>\n\n{LIST}\n```{END}", Reply("```", "```", [LISTED]), **request)


def test_a_continued_message_goes_on_in_its_quote_or_its_thought(server):
    def continuing(**message):
        return {"messages": [user("Hi"), {"role": "assistant", **message}], "continue_final_message": True}

    rest = f"{REMOVE}\n```"
    assert_reads_as(server, APIS[0], rest + END, Reply(text=rest), continuing(content="So:\n```\n"), tools=TOOLS)
    for message in {"reasoning_content": "Hm,"}, {"content": "<think>\nHm,"}:
        output = "\nso\n</think>\n\nHi" + END
        assert_reads_as(server, APIS[0], output, Reply("\nso", "Hi"), continuing(**message), thinking=True)
    request = {"thinking": True, "schema": record(a={"type": "null"})}
    output, expected = 'so</think>Hi{"a": null}' + END, Reply("so", '{"a": null}')
    assert_reads_as(server, APIS[0], output, expected, continuing(reasoning_content="Hm"), **request)


@every_api
def test_forbidding_calls_keeps_the_cache_and_lets_none_start(server, api):
    question = f"Asked by {api}"
    assert_reads_as(server, api, "Hi" + END, Reply(text="Hi"), question=question, tools=TOOLS)
    server.script("Hi" + END)
    prompt, cached, _ = api.ask(server, api.body(question, TOOLS, choice="none")).usage
    assert cached > 0.9 * prompt
    assert_reads_as(server, api, FENCED + END, Reply(text=FENCED), tools=TOOLS, choice="none")
    for bytewise in False, True:
        server.script(LIST + END, bytewise)
        reply = api.ask(server, api.body(tools=TOOLS, choice="none"))
        assert not reply.calls and "<tool_call>" not in reply.text and "ls" in reply.text


@every_api
def test_values_arrive_as_the_model_plainly_meant_them(server, api):
    written = {'"command"': "['ls']", "tags": "['red', 'fox']", "edits": '[{"line": 1}, {"line": "2"]'}
    meant = {"command": "['ls']", "tags": ["red", "fox"], "edits": [{"line": 1}, {"line": 2}]}
    assert_reads_as(server, api, tagged("sh", **written) + END, Reply(calls=[("sh", meant)]), tools=TOOLS)
    free = {"env": {"a": 2**200 + 1}}
    output = tagged("sh", env=json.dumps(free["env"])) + END
    assert_reads_as(server, api, output, Reply(calls=[("sh", free)]), tools=TOOLS, choice="required")


@every_api
def test_the_reply_and_the_log_say_what_a_schema_could_not_enforce(server, api):
    key = f"tags{api}"
    body = api.body(tools=[function("sh", **{key: {"uniqueItems": True}})], choice="required")
    for stream in False, True:
        server.script(tagged("sh") + END)
        listed = server.request("POST", api.path, body | {"stream": stream}).headers["Heron-Not-Enforced"]
        assert listed.startswith("tools[0].") and listed.endswith(f".properties.{key}.uniqueItems")
    server.await_log(f"{key}.uniqueItems")


def test_the_reply_and_the_log_say_that_a_custom_tools_grammar_is_not_enforced(server):
    grammar = {"syntax": "regex", "definition": "a+"}
    flat = {"name": "patch", "format": {"type": "grammar", **grammar}}
    nested = {"custom": {"name": "patch", "format": {"type": "grammar", "grammar": grammar}}}
    for api, tool, path in (APIS[0], nested, "tools[1].custom.format"), (APIS[1], flat, "tools[1].format"):
        body = api.body(tools=TOOLS)
        body["tools"].append({"type": "custom", **tool})
        for choice, listed in ("auto", path), ("none", None):
            server.script("Hi" + END)
            assert (
                server.request("POST", api.path, body | {"tool_choice": choice}).headers["Heron-Not-Enforced"] == listed
            )
        server.await_log(re.escape(path))


@pytest.mark.parametrize(("api", "key"), [(APIS[0], "stop"), (APIS[2], "stop_sequences")], ids=repr)
def test_a_stop_string_may_spell_a_control_token(server, api, key):
    for stop in SILENCE, SILENCE + "user":
        assert_reads_as(server, api, f"Hi{SILENCE}user{END}", Reply(text="Hi"), {key: [stop]})
        assert_reads_as(server, api, f"{LIST}\n{SILENCE}user{END}", Reply(calls=[LISTED]), {key: [stop]}, tools=TOOLS)
    for tools in (), TOOLS:
        unmatched = f"Hi\n{SILENCE}us{SILENCE}\n{SILENCE}{END}"
        assert_reads_as(server, api, unmatched, Reply(text="Hi\nus\n"), {key: [f"\n{SILENCE}user"]}, tools=tools)


def test_a_files_end_ends_the_reply(fine_tune):
    fine_tune.script("Hi<|file_sep|>more" + END)
    assert APIS[0].ask(fine_tune, APIS[0].body()) == Reply(text="Hi")
    fine_tune.script("Hi<|file_sep|>more" + END)
    reply = fine_tune.post(MESSAGES, APIS[2].body() | {"stop_sequences": ["<|file_sep|>"]})
    assert (reply["content"][0]["text"], reply["stop_sequence"]) == ("Hi", "<|file_sep|>")


UNTAGGED = '{"name":"sh","arguments":{"command":"ls"}}'


@every_api
@pytest.mark.parametrize("tools", [TOOLS, STRICT], ids=["free", "strict"])
def test_an_answer_that_is_only_a_call_needs_no_tags(fine_tune, api, tools):
    for output in UNTAGGED, f"```json\n{UNTAGGED}\n```":
        assert_reads_as(fine_tune, api, output + END, Reply(calls=[LISTED]), tools=tools)
    spelled = Reply(calls=[("sh", {"command": SILENCE})])
    assert_reads_as(fine_tune, api, UNTAGGED.replace("ls", SILENCE) + END, spelled, tools=TOOLS)
    assert_reads_as(fine_tune, api, UNTAGGED + " lists." + END, Reply(text=UNTAGGED + " lists."), tools=tools)


def test_an_untagged_call_is_text_where_no_such_call_is_allowed(server, fine_tune):
    wrong = UNTAGGED.replace('"ls"', "1")
    assert_reads_as(fine_tune, APIS[0], wrong + END, Reply(text=wrong), tools=STRICT)
    for request in {"choice": "none"}, {"schema": {"type": "object"}}:
        assert_reads_as(fine_tune, APIS[0], UNTAGGED + END, Reply(text=UNTAGGED), tools=TOOLS, **request)
    assert_reads_as(server, APIS[0], UNTAGGED + END, Reply(text=UNTAGGED), tools=TOOLS)


@every_api
def test_reasoning_needs_no_tokens_for_its_markers(fine_tune, api):
    thought = "<think>\nHm </b>\n</think>\n\n"
    assert_reads_as(fine_tune, api, f"{thought}Hi{END}", Reply("Hm </b>", "Hi"), thinking=True)
    assert_reads_as(fine_tune, api, f"<think>Hm{END}Hi{END}", Reply("Hm", "Hi"), thinking=True)
    assert_reads_as(fine_tune, api, f"Hi {thought}{END}", Reply(text=f"Hi {thought}"), thinking=True)
    assert_reads_as(
        fine_tune, api, thought + UNTAGGED + END, Reply("Hm </b>", calls=[LISTED]), tools=STRICT, thinking=True
    )


def test_a_schema_holds_the_answer_after_spelled_reasoning(fine_tune):
    begun = {"messages": [user("Hi"), {"role": "assistant", "reasoning_content": "Hm"}], "continue_final_message": True}
    request = {"thinking": True, "schema": record(a={"type": "null"})}
    assert_reads_as(fine_tune, APIS[0], '.</think>\n\nHi{"a": null}' + END, Reply(".", '{"a": null}'), begun, **request)
