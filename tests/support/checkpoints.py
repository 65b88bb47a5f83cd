"""A quick run that saves a checkpoint every 100 steps, and is at its best at step 200."""

import sys
from pathlib import Path

TRAINER = """
import os, sys, time
for step in range(100, int(sys.argv[1]) + 1, 100):
    print(f"step {step} loss 1.5 eval_loss {1 + abs(step - 200) / 1000}")
    os.makedirs(folder := f"{os.environ['GPUDECK_OUTPUT']}/checkpoint-{step}", exist_ok=True)
    open(f"{folder}/model.bin", "wb").write(os.urandom(20_000))
    time.sleep(0.01)
"""


def trained(deck, steps=600, output="runs/a", **options):
    job = deck.run([sys.executable, "-c", TRAINER, str(steps)], output=output, **options)
    return deck.wait(job)[0]


def left(folder="runs/a"):
    return sorted(int(path.name[11:]) for path in Path(folder).glob("checkpoint-*"))
