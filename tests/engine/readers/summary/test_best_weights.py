import os
from types import SimpleNamespace

import pytest

from gpudeck.engine.readers.past.reading import read_past_run
from gpudeck.engine.readers.summary import run_reader
from tests.support.runs import Run, torch_file

LOSSES = (0.9, 0.3, 0.5, 0.6, 0.7)  # the best is at epoch 2


def train(tmp_path, monkeypatch, accuracies, saves):
    """Run five epochs of ten seconds, and save each file after the epoch that it maps to."""
    run = Run(tmp_path)
    monkeypatch.setattr(run_reader, "time", SimpleNamespace(time=lambda: run.now))
    (table := run.output / "log.csv").write_text("epoch,val_loss,val_acc\n")
    for epoch, row in enumerate(zip(LOSSES, accuracies, strict=True), 1):
        for _ in range(9):
            run.poll()
        with table.open("a") as file:
            print(epoch, *row, sep=",", file=file)
        for name in (name for name, after in saves.items() if after == epoch):
            (run.output / name).write_bytes(torch_file())
            os.utime(run.output / name, (run.now + 0.5, run.now + 0.5))
        run.poll()
    found = run.finish().best.checkpoint, read_past_run(str(run.output)).summary.best.checkpoint
    return [path and os.path.basename(path) for path in found]


AGREEING, LATER = (0.1, 0.9, 0.8, 0.8, 0.8), (0.1, 0.5, 0.6, 0.7, 0.9)


@pytest.mark.parametrize(
    ("accuracies", "saves", "live", "past"),
    [
        (AGREEING, {"best.pth": 2, "last.pth": 5}, "best.pth", "best.pth"),
        (AGREEING, {"model_best.pth.tar": 2}, "model_best.pth.tar", "model_best.pth.tar"),
        (AGREEING, {"best_1.pt": 1, "best_2.pt": 2}, "best_2.pt", "best_2.pt"),
        (AGREEING, {"last.pth": 5, "best_optimizer.pt": 2}, None, None),
        (LATER, {"best.pth": 2}, "best.pth", None),
        (LATER, {"best.pth": 5}, None, None),
        (LATER, {"best_acc.pt": 5, "best_val_loss.pt": 2}, "best_val_loss.pt", "best_val_loss.pt"),
    ],
)
def test_weights_named_best_are_tied_to_the_best_step_only_where_they_must_hold_it(
    tmp_path, monkeypatch, accuracies, saves, live, past
):
    assert train(tmp_path, monkeypatch, accuracies, saves) == [live, past]
