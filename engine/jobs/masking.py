"""Finds the secrets that must be masked when a job, or its log, is shown."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.common.secrets import Secrets
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.commands import command_line
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder, read_json
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.probes.processes import TOKEN_VARIABLE


def secrets_of(deck: DeckFolder, spec: Spec) -> Secrets:
    """Return a job's secrets, from its spec and the environment that it was queued from.

    For a run that we did not start, our own environment stands in: it likely had the same tokens.
    """
    if spec.submitter:
        with suppress(UserError):
            submitter = ShellEnvironment.load(deck, spec.submitter)
            script = submitter.scripts.get(spec.script.path, "") if spec.script else ""
            return secrets_in(spec, submitter.environment, script)
    return secrets_in(spec, os.environ)


def secrets_in(spec: Spec, environment: Mapping[str, str], script: str = "") -> Secrets:
    """Return the secrets in this environment, and in the job's command, options and script."""
    options = spec.options
    typed = command_line(spec), options.resume_args or "", *options.sbatch, script
    return Secrets(environment, options.variables(), texts=typed)


def note_secrets(
    folder: AttemptFolder, spec: Spec, environment: Mapping[str, str], script: str = ""
) -> Secrets:
    """Write an attempt's secrets beside its log, and return them.

    The log outlasts the job's tokens if the job is edited or retried afresh.
    """
    secrets = secrets_in(
        spec, {k: v for k, v in environment.items() if k != TOKEN_VARIABLE}, script
    )
    if secrets.values:
        with suppress(OSError):
            folder.write("secrets", secrets.values)
    return secrets


def secrets_in_logs(deck: DeckFolder, record: Record) -> Secrets:
    """Return the secrets that the log of any of a job's attempts may hold."""
    folder = JobFolder(deck, record.id)
    noted = (secrets_beside(folder.attempt(attempt.number).log) for attempt in record.attempts)
    found = secrets_of(deck, record.spec), *noted
    return Secrets(known=[value for secrets in found for value in secrets.values])


def secrets_beside(log: str) -> Secrets:
    """Return the secrets that were noted for a log, if it is an attempt's or a link to one."""
    folder = os.path.dirname(os.path.realpath(log))
    if not os.path.basename(folder).startswith("attempt-"):
        return Secrets()
    with suppress(OSError):
        return Secrets(known=read_json(AttemptFolder(folder).file("secrets")) or ())
    return Secrets()
