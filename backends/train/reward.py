"""Trains a reward model, which learns to score the better answer of a pair higher."""

from __future__ import annotations

from typing import Any

import torch
from trl import RewardConfig, RewardTrainer

from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.preparation.tables import PreparedData
from gpudeck.backends.train.resumable import ResumableTrainer
from gpudeck.backends.train.text_trainers import text_parts

Config = RewardConfig


def build(setup: ModelSetup, data: PreparedData) -> ResumableTrainer:
    """Load the model with a head that gives one score, and return its trainer."""
    return _Trainer(**text_parts(setup, data))


class _Trainer(ResumableTrainer, RewardTrainer):  # type: ignore[misc]
    """A resumable RewardTrainer whose evaluation counts every pair once.

    TRL's own accuracy is a mean of each batch's mean, so a short last batch can decide the best.
    """

    def _prepare_dataset(self, table: Any, tokenizer: Any, args: Any, name: str) -> Any:
        if "prompt_ids" not in table.column_names:  # `evaluate` passes a prepared table again
            return table
        with args.main_process_first(local=False):
            return table.map(_whole_texts, batched=True, remove_columns="prompt_ids")

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        self._margins: list[Any] = []
        outcome = super().evaluation_loop(*args, metric_key_prefix=metric_key_prefix, **kwargs)
        margins = torch.cat(self._margins).float()
        self._metrics["eval"]["accuracy"] = [(margins > 0).float().mean().item()]
        self._metrics["eval"]["margin"] = [margins.mean().item()]
        return outcome

    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        with torch.no_grad(), self.compute_loss_context_manager():
            loss, outputs = self.compute_loss(model, self._prepare_inputs(inputs), True)
        chosen, rejected = outputs.logits.squeeze(-1).chunk(2)
        self._margins.append(self.accelerator.gather_for_metrics(chosen - rejected))
        return loss.detach(), None, None


def _whole_texts(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {
        name: [prompt + ids for prompt, ids in zip(batch["prompt_ids"], batch[name], strict=True)]
        for name in ("chosen_ids", "rejected_ids")
    }
