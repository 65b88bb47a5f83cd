"""Writes a draft as the gpudeck command that queues it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from gpudeck.backends.protocol.backend import options_class
from gpudeck.common.errors import UserError
from gpudeck.common.options import flag, option_for
from gpudeck.common.words import as_word
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.options import JobOptions


def draft_words(draft: Draft, flags: Mapping[str, Any]) -> list[str]:
    """Return the words of the command, with these flags of a sweep or a search."""
    options = [*flag_words(typed_options(draft)), *flag_words(flags)]
    if draft.backend is not None:
        own = flag_words(draft.backend, options_class(draft.kind))
        return ["gpudeck", draft.kind, *own, *options]
    if isinstance(draft.command, str):
        return ["gpudeck", "run", *options, "--shell", "--", draft.command]
    program, *arguments = draft.command or ()
    if draft.script:
        return ["gpudeck", "submit", program, *options, "--", *arguments]
    return ["gpudeck", "run", *options, "--", program, *arguments]


def typed_options(draft: Draft) -> dict[str, Any]:
    """Return a draft's job options as a person would type them, with the jobs that it waits for."""
    options: dict[str, Any] = {}
    for name, value in draft.options.items():
        option = option_for(JobOptions, name)
        if option and value not in (None, (), []):
            is_typed = option.repeat or isinstance(value, str | bool)
            options[name] = value if is_typed else option.format(value)
    for need in draft.needs:
        if need.mode != "best":
            name = "after" if need.mode == "done" else "after_any"
            options[name] = [*options.get(name, ()), *map(str, need.jobs)]
        elif not re.fullmatch(r"\$\{\d+\.best\}", need.placeholder or ""):
            raise UserError("It takes the best run of a sweep, which only its own file can name.")
    return options


def flag_words(values: Mapping[str, Any], cls: Any = None) -> list[str]:
    """Write values as flags. A key that a backend's `cls` does not declare takes one word."""
    words = []
    for key, value in values.items():
        option, name = option_for(cls or JobOptions, key), f"--{key.replace('_', '-')}"
        repeats = isinstance(value, list | tuple) and (option.repeat if option else not cls)
        for item in value if repeats else [value]:
            word = as_word(item)
            if item is True:
                words.append(name)
            elif item is False or word.startswith("-") or (option and option.parse is flag):
                words.append(f"{name}={word}")
            elif item is not None or not option:
                words += [name, word]
    return words
