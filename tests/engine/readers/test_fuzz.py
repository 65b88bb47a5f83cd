"""Seeded mutations of real output. A reader may find nothing in them, but may never raise."""

import json
import random
import re

import pytest

from gpudeck.common import strict_json
from gpudeck.common.errors import UserError
from gpudeck.engine.model.run import CAUSE_WORDS, RunSummary
from gpudeck.engine.readers.past.reading import read_past_run
from tests.engine.readers.failures.test_diagnosis import OOM, SUMMARY, WATCHDOG, raised
from tests.engine.readers.log.test_metric_lines import NOT_REPORTS, REPORTS
from tests.engine.readers.past.test_reading import HISTORY, TEXTS
from tests.support.mutations import fuzz
from tests.support.runs import RECORDED, Run, read_history, trainer_state

ODD = [
    *b"0 -1 1e999 nan NaN -Infinity null true [] {} 0.0.0 . 99:99 \\ud800 \xff \x00 \x1b[A".split(),
    *(b"9" * 14, b"9" * 400, b'""', b'"x"', b'"\\ud800"', b"\r", b"\n", "٣²".encode(), b""),
]
TOKEN = re.compile(rb'"[^"\n]*"|[\d.]+|\w+')
EVENT = {
    "step": 3,
    "total": 9,
    "time": 5.0,
    "stage": "saving",
    "select": "eval_loss:min",
    "metrics": {"loss": 1.0, "eval_loss": 2.0},
    "checkpoint": "out",
    "links": {"a": "b"},
    "error": {"cause": "auth", "message": "no"},
    "result": {"a": 1},
}
LOGS = [
    *(path.read_bytes() for path in sorted(RECORDED.glob("*.txt"))),
    "\n".join([row[0] for row in REPORTS] + NOT_REPORTS).encode(),
    (raised(OOM, "[rank1]: ") + WATCHDOG + SUMMARY + "[a] Memory Usage:\nProcess: 1.5 GB").encode(),
]
FILES = {
    **{name: text.encode() for name, text in TEXTS.items()},
    "trainer_state.json": trainer_state(
        HISTORY, best_metric=0.8, best_model_checkpoint="checkpoint-10", epoch=1.5
    ).encode(),
    "trainer_log.jsonl": b'{"current_steps": 1, "total_steps": 9, "loss": 1, "epoch": 0.1, '
    b'"elapsed_time": "0:01:03", "remaining_time": "3 days, 1:00:00"}\n' * 3,
    "events.out.tfevents.1": (RECORDED / "tensorboard" / "events.out.tfevents.1").read_bytes(),
}
ROUNDS = [120, pytest.param(1000, marks=pytest.mark.slow)]


def mutated(data, chance):
    for _ in range(chance.choice([1, 1, 3, 20])):
        at, kind = chance.randrange(len(data) + 1), chance.random()
        if kind < 0.7 and (token := TOKEN.search(data, at)):
            data = data[: token.start()] + chance.choice(ODD) + data[token.end() :]
        elif kind < 0.85:
            data = data[:at] + chance.randbytes(1) + data[at + 1 :]
        else:
            data = data[:at] + data[chance.randrange(len(data) + 1) :][:3000]
    return data


def check(summary):
    stored = strict_json.dumps(summary.to_json())
    assert RunSummary.from_json(json.loads(stored)).progress == summary.progress
    if progress := summary.progress:
        assert progress.fraction is None or 0 <= progress.fraction <= 1
        assert progress.eta is None or 0 <= progress.eta < float("inf")
    if diagnosis := summary.diagnosis:
        assert diagnosis.cause in CAUSE_WORDS and diagnosis.evidence.isprintable()
    assert all(name.isprintable() for name in summary.metrics)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_no_log_or_event_breaks_a_live_reader(tmp_path, rounds):
    for seed in range(rounds):
        chance, run = random.Random(seed), Run(tmp_path, select=[None, "loss:max"][seed % 2])
        run.events.write_bytes(mutated((json.dumps(EVENT).encode() + b"\n") * (seed % 3), chance))
        data = mutated(chance.choice(LOGS), chance) + mutated(chance.choice(LOGS), chance)
        cut = chance.randrange(len(data) + 1)
        check(run.write(data[:cut]))
        check(run.write(data[cut:]))
        check(run.finish(chance.choice([0, 1, 137])))
        steps = [row["step"] for row in read_history([str(run.history)])]
        assert steps == sorted(set(steps))
        run.log.unlink()
        run.history.unlink(missing_ok=True)


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_record_is_read_or_refused(tmp_path, name, rounds):
    read = 0
    for seed in range(rounds):
        (tmp_path / name).write_bytes(mutated(FILES[name], random.Random(seed)))
        try:
            check(read_past_run(str(tmp_path / name)).summary)
            read += 1
        except UserError as error:
            assert name in str(error)
    assert read


@pytest.mark.parametrize("name", ["trainer_state.json", "wandb-metadata.json"])
def test_a_record_of_another_structure_is_read_or_refused(tmp_path, name):
    fuzz(json.loads(FILES[name]), tmp_path / name, lambda p: check(read_past_run(p).summary), 300)
