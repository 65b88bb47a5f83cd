"""Names the packages that a backend lacks, with the command that installs them."""

import re
import sys
from collections.abc import Mapping
from importlib.util import find_spec

from gpudeck.common.errors import UserError

TRAINING = dict.fromkeys(("torch", "transformers", "accelerate", "peft", "datasets", "trl"), "ml")
_PACKAGES = {"yaml": "pyyaml", "lm_eval": "lm-eval"}


def require(kind: str, requirements: Mapping[str, str]) -> None:
    """Raise unless this interpreter has every module."""
    missing = {_PACKAGES.get(m, m): extra for m, extra in requirements.items() if not find_spec(m)}
    if not missing:
        return
    from gpudeck.backends.protocol.install_command import install_command

    raise UserError(
        f"This {kind} job needs {', '.join(missing)}, which {sys.executable} does not have. "
        f"Run:\n  {install_command(missing)}\nOr name an environment that does, with --venv.",
        cause="missing_module",
    )


def outdated(requirements: Mapping[str, str]) -> str | None:
    """Return a warning if packages are older than the `ml` extra allows. They may still work."""
    if "ml" not in requirements.values():
        return None
    from gpudeck.backends.protocol.install_command import declared, install_command, version_of

    old = {
        name: version
        for name, bounds in declared("ml").items()
        if requirements.get(name) == "ml" and bounds.startswith(">=")
        if (version := version_of(name)) and _release(version) < _release(bounds)
    }
    if not old:
        return None
    versions = ", ".join(map(" ".join, old.items()))
    command = install_command(dict.fromkeys(old, "ml"))
    return f"Older than gpudeck is tested with: {versions}. If the job fails, run: {command}"


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
