"""Constrained decoding without a model: walks through the masks, and texts put to them, against `jsonschema`."""

import itertools
import json
import random
import re
import string
import subprocess

import pytest
from paths import probe
from schemas import CONSTANTS, FORMATS, NAMES, record, validator, varied_schemas
from tokenizer_files import INVALID, LIMIT, UNSUPPORTED, row_count, train, write_folder

JSON, TAGGED, BARE = range(3)
KEYS = [json.dumps(name) + ":" for name in [*NAMES, "k", "unlisted"]]
TOOLS = [
    {"name": "grep", "parameters": record(["pattern"], pattern={"type": "string"}, dir={"type": "string"})},
    {"name": "grep2", "parameters": record(n={"type": "integer", "minimum": 1}, mode={"enum": ["a b", "c", None]})},
    {"name": "stop", "parameters": {"type": "object", "properties": {}}},
]
SPELLED = {
    JSON: '<tool_call>\n{"name": "grep", "arguments": {"dir": "src", "pattern": "a\\n<b"}}\n</tool_call>',
    TAGGED: "<tool_call>\n<function=grep>\n<parameter=dir>\nsrc\n</parameter>\n"
    "<parameter=pattern>\na\n<b\n</parameter>\n</function>\n</tool_call>",
    BARE: '{"name": "grep", "parameters": {"dir": "src", "pattern": "a\\n<b"}}',
}


