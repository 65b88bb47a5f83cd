import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from gpudeck import Deck, UserError
from gpudeck.engine.experiments import submitting
from tests.support.decks import GPUDECK, UNTIL_GO, gpudeck, in_state, log_of, started, wait_until
from tests.support.experiments import run, write
from tests.support.projects import finish, printed

CHAIN = """
    vars: {first: 1, second: 1}
    jobs:
      a: {run: "echo ${first} > ${output}/made"}
      b: {run: "cat ${a.output}/made; echo ${second}"}
      c: {run: "echo ${b.output}"}
      aside: {run: "echo ${gpus} ${python}"}
"""
GATED = """
    vars: {first: 1, second: 1}
    jobs:
      a: {run: "until test -e go; do sleep 0.02; done; echo ${first}"}
      b: {run: "echo ${second}", after: a}
"""


def test_only_a_changed_job_and_what_follows_it_run_again(deck):
    assert run(deck, write(CHAIN)) == ["a", "b", "c", "aside"]
    assert run(deck, "study.yaml") == []
    assert run(deck, "study.yaml", set={"second": 2}) == ["b", "c"]
    assert log_of(deck, "b") == "1\n2\n"
    assert run(deck, "study.yaml") == ["b", "c"]  # the output holds the other value's result
    assert run(deck, "study.yaml", set={"a.env.X": 1}) == ["a", "b", "c"]


def test_resources_and_the_submitters_surroundings_change_nothing(deck, gpus, monkeypatch):
    gpus("2x24GiB")
    run(deck, write("group: g\n" + CHAIN.replace("\n    ", "\n")))
    os.rename("study.yaml", "renamed.yaml")
    monkeypatch.setenv("UNRELATED", "1")
    monkeypatch.chdir("runs")
    resources = {"gpus": 2, "priority": 3, "time": "1h", "retries": 2, "memory": "1G"}
    assert (
        run(deck, "../renamed.yaml", set={f"defaults.{k}": v for k, v in resources.items()}) == []
    )


def test_a_missing_output_is_made_again(deck):
    run(deck, write(CHAIN))
    shutil.rmtree("runs/study/b")
    assert run(deck, "study.yaml") == ["b", "c"]


def test_a_failed_job_runs_again_and_its_blocked_followers_are_not_doubled(deck):
    run(deck, write(CHAIN.replace("echo ${first}", "cat input")))
    blocked = deck.jobs(state="blocked")
    assert [job.name for job in blocked] == ["b", "c"]
    Path("input").write_text("x")
    assert run(deck, "study.yaml") == ["b", "c", "a"]  # by id
    assert [job.state for job in deck.jobs(blocked)] == ["done", "done"]
    assert len(deck.jobs()) == 5 and run(deck, "study.yaml") == []


def test_a_result_that_is_newer_than_its_follower_runs_the_follower(deck):
    run(deck, write(CHAIN))
    assert run(deck, "study.yaml", only="a", force=True) == ["a"]
    assert run(deck, "study.yaml") == ["b", "c"]


def test_a_retry_by_hand_counts(deck):
    run(deck, write("jobs: {a: {run: cat input}}"))
    run(deck, "study.yaml")
    Path("input").write_text("x")
    deck.wait(deck.retry(1))
    assert run(deck, "study.yaml") == []


def test_a_replaced_job_overwrites_the_newer_result_only_when_retried_by_its_id(deck):
    run(deck, write("{vars: {v: old}, jobs: {a: {run: 'cat input && echo ${v} > result'}}}"))
    Path("input").touch()
    run(deck, "study.yaml", set={"v": "new"})
    assert "#2 has replaced it" in gpudeck("wait", "1", code=1).stderr
    assert "replaced by #2" in gpudeck("retry", "--state", "failed", code=2).stderr
    with pytest.raises(UserError, match="replaced by #2"):
        deck.retry(deck.rows(1), fresh=True)
    assert [job.id for job in deck.wait(deck.retry("1-2"))] == [2]
    assert Path("result").read_text() == "new\n"
    assert "will overwrite the output of #2" in gpudeck("retry", 1).stderr
    gpudeck("wait")
    assert Path("result").read_text() == "old\n"


def test_a_requeued_job_that_changes_starts_afresh_as_a_new_job(deck):
    text = """
        vars: {v: old}
        jobs:
          a: {run: 'echo ${v} $GPUDECK_ATTEMPT; test ${v} = new', lock: turn}
          b: {run: "true", after: a}
    """
    run(deck, write(text))
    started(deck, deck.run(UNTIL_GO, lock="turn", gpus=0))
    deck.retry(1)
    follower, renewed = deck.submit("study.yaml", set={"v": "new"})
    assert (deck.job(1).state, deck.job(1).reason) == ("cancelled", f"replaced by #{renewed.id}")
    Path("go").touch()
    assert [job.state for job in deck.wait([follower, renewed])] == ["done", "done"]
    assert (follower.id, log_of(deck, renewed)) == (2, "new 1\n")


