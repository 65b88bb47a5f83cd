"""Rebuilds a work tree as a run found it, from its commit and what was not committed.

The index and any new objects go to a scratch folder, so the user's repository is only read.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from typing import Any

from gpudeck.engine.probes.git import DIFF_LIMIT

_PATIENCE = 30  # seconds
_SECTION = re.compile(r"^(?=diff --git )", re.MULTILINE)
_NAME = re.compile(r'diff --git .* "?[a-z]/(.*?)"?$', re.MULTILINE)


class GitTree:
    """Holds the tracked files of one run. Raises LookupError if git cannot tell them."""

    def __init__(self, root: str, state: Mapping[str, Any], scratch: str) -> None:
        self._root = root
        self._variables = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
        self._variables["GIT_NO_LAZY_FETCH"] = "1"
        commit = str(state.get("commit"))
        objects = self._git("rev-parse", "--git-path", "objects")
        if objects is None or not re.fullmatch(r"[0-9a-f]{7,64}", commit):
            raise LookupError(f"git cannot read {root}")
        os.makedirs(f"{scratch}/objects/info")
        with open(f"{scratch}/objects/info/alternates", "wb") as file:
            file.write(os.path.join(os.fsencode(root), objects))
        self._variables["GIT_OBJECT_DIRECTORY"] = f"{scratch}/objects"
        self._variables["GIT_INDEX_FILE"] = f"{scratch}/index"
        if self._git("read-tree", commit) is None:
            raise LookupError(f"{root} no longer has the commit {commit[:12]}")
        self.untracked = set(state.get("untracked") or ())
        self.unknown: set[str] = set()  # the files whose edits could not be made again
        diff = state.get("diff") or ""
        self.is_whole = len(diff.encode()) < DIFF_LIMIT * 0.99 and bool(
            diff or self.untracked or state.get("dirty") is False
        )
        if diff and not self._apply(diff):  # it was cut short, or has a binary file or a secret
            for section in filter(None, _SECTION.split(diff)):
                if not self._apply(section):
                    self.unknown.update(_NAME.findall(section)[:1])
        entries = (self._git("ls-files", "--stage", "-z") or b"").split(b"\0")[:-1]
        pairs = (os.fsdecode(entry).split("\t", 1) for entry in entries)
        self.blobs = {name: facts.split()[1] for facts, name in pairs}

    def read(self, name: str, largest: int) -> bytes | None:
        """Return a tracked file, or None if it is not known or is larger than this."""
        if name in self.unknown or (blob := self.blobs.get(name)) is None:
            return None
        size = self._git("cat-file", "-s", blob)
        return self._git("cat-file", "blob", blob) if size and int(size) <= largest else None

    def _apply(self, diff: str) -> bool:
        words = "apply", "--cached", "--whitespace=nowarn"
        return self._git(*words, text=diff.encode()) is not None

    def _git(self, *words: str, text: bytes = b"") -> bytes | None:
        settings = "core.splitIndex=false", "core.fsmonitor=", "core.hooksPath=/dev/null"
        command = ["git", "-C", self._root, *(w for each in settings for w in ("-c", each)), *words]
        try:
            done = subprocess.run(
                command, input=text, capture_output=True, env=self._variables, timeout=_PATIENCE
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        return None if done.returncode else done.stdout
