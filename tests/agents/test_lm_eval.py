"""lm-eval scores a multiple-choice task on real weights, through the server."""

import json
import os
import sys

import numpy as np
import pytest
from isolation import PACKAGES, need_sandbox, without_network
from support.granite import granite_checkpoint
from support.serving import serving

# The first run downloads gigabytes.
pytestmark = pytest.mark.timeout(3600)

ITEMS = [
    {"text": "The capital of France is", "choices": ["Oslo", "Paris", "São Paulo"], "right": 1},
    {"text": "Water freezes at", "choices": ["0 °C.", "a hundred degrees."], "right": 0},
    {"text": "A spider has", "choices": ["two wings", "eight legs"], "right": 1},
]
# Both sides compute in float32 from the same BF16 weights, and differ only in the order of sums.
# For that, tiny models' logits may differ by 1e-4 of the largest, which here would be over 1e-3.
TOLERANCE = 5e-4


def quiz(folder):
    items = folder / "items.jsonl"
    items.write_text("".join(json.dumps(item) + "\n" for item in ITEMS))
    return {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(items)}, "cache_dir": str(folder)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": "right",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }


def run_lm_eval(folder, checkpoint):
    """Its command line would spend a minute on listing the tasks that it comes with."""
    sys.path.append(str(PACKAGES))
    os.environ["HF_DATASETS_OFFLINE"] = "1"
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    with serving(folder, checkpoint, "--no-rounding", "-c", 512) as server:
        results = simple_evaluate(
            "local-completions",
            f"model=local,base_url={server.url}/v1/completions,tokenizer={checkpoint}",
            tasks=[quiz(folder)],
            task_manager=TaskManager(include_defaults=False),
            batch_size=4,
        )
    return results["samples"]["quiz"]


def reference_scores(checkpoint):
    """Each choice's log-likelihood, and whether greedy decoding gives it."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    for item in ITEMS:
        start = len(tokenizer.encode(item["text"]))
        for choice in item["choices"]:
            tokens = torch.tensor(tokenizer.encode(f"{item['text']} {choice}"))
            with torch.no_grad():
                scores = model(tokens[None]).logits[0, start - 1 : -1].log_softmax(-1)
            chosen = scores.gather(1, tokens[start:, None])
            yield chosen.sum().item(), torch.equal(scores.argmax(1), tokens[start:])


def test_log_likelihoods_are_those_of_transformers(tmp_path):
    need_sandbox()
    checkpoint = granite_checkpoint()
    theirs, their_greedy = zip(*reference_scores(checkpoint), strict=True)
    samples = without_network(run_lm_eval, tmp_path, checkpoint)
    ours, our_greedy = zip(*(each for s in samples for each in s["filtered_resps"]), strict=True)
    error = np.abs(np.subtract(ours, theirs)).max()
    print(f"log-likelihoods of {min(theirs):.1f} to {max(theirs):.1f} differ by up to {error:.1e}")
    assert error < TOLERANCE
    assert our_greedy == their_greedy and any(their_greedy)
    assert [sample["acc"] for sample in samples] == [1] * len(ITEMS)
