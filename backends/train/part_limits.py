"""Honours `max_prompt_length` and `max_completion_length`, which recipes set and TRL has dropped.

As in the TRL that they were written for, a prompt keeps its end and an answer its start. A task's
config inherits the fields, and its trainer the methods.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from gpudeck.backends.train.reporting import say
from gpudeck.common.units import plural

_ANSWERS = ("chosen_ids", "rejected_ids", "completion_ids", "KL_completion_ids")


@dataclass
class PromptLimit:
    """Adds the limit on a prompt's tokens to a TRL config."""

    max_prompt_length: int | None = None


@dataclass
class PartLimits(PromptLimit):
    """Adds the limits on a prompt's and an answer's tokens to a TRL config."""

    max_completion_length: int | None = None


class CutsParts:
    """Makes a DPOTrainer or KTOTrainer keep to its `PartLimits`."""

    def _prepare_dataset(self, table: Any, tokenizer: Any, args: Any, name: str) -> Any:
        prepare = super()._prepare_dataset  # type: ignore[misc]
        if not (args.max_prompt_length or args.max_completion_length):
            return prepare(table, tokenizer, args, name)
        unlimited = copy.copy(args)
        if (args.max_prompt_length or float("inf")) < (args.max_length or 0):
            unlimited.max_length = None  # or TRL would drop the long prompts before they are cut
        return cut_parts(prepare(table, tokenizer, unlimited, name), args, name)


def cut_parts(table: Any, limits: PartLimits, name: str) -> Any:
    """Return a tokenised table within the limits, and say how many of its rows were cut."""
    prompt, answer = limits.max_prompt_length, limits.max_completion_length

    def cut(row: dict[str, Any]) -> dict[str, Any]:
        kept = {key: row[key][:answer] for key in _ANSWERS if key in row}
        kept["prompt_ids"] = row["prompt_ids"][-(prompt or 0) :]
        own = (key for key in kept if not key.startswith("KL_"))
        return {**kept, "was_cut": any(len(kept[key]) < len(row[key]) for key in own)}

    table = table.map(cut)
    if count := sum(table["was_cut"]):
        say(f"max_prompt_length or max_completion_length cut {plural(count, f'{name} example')}.")
    return table.remove_columns("was_cut")


class CutsPrompts:
    """Makes a GRPOTrainer keep to its `PromptLimit`."""

    args: Any

    def _tokenize_prompts(self, *args: Any, **kwargs: Any) -> Any:
        prompts, *rest = super()._tokenize_prompts(*args, **kwargs)  # type: ignore[misc]
        return [ids[-(self.args.max_prompt_length or 0) :] for ids in prompts], *rest
