"""JSON schemas of many shapes, all of which can be enforced strictly, and their oracle."""

import datetime
import enum
import ipaddress
import random
import re
import uuid
from typing import Literal

import jsonschema
from pydantic import BaseModel, Field

FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"]
PATTERNS = [
    r"^[a-z]+$",
    r"^[A-Z]{2}-\d{3,5}$",
    r"[a-m]+\d?",
    r"^(?:red|green|blue)(?:,(?:red|green|blue))*$",
    r"^\S+$",
    r"^[^/]+/[^/]+$",
    r"^(ab)+$",
    r"(\.|[a-z])$",
    r"^[\w .-]{1,12}$",
    r"^[α-ω😀-😏\u00e9]+$",
    r'^["\\\n\t]+$',
    r"^(?!\.)(?!.*\.\.)(?=.*\d)[a-c.\d]+$",
    r"^#?([0-9a-f]{6}|[0-9a-f]{3})$",
    r"^.{2,9}$",
]
NAMES = ["a", "ab", "abc", "id", "name", "path", "größe", "名前", 'say "hi"', "x y", "type", "🦙"]
CONSTANTS = [None, True, False, 0, -7, 2.5, 1e-7, "", "a", "ab", "é\n", "😀", [], [1, "a"], {}, {"k": [None], "j": 2}]


def _pattern(validator, pattern, instance, schema):
    """ECMAScript's \\d and \\w are ASCII, and its $ does not match before a last newline."""
    if isinstance(instance, str) and not re.search(re.sub(r"\$$", r"\\Z", pattern), instance, re.ASCII):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


def validator(schema):
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    assert set(FORMATS) <= set(checker.checkers), "jsonschema lacks the packages that check formats"
    return jsonschema.validators.extend(kind, {"pattern": _pattern})(schema, format_checker=checker)


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: float = Field(gt=0, lt=120.5)
    colour: Colour | None = None


class Owner(BaseModel):
    id: uuid.UUID
    born: datetime.date
    pet: Cat | Dog = Field(discriminator="kind")
    scores: dict[str, int] = {}


class Event(BaseModel):
    at: datetime.datetime
    lasts: datetime.timedelta
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    place: tuple[float, float, str]


class Tree(BaseModel):
    label: str = Field(min_length=1, max_length=8, description="A name.")
    children: list["Tree"] = Field(default=[], max_length=2)


WRITTEN = [
    *(model.model_json_schema() for model in (Cat, Dog, Owner, Event, Tree)),
    *({"type": "string", "format": name} for name in FORMATS),
    *({"type": "string", "pattern": pattern} for pattern in PATTERNS),
    {},
    {"type": "object"},
    record(n={"type": "integer"}),
    record(["pattern"], pattern={"type": "string"}, dir={"type": "string"}),
    {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **record(
            ["file_path"],
            file_path={"type": "string", "description": "The file."},
            offset={"type": "integer", "minimum": 0, "maximum": 2**53 - 1},
            limit={"type": "integer", "exclusiveMinimum": 0, "maximum": 2**53 - 1, "default": 2000},
            to={"allOf": [{"type": "string", "pattern": "^[^\\n\\r]*$"}, {"pattern": "^[\\s\\S]{0,30}$"}]},
        ),
    },
    {"type": "string", "maxLength": 1000000},
    {"type": "string", "minLength": 40, "maxLength": 41},
    {"type": "string", "pattern": "^(abc)+$", "minLength": 7, "maxLength": 10},
    {"type": "string", "format": "email", "maxLength": 9},
    {"type": "integer", "minimum": 2**63, "maximum": 2**63 + 5},
    {"type": "integer", "exclusiveMinimum": -1e30, "maximum": -1e29},
    {"type": "integer", "minimum": 0.5, "maximum": 1.5},
    {"type": "number", "exclusiveMinimum": 0.999999, "exclusiveMaximum": 1},
    {"type": "number", "minimum": -1.7976931348623157e308, "exclusiveMaximum": 0},
    {"type": "number", "minimum": 2**53 + 1, "maximum": 2**53 + 3},
    {"type": "number", "exclusiveMinimum": 0},
    {"type": "number", "multipleOf": 0.25, "minimum": -3, "maximum": 3},
    {"allOf": [{"type": "integer", "multipleOf": 4}, {"multipleOf": 6, "minimum": 1, "maximum": 100}]},
    {"$schema": "http://json-schema.org/draft-04/schema#", "type": "integer", "minimum": 1, "maximum": 3}
    | {"exclusiveMinimum": True},
    {"$schema": "http://json-schema.org/draft-07/schema#", "type": "array"}
    | {"items": [{"type": "null"}, {"type": "boolean"}], "additionalItems": False},
    {"enum": CONSTANTS},
    {"enum": CONSTANTS, "type": ["string", "number", "array"], "minLength": 2, "minimum": 0, "minItems": 1},
    {"allOf": [{"enum": [1, 2, [3], "x"]}, {"enum": [2.0, [3.0], "y"]}]},
    {"const": None},
    {"oneOf": [{"const": n, "title": f"Number {n}"} for n in range(30)]},
    {"oneOf": [{"type": "integer", "maximum": 3}, {"type": "integer", "minimum": 4}, {"type": "string"}]},
    {"type": "object", "required": ["k"], "oneOf": [{"properties": {"k": {"const": k}}} for k in "xy"]},
    record([], a={"type": "integer"}, b={"type": "null"}) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    record([], a={"type": "null"}, b={"type": "null"}, c={"type": "null"}) | {"minProperties": 2, "maxProperties": 2},
    record(["c"], a={"type": "null"}, b=False, c={"type": "null"}, d={"not": {}}) | {"maxProperties": 1},
    {"allOf": [{"properties": {"a": {"type": "integer"}}, "required": ["a"]}, record(a={"minimum": 3}, b={})]},
    {"type": "object", "required": ["unlisted"], "additionalProperties": {"type": "boolean"}},
    {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "additionalProperties": {"type": "integer"}},
    {"type": "object", "propertyNames": {"enum": ["x", "y.z"]}, "minProperties": 1},
    record([], next={"$ref": "#"}, value={"type": "boolean"}),
    {"definitions": {"a/b c": {"type": "boolean"}}, "type": "array", "items": {"$ref": "#/definitions/a~1b%20c"}},
    {"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": n} for n in (1, 2)] + [{"type": "null"}]},
    {"anyOf": [record(never={"$ref": "#/anyOf/0"}), {"type": "null"}]},
]


