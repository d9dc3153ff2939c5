"""What Pydantic and Zod emit is enforced, for a reply and in each syntax of calls."""

import datetime
import decimal
import enum
import ipaddress
import json
import random
import uuid
from typing import Annotated, Any, Literal

import pydantic
import pytest
from constrained import (
    SYNTAXES,
    URGED,
    ask,
    call,
    for_reply,
    for_tool,
    shuffled,
    validator,
    values_of,
    write_model,
)
from pydantic import BaseModel, ConfigDict, Field

pytestmark = pytest.mark.sanitize


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "grön"


class Formats(BaseModel):
    day: datetime.date
    at: datetime.datetime
    time: datetime.time
    span: datetime.timedelta
    id: uuid.UUID
    id4: pydantic.UUID4
    email: pydantic.EmailStr
    link: pydantic.AnyUrl
    v4: ipaddress.IPv4Address
    v6: ipaddress.IPv6Address
    secret: pydantic.SecretStr | None = None


class Numbers(BaseModel):
    share: float = Field(ge=0, le=1)
    positive: float = Field(gt=0)
    below: float = Field(gt=-2.5, lt=-2.25)
    quarter: float = Field(multiple_of=0.25, ge=-10, lt=10)
    seventh: int = Field(multiple_of=7, gt=100, le=1000)
    price: decimal.Decimal = Field(max_digits=5, decimal_places=2, default=decimal.Decimal(1))
    either: Annotated[int, Field(ge=50)] | Annotated[str, Field(max_length=2)] = 50


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9, default=9)


class Dog(BaseModel):
    kind: Literal["dog", "wolf"] = "dog"
    code: str = Field(pattern=r"^[A-Z]{2}-\d+$", max_length=6, default="AA-1")


