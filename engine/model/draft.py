"""A job as it was asked for, before it is checked."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.engine.model.batch_script import BatchScript
from gpudeck.engine.model.experiment import ExperimentFacts


class Dependency(NamedTuple):
    """Names jobs to wait for. In a batch that is not stored yet, `~k` stands for its k-th job."""

    mode: Literal["done", "ended", "best"]  # "best": all have finished, and one or more is done
    jobs: tuple[int, ...]
    placeholder: str | None = None  # such as "${sft.best}", filled in when the job starts


class Draft(NamedTuple):
    """A command or a backend's arguments, with job options as the user gave them."""

    command: str | Sequence[str] | None = None  # a string runs in the shell
    options: Mapping[str, Any] = {}
    kind: str = "run"
    backend: Mapping[str, Any] | None = None
    folder: str | None = None  # where its relative `cwd` starts; by default, where we are
    needs: tuple[Dependency, ...] = ()
    sweep: str | None = None
    params: Mapping[str, Any] = {}
    key: str | None = None
    experiment: ExperimentFacts = ExperimentFacts()
    locate: Callable[[UserError], UserError] | None = None  # adds the file and line to an error
    script: BatchScript | None = None  # its command starts with a batch script
