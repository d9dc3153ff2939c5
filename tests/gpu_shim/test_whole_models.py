"""The program runs whole models on the GPU kernels, through the shim."""

import numpy as np
import pytest
from support import program as runner
from support.deepseek4_model import TWO_BIT, Shape, write_v4_model
from support.measure import assert_same_bits, relative_error, row_errors

MODULES = runner.BUILD / "tests" / "gpu_shim"
PROMPT = np.random.default_rng(2).integers(0, 256, 21).tolist()

pytestmark = pytest.mark.skipif(
    not (MODULES / "libds4pager-hip.so").exists(), reason="this build has no shim"
)


@pytest.fixture(scope="module", params=["qwen3moe", "deepseek4"])
def model(request, tmp_path_factory, small_model):
    if request.param == "qwen3moe":
        return small_model
    path = tmp_path_factory.mktemp("shim") / "v4.gguf"
    return write_v4_model(path, Shape(ratios=(0, 4), window=8, index_top_k=3), TWO_BIT)


@pytest.fixture
def evaluate(program, model, monkeypatch):
    """Runs on the shim with waves of the given size, or with None on the CPU backend."""

    def on(wave, prompt, *options, generate=0):
        monkeypatch.setattr(runner, "DEVICE", "hip:0" if wave else "cpu")
        env = {"DS4P_MODULE_PATH": str(MODULES), "DS4P_SHIM_WAVE": str(wave)}
        env["DS4P_KERNEL_CHECK"] = "off"
        return program.evaluate(model, prompt, "-c", 64, *options, generate=generate, env=env)

    return on


def test_unrounded_logits_match_the_cpu_backend(evaluate):
    shim = evaluate(32, PROMPT, "--no-rounding", generate=3)
    cpu = evaluate(None, shim.tokens, "--no-rounding")
    assert relative_error(shim.logits, cpu.logits) < 1e-4


@pytest.mark.parametrize("length", [5, len(PROMPT)], ids=["decode", "matrix"])
def test_waves_budgets_and_chunks_change_no_bit(evaluate, length):
    prompt = PROMPT[:length]
    roomy = evaluate(32, prompt, generate=4)
    tight = evaluate(64, prompt, "--vram-slots", 8, "--ram-slots", 8, "-b", length // 2, generate=4)
    assert_same_bits(tight.logits, roomy.logits)
    exact = evaluate(None, roomy.tokens, "--no-rounding")
    assert np.median(row_errors(roomy.logits, exact.logits)) < 0.1


def test_a_token_takes_few_launches_and_has_the_bits_of_a_pass(evaluate, model):
    """With every expert in VRAM, the first token sends each layer's table of their addresses."""
    alone = evaluate(32, PROMPT[:1], "--wait-fill", "--draft", "off", generate=20)
    tokens, layers = alone.stats["decode"]["tokens"], alone.stats["model"]["layers"]
    if model.name == "v4.gguf":
        each, indexed = 9 * layers + 5, tokens - 14  # a fourth row is finished at position 15
    else:
        each, indexed = 8 * layers + 3, 0
    assert alone.stats["decode"]["launches"] == tokens * each + indexed
    assert alone.stats["prefill"]["launches"] >= each + layers

    # Several rows wait for the host to answer their routes, or are placed.
    for options in (("--vram-slots", 8), ("--wait-fill",)):
        together = evaluate(32, alone.tokens[:8], *options)
        assert_same_bits(together.logits[:8], alone.logits[:8])
    if model.name == "v4.gguf":
        # Two gates and a merge are apart. So, this once, are table, route and shared expert.
        assert together.stats["prefill"]["launches"] == each + (3 + 3) * layers
