"""One way to ask each of the three APIs. Every reply and event is checked against the official clients' types, and
every stream against the order that agents need."""

import json
import re
from dataclasses import dataclass, field

import anthropic
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from serving import CHAT, events_of, user

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
RESPONSE_EVENT, MESSAGE_EVENT = TypeAdapter(ResponseStreamEvent), TypeAdapter(anthropic.types.RawMessageStreamEvent)


@dataclass
class Reply:
    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)  # of a name and its arguments, which are text if they are no JSON
    cut: bool = False
    ids: list = field(default_factory=list, compare=False)
    usage: tuple = field(default=(), compare=False)  # all of the input, the cached part, the output
    pieces: list = field(default_factory=list, compare=False)  # of the last call's arguments, as they were streamed


def function(name, /, required=(), **properties):
    properties = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    return {"name": name, "parameters": {"type": "object", "properties": properties, "required": list(required)}}


def parsed(arguments):
    try:
        return json.loads(arguments)
    except json.JSONDecodeError:
        return arguments


def named_events(body):
    *blocks, rest = body.decode().split("\n\n")
    assert rest == ""
    events = [json.loads(block.split("\ndata: ")[1]) for block in blocks]
    assert [block.split("\n")[0] for block in blocks] == [f"event: {event['type']}" for event in events]
    return events


class Api:
    def ask(self, server, body, stream=False):
        if not stream:
            return self.read_whole(server.post(self.path, body))
        reply = server.request("POST", self.path, body | {"stream": True})
        assert reply.status == 200, reply.body
        return self.read_stream(reply.body)

    def __repr__(self):
        return type(self).__name__


class Chat(Api):
    path = CHAT

    def body(self, question="Hello", tools=(), thinking=False, limit=None, schema=None, choice=None, one_call=False):
        named = {"type": "function", "function": {"name": choice}}
        return {
            "messages": [user(question)],
            "tools": [{"type": "function", "function": tool} for tool in tools],
            "tool_choice": choice if choice in (None, "none", "required") else named,
            "parallel_tool_calls": not one_call,
            "reasoning_effort": "high" if thinking else "none",
            "max_tokens": limit,
            "response_format": None
            if schema is None
            else {"type": "json_schema", "json_schema": {"schema": schema, "strict": True}},
            "stream_options": {"include_usage": True},
            "temperature": 0,
        }

    def reply(self, reasoning, text, calls, finish, usage):
        assert finish in ("length", "tool_calls" if calls else "stop")
        assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
        figures = usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens
        named = [(name, parsed("".join(pieces))) for _, name, pieces in calls]
        pieces = calls[-1][2] if calls else []
        return Reply(reasoning, text, named, finish == "length", [call[0] for call in calls], figures, pieces)

    def read_whole(self, body):
        completion = ChatCompletion.model_validate(body)
        (choice,) = completion.choices
        message = choice.message
        calls = [(call.id, call.function.name, [call.function.arguments]) for call in message.tool_calls or []]
        reasoning = getattr(message, "reasoning_content", "")
        return self.reply(reasoning, message.content or "", calls, choice.finish_reason, completion.usage)

    def read_stream(self, body):
        *lines, end = events_of(body)
        *chunks, last = [ChatCompletionChunk.model_validate_json(line) for line in lines]
        assert end == "[DONE]" and last.choices == []
        assert all(json.loads(line)["usage"] is None for line in lines[:-1])
        deltas, calls = [chunk.choices[0].delta for chunk in chunks], []
        for call in (call for delta in deltas for call in delta.tool_calls or []):
            if call.id:
                calls.append((call.id, call.function.name, []))
            assert call.index == len(calls) - 1
            calls[-1][2].append(call.function.arguments)
        reasoning = "".join(getattr(delta, "reasoning_content", "") for delta in deltas)
        text = "".join(delta.content or "" for delta in deltas)
        return self.reply(reasoning, text, calls, chunks[-1].choices[0].finish_reason, last.usage)


