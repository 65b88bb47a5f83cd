import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from gpudeck import Deck
from tests.support.decks import gpudeck, gpudeck_json, in_state, log_of, wait_until
from tests.support.experiments import planned, refusal, run, write
from tests.support.projects import commit

# It scores (x - 70)², and notes each start.
BOWL = """
    echo "$1" >> started
    while test -e pause; do sleep 0.05; done
    echo "step 1 eval_loss $(( ($1 - 70) * ($1 - 70) ))"
"""
STUDY = """
    jobs:
      tune:
        run: sh fit.sh ${x} ${output}
        select: eval_loss:min
        search:
          trials: 6
          parallel: 2
          space:
            x: {min: 0, max: 100}
      pick: {run: "echo ${tune.best}"}
"""


def trials(deck):
    return deck.jobs("tune-*")


def values(deck):
    return [job.params.get("x") for job in trials(deck)]


def test_a_search_runs_to_its_best_and_goes_on_with_more_trials(deck):
    write(BOWL, "fit.sh")
    assert run(deck, write(STUDY)) == [*(f"tune-{n}" for n in range(1, 7)), "pick"]
    first = values(deck)
    assert {(job.state, job.sweep) for job in trials(deck)} == {("done", "tune")}
    assert sorted(map(int, Path("started").read_text().split())) == sorted(set(first))
    spans = [(job.started_at, job.ended_at) for job in trials(deck)]
    assert max(sum(a <= start < b for a, b in spans) for start, _ in spans) <= 2
    best = min(trials(deck), key=lambda job: abs(job.params["x"] - 70))
    assert log_of(deck, deck.job("pick")).strip() == best.output

    assert run(deck, "study.yaml") == []
    assert run(deck, "study.yaml", trials=8) == ["tune-7", "tune-8", "pick"]
    assert values(deck)[:6] == first and len(set(values(deck))) == 8
    daemon = psutil.Process(deck.daemon_pid())
    assert not any("numpy" in part.path for part in daemon.memory_maps())
    wait_until(lambda: not choosers(daemon))


def choosers(daemon):
    found = [child for child in daemon.children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in found if "trial_chooser" in " ".join(child.cmdline())]


def test_a_killed_daemon_neither_loses_nor_repeats_a_trial(deck):
    write(BOWL, "fit.sh")
    Path("pause").touch()
    deck.submit(write(STUDY))
    in_state(deck, "tune-1", "running")
    assert "${x}" in deck.job("tune-6").command_line and "x" not in deck.job("tune-6").params
    daemon = psutil.Process(deck.daemon_pid())
    for process in (*choosers(daemon), daemon):
        os.kill(process.pid, signal.SIGKILL)
    Path("pause").unlink()
    assert {job.state for job in deck.wait(timeout=120)} == {"done"}
    assert sorted(map(int, Path("started").read_text().split())) == sorted(set(values(deck)))
    assert len(set(values(deck))) == 6


def test_like_failures_hold_a_search_and_it_goes_on_once_mended(deck):
    write("import no_such_module", "fit.py")
    write(
        STUDY.replace("sh fit.sh", f"{sys.executable} fit.py").replace("parallel: 2", "parallel: 1")
    )
    deck.submit("study.yaml")
    in_state(deck, "tune-6", "held")
    assert "#1, #2, #3 soon failed: missing module" in deck.job("tune-6").reason
    write("print('step 1 eval_loss 0.5')", "no_such_module.py")
    run(deck, "study.yaml")
    assert len(deck.jobs("tune-*", state="done")) == 6


def test_what_a_failing_search_held_is_released_with_the_mended_code(deck, project):
    commit({"fit.py": "import no_such_module"})
    flags = "--name tune --search x=0:100 --trials 4 --parallel 1"
    gpudeck("run", *flags.split(), "--", sys.executable, "fit.py", "${x}")
    last = in_state(deck, "tune-4", "held")
    write("print('step 1 eval_loss 0.5')", "fit.py")
    told = gpudeck("release", last.id).stderr
    (last,) = deck.wait(last, timeout=60)
    assert last.state == "done" and "#4 will run the present code, as fit.py changed" in told


def test_a_failed_trial_among_successes_is_a_result_and_is_not_run_again(deck):
    write('test "$1" != 2 && echo "step 1 eval_loss $1"', "fit.sh")
    run(deck, write(STUDY.replace("{min: 0, max: 100}", "[1, 2, 3]")))
    states = {job.params["x"]: job.state for job in trials(deck)}
    assert states == {1: "done", 2: "failed", 3: "done"} and deck.job("pick").state == "done"
    assert run(deck, "study.yaml") == []
    write('echo "step 1 eval_loss $1"', "fit.sh")  # other code starts the search afresh
    assert run(deck, "study.yaml") == ["tune-1", "tune-2", "tune-3", "pick"]
    assert sorted(deck.job(f"tune-{n}").best.value for n in (1, 2, 3)) == [1, 2, 3]


