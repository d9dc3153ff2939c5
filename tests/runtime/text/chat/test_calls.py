"""Calls as models really write them: slips, markup in arguments, cuts, and streaming."""

import json
import random

import pytest
from support.text_models import ask
from tool_formats import CALL_WRITERS, FAMILIES, HARMONY, as_v4_1, driver_request, spelled

pytestmark = pytest.mark.sanitize

PROPERTIES = {
    "path": {"type": "string"},
    "text": {"type": ["string", "null"]},
    "n": {"type": "number"},
    "rows": {"type": "array"},
}
ODD = 'mcp: <say> "é"'
TOOLS = [
    {"name": "save", "parameters": {"type": "object", "properties": PROPERTIES}},
    {"name": "now"},
    {"name": ODD},
]
FIRST, SECOND = ["save", {"path": "a.c", "n": 2}], ["save", {"path": "b.c"}]


def as_object(name, arguments):
    return spelled({"name": name, "arguments": arguments})


def in_dsml(*calls, mark="｜DSML｜", block="tool_calls"):
    def parameter(key, value):
        tag = f'<{mark}parameter name="{key}" string="{str(isinstance(value, str)).lower()}">'
        return f"{tag}{spelled(value)}</{mark}parameter>\n"

    def invoke(name, arguments):
        body = "".join(parameter(*pair) for pair in arguments.items())
        return f'<{mark}invoke name="{name}">\n{body}</{mark}invoke>\n'

    return f"<{mark}{block}>\n{''.join(invoke(*c) for c in calls)}</{mark}{block}>"


def in_xml(*calls):
    def function(name, arguments):
        body = "".join(
            f"<parameter={k}>\n{spelled(v)}\n</parameter>\n" for k, v in arguments.items()
        )
        return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"

    return "\n".join(function(*call) for call in calls)


def in_json(*calls):
    return "\n".join(f"<tool_call>\n{as_object(*call)}\n</tool_call>" for call in calls)


def in_list(*calls):
    return f"<tool_call>[{', '.join(as_object(*call) for call in calls)}]"


def in_channels(*calls):
    header = "<|channel|>commentary to=functions.{} <|constrain|>json<|message|>"
    return "<|end|><|start|>assistant".join(header.format(n) + spelled(a) for n, a in calls)


WRITERS = {
    "deepseek4": in_dsml,
    "deepseek4.1": lambda *calls: in_dsml(*calls, mark="｜DSML｜ ", block="calls"),
    "qwen3.6": in_xml,
    "qwen3": in_json,
    "granite-3.1": in_list,
    "harmony": in_channels,
    **CALL_WRITERS,
}
TAGGED = ["deepseek4", "deepseek4.1", "qwen3.6", "minimax-m2"]
KEYED = ["glm-4.5", "glm-4.7", "glm-5.3"]


class Reader:
    def __init__(self, folder, name):
        self.family = FAMILIES.get(name, HARMONY)
        self.model, self.write, self.name = self.family.write(folder), WRITERS[name], name

    def raw(self, replies, tools=TOOLS, **fields):
        question = [{"role": "user", "content": "?"}]
        requests = [
            driver_request(question, tools, reply=list(reply.encode()), stride=61, **fields)
            for reply in replies
        ]
        results = [answer["results"] for answer in ask(self.model, requests)]
        assert [reply for reply, r in zip(replies, results, strict=True) if len(r) != 1] == []
        return [parts for (parts,) in results]

    def whole(self, replies, **fields):
        """For each reply, its parts with the calls' arguments parsed."""

        def parsed(parts):
            kinds = ("text", "reasoning")
            return [[k, t if k in kinds else json.loads(t)] for k, t in without_pieces(parts)]

        return dict(zip(replies, map(parsed, self.raw(replies, **fields)), strict=True))

    def answers(self, texts, **fields):
        """The same for what follows the thinking."""
        parts = self.whole([self.family.thinking + text for text in texts], **fields).values()
        return {t: p[bool(self.family.thinking) :] for t, p in zip(texts, parts, strict=True)}

    def expect(self, cases, **fields):
        for streams in (0, 1):
            assert self.answers(list(cases), streams_calls=streams, **fields) == cases


