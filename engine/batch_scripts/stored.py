"""Gives the directives of a stored job, as its own options leave them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.engine.batch_scripts.directives import Directives
from gpudeck.engine.batch_scripts.files import read_script
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.jobs.shell_environment import ShellEnvironment


def directives_of(spec: Spec, submitter: ShellEnvironment) -> Directives:
    """Return what the job's script asked for when it was submitted."""
    assert spec.script
    text = submitter.scripts[spec.script.path]
    return Directives(spec.command[0], text, submitter.environment, spec.options.sbatch)


def chosen_options(spec: Spec) -> Mapping[str, Any]:
    """Return the job options that override the directives."""
    assert spec.script
    return spec.script.chosen(spec.options.given())


def edited_scripts(deck: DeckFolder, specs: Iterable[Spec]) -> list[str]:
    """List the scripts of these jobs whose files no longer hold the text that was submitted."""
    edited = set()
    for path, name in {(s.script.path, s.submitter) for s in specs if s.script and s.submitter}:
        with suppress(UserError):
            if read_script(path) != ShellEnvironment.load(deck, name).scripts.get(path):
                edited.add(path)
    return sorted(edited)
