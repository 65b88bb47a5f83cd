"""Opens a file at a line in the user's editor."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress

from gpudeck.common.errors import UserError

_FALLBACKS = ("editor", "nano", "vim", "vi")
# Most editors take `+12 FILE`. One with a window of its own must also be told to wait.
_OTHER_WAYS = {
    "code code-insiders code-oss codium vscodium cursor windsurf": "--wait --goto {path}:{line}",
    "subl sublime_text zed zeditor": "--wait {path}:{line}",
    "hx helix": "{path}:{line}",
    "pycharm pycharm.sh charm idea idea.sh": "--wait --line {line} {path}",
    "kate": "--block --line {line} {path}",
    "mate": "--wait --line {line} {path}",
    "gedit": "--wait +{line} {path}",
    "gvim mvim": "-f +{line} {path}",
}


def editor_command(path: str, line: int, environment: Mapping[str, str]) -> list[str]:
    """Return the command that opens a file, whose path is absolute, at a line."""
    words = _editor(environment)
    names = {os.path.basename(word) for word in words}  # it may follow `env` or the like
    ways = (way for editors, way in _OTHER_WAYS.items() if names & {*editors.split()})
    parts = next(ways, "+{line} {path}").split()
    return [*words, *(part.format(path=path, line=line) for part in parts if part not in words)]


def _editor(environment: Mapping[str, str]) -> list[str]:
    def installed(name: str) -> str | None:
        return shutil.which(name, path=environment.get("PATH"))

    for variable in ("VISUAL", "EDITOR"):
        if text := environment.get(variable, "").strip():
            try:
                words = [text] if installed(text) else shlex.split(text)
            except ValueError as error:
                raise UserError(f"${variable} cannot be read: {str(error).lower()}.") from None
            words = [os.path.expanduser(word) for word in words]
            if not installed(words[0]):
                raise UserError(f"${variable} names '{words[0]}', and there is no such program.")
            return words
    if fallback := next(filter(installed, _FALLBACKS), None):
        return [fallback]
    raise UserError("There is no editor. Set $EDITOR, and open the console again.")


def edit(command: list[str], path: str) -> bool:
    """Run an editor on this terminal, and say whether it changed the file."""
    before = _content(path)
    # Ctrl+C reaches the console too, and is meant for the editor alone.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.call(command)
    finally:
        signal.signal(signal.SIGINT, handler)
    changed = _content(path) != before
    if status > 0 and not changed:
        raise UserError(f"{os.path.basename(command[0])} ended with status {status}.")
    return changed


def _content(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return None
