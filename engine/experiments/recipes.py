"""Plans a TRL recipe as an experiment of one train job."""

from __future__ import annotations

import os
from collections.abc import Collection
from functools import partial

from gpudeck.backends.protocol.documents import Section
from gpudeck.common.scalars import resolve_scalars
from gpudeck.engine.experiments.discovery import folder_of, stem_of
from gpudeck.engine.experiments.plan import PlannedJob, default_output, digest, job_key, placed_in
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.submission.intake import output_path


def recipe_job(recipe: Section, overridden: Collection[str]) -> PlannedJob:
    """Plan the job that a recipe describes. `overridden` are the keys that `--set` changed.

    It runs where it is submitted, as TRL does, and its paths start there.
    """
    recipe = resolve_scalars(recipe)
    name, folder = stem_of(recipe), folder_of(recipe)
    output = default_output(f"{folder}/runs", name, name)
    if recipe.get("output_dir"):  # many recipes are all called config.yaml
        output = output_path(str(recipe["output_dir"]), os.getcwd())
        name = os.path.basename(output)
    changes = {key: recipe[key] for key in overridden if key in recipe and key != "output_dir"}
    draft = Draft(
        options={"name": name, "group": name, "output": output},
        kind="train",
        backend={"config": f"{folder}/{os.path.basename(recipe.path)}", **changes},
        locate=partial(placed_in, recipe),
    )
    return PlannedJob(job_key(output, name), draft, digest(recipe))
