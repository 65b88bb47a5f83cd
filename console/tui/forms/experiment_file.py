"""Saves what a form asks for as an experiment file that queues the same jobs."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gpudeck.common.errors import UserError
from gpudeck.common.ranges import from_flag
from gpudeck.common.words import as_word, split_values
from gpudeck.console.cli.command_lines import typed_options
from gpudeck.console.cli.typed_command import Files
from gpudeck.console.tui.forms.filled import Filled
from gpudeck.engine.model.draft import Draft

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

_PLAIN = r"(?!(?i:null)$)[\w./][\w./+@-]*"
_JOB_NAME = r"(?!env$)\w[\w.+=@-]*"
_PLACEHOLDER = re.compile(r"\$\{(?=([^{}:]*)\})")


class _Yaml(str):
    """Text that is YAML already."""


def save_experiment(deck: Deck, filled: Filled, path: str) -> None:
    """Check the jobs, and write their file. One that exists is never replaced."""
    request = filled.request(deck)
    if isinstance(request, Files) or len(request.drafts) > 1:
        raise UserError("These jobs come from a file already.")
    if not path.endswith((".yaml", ".yml")):
        raise UserError("End the name with .yaml", key="path")
    line = request.command_line()
    if filled.secrets(deck, line).mask(line) != line:
        raise UserError("The job holds a secret, which a file must not. Export it in your shell.")
    points = request.points(deck)
    preview = deck.preview_draft(*points)
    name = points[0].sweep or preview.names[0]
    folder = os.path.dirname(os.path.abspath(path))
    job = _job(deck, request.drafts[0], request.flags, folder)
    if job.get("name") == name and re.fullmatch(_JOB_NAME, name):
        del job["name"]
    text = "".join(_lines({"jobs": {name if re.fullmatch(_JOB_NAME, name) else "job": job}}))
    try:
        os.makedirs(folder, exist_ok=True)
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        exists = os.path.lexists(path)
        problem = "exists already" if exists else f"cannot be written: {error.strerror}"
        raise UserError(f"{path} {problem}. Choose another name.", key="path") from None


def _job(deck: Deck, draft: Draft, flags: Mapping[str, Any], folder: str) -> dict[str, Any]:
    sweep, space = (dict(a.split("=", 1) for a in flags.get(k, ())) for k in ("sweep", "search"))
    options = typed_options(draft)
    for key in {"after", "after_any"} & set(options) - set(sweep):  # a file takes only their ids
        options[key] = [row.ref for row in deck.rows(options[key])]
    is_many = bool(sweep or space)
    if is_many and "${output}" in str(draft.command):
        options.setdefault("output", "runs")
    # In a file, both of these start at its own folder.
    cwd = os.path.abspath(os.path.expanduser(options.pop("cwd", ".")))
    if output := options.get("output"):
        options["output"] = _seen_from(folder, os.path.join(cwd, os.path.expanduser(output)))
    if cwd != folder:
        options["cwd"] = _seen_from(folder, cwd)
    action = "script" if draft.script else draft.kind if draft.backend is not None else "run"
    given = {action: draft.command if draft.backend is None else draft.backend, **options}
    job: dict[str, Any] = _escaped(given, {*sweep, *space, *["output"] * is_many})
    if "resume_args" in options:
        job["resume_args"] = _escaped(options["resume_args"], {*sweep, *space, "checkpoint"})
    if sweep:
        job["sweep"] = {key: _axis(key, values, draft) for key, values in sweep.items()}
    if space:
        names = "trials", "parallel", "search_method", "search_seed"
        own = {name.removeprefix("search_"): flags[name] for name in names if name in flags}
        job["search"] = {**own, "space": {key: from_flag(text) for key, text in space.items()}}
    return job | ({"prune": True} if flags.get("prune") else {})


def _axis(key: str, values: str, draft: Draft) -> list[str]:
    """List a key's values. Those of an option that is swept as a whole may be lists, or quoted."""
    whole = {**draft.options, **(draft.backend or {})}.get(key) in (f"${{{key}}}", [f"${{{key}}}"])
    words = [word.strip() for word in split_values(values)]
    return [_Yaml(word) if whole and word.startswith(("[", '"')) else word for word in words]


def _seen_from(folder: str, path: str) -> str:
    relative = os.path.relpath(path, folder)
    return os.path.normpath(path) if relative.startswith("../..") else relative


def _escaped(value: Any, names: Collection[str]) -> Any:
    """Keep each `${name}` that is the shell's from being taken for one of the file's."""

    def escape(match: re.Match[str]) -> str:
        return match[0] if match[1] in names or re.fullmatch(r"\d+\.best", match[1]) else "$${"

    if isinstance(value, Mapping):
        return {key: _escaped(item, names) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item, names) for item in value]
    return _PLACEHOLDER.sub(escape, value) if isinstance(value, str) else value


def _lines(mapping: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """Write YAML with each value as it was typed, where a library would respell or quote `1e-5`."""
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            yield f"{indent}{_inline(key)}:\n"
            yield from _lines(value, f"{indent}  ")
        else:
            yield f"{indent}{_inline(key)}: {_inline(value)}\n"


def _inline(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, str):
        return as_word(value)
    if isinstance(value, _Yaml) or re.fullmatch(_PLAIN, value):
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
