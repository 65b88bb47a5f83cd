"""Applies the smaller batches with which a run goes on after CUDA ran out of memory."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

from gpudeck.backends.train.settings import ACCUMULATION, EVAL_BATCH

_USUAL_GENERATIONS = _USUAL_BATCH = 8  # TRL's


def with_batches(given: Mapping[str, Any], batches: Mapping[str, int], task: str) -> dict[str, Any]:
    """Return the Trainer's arguments with these batches. GRPO keeps its groups of answers whole."""
    arguments = {**given, **batches}
    if task != "grpo":
        return arguments
    if batches and given.get("steps_per_generation"):
        before = given.get(ACCUMULATION, 1)
        arguments["steps_per_generation"] = (
            given["steps_per_generation"] * batches[ACCUMULATION] // before
        )
    if batches or EVAL_BATCH not in given:
        group = given.get("num_generations_eval") or given.get(
            "num_generations", _USUAL_GENERATIONS
        )
        least = group // math.gcd(group, int(os.environ.get("WORLD_SIZE", 1)))
        arguments[EVAL_BATCH] = max(1, arguments.get(EVAL_BATCH, _USUAL_BATCH) // least) * least
    return arguments
