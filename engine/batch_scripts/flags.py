"""Reads the options of sbatch and srun as getopt does, and lets unknown ones through.

Sites and later versions add options, so only Slurm can say that one is wrong.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Each is `long[/short]`, and ends with `?` if its value is optional.
_SHARED_VALUES = """account/A acctg-freq bb bbf begin/b chdir/D cluster-constraint clusters/M
    comment constraint/C container container-id core-spec/S cores-per-socket cpu-freq cpus-per-gpu
    cpus-per-task/c deadline delay-boot dependency/d distribution/m error/e exclude/x export extra
    extra-node-info/B gid gpu-bind gpu-freq gpus/G gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint input/i job-name/J licenses/L mail-type mail-user mcs-label mem mem-bind
    mem-per-cpu mem-per-gpu mincpus network nodefile/F nodelist/w nodes/N ntasks/n ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output/o partition/p power prefer
    priority profile qos/q reservation segment signal sockets-per-node switches thread-spec
    threads-per-core time/t time-min tmp tres-bind tres-per-task uid wckey exclusive? nice?
    no-kill/k? propagate?"""
_SHARED_SWITCHES = """contiguous help/h hold/H overcommit/O oversubscribe/s quiet/Q reboot
    spread-job test-only usage use-min-nodes verbose/v version/V"""
_ALIASES = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters", "workdir": "chdir"}


class Flag(NamedTuple):
    """One option as it was given."""

    name: str  # the long one, in full
    value: str | None
    line: int = 0  # in the script, or 0 if it came from elsewhere

    def __str__(self) -> str:
        dashes = "-" if len(self.name) == 1 else "--"
        return dashes + (self.name if self.value is None else f"{self.name}={self.value}")


class Grammar:
    """Knows which of a program's options take a value."""

    def __init__(self, with_values: str, switches: str) -> None:
        self._needs_value: dict[str, bool | None] = {}  # None where it is optional
        self._short: dict[str, str] = {}
        for entries, needs_value in ((with_values, True), (switches, False)):
            for entry in entries.split():
                name, _, letter = entry.rstrip("?").partition("/")
                self._needs_value[name] = None if entry.endswith("?") else needs_value
                self._short[letter] = name

    def read(self, words: Sequence[str]) -> tuple[list[Flag], list[str]]:
        """Return the leading options, and the words from the first that is no option."""
        flags, rest = [], list(reversed(words))
        while rest and rest[-1].startswith("-") and rest[-1] != "-":
            word, value = rest.pop(), None
            if word == "--":
                break
            if word.startswith("--"):
                written, equals, attached = word[2:].partition("=")
                name, value = self._in_full(written), attached if equals else None
            else:
                name, value = self._short.get(word[1], word[1]), word[2:] or None
                if value and self._needs_value.get(name) is False:  # as in -ul
                    rest.append(f"-{value}")
                    value = None
            if value is None and self._needs_value.get(name):
                if not rest:
                    raise ValueError(f"--{name} needs a value")
                value = rest.pop()
            flags.append(Flag(name, value))
        return flags, rest[::-1]

    def _in_full(self, written: str) -> str:
        written = _ALIASES.get(written, written)
        fitting = [name for name in self._needs_value if name.startswith(written)]
        return fitting[0] if len(fitting) == 1 else written


def last_values(flags: Sequence[Flag]) -> Mapping[str, str]:
    """Return the value that counts for each option, which is empty for a switch."""
    return {flag.name: flag.value or "" for flag in flags}


SBATCH = Grammar(
    f"{_SHARED_VALUES} array/a batch export-file kill-on-invalid-dep wait-all-nodes wrap "
    "get-user-env?",
    f"{_SHARED_SWITCHES} ignore-pbs no-requeue parsable requeue wait/W",
)
SRUN = Grammar(
    f"{_SHARED_VALUES} accel-bind bcast-exclude cpu-bind cpu_bind epilog het-group jobid mpi "
    "msg-timeout prolog relative/r slurmd-debug task-epilog task-prolog threads/T wait/W "
    "container-image container-mounts container-name container-workdir "
    "bcast? immediate/I? kill-on-bad-exit/K?",
    f"{_SHARED_SWITCHES} disable-status/X exact label/l multi-prog overlap preserve-env/E pty "
    "unbuffered/u",
)
