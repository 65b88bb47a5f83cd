"""Fills a deck with ended jobs, as supervisors would have left them, without running any."""

import json
import os
import random
import time
from functools import partial

from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Best, Progress, RunSummary
from gpudeck.engine.store.store import Store

SWEEP = 1000
METRICS = """loss eval_loss grad_norm learning_rate epoch accuracy eval_accuracy eval_f1
    eval_runtime eval_samples_per_second train_runtime mean_token_accuracy""".split()  # noqa: SIM905
PROVENANCE = {
    "git": {"commit": "5e" * 20, "dirty": True, "diff": "+    loss = loss * scale\n" * 160},
    "python": {"version": "3.11.2", "executable": "/usr/bin/python3"},
    "packages": {f"package-{n}": f"{n % 7}.{n % 13}.1" for n in range(200)},
}


def add_ended(deck, count, state="done", reason=None, *, key=None, ago=0):
    """Add jobs that have no attempt folder, and return their ids."""

    def add(store):
        ids, spec = store.new_ids(count), Spec("run", JobOptions(name=state), ("true",), key=key)
        for job in ids:
            store.put(_ended(job, spec, state, time.time() - ago)._replace(reason=reason))
        return ids

    return _write(deck, add)


def add_runs(deck, count):
    """Add sweeps of training runs. Every tenth job is an evaluation of the one before it."""
    for start in range(0, count, SWEEP):
        _write(deck, partial(_add_sweep, count=min(SWEEP, count - start)))


def add_runs_quickly(deck, count, *, swept):
    """Fill an empty deck as `add_runs` does, but most runs link to the first ones' folders."""

    def add(store):
        _add_sweep(store, SWEEP, swept=swept)
        for start in range(SWEEP + 1, count + 1, SWEEP):
            for record, summary in _runs(store, range(start, min(start + SWEEP, count + 1)), swept):
                store.put(record, mirror=False)
                path = JobFolder(store.deck, record.id).path
                if summary.result:  # which names the model of its own run
                    os.mkdir(path)
                    _write_result(store, record, summary)
                else:
                    os.symlink(str(record.id % SWEEP), path)
        store.set_fact("last_id", count)

    _write(deck, add)


def _add_sweep(store, count, *, swept=True):
    provenance = None
    for record, summary in _runs(store, store.new_ids(count), swept):
        store.put(record)
        folder = _write_result(store, record, summary)
        if provenance:  # a link reads as a copy would, and spares the disk
            os.link(provenance, folder.file("provenance"))
        else:
            with open(provenance := folder.file("provenance"), "w") as file:
                json.dump(PROVENANCE, file)


def _write_result(store, record, summary):
    folder = JobFolder(store.deck, record.id).attempt(1)
    folder.create()
    command, memory = list(record.spec.command), record.id << 20
    status = Status(record.ended_at, summary, command=command, peak_memory=memory)
    folder.write("result", status._replace(exit_code=0).to_json())
    return folder


def _runs(store, ids, swept):
    submitter = ShellEnvironment.current().save(store.deck)
    sweep = f"sweep{ids[0]}" if swept else None
    for job in ids:
        rng, name, evaluates = random.Random(job), f"{sweep or 'train'}-{job}", job % 10 == 0
        params = {"lr": rng.random() / 1000, "seed": job % 5, "batch": 8 << job % 3}
        flags = {**params, **{f"option_{n}": f"value{n}" for n in range(16)}}
        command = ("python", "train.py", *(f"--{key}={value}" for key, value in flags.items()))
        options = JobOptions(name=name, group=sweep, gpus=1, cwd="/work", output=f"/out/{job}")
        spec = Spec("eval" if evaluates else "run", options, command, submitter=submitter)
        spec = spec._replace(sweep=sweep, params={"learning_rate": params["lr"]}, key=name)
        metrics = {metric: rng.random() for metric in METRICS}
        best = Best("eval_loss", metrics["eval_loss"], 400, f"/out/{job}/checkpoint-400", "min")
        result = {"model": f"/out/{job - 1}"} if evaluates else None
        summary = RunSummary(Progress(500, 500), metrics, best, result=result)
        record = _ended(job, spec, "done", time.time())
        yield record._replace(progress=summary.progress, loss=metrics["loss"]), summary


def _ended(job, spec, state, at):
    attempt = AttemptRecord(1, "", "", at - 600, (0,), state=state, ended_at=at)
    return Record(job, spec, at - 900, at - 900, state=state, attempts=(attempt,), ended_at=at)


def _write(deck, function):
    store = Store(deck.folder)
    try:
        return store.write(function)
    finally:
        store.close()
