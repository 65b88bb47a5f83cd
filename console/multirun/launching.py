"""Queues the points that Hydra's sweeper hands over, and waits if it needs their results."""

from __future__ import annotations

import json
import math
import os
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from hydra.errors import CompactHydraException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from gpudeck.common.errors import UserError
from gpudeck.common.options import flag
from gpudeck.common.secrets import Secrets
from gpudeck.common.units import plural
from gpudeck.console.multirun.commands import CALLBACK, point_overrides, program
from gpudeck.console.multirun.point import RETURNED
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.state import outcome_of


class Multirun:
    """One multirun, whose points may come in several batches. They share a sweep and a group."""

    def __init__(self, context: HydraContext, config: DictConfig) -> None:
        self._loader, self._config = context.config_loader, config
        self._stamp = time.strftime("%m%d-%H%M%S")
        self._folders: set[str] = set()
        self._sweep_folder = str(config.hydra.sweep.dir)  # which settles its `${now:...}`
        self._began = time.time()

    def launch(self, batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        """Queue a batch of points, all or none. `first` is the `hydra.job.num` of the first."""
        try:
            return self._launch(batch, first) if batch else []
        except UserError as error:
            text = str(error)
            if error.key and error.key in self._config.hydra.launcher:
                text = f"hydra.launcher.{error.key}: {text.removeprefix(f'{error.key}: ')}"
            _say(Secrets(os.environ, texts=sys.argv).mask(text))
            raise SystemExit(2) from None

    def _launch(self, batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        if OmegaConf.select(self._config, CALLBACK) is not None:
            raise UserError(
                "This job is one point of a multirun, but its program asks for another."
            )
        waits = self._waits()
        drafts = [self._draft(overrides, n) for n, overrides in enumerate(batch, first)]
        with Deck(warn=_say) as deck:
            ids = deck.queue(drafts)
            for group in {row.group for row in deck.rows(ids) if row.group}:
                deck.keep_group_open(group)  # the sweeper may have more batches
            self._announce(ids, drafts[0], batch, first)
            jobs = _wait(deck, ids) if waits else [None] * len(ids)
        # By default Hydra names the folder by the second, which the next multirun must not share.
        time.sleep(max(0, math.ceil(self._began) - time.time()))
        return [_returned(*point) for point in zip(batch, drafts, jobs, strict=True)]

    def _waits(self) -> bool:
        """Say whether to wait. A sweeper other than Hydra's own chooses points by their results."""
        hydra = self._config.hydra
        needs_results = not str(hydra.sweeper._target_).endswith(".BasicSweeper")
        try:
            return needs_results if hydra.launcher.wait is None else flag(hydra.launcher.wait)
        except ValueError as error:
            raise UserError(f"{error}.", key="wait") from None

    def _draft(self, overrides: Sequence[str], number: int) -> Draft:
        config = self._loader.load_sweep_config(self._config, list(overrides))
        hydra = config.hydra
        hydra.job.num = hydra.job.id = number
        before = HydraConfig.instance().cfg
        HydraConfig.instance().set_config(config)  # for `${hydra:job.num}` and the like
        try:
            folder = os.path.abspath(os.path.join(self._sweep_folder, str(hydra.sweep.subdir)))
            given: Any = OmegaConf.to_container(hydra.launcher, resolve=True)
        finally:
            HydraConfig.instance().cfg = before
        if folder in self._folders:
            raise UserError(
                f"Two points would write to {folder} at once. "
                "Put ${hydra.job.num} in hydra.sweep.subdir."
            )
        self._folders.add(folder)
        options = {
            k: v for k, v in given.items() if v is not None and k not in ("_target_", "wait")
        }
        if "output" in options:
            raise UserError("set hydra.sweep.dir and hydra.sweep.subdir instead.", key="output")
        name = str(options.get("name", hydra.job.name))
        sweep = hydra.job.name if OmegaConf.is_interpolation(hydra.launcher, "name") else name
        options.setdefault("group", f"{hydra.job.name}-{self._stamp}")
        options.update(name=f"{name}-{number}", output=folder)
        python = "python" if "venv" in options else sys.executable
        typed: Any = OmegaConf.to_container(self._config.hydra.overrides)
        task, own = typed["task"], typed["hydra"]
        command = [
            python,
            *program({*task, *own}, os.path.expanduser(str(options.get("cwd", ".")))),
            *overrides,
            *(word for word in own if not word.lstrip("+").startswith("hydra.mode=")),
            *point_overrides(number, folder, OmegaConf.get_cache(self._config)["now"]),
        ]
        return Draft(command, options, sweep=sweep, params=self._params(overrides))

    def _params(self, overrides: Sequence[str]) -> dict[str, Any]:
        """Return the overrides' values, as Hydra reads them. A key that is deleted has None."""
        parsed = OverridesParser.create(self._loader).parse_overrides(list(overrides))
        return {
            each.get_key_element().lstrip("+~"): None if each.is_delete() else each.value()
            for each in parsed
            if not each.is_hydra_override()
        }

    def _announce(
        self, ids: Sequence[int], draft: Draft, batch: Sequence[Sequence[str]], first: int
    ) -> None:
        mask = Secrets(os.environ, texts=[word for words in batch for word in words]).mask
        for number, (job, overrides) in enumerate(zip(ids, batch, strict=True), first):
            print(mask(f"{job}\t#{number} : {' '.join(filter_overrides(overrides))}"), flush=True)
        group = shlex.quote(str(draft.options["group"]))
        _say(f"Queued {plural(len(ids), 'job')}. Compare them with: gpudeck report --group {group}")


def _wait(deck: Deck, ids: Sequence[int]) -> Sequence[Job | None]:
    try:
        ended = {job.id: job for job in deck.wait(ids)}
    except KeyboardInterrupt:
        _say(f"The jobs go on. To stop them: gpudeck cancel {ids[0]}-{ids[-1]}")
        raise SystemExit(130) from None
    return [ended[job] for job in ids]


def _returned(overrides: Sequence[str], draft: Draft, job: Job | None) -> JobReturn:
    """Tell the sweeper how a point ended. One that is not waited for counts as done."""
    result = JobReturn(list(overrides), working_dir=draft.options["output"], task_name=draft.sweep)
    result.status = JobStatus.COMPLETED
    if job and outcome_of(job.state, job.reason) != "done":
        why = f": {job.reason}" if job.reason else ""
        result.status = JobStatus.FAILED
        result.return_value = CompactHydraException(
            f"#{job.ref} {job.name} is {job.state}{why}. See: gpudeck show {job.ref}"
        )
    elif job and job.log:
        with suppress(FileNotFoundError), open(f"{os.path.dirname(job.log)}/{RETURNED}") as file:
            result.return_value = json.load(file)
    return result


def _say(message: str) -> None:
    print(f"gpudeck: {message}", file=sys.stderr, flush=True)
