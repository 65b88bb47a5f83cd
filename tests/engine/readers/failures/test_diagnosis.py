"""Why runs fail. Whatever can be provoked here is; the GPU messages are model-written."""

import os
import signal
import subprocess
import sys

import pytest

from gpudeck.engine.model.run import CAUSE_WORDS
from gpudeck.engine.readers.failures.advice import advice_for
from gpudeck.engine.readers.past.reading import read_past_run
from tests.support.runs import Run

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
WATCHDOG = "[rank0]:[E ProcessGroupNCCL.cpp:5] Watchdog caught collective operation timeout\n"
PARSER = "import argparse; p = argparse.ArgumentParser(); p.add_argument('--lr', type=float)\n"


def raised(message, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "t.py", line 1, in <module>', "    go()"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, message])


SUMMARY = raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")


def diagnose(tmp_path, log, exit_code=1, signal=None, **ending):
    run = Run(tmp_path)
    assert run.write(log).diagnosis is None
    return run.finish(exit_code, signal, **ending).diagnosis


def execute(tmp_path, *command):
    run = Run(tmp_path)
    with run.log.open("wb") as log:
        environment = {**os.environ, "LC_ALL": "C"}
        code = subprocess.call(command, stdout=log, stderr=log, cwd=tmp_path, env=environment)
    return run, run.finish(code if code >= 0 else None, -code if code < 0 else None).diagnosis


@pytest.mark.parametrize(
    ("code", "cause", "evidence", "advice"),
    [
        ("import sklearn_x", "missing_module", "sklearn_x", "pip install sklearn_x"),
        ("import out.nets", "missing_module", "out.nets", "part of the project"),
        ("from os import nope", "missing_module", "nope", "version"),
        ("open('data.csv')", "missing_file", "data.csv", "--cwd"),
        ("print('x', file=open('/dev/full', 'w'), flush=True)", "disk_full", "No space", "space"),
        ("bytearray(1 << 60)", "host_oom", "MemoryError", "--memory"),
        (PARSER + "p.parse_args(['--rate', '3'])", "bad_arguments", "--rate 3", "--rate"),
        (PARSER + "p.parse_args(['--lr', 'x'])", "bad_arguments", "invalid float", "--lr"),
        (
            "raise ValueError(\"remaining_argv: ['--ckpt_dir', 'x']\")",
            "bad_arguments",
            "remaining_argv",
            "swift rejects --ckpt_dir.",
        ),
        (
            "try: {}['a']\nexcept KeyError: raise ValueError('no a')",
            "exception",
            "ValueError: no a",
            "Read",
        ),
        (
            "try: open('c')\nexcept OSError as e: raise RuntimeError('no') from e",
            "missing_file",
            "'c'",
            "path",
        ),
        ("class Oops(Exception): pass\nraise Oops('here')", "exception", "Oops: here", "Read"),
        (
            "import socket\na, b = socket.socket(), socket.socket()\n"
            "a.bind(('127.0.0.1', 0)); b.bind(a.getsockname())",
            "port_in_use",
            "already in use",
            "MASTER_PORT",
        ),
        ("raise KeyboardInterrupt", "signal", "KeyboardInterrupt", "stopped"),
        ("import os; os.kill(os.getpid(), 9)", "signal", "SIGKILL", "RAM"),
    ],
)
def test_a_python_failure_is_named_with_its_line(tmp_path, code, cause, evidence, advice):
    run, diagnosis = execute(tmp_path, sys.executable, "-S", "-c", code)
    assert diagnosis.cause == cause
    assert evidence in diagnosis.evidence and advice in diagnosis.advice
    if evidence != "SIGKILL":
        assert evidence in run.log.read_text().split("\n")[diagnosis.line - 1]
        assert run.log.read_bytes()[diagnosis.offset :].startswith(diagnosis.evidence.encode())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("sh", "-c", "no-such-program"), "missing_file"),
        ((sys.executable, "-S", "absent.py"), "missing_file"),
        ((sys.executable, "-S", "-m", "absent"), "missing_module"),
        (("sh", "-c", "echo 'ERROR: the data is stale'; exit 3"), "exception"),
        (("sh", "-c", "exit 3"), None),
    ],
)
def test_a_failure_outside_python_is_named(tmp_path, command, cause):
    _, diagnosis = execute(tmp_path, *command)
    assert (diagnosis and diagnosis.cause) == cause


