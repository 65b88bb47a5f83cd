import csv
import io
import json

import pytest

from gpudeck.engine.model.draft import Draft
from tests.support.decks import gpudeck, gpudeck_json
from tests.support.experiments import run, write

FIT = r"""
    exec >> "$GPUDECK_EVENTS"
    echo "{\"step\": 1, \"metrics\": {\"loss\": 2.0, \"eval_loss\": $2, \"grad_norm\": 1}}"
    echo "{\"step\": 2, \"metrics\": {\"loss\": 1.0, \"eval_loss\": $3}}"
"""
SWEEP = """
    vars: {last: 0.9}
    jobs:
      fit:
        run: sh fit.sh -- ${first} ${last} --rate ${first} --seed 1 --out ${output}
        sweep: {first: [0.7, 0.3, 0.5]}
"""


def reporting(deck, event, kind="run", **options):
    command = ["sh", "-c", 'echo "$0" >> "$GPUDECK_EVENTS"', json.dumps(event)]
    return deck.wait(deck.queue([Draft(command, options, kind)]))[0]


def scoring(deck, model, name, **metrics):
    return reporting(deck, {"metrics": metrics, "result": {"model": model}}, "eval", name=name)


def test_runs_come_best_first_with_only_the_parameters_that_differ(deck, gpus):
    gpus("2x24GiB")
    write(FIT, "fit.sh")
    run(deck, write(SWEEP), set={"defaults.gpus": 2})
    rows = gpudeck_json("report")
    assert [row["params"] for row in rows] == [{"rate": v, "first": v} for v in (0.3, 0.5, 0.7)]
    top = rows[0]
    assert (top["best"]["value"], top["best"]["step"], top["metrics"]["eval_loss"]) == (0.3, 1, 0.9)
    assert top["time"] > 0 and top["gpu_hours"] == pytest.approx(top["time"] * 2 / 3600)
    assert top["peak"]["memory"] == deck.job(top["id"]).peak.memory

    table = gpudeck("report", "--group", "study").stdout.splitlines()
    assert table[2].split()[:7] == ["2", "fit-first0.3", "done", "0.3", "0.3", "1", "1"]
    assert "grad_norm" not in table[1]
    sheet = list(csv.DictReader(io.StringIO(gpudeck("report", "--format", "csv").stdout)))
    assert (sheet[0]["best_eval_loss"], float(sheet[0]["final_grad_norm"])) == ("0.3", 1)


@pytest.mark.parametrize("queued_with", [None, "val_acc:max", "val_acc:min"])
@pytest.mark.parametrize("line", ["step $i/3 loss 1.0 val_acc $value", "val_acc: $value"])
def test_runs_are_ranked_by_their_best_of_the_selected_metric(deck, queued_with, line):
    for name, values in (("peak", "0.5 0.9 0.6"), ("last", "0.4 0.7 0.75"), ("dip", "0.8 0.1 0.7")):
        script = f'i=0; for value in {values}; do i=$((i + 1)); echo "{line}"; done'
        deck.run(script, name=name, select=queued_with)
    deck.wait()

    def ranked(select):
        return [(row.name, row.best.value) for row in deck.report(select=select)]

    assert ranked("val_acc:max") == [("peak", 0.9), ("dip", 0.8), ("last", 0.75)]
    assert ranked("acc:min") == [("dip", 0.1), ("last", 0.4), ("peak", 0.5)]


def test_the_selected_best_spans_attempts_without_the_steps_that_were_run_again(deck):
    first = "for v in 1,0.7 2,0.1 3,0.9; do echo step ${v%,*}/3 loss 1 val_acc ${v#*,}; done; false"
    second = "echo step 2/3 loss 1 val_acc 0.2; echo step 3/3 loss 1 val_acc 0.3"
    deck.wait(deck.run(f"if [ $GPUDECK_ATTEMPT = 1 ]; then {first}; else {second}; fi", retries=1))
    (row,) = deck.report(select="val_acc:max")
    assert (row.best.value, row.best.step, row.metrics["val_acc"]) == (0.7, 1, 0.3)


def test_a_job_that_was_replaced_is_left_out_unless_asked_for(deck):
    write(FIT, "fit.sh")
    run(deck, write(SWEEP), set={"first": 0.5})
    run(deck, "study.yaml", set={"first": 0.5, "last": 0.1})
    assert [row.id for row in deck.report()] == [2]
    assert [row.id for row in deck.report(all=True)] == [2, 1]
    assert [row.id for row in deck.report(["1-2"])] == [2, 1]


def test_scores_join_the_run_that_wrote_the_model_and_can_rank_it(deck):
    for name, loss in (("a", 1), ("b", 2), ("diverged", "NaN")):
        reporting(deck, {"step": 1, "metrics": {"loss": loss}}, name=name, output=name)
    assert [row.name for row in deck.report()] == ["a", "b", "diverged"]
    scoring(deck, "a/checkpoint-1", "test-a", eval_accuracy=0.2)
    scoring(deck, "b", "test-b", eval_accuracy=0.6)
    scoring(deck, "org/base", "test-base", eval_accuracy=0.4)
    assert [(row.name, row.scores) for row in deck.report()] == [
        ("b", {"eval_accuracy": 0.6}),
        ("test-base", {"eval_accuracy": 0.4}),
        ("a", {"eval_accuracy": 0.2}),
        ("diverged", {}),
    ]
    assert deck.report(select="accuracy:min")[0].name == "a"
    assert "eval_accuracy=0.6  (by " in gpudeck("show", "b").stdout
    scoring(deck, "b", "hard", eval_accuracy=0.1)
    (row,) = deck.report(["b"])
    assert row.scores == {"test-b/eval_accuracy": 0.6, "hard/eval_accuracy": 0.1}


def test_a_score_does_not_pass_to_a_later_run_in_the_same_folder(deck):
    reporting(deck, {}, name="old", output="out")
    scoring(deck, "out", "test", eval_accuracy=0.2)
    reporting(deck, {}, name="new", output="out")
    assert {row.name: bool(row.scores) for row in deck.report()} == {"old": True, "new": False}
    assert deck.report(["new"])[0].scores == {}


def test_users_text_stays_text_and_tokens_stay_out(deck, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    deck.run(["true", "--note", "=cmd|<b>\x1b[2J", "--auth", "hf_0123456789"], name="@a", hold=True)
    deck.run(["true", "--note", "-1.5"], name="_b_", hold=True)
    shown = {form: gpudeck("report", "--format", form).stdout for form in ("table", "md", "csv")}
    assert not any("hf_0" in text or "\x1b" in text for text in shown.values())
    first, second = csv.DictReader(io.StringIO(shown["csv"]))
    assert (first["name"], first["note"][:5], second["note"]) == ("'@a", "'=cmd", "-1.5")
    assert r"=cmd\|\<b\>" in shown["md"] and r"\_b\_" in shown["md"]


def test_an_empty_deck_gives_an_empty_report(deck):
    assert gpudeck_json("report") == []
    assert "no jobs" in gpudeck("report").stderr


def test_ranking_by_a_metric_that_no_run_has_says_so(deck, monkeypatch):
    reporting(deck, {"step": 1, "metrics": {"eval_loss": 1}}, name="a")
    monkeypatch.setattr(deck, "warn", (warnings := []).append)
    deck.report(select="eval_loss:min")
    assert warnings == []
    deck.report(select="eval_lsos:min")
    assert "not ranked. Did you mean 'eval_loss'?" in warnings[0]