def test_a_replacement_that_never_started_replaces_nothing(deck):
    run(deck, write("{vars: {v: old}, jobs: {a: {run: 'echo ${v}'}}}"))
    deck.cancel(deck.submit("study.yaml", set={"v": "new", "a.hold": True}))
    assert deck.successors([1]) == {} and run(deck, "study.yaml") == []


def test_a_sweeps_name_is_looked_for_within_the_group(deck):
    for name in ("first.yaml", "second.yaml"):
        deck.submit(write("jobs: {fit: {run: 'echo ${x}', sweep: {x: [1, 2]}, hold: true}}", name))
    assert [row.id for row in deck.rows("fit", group="first")] == [1, 2]
    assert [row.id for row in deck.rows("fit")] == [3, 4]


def test_best_goes_by_saved_steps_where_no_run_beat_its_start(deck):
    write(
        r"""
        mkdir $GPUDECK_OUTPUT/saved
        best="\"metric\": \"eval_loss\", \"value\": $1, \"checkpoint\": \"$GPUDECK_OUTPUT/saved\""
        echo '{"step": 0, "metrics": {"eval_loss": 1}}' >> $GPUDECK_EVENTS
        echo "{\"result\": {\"best\": {$best}}}" >> $GPUDECK_EVENTS
        """,
        "fit.sh",
    )
    text = """
        jobs:
          fit: {run: 'sh fit.sh ${loss}', sweep: {loss: [9, 5]}}
          pick: {run: "echo ${fit.best}"}
    """
    run(deck, write(text))
    assert log_of(deck, "pick").strip().endswith("fit-loss5/saved")


def test_only_brings_what_the_job_still_needs(deck):
    assert run(deck, write(CHAIN), only="b") == ["a", "b"]
    assert run(deck, "study.yaml", only=["b", "as*"], force=True) == ["b", "aside"]


def test_a_new_point_runs_alone_and_best_is_chosen_again(deck):
    text = """
        jobs:
          fit: {run: 'echo "step 1 eval_loss=${loss}"', sweep: {loss: [0.5, 0.7]}}
          pick: {run: "echo ${fit.best}"}
    """
    run(deck, write(text))
    assert run(deck, "study.yaml", set={"loss": [0.5, 0.7, 0.1]}) == ["fit-loss0.1", "pick"]
    assert log_of(deck, "pick").strip().endswith("fit-loss0.1")
    assert run(deck, "study.yaml") == ["pick"]
    assert log_of(deck, "pick").strip().endswith("fit-loss0.5")


def test_unfinished_jobs_are_never_doubled_even_by_force(deck):
    a, b = deck.submit(write(GATED))
    started(deck, a)
    assert deck.submit("study.yaml", force=True) == []
    warnings = []
    with Deck(warn=warnings.append) as other:
        (updated,) = other.submit("study.yaml", set={"first": 2, "second": 2})
    assert updated.id == b.id and f"out of date: #{a.id}" in warnings[-1]
    Path("go").touch()
    deck.wait()
    assert (log_of(deck, a), log_of(deck, b), len(deck.jobs())) == ("1\n", "2\n", 2)
    assert run(deck, "study.yaml", set={"first": 2, "second": 2}) == ["a", "b"]


def test_an_output_is_not_replaced_while_a_running_job_reads_it(deck):
    text = """
        jobs:
          a: {run: "echo ${n} > ${output}/made"}
          b: {run: "until test -e go; do sleep 0.02; done; cat ${a.output}/made"}
    """
    _, b = deck.submit(write(text), set={"n": 1})
    started(deck, b)
    (again,) = deck.submit("study.yaml", set={"n": 2})
    assert again.after == (b.id,)
    Path("go").touch()
    in_state(deck, again, "done")
    assert log_of(deck, b) == "1\n"


def test_submits_at_once_queue_each_job_once(deck):
    write("jobs: {a: {run: 'echo ${n}', hold: true, sweep: {n: [1, 2, 3, 4, 5]}}}")
    command = [*GPUDECK, "submit", "study.yaml"]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    printed = [word for racer in racers for word in racer.communicate()[0].split()]
    assert [racer.returncode for racer in racers] == [0] * 4
    assert sorted(map(int, printed)) == [job.id for job in deck.jobs()] == [1, 2, 3, 4, 5]


def test_what_happens_during_the_checks_is_taken_into_account(deck, monkeypatch):
    write("defaults: {hold: true}\njobs: {a: {run: ls}, b: {run: ls}, c: {run: ls, after: [a, b]}}")
    (first,) = deck.submit("study.yaml", only="a")
    check = submitting.checked_specs

    def check_while_others_act(*arguments):
        monkeypatch.setattr(submitting, "checked_specs", check)
        deck.cancel(first)
        deck.submit("study.yaml", only="b")
        return check(*arguments)

    monkeypatch.setattr(submitting, "checked_specs", check_while_others_act)
    a, c = deck.submit("study.yaml")
    assert [job.name for job in deck.jobs(state="held")] == ["b", "a", "c"]
    assert c.after == (deck.job("b").id, a.id)


