"""Real processes on loopback, with gloo in the place of NCCL."""

import importlib.util
import json
import os
import socket
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.decks import wait_until
from tests.support.tiny import read_events, run_backend, start_backend, weights_apart

pytestmark = pytest.mark.slow

# It has joined torchrun's exit barrier, which lets the first node go, but not yet passed it.
SECOND_NODE_LEAVES_LATE = """
elif os.environ["GPUDECK_NODE_RANK"] == "1":
    from torch.distributed.elastic.utils import store
    join = store._barrier_nonblocking
    def join_and_dawdle(**arguments):
        key = join(**arguments)
        time.sleep(3)
        return key
    store._barrier_nonblocking = join_and_dawdle
"""


@pytest.fixture
def start():
    """Starts train jobs, and ends whatever is left of them afterwards."""
    jobs = []

    def start(values, log, **environment):
        jobs.append(start_backend("train", values, log, env=environment))
        return jobs[-1]

    yield start
    for job in jobs:
        if job.poll() is None:
            signal_tree(job, psutil.Process.kill)


def signal_tree(job, send):
    root = psutil.Process(job.pid)
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            send(process)


def in_workers(folder, code):
    """An environment in which each worker runs `code` before each training step's embedding."""
    (folder / "sitecustomize.py").write_text(f"""
import os, time
if "LOCAL_RANK" in os.environ:
    import torch
    calls = 0
    def hook(module, inputs):
        global calls
        if isinstance(module, torch.nn.Embedding) and module.training:
            calls += 1
            {code}
    torch.nn.modules.module.register_module_forward_pre_hook(hook)
""")
    return {"PYTHONPATH": str(folder)}


def assert_learned_as_one_process(recipe, tmp_path, events):
    alone = run_backend("train", **recipe | {"output": tmp_path / "alone"})
    assert weights_apart(recipe["output"], tmp_path / "alone") < 1e-3
    (result,) = [event["result"] for event in events if "result" in event]
    for name in ("eval_nll", "eval_entropy", "eval_mean_token_accuracy"):
        assert result["metrics"][name] == pytest.approx(alone["metrics"][name], abs=1e-4)


def test_two_processes_save_at_sigterm_and_resume_in_one_wandb_run(recipe, tmp_path, start):
    pytest.importorskip("wandb")
    log, paused = tmp_path / "log", tmp_path / "paused"
    values = recipe | {
        "per_device_train_batch_size": 2,
        "dataloader_num_workers": 1,
        "report_to": "wandb",
    }
    waiting = f"calls == 2 and not os.path.exists('{paused}.no')"
    pause = f"while {waiting}: open('{paused}', 'w'); time.sleep(0.05)"
    environment = {"GPUDECK_GPUS": "2", "HOME": str(tmp_path), **in_workers(tmp_path, pause)}

    job = start(values, log, **environment)
    while not paused.exists():
        assert job.poll() is None, log.read_text()
        time.sleep(0.05)
    signal_tree(job, psutil.Process.terminate)
    paused.with_suffix(".no").touch()
    assert job.wait() == 143, log.read_text()
    assert "Traceback" not in log.read_text()
    assert start(values, log, **environment).wait() == 0, log.read_text()

    events = read_events(f"{log}.events")
    assert [event["step"] for event in events if "select" in event] == [0, 2]
    assert_learned_as_one_process(recipe, tmp_path, events)
    runs = [path.name for path in recipe["output"].glob("wandb/offline-run-*/*.wandb")]
    assert len(runs) == 2 and runs[0] == runs[1]
    links = [event["links"]["W&B"] for event in events if "links" in event]
    assert len(links) == 2 and all(os.path.isdir(link.removeprefix("file://")) for link in links)


def test_two_nodes_both_shrink_their_batch_when_one_runs_out_of_memory(recipe, tmp_path, start):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    fail = "if os.environ['RANK'] == '1' and len(inputs[0]) > 1: raise torch.OutOfMemoryError"
    environment = {
        "GPUDECK_NODES": "2",
        "GPUDECK_GPUS": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "PET_LOCAL_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        **in_workers(tmp_path, fail),
    }
    with open(tmp_path / "sitecustomize.py", "a") as file:
        file.write(SECOND_NODE_LEAVES_LATE)
    log, values = tmp_path / "log", recipe | {"per_device_train_batch_size": 2}
    nodes = [start(values, log, GPUDECK_NODE_RANK=rank, **environment) for rank in "10"]
    assert [node.wait() for node in nodes] == [0, 0], log.read_text()
    assert "a batch of 1 and 2 accumulation steps" in log.read_text()
    assert "Traceback" not in log.read_text()
    assert_learned_as_one_process(recipe, tmp_path, read_events(f"{log}.events"))


@pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="install deepspeed")
@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed_resumes_and_saves_the_weights_of_a_plain_run(recipe, tmp_path, start, stage):
    log, paused = tmp_path / "log", tmp_path / "paused"
    automatic = (
        "train_micro_batch_size_per_gpu",
        "gradient_accumulation_steps",
        "gradient_clipping",
    )
    config = {"zero_optimization": {"stage": stage}, **dict.fromkeys(automatic, "auto")}
    (tmp_path / "zero.json").write_text(json.dumps(config))
    recipe["per_device_eval_batch_size"] = 2
    values = recipe | {"deepspeed": tmp_path / "zero.json", "use_cpu": False}
    waiting = f"calls == 2 and not os.path.exists('{paused}.no')"
    environment = in_workers(tmp_path, f"while {waiting}: open('{paused}', 'w'); time.sleep(0.05)")
    environment["PYTHONPATH"] += f":{os.environ.get('PYTHONPATH', '')}"

    job = start(values, log, DS_ACCELERATOR="cpu", **environment)
    wait_until(lambda: paused.exists() or job.poll() is not None, timeout=500)  # it compiles first
    signal_tree(job, psutil.Process.terminate)
    (tmp_path / "paused.no").touch()
    assert job.wait() == 143, log.read_text()
    assert start(values, log, DS_ACCELERATOR="cpu").wait() == 0, log.read_text()
    assert "Resuming from" in log.read_text()
    assert_learned_as_one_process(recipe, tmp_path, read_events(f"{log}.events"))