class Tree(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colour: Colour = Field(default=Colour.RED, description="beside a reference")
    children: list["Tree"] = Field(max_length=1, default=[])
    parent: "Tree | None" = None


class Collections(BaseModel):
    model_config = ConfigDict(extra="forbid")
    pair: tuple[bool, Annotated[str, Field(min_length=1, max_length=3)]]
    colours: set[Colour] = Field(min_length=1)
    small: set[Annotated[int, Field(ge=1, le=3)]] = set()
    cells: set[tuple[bool, Colour]] = set()
    counts: dict[str, int] = Field(min_length=1, max_length=3)
    by_colour: dict[Colour, bool] = {}
    by_code: dict[Annotated[str, Field(pattern="^[ab]$")], None] = {}


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str
    data: Any = None


INSTANCES = {
    Formats: {
        "day": "2024-02-29",
        "at": "2031-04-05T06:07:08.25+02:00",
        "time": "23:59:00Z",
        "span": "P3DT4H0.5S",
        "id": str(uuid.NAMESPACE_URL),
        "id4": "6f1c1f0e-8c1d-4c5e-9a55-0123456789ab",
        "email": "a.b+c@mail.example.org",
        "link": "https://u@example.org:8080/a%20b?c=d#e",
        "v4": "192.0.2.255",
        "v6": "2001:db8::192.0.2.1",
        "secret": None,
    },
    Numbers: {
        "share": 1e-05,
        "positive": 1.5e300,
        "below": -2.3,
        "quarter": -9.75,
        "seventh": 994,
        "price": 999.99,
        "either": "x",
    },
    Tree: {
        "pet": {"code": "NO-471", "kind": "wolf"},
        "colour": "grön",
        "children": [{"pet": {"lives": 3, "kind": "cat"}, "parent": None}],
    },
    Collections: {
        "pair": [True, "😀\n"],
        "colours": ["grön", "red"],
        "small": [3, 1, 2],
        "cells": [[True, "red"], [False, "red"], [True, "grön"], [False, "grön"]],
        "counts": {"": 1, "é": 2, "éé": -3},
        "by_colour": {"grön": True, "red": False},
        "by_code": {"b": None, "a": None},
    },
    Open: {"name": "12", "names": [1, {"a": None}], "nam": True, "data": {"x": [0.5]}},
}


def closed(**properties):
    required = [key for key in properties if not key.endswith("_")]
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def text(**keywords):
    return {"type": "string", **keywords}


# Written by hand after Zod's sources, as its packages need Node.js.
EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
    r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
DURATION = (
    r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$"
)
SAFE = 2**53 - 1
ZOD_4 = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | closed(
    email=text(format="email", pattern=EMAIL),
    span=text(format="duration", pattern=DURATION),
    host_=text(format="hostname"),
    slug=text(allOf=[{"pattern": "^a.*"}, {"pattern": ".*b$"}], maxLength=4),
    count={"type": "integer", "minimum": -SAFE, "maximum": SAFE},
    shape={"oneOf": [closed(kind=text(const=kind), size={"type": "number"}) for kind in "xy"]},
    scores={
        "type": "object",
        "propertyNames": text(enum=["a", "b"]),
        "additionalProperties": {"type": "boolean"},
        "required": ["a", "b"],
    },
    row={"type": "array", "prefixItems": [{"type": "null"}], "items": {"type": "boolean"}},
    never_={"not": {}},
    next_={"anyOf": [{"$ref": "#/properties/row"}, {"type": "null"}]},
)
ZOD_3 = {"$schema": "http://json-schema.org/draft-07/schema#"} | closed(
    name={"type": ["string", "null"], "minLength": 1, "maxLength": 2},
    maybe_={"anyOf": [{"not": {}}, {"type": "integer", "exclusiveMinimum": 0}]},
    same={"$ref": "#/properties/maybe_/anyOf/1"},
    point={"type": "array", "minItems": 2, "maxItems": 2, "items": [text(), {"type": "boolean"}]},
    both={
        "allOf": [
            {"type": "object", "properties": {key: {"type": "null"}}, "required": [key]}
            for key in "ab"
        ]
    },
    tags={"type": "array", "uniqueItems": True, "items": text(maxLength=1)},
)
ZOD = {
    "zod-4": (
        ZOD_4,
        {
            "email": "o'neil@a-b.example.com",
            "span": "PT1H30M",
            "host_": "a-b.example",
            "slug": "aéb",
            "count": -SAFE,
            "shape": {"size": 2.0, "kind": "y"},
            "scores": {"b": True, "a": False},
            "row": [None, True, False],
            "next_": None,
        },
    ),
    "zod-3": (
        ZOD_3,
        {
            "name": "é",
            "maybe_": 3,
            "same": 1,
            "point": ['"', False],
            "both": {"b": None, "a": None},
            "tags": ["a", "", "b"],
        },
    ),
}
CASES = {m.__name__: (m.model_json_schema(), value) for m, value in INSTANCES.items()} | ZOD
MODELS = {model.__name__: model for model in INSTANCES}


def test_the_formats_have_checkers():
    checked = set(validator({}).format_checker.checkers)
    assert checked >= {"date", "time", "date-time", "uuid", "uri", "ipv4", "ipv6", "hostname"}


@pytest.mark.parametrize("syntax", [None, *SYNTAXES])
def test_what_a_random_model_writes_is_valid(tmp_path, syntax):
    request = for_tool if syntax else for_reply
    requests = [request(schema, samples=12, urged=URGED + "@:") for schema, _ in CASES.values()]
    answers = ask(write_model(tmp_path, syntax or "chatml"), requests)
    for (name, (schema, _)), answer in zip(CASES.items(), answers, strict=True):
        values = values_of(answer)
        assert len({json.dumps(value) for value in values}) > 1
        for value in values:
            validator(schema).validate(value)
            value.pop("price", None)  # its schema does not say how many digits a number may have
            if name in MODELS:
                MODELS[name].model_validate_json(json.dumps(value))


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("syntax", SYNTAXES)
def test_valid_arguments_are_taken_in_any_order(tmp_path, syntax, strict):
    rng = random.Random(1)
    requests = [
        for_tool(schema, strict, texts=[call(syntax, shuffled(value, rng)) for _ in range(4)])
        for schema, value in CASES.values()
    ]
    answers = ask(write_model(tmp_path, syntax), requests)
    assert [values_of(answer) for answer in answers] == [[v] * 4 for _, v in CASES.values()]


def test_valid_replies_are_taken_in_any_order_and_layout(tmp_path):
    rng = random.Random(2)
    layouts = [{}, {"indent": 4}, {"separators": (",", ":"), "ensure_ascii": False}]
    requests = []
    for schema, value in CASES.values():
        validator(schema).validate(value)
        texts = [json.dumps(shuffled(value, rng), **layout) for layout in layouts]
        requests.append(for_reply(schema, texts=texts))
    answers = ask(write_model(tmp_path), requests)
    assert [values_of(answer) for answer in answers] == [[v] * 3 for _, v in CASES.values()]
