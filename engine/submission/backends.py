"""Checks a backend job through the backend's own light options."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from gpudeck.backends.protocol.backend import BackendOptions, CheckContext, options_class
from gpudeck.backends.protocol.paths import LAUNCHER
from gpudeck.backends.protocol.requirements import require
from gpudeck.common.errors import UserError
from gpudeck.common.options import build, spellings
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.settings.config_file import Settings


def with_defaults(kind: str, given: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the given options, and those from the settings that they do not override."""
    known = spellings(options_class(kind))

    def field(key: str) -> str:
        return known.get(key.replace("-", "_"), key.replace("-", "_"))

    taken = set(map(field, given))
    defaults = settings.backends.get(kind, {})
    return {**{key: value for key, value in defaults.items() if field(key) not in taken}, **given}


def backend_options(spec: Spec) -> BackendOptions:
    """Parse a backend job's own options."""
    return build(options_class(spec.kind), {**(spec.backend or {}), "output": spec.options.output})


def check_backend(
    spec: Spec,
    settings: Settings,
    expected: Callable[[str], bool],
    warn: Callable[[str], None],
    memo: dict[Any, Any],
) -> tuple[Spec, bool]:
    """Check a backend job. Return its spec with output and parameters, and if it wants a GPU."""
    assert spec.backend is not None and spec.python and spec.options.cwd
    if spec.options.resume_args:
        raise UserError(f"resume_args is for `run` jobs, not {spec.kind}.", key="resume_args")
    context = CheckContext(spec.options.cwd, spec.python, expected, warn, memo)
    recipe = options_class(spec.kind).with_recipe(spec.backend, context)
    if recipe.output and not spec.options.output:
        spec = spec._replace(options=spec.options.replace(output=context.path(recipe.output)))
    if recipe.env:
        spec = spec._replace(options=spec.options.replace(env=(*recipe.env, *spec.options.env)))
    if spec.options.env:
        context = replace(context, environment={**os.environ, **spec.options.variables()})
    given = with_defaults(spec.kind, recipe.options, settings)
    for key in ("output", "output_dir", "output-dir"):
        if (output := given.pop(key, None)) is not None:
            spec = spec._replace(options=spec.options.replace(output=context.path(str(output))))
    if spec.kind == "train" and spec.options.select:  # so that it keeps that checkpoint
        metric, _, mode = spec.options.select.rpartition(":")
        if metric.startswith("eval_") and "metric_for_best_model" not in given:
            given.update(metric_for_best_model=metric, greater_is_better=mode == "max")
    spec = spec._replace(backend=json.loads(json.dumps(given, default=os.fspath)))
    options = backend_options(spec)
    wanted = context.python, spec.kind, *options.requirements().items()
    if wanted not in memo:
        require_in(context.python, spec.kind, options.requirements())
        memo[wanted] = True
    options.check(context)
    if spec.options.gpus and not options.can_use_gpu() and ("idle", spec.kind) not in memo:
        memo["idle", spec.kind] = True
        also = ", or give --device cuda" if spec.kind == "merge" else ""
        warn(f"This {spec.kind} computes on the CPU, so its GPU will idle. Leave out --gpus{also}.")
    return spec._replace(params={**options.params(), **spec.params}), options.wants_gpu()


def check_gpu_memory(
    spec: Spec, memory: int, warn: Callable[[str], None], memo: dict[Any, Any]
) -> None:
    """Warn if a checked backend job is unlikely to fit on GPUs with this much memory."""
    backend_options(spec).check_gpu_memory(replace(_settled(spec, memo), warn=warn), memory)


def explain_backend(
    spec: Spec, environment: Mapping[str, str], memo: dict[Any, Any]
) -> dict[str, Any]:
    """Return the plan of a checked backend job, with its secrets masked."""
    from gpudeck.engine.jobs.masking import secrets_in

    if spec.backend is None:
        raise UserError("Only a train, merge, export or eval job has a plan to explain.")
    plan = backend_options(spec).explain(replace(_settled(spec, memo), environment=environment))
    about = {"kind": spec.kind, "gpus": spec.options.gpus, "output": spec.options.output}
    return {**about, **secrets_in(spec, environment).mask(plan)}


def _settled(spec: Spec, memo: dict[Any, Any]) -> CheckContext:
    """Return the context of a job that has passed its checks."""
    options = spec.options
    assert options.cwd and spec.python

    def is_awaited(path: str) -> bool:
        return bool(spec.needs or spec.outside_parents) and not os.path.exists(path)

    gpus = (options.gpus or 0) * options.nodes
    return CheckContext(options.cwd, spec.python, is_awaited, memo=memo, gpus=gpus)


def require_in(python: str, kind: str, requirements: Mapping[str, str]) -> None:
    """Raise unless this Python has the packages that a job of this kind needs."""
    if python == sys.executable:
        require(kind, requirements)
        return
    import subprocess

    command = [python, LAUNCHER, "--require", kind, json.dumps(requirements)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise UserError(f"Cannot run {python}: {error.strerror}.", key="venv") from None
    if done.returncode == 2:
        raise UserError(done.stderr.strip(), key="venv")
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise UserError(
            f"{python} cannot run a backend. Is it Python 3.10 or later? It said: {last}",
            key="venv",
        )
