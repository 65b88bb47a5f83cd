"""Refuses each of gpudeck's own options that would have no effect beside the others."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from gpudeck.backends.train.declared_options import DeclaredOptions
from gpudeck.common.errors import UserError

_OF_ADAPTERS = (
    *("lora_r", "lora_alpha", "lora_dropout", "use_dora", "use_rslora"),
    *("lora_target_modules", "lora_target_parameters", "lora_modules_to_save"),
)
_OF_QLORA = ("bnb_4bit_quant_type", "bnb_4bit_quant_storage", "use_bnb_nested_quant")
_OF_TEXT = ("chat_template", "chat_template_path", "sample_prompts")
# What TRL's older recipes ask of `dataset_kwargs` is what always happens to a chat.
_AS_FOR_CHATS = {"add_special_tokens": False, "append_concat_token": False}


def refuse_idle_options(options: DeclaredOptions, arguments: Mapping[str, Any]) -> None:
    """Raise for the first option or data argument that would do nothing."""
    given = {*options.params().keys() - options.trainer.keys()}
    given |= {key for key, value in arguments.items() if value is not None}
    for keys, why in (*_own(options), *_of_data(options, arguments)):
        for key in keys:
            if key in given:
                raise UserError(f"--{key.replace('_', '-')} {why}", key=key)


def _own(options: DeclaredOptions) -> Iterator[tuple[tuple[str, ...], str]]:
    if options.lora is None and not options.qlora:
        yield _OF_ADAPTERS, "needs --lora. To train all weights anyway, give --no-lora."
    if options.adapts and not options.qlora:
        yield _OF_QLORA, "needs --qlora."
    if options.task == "asr":
        yield _OF_TEXT, "is not for speech. Leave it out."
    else:
        yield ("language", "normalizer", "audio_column"), "needs --task asr."
    if options.task != "grpo":
        yield ("reward", "reward_model"), "needs --task grpo."
    if options.task == "reward":
        yield ("sample_prompts",), "needs a model that writes, and a reward model only scores."
    if not options.sample_prompts:
        yield ("sample_tokens",), "needs --sample-prompts."
    if options.chat_template:
        yield ("chat_template_path",), "and --chat-template both give a template. Keep one."
    if options.dataset:
        yield ("datasets",), "and --dataset both name the data. Give each as --datasets."
    if options.eval_dataset:
        yield ("eval_datasets",), "and --eval-dataset both name the data. Keep one."
    if not options.evaluates:
        yield ("max_eval_samples",), "needs data to evaluate on."
    if options.eval_parts():
        yield ("eval_fraction", "eval_rows"), "is for data with no held-out part. Keep one."
    if options.eval_fraction:
        yield ("eval_rows",), "and --eval-fraction both say how much to hold out. Keep one."
    pinned = options.model.partition("@")[2] or (os.path.exists(options.model) and "main")
    if pinned and pinned != options.model_revision:
        yield ("model_revision",), "is for a Hub id that has no @revision. Leave it out."


def _of_data(
    options: DeclaredOptions, arguments: Mapping[str, Any]
) -> Iterator[tuple[tuple[str, ...], str]]:
    extra = arguments.get("dataset_kwargs") or {}
    if not isinstance(extra, dict) or not extra.items() <= _AS_FOR_CHATS.items():
        yield ("dataset_kwargs",), "cannot be used, as gpudeck prepares the data. Leave it out."
    packs = arguments.get("packing") or arguments.get("eval_packing")
    if not packs and arguments.get("packing_strategy") != "bfd" and "packing" not in arguments:
        yield ("packing_strategy",), "needs --packing."
    mode = arguments.get("truncation_mode", "keep_start")
    if mode not in ("keep_start", "keep_end") and "${" not in str(mode):
        yield ("truncation_mode",), "is keep_start or keep_end."
    fractions = [part.fraction is None for part in options.train_parts()]
    if any(fractions) and not all(fractions):
        yield ("datasets",), "needs a 'fraction' for every entry or for none."
