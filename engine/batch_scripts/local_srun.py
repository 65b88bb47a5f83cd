"""Stands in for `srun` in a script that runs without Slurm: it starts a step's tasks here."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from gpudeck.engine.batch_scripts.file_names import file_name, open_output
from gpudeck.engine.batch_scripts.flags import SRUN, last_values
from gpudeck.engine.batch_scripts.local_steps import Step
from gpudeck.engine.batch_scripts.local_variables import exported
from gpudeck.engine.batch_scripts.request import gpu_count

_IMPOSSIBLE = ("multi-prog", "container", "container-image", "het-group")
_AWAITED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_LINES = threading.Lock()


def srun(steps_folder: str, words: Sequence[str], supervisor: int | None) -> int:
    """Run a step, and return the highest exit status of its tasks."""
    flags, command = SRUN.read(words)
    options = last_values(flags)
    if name := next((name for name in _IMPOSSIBLE if name in options), None):
        raise ValueError(f"--{name} needs Slurm")
    if not command:
        raise ValueError("no command was given")
    count = _task_count(options)
    per_task = gpu_count("gpus", options.get("gpus-per-task", _variable("GPUS_PER_TASK")))
    asked = [gpu_count(name, options.get(name, "")) for name in ("gres", "gpus", "gpus-per-node")]
    with Step(steps_folder, max(*asked, per_task * count), shares="overlap" in options) as step:
        tasks, labellers = [], list[threading.Thread]()
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        for rank in range(count):
            own = step.gpus[rank * per_task : (rank + 1) * per_task] if per_task else step.gpus
            variables = {**_task_variables(options, step, count, rank), **_devices(own)}
            tasks.append(_start(command, options, variables, labellers))
        step.announce(task.pid for task in tasks)
        for labeller in labellers:
            labeller.start()
        kills = options.get("kill-on-bad-exit", _variable("KILL_BAD_EXIT") or "0") != "0"
        status = _wait(tasks, supervisor, kills=kills)
        for labeller in labellers:
            labeller.join()
        return status


def _variable(name: str) -> str:
    return os.environ.get(f"SLURM_{name}", "")


def _task_count(options: Mapping[str, str]) -> int:
    """Count the step's tasks. Here one node stands for all that the script asks for."""
    value = options.get("ntasks-per-node") or options.get("ntasks") or _variable("NTASKS") or "1"
    if not value.isdecimal() or not int(value):
        raise ValueError(f"'{value}' is no number of tasks")
    return int(value)


def _devices(gpus: Sequence[str]) -> dict[str, str]:
    names = ("CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS")
    return dict.fromkeys(names, ",".join(gpus)) if gpus else {}


def _task_variables(
    options: Mapping[str, str], step: Step, count: int, rank: int
) -> dict[str, str]:
    counts = ("NTASKS", "NPROCS", "TASKS_PER_NODE", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE")
    values = {
        **dict.fromkeys(counts, count),
        **dict.fromkeys(("PROCID", "LOCALID"), rank),
        **dict.fromkeys(("STEP_ID", "STEPID"), step.number),
        "GTIDS": ",".join(map(str, range(count))),
        "STEP_NUM_NODES": 1,
        "STEP_NODELIST": _variable("JOB_NODELIST"),
        "LAUNCH_NODE_IPADDR": "127.0.0.1",
        **({"CPUS_PER_TASK": options["cpus-per-task"]} if "cpus-per-task" in options else {}),
    }
    own = {f"SLURM_{name}": str(value) for name, value in values.items()}
    return {**os.environ, **exported(options.get("export", "")), **own}


def _start(
    command: Sequence[str],
    options: Mapping[str, str],
    variables: Mapping[str, str],
    labellers: list[threading.Thread],
) -> subprocess.Popen[bytes]:
    rank, folder = variables["SLURM_PROCID"], options.get("chdir", ".")
    os.umask(umask := os.umask(0))

    def opened(pattern: str) -> int:
        path = os.path.join(folder, file_name(pattern, variables))
        first = file_name(pattern, {**variables, "SLURM_PROCID": "0"})
        shared = rank != "0" and path == os.path.join(folder, first)
        return open_output(path, append=shared or options.get("open-mode") == "append", umask=umask)

    out = opened(options["output"]) if "output" in options else 1
    error = opened(options["error"]) if "error" in options else out if out != 1 else 2
    outputs = [subprocess.PIPE] * 2 if "label" in options else [out, error]
    # As on Slurm, a program in the working folder is found without `./`.
    environment = {**variables, "PATH": f"{variables.get('PATH', os.defpath)}:."}
    is_local = "/" not in command[0] and os.path.isfile(os.path.join(folder, command[0]))
    task = subprocess.Popen(
        command,
        stdin=None if rank == "0" else subprocess.DEVNULL,
        stdout=outputs[0],
        stderr=outputs[1],
        cwd=folder,
        env=environment if is_local else variables,
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED),
    )
    for source, sink in ((task.stdout, out), (task.stderr, error)):
        if source:
            labellers.append(threading.Thread(target=_label, args=(source, sink, rank)))
    return task


def _label(source: IO[bytes], sink: int, rank: str) -> None:
    for line in source:
        with _LINES, suppress(OSError):
            os.write(sink, f"{rank}: ".encode() + line)


def _wait(tasks: Sequence[subprocess.Popen[bytes]], supervisor: int | None, *, kills: bool) -> int:
    """Wait for the tasks, and pass on signals: not the supervisor's, as it sends each its own."""
    running, statuses = list(tasks), list[int]()
    while running:
        arrived = signal.sigwaitinfo(_AWAITED)
        if arrived.si_signo != signal.SIGCHLD and arrived.si_pid != supervisor:
            for task in running:
                task.send_signal(arrived.si_signo)
        for task in [task for task in running if task.poll() is not None]:
            running.remove(task)
            if not (code := task.returncode):
                continue
            how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
            print(f"srun: error: task {tasks.index(task)}: {how}", file=sys.stderr, flush=True)
            statuses.append(code if code > 0 else 128 - code)
            for other in running if kills and len(statuses) == 1 else ():
                os.kill(other.pid, signal.SIGTERM)
    return statuses[0] if kills and statuses else max(statuses, default=0)
