"""Asks git about a folder: its repository, its files and what is not committed."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from typing import Any

from gpudeck.backends.protocol.paths import LAUNCHER
from gpudeck.common.errors import UserError
from gpudeck.common.secrets import masked_code

DIFF_LIMIT = 256 << 10
SHELL_SCRIPTS = (".sh", ".bash", ".zsh", ".sbatch", ".slurm")
_MOST_UNTRACKED = 100
_PATH = re.compile(r"[\w./+@-]+")
_NAMED = re.compile(r"^\./|\.(py|sh|bash|zsh|ya?ml|json|toml|ini|cfg|conf|gin)$")


def root_of(folder: str) -> str | None:
    """Return the root of the repository that holds a folder, without starting git."""
    path = os.path.realpath(folder)
    while not os.path.exists(f"{path}/.git"):
        if path == "/":
            return None
        path = os.path.dirname(path)
    return path


def files(root: str, *, tracked: bool = True, untracked: bool = True) -> list[str]:
    """List tracked files and untracked ones that are not ignored, in submodules too."""
    wanted = ["-c", "--recurse-submodules"] if not untracked else ["-c", "-o", "--exclude-standard"]
    listing = _finish(_start(root, "ls-files", "-z", "-t", *wanted), 120)
    if listing is None:
        raise UserError(f"git cannot list the files of {root}. Try `git status`.", key="snapshot")
    names = []
    for entry in dict.fromkeys(map(os.fsdecode, listing.split(b"\0")[:-1])):
        name, path = entry[2:].rstrip("/"), f"{root}/{entry[2:]}".rstrip("/")
        if untracked and os.path.exists(f"{path}/.git") and not os.path.islink(path):
            inner = files(path, tracked=tracked or entry[0] == "?")
            names += [f"{name}/{each}" for each in inner]
        elif tracked or entry[0] == "?":
            names.append(name)
    return names


def state(root: str, named: Iterable[str] = ()) -> dict[str, Any] | None:
    """Return the remote, the commit, and what is not committed, all without credentials.

    Code that git does not track is not committed either. `named` are the paths that the command
    names, whose scripts count even if git ignores them or they lie elsewhere.
    """
    scripts = {os.path.relpath(path, root) for path in named if _is_script(path)}
    inside = [f":(literal){name}" for name in scripts if not name.startswith("../")]
    code = [f"*{suffix}" for suffix in (".py", *SHELL_SCRIPTS)]
    asked = [
        _start(root, "rev-parse", "--verify", "--quiet", "HEAD"),
        _start(root, "config", "--get", "remote.origin.url"),
        _start(root, "diff", "--no-ext-diff", "--no-textconv", "--no-color", "HEAD"),
        _start(root, "ls-files", "-z", "-o", "--exclude-standard", "--", *code),
        _start(root, "ls-files", "-z", "--recurse-submodules", "--", *inside) if inside else None,
    ]
    answers = [_finish(process, 3) for process in asked]
    commit, remote, diff, new, known = (
        None if answer is None else answer[:DIFF_LIMIT].decode(errors="replace")
        for answer in answers
    )
    if commit is None:
        return None
    untracked = {*(new or "").split("\0")[:-1], *(scripts - set((known or "").split("\0")))}
    dirty: bool | None = bool(diff or untracked)
    if not dirty and (diff is None or new is None):  # git did not answer
        dirty = None
    return {
        "remote": remote and without_credentials(remote.strip()),
        "commit": commit.strip(),
        "dirty": dirty,
        "diff": masked_code(diff) if diff else None,
        "untracked": sorted(untracked)[:_MOST_UNTRACKED] or None,
    }


def named_files(command: Sequence[str], cwd: str) -> set[str]:
    """Return the real paths of the scripts and configs that a command, or its shell text, names."""
    words = {word for part in command for word in _PATH.findall(part)}
    paths = (os.path.join(cwd, word) for word in words if _NAMED.search(word))
    return {os.path.realpath(path) for path in paths if os.path.isfile(path)}


def _is_script(path: str) -> bool:
    is_installed = "site-packages/" in path or path == os.path.realpath(LAUNCHER)
    return not is_installed and path.endswith((".py", *SHELL_SCRIPTS))


def without_credentials(url: str) -> str:
    """Remove the user and password from a URL."""
    return re.sub(r"^(\w[\w+.-]*://)[^/]*@", r"\1", url)


def _start(root: str, *arguments: str) -> subprocess.Popen[bytes] | None:
    # Whichever shell started the daemon must not point git at another repository.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    try:
        return subprocess.Popen(
            ["git", "--no-optional-locks", "-C", root, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )
    except OSError:
        return None


def _finish(process: subprocess.Popen[bytes] | None, timeout: float) -> bytes | None:
    """Return git's output, or None if it failed or took too long."""
    if process is None:
        return None
    with process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            return None
    return output if process.returncode == 0 else None
