"""What scripts read. Fields may be added; none listed here may go or change its type."""

import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from gpudeck import Deck
from gpudeck.console.main import main
from gpudeck.engine.model.cluster import Cluster, Stock
from tests.support.decks import UNTIL_GO, gpudeck, logged, started
from tests.support.seeds import add_run
from tests.support.tiny import TRAIN_ROWS, run_backend, tiny_model, write_rows
from tests.support.weights import random_weights, save_model

# A shape is a type, a mapping of fields, a list of one shape, or a tuple of alternatives.
TIME, NUMBER = "ISO 8601, with an offset", (int, float)


def fields(names, *shape):
    return dict.fromkeys(names.split(), shape)


PROGRESS = {
    **fields("step total total_epochs epochs_done", int, None),
    **fields("eta epoch", NUMBER, None),
    "stage": (str, None),
    "per_epoch": bool,
}
BEST = {"value": NUMBER, "step": (int, None), **fields("metric checkpoint mode", str, None)}
DIAGNOSIS = {
    **fields("cause advice", str),
    **fields("evidence subject", str, None),
    "line": (int, None),
}
ORIGIN = {"source": str, "text": (str, None), **fields("slot line offset", int, None)}
PEAK = fields("memory gpu_memory", int, None)
PROVENANCE = {
    **fields("host os", str),
    "command": [str],
    "git": ({"commit": (str, None), "dirty": bool}, None),
    "python": (fields("version executable", str, None), None),
    "packages": dict,
    "cpus": fields("present usable", int),
    "memory": int,
    "disk": fields("total free", int, None),
    "gpus": [{"name": str, "memory_total": (int, None)}],
    "driver": (str, None),
}
RUN = {
    "progress": (PROGRESS, None),
    "best": (BEST, None),
    "diagnosis": (DIAGNOSIS, None),
    "provenance": (PROVENANCE, None),
    **fields("metrics params", dict),
}
ENDING = {
    "state": str,
    "reason": (str, None),
    "gpus": [int],
    **fields("started_at ended_at", TIME, None),
    **fields("exit_code signal", int, None),
}
JOB = {
    **RUN,
    **ENDING,
    **fields("id priority attempt", int),
    **fields("name kind target cwd command_line", str),
    **fields("group remote_id log output host sweep", str, None),
    **fields("options links", dict),
    "after": [int],
    "request": {"gpus": int, **fields("gpu_memory cpus memory", int, None), "time": (NUMBER, None)},
    "pid": (int, None),
    "command": [str],
    "submitted_at": TIME,
    "peak": PEAK,
    "attempts": [{**ENDING, "number": int, "log": str}],
    "result": (dict, None),
    "simulated": bool,
    "managed": bool,
    "has_counter": (bool, None),
    **fields("code stale", (str, None)),
    "tags": [str],
    "note": (str, None),
    "script": (str, None),
    "usage": {
        "gpu_seconds": NUMBER,
        **fields("idle_gpu_seconds gpu_utilization cpu_cores", NUMBER, None),
    },
    "warnings": [fields("kind text", str)],
}
REPORT_ROW = {
    "id": int,
    **fields("name kind state", str),
    **fields("host group output", str, None),
    **fields("params metrics scores evaluated_by", dict),
    **fields("code stale", (str, None)),
    **fields("time gpu_hours", NUMBER, None),
    "best": (BEST, None),
    "peak": PEAK,
    "tags": [str],
    **fields("note job_note", str, None),
}
DIGEST = {
    **fields("since until", TIME),
    **fields("counts unfinished", dict),
    **fields("gpu_seconds idle_gpu_seconds failed_gpu_seconds", NUMBER),
    "groups": [{"group": str, "counts": dict, "best": (REPORT_ROW, None)}],
    "failures": [{**fields("cause advice", str, None), "reason": str, "jobs": [str]}],
    "advice": [
        {
            **fields("name text", str),
            "jobs": [str],
            "time": (NUMBER, None),
            **fields("memory cpus gpus", int, None),
        }
    ],
    "warnings": [fields("job name kind text", str)],
}
SPREAD = {"mean": NUMBER, "std": (NUMBER, None), "n": int}
SEED_ROW = {
    **fields("name kind", str),
    **fields("group code stale note", str, None),
    **fields("time gpu_hours", NUMBER, None),
    "params": dict,
    "n": int,
    "seeds": [int],
    "jobs": [str],
    "best": {**SPREAD, **fields("metric mode", str)},
    "metrics": {"val_loss": SPREAD},
    "scores": dict,
    "left_out": [{"job": str, "seed": int, "reason": str}],
}
PLANNED = {
    **fields("name group kind action reason output command_line", str),
    **fields("after command", [str]),
    "id": (int, None),
    "gpus": int,
    "params": dict,
}
GPU = {
    "index": int,
    **fields("uuid name", str),
    **fields("simulated available unified", bool),
    **fields("memory_total memory_used utilization temperature mig reserved", int, None),
    **fields("power power_limit", NUMBER, None),
    **fields("error reason", str, None),
    **fields("jobs nvlink", [int]),
    "throttling": [str],
    **fields("foreign processes", [{"pid": int, "user": (str, None), "memory": (int, None)}]),
}
REPORTS = """
import gpudeck
gpudeck.log(step=1, total=4, loss=2.0, eval_loss=2.5)
print("step 2/4 loss 1.5 eval_loss 2.0")
raise RuntimeError("on purpose")
"""