class Responses(Api):
    path = RESPONSES
    ITEM = r"output_item.added (content_part.added )?(\w+\.delta )*(\w+\.done )?(content_part.done )?output_item.done "

    def body(self, question="Hello", tools=(), thinking=False, limit=None, schema=None, choice=None, one_call=False):
        return {
            "input": question,
            "tools": [{"type": "function", **tool} for tool in tools],
            "tool_choice": choice if choice in (None, "none", "required") else {"type": "function", "name": choice},
            "parallel_tool_calls": not one_call,
            "reasoning": {"effort": "high" if thinking else "none"},
            "max_output_tokens": limit,
            "text": None
            if schema is None
            else {"format": {"type": "json_schema", "name": "it", "schema": schema, "strict": True}},
            "temperature": 0,
        }

    def read_whole(self, body):
        response = Response.model_validate(body)
        usage, calls = response.usage, [item for item in response.output if item.type == "function_call"]
        assert usage.total_tokens == usage.input_tokens + usage.output_tokens
        return Reply(
            "".join(item.content[0].text for item in response.output if item.type == "reasoning"),
            response.output_text,
            [(call.name, parsed(call.arguments)) for call in calls],
            response.status == "incomplete",
            [response.id, *(item.id for item in response.output), *(call.call_id for call in calls)],
            (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens),
        )

    def check_stream(self, body):
        """Returns the response, and the deltas of each of its items."""
        events = named_events(body)
        for number, event in enumerate(events):
            assert RESPONSE_EVENT.validate_python(event).sequence_number == number
        order = "".join(event["type"].removeprefix("response.") + " " for event in events).replace("in_progress ", "")
        assert re.fullmatch(f"created ({self.ITEM})*(completed|incomplete) ", order)
        response = events[-1]["response"]
        assert [event["item"] for event in events if event["type"].endswith("item.done")] == response["output"]
        deltas = [[] for _ in response["output"]]
        for event in events:
            if "delta" in event:
                assert event["item_id"] == response["output"][event["output_index"]]["id"]
                deltas[event["output_index"]].append(event["delta"])
        for item, pieces in zip(response["output"], deltas, strict=True):
            whole = item["content"][0]["text"] if "content" in item else item.get("input", item.get("arguments"))
            assert "".join(pieces) == whole or item["type"] == "tool_search_call"
        return response, deltas

    def read_stream(self, body):
        response, deltas = self.check_stream(body)
        reply = self.read_whole(response)
        reply.pieces = deltas[-1] if reply.calls else []
        return reply


class Messages(Api):
    path = MESSAGES

    def body(self, question="Hello", tools=(), thinking=False, limit=None, schema=None, choice=None, one_call=False):
        kinds = {None: {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}
        return {
            "messages": [user(question)],
            "tools": [
                {"input_schema" if key == "parameters" else key: value for key, value in tool.items()} for tool in tools
            ],
            "tool_choice": kinds.get(choice, {"type": "tool", "name": choice})
            | {"disable_parallel_tool_use": one_call},
            "thinking": {"type": "adaptive"} if thinking else None,
            "max_tokens": limit,
            "output_config": None if schema is None else {"format": {"type": "json_schema", "schema": schema}},
            "temperature": 0,
        }

    def read_whole(self, body):
        message = anthropic.types.Message.model_validate(body)
        usage, calls = message.usage, [block for block in message.content if block.type == "tool_use"]
        texts = [block.text for block in message.content if block.type == "text"]
        assert all(text.strip() for text in texts)
        assert all(block.signature for block in message.content if block.type == "thinking")
        cut = message.stop_reason in ("max_tokens", "model_context_window_exceeded")
        assert cut or message.stop_reason in (["tool_use"] if calls else ["end_turn", "stop_sequence"])
        cached = usage.cache_read_input_tokens
        return Reply(
            "".join(block.thinking for block in message.content if block.type == "thinking"),
            "".join(texts),
            [(call.name, call.input.get("unparsed", call.input)) for call in calls],
            cut,
            [message.id, *(call.id for call in calls)],
            (usage.input_tokens + cached + usage.cache_creation_input_tokens, cached, usage.output_tokens),
        )

    def read_stream(self, body):
        start, *events, ending, _ = every = [event for event in named_events(body) if event["type"] != "ping"]
        order = "".join(MESSAGE_EVENT.validate_python(event).type.removeprefix("content_") + " " for event in every)
        assert re.fullmatch("message_start (block_start (block_delta )*block_stop )*message_delta message_stop ", order)
        blocks, pieces = [], []
        for event in events:
            if event["type"] == "content_block_start":
                blocks.append(event["content_block"])
                pieces = []
            assert event["index"] == len(blocks) - 1
            key = {"tool_use": "partial_json"}.get(blocks[-1]["type"], blocks[-1]["type"])
            if event.get("delta", {}).get("type") == "signature_delta":
                blocks[-1]["signature"] += event["delta"]["signature"]
            elif event["type"] == "content_block_delta":
                pieces.append(event["delta"][key])
            elif key != "partial_json":
                blocks[-1][key] = "".join(pieces)
            elif pieces:
                arguments = parsed("".join(pieces))
                blocks[-1]["input"] = {"unparsed": arguments} if isinstance(arguments, str) else arguments
        reply = self.read_whole(start["message"] | ending["delta"] | {"content": blocks, "usage": ending["usage"]})
        assert start["message"]["usage"]["input_tokens"] == reply.usage[0] > reply.usage[1]
        reply.pieces = pieces
        return reply


APIS = [Chat(), Responses(), Messages()]
