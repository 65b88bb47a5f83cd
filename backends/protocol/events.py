"""What a job tells gpudeck: JSON lines appended to the file in `GPUDECK_EVENTS`.

Every key is optional, and readers skip those that they do not know.

    step, total     progress of the main loop
    metrics         {name: number} at that step; the training loss is `loss`
    stage           what the job is doing now
    memory, memory_used, memory_available, gpu_allocated, gpu_reserved, gpu_total     bytes
    checkpoint      the path of a whole checkpoint of that step
    select          "METRIC:min" or "METRIC:max", the run's own choice for `best`
    answer          {"step", "number", "prompt", "text"}: what the model says to a sample prompt
    links           {label: URL}
    error           {"cause", "message"}: why the job is about to fail
    result          a mapping: what the job made
    time            seconds since the epoch
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, SupportsFloat

from gpudeck.common import strict_json

# A log line that begins so quotes a user's data, and is not read for metrics or errors.
QUOTE = "  » "

listeners: list[Callable[[Mapping[str, Any]], None]] = []  # in this process, job or no job


def emit(**fields: object) -> None:
    """Append one event. It writes nothing outside a job, and never fails one."""
    event = {key: value for key, value in fields.items() if value is not None}
    for listener in listeners:
        listener(event)
    path = os.environ.get("GPUDECK_EVENTS")
    if not path or os.environ.get("RANK", "0") != "0":  # under torchrun, one rank speaks
        return
    line = strict_json.dumps({"time": round(time.time(), 3), **event}) + "\n"
    with suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(line.encode())


def log(
    *,
    step: int | None = None,
    total: int | None = None,
    stage: str | None = None,
    **metrics: SupportsFloat,
) -> None:
    """Report progress and metrics from inside a job: `log(step=40, total=960, loss=0.41)`."""
    emit(
        step=None if step is None else int(step),
        total=None if total is None else int(total),
        stage=stage,
        metrics={name: float(value) for name, value in metrics.items()} or None,
    )
