"""Offers `hydra/launcher=gpudeck`.

Hydra imports this into every Hydra program, so it loads no more than the names of the job options.
The folder has no `__init__.py`, as all of Hydra's plugins share it.
"""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from gpudeck.common.options import declared
from gpudeck.engine.model.options import JobOptions

ConfigStore.instance().store(
    group="hydra/launcher",
    name="gpudeck",
    provider="gpudeck",
    node={
        "_target_": f"{__name__}.GpudeckLauncher",
        "wait": None,
        # A point's output is the folder that Hydra gives it.
        **dict.fromkeys(name for name in declared(JobOptions) if name != "output"),
    },
)


class GpudeckLauncher(Launcher):
    """Queues a job for each point of a multirun."""

    def __init__(self, **_options: Any) -> None:
        """Leave the options for each point to read from its own config, as they may refer to it."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from gpudeck.console.multirun.launching import Multirun

        self._multirun = Multirun(hydra_context, config)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        return self._multirun.launch(job_overrides, initial_job_idx)
