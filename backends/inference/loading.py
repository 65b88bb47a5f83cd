"""Loads a model, which may be an adapter, and its tokenizer."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from gpudeck.backends.inference.adapter_weights import add_adapter
from gpudeck.backends.inference.model_options import ModelOptions
from gpudeck.backends.inference.whole_weights import loading, require_whole
from gpudeck.backends.sources.checkpoints import ADAPTER_CONFIG
from gpudeck.backends.sources.locating import adapter_base, fetch_model, is_adapter
from gpudeck.backends.weights.companion_files import template_above
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.common.errors import UserError

MAX_ADAPTERS = 16  # stacked on one base


def model_folders(name: str, *, weights: bool = True) -> list[Path]:
    """Return the model's folder and, for an adapter, those beneath it, down to a whole model."""
    folders = [fetch_model(name, weights=weights)]
    while base := adapter_base(folders[-1]):
        folders.append(fetch_model(base, weights=weights))
        if len(folders) > MAX_ADAPTERS:
            raise UserError(f"The bases that {name} names in adapter_config.json form a loop.")
    return folders


def load_model(
    folders: list[Path],
    options: ModelOptions,
    *,
    speech: bool,
    keep_adapter: bool = False,
    reward: bool = False,
    new_head: bool = True,
    **arguments: Any,
) -> Any:
    """Load the model of `model_folders` with every one of its weights, or raise.

    Adapters are folded in, but with `keep_adapter` the topmost stays apart and trainable. With
    `reward` the model gives one score for a text, with its own head or, if `new_head`, a new one.
    """
    import transformers

    *adapters, base = folders
    if not reward and (scorer := next(filter(_is_classifier, folders), None)):
        raise UserError(
            f"{scorer} is a reward model or classifier, which scores text and cannot write it. "
            "Name a language model, or train this one further with --task reward.",
            key="model",
        )
    if reward and not (new_head or any(map(_is_classifier, folders))):
        raise UserError(f"{folders[0]} is no reward model. Train one with --task reward.")
    if reward:
        kind, what = transformers.AutoModelForSequenceClassification, "reward"
        arguments["num_labels"] = 1
    elif speech:
        kind, what = transformers.AutoModelForSpeechSeq2Seq, "speech"
    else:
        kind, what = transformers.AutoModelForCausalLM, "language"
    arguments.setdefault("trust_remote_code", options.trust_remote_code)
    arguments.setdefault("attn_implementation", options.attn_implementation)
    arguments |= {"output_loading_info": True, "ignore_mismatched_sizes": True}  # judged below
    with loading(f"{base} as a {what} model"):
        model, report = kind.from_pretrained(base, **arguments)
    if (model.config.model_type == "whisper") != speech:
        fix = "Speech recognition needs a Whisper model." if speech else "Add --task asr."
        raise UserError(f"{base} is a {model.config.model_type} model. {fix}", key="task")
    require_whole(model, report, base, new_head=reward and not _is_classifier(base))
    if (home := _first_with(adapters, "generation_config.json")) and not reward:
        with loading(f"the generation config in {home}"):
            model.generation_config = transformers.GenerationConfig.from_pretrained(home)
    trainable = {name for name, weight in model.named_parameters() if weight.requires_grad}
    for folder in reversed(adapters):
        keep = keep_adapter and folder == folders[0]
        model = add_adapter(model, folder, trainable=keep, reward=reward)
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
    with loading(f"the tokenizer in {having[0]}"):
        kind = AutoProcessor if speech else AutoTokenizer
        tokenizer = kind.from_pretrained(having[0], trust_remote_code=options.trust_remote_code)
    if template := template_above(folders, having[0]):
        tokenizer.chat_template = template
    return tokenizer


def context_length(model: Any, wanted: int | None) -> int | None:
    """Return the lesser of `wanted` and the model's positions, or None if neither is limited."""
    config = model.config.get_text_config()
    limits = [getattr(config, key, None) for key in ("max_position_embeddings", "max_seq_len")]
    return min((limit for limit in (wanted, *limits) if limit and limit > 0), default=None)


def _first_with(folders: list[Path], name: str) -> Path | None:
    return next((folder for folder in folders if (folder / name).is_file()), None)


def _is_classifier(folder: Path) -> bool:
    if is_adapter(folder):
        kind = read_optional_json(folder / ADAPTER_CONFIG).get("task_type")
        return kind in ("SEQ_CLS", "TOKEN_CLS")
    classes = read_optional_json(folder / "config.json").get("architectures") or ()
    return any(str(name).endswith(("Classification", "RewardModel")) for name in classes)
