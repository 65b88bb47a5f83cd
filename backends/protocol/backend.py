"""What the engine knows of a backend: its options, and how to check them before queuing.

A backend is a package `gpudeck.backends.<kind>` with two modules:

- `options` has `Options`, a subclass of `BackendOptions`. Importing it loads nothing heavy.
  Where checking needs the backend's planner, the planner reads the fields from a base class in
  `declared_options`.
- `run` has `run(options) -> dict`, which does the work in the job's folder and returns its result.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

from gpudeck.common.options import declared, flag, option, text

KINDS = ("train", "merge", "export", "eval")

HUB_INPUTS = "hub inputs"  # their key in `CheckContext.memo`

DRY_RUN = "dry run"  # a key of `CheckContext.memo`, there if no job will be queued


@dataclass(frozen=True)
class CheckContext:
    """The circumstances in which options are checked."""

    cwd: str
    python: str  # the interpreter that the job will run in
    # Whether an absolute path may be written by a job that this one waits for.
    expected: Callable[[str], bool] = lambda path: False
    warn: Callable[[str], None] = lambda message: None
    # Shared by all jobs of one submission, so that a sweep checks each file or model once.
    memo: dict[Any, Any] = field(default_factory=dict)
    environment: Mapping[str, str] | None = None  # the job's, where it differs from ours
    gpus: int = 1  # on all of its nodes, once that is settled

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.cwd, os.path.expanduser(name)))

    def note_hub_input(self, **wanted: object) -> None:
        """Note an input for a target that downloads ahead.

        It is a `model`, or a `dataset` with its `splits` and `config`.
        """
        self.memo.setdefault(HUB_INPUTS, []).append(wanted)

    def pending(self, name: str) -> bool:
        """Say whether this input cannot be checked yet, because an earlier job makes it."""
        return "${" in name or self.expected(self.path(name))


class Recipe(NamedTuple):
    """A job's options with those of the file that they name, and what that says of the job."""

    options: dict[str, Any]
    output: str | None = None
    env: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BackendOptions:
    """The base of every backend's options.

    Its methods are all that the engine asks of a backend.
    """

    output: str | None = option(
        text, "Where the result goes", aliases=("output_dir",), completer="folder"
    )
    overwrite: bool = option(flag, "Replace an output that holds something else", False)

    @classmethod
    def with_recipe(cls, given: Mapping[str, Any], context: CheckContext) -> Recipe:
        """Return the options with those from a file of options, so that the job stores them all."""
        return Recipe(dict(given))

    def check_gpu_memory(self, context: CheckContext, memory: int) -> None:
        """Warn if the job is unlikely to fit on GPUs that each have this many bytes."""

    def check(self, context: CheckContext) -> None:
        """Raise a UserError, with its `key`, for whatever can be known to be wrong already."""

    def explain(self, context: CheckContext) -> dict[str, Any]:
        """Return what `--dry-run` prints: facts that can be written as JSON."""
        return self.params()

    def wants_gpu(self) -> bool:
        return True

    def can_use_gpu(self) -> bool:
        """Say whether it computes on a GPU that it is given, even if it asks for none."""
        return self.wants_gpu()

    def requirements(self) -> dict[str, str]:
        """Map each module that this run will import to its extra ("" for the base install)."""
        return {}

    def params(self) -> dict[str, Any]:
        """Return the options that tell this run from others: those not at their default."""
        params: dict[str, Any] = {}
        for name, declaration in declared(type(self)).items():
            value = getattr(self, name)
            if declaration.rest:
                params.update(value)
            elif name not in ("output", "overwrite") and value != getattr(type(self), name):
                params[name] = list(value) if declaration.repeat else value
        return params


def options_class(kind: str) -> type[BackendOptions]:
    """Import and return the options class of one of `KINDS`."""
    found: type[BackendOptions] = import_module(f"gpudeck.backends.{kind}.options").Options
    return found
