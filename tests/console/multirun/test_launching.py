"""The launcher plugin under the real Hydra, whose own launcher says what to expect."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpudeck.console.multirun import __file__ as package
from tests.support.decks import log_of

hydra = pytest.importorskip("hydra")
if sys.version_info >= (3, 14) and hydra.__version__.startswith("1.3."):
    pytest.skip("Hydra 1.3 cannot parse its own options on this Python", allow_module_level=True)

PLUGINS = Path(package).parents[2] / "src/hydra_plugins"
CONFIG = """\
defaults: [_self_, {model: small}]
lr: 0.1
note: plain
layers: [1]
devices: 1
drop: me
stamp: ${now:%H-%M-%S}
where: ${hydra:runtime.output_dir}
"""
PROGRAM = """\
import json, os, sys, hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

own = "--own-flag" in sys.argv and not sys.argv.remove("--own-flag")

@hydra.main(config_path="conf", config_name="config", version_base="1.3")
def main(cfg):
    h = HydraConfig.get()
    seen = OmegaConf.to_container(cfg, resolve=True)
    where, stamp = seen.pop("where"), seen.pop("stamp")
    seen.update(own=own, num=h.job.num, id=h.job.id, mode=h.mode.name, name=h.job.name)
    seen.update(task=OmegaConf.to_container(h.overrides.task), dirname=h.job.override_dirname)
    seen.update(inside=os.getcwd() == where, same_time=str(h.sweep.dir).endswith(stamp))
    with open(f"{where}/seen.json", "w") as file:
        json.dump(seen, file)
    print(f"step 1/1 eval_loss {cfg.lr * 2}", os.environ.get("GREETING"))
    assert cfg.lr < 5
    return cfg.lr * 2

main()
"""
SWEEPER = """\
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

class Halving(Sweeper):
    def setup(self, *, hydra_context, task_function, config):
        plugins = Plugins.instance()
        self.launcher = plugins.instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments):
        (first,) = self.launcher.launch([["lr=1"]], 0)
        (second,) = self.launcher.launch([[f"lr={first.return_value / 8}"]], 1)
        print("found", second.return_value)

ConfigStore.instance().store("halving", {"_target_": f"{__name__}.Halving"}, "hydra/sweeper")
"""
GPUDECK = "-m", "hydra/launcher=gpudeck"


@pytest.fixture
def train(deck, tmp_path, monkeypatch):
    """Runs a Hydra program. `scripts/check-wheel` checks that an install brings the plugin."""
    Path("conf/model").mkdir(parents=True)
    Path("conf/config.yaml").write_text(CONFIG)
    Path("conf/model/small.yaml").write_text("width: 1")
    Path("conf/model/large.yaml").write_text("width: 9")
    Path("train.py").write_text(PROGRAM)
    Path("plugins/hydra_plugins").mkdir(parents=True)
    Path("plugins/hydra_plugins/halving.py").write_text(SWEEPER)
    Path("plugins/hydra_plugins/gpudeck_launcher.py").symlink_to(PLUGINS / "gpudeck_launcher.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "plugins"))

    def run(*arguments, code=0, python=()):
        command = [sys.executable, *python, "train.py", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done

    return run


def outputs(folder):
    (sweep,) = Path(folder).iterdir()
    files = sorted(str(path.relative_to(sweep)) for path in sweep.rglob("*"))
    return files, [json.loads(path.read_text()) for path in sorted(sweep.glob("*/seen.json"))]


def test_points_see_what_they_would_under_hydras_own_launcher(deck, train):
    overrides = [
        *("lr=1e-3,1e-4", "model=large", "layers=[1,2]", "+extra=${lr}", "~drop"),
        r"""note='a, b=$c "d" it\'s é'""",
        "hydra.job.chdir=true",
        "hydra.sweep.subdir=${hydra.job.num}_${lr}",
    ]
    train("--own-flag", "-m", *overrides, "hydra.sweep.dir='theirs/a b/${now:%H-%M-%S}'")
    ours = "hydra.sweep.dir='ours/a b/${now:%H-%M-%S}'"
    train("--own-flag", *GPUDECK, *overrides, ours, python=("-W", "ignore", "-u"))
    jobs = deck.wait()
    assert [job.state for job in jobs] == ["done", "done"], log_of(deck, 1)
    assert outputs("ours/a b") == outputs("theirs/a b")
    assert [seen["num"] for seen in outputs("ours/a b")[1]] == [0, 1]
    assert [os.path.basename(job.output) for job in jobs] == ["0_0.001", "1_0.0001"]
    assert {job.sweep for job in jobs} == {"train"} and not Path("outputs").exists()
    assert jobs[0].params["note"] == """a, b=$c "d" it's é""" and jobs[0].params["layers"] == [1, 2]
    rows = deck.report(group=jobs[0].group)
    assert [(row.name, row.params) for row in rows] == [
        ("train-1", {"lr": 1e-4}),
        ("train-0", {"lr": 1e-3}),
    ]


def test_points_that_differ_in_their_seed_are_averaged(deck, train):
    train(*GPUDECK, "+seed=0,1")
    train(*GPUDECK, "+seed=2", "hydra.launcher.priority=1")
    deck.wait()
    assert [(row.n, row.params) for row in deck.report(over="seed")] == [(3, {})]


def test_launcher_settings_are_job_options_and_may_follow_the_point(deck, gpus, train):
    gpus("2x24GiB")
    options = "gpus=${devices}", "time=2h", "hold=true", "group=g", "env={GREETING:hi}"
    train(*GPUDECK, "devices=1,2", *(f"hydra.launcher.{option}" for option in options))
    assert [(j.request.gpus, j.request.time, j.state, j.group) for j in deck.jobs()] == [
        (1, 7200, "held", "g"),
        (2, 7200, "held", "g"),
    ]
    assert list(deck.job(1).options["env"]) == ["GREETING=hi"]


@pytest.mark.parametrize(
    ("override", "error"),
    [
        ("hydra.launcher.gpus=many", "hydra.launcher.gpus: 'many' is not a number"),
        ("hydra.sweep.subdir=same", "Two points would write to"),
    ],
)
def test_a_mistake_queues_nothing(deck, train, override, error):
    assert error in train(*GPUDECK, "lr=1,2", override, code=2).stderr
    assert deck.jobs() == []


@pytest.mark.slow
def test_a_sweeper_that_needs_results_gets_them(deck, train):
    assert "found 0.5" in train(*GPUDECK, "hydra/sweeper=halving").stdout
    assert len({job.group for job in deck.jobs()}) == 1
    failed = train(*GPUDECK, "lr=9", "hydra.launcher.wait=true", code=1)
    assert "#3 train-0 is failed" in failed.stderr


def test_other_hydra_programs_load_no_queue_and_hear_nothing(train):
    lines = train("-m", "lr=2", python=("-X", "importtime")).stderr.splitlines()
    assert all(line.startswith("import time:") for line in lines)
    ours = {name for line in lines if (name := line.split("|")[-1].strip()).startswith("gpudeck")}
    assert "gpudeck.engine.model.options" in ours and len(ours) <= 12, ours
