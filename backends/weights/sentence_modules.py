"""Finds the steps that sentence-transformers runs after a model, such as its pooling."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text

LIST = "modules.json"
SETTINGS = ("config_sentence_transformers.json", "sentence_*_config.json")
WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class SentenceModule(NamedTuple):
    """One step, with the subfolder that holds its settings and any weights."""

    kind: str
    path: str


def modules_home(folders: Iterable[Path]) -> Path | None:
    """Return the first of these folders that lists such steps."""
    return next((folder for folder in folders if (folder / LIST).is_file()), None)


def read_modules(home: Path) -> list[SentenceModule]:
    """Return the steps that have a subfolder, in their order."""
    try:
        entries = json.loads(read_text(home / LIST))
        found = [SentenceModule(e["type"].rpartition(".")[2], e["path"]) for e in entries]
        is_valid = all(Path(path).name == path != ".." for _, path in found)
    except (ValueError, LookupError, TypeError, AttributeError):
        is_valid = False
    if not is_valid:
        raise UserError(f"{home / LIST} must list modules, each with a 'type' and a 'path' there.")
    for kind, path in found:
        if kind != "Normalize" and not (home / path).is_dir():  # that one has no files
            raise UserError(f"{home / path} is missing. Copy or download it.", cause="missing_file")
    return [module for module in found if module.path]


def has_weights(folder: Path) -> bool:
    return any((folder / name).is_file() for name in WEIGHTS)


def describe_modules(home: Path) -> list[str]:
    """Return what each step computes, in words that are the same for any version's files."""
    return [
        " ".join([kind, *_essentials(read_optional_json(home / path / "config.json"))])
        for kind, path in read_modules(home)
    ]


def pooling_modes(settings: dict[str, Any]) -> list[str]:
    """Return a pooling's modes, such as mean, cls and lasttoken. Older files have a switch each."""
    modes = settings.get("pooling_mode") or [
        re.sub("^pooling_mode_|_tokens?$", "", key)
        for key, is_on in settings.items()
        if key.startswith("pooling_mode_") and is_on
    ]
    return [modes] if isinstance(modes, str) else sorted(map(str, modes))


def read_prompts(home: Path) -> dict[str, str]:
    prompts = read_optional_json(home / SETTINGS[0]).get("prompts")
    return (
        {name: text for name, text in prompts.items() if text} if isinstance(prompts, dict) else {}
    )


def _essentials(settings: dict[str, Any]) -> list[str]:
    activation = str(settings.get("activation_function") or "").rpartition(".")[2]
    prompt = "without the prompt" if settings.get("include_prompt") is False else ""
    return [*pooling_modes(settings), *filter(None, (activation, prompt))]
