"""Takes a snapshot: copies a git work tree's code, and notes the state of its other files.

files/          the Python source and the scripts, under their paths in the work tree
watched.jsonl   a line for each file whose changes are reported, the most telling first
uncopied        the modules beside those that have no copy, as git ignores them
written.json    the files that the jobs' shell commands write
git.json        the commit, and what was not committed
"""

from __future__ import annotations

import json
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.probes import git
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.snapshots.sources import Source, digest_of

CONFIGS = (".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".conf", ".gin", ".env")
INPUTS = (*CONFIGS, *git.SHELL_SCRIPTS, ".xml", ".jinja", ".j2")  # read, as a rule, not written
_INSTALLED = re.compile(r"(^|/)(site-packages|node_modules)/")
_RESULTS = re.compile(r"(^|[/_.-])(run|output|result|score|metric|log|checkpoint|wandb)s?[/_.-]")


class WatchedFile(NamedTuple):
    """Holds the state at submit of a file whose changes are reported."""

    name: str
    size: int
    modified: int  # in nanoseconds
    digest: str | None  # None for a file that was too large to read, which goes by its time


def take_snapshot(
    deck: DeckFolder,
    root: str,
    named: Iterable[str],
    settings: Settings,
    *,
    scripts: Collection[str] = (),
    written: Collection[str] = (),
    only_read: Collection[str] = (),
) -> str:
    """Take a snapshot, and return its folder.

    `named` are paths that the jobs' commands name, and `scripts` those that they run. They write
    the paths that match a pattern in `written`, except those in `only_read`.
    """
    found = _candidates(deck, root, [*named, *scripts])
    fitting = (name for name, size in found.items() if size <= settings.snapshot_file_limit)
    code = [name for name in fitting if (path := f"{root}/{name}") in scripts or _is_code(path)]
    if (total := sum(found[name] for name in code)) > settings.snapshot_limit:
        raise UserError(
            f"A snapshot of {root} would copy {format_size(total)} of code, and the limit is "
            f"{format_size(settings.snapshot_limit)}. Add what is generated to .gitignore, "
            "or raise snapshot_limit in the settings.",
            key="snapshot",
        )
    snapshot = f"{deck.snapshots}/{os.urandom(6).hex()}"
    try:
        os.makedirs(f"{snapshot}/files", 0o700)
        for name in code:
            os.makedirs(os.path.dirname(f"{snapshot}/files/{name}"), exist_ok=True)
            shutil.copy2(f"{root}/{name}", f"{snapshot}/files/{name}")
        with open(f"{snapshot}/watched.jsonl", "w") as file:
            for entry in _watch(root, found, set(code), settings):
                file.write(json.dumps(entry) + "\n")
        with open(f"{snapshot}/uncopied", "wb") as listing:
            listing.write(os.fsencode("\0".join(_uncopied_modules(root, set(code)))))
        with open(f"{snapshot}/written.json", "w") as file:
            json.dump(_matching(root, found, written, only_read), file)
        with open(f"{snapshot}/git.json", "w") as file:
            json.dump(git.state(root, named), file)
    except OSError as error:
        shutil.rmtree(snapshot, ignore_errors=True)
        problem = f"{error.filename}: {error.strerror}"
        raise UserError(f"Cannot take a snapshot of {root}. {problem}.", key="snapshot") from None
    return snapshot


def git_state(snapshot: str) -> Any:
    """Return the commit and the uncommitted changes that a snapshot was taken from."""
    return read_json(f"{snapshot}/git.json")


def written_by_shell(snapshot: str) -> list[str]:
    """List the project's files that the shell commands of a snapshot's jobs write."""
    return read_json(f"{snapshot}/written.json") or []


def watched_files(snapshot: str) -> Iterator[WatchedFile]:
    """Yield the files as they were at submit. A snapshot of 0.1.0 has a copy of each instead."""
    if os.path.exists(path := f"{snapshot}/watched.jsonl"):
        with open(path) as file:
            yield from (WatchedFile(*json.loads(line)) for line in file)
        return
    files = f"{snapshot}/files"
    for folder, _, names in os.walk(files):
        for path in (f"{folder}/{name}" for name in names):
            yield _watched(files, os.path.relpath(path, files), read=True)


def edited_code(root: str, snapshot: str) -> list[str]:
    """List the frozen files whose originals have been edited, by anyone but the snapshot's jobs."""
    written = set(written_by_shell(snapshot))
    return [
        file.name
        for file in watched_files(snapshot)
        if file.name not in written
        and os.path.isfile(f"{snapshot}/files/{file.name}")
        and Source("code", file.size, file.modified, file.digest).differs_from(
            f"{root}/{file.name}"
        )
    ]


def looks_like_results(name: str) -> bool:
    """Say whether a path's name suggests a run's output, as `logs/` and `results.json` do."""
    return bool(_RESULTS.search(name.lower()))


def _candidates(deck: DeckFolder, root: str, named: Iterable[str]) -> dict[str, int]:
    """Return the size of each file that git tracks, and of new code and configs."""
    new = [name for name in git.files(root, tracked=False) if not _INSTALLED.search(name)]
    names = [os.path.relpath(path, root) for path in named if path.startswith(f"{root}/")]
    names += git.files(root, untracked=False)
    names += [name for name in new if name.endswith(CONFIGS) and not looks_like_results(name)]
    names += [name for name in new if _is_code(f"{root}/{name}")]
    sizes = {}
    for name in names:
        with suppress(OSError):
            status = os.lstat(path := f"{root}/{name}")
            if stat.S_ISREG(status.st_mode) and not path.startswith(f"{deck.home}/"):
                sizes[name] = status.st_size
    return sizes


def _matching(
    root: str, names: Iterable[str], patterns: Collection[str], spared: Collection[str]
) -> list[str]:
    exact, loose = set(patterns), [pattern for pattern in patterns if "*" in pattern]
    return [
        name
        for name in names
        if (path := f"{root}/{name}") in exact
        or (path not in spared and any(fnmatchcase(path, pattern) for pattern in loose))
    ]


def _uncopied_modules(root: str, code: set[str]) -> Iterator[str]:
    for folder in {os.path.dirname(name) for name in code}:
        with suppress(OSError), os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                name = os.path.join(folder, entry.name) + ("/__init__.py" if entry.is_dir() else "")
                if name.endswith(".py") and name not in code and os.path.exists(f"{root}/{name}"):
                    yield name


def _is_code(path: str) -> bool:
    if suffix := os.path.splitext(path)[1]:
        return suffix in (".py", *git.SHELL_SCRIPTS)
    with suppress(OSError), open(path, "rb", opener=_without_waiting) as file:
        return file.read(2) == b"#!"
    return False


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _watch(
    root: str, sizes: dict[str, int], code: set[str], settings: Settings
) -> Iterator[WatchedFile]:
    """Yield configs, then code, then the rest by size. So much is read as may be copied."""
    left = settings.snapshot_limit
    for name in sorted(sizes, key=lambda n: (not n.endswith(CONFIGS), n not in code, sizes[n])):
        read = name in code or sizes[name] <= min(left, settings.snapshot_file_limit)
        left -= max(sizes[name], 32 << 10) if read else 0  # opening a file costs as much as that
        with suppress(OSError):
            yield _watched(root, name, read=read)


def _watched(root: str, name: str, *, read: bool) -> WatchedFile:
    status = os.stat(path := f"{root}/{name}")
    return WatchedFile(name, status.st_size, status.st_mtime_ns, digest_of(path) if read else None)
