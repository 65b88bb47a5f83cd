"""Reads a run that gpudeck did not start, for `inspect` and `import`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.files import explain_read_errors, open_regular, read_text
from gpudeck.engine.model.run import Origin, RunSummary
from gpudeck.engine.model.state import State
from gpudeck.engine.model.usage import StagePeak
from gpudeck.engine.readers.log.frames import line_numbers
from gpudeck.engine.readers.metrics.source_metrics import Sink
from gpudeck.engine.readers.params import command_params
from gpudeck.engine.readers.past.finding import KINDS, METADATA_FILE, PastFiles, past_files
from gpudeck.engine.readers.past.wandb import Metadata, is_metadata, read_metadata
from gpudeck.engine.readers.past.wandb_run import read_wandb_run
from gpudeck.engine.readers.summary.history import AttemptHistory, Row, rows_of
from gpudeck.engine.readers.summary.run_reader import RunReader
from gpudeck.engine.readers.tail import EVERYTHING

_GENERIC_FOLDERS = ("files", "logs", "wandb", "latest-run", "lightning_logs")


class PastRun(NamedTuple):
    """What is known of a run that gpudeck did not start."""

    name: str
    summary: RunSummary
    history: list[Row]
    params: dict[str, Any]
    provenance: dict[str, Any] | None
    command: tuple[str, ...]
    cwd: str | None
    log: str | None
    output: str | None
    started_at: float | None
    ended_at: float | None
    state: State  # `lost` where the record stops short and does not say why
    stages: tuple[StagePeak, ...] = ()  # from reports of memory in the log
    origins: Mapping[str, Origin] = {}  # of every figure


def read_past_run(
    path: str,
    *,
    select: str | None = None,
    patterns: Sequence[str] = (),
    history: bool | Sink = True,
) -> PastRun:
    """Read a run from its folder or one of its files. Raise UserError for anything else.

    The history takes memory for each step, so it can be left out, or be given to a sink instead.
    """
    path = os.path.abspath(os.path.expanduser(path))
    files = past_files(path)
    metadata = _read_metadata(files.metadata) if files.metadata else None
    kept = AttemptHistory()
    found = files.found.files
    wandb = next((read_wandb_run(each.path) for each in found if each.kind == "wandb"), None)
    if wandb and (wandb.metadata.command or wandb.metadata.started_at):
        metadata = metadata or wandb.metadata
    params = command_params(metadata.arguments) if metadata else {}
    # The readers pass over a file that they cannot open, as it may be yet to come.
    for name in filter(None, [files.log, *(f.path for f in found if f.kind in ("jsonl", "csv"))]):
        with explain_read_errors(name):
            open_regular(name).close()
    reader = RunReader(
        log=files.log,
        events=None,
        output=None,
        cwd=(metadata and metadata.cwd) or os.path.dirname(path),
        history=None,
        select=select,
        patterns=patterns,
        scanner=lambda: files.found,
        sink=history if callable(history) else kept.add if history else None,
    )
    reader.finish(exit_code=None, signal=None)
    summary = reader.summary
    for each in found:
        if problem := reader.folder.problem_with(each.path):
            raise UserError(f"{each.path}: {problem}")
    if found and not (files.log or metadata or summary.progress or summary.checkpoint):
        problem = reader.folder.state_problem or "it holds no steps"
        culprit = found[-1].path
        raise UserError(f"Cannot read {culprit}: {problem}. Give {KINDS}.")
    times = [each.modified for each in found]
    times += [os.path.getmtime(each) for each in (files.log, files.metadata) if each]
    started_at, ended_at = metadata and metadata.started_at, max(times, default=None)
    if runtime := summary.metrics.get("train_runtime"):
        if 0 < runtime < 1e9 and started_at:
            ended_at = started_at + runtime
        elif 0 < runtime < 1e9 and ended_at:
            started_at = ended_at - runtime
    elif started_at and not (found or files.log):
        ended_at = None  # the file is written as the run starts
    return PastRun(
        name=(wandb and wandb.name) or _name(path, files, metadata),
        summary=summary,
        history=rows_of([kept]),
        params={**params, **wandb.params} if wandb else params,
        provenance=metadata.provenance if metadata else None,
        command=metadata.command if metadata else (),
        cwd=metadata.cwd if metadata else None,
        log=files.log,
        output=files.output,
        started_at=started_at or None,
        ended_at=ended_at,
        state=wandb.state if wandb and not summary.diagnosis else _state(reader),
        stages=tuple(reader.log.facts.stages.values()),
        origins=_origins(reader, files.log),
    )


def _read_metadata(path: str) -> Metadata:
    try:
        data = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}.") from None
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict) or not is_metadata(data):
        raise UserError(f"{path} is not a {METADATA_FILE}. Give {KINDS}.")
    # Only in W&B's own folder is that file a record of what was installed.
    beside = os.path.join(os.path.dirname(path), "requirements.txt")
    recorded = beside.endswith("/files/requirements.txt") and os.path.isfile(beside)
    return read_metadata(data, read_text(beside) if recorded else "")


def _name(path: str, files: PastFiles, metadata: Metadata | None) -> str:
    params = command_params(metadata.arguments) if metadata else {}
    if isinstance(name := params.get("run_name"), str) and name:
        return name
    if not (files.output or os.path.basename(path) == METADATA_FILE):
        return os.path.splitext(os.path.basename(path))[0]
    folder = files.output or os.path.dirname(path)
    while os.path.basename(folder) in _GENERIC_FOLDERS:
        folder = os.path.dirname(folder)
    return os.path.basename(folder) or "run"


def _origins(reader: RunReader, log: str | None) -> dict[str, Origin]:
    """Return where every figure was read, with the numbers of the lines."""
    origins = reader.origins(reader.summary.progress, reader.summary.metrics)
    offsets = [each.offset for each in origins.values() if each.offset is not None]
    lines = line_numbers(log, offsets, within=EVERYTHING) if log else {}
    return {
        name: each if each.offset is None else each._replace(line=lines.get(each.offset))
        for name, each in origins.items()
    }


def _state(reader: RunReader) -> State:
    summary = reader.summary
    if summary.diagnosis:
        return "failed"
    fraction = summary.progress and summary.progress.fraction
    if "train_runtime" in summary.metrics:  # the Trainer closed it, if perhaps by stopping early
        return "done"
    stops_short = summary.progress and summary.progress.total and fraction != 1
    return "lost" if stops_short and not reader.log.is_complete(summary.progress) else "done"
