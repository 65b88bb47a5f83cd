"""A merge from start to end: plan, perhaps learn, write the weights and then the rest."""

from __future__ import annotations

import os
import sys
from typing import Any

from gpudeck.backends.merge.declared_options import MergeOptions
from gpudeck.backends.merge.devices import open_device
from gpudeck.backends.merge.execute import write_weights
from gpudeck.backends.merge.fields import Context
from gpudeck.backends.merge.inputs import folders_of, open_inputs
from gpudeck.backends.merge.metadata import write_companions, write_record
from gpudeck.backends.merge.request import Request, read_request
from gpudeck.backends.outputs.destination import building, require_space
from gpudeck.backends.outputs.upload import with_upload
from gpudeck.backends.protocol.stages import stage
from gpudeck.backends.weights.dtypes import main_dtype
from gpudeck.common.units import format_size, plural


def run_job(options: MergeOptions) -> dict[str, Any]:
    """Run the merge, and upload it if that was asked for."""
    request = read_request(options, Context((os.getcwd(),), _warn))
    inputs = [*request.recipe.names(), *options.dataset, *options.files()]
    return with_upload(options, lambda: _merge(options, request, inputs), inputs=inputs)


def _merge(options: MergeOptions, request: Request, names: list[str]) -> dict[str, Any]:
    stage("planning")
    device = open_device(options.device or "cpu")
    inputs = open_inputs(request.recipe.models())
    plan = request.plan(inputs, _warn)
    with building(options, "merge", inputs=[*names, *folders_of(inputs)]) as folder:
        require_space(str(options.output), plan.size)
        if options.learn:
            from gpudeck.backends.merge.adamerge.learning import learn

            request = request._replace(lambdas=learn(options, plan, list(request.model_names)))
            plan = request.plan(inputs, lambda message: None)
        stage("merging")
        write_weights(plan, folder, device, options)
        stage("saving")
        write_companions(plan, folder)
        write_record(options, request, plan, folder)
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
