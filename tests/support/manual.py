"""The manual's code blocks, and a project that holds what they name."""

import json
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from tests.support.exports import save_family
from tests.support.tiny import TEST_ROWS, TRAIN_ROWS, write_rows

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
# tests/test_guides.py runs the guides, and a contributor's commands are not for a user's project.
OTHER_PAGES = [ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/guides/*.md"))]
HUB_MODELS = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"]
MODEL_FOLDERS = ["math", "code", "models/math", "models/code", "runs/sft", "runs/shell"]
SCRIPT = """
import shutil, sys
print("step 1 loss 2.5")
if "--seed" in sys.argv:
    print("step 1 val_loss 2.6\\nstep 2 loss 2.3\\nstep 2 val_loss 2.4\\ntest_acc 0.7")
if "--out" in sys.argv:
    shutil.copytree("base", sys.argv[sys.argv.index("--out") + 1], dirs_exist_ok=True)
"""
HYDRA_SCRIPT = """
import hydra
@hydra.main("conf", "config", version_base="1.3")
def main(config):
    print("step 1 val_loss", config.lr)
main()
"""


class Block(NamedTuple):
    language: str
    text: str

    @property
    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines()
        return [bare for line in lines if (bare := re.sub(r"(^|\s)#.*", "", line).strip())]


def blocks_of(page):
    """The blocks that can be run or saved. Those marked `console` only illustrate output."""
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return [Block(*each) for each in found if each[0] not in ("", "console")]


def save_project(folder, page):
    """Tiny real models and data, under the names that the examples read."""
    save_family(folder / "base")
    for name in MODEL_FOLDERS:
        if f"--output {name}" not in page.read_text():
            shutil.copytree(folder / "base", folder / name)
    if "runs/full" in page.read_text():
        save_family(folder / "runs/full", seed=1)
    state = {"global_step": 2, "max_steps": 2, "log_history": [{"step": 2, "loss": 2.5}]}
    for run in folder.glob("runs/*"):
        (run / "trainer_state.json").write_text(json.dumps(state))
    for name in ("data/tldr", "data", "math", "code", "train"):
        write_rows(folder / f"{name}.jsonl", TRAIN_ROWS[:10])
    write_rows(folder / "data/test.jsonl", TEST_ROWS[:4])
    write_rows(folder / "clips/metadata.jsonl", [{"file_name": "one.wav", "text": "one"}])
    (folder / "clips/one.wav").touch()
    for name in ("train.py", "score.py"):
        (folder / name).write_text(SCRIPT)
    if page.name == "hydra.md":
        (folder / "train.py").write_text(HYDRA_SCRIPT)
    for name in ("job.sbatch", "score.sbatch"):
        (folder / name).write_text('#!/bin/sh\n#SBATCH --gres=gpu:1\nsrun python train.py "$@"\n')
    (folder / "slurm-4411.out").write_text("step 1 loss 2.5\n")
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("runs"))
