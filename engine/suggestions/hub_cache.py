"""Lists what the Hugging Face Hub's local cache holds, without its library or the network."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

Kind = Literal["models", "datasets"]


def cached_ids(kind: Kind) -> list[str]:
    """List the repositories of one kind that have any files here, the newest first."""
    saved = {}
    with suppress(OSError):
        for folder in _root().glob(f"{kind}--*"):
            repo = folder.name.removeprefix(f"{kind}--").replace("--", "/")
            with suppress(OSError):
                if files := snapshot(kind, repo):
                    saved[repo] = files.stat().st_mtime
    return sorted(saved, key=lambda repo: (-saved[repo], repo))


def snapshot(kind: Kind, name: str) -> Path | None:
    """Return the cached folder of `owner/name` or `owner/name@revision`, if there is one."""
    repo, _, revision = name.partition("@")
    folder = _root() / f"{kind}--{repo.replace('/', '--')}"
    with suppress(OSError, ValueError):
        ref = folder / "refs" / (revision or "main")
        commit = ref.read_text().strip() if ref.is_file() else revision
        copies = [path for path in (folder / "snapshots").iterdir() if path.name.startswith(commit)]
        return max(copies, key=lambda path: path.stat().st_mtime, default=None)
    return None


def _root() -> Path:
    variable = os.environ.get
    home = variable("HF_HOME") or f"{variable('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    cache = variable("HF_HUB_CACHE") or variable("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expandvars(os.path.expanduser(cache)))
