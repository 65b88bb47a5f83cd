"""Runs the checks of `gpudeck doctor`. Each says what it found, and how to mend a fault."""

from __future__ import annotations

import glob
import locale
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol

from gpudeck.backends.protocol.requirements import TRAINING
from gpudeck.common.errors import UserError
from gpudeck.common.memory import SystemMemory
from gpudeck.common.units import format_size, plural
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import venvs
from gpudeck.engine.jobs.provenance import disk_space
from gpudeck.engine.model.finding import Finding, Verdict
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.notifications.checks import check_notifications
from gpudeck.engine.probes.limits import usable_cpus
from gpudeck.engine.settings.config_file import Settings, settings_path
from gpudeck.engine.store.store import on_network_file_system
from gpudeck.engine.submission.backends import require_in
from gpudeck.engine.targets.local.gpu_doctor import check_driver, check_torch
from gpudeck.engine.targets.table import TARGETS
from gpudeck.engine.wake import running_daemon

LOW_DISK = 500 << 20


class CheckedDeck(Protocol):
    """What the checks ask of a `Deck`."""

    folder: DeckFolder

    @property
    def settings(self) -> Settings: ...
    def check_store(self) -> None: ...
    def catch_up(self) -> None: ...
    def problem(self) -> str | None: ...
    def gpu_report(self, *, fresh: bool = False) -> GpuReport: ...
    def memory(self) -> SystemMemory: ...


def run_checks(deck: CheckedDeck, notify: bool = False) -> list[Finding]:
    """Run every check. One that raises gives a fault, and the rest still run.

    `notify` sends a test notification.
    """
    checks: dict[str, Callable[[CheckedDeck], Iterator[Verdict]]] = {
        "settings": _settings,
        "state": _state,
        "daemon": _daemon,
        "driver": _driver,
        "resources": _resources,
        "logout": _logout,
        "terminal": _terminal,
        "extras": _extras,
        "torch": _torch,
        "cluster": _cluster,
        "notifications": lambda deck: _notifications(deck, send=notify),
    }
    findings = []
    for name, check in checks.items():
        try:
            findings += [Finding(name, *found) for found in check(deck)]
        except UserError as error:
            if all(finding.detail != str(error) for finding in findings):
                findings.append(Finding(name, "fault", str(error), None))
    return findings


def _settings(deck: CheckedDeck) -> Iterator[Verdict]:
    path = settings_path()
    for name in deck.settings.venvs:
        venvs.locate(name, os.path.dirname(path), deck.settings.venvs, os.environ)
    yield "ok", path if os.path.exists(path) else f"none; they would be in {path}", None


def _state(deck: CheckedDeck) -> Iterator[Verdict]:
    deck.check_store()
    path, (free, _) = deck.folder.path, disk_space(deck.folder.path)
    if free is not None and free < LOW_DISK:
        yield (
            "warning",
            f"{format_size(free)} free under {path}",
            "Free some, as with `gpudeck gc`.",
        )
    else:
        shared = ", on a network file system" if on_network_file_system(path) else ""
        yield "ok", f"{path}{shared}", None
    if os.stat(path).st_mode & 0o077:
        yield "fault", "other users can read your jobs' logs", f"Run: chmod 700 {path}"


def _daemon(deck: CheckedDeck) -> Iterator[Verdict]:
    deck.catch_up()
    if problem := deck.problem():
        yield "fault", problem, None
    else:
        process = running_daemon(deck.folder)
        yield "ok", f"process {process.pid}" if process else "it starts when there is work", None


def _driver(deck: CheckedDeck) -> Iterator[Verdict]:
    return check_driver(deck.gpu_report(fresh=True))


def _torch(deck: CheckedDeck) -> Iterator[Verdict]:
    return check_torch(deck.gpu_report(), deck.settings)


def _resources(deck: CheckedDeck) -> Iterator[Verdict]:
    memory = deck.memory()
    limit = ", by a cgroup's limit" if memory.limited else ""
    yield (
        "ok",
        f"{plural(usable_cpus(), 'CPU')} and {format_size(memory.total)} of RAM{limit}",
        None,
    )


def _logout(deck: CheckedDeck, root: str = "") -> Iterator[Verdict]:
    folders = (f"{root}/usr/lib/systemd", f"{root}/etc/systemd")
    parts = [path for folder in folders for path in glob.glob(f"{folder}/logind.conf.d/*.conf")]
    values = []
    for path in [*(f"{f}/logind.conf" for f in folders), *sorted(parts, key=os.path.basename)]:
        with suppress(OSError), open(path, errors="replace") as file:
            values += re.findall(r"(?m)^\s*KillUserProcesses\s*=\s*(\w+)", file.read())
    if values and values[-1].lower() in ("yes", "true", "on", "1"):
        fix = "Run `loginctl enable-linger`, and work in `systemd-run --user --scope tmux`."
        yield "warning", "logind kills your processes at logout, jobs and tmux included", fix
    else:
        yield "ok", "logind is not set to kill your processes at logout", None


def _terminal(deck: CheckedDeck) -> Iterator[Verdict]:
    term, encoding = os.environ.get("TERM", ""), locale.nl_langinfo(locale.CODESET)
    columns, lines = shutil.get_terminal_size()
    yield "ok", f"{term or 'TERM is not set'}, {columns}x{lines}, {encoding}", None
    if not sys.stdout.isatty():
        return
    if "UTF" not in encoding.upper():
        yield "warning", "the console will draw in ASCII", "Set LANG=C.UTF-8."
    if "256" not in term and not os.environ.get("COLORTERM"):
        fix = "In tmux: set -g default-terminal tmux-256color"
        yield "warning", "the console has only 16 colours", fix
    if columns < 80 or lines < 24:
        yield "warning", "the console shows all its panels from 80x24", "Enlarge the window."
    if os.environ.get("TMUX"):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            asked = ["tmux", "show", "-sv", "escape-time"]
            if (delay := int(subprocess.check_output(asked, timeout=5))) > 100:
                yield "warning", f"tmux delays Esc by {delay} ms", "In tmux: set -s escape-time 10"


def _extras(deck: CheckedDeck) -> Iterator[Verdict]:
    python = venvs.python_of(venvs.for_backends(None, deck.settings.venvs))
    try:
        require_in(python, "train", TRAINING)
    except UserError as error:
        detail, _, fix = str(error).partition(" Run:\n  ")
        yield "warning", detail.replace("This train job", "Training"), "Run: " + fix.split("\n")[0]
    else:
        yield "ok", f"{python} has what training needs", None


def send_test(deck: CheckedDeck) -> list[Finding]:
    """Send a test notification, and run no other check."""
    return [Finding("notifications", *found) for found in _notifications(deck, send=True)]


def _notifications(deck: CheckedDeck, send: bool) -> Iterator[Verdict]:
    return check_notifications(deck.settings.notifications, deck.folder.host, send=send)


def _cluster(deck: CheckedDeck) -> Iterator[Verdict]:
    for target in TARGETS.values():
        yield from target.doctor(deck.settings, lambda: bool(deck.gpu_report().gpus))
