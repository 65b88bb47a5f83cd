"""Runs in a point's job. Queued commands name this module, so it must stay where it is."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gpudeck.common.files import write_atomic

RETURNED = "returned"  # the file beside an attempt's log with the task function's value, as JSON


class Point(Callback):
    """Makes a single run of the program into one point of the multirun that queued it."""

    def __init__(self, num: int, dir: str, now: Sequence[Sequence[str]] = ()) -> None:
        self._number, self._folder, self._times = num, dir, now

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        hydra = config.hydra
        hydra.mode = RunMode.MULTIRUN
        hydra.job.num = hydra.job.id = self._number
        hydra.run.dir = self._folder.replace("${", r"\${")
        # So `${now:...}` is the multirun's time, and `hydra.sweep.dir` its folder.
        OmegaConf.get_cache(config)["now"].update({(form,): text for form, text in self._times})

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **_: Any) -> None:
        events = os.environ.get("GPUDECK_EVENTS")
        is_first_rank = all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK"))
        if events and is_first_rank and job_return.status == JobStatus.COMPLETED:
            text = json.dumps(job_return.return_value, default=_plain, skipkeys=True)
            write_atomic(f"{os.path.dirname(events)}/{RETURNED}", text)


def _plain(value: Any) -> Any:
    """Return a tensor or an array as numbers, and leave out any other object."""
    return value.tolist() if hasattr(value, "tolist") else None
