"""Says where the checks of one piece of shell text keep their notes, and whose text it is."""

from __future__ import annotations

import json
import os
import shlex
import sys
from contextlib import suppress
from typing import NamedTuple

# Our checks start this. An upgrade may take gpudeck away, and the job's commands must still run.
_HELPER = """\
import os, signal, sys

sys.path[:] = {path!a}
duty, scope, *words = sys.argv[1:]
with open("/proc/self/environ", "rb") as file:  # Python adds to its own
    entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\\0"))
    environment = {{name: value for name, _, value in entries if name}}
status = 0
try:
    from gpudeck.engine.shell.helper import main
    words = main(duty, os.path.dirname(__file__), scope, words, environment)
except Exception:
    status = 1
if duty != "run":
    sys.stdout.buffer.write(os.fsencode(" ".join(words)))
    sys.exit(status if duty == "ask" else 0)
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
try:
    os.execvpe(words[0], words, environment)
except OSError as error:
    print(words[0] + ": " + error.strerror, file=sys.stderr)
    sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
"""
_SAVED = "scope-"


class Scope(NamedTuple):
    """A scope belongs to the job's command, or to one run of a script that this starts."""

    root: str  # the attempt's folder for all of our files
    folder: str  # for the failures of this text, with a folder in it for each script that it starts
    project: str  # the job's folder
    is_own: bool = True  # the user wrote it, so that any failure in it counts
    name: str = ""  # of the script, if it runs in a shell of its own
    is_sourced: bool = False  # it runs in its caller's shell
    tested: tuple[str, ...] = ()  # the commands whose status the callers in that shell test
    key: str = ""  # of the command that starts it
    shell: str = "/bin/sh"  # that of its caller

    def note(self, name: str) -> str:
        """Return the quoted path of a note of this scope."""
        return shlex.quote(f"{self.folder}/{name}")

    def shared_note(self, name: str) -> str:
        """Return the quoted path of a note that all of the job's scripts share."""
        return shlex.quote(f"{self.root}/{name}")

    def entered(self, pid: int) -> Scope:
        """Return the scope for one run of the command that `key` names, in this process."""
        os.makedirs(folder := f"{self.folder}/call-{self.key}-{pid}", exist_ok=True)
        return self._replace(folder=folder)

    def helper(self, duty: str) -> list[str]:
        """Return the words that start our helper for this duty, which needs no scope."""
        if not os.path.exists(path := f"{self.root}/helper.py"):
            with open(f"{path}.{os.getpid()}", "w") as file:
                file.write(_HELPER.format(path=[os.path.abspath(entry) for entry in sys.path]))
            os.replace(file.name, path)
        return [sys.executable, "-I", path, duty, "-"]

    def helper_within(self, duty: str) -> list[str]:
        """Return the words that start our helper for this duty, and give it this scope."""
        with open(f"{self.root}/{_SAVED}{self.key}", "w") as file:
            json.dump(self._asdict(), file)
        return [*self.helper(duty)[:-1], self.key]

    @classmethod
    def load(cls, root: str, key: str) -> Scope:
        """Return the scope that `helper_within` saved under this key."""
        with open(f"{root}/{_SAVED}{key}") as file:
            return cls(**json.load(file))


def new_key() -> str:
    return os.urandom(4).hex()


def notes_below(root: str, name: str) -> list[str]:
    """Return the paths of the notes of all scopes whose names begin with this."""
    found = ((folder, file) for folder, _, files in os.walk(root) for file in files)
    return sorted(f"{folder}/{file}" for folder, file in found if file.startswith(name))


def lines_of(path: str) -> list[str]:
    """Return the lines of a note, or none if it was never written."""
    with suppress(FileNotFoundError), open(path, errors="replace") as file:
        return file.read().splitlines()
    return []
