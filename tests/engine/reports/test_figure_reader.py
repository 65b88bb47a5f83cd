import math

import pytest

from gpudeck.engine.model.figures import RAM, Figure
from gpudeck.engine.reports import figure_reader
from tests.support.history import add_runs
from tests.support.seeds import add_run

LR, BEST, ACCURACY = Figure("param", "lr"), Figure("best", "val_loss"), Figure("final", "acc")


def reading(deck):
    watch = deck.watch()
    return deck.figures(watch), watch.poll()


def ranked(places):
    return sorted(places, key=places.get)


def test_a_sweep_is_ranked_as_a_report_ranks_it(deck):
    runs = [
        {"losses": [0.5]},
        {"losses": [0.1], "state": "failed"},
        {"losses": [0.05], "reason": "diverged at step 2"},
        {"final": {"loss": 0.01}},
        {"losses": [0.2], "state": "pruned"},
        {"losses": [0.3]},
        {"final": {"loss": math.nan}},
        {},
    ]
    for lr, run in enumerate(runs):
        line = f"python train.py --learning-rate {lr} --depth 4 --out /out/{lr}"
        add_run(deck, line, point={"lr": lr}, output=f"/out/{lr}", **run)
    reader, rows = reading(deck)
    ranking = reader.rankings({"fit": rows})["fit"]
    assert ranked(ranking.places) == ["6", "1", "4", "7", "5", "2"]
    assert ranked(ranking.places) == [row.ref for row in deck.report()][:6]
    assert (ranking.params, ranking.results[0]) == ((LR,), BEST)


def test_models_without_a_metric_are_ranked_by_their_evaluations_as_those_end(deck):
    def score(model, accuracy):
        result = {"model": f"/out/{model}"}
        add_run(deck, "true", kind="eval", result=result, final={"accuracy": accuracy})

    for weight in (1, 2, 3):
        add_run(deck, f"merge --weight {weight}", point={"w": weight}, output=f"/out/{weight}")
    reader, rows = reading(deck)
    assert not reader.rankings({"fit": rows})["fit"].places
    score(1, 0.6)
    score(3, 0.7)
    ranking, figure = reader.rankings({"fit": rows})["fit"], Figure("score", "accuracy")
    assert (ranked(ranking.places), ranking.results) == (["3", "1"], (figure,))
    assert [row.ref for row in deck.report()] == ["3", "1", "2"]
    assert reader.values(rows, scores=True)["3"][figure] == 0.7
    assert ranked(reader.order(figure, rows).places) == ["3", "1"]


@pytest.mark.parametrize(
    ("figure", "refs"), [(ACCURACY, ["3", "1"]), (BEST, ["1", "2", "3"]), (LR, ["3", "1", "2"])]
)
def test_a_figure_sorts_in_its_own_direction_and_nan_has_no_place(deck, figure, refs):
    for at, (lr, accuracy) in enumerate([("10", 0.5), ("auto", math.nan), ("9", 0.9)]):
        add_run(deck, f"train.py --lr {lr}", [at], final={"acc": accuracy})
    add_run(deck, "true")
    reader, rows = reading(deck)
    assert ranked(reader.order(figure, rows).places) == refs
    assert reader.order(figure, rows) is None


def test_a_long_queue_is_sorted_in_parts_and_no_ended_job_is_read_twice(deck, monkeypatch):
    add_runs(deck, 9)
    read, view = [], figure_reader.job_view

    def counted(found, *args, **options):
        read.append(found.record.id)
        return view(found, *args, **options)

    monkeypatch.setattr(figure_reader, "job_view", counted)
    reader, rows = reading(deck)
    part = reader.order(RAM, rows, lambda: len(read) < 4)
    assert (ranked(part.places), part.unread) == (["9", "8", "7", "6"], 5)
    assert reader.order(RAM, rows).unread == 0
    assert ranked(reader.order(RAM, rows[1:]).places)[-1] == "2"
    assert read == [*range(9, 0, -1)]


def test_an_edit_shows_and_a_secret_does_not(deck):
    token = "hf_" + "a1B2" * 9
    job = deck.run(["true", "--lr", "1", "--hub-token", token], hold=True)
    watch = deck.watch()
    reader = deck.figures(watch)
    values = reader.values(watch.poll(), scores=False)
    assert values["1"][LR] == 1 and token not in repr(values)
    deck.edit(job, command=["true", "--lr", "2"])
    assert reader.values(watch.poll(), scores=False)["1"][LR] == 2
