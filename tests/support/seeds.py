"""Fills a deck with ended runs over seeds, as supervisors would have left them."""

import json
import time

from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Best, RunSummary
from gpudeck.engine.snapshots.sources import RunSources
from gpudeck.engine.store.store import Store


def add_run(deck, line, losses=(), *, name="fit", state="done", code="c0de", point=None, **more):
    """Add a run of a command line, whose `val_loss` at steps 1, 2… was `losses`. Return its id.

    `point` makes it one of the sweep "fit". `final` adds metrics, and `reason`, `kind` and
    `result` are the job's.
    """
    steps = dict(losses) if isinstance(losses, dict) else dict(enumerate(losses, 1))
    metrics, best = dict(more.get("final", {})), None
    if steps:
        metrics["val_loss"], step = steps[max(steps)], min(steps, key=steps.get)
        best = Best("val_loss", steps[step], step, mode="min")
    command = tuple(line.split() if isinstance(line, str) else line)
    options = JobOptions(name=name, cwd="/work", output=more.get("output"))
    spec = Spec(
        more.get("kind", "run"), options, command, sweep=point and "fit", params=point or {}
    )

    def add(store):
        [job], now = store.new_ids(1), time.time()
        attempt = AttemptRecord(1, "", "", now - 60, state=state, ended_at=now)
        record = Record(job, spec, now, now, state=state, attempts=(attempt,), ended_at=now)
        store.put(record._replace(reason=more.get("reason")))
        (folder := JobFolder(store.deck, job).attempt(1)).create()
        summary = RunSummary(metrics=metrics, best=best, result=more.get("result"))
        status = Status(now, summary, command=list(command))
        folder.write("result", status._replace(exit_code=0).to_json())
        RunSources("/work", code).save(folder)
        with open(folder.file("metrics"), "w") as file:
            file.writelines(json.dumps({"step": s, "val_loss": v}) + "\n" for s, v in steps.items())
        return job

    store = Store(deck.folder)
    try:
        return store.write(add)
    finally:
        store.close()


def add_grid(deck):
    """Add two rates with three seeds each. The rate 0.1 has the luckiest seed, and 0.2 the mean."""
    for lr, bests in ((0.1, (0.1, 0.8, 0.9)), (0.2, (0.4, 0.5, 0.6))):
        for seed, best in enumerate(bests):
            add_run(
                deck,
                f"python train.py --lr {lr} --seed {seed} --depth 4",
                [2.0, best, best + 0.5],
                name=f"fit-lr{lr}-seed{seed}",
                point={"lr": lr, "seed": seed},
                final={"test_acc": 1 - best},
            )
