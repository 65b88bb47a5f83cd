"""The environment that a job was queued from. Jobs from the same shell share one stored copy."""

import json
import os
import resource
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.model.run import from_fields

# In a job: the GPUs that we gave it, and those that its submitter had chosen.
ALLOCATION, OWN_CHOICE = "GPUDECK_ALLOCATION", "GPUDECK_VISIBLE_DEVICES"
REAL_GPUS = "GPUDECK_REAL_GPUS"  # tells a backend that it must not fall back to the CPU
HOOK_FOLDER = "gpudeck-snapshot-hook"  # on the PYTHONPATH of a job that has a snapshot
_LIMITS = ("NOFILE", "STACK", "MEMLOCK", "CORE", "AS", "DATA", "NPROC", "CPU", "FSIZE")
# They describe the job or rank that the submitter itself runs in.
OWN_VARIABLES = frozenset(
    ("GPUDECK_JOB_ID", "GPUDECK_ATTEMPT", "GPUDECK_OUTPUT", "GPUDECK_EVENTS", "GPUDECK_TOKEN")
) | {
    ALLOCATION,
    OWN_CHOICE,
    "GPUDECK_GPUS",
    REAL_GPUS,
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "MASTER_PORT",
    "PET_MASTER_PORT",
}


class ShellEnvironment(NamedTuple):
    """Holds the variables, umask, CPUs, niceness and ulimits of a submitter's shell."""

    environment: dict[str, str]
    umask: int
    cpus: Sequence[int] = ()
    nice: int = 0
    limits: Mapping[str, int] = {}
    hard_limits: Mapping[str, int] = {}
    scripts: Mapping[str, str] = {}  # the batch scripts that it submitted, by path

    @classmethod
    def current(cls) -> "ShellEnvironment":
        """Capture this process's environment, without what a job around it has added."""
        environment = outside_job(os.environ)
        if os.environ.get(ALLOCATION, False) == environment.get("CUDA_VISIBLE_DEVICES"):
            del environment["CUDA_VISIBLE_DEVICES"]
            if OWN_CHOICE in os.environ:
                environment["CUDA_VISIBLE_DEVICES"] = os.environ[OWN_CHOICE]
        with open("/proc/self/status", "rb") as status:  # os.umask cannot read without setting
            line = next((line for line in status if line.startswith(b"Umask:")), b"Umask: 022")
        soft, hard = ({n: resource.getrlimit(_limit(n))[i] for n in _LIMITS} for i in (0, 1))
        cpus, nice = sorted(os.sched_getaffinity(0)), os.getpriority(os.PRIO_PROCESS, 0)
        return cls(environment, int(line.split()[1], 8), cpus, nice, soft, hard)

    def has_our_limits(self) -> bool:
        """Say whether this process already has its CPUs, niceness and ulimits."""
        ours = {name: resource.getrlimit(_limit(name)) for name in self.limits}
        return (
            set(self.cpus) == os.sched_getaffinity(0)
            and self.nice == os.getpriority(os.PRIO_PROCESS, 0)
            and all(ours[n] == (soft, self.hard_limits.get(n)) for n, soft in self.limits.items())
        )

    def adopt_limits(self) -> list[str]:
        """Apply its CPUs, niceness and ulimits to this process, and list any that could not be."""
        unmet = []
        with suppress(OSError):
            os.sched_setaffinity(0, self.cpus)
        try:
            os.setpriority(os.PRIO_PROCESS, 0, self.nice)
        except OSError:
            unmet.append("niceness")
        for name, soft in self.limits.items():
            most = resource.getrlimit(_limit(name))[1]
            for pair in ((soft, self.hard_limits.get(name, most)), (soft, most), (most, most)):
                with suppress(OSError, ValueError):
                    resource.setrlimit(_limit(name), pair)
                    break
            if resource.getrlimit(_limit(name))[0] != soft:
                unmet.append(f"{name} limit")
        return unmet

    @staticmethod
    def load(deck: DeckFolder, name: str) -> "ShellEnvironment":
        return _load(f"{deck.submitters}/{name}")

    def save(self, deck: DeckFolder) -> str:
        """Store it, unless it is stored, and return its name. Call it with the write lock held."""
        from zlib import crc32

        data = json.dumps(self._asdict(), sort_keys=True).encode()
        checksum = crc32(data)
        while True:
            name = f"{checksum:08x}"
            try:
                with open(f"{deck.submitters}/{name}", "rb") as stored:
                    if stored.read() == data:
                        return name
                checksum += 1
            except FileNotFoundError:
                break
        with open(f"{deck.submitters}/{name}", "wb", opener=_private) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # the store will promise a job that needs it
        return name


def outside_job(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without those that belong to the job which this process is part of."""
    kept = {name: value for name, value in environment.items() if name not in OWN_VARIABLES}
    if HOOK_FOLDER in kept.get("PYTHONPATH", ""):
        entries = kept.pop("PYTHONPATH").split(":")
        if own := [entry for entry in entries if not entry.endswith(HOOK_FOLDER)]:
            kept["PYTHONPATH"] = ":".join(own)
    return kept


def ceilings() -> dict[str, float]:
    """Return this process's hard ulimits and priority, which nothing that it starts can exceed."""
    hard = {name: resource.getrlimit(_limit(name))[1] for name in _LIMITS}
    found = {name: float("inf") if value < 0 else value for name, value in hard.items()}
    return {**found, "priority": -os.getpriority(os.PRIO_PROCESS, 0)}


def lift_own_limits() -> None:
    """Raise this process's soft ulimits, so that one shell's limits cannot end the daemon."""
    for name in ("NOFILE", "AS", "DATA", "NPROC", "CPU", "FSIZE"):
        with suppress(OSError, ValueError):
            resource.setrlimit(_limit(name), (resource.getrlimit(_limit(name))[1],) * 2)


def _limit(name: str) -> int:
    return int(getattr(resource, f"RLIMIT_{name}"))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@lru_cache(maxsize=64)
def _load(path: str) -> ShellEnvironment:
    if (data := read_json(path)) is None:
        raise UserError(
            f"The job's environment, {path}, is missing or damaged. Use `gpudeck retry --fresh`.",
            cause="missing_file",
        )
    submitter: ShellEnvironment = from_fields(ShellEnvironment, data)
    return submitter
