"""Keeps tokenised data on disk, so that a sweep's points and a job's retries share one copy."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from gpudeck.backends.train.preparation.data_report import DataReport
from gpudeck.backends.train.preparation.row_maker import Row
from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic

KEPT_DAYS = 7  # since an entry was last used
_BATCH = 256
_IDS = pa.list_(pa.int32())
_CLIP = {"path": pa.string(), "bytes": pa.large_binary(), "offset": pa.float64()}
_TYPES = {
    **dict.fromkeys(("input_ids", "labels", "prompt_ids", "chosen_ids", "rejected_ids"), _IDS),
    **dict.fromkeys(("values", "text"), pa.large_string()),
    "answers": pa.list_(_IDS),
    "label": pa.list_(pa.bool_()),
    "margin": pa.float32(),
    "audio": pa.struct({**_CLIP, "duration": pa.float64()}),
    "key": pa.int64(),
}


def shared_folder() -> Path | None:
    """Return the cache's folder, within that of `datasets`, or None if it cannot be written."""
    from datasets import config

    folder = Path(config.HF_DATASETS_CACHE, f"gpudeck-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK | os.X_OK) else None


def cached_table(
    folder: Path, key: str, rows: Callable[[DataReport], Iterator[Row]]
) -> tuple[Path, DataReport, bool]:
    """Return the Arrow file of these rows, their report, and whether both were already there."""
    table, report_file = folder / f"{key}.arrow", folder / f"{key}.json"
    with _locked(folder / f"{key}.lock"):
        with suppress(OSError, ValueError, KeyError):
            stored = json.loads(report_file.read_bytes())
            if stored.pop("size") == table.stat().st_size:
                return table, DataReport.from_json(stored), True
        _remove_unused(folder)
        report, unfinished = DataReport(), folder / f"{key}.{os.urandom(4).hex()}.part"
        try:
            _write(unfinished, rows(report))
            stored = vars(report) | {"size": unfinished.stat().st_size}
            unfinished.replace(table)
            write_atomic(report_file, json.dumps(stored))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise UserError(
                f"There is no room for the tokenised data in {folder}. "
                "Free some, or set HF_DATASETS_CACHE to a folder on a larger disk.",
                cause="disk_full",
            ) from None
        finally:
            unfinished.unlink(missing_ok=True)
    return table, report, False


def _write(path: Path, rows: Iterator[Row]) -> None:
    batch = list(islice(rows, _BATCH))
    schema = pa.schema({name: _TYPES[name] for name in batch[0]})
    with open(path, "wb") as file:
        with pa.ipc.new_stream(file, schema) as writer:
            while batch:
                writer.write_batch(pa.RecordBatch.from_pylist(batch, schema))
                batch = list(islice(rows, _BATCH))
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _locked(path: Path) -> Iterator[Any]:
    """Have jobs that start together wait for one to do the work. The file's time marks a use."""
    with open(path, "a") as file:
        with suppress(OSError):  # without locks, each does the work and the last one's stays
            fcntl.flock(file, fcntl.LOCK_EX)
        os.utime(path)
        yield file


def _remove_unused(folder: Path) -> None:
    for lock in folder.glob("*.lock"):
        with suppress(OSError):
            if time.time() - lock.stat().st_mtime > KEPT_DAYS * 86400:
                for path in folder.glob(f"{lock.stem}.*"):
                    path.unlink()
