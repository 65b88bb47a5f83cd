"""Runs merges: ours in this process, and the real mergekit's in its own environment."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import yaml

from gpudeck.backends.merge.options import Options
from gpudeck.backends.merge.run import run
from gpudeck.common.options import build
from tests.support.weights import load_weights

_ROOT = Path(__file__).parents[2]
MERGEKIT = shutil.which(
    "mergekit-yaml", path=f"{_ROOT}/.tools/mergekit/bin{os.pathsep}{os.environ['PATH']}"
)

# mergekit takes seconds to start, so one process runs its command once for each config.
_MANY = """
import json, sys
from importlib.metadata import entry_points
[command] = [entry.load() for entry in entry_points(name="mergekit-yaml")]
for arguments in json.loads(sys.argv[1]):
    try:
        command(arguments, standalone_mode=False)
    except Exception as error:
        open(arguments[1] + ".error", "w").write(repr(error))
"""


def merge(output, **values):
    """The merged weights. Options go through JSON, as a job's do."""
    run(build(Options, json.loads(json.dumps({"output": output, **values}, default=str))))
    return load_weights(output)


def run_mergekit(folder, configs):
    """Writes `<name>.yml`, and merges it to `<name>/` or leaves `<name>.error`."""
    runs = []
    for name, config in configs.items():
        (folder / f"{name}.yml").write_text(yaml.safe_dump(config, sort_keys=False))
        flags = ["--quiet", "--random-seed", "1", "--lora-merge-cache", str(folder / "lora")]
        runs.append([str(folder / f"{name}.yml"), str(folder / name), *flags])
    python = Path(MERGEKIT).resolve().with_name("python")
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [python, "-c", _MANY, json.dumps(runs)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
