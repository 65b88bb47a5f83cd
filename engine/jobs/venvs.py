"""Finds and enters a conda environment or a venv."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

from gpudeck.common.errors import UserError, suggest

_CONDA_ROOTS = ("~/.conda", "~/miniforge3", "~/miniconda3", "~/anaconda3", "~/micromamba")


def locate(name: str, cwd: str, named: Mapping[str, str], environment: Mapping[str, str]) -> str:
    """Return an environment's folder, from a name in the settings, a path, or a conda name."""
    wanted = named.get(name, name)
    path = os.path.normpath(os.path.join(cwd, os.path.expanduser(wanted)))
    if is_environment(path):
        return path
    if os.path.exists(f"{path}/pyvenv.cfg"):
        raise UserError(
            f"The venv {path} has no working bin/python. Its Python may have been removed or "
            "upgraded, so make it again.",
            key="venv",
        )
    if "/" in wanted:
        raise UserError(f"{path} is not a venv or a conda environment.", key="venv")
    known = conda_environments(environment)
    if wanted not in known:
        hint = suggest(wanted, [*known, *named]) or " Give its path instead."
        raise UserError(f"There is no environment named '{wanted}'.{hint}", key="venv")
    return known[wanted]


def for_backends(name: str | None, named: Mapping[str, str]) -> str | None:
    """Return the environment in which a backend started here would run, or None for our own."""
    name = name or ("backends" if "backends" in named else None)
    return locate(name, os.getcwd(), named, os.environ) if name else None


def python_of(venv: str | None) -> str:
    return f"{venv}/bin/python" if venv else sys.executable


def activated(environment: Mapping[str, str], venv: str | None) -> dict[str, str]:
    """Return the variables as activating this environment would leave them."""
    result = dict(environment)
    if venv:
        for name in ("VIRTUAL_ENV", "PYTHONHOME"):
            result.pop(name, None)
        result["PATH"] = f"{venv}/bin:{result.get('PATH', os.defpath)}"
        if os.path.isdir(f"{venv}/conda-meta"):
            result.update(CONDA_PREFIX=venv, CONDA_DEFAULT_ENV=os.path.basename(venv))
        else:
            result["VIRTUAL_ENV"] = venv
    return result


def with_activation_scripts(command: list[str], venv: str | None) -> list[str]:
    """Wrap a command so that it first runs a conda environment's activation scripts.

    Conda packages set such things as CUDA_HOME in those.
    """
    scripts = f"{venv}/etc/conda/activate.d"
    if not venv or not os.path.isdir(scripts):
        return command
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    program = 'for s in "$0"/*.sh; do if [ -e "$s" ]; then . "$s"; fi; done; exec "$@"'
    return [shell, "-c", program, scripts, *command]


def is_environment(path: str) -> bool:
    """Say whether a job could run in this folder's venv or conda environment."""
    return any(os.path.exists(f"{path}/{sign}") for sign in ("bin/python", "conda-meta"))


def conda_environments(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the folder of each conda environment by its name, without running conda."""
    base = os.path.dirname(os.path.dirname(environment.get("CONDA_EXE", "")))
    roots = [base, environment.get("MAMBA_ROOT_PREFIX"), *map(os.path.expanduser, _CONDA_ROOTS)]
    folders = environment.get("CONDA_ENVS_PATH", "").split(":")
    folders += [f"{root}/envs" for root in roots if root]
    paths = [f"{f}/{name}" for f in folders if os.path.isdir(f) for name in sorted(os.listdir(f))]
    with suppress(OSError), open(os.path.expanduser("~/.conda/environments.txt")) as listed:
        paths += listed.read().splitlines()
    found = {os.path.basename(path): path for path in reversed(paths) if is_environment(path)}
    return {**found, "base": base} if base else found
