import json

import pytest

from gpudeck import UserError
from gpudeck.engine.readers.past.reading import read_past_run
from tests.support.runs import Run

LOSSES, SCORES = {10: 0.9, 20: 0.5, 30: 0.4}, {10: 0.8, 20: 0.3, 30: 0.6}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def each(row):
    return [row(step, LOSSES[step], SCORES[step]) for step in LOSSES]


def table(header, row):
    return "".join([header + "\n", *each(lambda *values: row.format(*values) + "\n")])


FORMS = {
    "wide": {"a.csv": table("iter,train_loss,val_loss", "{},{},{}")},
    "titled": {"a.tsv": table("My run\nIteration\tTrain Loss\tVal Loss", "{}\t{}\t{}\n")},
    "by epochs": {"a.csv": table("epoch,loss,val_loss", "{},{},{}")},
    "split column": {"a.csv": table("step,phase,loss", "{0},train,{1}\n{0},val,{2}")},
    "long": {"a.csv": table("step,metric,value", "{0},loss,{1}\n{0},val_loss,{2}")},
    "a file for each split": {
        "train.csv": table("step,loss", "{0},{1}"),
        "valid.csv": table("step,loss", "{0},{2}"),
    },
    "nested": {
        "a.jsonl": lines(each(lambda s, t, v: {"it": s, "train": {"loss": t}, "val": {"loss": v}}))
    },
    "evaluations with no step": {
        "a.json": "".join(
            each(lambda s, t, v: lines([{"global_step": s, "loss": t}, {"val_loss": v}]))
        )
    },
    "steps within epochs": {
        "a.jsonl": "".join(
            each(
                lambda s, t, v: lines(
                    [
                        {"mode": "train", "epoch": s // 10, "iter": 5, "lr": 1},
                        {"mode": "train", "epoch": s // 10, "iter": 10, "loss": t},
                        {"mode": "val", "epoch": s // 10, "iter": 3, "loss": v},
                    ]
                )
            )
        )
    },
    "after an earlier run": {
        "a.csv": "step,loss,val_loss\n10,1,1\n40,1,0.01\n" + table("step,loss,val_loss", "{},{},{}")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_any_table_of_metrics_gives_the_same_run_live_and_afterwards(tmp_path, form):
    run = Run(tmp_path)
    for name, text in FORMS[form].items():
        (run.output / name).write_text(text)
    past = read_past_run(str(run.output))
    for summary in (run.finish(), past.summary):
        assert (summary.progress.step, summary.best[1:3]) == (30, (0.3, 20))
    assert run.series("loss") == LOSSES
    assert {row["step"]: row["loss"] for row in past.history if "loss" in row} == LOSSES


@pytest.mark.parametrize(
    "text",
    [
        "step,x,y\n1,2,3\n2,3,4\n",
        "id,score\n1,0.5\n2,0.7\n",
        "epoch,id,loss\n" + "".join(f"{n // 9},{n},0.{n}\n" for n in range(30)),
        lines({"step": n // 8, "completion": "text", "reward": n} for n in range(32)),
        lines([{"step": 500, "loss": 0.1}]),
    ],
)
def test_data_and_predictions_are_no_metrics(tmp_path, text):
    run = Run(tmp_path)
    (run.output / ("a.jsonl" if text[0] == "{" else "a.csv")).write_text(text)
    assert run.finish()[:3] == (None, {}, None)


def test_the_best_is_taken_over_all_folds_and_a_table_of_seeds_is_refused(tmp_path):
    rows = "1,1,0.5\n1,2,0.2\n2,1,0.6\n2,2,0.4\n"
    (path := tmp_path / "a.csv").write_text(f"fold,epoch,val_loss\n{rows}")
    assert read_past_run(str(path)).summary.best.value == 0.2
    path.write_text(f"seed,epoch,val_loss\n{rows}")
    with pytest.raises(UserError, match="several runs, as `seed` varies"):
        read_past_run(str(path))


def test_a_folder_with_a_table_for_each_of_several_runs_is_refused(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(FORMS["wide"]["a.csv"])
    with pytest.raises(UserError, match="holds 2 runs"):
        read_past_run(str(tmp_path))
