"""Loads a run's tokenizer and settles how its examples are encoded, without loading weights."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from gpudeck.backends.inference.loading import context_length, load_tokenizer
from gpudeck.backends.inference.whole_weights import loading
from gpudeck.backends.sources.locating import fetch_model
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.signatures import trainer_arguments
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text

_USUAL_LENGTH = 1024  # TRL's, for where its source cannot be read


@dataclass(frozen=True)
class Encoding:
    """Everything beside the tokenizer that decides which tokens an example becomes."""

    method: str
    max_length: int | None = None
    keep_end: bool = False  # whether a long example loses its start, and not its end
    wraps: bool = False  # whether packing carries a long example over, so that none is cut
    assistant_only: bool = False
    completion_only: bool | None = None
    max_prompt_length: int | None = None
    max_completion_length: int | None = None
    template_values: Mapping[str, Any] | None = None


def encoding_of(
    options: Options, given: Mapping[str, Any], folders: list[Path], *, held_out: bool = False
) -> Encoding:
    """Return the encoding that these Trainer arguments ask for, within the model's context."""
    from transformers import AutoConfig

    if options.method == "asr":
        return Encoding("asr")
    known = trainer_arguments(sys.executable, options.method) or {}
    values = {name: argument.default for name, argument in known.items()} | dict(given)
    with loading(f"the config in {folders[-1]}"):
        config = AutoConfig.from_pretrained(
            folders[-1], trust_remote_code=options.trust_remote_code
        )
    wanted = None if options.method == "grpo" else values.get("max_length", _USUAL_LENGTH)
    packs = values.get("packing")
    if held_out and values.get("eval_packing") is not None:
        packs = values["eval_packing"]
    return Encoding(
        options.method,
        context_length(SimpleNamespace(config=config), wanted),
        keep_end=values.get("truncation_mode") == "keep_end",
        wraps=bool(packs) and values.get("packing_strategy") in ("wrapped", "bfd_split"),
        assistant_only=bool(values.get("assistant_only_loss")),
        completion_only=values.get("completion_only_loss"),
        max_prompt_length=values.get("max_prompt_length"),
        max_completion_length=values.get("max_completion_length"),
        template_values=values.get("chat_template_kwargs"),
    )


def training_tokenizer(options: Options, given: Mapping[str, Any], folders: list[Path]) -> Any:
    """Return the tokenizer with the template and the end token that the run asks for."""
    tokenizer = load_tokenizer(folders, options, speech=options.method == "asr")
    if options.chat_template:
        tokenizer.chat_template = options.chat_template
    elif (path := options.chat_template_path) and os.path.isfile(os.path.expanduser(path)):
        tokenizer.chat_template = read_text(os.path.expanduser(path))
    elif path:
        _borrow_template(tokenizer, path, options)
    if token := given.get("eos_token"):
        if token not in tokenizer.get_vocab():
            raise UserError(f"eos_token: the tokenizer has no token '{token}'.", key="eos_token")
        tokenizer.eos_token = token
    return tokenizer


def _borrow_template(tokenizer: Any, name: str, options: Options) -> None:
    """Take another model's template, with the tokens that it needs and the one that ends it."""
    lender = load_tokenizer([fetch_model(name, weights=False)], options, speech=False)
    if not lender.chat_template:
        raise UserError(f"{name} has no chat template.", key="chat_template_path")
    known = tokenizer.get_vocab()
    tokenizer.chat_template = lender.get_chat_template()
    tokenizer.add_tokens(
        [t for t in lender.added_tokens_decoder.values() if t.content not in known]
    )
    tokenizer.eos_token = lender.eos_token