def test_edited_code_runs_again_with_what_follows_it_but_a_touch_does_not(deck):
    write("echo one", "train.sh")
    run(deck, write("jobs: {a: {run: sh train.sh}, b: {run: echo, after: a}, c: {run: echo}}"))
    os.utime("train.sh", (time.time() - 100,) * 2)
    assert run(deck, "study.yaml") == []
    write("echo two", "train.sh")
    assert "train.sh changed" in gpudeck("submit", "--dry-run", "study.yaml").stdout
    assert run(deck, "study.yaml") == ["a", "b"]
    assert run(deck, "study.yaml") == []


RANKED = """
    jobs:
      fit: {run: "sh fit.sh ${n} ${output}", sweep: {n: [1, 2]}, select: "val_loss:min"}
      ship: {run: "echo ${fit.best}"}
"""
FIT = """
    echo step 1/2 loss 1 val_loss 0.$1 val_acc 0.1; echo w >$2/step_1.pt
    echo step 2/2 loss 1 val_loss 0.9 val_acc 0.${1}5; echo w >$2/step_2.pt
"""


def test_another_select_ranks_the_finished_points_anew_and_trains_none(deck):
    write(FIT, "fit.sh")
    run(deck, write(RANKED))
    assert "fit-n1" in log_of(deck, "ship")
    assert run(deck, write(RANKED.replace("val_loss:min", "val_acc:max"))) == ["ship"]
    assert deck.job("fit-n2").best[:3] == ("val_acc", 0.25, 2)
    assert "fit-n2" in log_of(deck, "ship") and deck.report()[0].name == "fit-n2"
    assert run(deck, "study.yaml") == []


@pytest.mark.parametrize("overwritten", [False, True])
def test_another_select_takes_no_weights_that_a_rival_saved_meanwhile(deck, overwritten):
    def save(step):
        return f"echo w >out/step_{step}.pt; echo saved out/step_{step}.pt"

    os.mkdir("out")
    scores = "echo step {0}/2 loss 1 val_loss 0.{0} val_acc 0.{0}".format
    script = "; ".join([scores(1), save(1), scores(2), save(2), "touch saved", UNTIL_GO])
    fit = deck.run(script, output="out", select="val_loss:min")
    wait_until(Path("saved").exists)
    if overwritten:
        deck.wait(deck.run(f"sleep 0.2; {save(2)}", output="out"))
    Path("go").touch()
    deck.wait(fit)
    deck.edit(fit, select="val_acc:max")
    best = deck.job(fit).best
    assert (best.step, best.checkpoint) == (
        2,
        None if overwritten else os.path.abspath("out/step_2.pt"),
    )


def test_runs_are_ranked_by_one_select_or_not_at_all(deck):
    write(FIT, "fit.sh")
    run(deck, write(RANKED))
    deck.edit("fit-n2", select="val_acc:max")
    assert deck.job("fit-n2").best[:3] == ("val_acc", 0.25, 2)
    (ship,) = deck.wait(deck.retry("ship"))
    assert ship.state == "failed" and "val_acc:max, val_loss:min" in log_of(deck, ship)
    deck.edit("fit", select="val_acc:max")
    (ship,) = deck.wait(deck.retry("ship"))
    assert "fit-n2" in log_of(deck, ship)


def test_wait_succeeds_once_a_failed_job_has_been_mended(deck):
    run(deck, write("{vars: {code: 1}, jobs: {a: {run: 'exit ${code}'}}}"))
    run(deck, "study.yaml", set={"code": 0})
    assert gpudeck("wait").stderr == ""
    assert "#2 has replaced it" in gpudeck("wait", "1", code=1).stderr


def test_the_job_that_scores_a_sweep_runs_the_sweeps_code(deck, project):
    write("""
        defaults: {hold: true}
        jobs:
          fit: {run: "${python} main.py ${n}", sweep: {n: [1]}}
          score: {run: "${python} main.py", after: fit}
          aside: {run: "${python} main.py"}
    """)
    deck.submit("study.yaml")
    write("print('edited')", "main.py")
    assert [printed(deck, job) for job in finish(deck)] == [["queued"], ["queued"], ["edited"]]
    assert [row.name for row in deck.stale()] == ["fit-n1", "score"]


def test_waiting_jobs_take_new_resources_but_keep_edits_otherwise(deck):
    (job,) = deck.submit(write("jobs: {a: {run: ls, hold: true, retries: 1}}"))
    deck.set_priority(5, job)
    assert deck.submit("study.yaml") == [] and deck.job(job).priority == 5
    assert deck.submit("study.yaml", set={"a.time": "1h"}) == []
    assert (deck.job(job).state, deck.job(job).request.time) == ("held", 3600)
    run(deck, "study.yaml", set={"a.hold": False})
    assert [job.state for job in deck.jobs()] == ["done"]


def test_a_sweep_that_was_held_for_failing_goes_on_when_submitted_again(deck):
    write("import absent", "fit.py")
    write("jobs: {a: {run: '${python} -S fit.py ${n}', lock: x, sweep: {n: [1, 2, 3, 4]}}}")
    *_, last = deck.submit("study.yaml")
    in_state(deck, last, "held")
    write("pass", "fit.py")
    again = deck.wait(deck.submit("study.yaml"), timeout=60)
    assert [job.state for job in again] == ["done"] * 4 and again[0].id == last.id
