"""What every trained drafter is put through. `drafter` is None for a head in the model's file."""

import json

import numpy as np

from support import program as runner
from support.measure import assert_same_bits

BUDGETS = [
    (),
    ("--vram-slots", 16, "--ram-slots", 24, "--cpu-experts", "off"),
    ("--vram-slots", 16, "--cpu-experts", "on", "-b", 8),
]


def proposals(program, model, drafter, tokens, prompt, **options):
    """What is drafted to follow each of tokens[prompt:], as tests/runtime/programs/draft_driver.c
    gives it."""
    script = json.dumps({"tokens": [int(token) for token in tokens], "prompt": prompt, **options})
    arguments = (model, runner.DEVICE, *([drafter] if drafter else []))
    output = runner.run_built("draft_driver", *arguments, given=script, env=program.environment)
    return [json.loads(line) for line in output.splitlines()]


def assert_drafter_changes_nothing(program, model, drafter, seed, generate=60):
    """The seed chooses the prompt, the budget and the sampling. Returns the drafted run."""
    rng = np.random.default_rng(seed)
    prompt = rng.integers(0, 200, rng.choice([1, 5, 40])).tolist()
    sampling = ("--temp", 0.6, "--top-k", 3, "--seed", seed) if seed % 2 else ()
    options = (*BUDGETS[seed % len(BUDGETS)], *sampling, "-c", max(len(prompt) + generate, 8))
    plain = program.evaluate(model, prompt, *options, "--draft", "off", generate=generate)
    named = ("-md", drafter) if drafter else ()
    drafted = program.evaluate(model, prompt, *options, *named, "--draft", "on", generate=generate)
    assert_same_bits(drafted.logits, plain.logits)
    assert drafted.text == plain.text
    assert drafted.stats["plan"]["drafter"] in ("head", "model")
    assert drafted.stats["draft"]["proposed"] > 0
    assert drafted.stats["decode"]["uses"] == plain.stats["decode"]["uses"]
    return drafted
