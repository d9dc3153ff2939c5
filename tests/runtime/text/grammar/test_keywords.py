"""Each keyword lets through just what an independent validator does, and leads into no dead end."""

import itertools
import json
import random
import re
from fractions import Fraction

import pytest
import regex
from constrained import (
    AUTO,
    SYNTAXES,
    ask,
    call,
    for_reply,
    for_tool,
    validator,
    values_of,
    verdicts_of,
    write_model,
)

pytestmark = pytest.mark.sanitize


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("schemas"))


def passed(model, schema, texts, **fields):
    (answer,) = ask(model, [for_reply(schema, texts=texts, **fields)])
    return [text for text, verdict in zip(texts, verdicts_of(answer), strict=True) if verdict]


def samples(model, schema, count=20, **fields):
    return values_of(*ask(model, [for_reply(schema, samples=count, **fields)]))


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "ab",
        "^a|b$",
        "^(a+)+$",
        r"^[\w-.]{2,}?é?$",
        r"^(?!\.)(?!.*\.\.)[ab.]*b$",
        r"(?=.*a)(?=.*\.).{3}",
        r"^(?:(?!ab).)*$",
        r"^(?:a(?=.b)|[^a])+$",
        r"\ba\b",
        r"(?<!a)b(?<=\.b|^b)",
        r"^[^a]\u00e9*$",
        r"(?i)^(?<name>A|É){2,3}$",
        r"^(?i)A.$|É",
        r"^(|a|ab){2}(b{2,})*$",
    ],
)
def test_a_pattern_is_a_search(model, pattern):
    def matches(text):
        # ECMA's \w and \b know only ASCII.
        return regex.search(pattern, text, regex.A if regex.search(r"\\[wb]", pattern) else 0)

    texts = ["".join(each) for n in range(5) for each in itertools.product("ab.é", repeat=n)]
    schema = {"type": "string", "pattern": pattern}
    expected = [json.dumps(text) for text in texts if matches(text)]
    assert passed(model, schema, [json.dumps(text) for text in texts]) == expected != []
    for text in samples(model, schema | {"minLength": 3, "maxLength": 4}):
        assert matches(text)
        assert 3 <= len(text) <= 4


def test_patterns_have_ecmas_meanings(model):
    texts = [json.dumps(text) for text in ["a", "a\n", "\u00a0", "\u2028", "٣", "😀"]]
    a, _, space, line, digit, emoji = texts
    for pattern, expected in {
        "^a$": [a],
        r"^\s$": [space, line],
        r"^[^\S]$": [space, line],
        "^.$": [a, space, digit, emoji],
        "(?su)^.{2}$|^[^a]$(?<=\u2028)": [texts[1], line],
        r"\d": [],
        r"^\p{Nd}|\p{So}": [digit, emoji],
        r"^\ud83d\ude00$": [emoji],
        r"^[\u{1F600}-\u{1F64F}]$": [emoji],
    }.items():
        assert passed(model, {"pattern": pattern}, texts) == expected, pattern


def test_long_patterns_that_people_write_are_within_the_limit(model):
    codes = ["".join(each) for each in itertools.product("ABCDEF", repeat=3)]
    password = r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d).{8,}"
    for pattern, text in [(f"^({'|'.join(codes)})+$", '"FEDCAB"'), (password, '"Secret-1!"')]:
        assert passed(model, {"pattern": pattern}, [text, '"FEDCABAB"']) == [text]


def test_lengths_leave_only_what_a_pattern_can_complete(model):
    schema = {"type": "string", "pattern": "^x(a|c{9})$|^(bb)+$", "minLength": 3, "maxLength": 7}
    assert set(samples(model, schema)) == {"bbbb", "bbbbbb"}


def test_a_pattern_wins_over_a_format_that_contradicts_it(model):
    schema = {"type": "string", "format": "time", "pattern": r"^(?:[01]\d|2[0-3]):[0-5]\d$"}
    assert passed(model, schema, ['"10:30"', '"24:00"']) == ['"10:30"']


