"""DeepSeek V4's roundings, to the bit, against torch's FP8 and halves and a table of E2M1.

test_deepseek4_store.c holds every other device to the CPU's bytes.
"""

import ctypes
import os
import subprocess

import numpy as np
import pytest
import torch
from support.deepseek4_reference import hadamard, round_fp4, round_fp8
from support.program import ROOT

ROTARY = 64
SOURCE = """
#include "kernels/cpu/deepseek4_rows.c"

static void round_rows(enum v4_row_format format, float *x, uint32_t count, uint32_t size) {
    float stored[V4_MAX_HEAD_SIZE];
    struct v4_rows rows = {stored, format, size, ROTARY, 1};
    for (; count > 0; count--, x += size) {
        v4_store_row(&rows, 0, x);
        v4_load_row(&rows, 0, x);
    }
}

void fp8(float *x, uint32_t count, uint32_t size) { round_rows(V4_ROWS_FP8, x, count, size); }
void fp4(float *x, uint32_t count, uint32_t size) { round_rows(V4_ROWS_FP4, x, count, size); }
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A function that gives rows as they are after being stored in a format."""
    path = tmp_path_factory.mktemp("rows") / "rows.so"
    flags = ["-O2", "-ffp-contract=off", "-D_GNU_SOURCE", f"-DROTARY={ROTARY}", f"-I{ROOT}"]
    command = [os.environ.get("CC", "cc"), *flags, "-shared", "-fPIC", "-xc", "-", "-lm"]
    subprocess.run([*command, "-o", path], input=SOURCE, text=True, check=True)
    library = ctypes.CDLL(str(path))

    def store(name, rows):
        result = rows.contiguous().clone()
        library[name](ctypes.c_void_p(result.data_ptr()), *result.shape)
        return result

    return store


def with_ties(grid):
    """The grid's values and the midpoints between them, with both signs."""
    values = torch.cat([grid, (grid[1:] + grid[:-1]) / 2])
    return torch.cat([values, -values])


def with_neighbours(values):
    return torch.cat([values, values.nextafter(values * 2), values.nextafter(values * 0)])


def in_groups(values, peak, group, size):
    """Rows in which every group starts with `peak`, and so has a known scale."""
    padding = -len(values) % ((group - 1) * size // group)
    groups = torch.cat([values, torch.zeros(padding)]).view(-1, group - 1)
    return torch.cat([torch.full((len(groups), 1), peak), groups], dim=1).view(-1, size)


def assert_fp8_matches(stored, plain, rotary=None):
    rows = torch.cat([plain, torch.ones(len(plain), ROTARY) if rotary is None else rotary], dim=1)
    assert torch.equal(stored("fp8", rows), round_fp8(rows, ROTARY))


@pytest.mark.parametrize("scale", [1, 2.0**-20, 2.0**40])
def test_fp8_rounds_every_code_and_tie_as_torch_does(stored, scale):
    grid = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    values = with_neighbours(with_ties(grid)).clamp(-448, 448)
    assert_fp8_matches(stored, in_groups(values, 448.0, 64, 448) * scale)


def test_fp8_scales_change_just_past_the_limit_and_have_a_floor(stored):
    limits = 448 * torch.exp2(torch.arange(-40.0, 40.0))
    peaks = with_neighbours(torch.cat([limits, torch.tensor([0, 1e-4, 1e-40])]))
    # Only values that are subnormal after scaling show which scale was used.
    ramp = torch.cat([torch.ones(1), torch.logspace(-7, -3, 63)])
    assert_fp8_matches(stored, peaks[:, None] * ramp)


def test_fp8_rounds_random_rows_as_torch_does(stored):
    rng = np.random.default_rng(0)
    rows = torch.tensor(rng.standard_normal((500, 448)) * rng.lognormal(0, 3, (500, 448))).float()
    assert_fp8_matches(stored, rows)


def test_the_rotary_part_rounds_as_halves_do(stored):
    grid = torch.arange(0x7C00, dtype=torch.int16).view(torch.float16).float()
    rotary = in_groups(with_neighbours(with_ties(grid)), 0.0, ROTARY, ROTARY)
    assert_fp8_matches(stored, torch.ones(len(rotary), 64), rotary)


def test_the_rotary_part_stays_finite(stored):
    assert stored("fp8", torch.full((1, 128), -1e6))[0, -1] == -65504


def transformed_fp4(stored, rows):
    """FP4 of `rows` themselves: over 64 short values the transform is exact, and undoes itself."""
    return stored("fp4", hadamard(rows))


def test_fp4_ties_go_to_the_even_code(stored):
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
    rounded = transformed_fp4(stored, in_groups(torch.cat([ties, -ties]), 6.0, 32, 64))
    assert rounded[0, 1:15].tolist() == [0, 1, 1, 2, 2, 4, 4, 0, -1, -1, -2, -2, -4, -4]


@pytest.mark.parametrize("peak", [6, 6 + 2.0**-10, 12, 12 + 2.0**-10])
@pytest.mark.parametrize("scale", [1, 2.0**-126, 2.0**-130, 2.0**60])
def test_fp4_rounds_every_code_at_every_scale(stored, peak, scale):
    values = with_ties(torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]))
    values = torch.cat([values, values + 2.0**-10, values - 2.0**-10]).clamp(-6, 6)
    rows = in_groups(values, float(peak), 32, 64) * scale
    assert torch.equal(transformed_fp4(stored, rows), round_fp4(rows))


@pytest.mark.parametrize("size", [64, 128])
def test_fp4_follows_the_hadamard_transform(stored, size):
    whole_numbers = np.random.default_rng(0).integers(-50, 50, (500, size))
    rows = torch.cat([torch.eye(size), torch.tensor(whole_numbers).float()])
    assert torch.equal(stored("fp4", rows), round_fp4(hadamard(rows)))
