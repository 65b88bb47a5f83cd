"""A run's checkpoints, with their steps and scores."""

import os
from pathlib import Path

from tests.support.checkpoints import trained


def listed(deck, job):
    return [(Path(c.path).name, c.step, c.score, c.best, c.note) for c in deck.checkpoints(job)]


def test_only_a_runs_own_checkpoints_get_its_scores(deck):
    first = trained(deck, 300)
    os.symlink("checkpoint-300", "runs/a/last.ckpt")
    for name in ("config.json", "model.bin"):
        Path("runs/a", name).write_text("{}")
    assert listed(deck, first) == [
        ("checkpoint-100", 100, 1.1, False, None),
        ("checkpoint-200", 200, 1.0, True, None),
        ("checkpoint-300", 300, 1.1, False, None),
        ("a", None, None, False, "final model"),
    ]
    one = deck.checkpoints(first)[0]
    assert one.metric == "eval_loss" and 20_000 <= one.bytes < 30_000
    trained(deck, 200)  # saves over two of them
    assert listed(deck, first)[:3] == [
        ("checkpoint-100", 100, None, False, "may be another run's"),
        ("checkpoint-200", 200, None, False, "may be another run's"),
        ("checkpoint-300", 300, 1.1, False, None),
    ]
    assert deck.checkpoints(deck.run(["true"], hold=True)) == []