def without_pieces(parts):
    """Checks that a call that was started is its pieces. Only the last may stay open."""
    kept, name, pieces = [], None, ""
    for kind, text in parts:
        if kind == "start":
            assert name is None
            name, pieces = text, ""
        elif kind == "piece":
            assert name is not None
            pieces += text
        else:
            assert name is None or (kind, text) == (name, pieces)
            kept.append([kind, text])
            name = None
    return kept


@pytest.fixture(params=WRITERS)
def reader(request, tmp_path):
    return Reader(tmp_path, request.param)


def slips_of(name):
    """Each is (right, wrong), to be replaced once."""
    in_values = [
        ('{"name": "save"', "{'name': 'save'"),
        ('"path": "a.c"', "'path': 'a.c'"),
        ('"path"', "path"),
        ('"a.c", ', '"a.c" '),
        ("2}", "2,}"),
        ("2}", "2"),
        ("2}}", "2}}}"),
        ('"a.c", "n": 2}', '"a.c"}, "n": 2'),
        ('"arguments"', '"parameters"'),
        ('{"path": "a.c", "n": 2}', json.dumps('{"path": "a.c", "n": 2}')),
        ('"arguments": {"path": "a.c", "n": 2}', '"path": "a.c", "n": 2'),
        (as_object(*FIRST), spelled({"arguments": FIRST[1], "name": "save"})),
        (as_object(*FIRST), f'{{"type": "function", "function": {as_object(*FIRST)}}}'),
    ]
    wrapper = [
        ("<tool_call>", ""),
        ("<tool_call>", "<toolcall>"),
        ("<tool_call>", "<tool_call"),
        ("<tool_call>", "<function_call>"),
    ]
    closer = [("\n</tool_call>", wrong) for wrong in ("", "\n</tool_cal>", "\n<tool_call>")]
    keyed = [
        *wrapper[1:2],
        wrapper[3],
        *(("</tool_call>", wrong) for wrong in ("", "</tool_cal>")),
        ("<tool_call>", "<tool_call>\n"),
        ("</arg_key>", ""),
        ("<arg_value>2", "2"),
        ("<arg_key>n", "<argkey>n"),
        ("<arg_value>2", "<arg_values>2"),
        ("a.c</arg_value>", "a.c"),
        ("2</arg_value>", "2"),
        ("2</arg_value>", "2</arg_vale>"),
        ("a.c</arg_value>", "a.c</path>"),
    ]
    others = [in_json(FIRST), in_xml(FIRST), f"<tool_call>save{spelled(FIRST[1])}</tool_call>"]
    if name == "deepseek4.1":
        respelt = [(as_v4_1(right), as_v4_1(wrong)) for right, wrong in slips_of("deepseek4")]
        return [*respelt, ("DSML｜ calls", "DSML｜tool_calls"), ("｜ invoke", "｜invoke")]
    if name in KEYED:
        others += [WRITERS[version](FIRST) for version in KEYED]
        return keyed + [(WRITERS[name](FIRST), other) for other in others]
    return {
        "minimax-m2": [
            ("<minimax:tool_call>\n", ""),
            ("<minimax:tool_call>", "<tool_call>"),
            ("<minimax:tool_call>", "<minimax:toolcall>"),
            ("</minimax:tool_call>", ""),
            ("</invoke>\n", ""),
            ('"save">', "save>"),
            ("a.c</parameter>", "a.c"),
            ("2</parameter>", "2"),
            ("a.c</parameter>", "a.c</path>"),
            ('<parameter name="n">2', "<parameter=n>\n2\n"),
        ],
        "deepseek4": [
            ("<｜DSML｜tool_calls>\n", ""),
            ("<｜DSML｜tool_calls>", "<｜DSML｜toolcalls>"),
            ("<｜DSML｜tool_calls>", "<｜DSML｜function_calls>"),
            ("<｜DSML｜tool_calls>", "<|DSML|tool_calls>"),
            ("</｜DSML｜tool_calls>", ""),
            ("</｜DSML｜tool_calls>", "</｜DSML｜function_calls>"),
            ("</｜DSML｜invoke>\n", ""),
            ("</｜DSML｜invoke>", "</invoke>"),
            ("<｜DSML｜invoke", "<｜DSML｜invok"),
            ("<｜DSML｜invoke", "<invoke"),
            ('"save">', '"save>'),
            ("a.c</｜DSML｜parameter>", "a.c"),
            ("2</｜DSML｜parameter>", "2"),
            ("a.c</｜DSML｜parameter>", "a.c</parameter>"),
            ("2</｜DSML｜parameter>", "2</｜DSML｜param>"),
            (' string="true"', ""),
            (' string="false"', ""),
        ],
        "qwen3.6": [
            *wrapper,
            *closer,
            ("</function>\n", ""),
            ("</function>", "</functoin>"),
            ("</function>", "</save>"),
            ("<function=save>", '<function name="save">'),
            ("<function=save>", "<function=save"),
            ("<function=save>", "<fuction=save>"),
            ("a.c\n</parameter>", "a.c"),
            ("2\n</parameter>", "2"),
            ("a.c\n</parameter>", "a.c\n</path>"),
            ("2\n</parameter>", "2\n</parameters>"),
            ("<parameter=n>", '<parameter name="n">'),
            ("<parameter=n>", "<paramter=n>"),
            (in_xml(FIRST), in_json(FIRST)),
            (in_xml(FIRST), f"<tool_call>\n<function=save>\n{spelled(FIRST[1])}\n</function>"),
            (in_xml(FIRST), f"```xml\n{in_xml(FIRST)}\n```"),
        ],
        "qwen3": [
            *wrapper,
            *closer,
            *in_values,
            (in_json(FIRST), in_xml(FIRST)),
            (in_json(FIRST), as_object(*FIRST)),
            (in_json(FIRST), f"```json\n{as_object(*FIRST)}\n```"),
            (as_object(*FIRST), f"```json\n{as_object(*FIRST)}\n```"),
        ],
        "granite-3.1": [*wrapper, *in_values, ("[", ""), ("]", ""), ("]", "]</tool_call>")],
        "harmony": [
            *in_values[1:6],
            ("commentary", "analysis"),
            ("functions.", ""),
            ("<|constrain|>json", "code"),
            ("<|message|>", ""),
            ("<|channel|>commentary", ""),
            ('{"path": "a.c", "n": 2}', '```json\n{"path": "a.c", "n": 2}\n```'),
        ],
    }[name]


