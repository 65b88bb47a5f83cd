"""Works out which files tell of a past run, given one of them or its folder."""

from __future__ import annotations

import glob
import os
import re
from contextlib import suppress
from typing import NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.files import explain_read_errors, open_regular, open_text
from gpudeck.engine.readers.files.checkpoints import STATE_FILE, is_checkpoint_name
from gpudeck.engine.readers.files.folder_scan import FolderScan, FoundFile, scan_folder
from gpudeck.engine.readers.files.metric_files import OPENERS, SAMPLE, holds_metrics, kind_of
from gpudeck.engine.readers.files.table_rows import has_counter
from gpudeck.engine.readers.files.tensorboard import is_header
from gpudeck.engine.readers.files.wandb_file import MAGIC
from gpudeck.engine.readers.metrics.names import is_score
from gpudeck.engine.readers.metrics.records import json_record

METADATA_FILE = "wandb-metadata.json"
KINDS = (
    f"a log, a run folder, {STATE_FILE}, a CSV or JSON-lines file of metrics, "
    f"a TensorBoard file, a .wandb file or {METADATA_FILE}"
)
_METADATA_PLACES = ("", "files", "wandb/latest-run/files", "wandb/*run-*/files")
_LOG_NAMES = ("*.log", "*.out", "*.err", "log.txt", "log", "stdout*", "logs/*.log")
_HEAD = 1 << 16
_SPLIT_FOLDERS = ("train", "validation", "val", "eval", "test")
_DOCUMENTS = (".json", ".jsonl", ".yaml", ".yml", ".toml", ".py", ".csv", ".ipynb")


class PastFiles(NamedTuple):
    """The paths of everything that is read for one past run."""

    found: FolderScan
    log: str | None = None
    metadata: str | None = None
    output: str | None = None


def past_files(path: str) -> PastFiles:
    """Return the files of the run that a file or a folder belongs to."""
    with explain_read_errors(path):
        return _of_folder(path) if os.path.isdir(path) else _of_file(path)


def _of_file(path: str) -> PastFiles:
    kind = _kind_by_content(path)
    if kind == "log":
        return PastFiles(FolderScan([], []), log=path)
    if kind == "metadata":
        return PastFiles(FolderScan([], []), metadata=path)
    files = [FoundFile(os.stat(path).st_mtime, path, kind)]
    if not kind_of(name := os.path.basename(path)) and name != STATE_FILE:
        return PastFiles(FolderScan(files, []))  # renamed, so its neighbours may be any run's
    output = _run_folder(path)
    found = scan_folder(output)
    beside = [each for each in found.checkpoints if _run_folder(each.path + "/") == output]
    return PastFiles(FolderScan(files, beside, (), found.named_best), output=output)


def _kind_by_content(path: str) -> str:
    """Return a file's kind by its content, as people rename the files that they keep."""
    with open_regular(path) as raw:
        if is_header(head := raw.read(_HEAD)):
            return "tensorboard"
    if head.startswith(MAGIC):
        return "wandb"
    with open_text(path) as file:
        text = file.read(_HEAD).lstrip()
    name = os.path.basename(path).lower()
    if name in (STATE_FILE, METADATA_FILE):  # its reader says best what is wrong with it
        return "state" if name == STATE_FILE else "metadata"
    if not text and name.endswith(_DOCUMENTS):
        raise UserError(f"{path} is empty. Give {KINDS}.")
    if text.startswith("{") or name.endswith(".jsonl"):
        lines = text.splitlines()[:20]
        records = [json_record(line) for line in lines if line.strip()]
        steps = holds_metrics(path, "jsonl", expected=True)
        if '"startedAt"' in text:
            return "metadata"
        if '"log_history"' in text and (not steps or "log_history" in records[0]):
            return "state"
        if steps and (all(records[:-1]) or name.endswith(".jsonl")):
            return "jsonl"
    if name.endswith((".csv", ".tsv")):
        if has_counter(re.split(r"[,;\t|\n\"]", text[:4000])):
            return "csv"
        raise UserError(f"{path} has no column that counts steps or epochs. Add one named step.")
    if name.endswith(".jsonl"):
        raise UserError(f'{path} has no line like {{"step": 10, "loss": 0.5}} near its start.')
    binary = "\0" in text[:1024] or text.count("\ufffd") > len(text) / 5
    if name.endswith(_DOCUMENTS) or (binary and not name.endswith((".log", ".out", ".err"))):
        raise UserError(f"{path} is not the record of a run. Give {KINDS}.")
    return "log"


