"""Sets an attempt up to run its snapshot's code, and notices where that cannot work."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.shell_environment import HOOK_FOLDER
from gpudeck.engine.probes import programs
from gpudeck.engine.probes.processes import Process, command_of, variable_of
from gpudeck.engine.snapshots.copies import INPUTS, written_by_shell
from gpudeck.engine.snapshots.spare import SpareCopy
from gpudeck.engine.snapshots.start_up import install_start_up

with open(os.path.join(os.path.dirname(__file__), "hook.py")) as _file:
    _HOOK = _file.read()  # now, as an upgrade may replace it while the launcher lives

_START = """\
if sys.version_info >= (3, 8):
    import _gpudeck_snapshot
    _gpudeck_snapshot.install({root!a}, {places!a}, {inputs!a})
"""
_ISOLATING = re.compile(r"-[BbdiOPqsuvx]*[IES]")
_OLD_PYTHON = re.compile(r"python(2[\d.]*|3\.[0-7])")
_MOST_NOTICED = 5


class HookNote(NamedTuple):
    """Holds one thing that the hook saw a Python of the job do."""

    # It "read", "wrote" or "unlisted" a file, "replaced" it by its copy, "ran" source that is newer
    # than the snapshot, or "started" a program.
    kind: str
    name: str
    stamp: int  # a replaced file's ctime in nanoseconds, or the checksum of the source that it ran


class FrozenCode:
    """Gives one attempt its snapshot's code, through a hook that it writes in `folder`."""

    def __init__(
        self, root: str, snapshot: str, folder: str, spare: SpareCopy | None = None
    ) -> None:
        self.root, self.snapshot, self._spare = root, snapshot, spare
        self._folder = f"{folder}/{HOOK_FOLDER}"
        self.hook = f"{self._folder}:{spare.hook}" if spare else self._folder  # for a PYTHONPATH
        self.scripts: set[str] = set()  # the shell scripts that run from their copies
        self.unhooked: list[str] = []  # the commands that run the live code
        self._looked_at: set[tuple[int, int]] = set()

    def install(self, environment: MutableMapping[str, str], first: str = "") -> None:
        """Write the hook, with code to run `first`, and put it on the `PYTHONPATH`."""
        if not os.path.isdir(files := f"{self.snapshot}/files"):
            message = "The job's snapshot is gone. Use `gpudeck retry --fresh`."
            raise UserError(message, cause="missing_file")
        os.makedirs(self._folder, 0o700, exist_ok=True)
        places = [(self._folder, files)]
        if self._spare:
            places.append((self._spare.hook, self._spare.files))
        with open(f"{self._folder}/_gpudeck_snapshot.py", "w") as file:
            file.write(_HOOK)
        start = _START.format(root=self.root, places=places, inputs=INPUTS)
        install_start_up(first + start, [hook for hook, _ in places], environment)
        for name in written_by_shell(self.snapshot):
            if self.copy_of(f"{self.root}/{name}"):
                os.makedirs(f"{self._folder}/written/{name}", exist_ok=True)

    def keep_spare(self) -> None:
        """Start to make the copy from which the job goes on if the state folder is deleted."""
        if self._spare:
            self._spare.fill(self._folder, self.snapshot)

    def discard_spare(self) -> None:
        if self._spare:
            self._spare.discard()

    def copy_of(self, path: str) -> str | None:
        """Return the snapshot's copy of a file, or None if it has none."""
        real = os.path.realpath(path)
        copy = f"{self.snapshot}/files{real[len(self.root) :]}"
        return copy if real.startswith(f"{self.root}/") and os.path.isfile(copy) else None

    def was_written(self, name: str) -> bool:
        """Say whether the job itself writes this source file, which makes it live."""
        return os.path.isdir(f"{self._folder}/written/{name}")

    def share_outputs(self, path: str) -> None:
        """Have the hook note what the job writes in this file, as its siblings' hooks do."""
        with suppress(OSError):
            os.symlink(path, f"{self._folder}/outputs")

    def outputs(self) -> set[str]:
        """Return the files that the job, or one of its siblings, is known to write."""
        noted = (note.name for note in _notes_in(f"{self._folder}/outputs"))
        return {*noted, *written_by_shell(self.snapshot)}

    def notes(self) -> set[HookNote]:
        """Return what the hook has seen the job's Pythons do."""
        return _notes_in(f"{self._folder}/notes")

    def notice(self, words: Sequence[str]) -> None:
        """Note a command if its words show that it starts Python without the hook."""
        for index, word in enumerate(words):
            if programs.is_python(word):
                before = set(words[:index]) if words[0].endswith("env") else set()
                cleared = before & {"-i", "-", "--ignore-environment", "PYTHONPATH"}
                if cleared or _ignores_hook(words[index:]):
                    self._note(words)
                return

    def inspect(self, processes: Sequence[Process]) -> None:
        """Note the running Pythons that lack the hook, as when a program replaces PYTHONPATH."""
        known, self._looked_at = self._looked_at, set()
        for process in processes:
            if not programs.is_python(process.name):
                continue
            self._looked_at.add(key := (process.pid, process.start))
            if key in known:
                continue
            path = variable_of(process.pid, "PYTHONPATH") or ""
            words = command_of(process.pid)  # read last: it is empty once the process has ended
            # A process that sets its own title overwrites both.
            if len(words) > 1 and programs.is_python(words[0]):
                lacks = self._folder not in path.split(":") or _ignores_hook(words)
                if lacks and self._runs_project_code(process.pid, words):
                    self._note(words)

    def _runs_project_code(self, pid: int, words: Sequence[str]) -> bool:
        """Say whether a Python runs a module or a script of the project.

        Tools start isolated Pythons for their own ends, with `-c` or a file of their own.
        """
        scripts = [word for word in words[1:] if word.endswith(".py")][:1]
        return "-m" in words or any(
            self.copy_of(os.path.join(f"/proc/{pid}/cwd", script)) for script in scripts
        )

    def _note(self, words: Sequence[str]) -> None:
        start = next((n for n, word in enumerate(words) if programs.is_python(word)), 0)
        line = shlex.join([os.path.basename(words[start]), *words[start + 1 : start + 4]])[:200]
        if line not in self.unhooked and len(self.unhooked) < _MOST_NOTICED:
            self.unhooked.append(line)


def _notes_in(path: str) -> set[HookNote]:
    notes = set()
    with suppress(OSError), open(path, "rb") as file:
        for entry in set(file.read().split(b"\0")[:-1]):
            with suppress(ValueError):  # a full disk cut it short
                kind, stamp, name = os.fsdecode(entry).split(" ", 2)
                notes.add(HookNote(kind, name, int(stamp)))
    return notes


def _ignores_hook(words: Sequence[str]) -> bool:
    """Say whether this Python is too old for the hook, or has `-I`, `-E` or `-S`."""
    for before, word in pairwise(words):
        if _ISOLATING.match(word):
            return True
        if word in ("-c", "-m") or not (word.startswith("-") or before in ("-W", "-X")):
            break
    return bool(_OLD_PYTHON.fullmatch(os.path.basename(os.path.realpath(words[0]))))
