"""Walks a folder without following links, and adds up the disk that it takes."""

from __future__ import annotations

import math
import os
import stat
import time
from collections.abc import Callable, Iterator


def walk(
    root: str, unreadable: Callable[[OSError], object] = lambda error: None
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield a path and all that is below it, each with its own status."""
    paths = [root]
    while paths:
        path = paths.pop()
        try:
            yield path, (status := os.lstat(path))
            if stat.S_ISDIR(status.st_mode):
                paths += [f"{path}/{name}" for name in os.listdir(path)]
        except FileNotFoundError:  # a run deletes old checkpoints while we look
            continue
        except OSError as error:
            unreadable(error)


def size_of(root: str, seconds: float = math.inf) -> tuple[int, bool]:
    """Return the bytes that a path takes, as `du` counts them, and whether that is all of it."""
    total, linked, errors = 0, set[tuple[int, int]](), list[OSError]()
    deadline = time.monotonic() + seconds
    for _, status in walk(root, errors.append):
        if (inode := (status.st_dev, status.st_ino)) not in linked:
            total += status.st_blocks * 512
        if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
            linked.add(inode)
        if time.monotonic() > deadline:
            return total, False
    return total, not errors