def test_a_metric_that_is_never_printed_holds_the_search(deck):
    write('echo "step 1 loss 0.5 val_acc 0.$1"', "fit.sh")
    deck.submit(write(STUDY.replace("parallel: 2", "parallel: 1").replace("eval_loss", "f1")))
    in_state(deck, "tune-6", "held")
    reason = deck.job("tune-6").reason
    assert "#1, #2 never printed f1" in reason and "loss, val_acc" in reason
    write(STUDY.replace("eval_loss:min", "val_acc:max"))
    run(deck, "study.yaml")
    assert [job.state for job in trials(deck)] == ["done"] * 6


def test_wait_tells_of_a_hold_and_an_edit_changes_the_searchs_metric(deck):
    write('echo "step 1 val_acc 0.$1"', "fit.sh")
    deck.submit(
        write(STUDY.replace("parallel: 2", "parallel: 1").replace("trials: 6", "trials: 5"))
    )
    told = []

    def mend(message):
        told.append(message)
        deck.edit("tune", select="val_acc:max")
        deck.release("tune")

    with Deck(warn=mend) as waiting:
        waiting.wait("tune", timeout=60)
    assert [job.state for job in trials(deck)] == ["done"] * 5
    assert len(told) == 1 and told[0].startswith("#3: held, as #1, #2 never printed eval_loss.")


def test_a_random_search_that_names_no_metric_needs_none(deck):
    flags = "--search x=0:100 --trials 3 --parallel 1 --search-method random"
    gpudeck("run", *flags.split(), "--", "echo", "${x}")
    assert [job.state for job in deck.wait(timeout=60)] == ["done"] * 3


def test_the_score_may_come_from_a_job_that_follows_each_trial(deck):
    study = """
        jobs:
          tune:
            run: echo ${x} > ${output}/weights; echo step 1 eval_loss ${x}
            search: {trials: 3, parallel: 1, space: {x: [1, 2, 3]}}
          judge:
            run: echo "step 1 accuracy 0.$(cat ${tune.output}/weights)"
            select: accuracy:max
          pick: {run: "cat ${tune.best}/weights"}
    """
    run(deck, write(study))
    pairs = list(zip(trials(deck), deck.jobs("judge-*"), strict=True))
    assert [judge.best.value for _, judge in pairs] == [t.params["x"] / 10 for t, _ in pairs]
    assert pairs[1][0].started_at >= pairs[0][1].ended_at - 0.5
    assert log_of(deck, deck.job("pick")).strip() == "3"


def test_a_target_ends_the_search(deck):
    write(BOWL, "fit.sh")
    run(deck, write(STUDY.replace("parallel: 2", "parallel: 1\n          target: 5000")))
    assert [job.state for job in trials(deck)] == ["done", *["pruned"] * 5]
    assert deck.job("pick").state == "done" and run(deck, "study.yaml") == []


def test_fewer_trials_end_the_waiting_ones_and_more_bring_them_back(deck):
    write(STUDY.replace("select:", "hold: true\n        select:"))
    write(BOWL, "fit.sh")
    deck.submit("study.yaml")
    deck.submit("study.yaml", trials=4)
    assert [job.state for job in trials(deck)] == ["held"] * 4 + ["pruned"] * 2
    assert [job.name for job in deck.submit("study.yaml")] == ["pick", "tune-5", "tune-6"]


