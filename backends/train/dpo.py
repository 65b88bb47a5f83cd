"""Direct preference optimisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trl import DPOConfig, DPOTrainer

from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.part_limits import CutsParts, PartLimits
from gpudeck.backends.train.resumable import ResumableTrainer
from gpudeck.backends.train.text_trainers import require_examples, text_parts


@dataclass
class Config(PartLimits, DPOConfig):  # type: ignore[misc]
    """Holds TRL's arguments, and the limits on length that it has dropped."""


def build(setup: ModelSetup, train: Any, held_out: Any) -> ResumableTrainer:
    """Load the model, and a reference model if one is needed, and return their trainer."""
    # Left to itself, TRL would take the reference from the base of a model with adapters folded in.
    needed = not setup.options.adapts and not setup.args.precompute_ref_log_probs
    parts = text_parts(setup, train, held_out)
    trainer = _Trainer(**parts, ref_model=setup.load() if needed else None)
    require_examples(trainer)
    return trainer


class _Trainer(CutsParts, ResumableTrainer, DPOTrainer):  # type: ignore[misc]
    """A resumable DPOTrainer."""
