"""Chooses the pooling and prompts of a merge of sentence-transformers models."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from gpudeck.backends.merge.fields import Warn
from gpudeck.backends.merge.inputs import Input
from gpudeck.backends.merge.recipe import Model, Recipe
from gpudeck.backends.weights.sentence_modules import describe_modules, modules_home, read_prompts
from gpudeck.common.errors import UserError


def choose_modules(recipe: Recipe, inputs: Mapping[Model, Input], warn: Warn) -> Path | None:
    """Return the folder whose modules the result gets, or None if no model has any."""
    models = [recipe.config_source or recipe.primary, *inputs]
    homes = {model: home for model in models if (home := modules_home(inputs[model].folders))}
    if not homes:
        return None
    (owner, home), *others = homes.items()
    how = "give --config-source MODEL"
    for model, other in others if owner != recipe.config_source else ():
        ours, theirs = (", ".join(describe_modules(each)) for each in (home, other))
        if ours != theirs:
            raise UserError(
                f"{owner} and {model} make their embeddings in different ways (modules.json): "
                f"{ours}; and {theirs}. To merge them anyway with the modules of one, {how}."
            )
        if read_prompts(home) != read_prompts(other):
            warn(
                f"{owner} and {model} have other prompts. "
                f"The result has those of {owner}; to choose, {how}."
            )
    learned = {name for name in inputs[owner].tensors if "/" in name}
    if others and learned != {name for name in inputs[recipe.primary].tensors if "/" in name}:
        raise UserError(
            f"The modules of {owner} have weights that {recipe.primary} lacks, so those cannot be "
            "merged. Choose a base that has the same modules, or a method that needs no base."
        )
    return home
