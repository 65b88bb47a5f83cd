"""Has llama.cpp load a new GGUF file, where it is at hand."""

from __future__ import annotations

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from gpudeck.backends.export.programs import program_path
from gpudeck.backends.export.verify.in_llama_cpp import cannot_run, environment_with, serving
from gpudeck.backends.protocol.stages import stage

# Mapping the file is enough, with no copy of it on a GPU or in memory.
_LIGHT = {"N_GPU_LAYERS": "0", "DEVICE": "none", "MMPROJ_OFFLOAD": "0", "REPACK": "0"}


def working_program(name: str) -> str | None:
    """Return the path of one of llama.cpp's programs, if it is there and runs on this machine."""
    with suppress(OSError):
        if path := program_path(name):
            done = subprocess.run([path, "--version"], capture_output=True)
            return None if done.returncode else path
    return None


def check_loads(file: Path, projector: Path | None) -> None:
    """Raise if llama-server cannot load the file with its projector."""
    if _begin("llama-server"):
        with serving(file, {**_LIGHT, **({"MMPROJ": str(projector)} if projector else {})}):
            print("llama.cpp loads the file.", file=sys.stderr)


def check_encoder_decoder_loads(file: Path) -> None:
    """Raise if llama.cpp cannot load a model such as T5, which llama-server does not run."""
    if program := _begin("llama-completion"):
        done = subprocess.run(
            [program, "--model", file, "--prompt", "a", "--n-predict", "1", "--no-conversation"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment_with({**_LIGHT, "CTX_SIZE": "512"}),
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            raise cannot_run(program, said, f"it ended with status {done.returncode}")
        print("llama.cpp loads the file.", file=sys.stderr)


def _begin(name: str) -> str | None:
    if program := working_program(name):
        stage("load-testing")
    else:
        print(f"The file is not load-tested, as no {name} runs here.", file=sys.stderr)
    return program
