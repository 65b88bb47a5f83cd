"""Finds what a script asks of sbatch: in its `#SBATCH` lines, the environment and extra options."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from gpudeck.common.errors import UserError
from gpudeck.common.words import split
from gpudeck.engine.batch_scripts.flags import SBATCH, Flag, last_values

MARKS = ("#SBATCH", "#SLURM")
HETEROGENEOUS = ("hetjob", "packjob")
GPU_FLAGS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
MEMORY_FLAGS = ("mem", "mem-per-cpu", "mem-per-gpu")
_VARIABLE_NAMES = {"array": "ARRAY_INX", "mem": "MEM_PER_NODE", "time": "TIMELIMIT"}
_FROM_VARIABLES = """account array clusters constraint container cpus-per-gpu error exclusive export
    gpus gpus-per-node gpus-per-task gres ignore-pbs input job-name mem mem-per-cpu mem-per-gpu
    no-requeue open-mode output partition qos requeue reservation signal time wait"""
_PBS_NAME = re.compile(r"""(?m)^#PBS[ \t]+-N[ \t]*["']?([^\s"']+)""")
_SWITCHES = ("ignore-pbs", "no-requeue", "requeue", "wait")
_EXCLUDING = (MEMORY_FLAGS, ("requeue", "no-requeue"))


def variable_for(name: str) -> str:
    """Return the name of the variable that sets this option of sbatch."""
    return "SBATCH_" + _VARIABLE_NAMES.get(name, name.upper().replace("-", "_"))


class Directives:
    """Holds a script's options. Variables override its lines, and `extra` overrides both."""

    def __init__(
        self, path: str, text: str, environment: Mapping[str, str], extra: Sequence[str] = ()
    ) -> None:
        self.path, self.text = path, text
        self.lines, self.is_heterogeneous = _in_script(path, text)
        self.extra = _extra(extra)
        self.flags: list[Flag] = []
        for source in (self.lines, list(_from_variables(environment)), self.extra):
            for group in _EXCLUDING:
                if any(flag.name in group for flag in source):
                    self.flags = [flag for flag in self.flags if flag.name not in group]
            self.flags += source
        self._values = last_values(self.flags)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get(self, name: str) -> str:
        """Return an option's value, which is empty if it is absent or a switch."""
        return self._values.get(name, "")

    @property
    def job_name(self) -> str:
        """What Slurm calls the job. sbatch reads the `#PBS` lines of an old script too."""
        pbs = None if "ignore-pbs" in self else _PBS_NAME.search(self.text)
        return self.get("job-name") or (pbs[1] if pbs else os.path.basename(self.path))

    def error(self, name: str, problem: str) -> UserError:
        """Return an error that gives the place of the option, and the option."""
        flag = next(flag for flag in reversed(self.flags) if flag.name == name)
        place = f"{self.path}:{flag.line}" if flag.line else self.path
        return UserError(f"{place}: {flag} {problem}", key="command")


def header_length(lines: Sequence[str]) -> int:
    """Count the lines before the first command, after which sbatch reads no directive."""
    commands = (n for n, line in enumerate(lines) if line.strip()[:1] not in ("", "#"))
    return next(commands, len(lines))


def unread_lines(text: str) -> list[int]:
    """List the lines that look like directives, but are indented or follow a command."""
    lines = text.partition("<<")[0].split("\n")  # a here-document may hold another script
    header = header_length(lines)
    return [
        number
        for number, line in enumerate(lines, 1)
        if re.match(r"\s*#SBATCH\s+-", line) and (number > header or line[0] != "#")
    ]


def words_of(line: str) -> list[str]:
    """Split a directive as sbatch does: a backslash protects a quote or `#`, but no space."""
    words: list[str] = []
    word, quote, escaped = None, "", False
    for char in line.removeprefix(MARKS[0]).removeprefix(MARKS[1]):
        if char.isspace() and not quote:
            words += [] if word is None else [word]
            word, escaped = None, False
        elif escaped:
            word, escaped = (word or "") + char, False
        elif char == "\\":
            escaped = True
        elif char == quote or (char in "'\"" and not quote):
            word, quote = word or "", "" if quote else char
        elif char == "#" and not quote:
            break
        else:
            word = (word or "") + char
    if quote:
        raise ValueError(f"a {quote} is not closed")
    return words if word is None else [*words, word]


def directive(flags: Sequence[Flag]) -> str:
    """Write the line that gives these options."""
    words = (re.sub(r'(["\\])', r"\\\1", str(flag)) for flag in flags)
    return " ".join([MARKS[0], *(f'"{word}"' for word in words)])


@lru_cache(maxsize=16)  # each task of an array asks the same
def _in_script(path: str, text: str) -> tuple[list[Flag], bool]:
    """Return the options of the job's first component, and whether it has others."""
    lines, flags = text.split("\n"), list[Flag]()
    for number, line in enumerate(lines[: header_length(lines)], 1):
        if not line.startswith(MARKS):
            continue
        try:
            found, rest = SBATCH.read(words_of(line))
            if rest and rest[0].lower() in HETEROGENEOUS:
                return flags, True
            if rest and not (found and found[-1].value is None):  # it may be a site's own option
                raise ValueError(f"'{rest[0]}' is no option")
        except ValueError as error:
            problem = f"{path}:{number}: Invalid directive found in batch script: {error}."
            raise UserError(problem, key="command") from None
        flags += [flag._replace(line=number) for flag in found]
    return flags, False


def _from_variables(environment: Mapping[str, str]) -> Iterator[Flag]:
    for name in _FROM_VARIABLES.split():
        if (value := environment.get(variable_for(name))) is None:
            continue
        if name not in _SWITCHES:
            yield Flag(name, value)
        elif re.fullmatch(r"|yes|0*[1-9]\d*", value.lower()):
            yield Flag(name, None)


def _extra(options: Sequence[str]) -> list[Flag]:
    """Read the values of the job option `sbatch`."""
    words = [w for o in options for w in split(o if o.startswith("-") else f"--{o}", key="sbatch")]
    try:
        flags, rest = SBATCH.read(words)
    except ValueError as error:
        raise UserError(f"sbatch: {error}.", key="sbatch") from None
    if rest:
        raise UserError(f"sbatch: '{rest[0]}' is no option. Write NAME=VALUE.", key="sbatch")
    return flags
