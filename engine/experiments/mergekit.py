"""Turns a mergekit config into one merge job."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial

from gpudeck.backends.protocol.documents import Section
from gpudeck.common.scalars import resolve_scalars
from gpudeck.engine.experiments.discovery import folder_of, stem_of
from gpudeck.engine.experiments.plan import PlannedJob, default_output, digest, job_key, placed_in
from gpudeck.engine.model.draft import Draft


def merge_job(config: Section, overridden: Iterable[str]) -> PlannedJob:
    """Plan the merge that a config describes. `overridden` are the keys that `--set` changed.

    It runs where it is submitted, as mergekit does. Models are also sought beside the config.
    """
    config = resolve_scalars(config)
    name, folder = stem_of(config), folder_of(config)
    output = default_output(f"{folder}/runs", name, name)
    changes = {key: config[key] for key in config if key in overridden}
    draft = Draft(
        options={"name": name, "group": name, "output": output},
        kind="merge",
        backend={"config": f"{folder}/{os.path.basename(config.path)}", **changes},
        locate=partial(placed_in, config),
    )
    return PlannedJob(job_key(output, name), draft, digest(config))
