"""Comparisons of logits."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray


def row_errors(actual: ArrayLike, expected: ArrayLike) -> NDArray[np.float64]:
    """Each row's largest difference over its largest expected magnitude; NaN if not finite."""
    ours, theirs = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert ours.shape == theirs.shape and ours.size > 0, f"{ours.shape} against {theirs.shape}"
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.abs(ours - theirs).max(-1) / np.abs(theirs).max(-1)
    return np.where(np.isfinite(errors), errors, math.nan)


def relative_error(actual: ArrayLike, expected: ArrayLike) -> float:
    """The worst row's error. A NaN in either input gives NaN, which passes no bound either way."""
    return float(row_errors(actual, expected).max())


def assert_same_bits(actual: NDArray[np.float32], expected: NDArray[np.float32]) -> None:
    assert actual.shape == expected.shape and actual.size > 0
    assert np.isfinite(expected).all()
    rows = np.flatnonzero((actual.view(np.uint32) != expected.view(np.uint32)).any(-1))
    assert rows.size == 0, f"rows {rows} differ, by up to {relative_error(actual, expected):.1e}"
