"""Reads the prompts of --sample-prompts."""

from __future__ import annotations

import os

from gpudeck.backends.data.examples import LocatedExample, read_examples
from gpudeck.backends.data.files import suffix
from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError

MOST_PROMPTS = 100


def read_prompts(path: str) -> list[LocatedExample]:
    """Return the prompts of a text file, one a line, or of any data file that GRPO would take."""
    if not os.path.isfile(path := os.path.expanduser(path)):
        raise UserError(f"There is no file {path}.", key="sample_prompts", cause="missing_file")
    columns = {"prompt": "text"} if suffix(path) == ".txt" else {}
    prompts = list(read_examples(DataSource(path, task="grpo", columns=columns), MOST_PROMPTS + 1))
    if len(prompts) > MOST_PROMPTS:
        raise UserError(
            f"{path} has more than {MOST_PROMPTS} prompts. Keep a few that you will read.",
            key="sample_prompts",
        )
    return prompts
