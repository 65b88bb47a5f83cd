"""Says where a deck keeps things: in a folder per host under the home, and in /tmp."""

from __future__ import annotations

import errno
import os
import stat
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from gpudeck.common.errors import UserError


class DeckFolder(NamedTuple):
    """Gives the paths in the folder of a deck, which is one host's queue."""

    path: str
    visitor: str = ""  # this host's name, if the deck is another's

    @classmethod
    def of_this_host(cls, home: str | os.PathLike[str] | None = None) -> DeckFolder:
        """Return this host's deck, under `home`, `GPUDECK_HOME` or the default."""
        state = xdg_folder("XDG_STATE_HOME", "~/.local/state")
        chosen = home or os.environ.get("GPUDECK_HOME") or f"{state}/gpudeck"
        return cls(os.path.join(os.path.realpath(os.path.expanduser(chosen)), _host_name()))

    @property
    def home(self) -> str:
        return os.path.dirname(self.path)

    @property
    def host(self) -> str:
        return os.path.basename(self.path)

    @property
    def jobs(self) -> str:
        return f"{self.path}/jobs"

    @property
    def unfinished(self) -> str:
        """The folder with an empty file per unfinished job, for other hosts to list."""
        return f"{self.path}/unfinished"

    @property
    def requests(self) -> str:
        """The folder where other hosts leave `cancel-<id>` files."""
        return f"{self.path}/requests"

    @property
    def submitters(self) -> str:
        """The folder of the stored environments that jobs were queued from."""
        return f"{self.path}/submitters"

    @property
    def snapshots(self) -> str:
        return f"{self.path}/snapshots"

    @property
    def shared(self) -> str:
        """The folder through which other login nodes take part in the deck."""
        return f"{self.path}/shared"

    @property
    def databases(self) -> str:
        """The folder of the store. A visitor's is a copy, on its own disk."""
        return self.runtime().rstrip("/") if self.visitor else self.path

    @property
    def last_settings(self) -> str:
        """The daemon's copy of the last valid settings."""
        return f"{self.path}/settings.json"

    @property
    def limits(self) -> str:
        """The copy of the GPU limits, from which a damaged store gets them back."""
        return f"{self.path}/limits.json"

    @property
    def set_aside(self) -> str:
        """The copy of what is set aside, from which a damaged store gets it back."""
        return f"{self.path}/set-aside.json"

    @property
    def daemon_log(self) -> str:
        return f"{self.path}/daemon.log"

    def create(self) -> None:
        os.makedirs(self.home, 0o700, exist_ok=True)
        for folder in (self.path, self.jobs, self.unfinished, self.requests, self.submitters):
            os.makedirs(folder, 0o700, exist_ok=True)

    def neighbours(self) -> list[DeckFolder]:
        """List the decks of the other hosts that share this home."""
        names = sorted(os.listdir(self.home)) if os.path.isdir(self.home) else []
        ours = self.visitor or self.host
        visitors = {name: "" if name == ours else ours for name in names if name != self.host}
        decks = [DeckFolder(f"{self.home}/{name}", visitor) for name, visitor in visitors.items()]
        return [deck for deck in decks if os.path.isdir(deck.jobs)]

    def runtime(self, name: str = "") -> str:
        """Return a path in the deck's folder for locks and sockets, which cannot be on NFS.

        It is under /tmp whatever TMPDIR says, so that every shell of the user finds the same one.
        """
        parent = f"/tmp/gpudeck-{os.getuid()}"
        key = os.fsencode(f"{self.path}:{self.visitor}" if self.visitor else self.path)
        folder = f"{parent}/{zlib.crc32(key):08x}{zlib.adler32(key):08x}"
        for path in (parent, folder):
            try:
                found = os.lstat(path)
            except FileNotFoundError:
                os.makedirs(path, 0o700, exist_ok=True)
                found = os.lstat(path)
            private = found.st_uid == os.getuid() and not found.st_mode & 0o077
            if not (stat.S_ISDIR(found.st_mode) and private):
                raise UserError(f"{path} must be a folder that only you can open. Remove it.")
        return os.path.join(folder, name)


class DeckIdentity:
    """Tells a deck from a new one that was made in its place, after the user deleted it."""

    def __init__(self, deck: DeckFolder) -> None:
        self._jobs = deck.jobs
        self._descriptor = os.open(deck.jobs, os.O_RDONLY)  # keeps its inode from being reused

    def exists(self) -> bool:
        """Say whether the deck that was opened is still at its path."""
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(self._jobs))
        except OSError as error:  # other errors, as of a server that is down, may pass
            return error.errno not in (errno.ENOENT, errno.ESTALE)


def xdg_folder(variable: str, default: str) -> str:
    """Return the folder that an XDG variable names, or the default if it is not absolute."""
    chosen = os.environ.get(variable, "")
    return chosen if os.path.isabs(chosen) else os.path.expanduser(default)


def allocation_id(environment: Mapping[str, str] = os.environ) -> str:
    """Return the id of the cluster allocation that a shell is in, or "" if it is in none."""
    return environment.get("SLURM_JOB_ID", "")


def _host_name() -> str:
    if name := os.environ.get("GPUDECK_HOST"):
        if "/" in name or ":" in name or name.startswith("."):
            raise UserError(f"GPUDECK_HOST is '{name}'. Use a plain name, with no '/' or ':'.")
        return name
    name = os.uname().nodename.split(".")[0]
    # An allocation has its own GPUs and limits, and its processes end with it.
    allocation = allocation_id()
    return f"{name}-job{allocation}" if allocation.isdecimal() else name
