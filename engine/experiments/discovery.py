"""Finds the files that paths name, and tells their formats apart."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from gpudeck.backends.outputs.manifest import RECORD
from gpudeck.backends.protocol.documents import Section, load, load_section
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.files import explain_read_errors, open_text

Format = Literal["gpudeck", "swift", "mergekit", "trl", "wandb"]
_SUFFIXES = (".yaml", ".yml", ".json")
_SIGNS: dict[Format, tuple[str, ...]] = {
    "gpudeck": ("jobs",),
    "swift": ("experiment",),
    "mergekit": ("merge_method",),
    "trl": ("model_name_or_path",),
}
_LESSER_SIGNS: dict[Format, tuple[str, ...]] = {
    "swift": ("cmd",),
    "mergekit": ("models", "slices"),
    "wandb": ("program", "method", "parameters"),
}
_MENTION = re.compile(r"""\b(jobs|experiment|merge_method)["']?\s*:""")
_MADE_BY_A_RUN = {RECORD, "trainer_state.json", "logging.jsonl", "pyvenv.cfg", "conda-meta"}


class Document(NamedTuple):
    """Holds a parsed file, and the format that it is in."""

    format: Format
    top: Section
    searched: bool = False  # it was found in a folder, not named


def find_documents(paths: Sequence[str], warn: Callable[[str], None]) -> list[Document]:
    """Parse the named files, and the experiment files in the named folders, each once."""
    if not paths:
        raise UserError("Name an experiment file or a folder, like: gpudeck submit study.yaml")
    found: dict[str, Document] = {}
    for path in map(os.path.expanduser, paths):
        for document in _search(path, warn) if os.path.isdir(path) else [_named(path)]:
            found.setdefault(os.path.realpath(document.top.path), document)
    return list(found.values())


def folder_of(document: Section) -> str:
    return os.path.realpath(os.path.dirname(document.path))


def stem_of(document: Section) -> str:
    return os.path.splitext(os.path.basename(document.path))[0]


def _named(path: str) -> Document:
    if not os.path.exists(path):
        folder, name = os.path.split(path)
        near = os.listdir(folder or ".") if os.access(folder or ".", os.R_OK | os.X_OK) else []
        hint = suggest(name, near)
        raise UserError(f"There is no {path}.{hint if hint.endswith('?') else ''}")
    top = load_section(path, as_written=True)
    if "record" in top and "cmd" in top:
        raise UserError(f"{path} is an experiment's result record. Submit the file that made it.")
    return Document(_format(top, _SIGNS) or _format(top, _LESSER_SIGNS) or "gpudeck", top)


def _format(top: Section, signs: dict[Format, tuple[str, ...]]) -> Format | None:
    return next((name for name, keys in signs.items() if any(key in top for key in keys)), None)


def _search(folder: str, warn: Callable[[str], None]) -> list[Document]:
    documents, others = [], []
    for path in _files(folder):
        top = load(path, as_written=True) if _mentions_a_sign(path) else None
        found = _format(top, _SIGNS) if isinstance(top, Section) else None
        if found and top is not None and found != "trl" and (found != "swift" or "cmd" in top):
            documents.append(Document(found, top, searched=True))
        elif not path.lower().endswith(".json"):
            others.append(path)
    if not documents:
        raise UserError(f"{folder} holds no experiment file, ms-swift file or mergekit config.")
    if others:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        warn(f"Skipped, with no 'jobs' in them: {', '.join(others[:3])}{more}.")
    return documents


def _files(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        weights = any(name.endswith(".safetensors") for name in names)
        if folder != top and (weights or not _MADE_BY_A_RUN.isdisjoint(names + folders)):
            folders.clear()  # a merge leaves a copy of its config beside the weights
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = os.path.join(folder, name)
            if name.lower().endswith(_SUFFIXES) and name[0] != "." and os.path.isfile(path):
                yield path


def _mentions_a_sign(path: str) -> bool:
    """Say whether a file's text has a key of one of the formats.

    Data files are then not parsed, while a broken experiment file is still reported.
    """
    with explain_read_errors(path), open_text(path) as file:
        text = file.read(1 << 18)
    return not text.lstrip().startswith("[") and bool(_MENTION.search(text))
