"""A merge from start to end: plan, perhaps learn, write the weights and then the rest."""

from __future__ import annotations

import os
import sys
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from gpudeck.backends.merge.declared_options import MergeOptions
from gpudeck.backends.merge.devices import open_device
from gpudeck.backends.merge.execute import write_weights
from gpudeck.backends.merge.fields import Context
from gpudeck.backends.merge.inputs import Input, fetch, folders_of, open_model, side_by_side
from gpudeck.backends.merge.metadata import write_companions, write_record
from gpudeck.backends.merge.recipe import Model
from gpudeck.backends.merge.request import Request, read_request
from gpudeck.backends.outputs.destination import building, require_space
from gpudeck.backends.outputs.upload import with_upload
from gpudeck.backends.protocol.stages import stage
from gpudeck.backends.weights.dtypes import main_dtype
from gpudeck.backends.weights.tensors import ConfiguredSource
from gpudeck.common.units import format_size, plural


def run_job(options: MergeOptions) -> dict[str, Any]:
    """Run the merge, and upload it if that was asked for."""
    request = read_request(options, Context((os.getcwd(),), _warn))
    inputs = [*request.names(), *options.dataset, *options.files()]
    return with_upload(options, lambda: _merge(options, request, inputs), inputs=inputs)


def _merge(options: MergeOptions, request: Request, names: list[str]) -> dict[str, Any]:
    stage("planning")
    device = open_device(options.device or "cpu")
    made: dict[str, Path] = {}  # the results of earlier stages

    @cache
    def opener(name: str) -> tuple[Path, ConfiguredSource | None]:
        return fetch(str(made.get(name, name)))

    @cache
    def opened(model: Model) -> Input:
        return open_model(model, opener)

    every = [*request.stages.values(), request]
    given = [m for each in every for m in each.recipe.models() if m.name not in request.stages]
    sources = {model: opened(model) for model in given}
    with building(options, "merge", inputs=[*names, *folders_of(sources)]) as folder:
        for name, each in [*request.stages.items(), ("", request)]:
            inputs = side_by_side([opened(model) for model in each.recipe.models()])
            plan = each.plan(inputs, _warn)
            require_space(str(options.output), plan.size)
            if options.learn:
                from gpudeck.backends.merge.adamerge.learning import learn

                request = each._replace(lambdas=learn(options, plan, list(each.model_names)))
                plan = request.plan(inputs, lambda message: None)
            made[name] = Path(mkdtemp(dir=folder.parent)) if name else folder
            stage(f"merging {name}".strip())
            write_companions(plan, made[name])
            write_weights(plan, made[name], device, options)
        stage("saving")
        write_record(options, request, plan.recipe, sources, folder)
    count = plural(len(plan.steps), "tensor")
    print(f"Wrote {count}, {format_size(plan.size)}, to {options.output}", file=sys.stderr)
    result = {
        "output": options.output,
        "method": "adamerge" if request.lambdas else plan.recipe.method.name,
        "tensors": len(plan.steps),
        "parameters": sum(info.size for info in plan.tensors),
        "dtype": main_dtype(plan.tensors).name,
        "size": plan.size,
    }
    return result | ({"merge_type": request.lambdas.kind} if request.lambdas else {})


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)
