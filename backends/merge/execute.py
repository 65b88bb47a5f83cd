"""Carries out a plan: each tensor through its method, into the output's shards."""

from __future__ import annotations

import sys
import warnings
from functools import partial
from pathlib import Path

from gpudeck.backends.merge.declared_options import MergeOptions
from gpudeck.backends.merge.devices import Device
from gpudeck.backends.merge.methods.method import Method
from gpudeck.backends.merge.operands import BETWEEN_PASSES, Operands
from gpudeck.backends.merge.plan import Plan
from gpudeck.backends.merge.step import Step
from gpudeck.backends.weights.dtypes import is_float
from gpudeck.backends.weights.sentence_modules import WEIGHTS
from gpudeck.backends.weights.stream import Reader, write_tensors
from gpudeck.backends.weights.tensors import TensorInfo
from gpudeck.backends.weights.thread_pool import NestedThreadPool, default_threads
from gpudeck.backends.weights.vocabulary import input_embedding
from gpudeck.common.errors import UserError

_IDLE_MEMORY = 50 << 20  # Python, numpy and the headers
_SLICES_PER_INPUT = 2
_TOKEN_MEMORY = 60  # while vocabularies are lined up


def write_weights(plan: Plan, folder: Path, device: Device, options: MergeOptions) -> None:
    """Merge every tensor of the plan into safetensors shards in `folder`."""

    def reader_for(inside: str, info: TensorInfo) -> Reader:
        method, step = plan.steps[inside + info.name]
        if options.debug:
            sys.stderr.write(f"{describe(method, step)}\n")
        if not is_float(info.dtype) or not info.size:
            return step.models[0].read
        try:
            kernel = method.prepare(Operands(step, device, pool, options.seed))
        except ArithmeticError as error:
            message = f"Cannot merge {info.name} with {method.name}: {error}."
            raise UserError(message, cause="diverged") from None
        return lambda start, stop: device.result(kernel((start, stop)), info.dtype)

    with NestedThreadPool(options.threads) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a NaN is reported by name instead
        limit = options.max_shard_size
        for inside, tensors in plan.tensors_by_folder().items():
            (folder / inside).mkdir(exist_ok=True)
            for name in WEIGHTS:  # those that were copied with a module's settings
                (folder / inside / name).unlink(missing_ok=True)
            read = partial(reader_for, inside)
            write_tensors(tensors, read, folder / inside, pool, limit, device.slice_size)


def memory_needed(plan: Plan, *, threads: int | None, learning: bool) -> int:
    """Estimate the bytes needed. Learning holds float32 copies, and activations on top of this."""
    inputs = max(len(step.models) + (1 if step.base else 0) for _, step in plan.steps.values())
    if learning:
        return (inputs + 1) * 4 * sum(info.size for info in plan.tensors)
    slices = (threads or default_threads()) * (inputs + 1) * _SLICES_PER_INPUT
    table = input_embedding(plan.inputs[plan.recipe.primary].infos)
    vocabularies = 1 if plan.alignment.rows is None else len(plan.inputs)
    tokens = _TOKEN_MEMORY * vocabularies * table.shape[0] if table else 0
    rescales = any(step.shared.get("rescale") for _, step in plan.steps.values())
    masks = BETWEEN_PASSES if rescales else 0
    return _IDLE_MEMORY + max(slices * Device.slice_size * 4 + masks, tokens)


def describe(method: Method, step: Step) -> str:
    """Return one line with a tensor's name, shape, dtype, method and parameters."""
    name, shape, dtype = step.output
    values = {**step.each, **{key: [value] for key, value in step.shared.items()}}
    settings = [f"{key}={','.join(f'{v:g}' for v in found)}" for key, found in values.items()]
    return " ".join([name, str(list(shape)), dtype.name, method.name, *settings])
