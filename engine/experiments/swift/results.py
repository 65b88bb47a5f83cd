"""Finds what a swift command made, from what it logged and the files that it left."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpudeck.engine.readers.metrics.records import as_float, json_record

_FINAL_REPORT = re.compile(r"Final report:\s*(.+)")  # before version 3
_RESULT_FILE = re.compile(r"result_jsonl: `(.+)`")
_BACKENDS = ("native", "opencompass", "vlmeval", "vlmevalkit", "report", "result")


def training_summary(folder: str, log: str, since: float) -> dict[str, Any]:
    """Return the closing line of the run's `logging.jsonl`, or nothing if it has none.

    Runs may share a folder, so a file that the log names comes first.
    """
    files = _written_since(Path(folder).rglob("logging.jsonl"), since)
    own = [file for file in files if f"{file.parent}/" in log or f"{file.parent}\n" in log]
    for file in own or files:
        if "last_model_checkpoint" in (line := _last_line(file)) or "best_model_checkpoint" in line:
            best = line.get("best_model_checkpoint") or line.get("last_model_checkpoint")
            return {**line, "best_model_checkpoint": best}
    return {}


def evaluation_report(folders: Iterable[str], log: str, since: float) -> Any:
    """Return the report that the log holds or names, or that is in these folders, or None."""
    reports = []
    for printed in _FINAL_REPORT.findall(log):
        with suppress(ValueError, SyntaxError):
            reports.append(json_record(printed) or ast.literal_eval(printed))
    if reports:
        lists = all(isinstance(report, list) for report in reports)
        return [entry for report in reports for entry in report] if lists else reports[-1]
    named = [Path(path) for path in _RESULT_FILE.findall(log)]
    nearby = (file for folder in folders for file in Path(folder).rglob("eval_result.jsonl"))
    return next(filter(None, map(_last_line, _written_since(named or nearby, since))), None)


def scores_in(report: Any) -> dict[str, float]:
    """Return a score for each data set, from any of the forms that swift's evaluators report in."""
    found = {name: as_float(value) for name, value in _scores(report, "")}
    return {f"eval_{name}": value for name, value in found.items() if name and value is not None}


def _scores(report: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(report, list):
        for entry in report:
            yield from _scores(entry, name)
    elif not isinstance(report, dict):
        yield name, report
    elif own := report.get("dataset_name") or report.get("dataset") or report.get("name"):
        yield str(own), report.get("score", list(report.values())[-1])
    else:
        parts = [key for key in report if str(key).lower() in _BACKENDS]
        for key in parts or report:
            label = name if parts or (name and len(report) == 1) else f"{name}_{key}".lstrip("_")
            yield from _scores(report[key], label)


def _written_since(files: Iterable[Path], since: float) -> list[Path]:
    """List the files that were written since this time, newest first."""
    times = {file: os.path.getmtime(file) for file in files if file.is_file()}
    return sorted((f for f in times if times[f] >= since), key=times.__getitem__, reverse=True)


def _last_line(file: Path) -> dict[str, Any]:
    return json_record(file.read_bytes().rstrip().rpartition(b"\n")[2])