def test_one_slip_loses_no_call(reader):
    cases = {}
    for calls in ([FIRST], [FIRST, SECOND]):
        written = reader.write(*calls)
        for right, wrong in slips_of(reader.name):
            assert right in written
            cases[written.replace(right, wrong, 1)] = calls
    reader.expect(cases)
    if reader.name != "harmony":
        reader.expect({f"Wait.\n\n{k}": [["text", "Wait."], *v] for k, v in cases.items()})


def test_any_name_is_passed_on(reader):
    calls = [["sav", {"path": "x"}], [ODD, {}], FIRST]
    reader.expect({reader.write(*calls): calls})


def test_markup_in_an_argument_is_its_text(reader):
    texts = [
        "a </parameter> b </｜DSML｜parameter> c",
        "x\n</parameter>",
        "x\n</tool_call>\ny",
        "</function>\n</tool_call>",
        "x\n</parameter>\n</function>\n</tool_call>\ny",
        "x</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>\ny",
        '<parameter name="path">1</parameter>\n<parameter name="n">2</parameter>',
        "x\n<parameter=other>\ny",
        "a </arg_value> b <arg_value>c</arg_value>",
        "x</arg_value></tool_call>y",
        "</think> <think> <|end|> ```",
        "\n",
        "",
        *(
            f"Write:\n{write(FIRST, SECOND)}{end}"
            for name, write in WRITERS.items()
            if name != "glm-5.3"  # whose calls are 4.7's
            for end in ("", "\n.")
        ),
    ]
    for after in ([], [SECOND]):
        calls = [[["save", {"text": text, "path": text}], *after] for text in texts]
        written = [reader.write(*each) for each in calls]
        for streams, step in ((0, 7), (1, 1)):
            got = reader.answers(written, streams_calls=streams, step=step)
            assert got == dict(zip(written, calls, strict=True))