def test_dates_are_the_calendars(model):
    days = itertools.product((0, 1900, 2000, 2023, 2024), range(14), (0, 1, 28, 29, 30, 31, 32))
    texts = [f"{year:04}-{month:02}-{day:02}" for year, month, day in days]
    schema = {"format": "date"}
    expected = [json.dumps(text) for text in texts if validator(schema).is_valid(text)]
    assert passed(model, schema, [json.dumps(text) for text in texts]) == expected


@pytest.mark.parametrize(
    "limits",
    [
        {"minimum": 0, "maximum": 1},
        {"exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"exclusiveMinimum": -0.3, "maximum": 0.07, "multipleOf": 0.01},
        {"minimum": 99.5, "maximum": 1e21},
        {"maximum": -1e-7},
        {"multipleOf": 1.5, "minimum": -100, "maximum": 10**13},
    ],
)
@pytest.mark.parametrize("kind", ["number", "integer"])
def test_numbers_keep_within_their_limits(model, kind, limits):
    exact = {key: Fraction(str(value)) for key, value in limits.items()}

    def fits(text):
        value = Fraction(text)
        return (
            (kind == "number" or text.lstrip("-").isdigit())
            and exact.get("minimum", value) <= value <= exact.get("maximum", value)
            and exact.get("exclusiveMinimum", value - 1) < value
            and value < exact.get("exclusiveMaximum", value + 1)
            and ("multipleOf" not in exact or value % exact["multipleOf"] == 0)
        )

    sizes = ["1", "1.0", "3", "4.5", "99", "99.5", "100", "102", "0.07", "0.075", "0.3", "0.29"]
    sizes += ["1e-7", "9.9e-08", "1.5E+2", "7e-2", "1e0", "0.9999999999999999", "123456789012"]
    texts = ["0", "0.0", *sizes, *(f"-{size}" for size in sizes)]
    schema = {"type": [kind, "null"]} | limits
    assert passed(model, schema, texts) == [text for text in texts if fits(text)]
    (answer,) = ask(model, [for_reply(schema, samples=60, urged="0.-")])
    for reply, value in zip(answer["replies"], values_of(answer), strict=True):
        assert value is None or (fits(reply["text"].strip()) and fits(repr(value)))


def test_openapi_keywords(model):
    schema = {"type": "integer", "minimum": 1, "exclusiveMinimum": True, "nullable": True}
    assert passed(model, schema, ["1", "2", "null", "true"]) == ["2", "null"]


def test_values_and_keys_are_compared_whatever_their_spelling(model):
    distinct = ['[1,"1",[1],true,10]', '[{"a":1,"b":2},{"b":1,"a":2}]', '["a","ab",""]']
    repeats = ["[1,1.0]", "[10,1e1]", "[0,-0.0]", '["é","\\u00e9"]', "[[1, 2],[1,2]]"]
    repeats += ['[{"a":1,"b":[]},{"b":[],"a":1}]', '[{"a":1,"\\u0061":2}]', '["a","a","b"]']
    assert passed(model, {"uniqueItems": True}, distinct + repeats) == distinct


def test_white_space_is_bounded(model):
    texts = [
        "[\n\t  1]",
        "[ 1 ]",
        "[  1]",
        "[\n\n1]",
        "[\n" + " " * 65 + "1]",
        "[1] ",
        "\n" * 3 + "1",
    ]
    assert passed(model, {}, texts) == texts[:2]


def random_schema(rng, depth):
    def some(**options):
        return {key: rng.choice(values) for key, values in options.items() if rng.random() < 0.4}

    def inner():
        return random_schema(rng, depth - 1)

    counts = [0, 1, 2]
    kinds = [
        lambda: {"type": rng.choice(["null", "boolean", ["boolean", "null"]])},
        lambda: {"type": "integer"} | some(minimum=counts, maximum=counts, multipleOf=[2]),
        lambda: {"type": "number"} | some(exclusiveMinimum=counts, maximum=counts),
        lambda: (
            {"type": "string"} | some(pattern=["^a", "^[ab]$"], minLength=counts, maxLength=counts)
        ),
        lambda: {"enum": [random_value(rng, 1) for _ in range(3)]},
        lambda: {"const": random_value(rng, 0)},
    ]
    containers = [
        lambda: (
            {"type": "array", "items": inner()}
            | some(minItems=counts, maxItems=counts)
            | rng.choice([{"uniqueItems": True}, {"prefixItems": [inner()]}])
        ),
        lambda: (
            {
                "type": "object",
                "properties": {key: inner() for key in rng.sample(["a", "b", "ab"], 2)},
                "additionalProperties": rng.choice([False, inner()]),
            }
            | some(required=[["a"], ["b", "ab"]], minProperties=counts, maxProperties=counts)
            | some(patternProperties=[{"^b": inner()}], propertyNames=[{"maxLength": 1}])
        ),
        lambda: {rng.choice(["anyOf", "anyOf", "oneOf", "allOf"]): [inner(), inner()]},
    ]
    return rng.choice(kinds + containers * 4 if depth else kinds)()


def random_value(rng, depth):
    kind = rng.randrange(3 if depth else 1)
    if kind == 1:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 2:
        keys = rng.sample(["a", "b", "ab", "c"], rng.randrange(3))
        return {key: random_value(rng, depth - 1) for key in keys}
    return rng.choice([None, True, False, 0, 1, 2, 0.5, "", "a", "b", "ab"])


def test_random_schemas_agree_with_a_validator(model):
    rng = random.Random(3)
    schemas = [random_schema(rng, 2) for _ in range(200)]
    values = [random_value(rng, 2) for _ in range(30)]
    texts = [json.dumps(value) for value in values]
    answers = ask(model, [for_reply(schema, texts=texts, samples=4) for schema in schemas])
    enforced = 0
    for schema, answer in zip(schemas, answers, strict=True):
        check = validator(schema)
        valid = [check.is_valid(value) for value in values]
        if "error" in answer:
            is_empty = "nothing fits" in answer["error"] and not any(valid)
            assert is_empty or regex.search("`oneOf`|for a tuple", answer["error"]), schema
            continue
        enforced += 1
        assert verdicts_of(answer)[: len(texts)] == valid, schema
        for value in values_of({"replies": answer["replies"][len(texts) :]}):
            check.validate(value)
    assert enforced > 130


def test_every_value_of_a_large_enum_can_be_chosen(model):
    values = ["AAAA", *(f"v{i}" for i in range(40000))]
    texts = ['"AAAA"', '"v0"', '"v39999"', '"v40000"']
    assert passed(model, {"enum": values}, texts) == texts[:3]
    titled = {"oneOf": [{"const": value, "title": value} for value in values[:5000]]}
    assert passed(model, titled, texts) == texts[:2]


def test_a_random_model_keeps_to_long_lists_and_wide_unions(model):
    """These are the sizes at which whole tokens are looked up, and like bytes share a step."""
    words = ["".join(each) for each in itertools.product(["a", 'b"', "é\n", "10", "😀"], repeat=3)]
    words += [f"abababab{word}" for word in words]
    assert len(set(samples(model, {"enum": words}, 100))) > 20
    for ascii_only in (False, True):
        texts = [json.dumps(word, ensure_ascii=ascii_only) for word in [*words, "ab", "aaab"]]
        assert passed(model, {"enum": words}, texts) == texts[:-2]
    strings = [{"pattern": f"^[^{c}]*$", "type": "string", "maxLength": 3} for c in "abcdefghij"]
    objects = [{"type": "object", "properties": {word: {"const": 1}}} for word in words[::9]]
    for schema in ({"anyOf": strings}, {"anyOf": objects}, {"enum": words}):
        for value in samples(model, schema, 40):
            validator(schema).validate(value)


def test_alternatives_that_begin_alike_do_not_multiply(model):
    """Followed one by one, these 4^40 would pass the limit on a token's work."""

    def node(below, operation):
        members = {"left": {"$ref": f"#/$defs/{below}"}, "op": {"const": operation}}
        return {"type": "object", "properties": members, "required": ["left", "op"]}

    levels = {str(i): {"anyOf": [node(i + 1, op) for op in "+-*/"]} for i in range(40)}
    schema = {"$defs": levels | {"40": {"type": "null"}}, "$ref": "#/$defs/0"}
    value = None
    for operation in "+-*/" * 10:
        value = {"left": value, "op": operation}
    assert values_of(*ask(model, [for_reply(schema, texts=[json.dumps(value)])])) == [value]
    assert [json.dumps(each).count("left") for each in samples(model, schema, 2)] == [40, 40]


def test_a_recursion_with_no_way_out_is_never_entered(model):
    endless = {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "required": ["a"]}
    schema = {"$defs": {"a": endless}, "anyOf": [{"$ref": "#/$defs/a"}, {"type": "null"}]}
    assert samples(model, schema) == [None] * 20


def test_a_reply_that_nests_too_deep_gets_an_error(model):
    (answer,) = ask(model, [for_reply({}, texts=["[" * 3000 + "]" * 3000])])
    assert "deeper than the limit" in answer["replies"][0]["error"]


UNENFORCED = [
    ({"pattern": r"(a)\1"}, "`pattern`"),
    ({"pattern": "(a"}, "`pattern`"),
    ({"pattern": "(?=a(?!b))"}, "`pattern`"),
    ({"pattern": "a[ab]{40}$"}, "too much work"),
    ({"patternProperties": {"a{2,1}": False}, "additionalProperties": False}, "`patternProp"),
    ({"oneOf": [{"type": "integer"}, {"type": "number"}, {"type": "object"}]}, "`oneOf`"),
    ({"not": {"const": 2}}, "`not`"),
    ({"if": {"type": "integer"}, "then": False}, "`if`"),
    ({"contains": {"type": "null"}}, "`contains`"),
    ({"dependentRequired": {"a": ["b"]}}, "`dependentRequired`"),
    ({"prefixItems": [{}], "uniqueItems": True}, "`uniqueItems`"),
    ({"$ref": "other.json"}, "`$ref`"),
    ({"type": "text"}, "`type`"),
    ({"minimum": "5"}, "`minimum`"),
    ({"multipleOf": 0}, "`multipleOf`"),
    ({"maxLength": -1}, "`maxLength`"),
]


def test_what_cannot_be_enforced_is_refused_by_name_or_else_passed_over(model):
    for unenforced, name in UNENFORCED:
        schema = {"properties": {"x": unenforced, "n": {"type": "null"}}}
        values = [{"x": 1}, {"x": {"a": 1}}, {"n": 1}]
        texts, calls = [*map(json.dumps, values)], [call("chatml", value) for value in values]
        requests = [for_reply(schema, texts=texts, loose=loose) for loose in (False, True)]
        requests += [for_tool(schema, strict, texts=calls) for strict in (True, False)]
        answers = ask(model, requests)
        for refusal in answers[::2]:
            assert name in refusal["error"]
            assert refusal["is_unsupported"]
        assert [verdicts_of(answer) for answer in answers[1::2]] == [[True, True, False]] * 2, name


def test_keywords_that_are_null_or_an_empty_list_are_unset(model):
    unset = {"type": "array", "items": None, "maxItems": None, "enum": None}
    unset |= dict.fromkeys(("$ref", "if", "contains", "oneOf"))
    schema = {"properties": {"a": unset, "b": []}, "additionalProperties": None, "required": None}
    schema["type"] = None
    texts = ['{"a":[1],"b":2}', '{"a":1}', '{"c":1}']
    assert passed(model, schema, texts) == texts[:1]


def test_annotations_and_unknown_formats_change_nothing(model):
    schema = {"type": "string", "format": "colour", "x-order": 1, "contentEncoding": "base64"}
    assert passed(model, schema, ['"?"', "1"]) == ['"?"']


@pytest.mark.parametrize("syntax", ["chatml", "qwen3-coder"])
def test_a_hopeless_schema_is_refused_unless_its_tool_is_not_strict(tmp_path, syntax):
    model = write_model(tmp_path, syntax)
    choices = [{"anyOf": [{"minLength": i}, {"maxLength": 99 + i}]} for i in range(40)]
    for member, complaint in [
        ({"allOf": choices}, "too large"),
        ({"type": "string", "minLength": 10**9}, "too large"),
        ({"type": "array", "minItems": 2, "maxItems": 1}, "nothing fits"),
        ({"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True, "minItems": 3}, "noth"),
        ({"type": "object", "required": ["a"], "additionalProperties": False}, "nothing fits"),
    ]:
        schema = {"properties": {"x": member}, "required": ["x"]}
        texts = [call(syntax, {"x": "text"})]
        refusal, answer = ask(model, [for_tool(schema, s, texts=texts) for s in (True, False)])
        assert complaint in refusal["error"]
        assert values_of(answer) == [{"x": "text"}]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_tool_takes_what_it_does_not_declare_only_if_it_says_so(tmp_path, syntax):
    schema = {"properties": {"at": {"type": "string", "format": "time"}}, "required": ["at"]}
    values = [{"why": [1], "at": "10:00:00Z"}, {"at": "23:59:60z"}, {"why": [1]}]
    texts = [call(syntax, value) for value in values]
    requests = [for_tool(schema, strict, texts=texts) for strict in (True, False)]
    requests.append(for_tool(schema | {"additionalProperties": True}, False, texts=texts))
    strict, loose, opened = map(verdicts_of, ask(write_model(tmp_path, syntax), requests))
    assert (strict, loose, opened) == ([False] * 3, [False, True, False], [True, True, False])


def test_text_that_would_be_read_as_an_invalid_value_is_not_written(tmp_path):
    member = {"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 5}]}
    schema = {"properties": {"x": member}, "additionalProperties": {"type": "string"}}
    texts = [call("qwen3-coder", {key: text}) for key in "xy" for text in ("3", "7", "3 m")]
    (answer,) = ask(write_model(tmp_path, "qwen3-coder"), [for_tool(schema, texts=texts)])
    refused, *others = answer["replies"]
    assert refused["refused"]
    expected = [{"x": 7}, {"x": "3 m"}, {"y": "3"}, {"y": "7"}, {"y": "3 m"}]
    assert values_of({"replies": others}) == expected


@pytest.mark.parametrize("syntax", SYNTAXES[1:])
def test_a_call_by_choice_may_quote_its_closing_tag_unless_it_is_strict(tmp_path, syntax):
    schema = {"properties": {"x": {"type": "string"}}}
    texts = [
        call(syntax, {"x": "End with </parameter>, </arg_value> or </｜DSML｜parameter>, always."})
    ]
    requests = [for_tool(schema, s, texts=texts, tool_choice=AUTO) for s in (True, False)]
    answers = ask(write_model(tmp_path, syntax), requests)
    assert [verdicts_of(answer) for answer in answers] == [[False], [True]]


@pytest.mark.parametrize("syntax", SYNTAXES[1:-1])  # without it, GLM's is no call
def test_a_strict_call_without_its_opening_tag_is_held_to_the_schema(tmp_path, syntax):
    schema = {"properties": {"x": {"type": "integer", "maximum": 5}}}
    texts = [re.sub(r"<[^<]*tool_calls?>\n", "", call(syntax, {"x": x}), count=1) for x in (5, 6)]
    (answer,) = ask(
        write_model(tmp_path, syntax), [for_tool(schema, texts=texts, tool_choice=AUTO)]
    )
    assert verdicts_of(answer) == [True, False]
