"""Stands in for the commands that a script calls on a cluster, where it runs without Slurm.

They act on the script's own job alone, and never reach a cluster, where its id is another job's.
"""

from __future__ import annotations

import os
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from gpudeck.common.files import write_atomic
from gpudeck.engine.batch_scripts.flags import Grammar, last_values
from gpudeck.engine.batch_scripts.local_steps import signal_tasks
from gpudeck.engine.jobs.folder import NUDGE, AttemptFolder
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.interpreter import module_command

_COMMANDS = ("srun", "scontrol", "scancel")
_SCANCEL = Grammar("signal/s", "batch/b full/f quiet/Q verbose/v")
_NO_MODULES = '#!/bin/sh\necho "gpudeck: Skipped, as this machine has no modules: module $*" >&2\n'


def steps_folder(folder: AttemptFolder) -> str:
    return f"{folder.scratch}/steps"


def install(
    folder: AttemptFolder, script: str, text: str, environment: Mapping[str, str]
) -> dict[str, str]:
    """Write the commands for an attempt, and return the variables that lead to them."""
    first, last = f"{folder.scratch}/slurm", f"{folder.scratch}/fallbacks"
    for each in (first, last, steps_folder(folder)):
        os.makedirs(each, 0o700, exist_ok=True)
    for name in _COMMANDS:
        command = module_command(__name__, folder.path, script, name)
        command.insert(1, "-E")  # the script may have set PYTHONHOME or PYTHONPATH for its own
        write_atomic(f"{first}/{name}", f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', mode=0o700)
    write_atomic(f"{last}/module", _NO_MODULES, mode=0o700)

    # /etc/profile may replace the PATH: before the script if it is a login shell's, or within it.
    start = [f'PATH={shlex.quote(first)}:"$PATH":{shlex.quote(last)}']
    if theirs := environment.get("BASH_ENV"):
        start.append(f"BASH_ENV={shlex.quote(theirs)}; . {shlex.quote(theirs)}")
    else:
        start.append("unset BASH_ENV")
    if "/etc/profile" in text:
        start += [f'{name}() {{ {shlex.quote(first)}/{name} "$@"; }}' for name in _COMMANDS]
    write_atomic(f"{first}/.start", "\n".join([*start, ""]), mode=0o600)
    path = f"{first}:{environment.get('PATH', os.defpath)}:{last}"
    return {"PATH": path, "BASH_ENV": f"{first}/.start"}


def signal_job(folder: AttemptFolder, number: int, *, script: bool, tasks: bool) -> None:
    """Send a signal to the script itself, or to the tasks of its steps, or to both."""
    status = folder.status()
    if script and status and (first := processes.find_by_identity(status.process)):
        first.send(number)
    if tasks:
        signal_tasks(steps_folder(folder), number)


def main() -> NoReturn:
    folder, script, name, words = AttemptFolder(sys.argv[1]), *sys.argv[2:4], sys.argv[4:]
    try:
        if name == "srun":
            from gpudeck.engine.batch_scripts.local_srun import srun

            sys.exit(srun(steps_folder(folder), words, processes.pid_of(folder.claimant())))
        elif name == "scontrol":
            _scontrol(folder, script, [word for word in words if not word.startswith("-")])
        else:
            _scancel(folder, words)
    except (ValueError, OSError) as error:
        sys.exit(f"{name}: error: {error}")
    sys.exit(0)


def _scontrol(folder: AttemptFolder, script: str, words: Sequence[str]) -> None:
    action, subject, *_ = *(word.lower() for word in words), "", ""
    if action == "requeue":
        _require_own(words[1:])
        _ask(folder, "requeue")
    elif action == "show" and subject.startswith("host"):
        print(os.environ["SLURMD_NODENAME"])
    elif action == "show" and subject.startswith("job"):
        _require_own(words[2:] or [os.environ["SLURM_JOB_ID"]])
        print("JobId={SLURM_JOB_ID} JobName={SLURM_JOB_NAME}".format_map(os.environ))
        print(f"   JobState=RUNNING Restarts={os.environ.get('SLURM_RESTART_COUNT', 0)}")
        print(f"   Command={script}\n   WorkDir={os.environ['SLURM_SUBMIT_DIR']}")
    else:
        raise ValueError("without Slurm there is only `requeue`, `show hostnames` and `show job`")


def _scancel(folder: AttemptFolder, words: Sequence[str]) -> None:
    flags, jobs = _SCANCEL.read(words)
    options = last_values(flags)
    _require_own(jobs)
    name = options.get("signal", "KILL").upper().removeprefix("SIG")
    if name in ("KILL", "9"):
        _ask(folder, "cancel")
    else:
        number, full = int(getattr(signal, f"SIG{name}", name)), "full" in options
        batch = "batch" in options
        signal_job(folder, number, script=full or batch, tasks=full or not batch)


def _require_own(jobs: Sequence[str]) -> None:
    task = "_".join(os.environ.get(f"SLURM_ARRAY_{part}_ID", "") for part in ("JOB", "TASK"))
    if len(jobs) != 1 or jobs[0].rpartition("=")[2] not in (os.environ["SLURM_JOB_ID"], task):
        raise ValueError("without Slurm, a script can name only its own job")


def _ask(folder: AttemptFolder, request: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # we are part of the job that is to stop
    folder.request(request)
    if supervisor := processes.find_by_identity(folder.claimant()):
        supervisor.send(NUDGE)
