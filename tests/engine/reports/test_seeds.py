import csv
import io
import json
import math
import random
import statistics

import pytest

from gpudeck import UserError
from gpudeck.common.units import format_spread
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.reports.seeds import spread
from tests.support.decks import gpudeck, gpudeck_json, log_of
from tests.support.experiments import refusal, run, write
from tests.support.seeds import add_grid, add_run


def counts(deck, over="seed"):
    return [(dict(row.params), row.n) for row in deck.report(over=over)]


def test_settings_are_ranked_by_their_mean_and_not_by_a_lucky_seed(deck):
    add_grid(deck)
    first, second = gpudeck_json("report", "--over", "seed")
    assert (first["name"], first["params"], first["n"]) == ("fit-lr0.2", {"lr": 0.2}, 3)
    assert (first["seeds"], first["jobs"], first["left_out"]) == ([0, 1, 2], ["4", "5", "6"], [])
    best = {"metric": "val_loss", "mean": 0.5, "std": 0.1, "n": 3, "mode": "min"}
    assert first["best"] == pytest.approx(best)
    test = {"mean": 0.4, "std": statistics.stdev([0.9, 0.2, 0.1]), "n": 3}
    assert second["metrics"]["test_acc"] == pytest.approx(test)
    assert deck.report(over="seed", select="val_loss:max")[0].best.mean == 2
    sheet = gpudeck("report", "--over", "seed", "--format", "csv").stdout
    assert float(next(csv.DictReader(io.StringIO(sheet)))["best_val_loss_std"]) == pytest.approx(
        0.1
    )


def test_only_finished_runs_of_the_newest_code_count_and_each_seed_once(deck):
    add_run(deck, "train.py --seed 0", [9], code="0ld")
    add_run(deck, "train.py --seed 1", [9])
    add_run(deck, "train.py --seed 1", [1])
    add_run(deck, "train.py --seed 2", [3])
    add_run(deck, "train.py --seed 2", [9], state="failed", code="newer")
    add_run(deck, "train.py --seed 3", [9], state="pruned")
    add_run(deck, "train.py --seed 4", [9], reason="diverged at step 2")
    add_run(deck, "train.py", [9])
    [row] = deck.report(over="seed")
    assert (row.n, row.best.mean, row.jobs) == (2, 2, ["3", "4"])
    reasons = ["other code", "repeated", "failed", "pruned", "diverged", "no seed"]
    assert [each.reason for each in sorted(row.left_out)] == reasons
    assert "seed 0 (other code)" in row.note and "#8 (no seed)" in row.note


def test_one_seed_has_no_deviation_and_ranks_after_the_means(deck):
    add_run(deck, "train.py --lr 1 --seed 0", [0.1])
    add_run(deck, "train.py --lr 2 --seed 0", [0.0], state="failed")
    add_run(deck, "train.py --lr 3 --seed 0", [0.5], final={"f1": 0.3})
    add_run(deck, "train.py --lr 3 --seed 1", [0.5])
    add_run(deck, "prepare.py")
    mean, lone, _, none = rows = deck.report(over="seed")
    assert [(row.params.get("lr"), row.n) for row in rows] == [(3, 2), (1, 1), (None, 1), (2, 0)]
    assert (mean.best.std, lone.best.std, none.best) == (0, None, None)
    assert "0.3 (n=1)" in gpudeck("report", "--over", "seed", "--format", "md").stdout


@pytest.mark.parametrize(
    "rest",
    [
        "--data-seed {s}",
        "--output-dir /runs/{s}{s}7 --run-name x{s}",
        "--out runs/lr1-s{s}/model",
        "--cache b1_seed0{s}.pt",
        "logs/seed{s}",
    ],
)
def test_what_follows_from_the_seed_does_not_split_a_setting(deck, rest):
    for lr, seed in ((1, 1), (1, 2), (2, 1), (2, 2)):
        add_run(deck, f"python train.py {rest.format(s=seed)} --lr {lr} --seed {seed}", [lr])
    assert counts(deck) == [({"lr": 1}, 2), ({"lr": 2}, 2)]


def test_where_a_shell_string_keeps_its_log_does_not_split_a_setting(deck):
    for seed, rest in enumerate(("", "> a.log 2>&1", "2>&1 | tee -a b.txt")):
        line = f"python {'-u' * (seed == 1)} train.py --init {seed} {rest}"
        add_run(deck, ["sh", "-c", line], [1], name=f"fit-seed{seed}")
    [row] = deck.report(over="init")
    assert (row.name, row.n) == ("fit", 3)


