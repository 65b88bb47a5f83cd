"""Finds and runs llama.cpp's programs."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from gpudeck.common.errors import UserError
from gpudeck.common.files import StrPath

CONVERTER_SCRIPT = "convert_hf_to_gguf.py"
CONVERTER_RELEASE = "0.3.38"  # of llama-cpp-python, from whose source it is installed
CONVERTER_MODULES = ("torch", "transformers", "sentencepiece")  # the `gguf` extra

_WITHOUT = {
    "llama-quantize": "choose --quant q8_0, q5_0 or q4_0, which do not need it",
    "llama-server": "leave out --verify",
}


def program_path(name: str, python: str = sys.executable) -> str | None:
    """Return a program's path, from PATH or else from the job's own environment."""
    return shutil.which(name) or shutil.which(name, path=os.path.dirname(python))


def find_program(name: str, python: str = sys.executable) -> str:
    """Return the path of a program that the export cannot do without."""
    if found := program_path(name, python):
        return found
    raise UserError(
        f"This export needs {name}, which is not on the path. Install llama.cpp "
        f"(conda install -c conda-forge llama.cpp), or {_WITHOUT[name]}.",
        cause="missing_module",
    )


def converter_folder() -> Path:
    """Return the folder where `gpudeck-install-converter` puts the converter."""
    data = os.environ.get("XDG_DATA_HOME", "")
    home = data if os.path.isabs(data) else os.path.expanduser("~/.local/share")
    return Path(home, "gpudeck", f"converter-{CONVERTER_RELEASE}")


def find_converter(converter: str | None, need: str) -> list[str]:
    """Return the command for llama.cpp's converter; `need` says why our own writer will not do."""
    if not converter and not (converter_folder() / CONVERTER_SCRIPT).is_file():
        raise UserError(
            f"{need} To use llama.cpp's own converter, run gpudeck-install-converter once, "
            f"or name a {CONVERTER_SCRIPT} of your own with --converter.",
            key="model",
        )
    path = Path(converter or converter_folder()).expanduser().absolute()
    path = path / CONVERTER_SCRIPT if path.is_dir() else path
    if not path.is_file() or not (path.suffix == ".py" or os.access(path, os.X_OK)):
        raise UserError(
            f"The converter {path} is missing, or is neither a Python script nor a program.",
            key="converter",
            cause="missing_file",
        )
    return [sys.executable, str(path)] if path.suffix == ".py" else [str(path)]


def run_converter(command: Sequence[StrPath]) -> None:
    """Run the converter, and add the fix to the failures that have one."""
    try:
        run_program("The converter", command)
    except UserError as error:
        if (lacked := re.search(r"No module named '(\w+)", str(error))) and (
            command[0] == sys.executable and lacked[1] in CONVERTER_MODULES
        ):
            from gpudeck.backends.protocol.requirements import require

            require("export", dict.fromkeys(CONVERTER_MODULES, "gguf"))
        if "pre-tokenizer was not recognized" in str(error):
            raise UserError(
                "The converter does not recognise this tokenizer: it knows only those of published "
                "models. If the model was published with a tokenizer.model, copy that beside it; "
                "if the model is new, name a newer converter with --converter.",
                cause="exception",
            ) from None
        raise


def run_program(label: str, command: Sequence[StrPath]) -> None:
    """Run it with its output in the log, less the frames of any traceback.

    Our own stdout stays free for the result.
    """
    from subprocess import DEVNULL, PIPE, STDOUT, Popen

    last: deque[str] = deque(["it printed nothing"], maxlen=1)
    in_traceback = False
    with Popen(
        command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, text=True, errors="replace"
    ) as process:
        try:
            for line in process.stdout or ():
                in_traceback = line.startswith("Traceback (") or (in_traceback and line[0] == " ")
                if not in_traceback:
                    sys.stderr.write(line)
                    last.extend(filter(None, [line.strip()]))
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise UserError(
            f"{label} failed with exit status {process.returncode}: {last[0]}", cause="exception"
        )