@pytest.mark.parametrize(
    ("log", "cause", "evidence"),
    [
        (raised(OOM, "[rank1]: ") + WATCHDOG + SUMMARY, "cuda_oom", "Tried"),
        (WATCHDOG + raised("IndexError: 7", "[rank1]: ") + SUMMARY, "exception", "IndexError"),
        (
            raised("KeyError: 'x'", "[rank1]: ")
            + raised("RuntimeError: [gloo] Connection closed by peer", "[rank0]: ")
            + SUMMARY,
            "exception",
            "KeyError",
        ),
        (
            WATCHDOG + SUMMARY + "  traceback : Signal 6 (SIGABRT) received by PID 4\n",
            "nccl",
            "Watchdog",
        ),
        (SUMMARY + "  traceback : Signal 9 (SIGKILL) received by PID 4\n", "signal", "SIGKILL"),
        (
            raised("RuntimeError: CUDA error: device-side assert triggered") + WATCHDOG,
            "cuda_error",
            "assert",
        ),
        (raised("RuntimeError: \n  Failed in stage 2"), "exception", "RuntimeError: Failed in"),
        (raised("RuntimeError: CUDA error: out of memory"), "cuda_oom", "CUDA"),
        (
            raised("torch.distributed.DistNetworkError: failed to listen: EADDRINUSE") + SUMMARY,
            "port_in_use",
            "EADDR",
        ),
        (raised("OSError: You are trying to access a gated repo."), "auth", "gated"),
        (
            raised("RuntimeError: PytorchStreamWriter failed writing file data/2"),
            "disk_full",
            "Writer",
        ),
        (
            raised("ImportError: optional") + "carrying on\n" + raised("TypeError: real"),
            "exception",
            "real",
        ),
        (
            raised("ValueError: real") + "Exception ignored in: <x>\n" + raised("OSError: late"),
            "exception",
            "real",
        ),
        (
            "WARNING: CUDA out of memory, retrying\n" + raised("ValueError: real"),
            "exception",
            "real",
        ),
        (
            raised("ValueError: real").replace("go()", "check('CUDA out of memory')"),
            "exception",
            "real",
        ),
        (
            "*** JOB 1 ON n CANCELLED AT 2031 ***\n" + raised("RuntimeError: late"),
            "signal",
            "CANCELLED",
        ),
        (
            raised("TypeError: SFTConfig.__init__() got an unexpected keyword argument 'x'"),
            "bad_arguments",
            "'x'",
        ),
        ("Usage: t [OPTIONS]\nError: No such option: --rate\n", "bad_arguments", "--rate"),
        ("FatalError: `Termination signal` is detected by the operating system.\n", "signal", "Te"),
        ("*** SIGTERM received at time=17 on cpu 3 ***\n", "signal", "SIGTERM"),
        (raised("KeyError: 'x'") + "*** SIGTERM (@0x1) received by PID 4\n", "exception", "Key"),
        ("Could not override 'optim.rate'.\n", "bad_arguments", "optim.rate"),
        ("t.sh: line 3:  71 Segmentation fault      (core dumped) python t.py\n", "signal", "Segm"),
    ],
)
def test_the_root_cause_is_found_among_what_follows_from_it(tmp_path, log, cause, evidence):
    diagnosis = diagnose(tmp_path, log)
    assert diagnosis.cause == cause and evidence in diagnosis.evidence


def test_an_error_that_the_run_survived_is_not_why_it_failed(tmp_path):
    steps = "".join(f"step {step} loss 1.0\n" for step in range(5))
    assert diagnose(tmp_path, raised(OOM) + steps, None, signal.SIGTERM).cause == "signal"


def output(lines, prefix=""):
    return "".join(f"{prefix}Opened shard {number}\n" for number in range(lines))