def test_run_takes_a_search_on_the_command_line(deck):
    flags = "--search x=0:100 --search amp=--amp, --trials 5 --select eval_loss:min --name tune"
    write('echo "$# words"\n' + BOWL, "fit.sh")
    queued = gpudeck_json("run", *flags.split(), "--prune", "--", "sh", "fit.sh", "${x}", "${amp}")
    assert len(queued) == 5
    gpudeck("wait")
    for job in trials(deck):
        assert job.best.value == (job.params["x"] - 70) ** 2
        assert f"{2 if job.params['amp'] else 1} words" in log_of(deck, job)
    bad = gpudeck("run", "--search", "x=0:1:log", "--trials", 3, "--", "echo", "${x}", code=2)
    assert "--search x: a log scale cannot reach or cross zero" in bad.stderr
    assert "--trials" in gpudeck("run", "--search", "x=1:9", "--", "echo", "${x}", code=2).stderr
    assert len(deck.jobs()) == 5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min: 0, max: 100", "min: 5, max: 5", "study.yaml:9: 'x': the range from 5 to 5 is empty"),
        ("min: 0,", "log: true, min: -1,", "study.yaml:9: 'x': a log scale cannot reach or cross"),
        ("min: 0,", "distribution: gauss, min: 0,", "study.yaml:9: 'x': unknown distribution"),
        (
            "max: 100",
            "maxx: 100",
            "study.yaml:9: 'x': a range takes no 'maxx'. Did you mean 'max'?",
        ),
        ("{min: 0, max: 100}", "[]", "study.yaml:9: 'x': it has no values"),
        ("trials: 6", "trials: 0", "study.yaml:6: search: trials: must be 1 or more"),
        ("parallel: 2", "score: pick", "study.yaml:7: in 'tune': score: 'pick' is not a job that"),
        ("select: eval_loss:min", "output: a${x}", "study.yaml:4: in 'tune': A trial's output is"),
        (
            "select: eval_loss:min",
            "cpus: ${x}",
            "study.yaml:4: in 'tune': A trial's cpus is settled",
        ),
        ("select: eval_loss:min", "sweep: {y: [1]}", "study.yaml:5: a job with a search cannot"),
    ],
)
def test_a_bad_search_is_refused_with_its_place(deck, old, new, message):
    write(BOWL, "fit.sh")
    assert message in refusal(deck, write(STUDY.replace(old, new)))


def test_a_missing_optuna_names_the_command_that_installs_it(deck, monkeypatch):
    write(BOWL, "fit.sh")
    monkeypatch.setitem(sys.modules, "optuna", None)
    message = refusal(deck, write(STUDY))
    assert "A search needs Optuna. Install it: " in message and " install " in message


def test_a_flag_that_is_present_or_absent_can_be_swept(deck):
    study = """
        jobs:
          list: {run: [echo, "${amp}", "${tag}"], sweep: {amp: [--amp, ""], tag: [a, ""]}}
          text: {run: "echo ${amp} end", sweep: [{amp: --amp}, {amp: null}]}
    """
    commands = [spec.command for spec in planned(deck, write(study)).values()]
    assert [words[1:] for words in commands[:4]] == [("--amp", "a"), ("--amp", ""), ("a",), ("",)]
    assert [words[-1] for words in commands[4:]] == ["echo --amp end", "echo  end"]
    jobs = gpudeck_json("run", "--hold", "--sweep", "amp=--amp,", "--", "echo", "${amp}")
    assert [job["command"] for job in jobs] == [["echo", "--amp"], ["echo"]]


def test_a_search_runs_on_slurm(slurm, deck):
    write(BOWL, "fit.sh")
    study = STUDY.replace("trials: 6", "trials: 3").replace(
        "jobs:", "defaults: {gpus: 0}\n    jobs:"
    )
    run(deck, write(study))
    assert all(job.remote_id and job.state == "done" for job in deck.jobs())
    assert sorted(map(int, Path("started").read_text().split())) == sorted(set(values(deck)))
    best = min(trials(deck), key=lambda job: abs(job.params["x"] - 70))
    assert best.output in log_of(deck, deck.job("pick"))


@pytest.mark.slow
def test_a_cancelled_trial_runs_again_with_its_values(deck):
    write(BOWL.replace("test -e pause", 'test "${2##*-}" = 5 -a -e pause'), "fit.sh")
    Path("pause").touch()
    deck.submit(write(STUDY.replace("parallel: 2", "parallel: 1")))
    before = in_state(deck, "tune-5", "running").params["x"]
    deck.cancel("tune")
    deck.wait(timeout=60)
    Path("pause").unlink()
    assert run(deck, "study.yaml", set={"tune.search.seed": 7}) == ["tune-5", "tune-6", "pick"]
    assert deck.job("tune-5").params["x"] == before


@pytest.mark.slow
def test_what_follows_a_pruned_trial_is_pruned_too(deck):
    script = r"""
        for step in 1 2 3; do
            echo "{\"step\": $step, \"total\": 6, \"metrics\": {\"eval_loss\": $1}}"
        done >> "$GPUDECK_EVENTS"
        test "$1" -lt 3 || sleep 600
    """
    write(script, "fit.sh")
    study = """
        jobs:
          tune:
            run: sh fit.sh ${trial} ${x}
            prune: true
            search: {trials: 3, parallel: 1, space: {x: {min: 0, max: 9}}}
          test: {run: "ls ${tune.output}"}
    """
    gpudeck("submit", write(study))
    gpudeck("wait", "--timeout", "60s")
    assert [job.state for job in deck.jobs()] == ["done", "done", "pruned"] * 2
