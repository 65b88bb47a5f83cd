"""Keeps track of the steps of a script that runs without Slurm, in a folder of its attempt.

N          step N, holding the identities of its tasks
gpu-K      locked by the step that has the job's K-th GPU
"""

from __future__ import annotations

import fcntl
import itertools
import os
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from gpudeck.engine.probes import processes


class Step:
    """Takes a step's number and, if it asks for some of the job's GPUs, waits until it has them."""

    def __init__(self, folder: str, gpus: int, *, shares: bool) -> None:
        self._folder, self._wanted, self._shares = folder, gpus, shares
        self._locks = ExitStack()
        self.gpus: list[str] = []  # none where it sees all that the job has
        self.number = 0

    def __enter__(self) -> Step:
        for self.number in itertools.count():
            with suppress(FileExistsError), open(f"{self._folder}/{self.number}", "x"):
                break
        ours = [gpu for gpu in os.environ.get("SLURM_JOB_GPUS", "").split(",") if gpu]
        if self._wanted > len(ours):
            raise ValueError(f"the step asks for {self._wanted} GPUs, and the job has {len(ours)}")
        self.gpus = ours[: self._wanted]
        while self._wanted and not self._shares and not self._take(ours):
            time.sleep(0.2)
        return self

    def __exit__(self, *_: object) -> None:
        self._locks.close()

    def announce(self, pids: Iterable[int]) -> None:
        """Note the step's tasks, so that `signal_tasks` finds them."""
        tasks = filter(None, map(processes.read_process, pids))
        with open(f"{self._folder}/{self.number}", "w") as file:
            file.write("\n".join(task.identity for task in tasks))

    def _take(self, ours: list[str]) -> bool:
        self.gpus = []
        with open(f"{self._folder}/choosing", "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            for index, gpu in enumerate(ours):
                lock = self._locks.enter_context(open(f"{self._folder}/gpu-{index}", "w"))  # noqa: SIM115
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self.gpus.append(gpu)
                if len(self.gpus) == self._wanted:
                    return True
            self._locks.close()
        return False


def signal_tasks(folder: str, number: int) -> None:
    """Send a signal to the tasks of every step that is running."""
    for name in filter(str.isdecimal, os.listdir(folder)):
        with open(f"{folder}/{name}") as file:
            for task in filter(None, map(processes.find_by_identity, file.read().split("\n"))):
                task.send(number)
