"""Runs a train job, again with smaller batches for as long as they do not fit."""

from __future__ import annotations

import gc
import os
import sys
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from gpudeck.backends.inference.gpu_check import require_gpu
from gpudeck.backends.outputs.manifest import update_record
from gpudeck.backends.outputs.upload import with_upload
from gpudeck.backends.protocol.stages import stage
from gpudeck.backends.train import torchrun
from gpudeck.backends.train.interruptions import STOPPED_STATUS, OutOfMemory, Stopped
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.output_folder import claimed_output
from gpudeck.backends.train.settings import ACCUMULATION, EVAL_BATCH, TRAIN_BATCH, smaller_batches
from gpudeck.common.errors import UserError


def run(options: Options) -> dict[str, Any]:
    """Train the model and upload it if asked; or, under torchrun, act as one worker."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL would report every run
    if torchrun.is_worker():
        torchrun.work(lambda: _train_here(options))
    cluster = torchrun.cluster(options.processes)
    try:
        return with_upload(
            options, lambda: _train_until_it_fits(options, cluster), inputs=options.inputs()
        )
    except Stopped:
        sys.exit(STOPPED_STATUS)


def _train_until_it_fits(options: Options, cluster: torchrun.Cluster) -> dict[str, Any]:
    options.arguments(warn=lambda message: print(message, file=sys.stderr))
    leads = cluster.node == 0
    # Without torchrun's variables, DeepSpeed would look for MPI.
    alone = cluster.nodes == cluster.processes == 1 and not options.trainer.get("deepspeed")
    stage("loading")
    with claimed_output(options) if leads else nullcontext(Path(options.output or "")) as output:
        batches: dict[str, int] | None = None
        for turn in count():
            try:
                if alone:
                    return _train_here(options)
                return torchrun.launch(options, cluster, output, turn)
            except OutOfMemory as error:
                tried, evaluating = error.args
            before, batches = batches, smaller_batches(tried, evaluating)
            if not batches or batches == before or batches[TRAIN_BATCH] < options.least_batch():
                break
            print(_next_try(batches, evaluating), file=sys.stderr)
            if leads:
                update_record(output, batches=batches)
            gc.collect()  # the failed trainer is a cycle, and holds the model
        smallest = f"a batch of {tried[EVAL_BATCH if evaluating else TRAIN_BATCH]}"
        length = "--max-completion-length" if options.task == "grpo" else "--max-length"
        raise UserError(
            f"CUDA ran out of memory even with {smallest}. Lower {length}, use --lora or "
            "--qlora, or spread the model over more GPUs with --fsdp.",
            cause="cuda_oom",
        )


def _next_try(batches: dict[str, int], evaluating: bool) -> str:
    change = f"an evaluation batch of {batches[EVAL_BATCH]}"
    if not evaluating:
        change = (
            f"a batch of {batches[TRAIN_BATCH]} and {batches[ACCUMULATION]} accumulation steps, "
            f"which keeps the examples in each step the same, and {change}"
        )
    return f"CUDA ran out of memory. Trying again with {change}."


def _train_here(options: Options) -> dict[str, Any]:
    if not options.arguments().get("use_cpu"):
        require_gpu()
    result: dict[str, Any] = _worker(options.method).train(options)
    return result


@cache
def _worker(method: str) -> ModuleType:
    """Import the worker and its libraries, and spare the garbage collector from walking them."""
    gc.disable()
    try:
        import_module(f"gpudeck.backends.train.{method}")
        from gpudeck.backends.train import worker

        return worker
    finally:
        gc.freeze()
        gc.enable()
