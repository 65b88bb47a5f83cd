import subprocess
import sys

import pytest

from gpudeck.engine.readers.files.wandb_file import WandbFile
from gpudeck.engine.readers.past.reading import read_past_run

pytest.importorskip("wandb")
SCRIPT = """
import wandb
config = {"lr": 1e-3, "model": {"depth": 3}, "hf_token": "hunter2hunter2"}
run = wandb.init(mode="offline", name="my run", config=config)
for step in range(10, 1001, 10):
    wandb.log({"train/loss": 10 / step, "weights": wandb.Histogram([1, 2, 3])}, step=step)
    if step % 100 == 0:
        wandb.log({"val": {"loss": abs(step - 300) + 0.5}}, step=step)
run.summary["test_acc"] = 0.9
run.finish()
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "train.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "train.py", "--seed", "1"], cwd=folder, check=True)
    return next(folder.glob("wandb/offline-*/*.wandb"))


def test_an_offline_run_gives_its_history_config_command_and_ending(recorded):
    assert recorded.stat().st_size > 3 * 32768  # so that records cross the ends of blocks
    for path in (recorded, recorded.parent, recorded.parents[2]):
        run = read_past_run(str(path))
        assert (run.name, run.state, run.command[-2:]) == ("my run", "done", ("--seed", "1"))
        assert run.summary.metrics == {"loss": 0.01, "val.loss": 700.5, "test_acc": 0.9}
        assert run.summary.best[:3] == ("val.loss", 0.5, 300) and len(run.history) == 100
        assert (run.params["lr"], run.params["model.depth"]) == (1e-3, 3)
        assert "hunter2" not in repr(run)


def test_a_file_that_grows_in_odd_pieces_gives_the_same_and_a_cut_one_is_lost(recorded, tmp_path):
    data, path = recorded.read_bytes(), tmp_path / "run.wandb"
    file, found = WandbFile(str(path)), []
    for end in range(3, len(data) + 4099, 4099):
        path.write_bytes(data[:end])
        found += file.readings(1 << 20)
    assert found == list(WandbFile(str(recorded)).readings(1 << 30))
    path.write_bytes(data[: len(data) // 2])
    assert read_past_run(str(path)).state == "lost"


def test_damage_costs_one_block_at_most(recorded, tmp_path):
    data, path = recorded.read_bytes(), tmp_path / "run.wandb"
    path.write_bytes(data[:32768] + b"\xff" * 900 + data[32768 + 900 :])
    run = read_past_run(str(path))
    assert 50 < len(run.history) < 100 and run.summary.progress.step == 1000


def test_a_job_that_prints_nothing_is_read_from_its_wandb_file(deck, tmp_path):
    (tmp_path / "training.py").write_text(SCRIPT)
    [job] = deck.wait(deck.run([sys.executable, "-m", "training"], env={"WANDB_SILENT": "1"}))
    assert (job.state, job.progress.step, job.best[1:3]) == ("done", 1000, (0.5, 300))
