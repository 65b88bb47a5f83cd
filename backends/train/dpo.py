"""Direct preference optimisation."""

from __future__ import annotations

from typing import Any

from trl import DPOConfig, DPOTrainer

from gpudeck.backends.train.model_setup import Weights
from gpudeck.backends.train.resumable import Resumable
from gpudeck.backends.train.text_trainers import require_examples, text_parts

Config = DPOConfig


def build(weights: Weights, train: Any, held_out: Any) -> Resumable:
    # Left to itself, TRL would take the reference from the base of a model with adapters folded in.
    needed = not weights.options.adapts and not weights.args.precompute_ref_log_probs
    parts = text_parts(weights, train, held_out)
    trainer = _Trainer(**parts, ref_model=weights.load() if needed else None)
    require_examples(trainer)
    return trainer


class _Trainer(Resumable, DPOTrainer):  # type: ignore[misc]
    pass
