"""Direct preference optimisation, on pairs of a better and a worse answer."""

from __future__ import annotations

from typing import Any

from trl import DPOConfig, DPOTrainer

from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.preparation.tables import PreparedData
from gpudeck.backends.train.resumable import ResumableTrainer
from gpudeck.backends.train.text_trainers import (
    WeighsEvaluationBatches,
    reference_model,
    text_parts,
)

Config = DPOConfig


def build(setup: ModelSetup, data: PreparedData) -> ResumableTrainer:
    """Load the model, and a reference model if one is needed, and return their trainer."""
    return _Trainer(**text_parts(setup, data), ref_model=reference_model(setup, data))


class _Trainer(WeighsEvaluationBatches, ResumableTrainer, DPOTrainer):  # type: ignore[misc]
    """A resumable DPOTrainer."""

    def _prepare_dataset(self, table: Any, *_: Any, **__: Any) -> Any:
        """Keep TRL from tokenising, cutting or dropping rows a second time."""
        return table
