"""Scores an export's predictions against its source's, with a limit for each precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpudeck.backends.weights.tensors import Array

TOP = 32  # the likeliest tokens of each position that are compared
_QUARTILES_APART = 1.349  # standard deviations, in a normal distribution

# The most `logit_error` that each precision explains: about twice the worst seen on three small
# pretrained models, which suffer more from rounding than large ones. Unrelated answers score 2.
LIMITS = {
    **dict.fromkeys(("float32", "float64"), 0.001),
    **dict.fromkeys(("float16", "f16", "f32"), 0.02),  # llama.cpp's GELU is a float16 table
    **dict.fromkeys(("bfloat16", "bf16"), 0.1),
    **dict.fromkeys(("fp8", "bnb8"), 0.5),  # these round the activations as well
    "8": 0.3,
    "6": 0.45,
    "5": 0.6,
    "4": 1.0,
    "3": 1.3,
    "2": 1.6,
}


class Prediction(NamedTuple):
    """What a runtime expects at one position: its likeliest tokens, best first."""

    ids: Array
    scores: Array  # logits or log-probabilities


def top_predictions(logits: Array) -> list[Prediction]:
    """Return the `TOP` likeliest tokens at each position."""
    order = np.argsort(-logits, axis=-1, kind="stable")[:, :TOP]
    return [Prediction(ids, row[ids]) for ids, row in zip(order, logits, strict=True)]


def limit_for(precision: str) -> float:
    """Return the `logit_error` allowed. A quantised type goes by the first digit of its name."""
    return LIMITS.get(precision) or LIMITS[next(filter(str.isdigit, precision))]


def compare(source: Array, export: Sequence[Prediction]) -> dict[str, float]:
    """Score how far the export's predictions are from `source`, the logits of each position.

    `logit_error` is the distance between the two, in standard deviations of the source's logits:
    0 for the same model, and about 2 for an unrelated one. Unlike a divergence, it does not
    shrink for a model that is unsure of everything.
    """
    errors, agreed = [], []
    for logits, (ids, scores) in zip(source.astype(np.float64), export, strict=True):
        top = logits.max()
        # Each runtime's scores have an offset of their own, so the best of each is its zero.
        gaps = (scores - scores[0]) - (logits[ids] - top)
        # By quartiles, since tokens that were never trained lie far below all the rest.
        spread = np.subtract(*np.percentile(logits, [75, 25])) / _QUARTILES_APART
        errors.append(np.sqrt(np.mean(np.square(gaps))) / (spread or 1))
        agreed.append(logits[ids[0]] == top)
    return {"logit_error": float(np.mean(errors)), "top_token_agreement": float(np.mean(agreed))}
