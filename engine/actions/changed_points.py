"""Keeps a sweep's point true to its command when that is edited or copied."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.options import spellings
from gpudeck.common.scalars import parse_scalar, resolve_parameters
from gpudeck.common.words import as_word
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.readers.params import command_params, variable_params
from gpudeck.engine.submission.outputs import UnusedOutputs
from gpudeck.engine.submission.sweeps import point_name


def params_after(spec: Spec, command: str | Sequence[str] | None, env: Any) -> Mapping[str, Any]:
    """Return a point's values as its new command and variables have them, without any that went."""
    if spec.backend is not None:
        return spec.params
    argv = ["sh", "-c", command] if isinstance(command, str) else list(command or ())
    if isinstance(env, Mapping):
        env = [f"{name}={as_word(value)}" for name, value in env.items()]
    old = _words(spec.command[2:] if spec.shell else spec.command, spec.options.env)
    new = _words([command] if isinstance(command, str) else argv, env or ())
    became: dict[int, str] = {}
    for _, start, end, first, last in SequenceMatcher(None, old, new, False).get_opcodes():
        if end - start == last - first:
            became.update(zip(range(start, end), new[first:last], strict=True))
    flagged, flags = command_params(spec.command), command_params(argv)
    params = {}
    for key, value in spec.params.items():
        places = [at for at, word in enumerate(old) if _value(key, word) == value]
        within = [at for at, word in enumerate(old) if as_word(value) in word]
        if key in flagged and flagged[key] == value:
            params.update({key: flags[key]} if key in flags else {})
        elif all(became.get(at) == old[at] for at in places or within):
            params[key] = value
        elif len(places) == 1 and places[0] in became:
            params[key] = _value(key, became[places[0]])
    return params


def with_arguments(spec: Spec, changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a backend's options with these changes, and the values of its point that then hold."""
    from gpudeck.backends.protocol.backend import options_class
    from gpudeck.engine.submission.backends import backend_options

    if spec.backend is None:
        raise UserError("Only a train, merge, export or eval job has arguments to change.")
    known = spellings(options_class(spec.kind))

    def by_field(values: Mapping[str, Any]) -> dict[str, Any]:
        spelt = {key.replace("-", "_"): value for key, value in values.items()}
        return {known.get(key, key): value for key, value in spelt.items()}

    old, changes = by_field(spec.backend), by_field(changes)
    new = {k: v for k, v in (old | changes).items() if v is not None or k not in changes}
    name, derived = spec.options.name or "", backend_options(spec).params()
    places = {key: name.find(point_name("", {key: v})) for key, v in spec.params.items()}
    params = {}
    for key in sorted(places, key=places.__getitem__):
        if key in derived and not (spec.sweep and places[key] >= 0):
            continue
        value = spec.params[key]
        # A sweep's key such as `lr` is known only by the option that had its value.
        options = [key] if key in old else [k for k in old if old[k] == value]
        if not (moved := [k for k in options if k in changes]):
            params[key] = value
        elif len(options) == 1 and moved[0] in new:
            given = new[moved[0]]
            params[key] = resolve_parameters(parse_scalar(given)) if type(given) is str else given
    return new, params


def as_a_copy(
    spec: Spec, draft: Draft, changes: Mapping[str, Any], outputs: UnusedOutputs
) -> Draft:
    """Return the draft of a copy, with a name that fits its values and an output of its own."""
    if spec.undrawn:
        raise UserError("That trial has no values yet. Copy one that has started.")
    draft = draft._replace(experiment=draft.experiment._replace(trial=None))
    options, command = {**draft.options, "over": None}, draft.command
    if spec.sweep and draft.params != spec.params and "name" not in changes:
        options["name"] = point_name(spec.sweep, draft.params)
    # The folder of a point, or of a file's job, was our choice. Any other is the user's.
    if (output := spec.options.output) and (spec.sweep or spec.key) and "output" not in changes:
        parent, old = os.path.split(output)
        name = str(options["name"] or old).replace("/", "_") if old == spec.options.name else old
        options["output"] = outputs.beside(f"{parent}/{name}", spec.options.name or "")
        new = os.path.basename(str(options["output"]))
        place = re.compile(rf"(?<=/){re.escape(old)}(?![\w.+-])")

        def moved(text: str) -> str:
            return place.sub(lambda _: new, text)

        command = moved(command) if isinstance(command, str) else command and [*map(moved, command)]
    elif output and "arguments" in changes and "output" not in changes:
        options["output"] = outputs.fresh(output)  # a backend would replace the first result
    return draft._replace(command=command, options=options, key=None, sweep=None)


def _words(command: Sequence[str], env: Sequence[str]) -> list[str]:
    return [word.strip("'\";") for part in (*command, *env) for word in str(part).split()]


def _value(key: str, word: str) -> Any:
    return variable_params({key: word.rpartition("=")[2]})[key]
