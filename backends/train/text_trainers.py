"""Sets up what SFT and DPO, the two trainers for text, have in common."""

from __future__ import annotations

from typing import Any

from gpudeck.backends.data.tokens import PLAIN_CHAT_TEMPLATE, is_chat
from gpudeck.backends.inference.loading import context_length, load_tokenizer
from gpudeck.backends.train.added_tokens import add_tied_tokens
from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.reporting import say
from gpudeck.common.errors import UserError


def text_parts(setup: ModelSetup, train: Any, held_out: Any) -> dict[str, Any]:
    """Load the model and its tokenizer, and return the arguments that both TRL trainers take."""
    args, model = setup.args, setup.load()
    tokenizer = load_tokenizer(setup.folders, setup.options, speech=False)
    chat = any(is_chat(table[0]) for table in (train, held_out) if table is not None)
    if chat and not tokenizer.chat_template and not getattr(args, "chat_template_path", None):
        say("The tokenizer has no chat template, so it gets a plain 'User: … Assistant: …' one.")
        tokenizer.chat_template = PLAIN_CHAT_TEMPLATE
    if args.max_length:
        args.max_length = context_length(model, args.max_length)
    return {
        "model": model,
        "args": args,
        "train_dataset": train,
        "eval_dataset": held_out,
        "processing_class": tokenizer,
        "peft_config": add_tied_tokens(model, tokenizer, args, setup.new_adapter()),
    }


def require_examples(trainer: Any) -> None:
    """Raise if TRL left no examples. It drops each whose prompt fills the whole length."""
    for table in (trainer.train_dataset, trainer.eval_dataset):
        if table is not None and not len(table):
            raise UserError(
                f"No example has any of its answer within {trainer.args.max_length} tokens. "
                "Raise --max-length.",
                key="max_length",
            )