def test_a_sweep_may_hand_its_seed_to_a_flag_of_another_name(deck):
    for seed in (1, 2):
        add_run(
            deck,
            f"python train.py {seed} --init {seed} --port 291{seed}",
            [1],
            point={"seed": seed},
        )
    assert counts(deck) == [({}, 2)]


@pytest.mark.parametrize(
    "line",
    ["train.py --layers {s}", "train.py --model gpt{s}", "python v{s}.py", "python train.py 0.{s}"],
)
def test_runs_that_differ_in_more_than_the_seed_are_not_averaged(deck, line):
    for seed in (1, 2):
        add_run(deck, f"{line.format(s=seed)} --seed {seed}", [1])
    (one, n), (other, _) = counts(deck)
    assert n == 1 and one != other


def test_an_unknown_parameter_is_refused_and_one_seed_for_all_is_not(deck):
    assert deck.report(over="seed") == []
    add_run(deck, "train.py --data-seed 1", [1])
    assert counts(deck, "data-seed") == [({}, 1)]
    with pytest.raises(UserError, match="Did you mean 'data_seed'"):
        deck.report(over="dataseed")


def test_the_spread_is_that_of_the_statistics_module():
    rng = random.Random(0)
    for count in range(2, 30):
        values = [1e6 + rng.gauss(0, 1e-3) for _ in range(count)]
        expected = statistics.mean(values), statistics.stdev(values), count
        assert spread(values) == pytest.approx(expected)
    assert math.isnan(spread([1, math.nan]).mean)


@pytest.mark.parametrize(
    "mean, std, text",
    [
        (0.5, 0.1, "0.500 ± 0.100"),
        (0.91234, 0.00004, "0.91234 ± 0.00004"),
        (87.123, 1.5, "87.12 ± 1.50"),
        (3e-5, 2e-6, "3.00e-05 ± 2.0e-06"),
        (0.5, None, "0.5"),
        (math.inf, math.nan, "inf"),
    ],
)
def test_a_deviation_never_rounds_to_nothing(mean, std, text):
    assert format_spread(mean, std) == text


def test_the_scores_of_each_seeds_evaluations_are_averaged(deck):
    for seed, accuracy in ((1, 0.2), (2, 0.4)):
        name, output = f"fit-seed{seed}", f"/out/{seed}"
        add_run(deck, f"train.py --seed {seed}", [1], name=name, output=output)
        for test, score in (("easy", accuracy * 2), ("hard", accuracy)):
            event = json.dumps({"metrics": {"accuracy": score}, "result": {"model": output}})
            command = ["sh", "-c", 'echo "$0" >> "$GPUDECK_EVENTS"', event]
            deck.queue([Draft(command, {"name": f"{test}-seed{seed}"}, "eval")])
    deck.wait()
    [row] = deck.report(over="seed")
    means = {name: (round(each.mean, 6), each.n) for name, each in row.scores.items()}
    assert means == {"easy/accuracy": (0.6, 2), "hard/accuracy": (0.3, 2)}


@pytest.mark.parametrize("over, chosen", [("over: seed", "lr2-seed1"), ("", "lr1-seed0")])
def test_the_best_of_a_sweep_goes_by_the_mean_once_it_names_its_seed(deck, over, chosen):
    write("case $1 in 10) v=1;; 11) v=9;; 20) v=4;; *) v=3;; esac; echo val_loss: 0.$v", "fit.sh")
    study = f"""
        jobs:
          fit:
            run: sh fit.sh ${{lr}}${{seed}} ${{output}}
            sweep: {{lr: [1, 2], seed: [0, 1]}}
            {over}
          use: {{run: 'echo ${{fit.best}}'}}
    """
    run(deck, write(study))
    assert log_of(deck, "use").strip().endswith(chosen)
    assert [row.n for row in deck.report("fit-*", over="seed")] == [2, 2]


def test_a_sweep_cannot_name_a_seed_that_it_does_not_set(deck):
    study = "jobs:\n  fit:\n    run: echo ${s}\n    sweep: {s: [0, 1]}\n    over: seed"
    assert "study.yaml:5: in 'fit': over: the sweep does not set 'seed'" in refusal(
        deck, write(study)
    )
