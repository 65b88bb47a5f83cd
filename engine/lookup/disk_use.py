"""Measures jobs' outputs. That can take long, so no list of jobs does it unasked."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Iterator

from gpudeck.engine.jobs.path_claims import output_of
from gpudeck.engine.lookup.job_view import bare_row
from gpudeck.engine.model.disk import DiskUse
from gpudeck.engine.probes.disk import size_of
from gpudeck.engine.targets.job_source import FoundJob


def disk_use(jobs: Iterable[FoundJob], timeout: float | None) -> Iterator[DiskUse]:
    """Yield each job's use. After `timeout`, what has been counted so far is given."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    sizes: dict[str, tuple[int, bool]] = {}
    for job in jobs:
        row, output = bare_row(job), output_of(job.record)
        if output is None or not os.path.exists(real := os.path.realpath(output)):
            yield DiskUse(row.ref, row.name, output, None)
            continue
        if real not in sizes:
            sizes[real] = size_of(real, deadline - time.monotonic())
        yield DiskUse(row.ref, row.name, output, *sizes[real])
