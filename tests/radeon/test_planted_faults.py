"""Each kind of mistake, planted in a real kernel, fails on the interpreter for the right reason."""

import pytest
from cards import run_suite
from interpreter import FAULT_STATUS, environment
from mutation import Mutation, build_mutant

SUITE_FAILED = 1


def in_rows(old, new):
    return Mutation("rows.hip", "rows.hip", old, new)


def in_norm(old, new):
    return Mutation("rows.hip", "norm.h", old, new)


def in_collective(old, new):
    return Mutation("rows.hip", "primitives/collective.h", old, new)


def in_wmma(old, new):
    return Mutation("deepseek4_scores.hip", "tile/wmma.h", old, new)


@pytest.fixture
def run_mutant(tmp_path):
    def run(mutation, target, suite):
        build_mutant(mutation, target, tmp_path)
        own = {"DS4P_MODULE_PATH": str(tmp_path), "DS4P_RADEON_CACHE": str(tmp_path)}
        return run_suite(suite, environment(target) | own)

    return run


def test_a_harmless_change_passes(run_mutant):
    done = run_mutant(in_rows("ROPE_WARPS = 4", "ROPE_WARPS = 2"), "gfx1100", "attention")
    assert done.returncode == 0, done.stdout


FAULTS = {
    "write past the end": (
        in_rows("if (threadIdx.x < octets) write_octet", "if (threadIdx.x <= octets) write_octet"),
        "a write of 16 bytes at offset 32 of the nearest allocation, which has 32",
    ),
    # The value is never used, so no comparison of results could see this.
    "read past the end": (
        in_norm(
            "min(index * OCTET_VALUES, cols - OCTET_VALUES)", "min(index * OCTET_VALUES, cols)"
        ),
        "out of bounds: a read of 16 bytes",
    ),
    "overrun of the LDS": (
        in_collective("values[MAX_BLOCK_THREADS / WARP]", "values[8]"),
        "of the LDS, which has 32",
    ),
    "removed barrier": (
        in_collective("= value;\n    __syncthreads();\n", "= value;\n"),
        "an LDS race",
    ),
    "shuffle from an idle lane": (
        in_rows(
            "inverse_rms(lanes_sum(squares),", "inverse_rms(lane < 9 ? lanes_sum(squares) : 0,"
        ),
        "which is idle",
    ),
    "unknown instruction": (
        in_rows(
            "add_squares(0.0f, first)", "add_squares(__builtin_amdgcn_cubeid(x[0], 1, 2), first)"
        ),
        "unknown instruction v_cubeid_f32",
    ),
}


@pytest.mark.parametrize(
    ("fault", "target"), [*((name, "gfx1100") for name in FAULTS), ("removed barrier", "gfx1201")]
)
def test_the_interpreter_stops_and_names_the_kernel(run_mutant, fault, target):
    mutation, reason = FAULTS[fault]
    done = run_mutant(mutation, target, "attention")
    assert done.returncode == FAULT_STATUS, done.stdout
    assert reason in done.stdout and "_kernel(" in done.stdout


def test_rdna4s_operand_layout_on_rdna3(run_mutant):
    mutation = in_wmma("(tile_row(0), 0),", "(tile_row(0), lane_index() / TILE * 8),")
    done = run_mutant(mutation, "gfx1100", "deepseek4_index")
    assert done.returncode == FAULT_STATUS and "a wrong tile layout" in done.stdout, done.stdout


RDNA3_SUMS, RDNA4_SUMS = "2 * c + lane_index() / TILE;", "lane_index() / TILE * 8 + c;"


@pytest.mark.parametrize(
    ("target", "own", "other"),
    [("gfx1100", RDNA3_SUMS, RDNA4_SUMS), ("gfx1201", RDNA4_SUMS, RDNA3_SUMS)],
    ids=["gfx1100", "gfx1201"],
)
def test_the_other_generations_layout_of_sums(run_mutant, target, own, other):
    done = run_mutant(in_wmma(own, other), target, "deepseek4_index")
    assert done.returncode == SUITE_FAILED and "[  FAILED  ]" in done.stdout, done.stdout


def test_attention_that_pairs_a_last_key_with_a_masked_one(run_mutant):
    """Without its care for an unpaired key, the kernel is sound only under IEEE's rounding."""
    mutation = Mutation(
        "attention.hip", "tile/halves.h", "ZERO_SWAYS_PAIR = true", "ZERO_SWAYS_PAIR = false"
    )
    done = run_mutant(mutation, "gfx1100", "attention")
    assert done.returncode == SUITE_FAILED, done.stdout
    assert "[  FAILED  ] a_token_attends_alike_in_any_company" in done.stdout
