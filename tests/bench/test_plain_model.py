"""The model that needs no numpy has the properties of make_model.py's."""

from dataclasses import replace

import numpy as np
import pytest
from planted.plain import file_pieces, layer_routes
from planted.routing import read_trace, synthetic_routes
from planted.shapes import DEEPSEEK4, FIRST_TOKEN, TINY, TINY_DEEPSEEK4
from test_benchmark import lru_hits

TOKENS = 40


def routes_of(shape):
    return np.array([layer_routes(shape, layer) for layer in range(shape.layers)]).swapaxes(0, 1)


@pytest.fixture(scope="module", params=[TINY, TINY_DEEPSEEK4], ids=lambda s: s.architecture)
def planted(request, tmp_path_factory):
    shape, path = replace(request.param, tokens=TOKENS), tmp_path_factory.mktemp("plain") / "m.gguf"
    with path.open("wb") as file:
        file.writelines(file_pieces(shape, fold=2))
    yield shape, path
    path.unlink()


def test_decoding_prints_the_planted_text_and_takes_the_planted_routes(program, planted):
    shape, path = planted
    trace = program.folder / "run.trace"
    done = program.evaluate(path, [500], "--trace-out", trace, generate=TOKENS + 2)
    assert done.text.split() == [f"t{i % TOKENS}" for i in range(TOKENS + 2)]
    taken = read_trace(trace, shape, shape.layers)[1 : TOKENS + 1]
    assert np.array_equal(np.sort(taken), np.sort(routes_of(shape)))


def test_a_prompt_spreads_over_the_experts(program, planted):
    shape, path = planted
    trace, prompt = program.folder / "run.trace", range(FIRST_TOKEN - 64, FIRST_TOKEN)
    program.evaluate(path, prompt, "--trace-out", trace)
    for layer in read_trace(trace, shape, shape.layers).swapaxes(0, 1):
        assert len(np.unique(layer)) > 0.85 * shape.experts


def test_its_routing_is_as_easy_to_cache_as_make_models():
    shape = replace(DEEPSEEK4, layers=20)  # each layer draws its own popularity
    plain, other = routes_of(shape), synthetic_routes(shape, shape.tokens)
    for share in (0.10, 0.17, 0.30):
        slots = round(share * shape.layers * shape.experts)
        assert abs(lru_hits(plain, slots) - lru_hits(other, slots)) < 0.02 * plain.size
