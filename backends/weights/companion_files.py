"""The files that travel with weights: config, generation config, tokenizer and processor."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpudeck.backends.weights.dtypes import DType
from gpudeck.backends.weights.json_files import read_optional_json, write_json
from gpudeck.common.files import read_text
from gpudeck.common.redaction import redacted

_VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab.*", "*.model", "*.spm", "*.tiktoken")
_TOKENIZER = (
    *_VOCABULARIES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "normalizer.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
)
_OTHERS = ("generation_config.json", "*processor_config.json")


def copy_companions(
    folders: Sequence[Path],
    destination: Path,
    *,
    dtype: DType | None = None,
    config_changes: Mapping[str, Any] | None = None,
    tokenizer_from: Path | None = None,
) -> None:
    """Copy all that a model needs besides its weights, each from the first folder that has it.

    For an adapter, pass its folder and then its base's. The tokenizer's files come from one
    folder, never a mixture. config.json gets `dtype` and the top-level `config_changes`.
    The chat template ends up both in its `.jinja` file and in tokenizer_config.json.
    """
    for folder in reversed(folders):
        _copy(folder, _OTHERS, destination)
    if home := next((folder for folder in folders if (folder / "config.json").exists()), None):
        config = {**read_optional_json(home / "config.json"), **(config_changes or {})}
        # A config beside an adapter may describe the quantised base that it was trained on.
        config.pop("quantization_config", None)
        if "_name_or_path" in config:
            config["_name_or_path"] = redacted(config["_name_or_path"])
        if dtype is not None:
            config = _with_dtype({"dtype": None, **config}, dtype.name)
        write_json(destination / "config.json", config)
        if config.get("auto_map"):  # the model's own code, which loading it needs
            _copy(home, ["*.py"], destination)
    if home := tokenizer_from or tokenizer_folder(folders):
        _copy(home, _TOKENIZER, destination)
        if read_optional_json(home / "tokenizer_config.json").get("auto_map"):
            _copy(home, ["tokenization*.py"], destination)
        if template := template_above(folders, home) or chat_template(home):
            set_chat_template(destination, template)


def tokenizer_folder(folders: Iterable[Path]) -> Path | None:
    """Return the first of these folders that holds a tokenizer."""
    return next((f for f in folders if any(any(f.glob(name)) for name in _VOCABULARIES)), None)


def chat_template(folder: Path) -> str | None:
    """Return a folder's default chat template, from whichever of its three homes has it."""
    if (folder / "chat_template.jinja").exists():
        return read_text(folder / "chat_template.jinja")
    for name in ("tokenizer_config.json", "chat_template.json"):
        template = read_optional_json(folder / name).get("chat_template")
        if isinstance(template, list):
            template = _named(template).get("default")
        if isinstance(template, str):
            return template
    return None


def template_above(folders: Sequence[Path], tokenizer: Path) -> str | None:
    """Return the template of an adapter that has one, but uses the tokenizer of a folder below."""
    above = folders[: folders.index(tokenizer)] if tokenizer in folders else ()
    bare = (folder for folder in above if not tokenizer_folder([folder]))
    return next(filter(None, map(chat_template, bare)), None)


def set_chat_template(folder: Path, template: str) -> None:
    """Store the default template where both new and old loaders look for it."""
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    config = read_optional_json(folder / "tokenizer_config.json")
    present = config.get("chat_template")
    config["chat_template"] = template
    if isinstance(present, list):
        named = {**_named(present), "default": template}
        config["chat_template"] = [{"name": key, "template": text} for key, text in named.items()]
        # Once a .jinja file exists, transformers looks for the others beside it only.
        (others := folder / "additional_chat_templates").mkdir(exist_ok=True)
        for key, text in named.items():
            if key != "default" and Path(key).name == key:
                (others / f"{key}.jinja").write_text(text, encoding="utf-8")
    write_json(folder / "tokenizer_config.json", config)


def _named(templates: list[Any]) -> dict[str, str]:
    return {str(t.get("name")): str(t.get("template")) for t in templates if isinstance(t, dict)}


def _copy(folder: Path, patterns: Iterable[str], destination: Path) -> None:
    for path in {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}:
        target = destination / path.relative_to(folder)
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, target)


def _with_dtype(config: dict[str, Any], name: str) -> dict[str, Any]:
    """Set both of transformers' spellings where they stand, also in the configs of parts."""
    changed = {k: _with_dtype(v, name) if isinstance(v, dict) else v for k, v in config.items()}
    return changed | {key: name for key in ("dtype", "torch_dtype") if key in config}
