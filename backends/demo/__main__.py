"""`python -m gpudeck.backends.demo DIR` writes a base model to DIR/base, and data to DIR/data."""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path

import torch

from gpudeck.backends.data.encoder import Encoder
from gpudeck.backends.data.tokens import batches
from gpudeck.backends.demo.facts import SUBJECTS, noisy_rows, split_rows
from gpudeck.backends.demo.model import new_model, new_tokenizer
from gpudeck.backends.outputs.destination import building
from gpudeck.backends.protocol.backend import BackendOptions
from gpudeck.backends.protocol.events import log
from gpudeck.backends.protocol.stages import stage
from gpudeck.common.errors import UserError

STEPS = 200
BATCH = 32


def write_data(folder: Path) -> None:
    """Write a train file and a test file for each subject."""
    for name, subject in SUBJECTS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for split, rows in zip(("train", "test"), split_rows(subject), strict=True):
            lines = "".join(json.dumps(row) + "\n" for row in rows)
            (folder / name / f"{split}.jsonl").write_text(lines)


def write_base(folder: Path) -> None:
    """Pretrain on noisy answers: fine-tunes merge well only if their base knows the topics."""
    texts = [row["prompt"] + row["completion"] for row in noisy_rows()]
    tokenizer = new_tokenizer(texts)
    model = new_model(tokenizer, width=96, layers=2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, STEPS)
    encoder = Encoder(tokenizer)
    encoded = [encoder.labelled({"text": text}) for text in texts]
    examples = random.Random(1).choices(encoded, k=STEPS * BATCH)
    stage("pretraining")
    for step, batch in enumerate(batches(examples, BATCH), 1):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step == 1 or step % 10 == 0:
            log(step=step, total=STEPS, loss=loss.item())
            print(f"step {step}/{STEPS}  loss {loss.item():.3f}")
    stage("saving")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    print(f"Wrote a model of {model.num_parameters():,} parameters.")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    data, base = (BackendOptions(output=f"{sys.argv[1]}/{name}") for name in ("data", "base"))
    try:
        with building(data, "demo") as new_data, building(base, "demo") as new_base:
            write_data(new_data)
            write_base(new_base)
    except UserError as error:  # the demo has no --overwrite to advise
        sys.exit(str(error).replace(", or replace it with --overwrite", ", or delete that one"))
