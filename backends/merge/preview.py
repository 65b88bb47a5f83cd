"""Checks a merge before it is queued, and describes its plan for a dry run."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpudeck.backends.data.examples import check_source
from gpudeck.backends.merge.declared_options import MergeOptions
from gpudeck.backends.merge.execute import describe, memory_needed
from gpudeck.backends.merge.fields import Context, Warn
from gpudeck.backends.merge.inputs import folders_of, open_model, side_by_side
from gpudeck.backends.merge.plan import Plan
from gpudeck.backends.merge.request import Request, read_request
from gpudeck.backends.outputs.destination import check_output, require_space
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.sources.locating import check_model, fetch_model, is_adapter
from gpudeck.backends.weights.checkpoint import open_checkpoint, weight_files
from gpudeck.backends.weights.dtypes import main_dtype
from gpudeck.backends.weights.shards import plan_shards
from gpudeck.backends.weights.tensors import ConfiguredSource
from gpudeck.common.errors import UserError


class _HeadersUnavailable(Exception):
    """Raised where the headers cannot be read before the job runs."""


def check(options: MergeOptions, context: CheckContext) -> None:
    """Raise for whatever can be known to be wrong with a merge before it is queued."""
    for source in options.data_sources():
        check_source(context, source, "dataset")
    names: list[str] = []
    with suppress(_HeadersUnavailable):
        request = _request(options, context, context.warn)
        names = request.names()
        bases = {
            k: v
            for each in (request, *request.stages.values())
            for k, v in each.recipe.bases().items()
        }
        for name in names:
            check_model(name, context, key=_key_of(name, options), base=bases.get(name))
    check_output(options, context, "merge", inputs=[*names, *options.dataset, *options.files()])
    if names:
        for stage in request.stages.values():
            with suppress(_HeadersUnavailable):
                _plan(stage._replace(stages=request.stages), context, context.warn, thorough=False)
        with suppress(_HeadersUnavailable):
            plan = _plan(request, context, context.warn, thorough=False)
            check_output(options, context, "merge", inputs=folders_of(plan.inputs))
            if options.output and "${" not in options.output:
                require_space(context.path(options.output), plan.size)


def explain(options: MergeOptions, context: CheckContext) -> dict[str, Any]:
    """Return what a dry run prints: the recipe and, if the headers can be read, the plan."""
    facts: dict[str, Any] = {}
    try:
        request = _request(options, context, lambda message: None)
        recipe = request.recipe
        facts["method"] = recipe.method.name
        if request.lambdas or options.learn:
            facts["coefficients"] = request.lambdas.kind if request.lambdas else "to be learned"
        if base := recipe.slices[0].base:
            facts["base"] = str(base)
        if request.stages:
            facts["stages"] = {
                name: each.recipe.method.name for name, each in request.stages.items()
            }
        facts["models"] = [str(model) for model in recipe.models() if model != base]
        if recipe.slices[0].module:
            facts["modules"] = list(dict.fromkeys(part.module for part in recipe.slices))
        if recipe.slices[0].sources[0].layers:
            facts["slices"] = [
                " with ".join(f"{m} [{r.start}, {r.stop}]" for m, r, _ in part.sources if r)
                for part in recipe.slices
                if part.sources[0].layers
            ]
        plan = _plan(request, context, lambda message: None, thorough=True)
    except _HeadersUnavailable as reason:
        return {**(facts or options.params()), "plan": f"made when the job starts: {reason}"}
    memory = memory_needed(plan, threads=options.threads, learning=bool(options.learn))
    shards = plan_shards(plan.tensors_by_folder()[""], options.max_shard_size)
    return {
        **facts,
        "tensors": dict(Counter(method.name for method, _ in plan.steps.values())),
        "parameters": sum(info.size for info in plan.tensors),
        "dtype": main_dtype(plan.tensors).name,
        "tokenizer": plan.alignment.tokenizer and str(plan.alignment.tokenizer),
        "added_tokens": len(plan.alignment.added),
        "files": list(shards),
        "output_size": plan.size,
        "estimated_memory": memory,
        **({"steps": [describe(*entry) for entry in plan.steps.values()]} if options.debug else {}),
    }


def _request(options: MergeOptions, context: CheckContext, warn: Warn) -> Request:
    for name in options.files():
        if context.pending(name):
            raise _HeadersUnavailable(f"{name} comes from an earlier job")
    return read_request(options, Context((context.cwd,), warn, context.pending))


def _key_of(name: str, options: MergeOptions) -> str:
    """Return the option that names a model, for the line number in an experiment file."""
    given = [key for key, value in options.params().items() if os.path.basename(name) in str(value)]
    return given[0] if given else "config"


def _plan(request: Request, context: CheckContext, warn: Warn, *, thorough: bool) -> Plan:
    """Plan the merge. Unless `thorough`, read only what is quick: local safetensors files."""

    def opener(name: str) -> tuple[Path, ConfiguredSource | None]:
        if context.pending(name) or name in request.stages:
            raise _HeadersUnavailable(f"{name} comes from an earlier job or stage")
        folder = check_model(name, context, key="model", base=request.recipe.bases().get(name))
        if folder is None:
            from gpudeck.backends.merge.hub_headers import open_hosted

            if not thorough or not (found := open_hosted(name)):
                raise _HeadersUnavailable(f"{name} is not downloaded yet")
            return found
        if is_adapter(folder):
            return folder, None
        if not thorough and weight_files(folder)[0].suffix != ".safetensors":
            raise _HeadersUnavailable
        return folder, open_checkpoint(folder)

    def locate(name: str) -> Path:
        if folder := check_model(name, context, key="model"):
            return folder
        if thorough and not context.pending(name):
            with suppress(UserError):
                return fetch_model(name, weights=False)
        raise _HeadersUnavailable(f"{name} is not here yet")

    opened = [open_model(model, opener, locate) for model in request.recipe.models()]
    return request.plan(side_by_side(opened), warn)
