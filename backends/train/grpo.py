"""Group relative policy optimisation, in which the user's functions score the model's answers."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
from trl import GRPOConfig, GRPOTrainer

from gpudeck.backends.inference.loading import load_model, load_tokenizer, model_folders
from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.preparation.tables import PreparedData
from gpudeck.backends.train.resumable import ResumableTrainer
from gpudeck.backends.train.reward_functions import load_reward
from gpudeck.backends.train.text_trainers import WeighsEvaluationBatches, text_parts

Config = GRPOConfig


def build(setup: ModelSetup, data: PreparedData) -> ResumableTrainer:
    """Load the reward functions and the model, and return their trainer."""
    options, about = setup.options, data.facts["data"]
    columns = [*about["columns"], *about["unused_columns"]]
    rewards: list[Any] = [load_reward(spec, columns) for spec in options.reward]
    if scored := data.facts.get("eval_data"):
        for spec in options.reward:
            load_reward(spec, [*scored["columns"], *scored["unused_columns"]])
    tokenizers = [None] * len(rewards)
    if options.reward_model:  # first, as TRL's recipes give their reward_weights in that order
        folders = model_folders(options.reward_model)
        rewards.insert(0, load_model(folders, options, speech=False, reward=True, new_head=False))
        tokenizers.insert(0, load_tokenizer(folders, options, speech=False))
    held_out = None if data.held_out is None else _as_given(data.held_out, columns)
    parts = text_parts(
        setup, data._replace(train=_as_given(data.train, columns), held_out=held_out)
    )
    trainer = _Trainer(**parts, reward_funcs=rewards, reward_processing_classes=tokenizers)
    trainer.prompt_limit = options.arguments().get("max_prompt_length") or 0
    resized = bool(setup.new_tokens(data.tokenizer))
    if trainer.ref_model is not None and (len(setup.folders) > 1 or resized):
        # TRL has loaded the reference from the base, without what was added to that since.
        reference = trainer.accelerator.unwrap_model(trainer.ref_model)
        setup.make_room_for(reference, data.tokenizer)
        reference.load_state_dict(parts["model"].state_dict())
    return trainer


class _Trainer(WeighsEvaluationBatches, ResumableTrainer, GRPOTrainer):  # type: ignore[misc]
    """A resumable GRPOTrainer that can keep only the end of a long prompt."""

    prompt_limit = 0

    def save_own_state(self, checkpoint: Path) -> None:
        """Also save the answers that were generated for steps still to come."""
        super().save_own_state(checkpoint)
        if self._step % (self.args.steps_per_generation * self.num_iterations):
            checkpoint.mkdir(parents=True, exist_ok=True)
            torch.save((self._step, self._buffered_inputs), self._answers_file(checkpoint))

    def restore_own_state(self, checkpoint: Path) -> None:
        super().restore_own_state(checkpoint)
        if (path := self._answers_file(checkpoint)).is_file():  # or else TRL generates new ones
            self._step, self._buffered_inputs = torch.load(path, map_location=self.args.device)

    def _answers_file(self, checkpoint: Path) -> Path:
        """Return the file of this process's answers, which fit only batches of the same size."""
        args = self.args
        shape = f"{args.world_size}x{args.steps_per_generation}x{args.per_device_train_batch_size}"
        return checkpoint / f"answers-{shape}-{args.process_index}.pt"

    def _tokenize_prompts(self, *args: Any, **kwargs: Any) -> Any:
        prompts, *rest = super()._tokenize_prompts(*args, **kwargs)
        return [ids[-self.prompt_limit :] for ids in prompts], *rest


def _as_given(table: Any, columns: list[str]) -> Any:
    """Return the table with each row's own values, and None for a column that a row lacks."""
    names = dict.fromkeys(["prompt", *columns])

    def decode(batch: dict[str, list[str]]) -> dict[str, list[Any]]:
        rows = list(map(json.loads, batch["values"]))
        return {name: [row.get(name) for row in rows] for name in names}

    return table.select_columns("values").with_transform(decode)
