"""Knows a checkpoint by its name, and whether it was written to the end."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gpudeck.common.files import open_regular
from gpudeck.engine.model.run import RunSummary

STATE_FILE = "trainer_state.json"
CLOCK_TICK = 0.01  # file times come from a coarser clock than `time.time()`
_FOLDER = re.compile(r"(?:checkpoint|ckpt|(?:global_)?step|iter|epoch)[-_=]?\d+|.+\.ckpt", re.I)
_FILE = re.compile(
    r".+\.(?:ckpt|keras|pth\.tar)"
    r"|.*(?:checkpoint|ckpt|model|last|best|epoch|step|iter|snapshot|weights|state).*\.(?:pth?|h5)"
    r"|(?:checkpoint|ckpt)(?:[-_]?\d+)?(?:\.(?:safetensors|bin|pkl|npz|json|tar|msgpack))?"
    r"|(?:checkpoint|ckpt)[-_]?\d+\.\w+",
    re.I,
)
_BEST = re.compile(r"(?<![a-z])best|best(?![a-z])", re.I)
_PARTIAL = re.compile(r"^\.|^tmp|[-_.](?:tmp|temp|part|partial|incomplete)\b", re.I)
_STEP = re.compile(
    r"(?:step|iter)[-_=]?(\d{1,15})|^(?:checkpoint|ckpt)[-_=]?(\d{1,15})(?:\.|$)", re.I
)
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".distcp", ".msgpack", ".h5")
# A run names its samples and logs after the step too.
_SAMPLES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".svg", ".pdf", ".mp4", ".wav", ".log")


class Checkpoint(NamedTuple):
    """A file or folder that is named like a checkpoint. It may be half written."""

    path: str
    step: int | None
    modified: float


def is_checkpoint_name(name: str, *, folder: bool) -> bool:
    if name.lower().endswith(_SAMPLES):
        return False
    return bool((_FOLDER if folder else _FILE).fullmatch(name)) and not _PARTIAL.search(name)


def is_named_best(name: str, *, folder: bool) -> bool:
    """Say whether this is a name that a run gives to its best weights, such as `best.pth`."""
    may_be = folder or name.endswith((*_WEIGHTS, ".ckpt", ".keras", ".tar", ".pkl", ".npz"))
    return may_be and bool(_BEST.search(name)) and not _PARTIAL.search(name)


def holds_weights(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entry.name.endswith(_WEIGHTS) for entry in islice(entries, 256))
    return False


def is_saved_over(summary: RunSummary) -> bool:
    """Say whether a run's `best.pth`, or its like, has been written again since the run ended."""
    path, saved = summary.best and summary.best.checkpoint, summary.best_time
    # A copy from an archive has lost the fraction of its time.
    return bool(path and saved and saved_at(path) not in (saved, saved // 1, 0))


def step_in(name: str) -> int | None:
    """Return the step in a checkpoint's name."""
    match = _STEP.search(name)
    return int(match[1] or match[2]) if match else None


def saved_at(path: str) -> float:
    """Return when a checkpoint was last written, or 0 if it is gone.

    A folder goes by its weights. Saving over them leaves the folder's own time as it was, while
    adding a note or a score to the folder changes it.
    """
    try:
        if not os.path.isdir(path):
            return os.path.getmtime(path)
        with os.scandir(path) as listing:
            entries = list(islice(listing, 256))
        weights = [entry for entry in entries if entry.name.endswith(_WEIGHTS)]
        times = (entry.stat().st_mtime for entry in weights or entries)
        return max(times, default=os.path.getmtime(path))
    except OSError:
        return 0.0


def is_whole(path: str, *, needs_state: bool = False) -> bool:
    """Return whether a checkpoint was written to the end.

    `needs_state` says that the Trainer wrote it, which writes its state file last.
    """
    try:
        return _is_whole_folder(path, needs_state) if os.path.isdir(path) else _is_whole_file(path)
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return False


def _is_whole_folder(path: str, needs_state: bool) -> bool:
    with os.scandir(path) as entries:
        is_file = {entry.name: entry.is_file() for entry in entries}
    only_samples = all(name.lower().endswith(_SAMPLES) for name in is_file)
    if only_samples or "checkpoint-is-incomplete.txt" in is_file:
        return False
    if STATE_FILE in is_file:
        if not _is_whole_file(os.path.join(path, STATE_FILE)):
            return False
    elif needs_state or "training_args.bin" in is_file:
        return False
    weights = [name for name in is_file if is_file[name] and name.endswith(_WEIGHTS)]
    if not weights and STATE_FILE not in is_file and "config.json" in is_file:
        return False
    if any(name.endswith(".distcp") for name in weights) and ".metadata" not in is_file:
        return False
    if any("-of-0" in name for name in weights) and not any(".index." in n for n in is_file):
        return False
    if not _megatron_finished(path):
        return False
    return all(_is_whole_file(os.path.join(path, name)) for name in weights)


def _megatron_finished(path: str) -> bool:
    """Return False for a checkpoint of Megatron's that is newer than its last finished one."""
    parent, name = os.path.split(path)
    if not name.startswith("iter_"):
        return True
    try:
        with open_regular(os.path.join(parent, "latest_checkpointed_iteration.txt")) as file:
            return (step_in(name) or 0) <= int(file.read(32))
    except FileNotFoundError:
        return not any(entry.startswith("mp_rank") for entry in os.listdir(path))


def _is_whole_file(path: str) -> bool:
    """Check the end of a file whose format marks it. Any other only has to have bytes."""
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(9)
        if path.endswith(".safetensors") and head[8:] == b"{":
            length = int.from_bytes(head[:8], "little")
            if length > 4 << 20:
                return size > length
            tensors = json.loads(b"{" + file.read(max(0, length - 1)))
            ends = (t["data_offsets"][1] for name, t in tensors.items() if name != "__metadata__")
            return bool(size >= 8 + length + max(ends, default=0))
        file.seek(max(0, size - 1024))
        end = file.read()
    if head.startswith(b"PK\x03\x04"):  # torch.save and Keras write zip files
        return b"PK\x05\x06" in end[:-18]  # and all of the closing record that this begins
    if path.endswith(".json") and head.startswith(b"{"):
        last = end.rstrip().rpartition(b"\n")[2]
        return last.endswith(b"}") and not last.startswith(b" ")
    return size > 0
