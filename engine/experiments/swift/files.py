"""Reads ms-swift's experiment files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpudeck.backends.protocol.documents import Section
from gpudeck.common import options as o
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.scalars import parsed_value
from gpudeck.engine.experiments.definitions import mapping_under
from gpudeck.engine.experiments.discovery import stem_of
from gpudeck.engine.model.options import label
from gpudeck.engine.submission.text_budget import TextBudget

KINDS = {"sft": "train", "rlhf": "train", "dpo": "train", "pt": "train"} | {
    "export": "export",
    "eval": "eval",
}
_MERGED = ("args", "env", "requirements", "eval_requirements", "eval_args")
_TOP_KEYS = ("cmd", "experiment", "eval_dataset", *_MERGED)
_ENTRY_KEYS = ("name", "info", "eval_dataset", *_MERGED)


class SwiftExperiment(NamedTuple):
    """One entry of `experiment`, with what it inherits. The fields are those of its record."""

    name: str
    cmd: str
    group: str
    args: Section
    env: Section
    requirements: Section
    eval_requirements: Section
    eval_args: Section
    eval_dataset: list[str]
    entry: Section

    def locate(self, error: UserError) -> UserError:
        holder, key = self.entry, "name"
        if error.key == "gpus" and "gpu" in self.requirements:
            holder, key = self.requirements, "gpu"
        return holder.error(f"in '{self.name}': {error}", key)


def read_experiments(
    files: Sequence[Section], warn: Callable[[str], None]
) -> list[SwiftExperiment]:
    """Check these files, and return the entries of them all."""
    found: dict[str, SwiftExperiment] = {}
    copied = TextBudget()  # every entry gets its own copy of the keys that they share
    for top in files:
        _check_keys(top, _TOP_KEYS, warn)
        cmd = _parsed(top, "cmd", o.choice(*KINDS))
        listed = top.get("experiment")
        if not (
            listed and isinstance(listed, list) and all(isinstance(e, Section) for e in listed)
        ):
            raise top.error("'experiment' must list entries that each have a 'name'.", "experiment")
        shared = [list(mapping_under(top, key)) for key in _MERGED]
        try:
            copied.add(len(listed) * len(repr(shared)))
        except UserError as error:
            raise top.error(str(error), "experiment") from None
        for entry in listed:
            _check_keys(entry, _ENTRY_KEYS, warn)
            name = _parsed(entry, "name", label)
            if name in found:
                earlier = found[name].entry.place("name")
                raise entry.error(f"the name '{name}' is already used at {earlier}.", "name")
            parts = {
                key: _merged(mapping_under(top, key), mapping_under(entry, key)) for key in _MERGED
            }
            holder = entry if "eval_dataset" in entry else top
            datasets = _parsed(holder, "eval_dataset", _names) if holder.get("eval_dataset") else []
            found[name] = SwiftExperiment(
                name, cmd, stem_of(top), **parts, eval_dataset=datasets, entry=entry
            )
    return list(found.values())


def requirement(requirements: Section, key: str) -> int | None:
    """Return the count under `gpu` or `ddp`, or None if it is not given."""
    given = parsed_value(requirements.get(key)) not in (None, "")
    return int(_parsed(requirements, key, o.at_least(0))) if given else None


def _names(value: object) -> list[str]:
    return [o.text(item) for item in value] if isinstance(value, list) else o.text(value).split()


def _parsed(section: Section, key: str, parse: o.Parser) -> Any:
    if parsed_value(section.get(key)) is None:
        raise section.error(f"'{key}' is missing.", key)
    try:
        return parse(section[key])
    except ValueError as error:
        raise section.error(f"{key}: {error}.", key) from None


def _merged(shared: Section, own: Section) -> Section:
    merged = Section(own.path, own.line)
    merged.update({**shared, **own})
    merged.lines = {**shared.lines, **own.lines}
    return merged


def _check_keys(section: Section, known: Sequence[str], warn: Callable[[str], None]) -> None:
    """Raise for an unknown key that looks like a misspelling, and warn of any other.

    ms-swift itself ignores them all.
    """
    for key in section:
        if key not in known:
            if (hint := suggest(key, known)).endswith("?"):
                raise section.error(f"unknown key '{key}'.{hint}", key)
            warn(f"{section.path}: the key '{key}' is not used.")
