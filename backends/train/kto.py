"""Kahneman-Tversky optimisation, on answers that are each marked as good or bad."""

from __future__ import annotations

from typing import Any

from trl import KTOConfig, KTOTrainer

from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.preparation.tables import PreparedData
from gpudeck.backends.train.reporting import say
from gpudeck.backends.train.resumable import ResumableTrainer
from gpudeck.backends.train.text_trainers import (
    WeighsEvaluationBatches,
    reference_model,
    text_parts,
)

Config = KTOConfig


def build(setup: ModelSetup, data: PreparedData) -> ResumableTrainer:
    """Load the model, and a reference model if one is needed, and return their trainer."""
    return _Trainer(**text_parts(setup, data), ref_model=reference_model(setup, data))


class _Trainer(WeighsEvaluationBatches, ResumableTrainer, KTOTrainer):  # type: ignore[misc]
    """A resumable KTOTrainer."""

    def _prepare_dataset(self, table: Any, tokenizer: Any, args: Any, name: str) -> Any:
        """Give each answer a row, in the order and with the neighbour that TRL would give it."""
        if "answers" not in table.column_names:  # `evaluate` passes a prepared table again
            return table
        with args.main_process_first(local=False):
            table = table.map(_one_answer_a_row, batched=True, remove_columns=table.column_names)
            if name == "train":
                table = table.shuffle(seed=args.seed)
                good = sum(table.with_format("arrow")["label"].to_pylist())
                say(f"Of the answers to train on, {good:,} are good and {len(table) - good:,} bad.")
            if self.calculate_KL:
                size = args.per_device_train_batch_size
                table = table.map(_with_mismatched_answers, batched=True, batch_size=size)
        return table


def _one_answer_a_row(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
    rows = list(zip(batch["prompt_ids"], batch["answers"], batch["label"], strict=True))
    flat = [
        (prompt, answers[place], labels[place])
        for place in (0, 1)
        for prompt, answers, labels in rows
        if place < len(answers)
    ]
    columns = map(list, zip(*flat, strict=True))
    return dict(zip(("prompt_ids", "completion_ids", "label"), columns, strict=True))


def _with_mismatched_answers(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Pair each prompt with its neighbour's answer, from which KTO estimates the divergence."""
    answers = batch["completion_ids"]
    return {"KL_completion_ids": answers[-1:] + answers[:-1]}