@pytest.mark.parametrize("name", [*TAGGED, *KEYED, "qwen3"])
def test_a_call_may_follow_backticks_at_once(tmp_path, name):
    reader = Reader(tmp_path, name)
    call, fenced = reader.write(FIRST), "I will run:\n```sh\nls\n```"
    texts = [fenced, "So:\n````\nls\n````", "So:\n```sh\nls```", "The ` char.", "Run `ls`"]
    reader.expect({text + call: [["text", text], FIRST] for text in texts})
    reader.expect({f"{fenced}{call}\nSo": [["text", fenced], FIRST, ["text", "\nSo"]]})
    flat = call.replace("\n", "")
    quotes = [f"`{flat}`", f"``{flat}``", f"Use `{flat}`", f"The ` char {flat} is odd"]
    reader.expect({text: [["text", text]] for text in quotes})


def test_text_around_calls_is_kept(reader):
    first, second = reader.write(FIRST), reader.write(SECOND)
    if reader.name == "harmony":
        say = "<|end|><|start|>assistant<|channel|>commentary<|message|>"
        text = f"{first}{say}And<|end|><|start|>assistant{second}{say}Done"
        reader.expect({text: [FIRST, ["text", "And"], SECOND, ["text", "Done"]]})
    else:
        parts = [["text", "So"], FIRST, ["text", "\nAnd"], SECOND, ["text", "\n\nDone\n"]]
        reader.expect({f"So\n{first}\nAnd\n{second}\n\nDone\n": parts})


@pytest.mark.parametrize("name", [*TAGGED, "qwen3"])
def test_text_within_the_tags_of_a_block_is_kept_without_them(tmp_path, name):
    reader = Reader(tmp_path, name)
    call, closer = reader.write(FIRST).rsplit("\n", 1)
    reader.expect({f"{call}\nDone\n{closer}\n": [FIRST, ["text", "\nDone"]]})


def test_a_bad_call_never_costs_a_sound_one(reader):
    sound, whole = reader.write(SECOND), reader.write(FIRST)
    between = "<|end|><|start|>assistant" if reader.name == "harmony" else "\n"
    ends = range(1, len(whole), 3)
    bad = [whole.replace("a.c", 'a", (c'), whole.replace("save", ""), whole.replace('"n"', ":")]
    replies = [sound + between + text for text in bad + [whole[:end] for end in ends]]
    replies += [text + between + sound for text in bad]
    if reader.name != "harmony":
        replies += [whole[:end] + between + sound for end in ends]
    for streams in (0, 1):
        answers = reader.answers(replies, streams_calls=streams)
        assert {text: parts for text, parts in answers.items() if SECOND not in parts} == {}


def test_prose_that_mentions_markup_stays_text(reader):
    call = reader.write(FIRST)
    texts = [
        "Put it in <tool_call> and </tool_call>, or <｜DSML｜tool_calls>.",
        "<tool_call><function=save> starts one, and <parameter=path> an argument.",
        "It begins <function=save>",
        "<tool_call>save starts one, and <tool_call>...</tool_call> holds <arg_key>.",
        "Write <function=now></function> for that.",
        "<function=example>\n</function>",
        '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>',
        '{"name": "save"}',
        '{"name": "save", "description": "Saves", "parameters": {}}',
        as_object("other", {}),
        f"{as_object(*FIRST)}\nis what I would send.",
        "a < b, [1], {x} and `c`\n```c\nint a;\n```\n",
        "The <think> tag, `</think>` and <think>...</think> mark it. So does `<|end|>`.",
    ]
    if reader.name != "harmony":
        texts += [f"Like this:\n```\n{call}\n```\nSee?", f"Use `{call.replace(chr(10), '')}`."]
    opening = "<|channel|>final<|message|>" * (reader.name == "harmony")
    reader.expect({opening + text: [["text", text]] for text in texts})


def test_nothing_is_a_call_without_tools(tmp_path):
    for name in ("deepseek4", "qwen3.6", "qwen3", "granite-3.1", *CALL_WRITERS):
        reader = Reader(tmp_path, name)
        texts = [reader.write(FIRST), as_object(*FIRST)]
        reader.expect({text: [["text", text]] for text in texts}, tools=[])
        reader.expect({text: [["text", text]] for text in texts}, tool_choice=1)


