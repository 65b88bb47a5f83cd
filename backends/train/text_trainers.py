"""Sets up what all of TRL's trainers have in common."""

from __future__ import annotations

from typing import Any

import numpy as np
from transformers import Trainer

from gpudeck.backends.data.chat_template import PLAIN_CHAT_TEMPLATE, ChatTemplate
from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.preparation.tables import PreparedData
from gpudeck.backends.train.reporting import say


class WeighsEvaluationBatches(Trainer):  # type: ignore[misc]
    """Has a short last batch count for less, where TRL takes a mean of each batch's mean."""

    _metrics: dict[str, dict[str, list[float]]]

    def evaluation_loop(self, batches: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = super().evaluation_loop(batches, *args, **kwargs)
        full = self.args.eval_batch_size * self.args.world_size
        rows = len(batches.dataset) * getattr(self, "num_generations_eval", 1)
        sizes = [full] * (len(batches) - 1)
        sizes.append(min(full, rows - sum(sizes)))
        for name, means in self._metrics["eval"].items():
            if len(means) == len(sizes) and name != "num_tokens" and not np.isnan(means).any():
                means[:] = [float(np.average(means, weights=sizes))]
        return outcome


def text_parts(setup: ModelSetup, data: PreparedData) -> dict[str, Any]:
    """Load the model, and return the arguments that every TRL trainer takes."""
    tokenizer = data.tokenizer
    if data.is_chat and not tokenizer.chat_template:
        say("The tokenizer has no chat template, so it gets a plain 'User: … Assistant: …' one.")
        tokenizer.chat_template = PLAIN_CHAT_TEMPLATE
    if hasattr(setup.args, "max_length"):
        setup.args.max_length = data.max_length
    model = setup.load()
    new_tokens = setup.new_tokens(tokenizer)
    setup.make_room_for(model, tokenizer)
    if model.can_generate():
        end_of_turn = ChatTemplate(tokenizer).end_of_turn if data.is_chat else None
        _add_stop_tokens(model, [end_of_turn, tokenizer.eos_token_id])
    return {
        "model": model,
        "args": setup.args,
        "train_dataset": data.train,
        "eval_dataset": data.held_out,
        "processing_class": tokenizer,
        "peft_config": setup.new_adapter(model, new_tokens),
    }


def reference_model(setup: ModelSetup, data: PreparedData) -> Any:
    """Return a second copy of the starting model, or None where TRL needs none.

    Left to itself, TRL would take it from the base of a model with adapters folded in.
    """
    if setup.options.adapts or setup.args.precompute_ref_log_probs:
        return None
    model = setup.load()
    setup.make_room_for(model, data.tokenizer)
    return model


def _add_stop_tokens(model: Any, taught: list[int | None]) -> None:
    """Have generation stop at each token that the model is taught to end with."""
    stops = model.generation_config.eos_token_id
    stops = stops if isinstance(stops, list) else [stops]
    found = [token for token in dict.fromkeys([*stops, *taught]) if token is not None]
    if found != stops:
        model.generation_config.eos_token_id = found or None
