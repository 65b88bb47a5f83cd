"""Speech recognition with Whisper, judged by word error rate."""

from __future__ import annotations

from typing import Any

import numpy as np
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

from gpudeck.backends.data.encoder import IGNORED
from gpudeck.backends.inference import speech
from gpudeck.backends.inference.whole_weights import loading
from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.preparation.tables import PreparedData
from gpudeck.backends.train.resumable import ResumableTrainer
from gpudeck.common.errors import UserError

Config = Seq2SeqTrainingArguments


def build(setup: ModelSetup, data: PreparedData) -> ResumableTrainer:
    """Load Whisper, and return a trainer that evaluates by word error rate."""
    options, model = setup.options, setup.load()
    processor, held_out = data.tokenizer, data.held_out
    if named := setup.args.generation_config:
        # The Trainer would put it in place of the model's, and lose the language.
        with loading(f"the generation config {named}"):
            changes = Seq2SeqTrainer.load_generation_config(named).to_diff_dict()
        for key in changes.keys() - {"transformers_version", "_from_model_config"}:
            setattr(model.generation_config, key, changes[key])
        setup.args.generation_config = None
    if not (code := speech.set_language(model, processor, options.language)):
        raise UserError("Say which language is spoken, like --language en.", key="language")
    normalize = speech.normalizer(options, processor, code)
    batcher = speech.SpeechBatcher(processor, model.config.max_target_positions, model.dtype)
    if adapter := setup.new_adapter(model):
        from peft import get_peft_model

        model = get_peft_model(model, adapter)

    def score(outcome: Any) -> dict[str, float]:
        padding = processor.tokenizer.pad_token_id
        ids = np.where(outcome.predictions == IGNORED, padding, outcome.predictions)
        heard = processor.batch_decode(ids[: len(held_out)], skip_special_tokens=True)
        said = list(held_out["text"])[: len(heard)]
        return {"wer": speech.word_error_rate(said, heard, normalize)}

    return _Trainer(
        model=model,
        args=setup.args,
        train_dataset=data.train,
        eval_dataset=held_out,
        data_collator=batcher,
        processing_class=processor,
        compute_metrics=score,
    )


class _Trainer(ResumableTrainer, Seq2SeqTrainer):  # type: ignore[misc]
    """A resumable Seq2SeqTrainer that also generates in mixed precision."""

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        # An adapter's `generate` bypasses the forward that accelerate wraps in mixed precision.
        with self.accelerator.autocast():
            return super().prediction_step(*args, **kwargs)
