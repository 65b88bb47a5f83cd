"""Writes the `sitecustomize` by which each Python of a job runs a few lines of ours first."""

from __future__ import annotations

import os
import textwrap
from collections.abc import MutableMapping, Sequence

# Any Python that the job starts reads this, even a Python 2. It steps aside for the user's own.
_SITECUSTOMIZE = """\
import os, sys

def start():
{code}
    hooks = [os.path.dirname(__file__)] + {folders!a}
    sys.path[:] = [entry for entry in sys.path if entry not in hooks]
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)

start()
"""


def install_start_up(
    code: str, folders: Sequence[str], environment: MutableMapping[str, str]
) -> None:
    """Write the code in the first folder, and put all of them on the environment's `PYTHONPATH`."""
    os.makedirs(folders[0], 0o700, exist_ok=True)
    with open(f"{folders[0]}/sitecustomize.py", "w") as file:
        file.write(_SITECUSTOMIZE.format(code=textwrap.indent(code, "    "), folders=[*folders]))
    environment["PYTHONPATH"] = ":".join(filter(None, (*folders, environment.get("PYTHONPATH"))))
