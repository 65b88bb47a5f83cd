"""Adds what a run under DeepSpeed's ZeRO-3 needs beyond the Trainer's own support."""

from __future__ import annotations

from typing import Any


def gather_when_saving(args: Any) -> None:
    """Have ZeRO-3 gather whole weights when the model is saved.

    Without this the Trainer only warns, and saves shards that nothing else can load.
    """
    if _is_sharded(args):
        zero = args.hf_deepspeed_config.config["zero_optimization"]
        zero["stage3_gather_16bit_weights_on_model_save"] = True


def forget_module_order(trainer: Any) -> None:
    """Make ZeRO-3 forget the order of calls that it prefetches weights by.

    An evaluation calls the head, which TRL's training loss gathers by itself. Prefetched as well,
    the head would be sharded again before its gradient arrives.
    """
    if _is_sharded(trainer.args):
        engine = trainer.model_wrapped
        coordinator = engine.optimizer.parameter_offload.get_param_coordinator()
        if not coordinator.is_invalid_trace():
            coordinator._invalidate_trace()
        engine.empty_partition_cache()


def _is_sharded(args: Any) -> bool:
    return bool(args.deepspeed and args.hf_deepspeed_config.is_zero3())