def faults(shape, value, path=""):
    """Where the value does not have the shape."""
    if isinstance(shape, tuple):
        found = [faults(alternative, value, path) for alternative in shape]
        return found[0] if all(found) else []
    if isinstance(shape, dict) and isinstance(value, dict):
        gone = [f"{path}.{key} is missing" for key in shape if key not in value]
        return gone or [f for k in shape for f in faults(shape[k], value[k], f"{path}.{k}")]
    if isinstance(shape, list) and isinstance(value, list):
        return [fault for item in value for fault in faults(shape[0], item, f"{path}[]")]
    if shape is TIME and isinstance(value, str) and datetime.fromisoformat(value).tzinfo:
        return []
    return [] if (None if value is None else type(value)) is shape else [f"{path} is {value!r}"]


@pytest.fixture
def printed(deck, capfd):
    """Runs a command with --json, checks the shape of what it prints, and returns that."""

    def run(shape, line, *more, code=0):
        name, *rest = line.split()
        capfd.readouterr()
        assert main([name, "--json", *rest, *more]) in ((0, 1) if code is None else (code,))
        last = capfd.readouterr().out.splitlines()[-1]
        value = json.loads(last, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))
        assert value and faults(shape, value) == [], line
        return value

    return run


def test_a_mean_over_seeds_is_described_by_the_same_fields(deck, printed):
    for seed, state in enumerate(("done", "done", "failed")):
        add_run(deck, f"train.py --seed {seed}", [seed], state=state)
    printed([SEED_ROW], "report --over seed")
    printed([{**fields("job step", int), "val_loss": NUMBER}], "metrics 1 2")
    assert gpudeck("metrics", 1, 2, "--csv").stdout.splitlines()[0] == "job,step,val_loss"


def test_a_run_is_described_by_the_same_fields(deck, gpus, printed):
    gpus("1x24GiB")
    author = "-c user.name=a -c user.email=a@b.invalid"
    for step in ("init -q", f"{author} commit -q --allow-empty --no-gpg-sign -m first"):
        subprocess.run(["git", *step.split()], check=True)
    options = "--group g --gpu-memory 1G --cpus 1 --memory 100M --time 1h --output out"
    printed(JOB, f"run {options} --", sys.executable, "-c", REPORTS)
    printed([JOB], "wait", code=1)
    job = printed(JOB, "show 1")
    assert all(job[part] for part in ("progress", "best", "diagnosis", "provenance", "attempts"))
    assert job["provenance"]["git"] and all(job["request"].values())
    found = printed(RUN, "inspect", job["log"])
    assert all(found[part] for part in ("progress", "best", "diagnosis"))
    printed({"origins": {"step": ORIGIN, "loss": ORIGIN}}, "inspect --explain", job["log"])
    printed([{"step": int, "loss": NUMBER}], "metrics 1")
    printed({**fields("id attempt", int), **fields("log text", str)}, "logs 1")
    printed([JOB], "tag 1 --add paper")
    printed([JOB], "note 1 why")
    printed([{**fields("ref name output", str), "bytes": int, "complete": bool}], "du")
    printed([{**fields("ref name output", str), "checkpoints": list, "reason": None}], "trim 1")
    printed([REPORT_ROW], "report")
    digest = printed(DIGEST, "digest")
    assert digest["counts"] == {"failed": 1} and digest["groups"] and digest["failures"]
    printed([JOB], "import", job["log"])
    printed([JOB], "ls")


def test_commands_that_change_jobs_print_them(deck, printed):
    Path("study.yaml").write_text(
        "jobs: {a: {run: 'true', hold: true}, b: {run: 'true', after: a}}"
    )
    printed([PLANNED], "submit study.yaml --dry-run")
    printed([JOB], "submit study.yaml")
    printed([JOB], "run --hold --sweep n=1,2 -- echo ${n}")
    for line in ("hold 2", "release 2", "priority 3 2", "edit 2 --name c", "cancel 2-3", "retry 2"):
        printed([JOB], line)
    printed([JOB], "rm 3")
    Path("job.sbatch").write_text("#!/bin/sh\n#SBATCH --array=0-1\ntrue\n")
    assert len(printed([{**JOB, "script": str}], "submit job.sbatch --hold")) == 2
    running = started(deck, deck.run(UNTIL_GO))
    printed([JOB], f"pause {running.id}")
    printed([JOB], f"resume {running.id}")