@pytest.mark.parametrize(
    ("earlier", "rank", "cause"),
    [
        (raised(OOM) + output(30), "", "exception"),
        (raised(OOM, "[rank0]: ") + output(30), "[rank0]: ", "exception"),
        (raised(OOM, "[rank1]: ") + SUMMARY + output(30), "[rank0]: ", "exception"),
        (raised("KeyboardInterrupt") + output(500), "", "exception"),
        (raised(OOM) + output(5), "", "cuda_oom"),
        (raised(OOM, "[rank1]: ") + output(30), "[rank0]: ", "cuda_oom"),
        (raised(OOM) + output(200, "wandb: ") + output(200, "frame #1: "), "", "cuda_oom"),
        (raised(OOM) + output(30) + "During handling of the above exception\n", "", "cuda_oom"),
    ],
    ids=range(8),
)
def test_an_error_gives_way_to_a_later_one_once_the_log_has_moved_on(
    tmp_path, earlier, rank, cause
):
    (tmp_path / "past.log").write_text(log := earlier + raised("ValueError: last", rank))
    assert read_past_run(str(tmp_path / "past.log")).summary.diagnosis.cause == cause
    assert diagnose(tmp_path, log).cause == cause


def test_a_ranks_error_outranks_what_the_others_say_however_late(tmp_path):
    log = raised(OOM, "[rank1]: ") + output(500) + WATCHDOG + SUMMARY
    assert diagnose(tmp_path, log).cause == "cuda_oom"


def test_a_run_that_exits_0_has_not_failed_whatever_it_printed(tmp_path):
    assert diagnose(tmp_path, raised(OOM), 0) is None


@pytest.mark.parametrize(
    ("log", "ending", "cause"),
    [
        ("", (None, signal.SIGKILL), "host_oom"),
        ("Killed\n", (137, None), "host_oom"),
        (
            raised("RuntimeError: DataLoader worker (pid 4) is killed by signal: Killed."),
            (1, None),
            "host_oom",
        ),
        (raised("ValueError: ours"), (1, None), "exception"),  # the kill was someone else's
    ],
)
def test_the_kernels_kill_counts_unless_the_job_has_its_own_error(tmp_path, log, ending, cause):
    assert diagnose(tmp_path, log, *ending, oom_killed=True).cause == cause


def test_an_error_event_outranks_the_log(tmp_path):
    run = Run(tmp_path)
    run.write(SUMMARY)
    run.emit(error={"cause": "missing_file", "message": "data.jsonl is not there."})
    assert run.finish(2).diagnosis[:2] == ("missing_file", "data.jsonl is not there.")


def test_evidence_carries_no_escape_and_no_token(tmp_path):
    token = "hf_" + "aB3" * 11
    message = f"ValueError: \x1b]0;title\x07\x1b[31m{token} at https://me:pass@host.invalid/x\x07"
    evidence = diagnose(tmp_path, raised(message)).evidence
    assert evidence == "ValueError: *** at https://host.invalid/x"


def test_divergence_is_flagged_while_running_and_lifted_if_the_loss_returns(tmp_path):
    run = Run(tmp_path)
    assert (
        run.write("{'loss': 2.0, 'grad_norm': nan}\n{'loss': 0.0, 'grad_norm': 0.0}\n").diagnosis
        is None
    )
    diagnosis = run.write("{'loss': 0.0, 'grad_norm': nan}\n" * 2).diagnosis
    assert (diagnosis.cause, diagnosis.line) == ("diverged", 3)
    assert run.write("{'loss': 1.0, 'grad_norm': 1.0}\n").diagnosis is None


@pytest.mark.parametrize(("log", "exit_code"), [("", 0), (raised("ValueError: has NaN"), 1)])
def test_a_diverged_run_is_diverged_however_it_ends(tmp_path, log, exit_code):
    run = Run(tmp_path)
    run.emit(step=3, metrics={"loss": float("nan")})
    run.write(log)
    assert run.finish(exit_code).diagnosis[:2] == ("diverged", "loss is nan at step 3")


def test_every_cause_has_its_own_advice():
    assert len({advice_for(cause) for cause in CAUSE_WORDS}) == len(CAUSE_WORDS)


@pytest.mark.slow
def test_the_rank_that_failed_is_found_under_a_real_torchrun(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "t.py").write_text(
        "import torch.distributed as d\nd.init_process_group('gloo')\n"
        "if d.get_rank() == 1: open('shard-1.bin')\nd.barrier()\n"
    )
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 t.py"
    _, diagnosis = execute(tmp_path, sys.executable, *launch.split())
    assert diagnosis.cause == "missing_file" and "shard-1.bin" in diagnosis.evidence
