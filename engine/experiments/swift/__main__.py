"""Wraps a job's command: `python -m gpudeck.engine.experiments.swift swift sft ARGUMENTS…`.

It runs that command, then reports what came of it and keeps the experiment's record.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from gpudeck.backends.protocol.events import emit
from gpudeck.common.errors import UserError
from gpudeck.engine.experiments.swift import exports, records, results
from gpudeck.engine.jobs.folder import AttemptFolder, read_json
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.experiment import SwiftTask

_LOG_READ = 4 << 20


def run(attempt: AttemptFolder, command: list[str]) -> int:
    """Run a swift command, write its result record, and return its exit code."""
    job = Record.from_json(read_json(f"{os.path.dirname(attempt.path)}/job.json"))
    task = job.spec.experiment.swift
    assert task is not None
    cmd, output = command[1], os.environ["GPUDECK_OUTPUT"]
    content: dict[str, Any] = {**task.about, "record": {}}
    model = _value(command, "adapters", "ckpt_dir", "model")
    if cmd == "eval" and task.about["cmd"] != "eval":
        content = records.read_for(task)
        model = content.get("record", {}).get("best_model_checkpoint")
        command = [*command[:2], *_model_arguments(model, task), *command[2:]]
    destination = _value(command, "output_dir", "quant_output_dir")
    ours = Path(output, records.EXPORT_FOLDER)

    started = os.path.getmtime(attempt.file("claim"))  # by the file system's clock
    with exports.replacing(ours) if cmd == "export" and destination == str(ours) else nullcontext():
        if code := _call(command):
            return code

    log = _end_of(attempt.log)
    content.setdefault("create_time", started)
    if cmd == "eval":
        folders = [output, *([model] if model and os.path.isdir(model) else [])]
        if not (report := results.evaluation_report(folders, log, started)):
            raise UserError("swift eval ended without a report.", cause="missing_file")
        content["record"]["eval_result"] = report
        emit(metrics=results.scores_in(report), result={"kind": "eval", "model": model})
    elif cmd == "export":
        made = destination or f"{model}-merged"
        content["record"] = {"best_model_checkpoint": made if os.path.isdir(made) else None}
    else:
        content["record"] = results.training_summary(destination or output, log, started)
    records.write_for(task, content)
    return 0


def _model_arguments(checkpoint: str | None, task: SwiftTask) -> list[str]:
    if not (checkpoint and os.path.isdir(checkpoint)):
        problem = f"its checkpoint {checkpoint} is gone" if checkpoint else "it saved no checkpoint"
        raise UserError(f"Cannot evaluate '{task.about['name']}': {problem}.", cause="missing_file")
    files = os.listdir(checkpoint)
    if "sft_args.json" in files:  # as versions before 3 name it
        return ["--ckpt_dir", checkpoint]
    return ["--model" if "config.json" in files else "--adapters", checkpoint]


def _call(command: list[str]) -> int:
    # The supervisor signals swift too; leaving first would cut its last words short.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        code = subprocess.call(command)
    except OSError as error:
        raise UserError(f"Cannot run swift: {error.strerror}.", cause="missing_file") from None
    return code if code >= 0 else 128 - code


def _value(command: list[str], *keys: str) -> str | None:
    """Return the value of the first of these arguments that the command has."""
    flags = (f"--{key}" for key in keys if f"--{key}" in command[:-1])
    return next((command[command.index(flag) + 1] for flag in flags), None)


def _end_of(path: str) -> str:
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - _LOG_READ))
        return file.read().decode(errors="replace")


if __name__ == "__main__":
    try:
        sys.exit(run(AttemptFolder(os.path.dirname(os.environ["GPUDECK_EVENTS"])), sys.argv[1:]))
    except UserError as error:
        emit(error={"cause": error.cause, "message": str(error)})
        sys.exit(f"gpudeck: {error}")
