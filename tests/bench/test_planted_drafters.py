"""The planted drafters draft as the benchmark says that they do."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from planted import dspark
from planted.decoys import decoy_ids, decoy_routes
from planted.layout import header, lay_out
from planted.routing import read_trace, synthetic_routes
from planted.shapes import DEEPSEEK4, FIRST_TOKEN
from planted.shapes import TINY_DEEPSEEK4 as SHAPE
from support.drafters import proposals
from support.measure import assert_same_bits
from support.program import DEVICE, EXECUTABLE, Program
from support.scripts import write_script
from test_benchmark import script

TEXT = FIRST_TOKEN + np.arange(SHAPE.tokens + dspark.ROWS) % SHAPE.tokens
ROUTES = synthetic_routes(SHAPE, SHAPE.tokens)
PROMPT = [500]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("drafted") / "model.gguf"
    script("make_model.py", path, "--shape", "tiny-deepseek4", "--fold", 2, "--drafters")
    return path


@pytest.fixture(scope="module")
def drafts(model):
    """By drafter: the tokens and the confidences that follow each token of the text."""
    program = Program(model.parent)
    counts = {"mixed": SHAPE.tokens, "code": SHAPE.tokens, "wrong": 20}

    def follow(kind):
        tokens = [*PROMPT, *TEXT[: counts[kind]]]
        lines = proposals(program, model, dspark.drafter_path(model, kind), tokens, len(PROMPT))
        return [np.array([line[key] for line in lines]) for key in ("tokens", "confidences")]

    with ThreadPoolExecutor() as pool:  # each run has one thread
        return dict(zip(counts, pool.map(follow, counts), strict=True))


def right_so_far(tokens):
    return np.cumprod(tokens == np.lib.stride_tricks.sliding_window_view(TEXT[1:], dspark.ROWS), 1)


def routes_of_prompt(program, model, tokens):
    trace = program.folder / "prompt.trace"
    program.evaluate(model, tokens, "--trace-out", trace, "--draft", "off")
    return read_trace(trace, SHAPE, SHAPE.layers)


def is_among(routes, others):
    return (routes[..., None] == others[..., None, :]).any(-1)


@pytest.mark.parametrize(
    ("kind", "chances"),
    [("mixed", [0.79, 0.60, 0.45, 0.34, 0.26]), ("code", [0.89, 0.77, 0.67, 0.58, 0.50])],
)
def test_drafts_are_right_as_often_as_planted(drafts, kind, chances):
    right, starts = right_so_far(drafts[kind][0]), [0]
    while (start := starts[-1] + 1 + right[starts[-1]].sum()) < SHAPE.tokens:
        starts.append(start)
    # Within two of some sixty passes; those that steering starts elsewhere fare about the same.
    assert right[starts].mean(0) == pytest.approx(chances, abs=0.03)
    assert right.mean(0) == pytest.approx(chances, abs=0.06)


@pytest.mark.parametrize("kind", ["mixed", "code"])
def test_confidence_is_calibrated_and_tells_right_from_wrong(drafts, kind):
    tokens, confidences = drafts[kind]
    right = right_so_far(tokens).astype(bool)
    is_judged = np.hstack([np.ones_like(right[:, :1]), right[:, :-1]])
    right, confidences = right[is_judged], confidences[is_judged]
    assert (confidences[right][:, None] > confidences[~right]).mean() == pytest.approx(
        0.87, abs=0.02
    )
    for quarter in np.array_split(np.argsort(confidences), 4):
        assert right[quarter].mean() == pytest.approx(confidences[quarter].mean(), abs=0.04)


def test_the_wrong_drafter_is_confident_and_never_right(drafts):
    tokens, confidences = drafts["wrong"]
    assert np.isin(tokens, decoy_ids(SHAPE.tokens)).all()
    assert confidences == pytest.approx(drafts["mixed"][1][: len(tokens)], abs=1e-3)


def test_rejected_rows_share_some_experts_with_the_right_token(program, model, drafts):
    tokens = drafts["mixed"][0]
    starts, rows = np.nonzero(right_so_far(tokens) == 0)
    routes = routes_of_prompt(program, model, tokens[starts, rows])
    shared = is_among(routes, ROUTES[(starts + rows + 1) % SHAPE.tokens])
    assert shared.mean((0, 2)) == pytest.approx([0.35] * SHAPE.layers, abs=0.04)
    planned = np.concatenate(decoy_routes(ROUTES, SHAPE.experts))
    assert is_among(routes, planned[tokens[starts, rows] - decoy_ids(SHAPE.tokens)[0, 0]]).all()


@pytest.mark.parametrize("share", [0.17, 0.5])
def test_a_decoy_misses_a_cache_about_as_often_as_the_right_token(share):
    shape = replace(DEEPSEEK4, layers=5)
    routes = synthetic_routes(shape, shape.tokens)
    layers, last_use = np.arange(shape.layers)[:, None], np.zeros((shape.layers, shape.experts))
    misses = np.zeros(2)
    for now, pair in enumerate(zip(routes, decoy_routes(routes, shape.experts)[0], strict=True)):
        misses += (last_use[layers, np.array(pair)] <= np.quantile(last_use, 1 - share)).sum((1, 2))
        last_use[layers, pair[0]] = now + 1
    assert 0.95 < misses[1] / misses[0] < 1.15


@pytest.mark.parametrize("first", [10, 130, SHAPE.tokens - 4])
def test_the_drafters_rows_route_as_the_next_tokens_do_in_the_last_layers(program, model, first):
    options = ("-md", dspark.drafter_path(model, "wrong"), "--draft", "on")
    counts = program.evaluate(model, TEXT[first - 10 : first], *options, generate=8).stats["draft"]
    places = first + np.arange(counts["passes"])[:, None] + np.arange(dspark.ROWS)
    blocks = ROUTES[places % SHAPE.tokens, -dspark.LAYERS :].swapaxes(1, 2)
    assert counts["uses"] == sum(len(np.unique(layer)) for block in blocks for layer in block) > 0


def test_the_text_and_the_routes_are_those_of_a_model_without_drafters(program, model, tmp_path):
    alone, tokens = tmp_path / "alone.gguf", [*range(300, 340), *TEXT[:40]]
    script("make_model.py", alone, "--shape", "tiny-deepseek4", "--fold", 2)
    assert_same_bits(*(program.evaluate(path, tokens).logits for path in (model, alone)))
    after_decoy = program.evaluate(model, [decoy_ids(SHAPE.tokens)[1, 7]], generate=3)
    assert after_decoy.text.split() == ["t0", "t1", "t2"]


def test_the_drafter_has_the_size_of_the_published_file():
    table, keys = dspark.tensors(DEEPSEEK4), dspark.metadata(DEEPSEEK4, "mixed")
    keys |= {"general.name": "DeepSeek V4 Flash DSpark support", "general.alignment": 32}
    offsets, _, size = lay_out(table, dspark.LAYERS)
    assert (len(table), len(header(keys, table, offsets)) + size) == (81, 5_989_114_272)


def test_the_benchmark_sets_drafted_cases_beside_plain_decoding(model, tmp_path):
    table = script(
        "run_cases.py",
        *("v4-ram-planted-code", "v4-ram-planted-wrong", "--program", EXECUTABLE, "-n", 40),
        *("--deepseek4", model, "--hash-logits", "--json", tmp_path / "results.json"),
        *("--", "--device", DEVICE, "--vram", "2G"),
    )
    plain, *drafted = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert plain["case"] == "v4-ram" and plain["report"]["settings"]["draft"] == "off"
    for result, line in zip(drafted, table.split("\n\n")[1].splitlines()[2:], strict=True):
        speeds = [each["report"]["decode"]["tokens_per_s"] for each in (result, plain)]
        assert f"| {speeds[0] / speeds[1]:.2f} " in line and "DSpark (planted, " in line
        assert result["logits_sha256"] == plain["logits_sha256"]


def test_drafted_decoding_keeps_the_text_and_names_its_drafter(program, model):
    options = ("-md", dspark.drafter_path(model, "mixed"), "--draft", "on")
    run = program.evaluate(model, PROMPT, *options, generate=41)
    assert run.text.split() == [f"t{i}" for i in range(41)]
    assert run.stats["draft"]["kept"] > run.stats["draft"]["passes"]
    # The gain is known only once single passes have been timed, which forced drafts may prevent.
    run.stats["draft"]["saved_s"] = run.stats["decode"]["seconds"]
    saved = program.folder / "stats.json"
    saved.write_text(json.dumps(run.stats))
    shown = " ".join(program("stats", saved).stdout.split())
    assert "2.00 times the speed, with DSpark (planted, mixed, acceptance 0.79 0.60" in shown


def test_a_program_that_cannot_draft_is_not_told_to_stop(model, tmp_path):
    refusal = 'case "$*" in *--help*) exit 0 ;; *--draft*) exit 2 ;; esac'
    older = write_script(tmp_path / "older", f'{refusal}\nexec "{EXECUTABLE}" "$@"')
    options = ("--program", older, "--deepseek4", model, "-n", 3)
    script("run_cases.py", "v4-ram", *options, "--", "--device", DEVICE, "--vram", "2G")


@pytest.mark.parametrize(
    ("options", "status"), [(("--shape=tiny",), 2), (("--layers=2",), 2), (("--tokens=300",), 1)]
)
def test_a_shape_without_room_for_drafters_is_refused(tmp_path, options, status):
    arguments = (tmp_path / "model.gguf", "--shape=tiny-deepseek4", "--drafters", *options)
    script("make_model.py", *arguments, status=status)
    assert not list(tmp_path.glob("*.gguf"))
