"""Says what kind of program a command's words start."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

SHELLS = frozenset(("sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"))
# Programs that only pass their input on, and end when it does.
FILTERS = frozenset(
    ("tee", "cat", "grep", "egrep", "sed", "awk", "gawk", "mawk", "ts", "tr", "cut", "head", "tail")
)
# Commands that prepare for the real one, and write no script.
SET_UP = frozenset(
    ("cd", "set", "source", ".", "conda", "module", "ulimit", "umask", "mkdir", "trap", "unset")
)
_WRAPPERS = ("env", "exec", "nohup", "time", "command")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_LAUNCHERS = ("torchrun", "deepspeed", "accelerate", "swift", "srun", "mpirun", "uv")


class ShellCall(NamedTuple):
    """A shell with its options, and what it is told to run."""

    position: int  # of the word that holds the text, or names the script
    inline: bool  # it is text, after `-c`


def program_index(words: Sequence[str]) -> int:
    """Return the index of the real program, past `env A=1`, `nohup` and the like."""
    for index, word in enumerate(words):
        if not (os.path.basename(word) in _WRAPPERS or re.match(r"\w+=", word)):
            return index
    return 0


def program(words: Sequence[str]) -> str:
    """Return the name of the real program, without its folder."""
    return os.path.basename(words[program_index(words)]) if words else ""


def is_python(name: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(name)))


def does_the_work(words: Sequence[str]) -> bool:
    """Return whether the words start an interpreter, a launcher or a script, not a utility."""
    for word in words[: program_index(words) + 1]:
        if is_python(word) or os.path.basename(word) in (*_LAUNCHERS, *SHELLS):
            return True
        if word.startswith("./") or word.endswith((".py", ".sh")):
            return True
    # It may also follow a wrapper with options of its own, as in `timeout 2h python train.py`.
    return any(is_python(word) or word in _LAUNCHERS for word in words)


def shell_call(words: Sequence[str]) -> ShellCall | None:
    """Return what the words tell a shell to run, if they start one."""
    if program(words) not in SHELLS:
        return None
    index, inline = program_index(words) + 1, False
    while index < len(words) and words[index].startswith(("-", "+")):
        letters = "" if words[index].startswith("--") else words[index]
        if "s" in letters or words[index] in ("--rcfile", "--init-file"):
            return None
        inline = inline or "c" in letters
        index += 2 if letters.endswith(("o", "O")) else 1
    return ShellCall(index, inline) if index < len(words) else None