def test_an_answer_in_a_schema_is_left_alone(tmp_path):
    text = as_object("save", {"text": f"x</think>{in_xml(FIRST)}"})
    Reader(tmp_path, "qwen3").expect({text: [["text", text]]}, schema="{}")


def test_a_cut_call_is_no_call_and_no_text(reader):
    call = reader.write(FIRST)
    before = "<|channel|>commentary<|message|>So<|end|>" if reader.name == "harmony" else "So\n"
    cases = {before + call[:end]: [["text", "So"]] for end in range(1, len(call) - 1)}
    reader.expect(cases, cut=1)
    both = reader.write(FIRST, SECOND)
    reader.expect({both[: both.index("b.c")]: [FIRST]}, cut=1)
    if reader.name != "harmony":
        reader.expect({call: [FIRST], f"{call}\nSo": [FIRST, ["text", "\nSo"]]}, cut=1)


@pytest.mark.parametrize("name", TAGGED + KEYED)
def test_a_cut_file_that_quotes_a_call_makes_none(tmp_path, name):
    reader = Reader(tmp_path, name)
    text = reader.write(["save", {"text": f"Write:\n{reader.write(FIRST)}\nand more"}])
    reader.expect({text[: text.index(" more")]: []}, cut=1)


@pytest.mark.parametrize("name", [*TAGGED, *KEYED, "qwen3"])
@pytest.mark.parametrize("streams", [0, 1])
def test_a_call_in_the_thinking_counts_only_if_it_is_last(tmp_path, name, streams):
    reader = Reader(tmp_path, name)
    start, call = "<think>" * (name in ("qwen3", "glm-4.5")) + "Hm.\n", reader.write(FIRST)
    thought, rehearsed = ["reasoning", "Hm."], ["reasoning", f"Hm.\n{call}"]
    cases = {
        start + call: [thought, FIRST],
        start + reader.write(FIRST, SECOND) + "\n": [thought, FIRST, SECOND],
        f"{start}{call}</think>\n": [thought, FIRST],
        f"{start}{call} No.\n{reader.write(SECOND)}": [["reasoning", f"Hm.\n{call} No."], SECOND],
        f"{start}{call} No.": [["reasoning", f"Hm.\n{call} No."]],
        f"{start}{call}</think>No.": [rehearsed, ["text", "No."]],
        f"{start}{call}</think>{reader.write(SECOND)}": [rehearsed, SECOND],
        f"{start}{call[:70]}</think>No.": [["reasoning", f"Hm.\n{call[:70]}"], ["text", "No."]],
    }
    assert reader.whole(list(cases), streams_calls=streams) == cases
    cut = {start + call: [rehearsed], f"{start}{call}</think>": [rehearsed]}
    assert reader.whole(list(cut), streams_calls=streams, cut=1) == cut


@pytest.mark.parametrize("name", [*TAGGED, *KEYED, "qwen3"])
def test_no_tag_of_the_thinking_leaks(tmp_path, name):
    reader = Reader(tmp_path, name)
    cases = {
        "</think>Yes": [["text", "Yes"]],
        "Yes.</think>": [["text", "Yes."]],
        "Yes.</think> No.": [["text", "Yes. No."]],
        "Yes.<think>S</think>No.": [["text", "Yes."], ["reasoning", "S"], ["text", "No."]],
    }
    reader.expect(cases)
    if name != "minimax-m2":  # it always thinks
        assert reader.whole(list(cases), think=2) == cases
    again = f"<think>{reader.family.thinking}<think>S</think>Yes"
    assert reader.whole([again]) == {again: [["reasoning", "RS"], ["text", "Yes"]]}


def test_no_header_leaks(tmp_path):
    final, text = "<|channel|>final<|message|>", [["text", "Yes"]]
    reader = Reader(tmp_path, "harmony")
    reader.expect(
        {
            f"{final}Yes<|end|><|start|>assistant": text,
            f"<|start|>assistant{final}Y{final}es<|return|>": text,
            "<|channel|>final Yes": text,
            "<|channel|>final <|constrain|>xml<|message|>Yes": text,
            "<|message|>Yes": text,
            "Yes": text,
        }
    )
    unclosed = f"<|channel|>analysis<|message|>R{final}Yes"
    assert reader.whole([unclosed]) == {unclosed: [["reasoning", "R"], *text]}


