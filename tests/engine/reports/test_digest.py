import time

import pytest

from gpudeck import UserError
from gpudeck.engine.jobs.tally import Tally
from gpudeck.engine.model.job import Peak, Request
from gpudeck.engine.model.run import Diagnosis, Progress
from gpudeck.engine.model.usage import Consumption
from gpudeck.engine.reports.right_sizing import Needs
from tests.support import screens
from tests.support.decks import gpudeck, gpudeck_json, started

GIB = 1 << 30


def test_a_night_is_summed_up(deck, nvml):
    nvml("gpu util=0", "gpu util=0")
    lines = "echo step 1 loss 1; echo step 2 loss 0.9; echo step 2 val_loss"
    good = [deck.run(f"{lines} {v}; sleep 1", name=f"v{v}", group="g") for v in (0.5, 0.2)]
    deck.run(f"{lines} 0.1; false", group="g", name="lucky")
    broken = [deck.run(["python3", "-c", f"import {m}"]) for m in ("nope", "nope")]
    deck.run(["false"])
    large = deck.run(["sleep", "0.2"], name="large", gpus=0, memory="2G", time="1h")
    jobs = deck.wait()
    started(deck, deck.run(["sleep", "60"], gpus=0))
    found = gpudeck_json("digest")
    assert (found["counts"], found["unfinished"]) == ({"done": 3, "failed": 4}, {"running": 1})
    assert found["gpu_seconds"] == pytest.approx(sum(job.usage.gpu_seconds for job in jobs))
    assert 0 < found["idle_gpu_seconds"] <= found["gpu_seconds"] > found["failed_gpu_seconds"] > 0
    [group] = found["groups"]
    assert (group["group"], group["best"]["id"]) == ("g", good[1].id)
    first = found["failures"][0]
    assert (first["cause"], first["jobs"]) == ("missing_module", [job.ref for job in broken[:2]])
    [advice] = found["advice"]
    assert (advice["jobs"], advice["time"], advice["memory"]) == ([large.ref], 300, GIB // 4)
    text = gpudeck("digest").stdout
    assert all(words in text for words in ("3 done, 4 failed", "v0.2, val_loss 0.2", "--time 5m"))
    assert deck.digest(0.001)[2::2][:2] == ({}, 0)


def test_an_empty_deck_has_an_empty_digest_and_a_bad_duration_is_refused(deck):
    assert gpudeck_json("digest")["counts"] == {} and "nothing" in gpudeck("digest").stdout
    assert "not a duration" in gpudeck("digest", "--since", "night", code=2).stderr
    with pytest.raises(UserError, match="since"):
        deck.digest("night")


def test_the_last_presence_is_the_last_console_or_else_the_last_submission(deck):
    job = deck.run(["true"])
    assert deck.note_presence() == job.submitted_at
    assert job.submitted_at - 0.1 < deck.note_presence() <= time.time()


def advice_for(*jobs, tally=Tally(), on_cluster=False):  # noqa: B008
    needs = Needs("sft")
    for fields in jobs:
        job = screens.job(**{"state": "done", "started_at": 1, "ended_at": 1 + 7200, **fields})
        needs.add(job, tally, on_cluster=on_cluster)
    return needs.advice()


def used(memory, cores, request):
    return {"peak": Peak(memory), "usage": Consumption(cpu_cores=cores), "request": request}


def test_advice_goes_by_the_job_that_needed_most():
    asked = Request(4, cpus=32, memory=200 * GIB, time=86400)
    tally = Tally(watched=7200, used_gpus=1)
    advice = advice_for(used(10 * GIB, 1.0, asked), used(20 * GIB, 3.9, asked), tally=tally)
    assert advice[2:6] == (9000, 25 * GIB, 5, 1)
    assert "--memory 25G (used 20G; asked for 200G)" in advice.text


def test_a_request_that_fits_gets_no_advice_and_a_clusters_default_does():
    assert advice_for(used(20 * GIB, 3.0, Request(1, None, 4, 32 * GIB, 3 * 3600))) is None
    assert advice_for(used(20 * GIB, 3.0, Request(1))) is None
    assert advice_for(used(20 * GIB, 3.0, Request(1)), on_cluster=True).memory == 25 * GIB


def test_what_srun_hid_gives_no_advice():
    job = used(GIB // 100, 0.0, Request(1, None, 16, 64 * GIB, 86400))
    assert advice_for(job, tally=Tally(partial=True))[2:6] == (9000, None, None, None)


def test_a_job_that_fell_short_is_told_what_it_needs():
    def failed(cause, **fields):
        return {"state": "failed", "diagnosis": Diagnosis(cause, None, None, ""), **fields}

    late = failed("time_limit", progress=Progress(250, 1000), request=Request(1, time=7200))
    assert advice_for(late).time == 10 * 3600
    assert advice_for(failed("host_oom", request=Request(1, memory=8 * GIB))).memory == 16 * GIB


def test_a_packed_points_time_says_nothing_of_its_allocations_limit():
    assert advice_for({"options": {"pack": 8}}, on_cluster=True) is None
    assert advice_for({}, on_cluster=True).time
