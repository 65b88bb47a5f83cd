"""Gives the directives of a stored job, as its own options leave them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpudeck.engine.batch_scripts.directives import Directives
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
