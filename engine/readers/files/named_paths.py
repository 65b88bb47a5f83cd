"""Finds the files and folders that a command, its script and its config files name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from gpudeck.common.files import open_regular

_SCRIPTS = (".py", ".sh", ".bash", ".sbatch", ".slurm", ".yaml", ".yml", ".toml", ".json", ".jl")
_LONGEST_SCRIPT, _MOST_SCRIPTS, _MOST_ENTRIES, _MOST_FAR = 1 << 18, 8, 5000, 20
_PATH = re.compile(r"[\w~./+@-]+")
_MODULE = re.compile(r"(?<!\S)-m ([A-Za-z_][\w.]*)")
_QUOTED_PATH = re.compile(r"""(?<=["'])[\w~./+@-]+(?=["'{%])""")


class NamedPaths:
    """Knows the words that may be paths. One that a value is put after is the start of a name."""

    def __init__(self, command: Sequence[str], cwd: str) -> None:
        self._cwd = cwd
        self._names: set[str] = set()  # of things in the working folder
        self._starts: set[str] = set()
        self._far: dict[str, None] = {}  # paths outside it
        self._scripts: list[str] = []
        arguments = " ".join(command[1:])
        self._take(arguments, _PATH)
        for module in _MODULE.findall(arguments):
            self._scripts.append(os.path.join(cwd, module.replace(".", "/") + ".py"))
        if command and command[0].endswith(_SCRIPTS):
            self._scripts.append(os.path.join(cwd, command[0]))
        for script in islice(self._scripts, _MOST_SCRIPTS):  # which grows as they name others
            with suppress(OSError), open_regular(script) as file:
                text = file.read(_LONGEST_SCRIPT).decode(errors="replace")
                self._take(text, _QUOTED_PATH if script.endswith(".py") else _PATH)
        if self._scripts:  # a library may log there
            self._names.add("wandb")

    @property
    def has_script(self) -> bool:
        return bool(self._scripts)

    def __contains__(self, path: str) -> bool:
        folder, name = os.path.split(path)
        is_near = folder == self._cwd and (name in self._names or name.startswith((*self._starts,)))
        return is_near or path in self._far

    def existing(self) -> Iterator[tuple[str, bool]]:
        """Yield each of the paths that is there now, and whether it is a folder."""
        starts = tuple(self._starts)
        if self._names or starts:
            with suppress(OSError), os.scandir(self._cwd) as entries:
                for entry in islice(entries, _MOST_ENTRIES):
                    if entry.name in self._names or entry.name.startswith(starts):
                        yield entry.path, entry.is_dir()
        for path in islice(self._far, _MOST_FAR):
            if os.path.exists(path):
                yield path, os.path.isdir(path)

    def _take(self, text: str, pattern: re.Pattern[str]) -> None:
        for match in pattern.finditer(text):
            is_cut = text[match.end() : match.end() + 1] in ("{", "%", "$")
            word = match[0]
            if word.startswith("-") or (word.startswith("/") and text[match.start() - 1] in "}):"):
                continue
            path = os.path.normpath(os.path.join(self._cwd, os.path.expanduser(word)))
            if word.endswith(_SCRIPTS) and path not in self._scripts and os.path.isfile(path):
                self._scripts.append(path)
                continue
            is_partial = is_cut and not word.endswith("/")
            inside = os.path.relpath(path, self._cwd)
            if inside.startswith("..") or "/" in inside:
                whole = os.path.dirname(path) if is_partial else path
                if whole.count("/") > 1 and not f"{self._cwd}/".startswith(f"{whole}/"):
                    self._far[whole] = None
            elif is_partial and len(inside) > 2:
                self._starts.add(inside)
            elif not is_partial and not inside.startswith("."):
                self._names.add(inside)
