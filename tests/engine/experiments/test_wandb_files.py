import json
import os
import sys

import pytest

from tests.support.decks import gpudeck, log_of
from tests.support.experiments import planned, refusal, run, write

GRID = """
    program: train.py
    method: grid
    project: demo
    metric: {name: val_loss, goal: minimize}
    parameters:
      lr: {values: [1e-5, 0.1]}
      amp: {values: [true, off]}
      net:
        parameters:
          sizes: {value: [64, 64]}
"""
BAYES = """
    program: train.py
    method: bayes
    metric: {name: val/acc, goal: maximize}
    run_cap: 3
    early_terminate: {type: hyperband, max_iter: 27, s: 2}
    parameters:
      lr: {distribution: log_uniform_values, min: 1e-5, max: 1e-2}
      layers: {min: 1, max: 4}
      data: {value: two words}
"""


@pytest.fixture(autouse=True)
def script(deck, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    write("", "train.py")


@pytest.mark.parametrize(
    "macro",
    "args args_no_hyphens args_no_boolean_flags args_no_equals args_json args_append_hydra "  # noqa: SIM905
    "args_override_hydra".split(),
)
def test_each_macro_gives_what_wandbs_agent_gives(deck, macro):
    theirs = pytest.importorskip("wandb.sdk.launch.sweeps.utils").create_sweep_command_args
    command = f"    command: ['${{env}}', '${{interpreter}}', '${{program}}', '${{{macro}}}', 7]\n"
    specs = planned(deck, write(GRID + command, "sweep.yaml"))
    points = [(lr, amp) for lr in (1e-5, 0.1) for amp in (True, False)]
    for spec, (lr, amp) in zip(specs.values(), points, strict=True):
        config = {"lr": lr, "amp": amp, "net": {"sizes": [64, 64]}}
        arguments = theirs({"args": {key: {"value": value} for key, value in config.items()}})
        assert list(spec.command) == ["python", "train.py", *arguments[macro], "7"]
        assert spec.options.select == "val_loss:min"


def test_a_grid_lists_ranges_and_takes_a_cap_and_job_options(deck):
    ranges = (
        "      n: {min: 1, max: 3}\n      p: {distribution: q_uniform, min: 0, max: 1, q: 0.5}\n"
    )
    write(GRID + ranges, "sweep.yaml")
    specs = planned(deck, "sweep.yaml", values={"lr": 0.5, "retries": 2}).values()
    assert len(specs) == 12 and {spec.options.retries for spec in specs} == {2}
    assert {(s.params["lr"], s.params["p"]) for s in specs} == {(0.5, 0), (0.5, 0.5)}
    assert len(planned(deck, "sweep.yaml", trials=5)) == 5


def test_a_bayes_sweep_is_a_pruned_search(deck):
    write(
        """
        import json, os, sys
        print("given", json.dumps([sys.argv[1:-1], json.load(open(sys.argv[-1]))]))
        print("step 1 val/acc 0.5")
        """,
        "train.py",
    )
    write(BAYES + "    command: [python, train.py, '${args}', '${args_json_file}']\n", "sweep.yaml")
    prune = planned(deck, "sweep.yaml")["sweep-1"].experiment.prune
    assert prune == {"warmup": 0, "reports": 4, "keep": 1 / 3}
    assert len(gpudeck("submit", "sweep.yaml", "--trials", 2).stdout.split()) == 2
    assert run(deck, "sweep.yaml") == ["sweep-3"]
    for job in deck.jobs():
        arguments, config = json.loads(log_of(deck, job).split("\n")[0].removeprefix("given"))
        assert arguments == [f"--{key}={value}" for key, value in config.items()]
        assert config.items() <= job.params.items() and config["data"] == "two words"
        assert 1e-5 <= config["lr"] <= 1e-2 and job.best.value == 0.5


@pytest.mark.slow
def test_a_script_that_knows_only_wandb_runs_unchanged(deck):
    pytest.importorskip("wandb")
    script = """
        import wandb
        with wandb.init(config={"lr": 99}) as run:
            for step in range(3):
                run.log({"val_loss": run.config.lr * run.config.net["sizes"][0]})
    """
    write(script, "train.py")
    run(deck, write(GRID + "    command: [python, train.py]\n", "sweep.yaml"), trials=3)
    assert [job.best.value for job in deck.jobs()] == pytest.approx([64e-5, 64e-5, 6.4])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("log_uniform_values", "loguniform", "sweep.yaml:7: 'lr': unknown distribution"),
        ("min: 1e-5", "min: 0", "sweep.yaml:7: 'lr': a log scale cannot reach or cross zero"),
        ("max: 4", "max: 0", "sweep.yaml:8: 'layers': the range from 1 to 0 is empty"),
        ("bayes", "grid", "sweep.yaml:7: a grid cannot list all of 'lr'"),
        ("bayes", "custom", "sweep.yaml:2: method: 'custom' is not one of grid, random, bayes"),
        ("run_cap: 3", "", "sweep.yaml:2: this sweep would never end. Give --trials N"),
        ("run_cap: 3", "command: ['${arg}']", "sweep.yaml:4: unknown macro ${arg}. Did you mean"),
        ("train.py", "tran.py", "sweep.yaml:1: "),
        ("maximize", "up", "sweep.yaml:3: goal: 'up' is not one of minimize, maximize"),
    ],
)
def test_a_bad_sweep_is_refused_with_its_place(deck, old, new, message):
    assert message in refusal(deck, write(BAYES.replace(old, new), "sweep.yaml"))