def _string(chance, depth):
    if chance.random() < 0.25:
        return {"type": "string", "format": chance.choice(FORMATS)}
    schema = {"type": "string"}
    if chance.random() < 0.4:
        schema["pattern"] = chance.choice(PATTERNS)
    if chance.random() < 0.4:
        schema["minLength"] = chance.randint(0, 5)
    if chance.random() < 0.6:
        schema["maxLength"] = chance.choice([8, 9, 20, 300])
    return schema


def _number(chance, depth):
    schema = {"type": chance.choice(["integer", "number"])}
    low = chance.choice([0, -1, 7, -250, 99, 0.125, -12.75, 10**12])
    if chance.random() < 0.7:
        schema[chance.choice(["minimum", "exclusiveMinimum"])] = low
    if chance.random() < 0.7:
        schema[chance.choice(["maximum", "exclusiveMaximum"])] = low + chance.choice([8, 12.5, 1000, 10**6])
    if schema["type"] == "integer" and chance.random() < 0.3:
        schema["multipleOf"] = chance.choice([2, 3, 7])
    return schema


def _listed(chance, depth):
    return {"enum": chance.sample(CONSTANTS, chance.randint(1, 5))}


def _types(chance, depth):
    return {"type": chance.sample(["null", "boolean", "integer", "string"], chance.randint(1, 3))}


def _array(chance, depth):
    schema = {"type": "array", "items": _value(chance, depth), "minItems": chance.randint(0, 2)}
    if chance.random() < 0.7:
        schema["maxItems"] = schema["minItems"] + chance.randint(0, 3)
    if chance.random() < 0.3:
        schema["prefixItems"] = [_value(chance, depth) for _ in range(chance.randint(1, 3))]
    return schema


def _object(chance, depth):
    names = chance.sample(NAMES, chance.randint(1, 4))
    schema = record([name for name in names if chance.random() < 0.6], **{n: _value(chance, depth) for n in names})
    if chance.random() < 0.3:
        schema["additionalProperties"] = chance.choice([True, _value(chance, 0)])
    return schema


def _any_of(chance, depth):
    return {"anyOf": [_value(chance, depth) for _ in range(chance.randint(2, 3))]}


def _value(chance, depth):
    makers = [_string, _string, _number, _number, _listed, _types] + ([_array, _object, _any_of] * 2 if depth else [])
    return chance.choice(makers)(chance, depth - 1)


def varied_schemas():
    """The written ones, and then 150 objects from a seeded generator."""
    chance = random.Random(20)
    return WRITTEN + [_object(chance, chance.randint(0, 2)) for _ in range(150)]
