"""Every allocation, read, copy and launch of a whole run fails in its turn; see sweep.c."""

import os

import pytest
from gguf import GGMLQuantizationType as Type
from support.program import BUILD, run_built
from support.small_model import Shape, write_small_model

SIZES = {"width": 32, "heads": 1, "kv_heads": 1, "head_width": 32, "expert_width": 32}
TINY = Shape(layers=2, experts=4, expert_types=((Type.Q8_0, Type.Q8_0),), **SIZES)
# It is there to find leaks, and TSan takes long over so many new threads.
UNDER_ASAN = [] if BUILD.name == "build-thread" else [pytest.mark.sanitize]
THINNING = os.environ.get("DS4P_FAULT_THINNING", "5")  # 1 takes about a minute


@pytest.mark.parametrize("duration", [pytest.param("once", marks=UNDER_ASAN), "lasting"])
def test_each_fault_gives_a_clean_error_and_a_retry_the_same_logits(program, tmp_path, duration):
    model = write_small_model(tmp_path / "tiny.gguf", TINY)
    output = run_built("fault_sweep", model, duration, THINNING, env=program.environment)
    runs, failures = map(int, output.split())
    assert runs > 100
    assert failures > runs / 2
