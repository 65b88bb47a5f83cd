"""Estimates a train job's GPU memory at submit, and warns if the job cannot fit."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.sources.configs import base_config
from gpudeck.backends.train.declared_options import DeclaredOptions
from gpudeck.backends.train.memory_estimate import ModelSize, RunSize, estimate, ways_to_fit
from gpudeck.backends.train.settings import ACCUMULATION, TRAIN_BATCH
from gpudeck.backends.train.signatures import trainer_arguments
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text
from gpudeck.common.units import format_size

_GRPO_PROMPT = 512  # the tokens assumed for a prompt that has no limit
_CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")  # by transformers' version


def estimated_memory(
    options: DeclaredOptions, given: Mapping[str, Any], context: CheckContext
) -> int | None:
    """Return the estimate for one GPU, or None if the model's size cannot be known yet."""
    sizes = _sizes(options, given, context)
    return sizes and estimate(*sizes)


def warn_unless_it_fits(
    options: DeclaredOptions, given: Mapping[str, Any], context: CheckContext, memory: int
) -> None:
    """Warn if the estimate is above `memory`, and name the options that would make it fit."""
    if not (sizes := _sizes(options, given, context)) or (needed := estimate(*sizes)) <= memory:
        return
    model, run = sizes
    ways = ways_to_fit(model, run, memory)
    fix = f"It should fit with {', or with '.join(ways)}."
    context.warn(
        f"Training needs an estimated {format_size(needed)} on each GPU, and has "
        f"{format_size(memory)}. {fix if ways else 'Use larger GPUs, or more of them with --fsdp.'}"
    )


def _sizes(
    options: DeclaredOptions, given: Mapping[str, Any], context: CheckContext
) -> tuple[ModelSize, RunSize] | None:
    config = base_config(options.model_name, context)
    if not config or not (model := ModelSize.of(config)):
        return None
    known = trainer_arguments(context.python, options.method) or {}
    values = {name: argument.default for name, argument in known.items()} | dict(given)

    def whole(key: str, usual: int) -> int:
        return value if isinstance(value := values.get(key), int) and value > 0 else usual

    length, batch = whole("max_length", model.context or 1024), whole(TRAIN_BATCH, 8)
    is_grpo = options.method == "grpo"
    if is_grpo:
        length = whole("max_prompt_length", _GRPO_PROMPT) + whole("max_completion_length", 256)
    compares = options.method in ("dpo", "kto") or (is_grpo and bool(values.get("beta")))
    is_half = options.dtype not in (None, "float32") or (options.adapts and not options.dtype)
    optimizer = str(values.get("optim") or "adamw")
    state = 0.5 if "8bit" in optimizer else 2
    return model, RunSize(
        options.method,
        options.weights,
        batch,
        min(length, model.context or length),
        rank=options.rank,
        bytes_each=2 if is_half else 4,
        optimizer_bytes=0 if optimizer.startswith(("sgd", "adafactor", "paged")) else state,
        checkpoints_activations=all(values.get(name) is not False for name in _CHECKPOINTING),
        has_reference=compares and not (options.adapts or values.get("precompute_ref_log_probs")),
        gpus=max(1, context.gpus),
        sharding=3 if values.get("fsdp") else _zero_stage(values.get("deepspeed"), context),
        generated=batch * whole(ACCUMULATION, 1) if is_grpo and not values.get("use_vllm") else 0,
    )


def _zero_stage(config: object, context: CheckContext) -> int:
    with suppress(UserError, ValueError, KeyError, TypeError):
        if isinstance(config, str) and os.path.isfile(context.path(config)):
            config = json.loads(read_text(context.path(config)))
        if isinstance(config, dict):
            return int(config["zero_optimization"]["stage"])
    return 0
