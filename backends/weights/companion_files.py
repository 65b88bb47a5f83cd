"""Copies the files that travel with weights: configs, tokenizer, templates and processors."""

from __future__ import annotations

import glob
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpudeck.backends.weights.dtypes import DType
from gpudeck.backends.weights.json_files import read_optional_json, write_json
from gpudeck.backends.weights.sentence_modules import LIST, SETTINGS, modules_home, read_modules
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
)
_NAMED = "additional_chat_templates"
_PROCESSORS = (
    "*processor_config.json",
    "audio_tokenizer_config.json",
    "feature_extractor_config.json",
)
# transformers 5 keeps the content of each of these files under such keys of processor_config.json.
_PROCESSOR_PARTS = {
    "preprocessor_config.json": {"image_processor", "feature_extractor"},
    "video_preprocessor_config.json": {"video_processor"},
}
_OTHERS = ("generation_config.json", "LICENSE*", "NOTICE*")


def copy_companions(
    folders: Sequence[Path],
    destination: Path,
    *,
    dtype: DType | None = None,
    config: Mapping[str, Any] | None = None,
    tokenizer_from: Path | None = None,
    modules_from: Path | None = None,
) -> None:
    """Copy all that a model needs besides its weights, each from the first folder that has it.

    For an adapter, pass its folder and then its base's. The tokenizer's files come from one
    folder, never a mixture. `config` replaces the folders' own, and gets the `dtype`.
    The chat template ends up both in its `.jinja` file and in tokenizer_config.json.
    """
    for folder in reversed(folders):
        _copy(folder, _OTHERS, destination)
    copy_processors(folders, destination)
    if home := modules_from or modules_home(folders):
        inside = (f"{glob.escape(path)}/**/*" for _, path in read_modules(home))
        _copy(home, [LIST, *SETTINGS, *inside], destination)
        if re.search(r'"type":\s*"(?!sentence_transformers\.)', read_text(home / LIST)):
            _copy(home, ["*.py"], destination)  # a step of its own
    if home := next((folder for folder in folders if (folder / "config.json").exists()), None):
        config = dict(config or read_optional_json(home / "config.json"))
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
        if source := template_folder(folders, home):
            copy_templates(source, destination)


def copy_processors(folders: Sequence[Path], destination: Path) -> None:
    """Copy what prepares images and sound, each file from the first folder that has it."""
    for folder in reversed(folders):
        _drop_replaced_processors(folder, destination)
        _copy(folder, _PROCESSORS, destination)
        if any(read_optional_json(path).get("auto_map") for path in folder.glob(_PROCESSORS[0])):
            _copy(folder, ["*process*.py", "feature_extraction*.py"], destination)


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


def template_folder(folders: Sequence[Path], tokenizer: Path | None) -> Path | None:
    """Return where a model's template is. An adapter may have one and no tokenizer of its own."""
    above = folders[: folders.index(tokenizer)] if tokenizer in folders else ()
    places = [*(folder for folder in above if not tokenizer_folder([folder])), tokenizer]
    return next((folder for folder in places if folder and chat_template(folder)), None)


def template_above(folders: Sequence[Path], tokenizer: Path) -> str | None:
    """Return the template of an adapter that has one, but uses the tokenizer of a folder below."""
    found = template_folder(folders, tokenizer)
    return chat_template(found) if found and found != tokenizer else None


def named_templates(folder: Path) -> dict[str, str]:
    """Return a folder's templates that have a name, such as tool_use, from both of their homes."""
    listed = read_optional_json(folder / "tokenizer_config.json").get("chat_template")
    files = {path.stem: read_text(path) for path in sorted(folder.glob(f"{_NAMED}/*.jinja"))}
    return (_named(listed) if isinstance(listed, list) else {}) | files


def copy_templates(source: Path, destination: Path) -> None:
    """Give a folder all the templates of another, in place of its own."""
    set_chat_template(destination, chat_template(source) or "", named_templates(source))
    if (source / "chat_template.json").exists():  # a processor's may differ from the tokenizer's
        _copy(source, ["chat_template.json"], destination)


def set_chat_template(folder: Path, template: str, others: Mapping[str, str] = {}) -> None:
    """Store a folder's templates where both new and old loaders look for them."""
    named = {**others, "default": template}
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    (folder / "chat_template.json").unlink(missing_ok=True)
    shutil.rmtree(folder / _NAMED, ignore_errors=True)
    for key, text in named.items():
        if key != "default" and Path(key).name == key:
            (folder / _NAMED).mkdir(exist_ok=True)
            (folder / _NAMED / f"{key}.jinja").write_text(text, encoding="utf-8")
    listed = [{"name": key, "template": text} for key, text in named.items()]
    config = read_optional_json(folder / "tokenizer_config.json")
    config["chat_template"] = listed if len(named) > 1 else template
    write_json(folder / "tokenizer_config.json", config)


def _drop_replaced_processors(source: Path, destination: Path) -> None:
    """Remove what the source holds in the other of two layouts, as loaders would mix them."""
    joint = destination / "processor_config.json"
    theirs = read_optional_json(source / joint.name)
    for name, parts in _PROCESSOR_PARTS.items():
        if theirs.keys() & parts:
            (destination / name).unlink(missing_ok=True)
        if (source / name).exists() and (ours := read_optional_json(joint)).keys() & parts:
            write_json(joint, {key: value for key, value in ours.items() if key not in parts})


def _named(templates: list[Any]) -> dict[str, str]:
    return {str(t.get("name")): str(t.get("template")) for t in templates if isinstance(t, dict)}


def _copy(folder: Path, patterns: Iterable[str], destination: Path) -> None:
    for path in {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}:
        target = destination / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def _with_dtype(config: dict[str, Any], name: str) -> dict[str, Any]:
    """Set both of transformers' spellings where they stand, also in the configs of parts."""
    changed = {k: _with_dtype(v, name) if isinstance(v, dict) else v for k, v in config.items()}
    return changed | {key: name for key in ("dtype", "torch_dtype") if key in config}
