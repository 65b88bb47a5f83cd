"""Notices a batch script in the command of a new job. Every `run` loads this, so it is small."""

from __future__ import annotations

import os
import re
import shlex
from contextlib import suppress
from functools import partial

from gpudeck.common.errors import UserError
from gpudeck.engine.batch_scripts.files import SUFFIXES, has_directives
from gpudeck.engine.jobs.record import is_local
from gpudeck.engine.model.batch_script import BatchScript
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.targets.base import SubmitContext


def marked_if_script(draft: Draft, context: SubmitContext) -> Draft:
    """Mark a command that starts with a batch script, and warn of one whose lines go unread.

    On this machine, a launch script that also has directives stays the command that it was.
    """
    command, cwd = draft.command or (), draft.options.get("cwd") or "."
    words = command.split(None, 4) if isinstance(command, str) else command
    folder = os.path.join(draft.folder or ".", os.path.expanduser(str(cwd)))
    for position, word in enumerate(map(str, words[:4])):
        path = os.path.join(folder, os.path.expanduser(word))
        if not context.once(("directives", path), partial(has_directives, path)):
            continue
        target = draft.options.get("target") or context.settings.target
        meant = word.lower().endswith(SUFFIXES) or not is_local(str(target))
        if meant and position == 0 and not (isinstance(command, str) and _needs_a_shell(command)):
            return draft._replace(script=BatchScript())
        context.warn(
            f"The #SBATCH lines of {word} are not this job's directives. To make them so, "
            f"use `gpudeck submit {word}`, or `script:` in an experiment file."
        )
    return draft


def script_words(command: str) -> list[str]:
    """Split a string into a batch script and its arguments."""
    with suppress(ValueError):
        if not _needs_a_shell(command):
            return shlex.split(command)
    problem = f"A batch script takes plain arguments, and no shell reads them: {command}"
    raise UserError(problem, key="command")


def _needs_a_shell(command: str) -> bool:
    unquoted = re.sub(r"'[^']*'|\$\{[^}]+\.best\}", "", command)
    return bool(re.search(r"[|&;<>()$`*?~\n]", unquoted))