def test_arguments_are_streamed_as_they_are_written(reader):
    arguments = {"path": 'é😀 "\n' * 60, "text": "<b>x</b>\n" * 40, "rows": ["ü\t" * 100, 1e3]}
    reply = reader.family.thinking + reader.write(["save", arguments], SECOND)
    (parts,) = reader.raw([reply], streams_calls=1, step=5)
    calls = [[kind, json.loads(text)] for kind, text in without_pieces(parts) if kind == "save"]
    assert calls == [["save", arguments], SECOND]
    assert max(len(text) for kind, text in parts if kind == "piece") < 100
    # What has come is out before the reply ends.
    (early,) = reader.raw([reply[: reply.index("<b>")]], streams_calls=1, cut=1)
    assert early[-2][:2] == ["start", "save"] and spelled([arguments["path"]])[1:-1] in early[-1][1]
    (plain,) = reader.raw([reply], step=5)
    assert {kind for kind, _ in plain} <= {"reasoning", "save"}


@pytest.mark.parametrize("name", [*TAGGED, "qwen3"])
def test_a_recovered_call_is_one_piece(tmp_path, name):
    reader = Reader(tmp_path, name)
    reply = reader.family.thinking + reader.write(FIRST).split("\n", 1)[1]
    (parts,) = reader.raw([reply], streams_calls=1, step=1)
    text = spelled(FIRST[1])
    assert parts[-3:] == [["start", "save"], ["piece", text], ["save", text]]
    (cut,) = reader.raw([reply[: reply.index("a.c") + 3]], streams_calls=1, cut=1)
    assert cut == [["reasoning", "R"]]


def test_json_is_mended_where_it_has_one_meaning(tmp_path):
    values = {
        "[True, None, 'a\\'b\"',]": [True, None, "a'b\""],
        '"a\n\tb \\d \\ud83d \\ud83d\\ude00"': "a\n\tb \\d \ufffd 😀",
        '"say "hi" now"': 'say "hi" now',
        "[[1, 2": [[1, 2]],
        "fast": "fast",
        "1e999": "1e999",
    }
    call = '<tool_call>\n{{"name": "save", "arguments": {{"rows": {}}}}}\n</tool_call>'
    cases = {call.format(text): [["save", {"rows": value}]] for text, value in values.items()}
    reader = Reader(tmp_path, "qwen3")
    reader.expect(cases)
    broken = call.format('"f("a", b)"')
    assert reader.answers([broken]) == {broken: [["text", broken]]}
    rest = {"rows": 'f("a', "b": None, "unparsed_text": ')"}}\n'}
    assert reader.answers([broken], streams_calls=1) == {broken: [["save", rest]]}


def test_an_unlisted_tool_has_its_types(tmp_path):
    call = ["save", {"path": "12", "n": 12}]
    Reader(tmp_path, "qwen3.6").expect({in_xml(call): [call]}, tools=[TOOLS[0] | {"unlisted": 1}])


def test_any_damage_gives_valid_calls_wherever_the_stream_is_cut(reader):
    rng = random.Random(reader.name)
    whole = reader.write(["save", {"path": "é\n", "rows": [{"a": "b" * 60}, -1.5]}], ["now", {}])
    replies = []
    for _ in range(60):
        text = whole
        for _ in range(rng.randint(1, 3)):
            at, source = rng.randrange(len(text)), rng.randrange(len(whole))
            inserted = rng.choice(["", whole[source : source + 25], "\0", "\\", "</think>", "```"])
            text = text[:at] + inserted + text[at + rng.choice([0, 1, 9]) :]
        replies.append(rng.choice(["", *[reader.family.thinking] * 3]) + text)
    for fields in ({}, {"streams_calls": 1}, {"streams_calls": 1, "cut": 1}):
        for parts in reader.raw(replies, **fields):
            calls = [t for k, t in without_pieces(parts) if k not in ("text", "reasoning")]
            assert all(isinstance(json.loads(text), dict) for text in calls)
            if fields == {"streams_calls": 1}:
                assert len(calls) == sum(kind == "start" for kind, _ in parts)
