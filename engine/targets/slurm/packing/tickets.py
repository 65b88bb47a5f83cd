"""Settles who has each point of a pack: one slot, or the daemon that withdraws it.

A ticket is a symbolic link to its holder's name, as making one is atomic on NFS too.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.targets.slurm.paths import slurm_folder

WITHDRAWN = "withdrawn"
BEGUN_NOTE = "gpudeck: a slot is in working order"  # so what is left may be submitted again


class Tickets(NamedTuple):
    """The folder that lists a pack's points, and holds the ticket of each that has been taken."""

    deck: DeckFolder
    token: str

    @staticmethod
    def tokens(deck: DeckFolder) -> list[str]:
        """List the packs that have a folder."""
        with suppress(FileNotFoundError):
            return os.listdir(Tickets(deck, "").path)
        return []

    @property
    def path(self) -> str:
        return f"{slurm_folder(self.deck)}/packs/{self.token}"

    def create(self, points: Sequence[int]) -> None:
        os.makedirs(self.path, 0o700, exist_ok=True)
        write_atomic(f"{self.path}/points", str(list(points)), mode=0o600)

    def free(self) -> list[int]:
        """List the points that nobody has, in the order in which they are to run."""
        with suppress(FileNotFoundError):
            taken = set(os.listdir(self.path))
            return [job for job in read_json(f"{self.path}/points") or () if str(job) not in taken]
        return []

    def take(self, job: int, holder: str) -> bool:
        """Take a point's ticket, and say whether it is the holder's now."""
        with suppress(FileExistsError, FileNotFoundError):
            os.symlink(holder, f"{self.path}/{job}")
        return self._holder(job) == holder

    def give_back(self, job: int) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.path}/{job}")

    def begin_anew(self) -> None:
        """Forget what the slots did before Slurm requeued the allocation."""
        with suppress(FileNotFoundError):
            os.unlink(f"{self.path}/late")
        for job, holder in self.holders().items():
            if holder != WITHDRAWN:
                self.give_back(job)

    def mark_late(self) -> None:
        """Note that a slot has ended, so that none which starts now has the whole allocation."""
        with suppress(OSError):
            write_atomic(f"{self.path}/late", "", mode=0o600)

    def is_late(self) -> bool:
        return os.path.exists(f"{self.path}/late")

    def holders(self) -> dict[int, str | None]:
        """Return the holder of each ticket that has been taken."""
        with suppress(FileNotFoundError):
            jobs = [int(name) for name in os.listdir(self.path) if name.isdecimal()]
            return {job: self._holder(job) for job in jobs}
        return {}

    def _holder(self, job: int) -> str | None:
        with suppress(FileNotFoundError):
            return os.readlink(f"{self.path}/{job}")
        return None
