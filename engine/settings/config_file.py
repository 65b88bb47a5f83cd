"""Declares and reads the user's `config.yaml`. Nothing in it is required."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gpudeck.common import options as o
from gpudeck.common.errors import UserError
from gpudeck.common.files import MAX_TEXT, explain_read_errors, open_regular, write_atomic
from gpudeck.common.version import VERSION
from gpudeck.engine.home import DeckFolder, xdg_folder
from gpudeck.engine.jobs.record import LOCAL, is_local
from gpudeck.engine.model.options import gpu_ids
from gpudeck.engine.settings.notifications import Notifications, parse_notifications


def _mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a mapping of options, not '{value}'")
    return value


def _pattern(value: object) -> str:
    from gpudeck.engine.readers.log.patterns import check_pattern

    return check_pattern(o.text(value))


class Settings(o.Values):
    """Holds the user's settings, with a default for each."""

    gpus: tuple[str, ...] | None = o.option(
        gpu_ids, "The indices or UUIDs of the GPUs that jobs may use (default: all)"
    )
    target: str = o.option(o.text, "Where jobs run: local, slurm, or one of `targets`", LOCAL)
    targets: Mapping[str, dict[str, Any]] = o.table(
        _mapping, "Slurm targets by name, each with the keys of a Slurm target"
    )
    notify: str | None = o.option(
        o.text, "A shell command to run when a job ends, with the job's JSON on stdin"
    )
    notifications: Notifications = o.option(
        parse_notifications,
        "The `urls` and `events` of messages to your phone, chat or mail",
        Notifications(),
    )
    venvs: Mapping[str, str] = o.table(
        o.text, "Names for `--venv`; train, merge, export and eval run in the one named `backends`"
    )
    backends: Mapping[str, dict[str, Any]] = o.table(
        _mapping, "Default options for each backend, like `{export: {converter: PATH}}`"
    )
    patterns: tuple[str, ...] = o.option(
        _pattern, "Regular expressions that find more metrics in logs", repeat=True
    )
    grace: float = o.option(
        o.duration, "The time from SIGTERM to SIGKILL when you cancel a job", 10.0
    )
    checkpoint_grace: float = o.option(
        o.duration,
        "The time to save when gpudeck stops a job for its limit, a stall, pruning or preemption",
        120.0,
    )
    cooldown: float = o.option(
        o.duration, "How long a GPU is left alone after someone else has used it", 60.0
    )
    busy_memory: int | None = o.option(
        o.size, "How much memory other people must use for a GPU to count as busy"
    )
    cpu_jobs: int | None = o.option(
        o.at_least(1),
        "The most jobs at once that have no GPUs or `--cpus` (default: one per core, at least 4)",
    )
    stall_warning: float = o.option(
        o.duration,
        "How long a job with a GPU may be silent and idle before it gets a warning",
        600.0,
    )
    hang_warning: float = o.option(
        o.duration, "The shortest time without a new step that is called a hang", 300.0
    )
    snapshot_file_limit: int = o.option(
        o.size, "The largest source file that a snapshot copies", 5 << 20
    )
    snapshot_limit: int = o.option(o.size, "The most code that a snapshot may copy", 200 << 20)
    max_jobs: int = o.option(o.at_least(1), "The most jobs that one submission may queue", 10_000)
    theme: str | None = o.option(o.text, "The console's colour theme")
    keys: Mapping[str, str] = o.table(
        o.text, "Your own keys for the console, by the id of the action"
    )

    @property
    def runs_locally(self) -> bool:
        """Say whether jobs run on this machine by default."""
        return is_local(self.target)

    def grace_for(self, why: str) -> float:
        """Return the time from SIGTERM to SIGKILL. Each stop that we plan leaves time to save."""
        return self.grace if why in ("cancel", "signal") else max(self.grace, self.checkpoint_grace)

    def cpu_job_limit(self, cpus: int) -> int:
        """Return how many jobs that reserve neither GPUs nor CPUs may run at once."""
        return self.cpu_jobs or max(cpus, 4)


def settings_path() -> str:
    default = f"{xdg_folder('XDG_CONFIG_HOME', '~/.config')}/gpudeck/config.yaml"
    return os.path.abspath(os.path.expanduser(os.environ.get("GPUDECK_CONFIG") or default))


def load_settings(path: str, cache: str) -> Settings:
    """Read the settings, from their JSON copy in `cache` if the file has not changed.

    Importing a YAML parser would slow every `run`.
    """
    if (stamp := _stamp(path)) is None:
        with suppress(FileNotFoundError):
            os.unlink(cache)
        return Settings()
    with suppress(OSError, ValueError, UserError), open(cache) as cached:
        source, values = json.load(cached)
        if source == stamp:
            return o.build(Settings, values)

    settings, section = _parse(path)
    if _stamp(path) == stamp:  # it was not saved again in the meantime
        with suppress(OSError):
            write_atomic(cache, json.dumps([stamp, section]), mode=0o600)
    return settings


def read_settings(path: str) -> Settings:
    """Read the settings from the file itself, with no cache."""
    return Settings() if _stamp(path) is None else _parse(path)[0]


def _parse(path: str) -> tuple[Settings, dict[str, Any]]:
    from gpudeck.backends.protocol.documents import load_section
    from gpudeck.engine.settings.targets import target_config

    place = section = load_section(path)
    try:
        settings = o.build(Settings, section)
        if not settings.runs_locally and settings.target not in settings.targets:
            target_config(settings.targets, settings.target)
        for name in settings.targets:
            place = section["targets"][name]
            target_config(settings.targets, name)
    except UserError as error:
        outer, _, inner = (error.key or "").partition(".")
        if outer == "notifications" and inner:
            raise section[outer].error(str(error), inner) from None
        raise place.error(re.sub(r"://[^'\s]+", "://***", str(error)), error.key) from None
    return settings, section


def last_settings(deck: DeckFolder, default: Settings | None = None) -> Settings:
    """Return the settings that the daemon last found valid. It never raises."""
    with suppress(OSError, ValueError, UserError), open(deck.last_settings) as cached:
        return o.build(Settings, json.load(cached)[1])
    return default or Settings()


def _stamp(path: str) -> int | None:
    """Return a checksum of the file, and of the version, as another may read it otherwise."""
    with (
        explain_read_errors(path),
        suppress(FileNotFoundError, NotADirectoryError),
        open_regular(path) as file,
    ):
        return zlib.crc32(VERSION.encode() + file.read(MAX_TEXT + 1))
    return None
