"""Reads a config of several stages, in which a merge can use the results of others by name."""

from __future__ import annotations

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from gpudeck.backends.merge.config import parse_config
from gpudeck.backends.merge.fields import Context, Fields
from gpudeck.backends.merge.recipe import Recipe
from gpudeck.common.options import text


def parse_stages(document: Mapping[str, Any], context: Context) -> tuple[Recipe, dict[str, Recipe]]:
    """Return the last merge, and the earlier ones in an order in which they can run."""
    top, entries = Fields(document, context), {}
    for entry in top.entries("stages") if "stages" in top.values else ():
        if "name" not in entry.values:
            raise entry.error("only the final merge may lack a 'name'. Give this one a name.")
        if (name := entry.need("name", text)) in entries:
            raise entry.error(f"two stages are named '{name}'. Rename one.", "name")
        entries[name] = entry
    context = context._replace(stages=tuple(entries))
    final = parse_config(document, context)
    recipes = {name: parse_config(entry.source, context) for name, entry in entries.items()}
    uses = {name: [n for n in recipe.names() if n in recipes] for name, recipe in recipes.items()}
    used = {*final.names(), *(name for names in uses.values() for name in names)}
    for name in entries.keys() - used:
        raise entries[name].error(
            f"no later merge uses the stage '{name}'. Use it, or remove it.", "name"
        )
    try:
        return final, {name: recipes[name] for name in TopologicalSorter(uses).static_order()}
    except CycleError as error:
        name = error.args[1][0]
        raise entries[name].error(f"the stage '{name}' needs its own result.", "name") from None
