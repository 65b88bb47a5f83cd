import csv
import io
import math
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gpudeck import UserError
from gpudeck.engine.reports import figures
from tests.support.decks import gpudeck, gpudeck_json
from tests.support.seeds import add_grid, add_run


def texts(path):
    return [node.text for node in ElementTree.parse(path).findall(".//{*}text")]


def test_a_figure_has_a_band_for_each_setting_and_a_legend_of_what_differs(deck):
    add_grid(deck)
    [axes] = figures.figure(deck.curves(over="seed"), "seed", False, None).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("step", "val_loss")
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["lr=0.1", "lr=0.2"]
    assert axes.lines[1].get_ydata() == pytest.approx([2, 0.5, 1])
    corners = axes.collections[1].get_paths()[0].vertices
    assert sorted({round(y, 6) for x, y in corners if x == 2}) == [0.4, 0.6]
    assert [line.label for line in deck.curves("1-2")] == ["seed=0", "seed=1"]


@pytest.mark.parametrize(
    "name, start", [("a.PNG", b"\x89PNG"), ("b/a.pdf", b"%PDF"), ("a.svg", b"<?xml")]
)
def test_each_format_is_written_and_the_same_again(deck, name, start):
    add_grid(deck)
    written = []
    for _ in range(2):
        deck.plot("fit-*", output=Path(name), over="seed", log=True)
        written.append(Path(name).read_bytes())
    assert written[0].startswith(start) and written[0] == written[1]
    assert b"/Type3" not in written[0]


def test_users_text_stays_text_in_a_figure(deck):
    add_run(deck, ["true", "--_loss", "$x^$<b>\x1b"], [2, 1])
    add_run(deck, ["true", "--_loss", "b"], [3, math.nan], state="failed")
    gpudeck("plot", "1-2", "--metric", "val/loss", "--title", r"$\no$", "-o", "a.svg")
    assert {r"_loss=$x^$<b>\x1b", "_loss=b (failed)", r"$\no$", "val_loss"} <= set(texts("a.svg"))


def test_seeds_are_averaged_over_the_steps_that_all_of_them_span(deck, monkeypatch):
    monkeypatch.setattr(deck, "warn", (said := []).append)
    add_run(deck, "train.py --seed 1", {0: 4, 10: 2, 20: 0})
    add_run(deck, "train.py --seed 2", {5: 1, 10: 0})
    add_run(deck, "train.py --seed 3", {5: 9, 10: 9}, state="failed")
    [line] = deck.curves(over="seed")
    assert (line.steps, line.values, line.jobs) == ([5, 10], [2, 1], ["1", "2"])
    assert line.std == pytest.approx([2**0.5] * 2)
    assert "seed 3 (failed)" in said[0] and "to step 10 of 20" in said[1]


def test_equal_runs_and_runs_of_other_code_are_told_apart(deck):
    for code in ("aa", "aa", "bb"):
        add_run(deck, "train.py", [1], code=code)
    labels = ["fit, #1 (code aa)", "fit, #2 (code aa)", "fit, #3 (code bb)"]
    assert [line.label for line in deck.curves()] == labels


@pytest.mark.parametrize(
    "given, message",
    [
        ({"output": "a.jpg"}, "must end in .png"),
        ({"output": "kept.png/a.png"}, "Cannot write"),
        ({"metric": "val_los"}, "Did you mean 'val_loss'"),
        ({"metric": "test_acc"}, "'test_acc' by step"),
        ({"state": "failed"}, "No job matches"),
        ({"log": True}, "no positive value"),
    ],
)
def test_a_figure_that_cannot_be_drawn_leaves_the_old_one(deck, given, message):
    add_run(deck, "train.py", [-1], final={"test_acc": 1})
    Path("kept.png").write_text("old")
    with pytest.raises(UserError, match=message):
        deck.plot(**{"output": "kept.png", **given})
    assert Path("kept.png").read_text() == "old"


def test_without_matplotlib_the_command_that_installs_it_is_named(deck, monkeypatch):
    monkeypatch.setattr(figures, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"install .*(matplotlib|\[plot\])"):
        deck.plot(output="a.png")


def test_the_histories_of_several_jobs_share_one_table(deck):
    add_run(deck, "a", [2, 1])
    add_run(deck, "b")
    add_run(deck, "c", [3])
    rows = list(csv.reader(io.StringIO(gpudeck("metrics", "1-3", "--csv").stdout)))
    assert rows == [["job", "step", "val_loss"], ["1", "1", "2"], ["1", "2", "1"], ["3", "1", "3"]]
    assert gpudeck_json("metrics", "2", "3") == [{"job": 3, "step": 1, "val_loss": 3}]
    assert gpudeck("metrics", "3", "--csv").stdout == "step,val_loss\n1,3\n"
