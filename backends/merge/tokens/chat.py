"""Chooses a merge's chat template, and the tokens at which its replies end."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gpudeck.backends.merge.fields import Warn
from gpudeck.backends.merge.recipe import Model, Recipe
from gpudeck.backends.merge.tokens.alignment import Alignment
from gpudeck.backends.sources.checkpoints import with_runs
from gpudeck.backends.weights.companion_files import chat_template, template_folder
from gpudeck.backends.weights.model_config import generates
from gpudeck.backends.weights.stop_tokens import special_token, stop_tokens, turn_ends
from gpudeck.backends.weights.vocabulary import find_tokens
from gpudeck.common.errors import UserError

_KEEP = "Set tokenizer_source to union, or to a model that has it."


class Chat(NamedTuple):
    """How the result chats."""

    template: Path | str | None  # a folder whose templates it gets, or the Jinja of one
    stops: list[str]  # the tokens with which its models end their replies
    eos: str | None = None  # what `eos_token` must stand for in that template


class _Habits(NamedTuple):
    """How one of the models chats."""

    folder: Path
    template: str
    ends: list[str]  # its stop tokens that the template writes
    eos: str | None


def plan_chat(recipe: Recipe, aligned: Alignment, warn: Warn) -> Chat:
    """Choose the template, and raise if the result could not end a turn in it."""
    stops, habits = [], {}
    for model, entry in aligned.inputs.items():
        folders = with_runs(entry.folders)
        own = stop_tokens(folders) if generates(entry.config) else []
        stops += own
        if entry.tokenizer and (home := template_folder(folders, entry.tokenizer)):
            template = chat_template(home) or ""
            eos = special_token(entry.tokenizer, "eos") if "eos_token" in template else None
            ends = [token for token in own if token in template or token == eos]
            ends += find_tokens(entry.tokenizer, turn_ends(template))
            habits[model] = _Habits(home, template, ends, eos)
    if recipe.chat_template not in (None, "auto"):
        ends = turn_ends(recipe.chat_template)
        if ends and not aligned.ids_of(ends):
            warn(
                f"The template ends turns with {ends[0]}, which is no token of the result, "
                f"so replies will not stop there. {_KEEP}"
            )
        return Chat(recipe.chat_template, stops)
    if not (owner := _template_owner(recipe, aligned, habits, warn)):
        return Chat(None, stops)
    return Chat(habits[owner].folder, stops, habits[owner].eos)


def _template_owner(
    recipe: Recipe, aligned: Alignment, habits: dict[Model, _Habits], warn: Warn
) -> Model | None:
    """Return the model whose template the result gets: the tokenizer's, or the most common."""
    present = aligned.ids_of([token for each in habits.values() for token in each.ends])
    mute = [m for m, each in habits.items() if each.ends and present.keys().isdisjoint(each.ends)]
    votes = Counter(each.template for each in habits.values())
    ranked = sorted(habits, key=lambda model: -votes[habits[model].template])
    if recipe.chat_template is None:
        ranked.sort(key=lambda m: (m in mute, aligned.inputs[m].tokenizer != aligned.tokenizer))
    if not ranked:
        return None
    merged = {source.model for part in recipe.slices for source in part.sources}
    merged -= {part.base for part in recipe.slices}
    if (recipe.chat_template and ranked[0] in mute) or (merged and merged <= {*mute}):
        raise UserError(
            f"{mute[0]} ends its turns with {habits[mute[0]].ends[0]}, which the result's "
            f"tokenizer lacks, so its replies would never stop. {_KEEP}"
        )
    if ranked[0] in mute:
        return None
    if len(votes) > 1 and recipe.chat_template is None:
        warn(
            f"The models have different chat templates, and the result has that of {ranked[0]}. "
            "To choose, set chat_template or tokenizer_source."
        )
    return ranked[0]
