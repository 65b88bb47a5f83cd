"""Applies `--set` to a parsed file. Each `set_in_` function says whether the key applied."""

from __future__ import annotations

from copy import copy
from typing import Any

from gpudeck.backends.protocol.documents import Section
from gpudeck.common.options import spellings
from gpudeck.common.scalars import TypedScalar, parsed_value
from gpudeck.engine.experiments.plan import nested_entries
from gpudeck.engine.model.options import JobOptions


def set_in_experiment(top: Section, key: str, value: Any) -> bool:
    """Set a sweep's values, a variable, or a path like `sft.train.max_steps`."""
    value = _as_if_from_file(value, top)
    jobs = top["jobs"] if isinstance(top.get("jobs"), Section) else {}
    swept = [name for name, job in jobs.items() if _pin_sweep(top, name, job, key, value)]
    declared = isinstance(top.get("vars"), Section) and key in top["vars"]
    if declared or (not swept and key not in ("group", "output") and _is_used(top, key)):
        return _assign(top, ["vars", key], value)
    if swept:
        return True
    path = key.split(".")
    if path[0] in ("vars", "defaults") or key in ("group", "output"):
        return _assign(top, path, value)
    rest = key.removeprefix("jobs.")
    name = max((name for name in jobs if rest.startswith(f"{name}.")), key=len, default=None)
    return name is not None and _assign(
        top, ["jobs", name, *rest[len(name) + 1 :].split(".")], value
    )


def set_in_swift(top: Section, key: str, value: Any) -> bool:
    """Set an argument that the file has, or any key under `args.`, `env.` or `requirements.`."""
    part, _, name = key.partition(".")
    listed = top["experiment"] if isinstance(top.get("experiment"), list) else []
    holders = [top, *(entry for entry in listed if isinstance(entry, Section))]
    explicit = bool(name) and part in ("args", "env", "requirements")
    part, name = (part, name) if explicit else ("args", key)
    having = [h for h in holders if isinstance(h.get(part), Section) and name in h[part]]
    if not (having or explicit):
        return key.startswith("eval_") and _assign(
            top, key.split("."), _as_if_from_file(value, top)
        )
    return all(
        _assign(holder, [part, name], _as_if_from_file(value, top)) for holder in (top, *having)
    )


def set_in_mergekit(top: Section, key: str, value: Any) -> bool:
    """Set a path like `parameters.weight`, under a key that the config has."""
    path = key.split(".")
    return path[0] in top and _assign(top, path, _as_if_from_file(value, top))


def set_in_recipe(top: Section, key: str, value: Any) -> bool:
    """Set any option of a TRL recipe. Training's own check refuses one that it does not know."""
    return _assign(top, key.split("."), _as_if_from_file(value, top))


def set_in_wandb(top: Section, key: str, value: Any) -> bool:
    """Set a parameter's values, a job option, or a path like `metric.goal`."""
    path = key.split(".")
    if isinstance(top.get("parameters"), Section) and key in top["parameters"]:
        path = ["parameters", key]
        if not isinstance(value, dict):
            value = {"values" if isinstance(value, list) else "value": value}
    elif key.replace("-", "_") in spellings(JobOptions):
        path = ["defaults", key]
    elif path[0] not in (*top, "defaults", "run_cap"):
        return False
    return _assign(top, path, _as_if_from_file(value, top))


def set_trials(top: Section, trials: int) -> bool:
    """Set the trials of every search in an experiment file."""
    jobs = top["jobs"] if isinstance(top.get("jobs"), Section) else {}
    searches = [
        name for name, job in jobs.items() if isinstance(job, Section) and job.get("search")
    ]
    return bool(
        [name for name in searches if _assign(top, ["jobs", name, "search", "trials"], trials)]
    )


def settable_names(top: Section) -> list[str]:
    """List a file's variables, sweep keys and arguments, to suggest after a misspelling."""
    holders = (
        value
        for _, key, value in nested_entries(top)
        if key in ("vars", "sweep", "space", "args", "parameters")
    )
    return [name for holder in holders for _, name, _ in nested_entries(holder)]


def _pin_sweep(top: Section, name: str, job: Any, key: str, value: Any) -> bool:
    """Replace the values of one key in a job's sweep, and say whether the sweep has that key."""
    sweep = job.get("sweep") if isinstance(job, Section) else None
    values = value if isinstance(value, list) else [value]
    search = job.get("search") if isinstance(job, Section) else None
    if (
        isinstance(search, Section)
        and isinstance(search.get("space"), Section)
        and key in search["space"]
    ):
        written = value if isinstance(value, Section) else values
        return _assign(top, ["jobs", name, "search", "space", key], written)
    if isinstance(sweep, Section) and key in sweep:
        return _assign(top, ["jobs", name, "sweep", key], values)
    if not isinstance(sweep, list) or not any(isinstance(p, Section) and key in p for p in sweep):
        return False
    points: dict[str, Any] = {}
    for point in sweep:
        for one in values:
            pinned = (
                _as_if_from_file({**point, key: one}, top) if isinstance(point, Section) else point
            )
            points[repr(pinned)] = pinned
    return _assign(top, ["jobs", name, "sweep"], list(points.values()))


def _is_used(top: Section, key: str) -> bool:
    return "." not in key and f"${{{key}}}" in repr(top)


def _assign(section: Any, path: list[str], value: Any) -> bool:
    """Set the value at a path, and say whether the path could be followed.

    Each mapping on the way is copied, as YAML's aliases may share it with other jobs.
    """
    for step, following in zip(path, [*path[1:], None], strict=True):
        slot: Any = step
        if isinstance(section, list) and step.isdecimal() and int(step) < len(section):
            slot = int(step)
        elif isinstance(section, Section):
            section.lines = {step: section.line, **section.lines}
            if following is not None and parsed_value(section.get(step)) is None:
                section[step] = Section(section.path, section.lines[step])
        else:
            return False
        section[slot] = value if following is None else copy(section[slot])
        section = section[slot]
    return True


def _as_if_from_file(value: Any, top: Section) -> Any:
    """Convert a value from Python to the types that a parsed file has."""
    if isinstance(value, dict):
        section = Section(top.path)
        section.update({str(key): _as_if_from_file(item, top) for key, item in value.items()})
        section.lines = dict.fromkeys(section, 1)
        return section
    if isinstance(value, list | tuple):
        return [_as_if_from_file(item, top) for item in value]
    return (
        value if value is None or isinstance(value, str | int | float | TypedScalar) else str(value)
    )
