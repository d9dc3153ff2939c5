"""After which planted tokens a drafter is right, and how sure it is."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planted.recipe import ACCEPTANCE, CONFIDENCE_AUC


class Verdicts(NamedTuple):
    """Of the draft that follows each planted token."""

    is_right: NDArray[np.bool_]
    confidence_logits: NDArray[np.float64]


def even_draws(rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    """Uniform, but evenly spread, so that a short text has the intended shares."""
    return (rng.permutation(count) + 0.5) / count


def right_drafts(
    rng: np.random.Generator, chances: tuple[float, ...], tokens: int
) -> NDArray[np.bool_]:
    """Lays the text out as passes that try every draft, and keep as many as the chances say."""
    passes = math.ceil(tokens / (1 + sum(chances)))
    kept = (even_draws(rng, passes)[:, None] < chances).sum(1)
    typical = sum(chances) / (1 + sum(chances[:-1]))
    # A pass ends at a wrong draft, or else at a token that only other passes would have drafted.
    ends, is_whole = np.cumsum(kept + 1) - 1, kept == len(chances)
    is_right = np.ones(ends[-1] + 1, bool)
    is_right[ends] = False
    is_right[ends[is_whole]] = even_draws(rng, is_whole.sum()) < typical
    return np.resize(is_right, tokens)


def calibrated_logits(rng: np.random.Generator, is_right: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Right and wrong drafts give normal evidence, as far apart as the AUC asks. Bayes's rule
    turns that into odds."""
    quantile = NormalDist().inv_cdf
    distance = math.sqrt(2) * quantile(CONFIDENCE_AUC)
    evidence = np.where(is_right, distance / 2, -distance / 2)
    for group in (is_right, ~is_right):
        evidence[group] += [quantile(draw) for draw in even_draws(rng, group.sum())]
    return math.log((is_right.sum() + 0.5) / ((~is_right).sum() + 0.5)) + distance * evidence


def verdicts(kind: str, tokens: int) -> Verdicts:
    if kind == "wrong":
        return verdicts("mixed", tokens)._replace(is_right=np.zeros(tokens, bool))
    rng = np.random.default_rng(1)
    is_right = right_drafts(rng, ACCEPTANCE[kind], tokens)
    return Verdicts(is_right, calibrated_logits(rng, is_right))
