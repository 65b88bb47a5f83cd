"""The console and the backends, on a real Slurm."""

import json
import os
import shutil
from pathlib import Path

import pytest

from gpudeck.engine import wake
from tests.support.decks import GPUDECK, log_of, started, wait_until
from tests.support.terminal import Tmux
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[4] / "examples"


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_the_console_shows_the_cluster_and_the_compute_node(nvml, slurm, deck):
    nvml("gpu name=H100 util=97", *["gpu name=H100"] * 3)
    started(deck, deck.run("echo step 3 loss 1.5; sleep 600", name="ours", gpus=1))
    slurm.call("sbatch", "-J", "theirs", "--gres=gpu:2", "--wrap", "sleep 600")
    with Tmux([*GPUDECK], (140, 40), FAKE_NVML_FILE="/absent") as console:
        console.wait_for("ours", "theirs", "step 3 loss 1.5", "gpu fake", "5/8 free", "H100", "97%")


def test_the_example_pipeline_runs_through_slurm_with_no_daemon(slurm, deck, tmp_path):
    examples = shutil.copytree(
        EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("runs")
    )
    values = {"model": str(tiny_model(tmp_path / "model")), "steps": 2}
    jobs = deck.submit(examples / "pipeline.yaml", set=values)
    wait_until(lambda: all(job.remote_id for job in deck.jobs(jobs)))
    wake.stop_daemon(deck.folder)
    wait_until(lambda: not slurm.call("squeue", "-h"), timeout=500, interval=1)
    for job in deck.wait():
        assert job.state == "done", log_of(deck, job)
    assert Path(deck.job("export").output, "config.json").exists()
    assert deck.job("score").metrics["eval_nll"] > 0
    assert len(slurm.calls("sbatch")) == len(jobs)


def test_training_spans_two_nodes(slurm, deck, tmp_path):
    arguments = {
        "model": str(tiny_model(tmp_path / "model")),
        "dataset": f"{EXAMPLES}/data/shell/train.jsonl",
        "max_steps": 2,
        "per_device_train_batch_size": 4,
    }
    options = {"nodes": 2, "gpus": 0, "output": "out", "env": {"GLOO_SOCKET_IFNAME": "lo"}}
    (job,) = deck.wait(deck.backend("train", arguments, **options))
    assert job.state == "done", log_of(deck, job)
    state = json.loads(Path("out/trainer_state.json").read_text())
    assert state["epoch"] == 0.5  # two steps of 4 rows on each of two nodes, out of 32 rows


def test_prefetch_downloads_on_the_login_node_for_a_job_that_is_offline(slurm, deck, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", f"{os.getcwd()}/cache")
    slurm.configure(prefetch=True)
    job = deck.backend("export", {"model": "EleutherAI/pythia-70m"}, output="out", hold=True)
    assert list(Path("cache").glob("*/snapshots/*/*.safetensors"))
    assert job.options["env"] == ("HF_HUB_OFFLINE=1",)
    deck.release(job)
    assert deck.wait(job)[0].state == "done", log_of(deck, job)
