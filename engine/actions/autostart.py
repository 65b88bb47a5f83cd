"""Makes a deck's daemon start at boot, without root."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import zlib

from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder, xdg_folder
from gpudeck.engine.settings.config_file import settings_path

_KEPT = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")


def install(deck: DeckFolder) -> str:
    """Make the daemon start at boot, and return a message that says how to undo that.

    cron is tried before systemd, as it needs no lingering session.
    """
    deck.create()
    name = f"gpudeck-{zlib.crc32(os.fsencode(deck.path)):08x}"
    script = _write_script(deck)
    if _in_crontab(name, script):
        return f"The queue will carry on after a reboot. To undo: `crontab -e`, and delete {name}."
    if unit := _as_user_service(name, script):
        undo = f"To undo: systemctl --user disable {unit}"
        if _run("loginctl", "enable-linger") is None:
            return (
                "The queue will carry on when you first log in after a reboot. For it to do so "
                f"at boot, ask an administrator for `loginctl enable-linger`. {undo}"
            )
        return f"The queue will carry on after a reboot. {undo}"
    raise UserError(
        f"Neither cron nor systemd takes jobs from you here. Have {script} run at boot or at "
        "login. Any gpudeck command also starts the queue again."
    )


def _write_script(deck: DeckFolder) -> str:
    variables = {name: os.environ[name] for name in _KEPT if name in os.environ}
    variables.update(GPUDECK_HOME=deck.home, GPUDECK_HOST=deck.host, GPUDECK_CONFIG=settings_path())
    lines = [
        "#!/bin/sh",
        "# A home can be shared, and this deck is one host's.",
        f'[ "$(uname -n)" = {shlex.quote(os.uname().nodename)} ] || exit 0',
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f"cd / && exec {shlex.quote(sys.executable)} -m gpudeck daemon start >/dev/null",
    ]
    path = f"{deck.path}/start-at-boot"
    write_atomic(path, "\n".join(lines) + "\n", mode=0o700)
    return path


def _in_crontab(name: str, script: str) -> bool:
    """Add the script to the user's crontab, and say whether that worked."""
    try:
        listed = subprocess.run(
            ["crontab", "-l"], capture_output=True, env={**os.environ, "LC_ALL": "C"}
        )
    except OSError:
        return False
    if listed.returncode and b"no crontab" not in listed.stderr:
        return False  # writing a table that we could not read would erase it
    lines = [line for line in os.fsdecode(listed.stdout).splitlines() if not line.endswith(name)]
    command = shlex.quote(script).replace("%", "\\%")  # cron reads a bare % as a newline
    table = "\n".join([*lines, f"@reboot {command} # {name}", ""])
    return _run("crontab", "-", feed=table) is not None


def _as_user_service(name: str, script: str) -> str | None:
    """Enable the script as a systemd user service, and return the unit's name if that worked."""
    if _run("systemctl", "--user", "show-environment") is None:
        return None
    folder = f"{xdg_folder('XDG_CONFIG_HOME', '~/.config')}/systemd/user"
    os.makedirs(folder, exist_ok=True)
    quoted = script.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    write_atomic(
        f"{folder}/{name}.service",
        "[Unit]\nDescription=gpudeck queue\n\n"
        # The daemon and the jobs outlive the command that starts them.
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nKillMode=process\n"
        f'ExecStart=/bin/sh "{quoted}"\n\n'
        "[Install]\nWantedBy=default.target\n",
    )
    enabled = _run("systemctl", "--user", "enable", f"{name}.service") is not None
    return f"{name}.service" if enabled else None


def _run(*command: str, feed: str = "") -> bytes | None:
    try:
        done = subprocess.run(command, input=os.fsencode(feed), capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None
