"""Lists what the Hugging Face Hub's local cache holds, without its library or the network."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gpudeck.backends.sources.checkpoints import is_weights_file

Kind = Literal["models", "datasets"]


def cached_ids(kind: Kind) -> list[str]:
    """List the names that lead to a model's weights or a data set's files here, the newest first.

    A name has its revision unless that is `main`.
    """
    saved: dict[str, float] = {}
    with suppress(OSError):
        for folder in _root().glob(f"{kind}--*"):
            repo = folder.name.removeprefix(f"{kind}--").replace("--", "/")
            with suppress(OSError, ValueError):
                for revision, copy in _revisions(folder, kind).items():
                    name = repo if revision == "main" else f"{repo}@{revision}"
                    saved[name] = copy.stat().st_mtime
    return sorted(saved, key=lambda name: (-saved[name], name))


def _revisions(folder: Path, kind: Kind) -> dict[str, Path]:
    """Return a repository's usable copies by branch or tag, or by commit if none has a name."""
    copies = {c.name: c for c in folder.glob("snapshots/*") if c.is_dir() and _is_usable(c, kind)}
    refs = folder / "refs"
    commits = {ref: ref.read_text().strip() for ref in refs.rglob("*") if ref.is_file()}
    named = {str(ref.relative_to(refs)): copies[c] for ref, c in commits.items() if c in copies}
    return named or copies


def _is_usable(copy: Path, kind: Kind) -> bool:
    """Say whether a copy has more than a model's tokenizer, or than links to deleted files."""
    wanted = (path for path in copy.iterdir() if kind == "datasets" or is_weights_file(path.name))
    return any(path.exists() for path in wanted)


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
