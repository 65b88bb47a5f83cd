"""Supervised fine-tuning, with an evaluation in which every token counts once."""

from __future__ import annotations

from typing import Any

import torch
from datasets import concatenate_datasets
from trl import SFTConfig, SFTTrainer

from gpudeck.backends.data.encoder import IGNORED
from gpudeck.backends.inference.language_scores import language_scores, token_sums
from gpudeck.backends.train.deepspeed_zero import forget_module_order
from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.preparation.tables import PreparedData
from gpudeck.backends.train.resumable import ResumableTrainer
from gpudeck.backends.train.text_trainers import text_parts

Config = SFTConfig


def build(setup: ModelSetup, data: PreparedData) -> ResumableTrainer:
    """Load the model, and return its trainer."""
    args = setup.args
    # The labels already hold the mask, and TRL would ask for chats to make it from.
    assistant_only, args.assistant_only_loss = args.assistant_only_loss, False
    trainer = _Trainer(**text_parts(setup, data))
    args.assistant_only_loss = assistant_only
    if data.held_out is not None and (args.world_size > 1 or args.dataloader_drop_last):
        with args.main_process_first(local=False):
            trainer.eval_dataset = _padded_to_whole_batches(trainer.eval_dataset, args)
    return trainer


class _Trainer(ResumableTrainer, SFTTrainer):  # type: ignore[misc]
    """A resumable SFTTrainer whose evaluation counts every token once.

    TRL's own scores are means of each batch's mean, so they change with the batch size.
    """

    def _prepare_dataset(
        self, table: Any, tokenizer: Any, args: Any, packing: bool, *more: Any
    ) -> Any:
        """Leave only packing and shuffling to TRL, as the rows are tokenised and cut."""
        if packing and "seq_lengths" not in table.column_names:
            return super()._prepare_dataset(table, tokenizer, args, packing, *more)
        return table.shuffle(args.seed, keep_in_memory=True) if args.shuffle_dataset else table

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        self._sums = torch.zeros(4, dtype=torch.float64, device=self.args.device)
        outcome = super().evaluation_loop(*args, metric_key_prefix=metric_key_prefix, **kwargs)
        for name, value in language_scores(self.accelerator.reduce(self._sums, "sum")).items():
            outcome.metrics[f"{metric_key_prefix}_{name}"] = value
        forget_module_order(self)
        return outcome

    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        inputs = self._prepare_inputs(inputs)
        labels = inputs.pop("labels")
        with torch.no_grad(), self.compute_loss_context_manager():
            self._sums += token_sums(model(**inputs, use_cache=False).logits, labels)
        return None, None, None


def _padded_to_whole_batches(table: Any, args: Any) -> Any:
    """Fill the table's last batch with unscored rows, so that none is repeated or lost."""
    missing = -len(table) % (args.per_device_eval_batch_size * args.world_size)
    if not missing:
        return table

    def unscored(row: dict[str, Any]) -> dict[str, Any]:
        return {"labels": [IGNORED] * len(row["input_ids"])}

    return concatenate_datasets([table, table.select([0] * missing).map(unscored)])