def test_stacks_are_described_by_the_same_fields(deck, printed):
    job = deck.run([sys.executable, "-c", "import time; print('ready'); time.sleep(600)"])
    logged(deck, job, "ready")
    stack = {
        "pid": int,
        "role": str,
        **fields("rank worker_of", int, None),
        **fields("host problem", str, None),
        "frames": [{**fields("file function", str), "line": int}],
    }
    assert printed([stack], "stack 1")[0]["frames"]


def test_the_deck_and_the_machine_are_described_by_the_same_fields(nvml, printed, monkeypatch):
    nvml("gpu util=97", "proc pid=1 mem=400")
    assert printed([GPU], "gpus")[0]["foreign"]
    process = {
        **fields("pid memory sm parent host_memory", int, None),
        **fields("user command command_line job_ref started_at", str, None),
        "cpu": (NUMBER, None),
        "own": bool,
    }
    printed([{"processes": [process], "sensors": dict}], "gpus")
    states = "queued held blocked running paused done failed cancelled pruned lost"
    printed(fields(states, int), "status")
    printed([{"group": (str, None), "gpus": int}], "limit --gpus 2")
    printed(fields("logs snapshots bytes", int), "gc")
    printed({"running": bool, "pid": None}, "daemon status")
    printed({"running": bool, "pid": int}, "daemon start")
    printed([{**fields("check status detail", str), "fix": (str, None)}], "doctor", code=None)
    cluster = Cluster(1.0, (Stock("gpu", "n1", "a100", 1, 2, 0),))
    monkeypatch.setattr(Deck, "cluster", lambda self, wait: cluster)
    node = {**fields("partition node type", str), **fields("free used drained total", int)}
    printed([{**node, "note": (str, None)}], "gpus --cluster")


def test_a_backend_job_is_explained_and_reported_by_the_same_fields(printed, tmp_path):
    for seed, name in enumerate("ab"):
        save_model(tmp_path / name, random_weights(seed))
    write_rows("rows.jsonl", TRAIN_ROWS)
    plan = {"kind": str, "gpus": int, "output": (str, None)}
    made = {**fields("kind output dtype", str), "parameters": int, "seconds": NUMBER}
    merge, data = "merge --method linear --model a --model b", "--dataset rows.jsonl"
    sizes = fields("parameters output_size estimated_memory", int)
    printed({**plan, **sizes, "method": str, "models": [str]}, f"{merge} --dry-run")
    printed({**plan, **fields("format dtype source", str)}, "export a --dry-run")
    printed({**plan, **fields("task weights model", str)}, f"train --model a {data} --dry-run")
    printed({**plan, "model": str, "dataset": [str]}, f"eval a {data} --dry-run")
    printed(JOB, f"{merge} --output queued --hold")
    for shape, line in (
        ({"method": str, **fields("tensors size", int)}, f"{merge} --output soup"),
        ({**fields("format source path", str), "bytes": int}, "export a --output copy"),
    ):
        last = gpudeck(*line.split(), "--now", "--json").stdout.splitlines()[-1]
        assert faults({**made, **shape}, json.loads(last)) == []
    adapter = run_backend("export", model="a", base="b", extract_lora=True, rank=2, output="lora")
    assert faults({"output": str, "rank": int, "kept": NUMBER}, adapter) == []


@pytest.mark.slow
def test_training_and_scoring_give_the_same_fields(tmp_path):
    given = {
        "model": tiny_model(tmp_path / "m"),
        "dataset": write_rows(tmp_path / "d.jsonl", TRAIN_ROWS),
    }
    trained = run_backend("train", **given, output=tmp_path / "out", max_steps=1)
    assert faults({"output": str, "steps": int, "metrics": dict, "best": None}, trained) == []
    scores = {**fields("model dtype", str), **fields("examples tokens", int), "loss": float}
    assert faults(scores, run_backend("eval", **given, limit=2)) == []


def test_exit_codes_keep_their_meanings(deck):
    assert gpudeck("run", "--", "true", code=0).stdout == "1\n"
    gpudeck("wait", 1, code=0)
    gpudeck("run", "--follow", "--", "false", code=1)
    gpudeck("wait", code=1)
    for mistake in ("run --gpus many -- true", "show 99", "lls", "attach 1", "ls --where lr<"):
        done = gpudeck(*mistake.split(), code=2)
        assert (done.stdout, bool(done.stderr)) == ("", True)
    assert deck.run(["true"], hold=True).id == 3  # the mistake queued nothing
    gpudeck("wait", 3, "--timeout", "0.1s", code=124)
    running = started(deck, deck.run(UNTIL_GO))
    gpudeck("attach", running.id, "--", "sh", "-c", "exit 7", code=7)


def test_a_closed_pipe_cuts_short_only_a_command_that_waits(deck):
    def status(line):
        script = f'"$0" -m gpudeck {line} | head -c 1; exit $PIPESTATUS'
        return subprocess.run(
            ["bash", "-c", script, sys.executable], capture_output=True
        ).returncode

    assert status("run --follow -- seq 100000") == 141
    deck.wait()
    assert status("logs 1") == 0