class Vocabulary:
    def __init__(self, folder):
        self.command = [probe("grammar"), folder, str(row_count(json.loads((folder / "tokenizer.json").read_text())))]

    def ask(self, requests):
        lines = (
            json.dumps(
                {
                    "strict": True,
                    "hints": KEYS,
                    **request,
                    "texts": [text.encode().hex() for text in request.get("texts", [])],
                }
            )
            for request in requests
        )
        text = "".join(line + "\n" for line in lines)
        output = subprocess.run(self.command, input=text, stdout=subprocess.PIPE, check=True, text=True).stdout
        return [json.loads(line) for line in output.splitlines()[1:]]

    def accepted(self, texts, **request):
        (reply,) = self.ask([{**request, "texts": texts}])
        assert "error" not in reply, reply
        return [text for text, reading in zip(texts, reply["texts"], strict=True) if reading["accepted"]]

    def check(self, good, bad, **request):
        assert self.accepted(good + bad, **request) == good


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Every byte, markers, and tokens that cross every kind of boundary."""
    spec = train("qwen35") | {"normalizer": None}
    return Vocabulary(write_folder(tmp_path_factory.mktemp("vocabulary"), spec))


@pytest.fixture(scope="module")
def real(smollm):
    return Vocabulary(smollm)


def finished(reply):
    assert "error" not in reply, reply
    return [bytes.fromhex(walk["text"]).decode() for walk in reply["walks"] if walk["finished"]]


def walk_all(vocabulary, schemas, **request):
    replies = vocabulary.ask({"schema": schema, "seed": i, **request} for i, schema in enumerate(schemas))
    return [(schema, finished(reply)) for schema, reply in zip(schemas, replies, strict=True)]


def assert_all_valid(walked):
    for schema, texts in walked:
        assert texts, schema
        oracle = validator(schema)
        for text in texts:
            assert oracle.is_valid(json.loads(text)), (schema, text)


def test_every_walk_validates(real):
    assert len(varied_schemas()) >= 200
    assert_all_valid(walk_all(real, varied_schemas(), walks=3))


def test_masks_equal_stepping_through_each_token(small, real):
    assert_all_valid(walk_all(small, varied_schemas(), walks=4, audits=1))
    strings = [{}, {"maxLength": 5}, {"maxLength": 30}, {"maxLength": 999}, {"pattern": r"^\S+ [a-z]{3,20}$"}]
    assert_all_valid(walk_all(real, [{"type": "string"} | rule for rule in strings], walks=2, audits=2))


def changed(value, chance):
    """The value with one thing different, which may or may not matter to its schema."""
    if isinstance(value, dict) and value and chance.random() < 0.9:
        key = chance.choice(list(value))
        rest = {k: v for k, v in value.items() if k != key}
        return rest if chance.random() < 0.2 else value | {key: changed(value[key], chance)}
    if isinstance(value, list) and value and chance.random() < 0.9:
        return chance.choice([value[1:], value + value[-1:], [*value[:-1], changed(value[-1], chance)]])
    if isinstance(value, str) and chance.random() < 0.8:
        return chance.choice([value[1:], value[:-1], value + "a", value * 2])
    if type(value) is int and chance.random() < 0.8:
        return chance.choice([value + 1, value - 1, -value, value // 10, 0])
    return chance.choice(CONSTANTS)


def test_a_value_is_accepted_if_and_only_if_it_is_valid(small):
    chance = random.Random(1)
    cases = []
    for schema, texts in walk_all(small, varied_schemas(), walks=4):
        values = [json.loads(text) for text in texts]
        values += [changed(value, chance) for value in values * 2]
        styles = [{}, {"indent": 2, "ensure_ascii": False}, {"separators": (",", ":")}]
        texts = [json.dumps(value, **chance.choice(styles)) for value in values]
        cases.append((schema, [text for text in texts if "<|" not in text]))  # which would be a control token
    verdicts = []
    for (schema, texts), reply in zip(cases, small.ask({"schema": s, "texts": t} for s, t in cases), strict=True):
        oracle = validator(schema)
        # The documented ways in which less is written than is valid.
        is_narrowed = '"format"' in json.dumps(schema) or ('"properties"' in json.dumps(schema) and "title" in schema)
        for text, reading in zip(texts, reply["texts"], strict=True):
            is_valid = oracle.is_valid(json.loads(text))
            verdicts.append(is_valid)
            if not (is_valid and (is_narrowed or re.search(r"\de[+-]\d|\d{16}|\d\.0\b", text))):
                assert reading["accepted"] == is_valid, (schema, text)
    assert min(verdicts.count(True), verdicts.count(False)) > 500


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_number_bounds_at_their_edges(small, kind):
    edges = [-100, -10, -1.5, -0.05, 0, 0.05, 1, 9, 10, 99.99, 2**53 - 1]
    values = {edge + step for edge in edges[:-1] for step in (-1, -0.01, 0, 0.001, 1)} | {2**53 - 1, 2**53, 2**53 - 2}
    texts = [json.dumps(int(value) if value == int(value) else value) for value in values]
    keywords = [("minimum", "maximum"), ("exclusiveMinimum", "exclusiveMaximum")]
    schemas = [
        {"type": kind, low: a, high: b}
        for low, high in keywords
        for a, b in itertools.combinations(edges, 2)
        if b - a > 2
    ]
    for schema, reply in zip(schemas, small.ask({"schema": s, "texts": texts} for s in schemas), strict=True):
        oracle = validator(schema)
        assert [bool(r["accepted"]) for r in reply["texts"]] == [oracle.is_valid(json.loads(t)) for t in texts], schema


def test_an_exponent_is_allowed_where_none_of_its_sign_could_leave_the_range(small):
    small.check(["1e-5", "0.5E-12"], ["1e1", "1e+1", "-1e-5"], schema={"type": "number", "minimum": 0, "maximum": 1})
    small.check(["1e6", "2.5e+3"], ["1e-1"], schema={"type": "number", "minimum": 1})
    small.check(["-1e-3", "3e-3", "3e3"], ["-1e3"], schema={"type": "number", "minimum": -2})
    small.check(["-3e3"], ["-3e-3"], schema={"type": "number", "maximum": -2})


def test_patterns_agree_with_pythons(small):
    chance = random.Random(2)

    def pattern(depth):
        atoms = ["a", "b", ".", "[ab]", "[^a]", r"\d", "[b-c1]", r"\x61"]
        parts = [f"({pattern(depth - 1)})" if depth and chance.random() < 0.3 else chance.choice(atoms) for _ in "123"]
        repeats = ["", "", "", "*", "+", "?", "{2}", "{0,2}", "{1,}", "+?", "{0}"]
        text = "".join(part + chance.choice(repeats) for part in parts[: chance.randint(1, 3)])
        text = chance.choice(["", "^"]) + text + chance.choice(["", "$"])
        return text + "|" + pattern(depth - 1) if depth and chance.random() < 0.3 else text

    strings = ["".join(letters) for length in range(4) for letters in itertools.product("ab1", repeat=length)]
    schemas = [
        {"pattern": pattern(2), "minLength": chance.randint(0, 2), "maxLength": chance.randint(2, 4)} for _ in range(60)
    ]
    texts = [json.dumps(text) for text in strings]
    for schema, reply in zip(schemas, small.ask({"schema": s, "texts": texts} for s in schemas), strict=True):
        wanted = [
            bool(re.search(schema["pattern"], s)) and schema["minLength"] <= len(s) <= schema["maxLength"]
            for s in strings
        ]
        assert [bool(reading["accepted"]) for reading in reply["texts"]] == wanted, schema


def test_formats(small):
    examples = {
        "date": (["2024-02-29", "2000-02-29", "1999-12-31"], ["2023-02-29", "1900-02-29", "2024-04-31"]),
        "time": (["23:59:59Z", "00:00:00.125+05:30"], ["24:00:00Z", "12:00:00"]),
        "date-time": (["2024-01-02T03:04:05Z"], ["2024-01-02 03:04:05Z"]),
        "duration": (["P1Y2M3DT4H5M6S", "PT30M", "P2W"], ["P", "PT", "P1S"]),
        "email": (["first.last+tag@example.org"], ["a..b@example.org", "nobody"]),
        "hostname": (["localhost", "a-b.example.org"], ["-a.org", "a" * 64, "a." * 127 + "a"]),
        "ipv4": (["192.0.2.255"], ["192.0.2.256", "01.2.3.4"]),
        "ipv6": (["::", "::1", "2001:db8::8:800", "1:2:3:4:5:6:7:8", "::ffff:192.0.2.1"], ["1::2::3", "1:2:3"]),
        "uuid": (["123e4567-e89b-12d3-a456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
        "uri": (["https://u@example.org:80/a%20b?q=1#f", "urn:a:b", "file:///a"], ["/a", "http://a b", "a:%2"]),
    }
    for name in FORMATS:
        good, bad = ([json.dumps(text) for text in texts] for texts in examples[name])
        small.check(good, bad, schema={"type": "string", "format": name})


def test_json_itself(small):
    good = ['\n\n{"a": [1, -0.5e+10, true, null, {}]}', r'"\ud83d\ude00\u00E9\/"', "[" * 9000 + "]" * 9000]
    bad = ["", "{", "[1,]", '{"a" 1}', "01", "1.", r'"\ud83d"', r'"\ude00"', r'"\x"', '"\n"', "1 2", '"<|im_end|>"']
    runs = ["[" + " " * 50 + "]", "[\n\n\n]", "\n" * 9 + "1", "1" * 90, "0." + "1" * 90, "1\n"]
    small.check(good, bad + runs, schema={})
    small.check(["{}", '{"a": 1}'], ["[]", "1"], schema=None)


def test_lengths_count_characters(small):
    good = ['"é😀中"', r'"\ud83d\ude00\n\u0000"']
    small.check(good, ['"é😀"', '"abcd"'], schema={"minLength": 3, "maxLength": 3})
    small.check([json.dumps("ab " * 9000)], [json.dumps("ab " * 9000 + "c")], schema={"maxLength": 27000})


def check_arguments(vocabulary, good, bad, parameters):
    good, bad = ([f'{{"name": "f", "parameters": {text}}}' for text in texts] for texts in (good, bad))
    vocabulary.check(good, bad, tools=[{"name": "f", "parameters": parameters}], format=BARE, must_call=True)


def test_a_calls_keys_come_in_any_order_and_once(small):
    names = [f"p{i}" for i in range(100)]
    schema = record(names[:70], **{name: {"type": "null"} for name in names})
    good = [json.dumps(dict.fromkeys(order)) for order in (names, names[::-1], names[:70])]
    bad = [json.dumps(dict.fromkeys(names[1:])), good[0][:-1] + ', "p99": null}', good[0][:-1] + ', "q": null}']
    check_arguments(small, good, bad, schema)


@pytest.mark.parametrize("counts", [{}, {"minProperties": 3}, {"minProperties": 2, "maxProperties": 2}], ids=str)
@pytest.mark.parametrize("required", ["", "a", "bz", "m"])
def test_an_answers_keys_come_in_the_schemas_order(small, required, counts):
    listed = "zamb"
    inner = record(list(required), **{name: {"type": "null"} for name in listed}) | counts
    schema = {"items": {"$ref": "#/$defs/inner"}, "$defs": {"inner": inner}, "type": "array"}
    orders = [order for length in range(5) for order in itertools.permutations(listed, length)]
    texts = {json.dumps([dict.fromkeys(order)]): list(order) == sorted(order, key=listed.index) for order in orders}
    good = [text for text, is_in_order in texts.items() if is_in_order and validator(schema).is_valid(json.loads(text))]
    assert good and small.accepted(list(texts), schema=schema) == good
    assert_all_valid(walk_all(small, [schema], walks=8))


def test_an_empty_list_of_properties_leaves_the_keys_free(small):
    free = {"type": "object", "properties": {}}
    small.check(['{"a": 1}', "{}"], ["1"], schema=free)
    small.check(["{}"], ['{"a": 1}'], schema=free | {"additionalProperties": False})
    good = ['{"v": {"a": {"b": 1}}, "w": [{"c": 2}]}']
    check_arguments(small, good, ['{"v": {}, "w": [], "x": 1}'], record(v=free, w={"type": "array", "items": free}))
    check_arguments(small, ["{}"], ['{"a": 1}'], free)  # a tool that takes no arguments


def test_very_many_open_patterns_lose_no_text_and_still_more_are_refused(real):
    pairs = itertools.islice(itertools.combinations(string.ascii_letters, 2), 600)
    schema = {"anyOf": [{"type": "string", "pattern": f"^[^{a}{b}]*$"} for a, b in pairs]}
    real.check(['"the quick brown fox"'], [json.dumps(string.ascii_letters)], schema=schema)
    options = [{"type": "string", "minLength": length} for length in range(20000)]
    (reply,) = real.ask([{"schema": {"anyOf": options}, "texts": ['"a"']}])
    assert "too many alternatives" in reply["texts"][0]["error"]


def test_unlisted_keys_and_nullable(small):
    schema = {"properties": {"a": {"type": "null"}}}
    small.check(['{"a": null}'], ['{"b": 1}', "1"], schema=schema)
    small.check(['{"ab": 1, "a": null}'], [r'{"\u0061": 1}'], schema=schema | {"additionalProperties": True})
    small.check(["null", "1"], ["true"], schema={"type": "integer", "nullable": True})


def test_nested_ambiguity_does_not_multiply(small):
    options = [{"type": "array", "items": {"$ref": "#"}, "maxItems": n} for n in (1, 2, 3)]
    small.check(["[" * 200 + "]" * 200], ["[[], [], [], []]"], schema={"anyOf": options})


def chain(length, link):
    links = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(length)}
    return {"$defs": links | {f"d{length}": {}}, "$ref": "#/$defs/d0"}


REFUSED = [
    (record(a={"type": "array", "uniqueItems": True}), UNSUPPORTED, ".properties.a.uniqueItems"),
    ({"anyOf": [{}, {"not": {"type": "null"}}]}, UNSUPPORTED, ".anyOf[1].not"),
    ({"$defs": {"a b": {"if": {}}}, "items": {"$ref": "#/$defs/a b"}}, UNSUPPORTED, ".$defs.a%20b.if"),
    ({"patternProperties": {"^a": {}}, "additionalProperties": False}, UNSUPPORTED, ".patternProperties"),
    ({"oneOf": [{"type": "integer"}, {"minimum": 2}]}, UNSUPPORTED, ".oneOf"),
    ({"minProperties": 2}, UNSUPPORTED, ".minProperties"),
    ({"format": "postcode"}, UNSUPPORTED, ".format"),
    ({"$ref": "other.json"}, UNSUPPORTED, ".$ref"),
    *(({"pattern": pattern}, UNSUPPORTED, ".pattern") for pattern in (r"(a)\1", r"\bx", "(?<=a)b", "^(?=a)b|c")),
    *(({"pattern": pattern}, INVALID, ".pattern") for pattern in ("(", ")", "[a", "*", "a{2,1}", "[b-a]", "\\")),
    ({"$ref": "#/$defs/missing"}, INVALID, ".$ref"),
    ({"$ref": "#"}, INVALID, ".$ref"),
    ({"type": "text"}, INVALID, ".type"),
    ({"maxLength": -1}, INVALID, ".maxLength"),
    ({"minimum": "3"}, INVALID, ".minimum"),
    ({"multipleOf": 0}, INVALID, ".multipleOf"),
    ({"required": [1]}, INVALID, ".required"),
    ({"properties": {"a": 3}}, INVALID, ".properties.a"),
    ({"enum": []}, INVALID, ""),
    ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, INVALID, ""),
    ({"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 3}, INVALID, ""),
    (record(again={"$ref": "#"}), INVALID, ""),
    *(({"pattern": pattern}, LIMIT, ".pattern") for pattern in ("a.{40}$", "((a{999}){999}){999}", "(" * 9999)),
    ({"pattern": "^(ab)+$", "minLength": 10**8}, LIMIT, ".minLength"),
    ({"multipleOf": 1234567}, LIMIT, ".multipleOf"),
    ({"minimum": 10**400}, LIMIT, ".minimum"),
    ({"allOf": [{"anyOf": [{"minLength": i}, {"maxLength": i}]} for i in range(40)]}, LIMIT, ""),
    (chain(5000, lambda reference: reference), LIMIT, ""),
    (chain(5000, lambda reference: record(a=reference)), LIMIT, ""),
]


def test_strict_refusals_name_the_keyword(small):
    for (schema, code, path), reply in zip(REFUSED, small.ask({"schema": case[0]} for case in REFUSED), strict=True):
        assert (reply.get("code"), reply.get("error", "").split(" ")[0]) == (code, "schema" + path), str(schema)[:200]
    (reply,) = small.ask([{"tools": [*TOOLS, {"name": "x", "parameters": {"type": "string"}}], "must_call": True}])
    assert reply["error"] == "tools[3] allows no object"


def test_lenient_schemas_are_never_refused(small):
    for _, texts in walk_all(small, [case[0] for case in REFUSED], walks=4, strict=False):
        assert [json.loads(text) for text in texts]
    schema = record(a={"type": "array", "uniqueItems": True, "items": {"type": "string", "pattern": r"\bx"}})
    small.check(['{"a": ["y", "y"]}'], ['{"a": [1]}', "{}"], schema=schema, strict=False)


def unenforced(vocabulary, schemas):
    return [reply["unenforced"] for reply in vocabulary.ask({"schema": schema, "strict": False} for schema in schemas)]


def test_a_lenient_schema_lists_just_what_a_strict_one_is_refused_for(small):
    assert unenforced(small, [case[0] for case in REFUSED]) == ["schema" + case[2] for case in REFUSED]
    assert set(unenforced(small, varied_schemas())) == {""}
    odd = record(**{"é, \r\nb": {"not": {"const": 1}, "format": "x"}})
    many = record(**{f"p{index}": {"uniqueItems": True} for index in range(500)})
    wide = {"oneOf": [{"const": index} for index in range(1000)]}
    escaped, cut, unchecked = unenforced(small, [odd, many, wide])
    assert escaped == "schema.properties.%C3%A9%2C%20%0D%0Ab.not, schema.properties.%C3%A9%2C%20%0D%0Ab.format"
    assert cut.startswith("schema.properties.p0.uniqueItems, ") and cut.endswith(", ...") and len(cut) < 1000
    assert unchecked == "schema.oneOf"
    small.check(["999"], ["1000"], schema=wide, strict=False)


YES, NUMBER = {"const": "yes"}, {"type": "integer"}
REFERRING = [
    {"$ref": "#a", "$defs": {"x": {"$anchor": "b", **NUMBER}, "enum": {"$anchor": "a", **YES}}},
    {"$ref": "#a", "default": {"$anchor": "a"}, "$defs": {"x": {"$dynamicAnchor": "a", **YES}}},
    {"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#a", "definitions": {"x": {"$id": "#a", **YES}}},
    {"$id": "https://example.org/a/root", "$ref": "x", "$defs": {"x": {"$id": "https://example.org/a/x", **YES}}},
    {"$id": "https://example.org/a/root", "$ref": "/b#c", "$defs": {"x": {"$id": "/b", "$anchor": "c", **YES}}},
    {"$id": "urn:a", "$ref": "urn:a#/$defs/x/anyOf/1", "$defs": {"x": {"anyOf": [NUMBER, YES]}}},
    {"$ref": "in", "$defs": {"y": NUMBER, "x": {"$id": "in", "$ref": "#/$defs/y", "$defs": {"y": YES}}}},
    {"$ref": "#/$defs/~01%00", "$defs": {"~1\0": YES}},
]


@pytest.mark.parametrize("strict", [True, False])
def test_references_by_anchor_and_id(small, strict):
    texts = ['"yes"', '"no"', "1"]
    replies = small.ask({"schema": schema, "texts": texts, "strict": strict} for schema in REFERRING)
    for schema, reply in zip(REFERRING, replies, strict=True):
        assert [validator(schema).is_valid(json.loads(text)) for text in texts] == [True, False, False], schema
        assert [reading["accepted"] for reading in reply["texts"]] == [True, False, False], schema


def test_big_integers_are_exact(small):
    edges = [25 * 10**18 + 1, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 2**255 + 1, -(10**300) - 1]
    schemas = [{"const": 10**500 + 1}, {"type": "integer", "minimum": 0, "maximum": 2**256}]
    for edge in edges:
        schemas += [{"const": edge}, {"enum": [edge, edge + 1], "exclusiveMinimum": edge}]
        schemas += [{"allOf": [{"enum": [edge, edge + 1]}, {"enum": [edge - 1, edge]}]}]
        schemas += [{"type": "integer", "minimum": edge - 1, "maximum": edge + 1, "exclusiveMaximum": edge + 1}]
        schemas += [{"type": "integer", "maximum": edge + 1, "allOf": [{"minimum": edge + step} for step in (0, -1)]}]
    values = [edge + step for edge in [*edges, 10**500 + 1] for step in (-2, -1, 0, 1, 2)]
    replies = small.ask({"schema": schema, "texts": list(map(str, values))} for schema in schemas)
    for schema, reply in zip(schemas, replies, strict=True):
        assert [bool(r["accepted"]) for r in reply["texts"]] == list(map(validator(schema).is_valid, values)), schema


def test_a_nul_in_a_key_is_kept(small):
    value = {"a\0b": 2**70 + 1, "a": None}
    good, bad = [json.dumps(value)], [json.dumps(value).replace("\\u0000b", end) for end in ("", "b", "\\u0000")]
    for schema in {"const": value}, {"enum": [value]}, record(**{key: {"const": item} for key, item in value.items()}):
        small.check(good, [*bad, json.dumps(value | {"a\0b": 2**70})], schema=schema)


@pytest.mark.parametrize("form", [JSON, TAGGED, BARE])
def test_answer_shapes(small, real, form):
    call = SPELLED[form]
    twice, wrong = [call + "\n" + call], [call.replace("grep", "grip"), call.replace("pattern", "dir"), call[:-1]]
    several, only_one = ([], twice) if form == BARE else (twice, [])
    for vocabulary in (small, real):
        shape = {"tools": TOOLS, "format": form}
        vocabulary.check([call, "\n\n" + call, *several], [*wrong, *only_one, "", "Hi"], **shape, must_call=True)
        vocabulary.check([call], twice, **shape, must_call=True, one_call=True)
        vocabulary.check([call, "[1]"], [*wrong, "Hi", "[1]" + call], **shape, schema={"type": "array"})
        vocabulary.check(["", "a <tool> {b}", call, "Well.\n\n" + call], [*wrong, call + "more"], **shape)


def tagged(value):
    return f"<tool_call>\n<function=f>\n<parameter=v>\n{value}\n</parameter>\n</function>\n</tool_call>"


@pytest.mark.parametrize(
    "schema, good, bad",
    [
        ({"type": "string"}, ["", '"\\', "a\n", "</parameter>", "\n</parameter"], ["a\n</parameter>b"]),
        ({"type": "string", "maxLength": 2}, ["é\n"], ["abc"]),
        ({"enum": ["a b", "", 3]}, ["a b", "", "3"], ['"a b"', "a"]),
        ({"type": "string", "format": "date"}, ["2024-02-29"], ['"2024-02-29"']),
        ({"type": "array", "items": {"type": "string"}}, ['["a"]'], ["[a]"]),
        ({"type": ["string", "integer"], "minimum": 5}, ["5", "4 cats"], ["4"]),
    ],
)
def test_tagged_values(small, schema, good, bad):
    tools = [{"name": "f", "parameters": record(v=schema)}]
    small.check([*map(tagged, good)], [*map(tagged, bad)], tools=tools, format=TAGGED, must_call=True)


def readings(raw):
    """What a tagged value may mean."""
    try:
        value = json.loads(raw)
    except ValueError:
        return [raw]
    return [raw] if isinstance(value, str) else [value, raw]


def test_walks_through_tagged_calls_validate(small):
    schemas = varied_schemas()[-60:]
    shape = {"format": TAGGED, "must_call": True, "one_call": True, "walks": 3, "audits": 1}
    hints = ["\n</parameter>", *KEYS, "\n</function>"]
    replies = small.ask(
        shape
        | {
            "tools": [{"name": "f", "parameters": schema}],
            "hints": hints + [f"\n<parameter={name}>\n" for name in schema["required"]],
        }
        for schema in schemas
    )
    for schema, reply in zip(schemas, replies, strict=True):
        assert finished(reply), schema
        for text in finished(reply):
            member = r"\n<parameter=([^>\n]+)>\n(.*?)\n</parameter>"
            assert (
                re.sub(member, "", text, flags=re.S).strip() == "<tool_call>\n<function=f>\n</function>\n</tool_call>"
            )
            found = {key: readings(raw) for key, raw in re.findall(member, text, re.S)}
            assert set(schema["required"]) <= set(found)
            for key, values in found.items():
                oracle = validator(schema["properties"].get(key, schema["additionalProperties"]))
                assert any(map(oracle.is_valid, values)), (schema, text)


def test_hundreds_of_tools(small):
    tools = [{"name": f"tool{i}", "parameters": schema} for i, schema in enumerate(varied_schemas()[-150:] * 4)]
    calls = finished(small.ask([{"tools": tools, "format": BARE, "must_call": True, "walks": 30}])[0])
    assert len(calls) > 20
    for call in map(json.loads, calls):
        validator(tools[int(call["name"][4:])]["parameters"]).validate(call["parameters"])
