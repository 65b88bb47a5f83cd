"""Finds the secrets that must be masked when a job, or its log, is shown."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache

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
    urls = notification_urls(deck)
    if spec.submitter:
        with suppress(UserError):
            submitter = ShellEnvironment.load(deck, spec.submitter)
            script = submitter.scripts.get(spec.script.path, "") if spec.script else ""
            return secrets_in(spec, submitter.environment, script, urls)
    return secrets_in(spec, os.environ, known=urls)


def notification_urls(deck: DeckFolder) -> tuple[str, ...]:
    """Return the notifications' URLs, from the daemon's copy of the settings."""
    try:
        found = os.stat(deck.last_settings)
        return _urls_in(deck.last_settings, (found.st_ino, found.st_mtime_ns))
    except OSError:
        return ()


@lru_cache(maxsize=8)
def _urls_in(path: str, _version: object) -> tuple[str, ...]:
    with suppress(KeyError, TypeError, IndexError):
        urls = read_json(path)[1]["notifications"]["urls"]
        return tuple(str(url).strip() for url in ([urls] if isinstance(urls, str) else urls))
    return ()


def secrets_in(
    spec: Spec, environment: Mapping[str, str], script: str = "", known: Iterable[str] = ()
) -> Secrets:
    """Return the secrets in this environment, and in the job's command, options and script."""
    options = spec.options
    typed = command_line(spec), options.resume_args or "", *options.sbatch, script
    return Secrets(environment, options.variables(), texts=typed, known=known)


def note_secrets(
    folder: AttemptFolder,
    spec: Spec,
    environment: Mapping[str, str],
    script: str = "",
    known: Iterable[str] = (),
) -> Secrets:
    """Write an attempt's secrets beside its log, and return them.

    The log outlasts the job's tokens if the job is edited or retried afresh.
    """
    secrets = secrets_in(
        spec, {k: v for k, v in environment.items() if k != TOKEN_VARIABLE}, script, known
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
