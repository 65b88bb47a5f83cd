"""Finds the tokens with which models end their texts, and has a result know them all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gpudeck.backends.weights.companion_files import chat_template, tokenizer_folder
from gpudeck.backends.weights.json_files import read_optional_json, write_json
from gpudeck.backends.weights.model_config import (
    generates,
    language_settings,
    with_language_settings,
)
from gpudeck.backends.weights.vocabulary import find_tokens

# These end a turn in every template that has them.
_TURN_ENDS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<turn|>"),
    *("[|endofturn|]", "<|END_OF_TURN_TOKEN|>"),
)
_STARTS = ("bos_token_id", "pad_token_id", "decoder_start_token_id")


def stop_tokens(folders: Sequence[Path]) -> list[str]:
    """Return the texts at which a model stops. Its adapters' folders come before its own."""
    if not (home := tokenizer_folder(folders)):
        return []
    ids = _stop_ids(folders)
    texts = {index: token for token, index in find_tokens(home, ids).items()}
    found = [special_token(home, "eos"), *map(texts.get, ids)]
    return list(dict.fromkeys(filter(None, found)))


def turn_ends(template: str | None) -> list[str]:
    """Return the well-known tokens with which this template ends a turn."""
    text = template or ""
    # In gpt-oss's template, which has <|return|>, a reply goes on after <|end|>.
    known = _TURN_ENDS if "<|return|>" in text else (*_TURN_ENDS, "<|end|>")
    return [token for token in known if token in text]


def add_stop_tokens(folder: Path, inherited: Iterable[str]) -> None:
    """Have a written model stop at these tokens, at its tokenizer's and at its template's."""
    config = read_optional_json(folder / "config.json")
    if not tokenizer_folder([folder]):
        return
    if not generates(config):
        _add_padding(folder, config)
        return
    wanted = [special_token(folder, "eos"), *turn_ends(chat_template(folder)), *inherited]
    present, found = _stop_ids([folder]), find_tokens(folder, filter(None, wanted))
    if new := [index for index in found.values() if index not in present]:
        settings, path = language_settings(config), folder / "generation_config.json"
        # Once this file exists, loaders no longer look for these in the config.
        starts = {key: settings[key] for key in _STARTS if settings.get(key) is not None}
        write_json(path, (read_optional_json(path) or starts) | {"eos_token_id": [*new, *present]})


def special_token(folder: Path, role: str) -> str | None:
    """Return the text of a tokenizer's bos, eos, unk or pad token."""
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        token = read_optional_json(folder / name).get(f"{role}_token")
        if isinstance(token := token.get("content") if isinstance(token, dict) else token, str):
            return token
    return None


def as_list(ids: object) -> list[int]:
    """Return token ids as a list. A config gives one, several or none."""
    return [token for token in (ids if isinstance(ids, list) else [ids]) if isinstance(token, int)]


def _add_padding(folder: Path, config: dict[str, Any]) -> None:
    """Tell a classifier where a padded text ends, as it reads its score at the last token."""
    is_classifier = "ForSequenceClassification" in str(config.get("architectures"))
    if is_classifier and language_settings(config).get("pad_token_id") is None:
        for index in find_tokens(folder, filter(None, [special_token(folder, "pad")])).values():
            write_json(
                folder / "config.json", with_language_settings(config, {"pad_token_id": index})
            )


def _stop_ids(folders: Sequence[Path]) -> list[int]:
    for name in ("generation_config.json", "config.json"):
        for saved in (read_optional_json(folder / name) for folder in folders):
            if ids := as_list(
                saved.get("eos_token_id", language_settings(saved).get("eos_token_id"))
            ):
                return ids
    return []