def _of_folder(root: str) -> PastFiles:
    found = scan_folder(root)
    if not found.files:  # a framework's own records say more than a table of unknown origin
        found = found._replace(files=_tables(root, found))
    outputs = sorted({_run_folder(f.path) for f in found.files if f.kind != "tensorboard"})
    if len(outputs) > 1 and root not in outputs:
        raise _several_runs(root, outputs)
    output = outputs[0] if len(outputs) == 1 else root
    files = [f for f in found.files if f.kind != "tensorboard" and _run_folder(f.path) == output]
    event_files = [f for f in found.files if f.kind == "tensorboard"]
    runs = sorted({_event_run_folder(each.path) for each in event_files})
    # The Trainer starts a new TensorBoard folder each time that it resumes.
    if len(runs) > 1 and not files and root not in runs:
        raise _several_runs(root, runs)
    files += sorted(event_files, key=lambda each: os.path.basename(each.path))
    metadata = _newest(root, [os.path.join(place, METADATA_FILE) for place in _METADATA_PLACES])
    log = _newest(root, list(_LOG_NAMES))
    if metadata and not log:
        log = _newest(os.path.dirname(metadata), ["output.log"])
    checkpoints = found.checkpoints
    if is_checkpoint_name(os.path.basename(root), folder=True):
        checkpoints = scan_folder(os.path.dirname(root)).checkpoints
        checkpoints = [each for each in checkpoints if os.path.dirname(each.path) == output]
    if not (files or log or metadata or checkpoints):
        raise UserError(f"{root} holds no record of a run. Give {KINDS}.")
    return PastFiles(FolderScan(files, checkpoints, (), found.named_best), log, metadata, output)


def _tables(root: str, found: FolderScan) -> list[FoundFile]:
    """Return the tables of one run's metrics, or else its W&B file.

    Two tables of the same metric are two runs', unless they are the same run's in two formats.
    """
    tables = [each for each in found.tables if each.kind != "wandb" and holds_metrics(*each[1:])]
    tables = [each for each in tables if not each.path.endswith((".txt", ".log"))]  # read as logs
    by_metric: dict[tuple[str, str], set[str]] = {}
    for each in tables:
        for reading in OPENERS[each.kind](each.path).readings(SAMPLE, final=True):
            for name in filter(is_score, reading.metrics):
                by_metric.setdefault((each.kind, name), set()).add(each.path)
    tables = tables or [each for each in found.tables if each.kind == "wandb"]
    rivals = [*by_metric.values(), {each.path for each in tables if each.kind == "wandb"}]
    if len(paths := max(rivals, key=len)) > 1:
        raise _several_runs(root, sorted(paths))
    return tables


def _several_runs(root: str, runs: list[str]) -> UserError:
    return UserError(f"{root} holds {len(runs)} runs. Name one of them, such as {runs[0]}.")


def _run_folder(path: str) -> str:
    """Return the run's folder, for a file in it or in one of its checkpoints."""
    folder = os.path.dirname(path)
    if path.endswith(".wandb") and os.path.basename(os.path.dirname(folder)) == "wandb":
        return os.path.dirname(os.path.dirname(folder))
    name = os.path.basename(folder)
    inside = is_checkpoint_name(name, folder=True) or is_checkpoint_name(name, folder=False)
    folder = os.path.dirname(folder) if inside else folder
    return os.path.dirname(folder) if os.path.basename(folder) == "checkpoints" else folder


def _event_run_folder(path: str) -> str:
    """Return the run's folder for an event file, which may lie in the folder of a split."""
    folder = os.path.dirname(path)
    return os.path.dirname(folder) if os.path.basename(folder) in _SPLIT_FOLDERS else folder


def _newest(root: str, patterns: list[str]) -> str | None:
    found = []
    for pattern in patterns:
        for path in glob.glob(os.path.join(glob.escape(root), pattern)):
            with suppress(OSError):
                if os.path.isfile(path) and os.path.getsize(path):
                    found.append((os.path.getmtime(path), path))
    return max(found)[1] if found else None
