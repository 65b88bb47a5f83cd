"""Tiny real models and data sets, and ways to run a backend on them."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from gpudeck.backends import launch
from gpudeck.backends.demo.facts import SUBJECTS, split_rows
from gpudeck.backends.protocol.backend import options_class
from gpudeck.common.options import build

TRAIN_ROWS, TEST_ROWS = split_rows(SUBJECTS["capitals"])
# Nothing that a test starts reports to anyone, or takes more than one core.
QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "OMP_NUM_THREADS": "1",
}


def tiny_model(folder, **config):
    """Write a one-layer Llama with random weights and its tokenizer, and return the folder."""
    from gpudeck.backends.demo.model import new_model, new_tokenizer

    tokenizer = new_tokenizer(row["prompt"] + row["completion"] for row in TRAIN_ROWS)
    new_model(tokenizer, **{"width": 32, "layers": 1, **config}).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def write_rows(path, rows):
    """Write JSON lines, and return the path as text."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def run_backend(kind, **values):
    """Run a backend in this process, which saves importing its libraries again."""
    options = build(options_class(kind), json.loads(json.dumps(values, default=str)))
    before = dict(os.environ)
    os.environ.update(QUIET)
    try:
        return import_module(f"gpudeck.backends.{kind}.run").run(options)
    finally:
        os.environ.clear()
        os.environ.update(before)


def start_backend(kind, values, log, *, env=None, python=sys.executable):
    """Start a backend as a job would, with its output in `log` and its events beside that."""
    command = [python, launch.__file__, kind, json.dumps(values, default=str), "--json"]
    environment = {**os.environ, **QUIET, "GPUDECK_EVENTS": f"{log}.events", **(env or {})}
    with open(log, "ab") as file:
        return subprocess.Popen(command, env=environment, stdout=file, stderr=subprocess.STDOUT)


def read_events(path):
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    return [json.loads(line) for line in lines]


def weights_apart(first, second):
    """The largest difference between the weights, or adapters, in two folders."""
    from safetensors.numpy import load_file

    a, b = (load_file(next(Path(folder).glob("*.safetensors"))) for folder in (first, second))
    assert a.keys() == b.keys()
    return max(abs(a[name] - b[name]).max() for name in a)
