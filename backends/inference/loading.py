"""Loads a model, which may be an adapter, and its tokenizer."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpudeck.backends.inference.model_options import ModelOptions
from gpudeck.backends.sources.locating import adapter_base, fetch_model
from gpudeck.common.errors import UserError

MAX_ADAPTERS = 16  # stacked on one base


def model_folders(name: str) -> list[Path]:
    """Return the model's folder and, for an adapter, those beneath it, down to a whole model."""
    folders = [fetch_model(name)]
    while base := adapter_base(folders[-1]):
        folders.append(fetch_model(base))
        if len(folders) > MAX_ADAPTERS:
            raise UserError(f"The bases that {name} names in adapter_config.json form a loop.")
    return folders


def load_model(
    folders: list[Path],
    options: ModelOptions,
    *,
    speech: bool,
    keep_adapter: bool = False,
    **arguments: Any,
) -> Any:
    """Load the model of `model_folders`.

    Adapters are folded in, but with `keep_adapter` the topmost stays apart and trainable.
    """
    from transformers import AutoModelForCausalLM, AutoModelForSpeechSeq2Seq

    *adapters, base = folders
    kind = AutoModelForSpeechSeq2Seq if speech else AutoModelForCausalLM
    arguments.setdefault("trust_remote_code", options.trust_remote_code)
    arguments.setdefault("attn_implementation", options.attn_implementation)
    with _loading(f"{base} as a {'speech' if speech else 'language'} model"):
        model = kind.from_pretrained(base, **arguments)
    if (model.config.model_type == "whisper") != speech:
        fix = "Speech recognition needs a Whisper model." if speech else "Add --task asr."
        raise UserError(f"{base} is a {model.config.model_type} model. {fix}", key="task")
    trainable = {name for name, weight in model.named_parameters() if weight.requires_grad}
    for folder in reversed(adapters):
        from peft import PeftModel  # slow to import, and most models need none of it

        keep = keep_adapter and folder == folders[0]
        with _loading(f"the adapter {folder}"):
            model = PeftModel.from_pretrained(model, os.fspath(folder), is_trainable=keep)
        if not keep:
            model = model.merge_and_unload()
            for name, weight in model.named_parameters():  # PEFT leaves them frozen
                weight.requires_grad_(name in trainable)
    return model


def load_tokenizer(folders: list[Path], options: ModelOptions, *, speech: bool) -> Any:
    """Return the tokenizer or, for speech, the processor, from the topmost folder that has one."""
    from transformers import AutoProcessor, AutoTokenizer

    marks = ("*processor_config.json",) if speech else ("tokenizer*", "vocab.*", "*.model")
    having = [folder for folder in folders if any(any(folder.glob(mark)) for mark in marks)]
    if not having:
        what = "audio processor" if speech else "tokenizer"
        raise UserError(
            f"{folders[0]} has no {what}. Copy its files there from the model that it came from.",
            cause="missing_file",
        )
    with _loading(f"the tokenizer in {having[0]}"):
        kind = AutoProcessor if speech else AutoTokenizer
        return kind.from_pretrained(having[0], trust_remote_code=options.trust_remote_code)


def context_length(model: Any, wanted: int | None) -> int | None:
    """Return the lesser of `wanted` and the model's positions, or None if neither is limited."""
    config = model.config.get_text_config()
    limits = [getattr(config, key, None) for key in ("max_position_embeddings", "max_seq_len")]
    return min((limit for limit in (wanted, *limits) if limit and limit > 0), default=None)


@contextmanager
def _loading(what: str) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot load {what}: {reason}", key="model") from None
