"""Finds and runs llama.cpp's programs."""

from __future__ import annotations

import os
import shutil
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from gpudeck.common.errors import UserError
from gpudeck.common.files import StrPath

_WITHOUT = {
    "llama-quantize": "choose --quant q8_0, q5_0 or q4_0, which do not need it",
    "llama-server": "leave out --verify",
}


def find_program(name: str, python: str = sys.executable) -> str:
    """Return a program's path, from PATH or else from the job's own environment."""
    if found := shutil.which(name) or shutil.which(name, path=os.path.dirname(python)):
        return found
    raise UserError(
        f"This export needs {name}, which is not on the path. Install llama.cpp "
        f"(conda install -c conda-forge llama.cpp), or {_WITHOUT[name]}.",
        cause="missing_module",
    )


def find_converter(converter: str | None, need: str) -> list[str]:
    """Return the command for llama.cpp's converter; `need` says why our own writer will not do."""
    if not converter:
        raise UserError(
            f"{need} To use llama.cpp's own converter, name its convert_hf_to_gguf.py with "
            "--converter, or in the settings as backends: {export: {converter: PATH}}.",
            key="model",
        )
    path = Path(converter).expanduser().absolute()
    path = path / "convert_hf_to_gguf.py" if path.is_dir() else path
    if not path.is_file() or not (path.suffix == ".py" or os.access(path, os.X_OK)):
        raise UserError(
            f"The converter {path} is missing, or is neither a Python script nor a program.",
            key="converter",
            cause="missing_file",
        )
    return [sys.executable, str(path)] if path.suffix == ".py" else [str(path)]


def run_program(label: str, command: Sequence[StrPath]) -> None:
    """Run it with its output in the log, where stdout stays free for the result."""
    import subprocess

    last: deque[str] = deque(["it printed nothing"], maxlen=1)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        try:
            for line in process.stdout or ():
                sys.stderr.write(line)
                last.extend(filter(None, [line.strip()]))
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise UserError(
            f"{label} failed with exit status {process.returncode}: {last[0]}", cause="exception"
        )
