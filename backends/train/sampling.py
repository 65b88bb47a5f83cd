"""Has the model answer the user's sample prompts as it trains, for people to read."""

from __future__ import annotations

import math
from typing import Any

import torch
from transformers import GenerationConfig, TrainerCallback

from gpudeck.backends.data.encoder import Encoder
from gpudeck.backends.data.shapes import Example
from gpudeck.backends.protocol.events import emit
from gpudeck.backends.train.data_summary import quoted
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.preparation.tables import PreparedData
from gpudeck.backends.train.reporting import say
from gpudeck.backends.train.sample_prompts import read_prompts
from gpudeck.common.errors import UserError


def encoded_prompts(options: Options, data: PreparedData) -> list[tuple[str, list[int]]]:
    """Return each prompt's text and ids. A plain one is asked as a chat if the data is chats."""
    encoder, found = Encoder(data.tokenizer), []
    for place, example, _ in read_prompts(options.sample_prompts or ""):
        prompt = example["prompt"]
        if isinstance(prompt, str) and data.is_chat:
            prompt = [{"role": "user", "content": prompt}]
        asked: Example = {**example, "prompt": prompt}
        try:
            ids = encoder.prompt(asked)
        except ValueError as error:
            raise UserError(f"{place}: {error}.", key="sample_prompts") from None
        found.append((prompt if isinstance(prompt, str) else prompt[-1]["content"], ids))
    return found


class Sampler(TrainerCallback):  # type: ignore[misc]
    """Generates at each evaluation or, in a run with none, at its start and after each fifth."""

    def __init__(self, trainer: Any, prompts: list[tuple[str, list[int]]], tokens: int) -> None:
        self._trainer, self._prompts, self._tokens = trainer, prompts, tokens

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._answer(state.global_step)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.eval_strategy == "no" and not state.global_step:
            self._answer(0)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step, total = state.global_step, state.max_steps
        if args.eval_strategy == "no" and (step == total or step % math.ceil(total / 5) == 0):
            self._answer(step)

    def _answer(self, step: int) -> None:
        from trl.models import unwrap_model_for_generation  # speech is trained without TRL

        trainer, tokenizer = self._trainer, self._trainer.processing_class
        was_training = trainer.model.training
        trainer.model.eval()
        say(f"Answers after {step:,} steps:")
        with (
            unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator) as model,
            torch.no_grad(),
            trainer.accelerator.autocast(),
        ):
            # The likeliest tokens, so that runs can be compared and no random number is drawn.
            greedy = GenerationConfig(
                max_new_tokens=self._tokens,
                do_sample=False,
                use_cache=True,
                eos_token_id=model.generation_config.eos_token_id,
                pad_token_id=tokenizer.pad_token_id,
            )
            for number, (prompt, ids) in enumerate(self._prompts):
                if trainer.stop_requested and trainer.args.world_size == 1:
                    break  # the time is needed to save
                inputs = torch.tensor([ids], device=trainer.args.device)
                output = model.generate(
                    input_ids=inputs,
                    attention_mask=torch.ones_like(inputs),
                    generation_config=greedy,
                )
                answer = tokenizer.decode(output[0, len(ids) :], skip_special_tokens=True)
                emit(answer={"step": step, "number": number, "prompt": prompt, "text": answer})
                say(quoted(f"{prompt} ⟦{answer}⟧"))
        trainer.model.train(was_training)
