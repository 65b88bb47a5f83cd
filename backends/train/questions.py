"""Answers what can be known before a job only by importing its libraries or its user's code."""

from __future__ import annotations

from typing import Any

from gpudeck.backends.train.options import Options
from gpudeck.backends.train.reward_functions import load_reward
from gpudeck.common.options import build


def answer(question: dict[str, Any]) -> dict[str, Any]:
    """Check a `reward` function, or return the preview of the data for these `options`."""
    if "reward" in question:
        load_reward(question["reward"], question["columns"])
        return {}
    from gpudeck.backends.train.preparation.preview import preview

    return preview(build(Options, question["options"]))
