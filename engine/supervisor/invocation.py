"""Works out the command, folder and environment of an attempt."""

from __future__ import annotations

import json
import os
import socket
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic
from gpudeck.common.strict_json import read_number
from gpudeck.engine.batch_scripts.files import interpreter
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import commands, venvs, wandb_sweeps
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.jobs.shell_environment import (
    ALLOCATION,
    HOOK_FOLDER,
    OWN_CHOICE,
    REAL_GPUS,
    ShellEnvironment,
)
from gpudeck.engine.jobs.substitution import fill, fill_all
from gpudeck.engine.jobs.trial_scores import judged_costs
from gpudeck.engine.model.draft import Dependency
from gpudeck.engine.model.run import Best, RunSummary
from gpudeck.engine.probes.nvml_driver import has_library
from gpudeck.engine.probes.processes import TOKEN_VARIABLE
from gpudeck.engine.readers.files.checkpoints import is_saved_over
from gpudeck.engine.shell.adapting import Adapter
from gpudeck.engine.shell.resuming import resumed
from gpudeck.engine.snapshots.frozen_code import FrozenCode
from gpudeck.engine.snapshots.old_trees import old_trees
from gpudeck.engine.snapshots.spare import SpareCopy
from gpudeck.engine.snapshots.start_up import install_start_up
from gpudeck.engine.supervisor.best_of_seeds import of_best_setting
from gpudeck.engine.supervisor.script_streams import Streams
from gpudeck.engine.supervisor.tracing import naming_code

PORTS = range(20000, 29000)  # below the ephemeral ports, and torchrun's default


class Invocation(NamedTuple):
    """An invocation holds all that is needed to start an attempt's process."""

    command: list[str]  # as the user would recognise it
    adapted: list[str]  # as it is run
    cwd: str
    environment: dict[str, str]
    submitter: ShellEnvironment
    frozen: FrozenCode | None
    script: str = ""  # the text of a batch script
    streams: Streams | None = None  # a batch script's own files
    backend: Mapping[str, Any] | None = None  # a backend's options, with references filled in


def prepare(
    deck: DeckFolder,
    record: Record,
    earlier: RunSummary | None,
    inherited: Mapping[str, str] | None = None,
) -> Invocation:
    """Work out how to start the latest attempt, and make the folders that it needs.

    `inherited` stands in for the submitter's environment.
    """
    spec, options = record.spec, record.spec.options
    assert spec.submitter and options.cwd
    folder = AttemptFolder.latest(deck, record)
    submitter = ShellEnvironment.load(deck, spec.submitter)
    references = {
        need.placeholder[2:-1]: _best_checkpoint(deck, need, spec.parents)
        for need in spec.needs
        if need.placeholder
    }
    variables = fill_all(options.variables(), references.get, unescape=False)
    port = str(_free_port(deck, record.id))
    environment = venvs.activated(inherited or submitter.environment, options.venv)
    environment.update(MASTER_PORT=port, PET_MASTER_PORT=port, PYTHONUNBUFFERED="1")
    environment.update(variables, PWD=options.cwd, **_own_variables(record, folder))

    if inherited is None and record.attempt.hides_gpus:
        # This lets a job that queues jobs do so as its own submitter would.
        environment[ALLOCATION] = environment["CUDA_VISIBLE_DEVICES"]
        if spec.visible is not None:
            environment[OWN_CHOICE] = ",".join(spec.visible)

    if paths := spec.experiment.wandb:
        os.makedirs(folder.scratch, 0o700, exist_ok=True)
        config = wandb_sweeps.write_config(folder.scratch, paths, spec.params, environment)
        references[wandb_sweeps.JSON_FILE] = config
    backend = None
    if spec.backend is not None:
        for name, path in references.items():
            folder.say(f"${{{name}}} is {path}")
        backend = fill_all(dict(spec.backend), references.get, unescape=False)
        command = commands.argv(spec._replace(backend=backend))
    else:
        command = [
            fill(word, references.get, shell=spec.shell, unescape=False) for word in spec.command
        ]
    if options.resume_args and earlier and earlier.checkpoint:
        command = resumed(command, spec.shell, options.resume_args, earlier.checkpoint)
    elif options.resume_args and earlier:
        folder.say("No checkpoint under the output is surely this job's own, so it starts afresh.")

    if not os.path.isdir(options.cwd):
        raise UserError(f"The job's folder, {options.cwd}, is gone.", cause="missing_file")
    if options.output and spec.backend is None:
        _make_output(options.output, submitter.umask)
    os.makedirs(folder.scratch, 0o700, exist_ok=True)
    frozen, hook, tracing = None, None, naming_code()
    if spec.snapshot:
        for attempt, tree in old_trees(deck, record).items():
            folder.say(f"Attempt {attempt} left files in {tree}. They stay there.")
        frozen = FrozenCode(*spec.snapshot, folder.scratch, SpareCopy.of(deck, record))
        frozen.install(environment, tracing)
    elif tracing:
        install_start_up(tracing, [hook := f"{folder.scratch}/{HOOK_FOLDER}"], environment)
    adapted, script = command, submitter.scripts[spec.script.path] if spec.script else ""
    if script:  # as Slurm does, we run a copy, and leave its exit status and its pipes alone
        write_atomic(copy := f"{folder.scratch}/slurm_script", os.fsencode(script), mode=0o700)
        adapted = [*interpreter(script), copy, *command[1:]]
    if spec.backend is None and (frozen or not script):
        adapter = Adapter(folder.scratch, environment, frozen, hook)
        adapted = adapter.command(adapted, options.cwd, spec.shell)
        for warning in adapter.warnings:
            folder.say(warning)
    return Invocation(
        command, adapted, options.cwd, environment, submitter, frozen, script, backend=backend
    )


def _own_variables(record: Record, folder: AttemptFolder) -> dict[str, str]:
    attempt, options = record.attempt, record.spec.options
    devices = attempt.devices or attempt.uuids
    visibility = {"CUDA_VISIBLE_DEVICES": ",".join(devices), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    # On a cluster's node whose driver fails, the job has GPUs that we could not list.
    is_real = not attempt.simulated and (attempt.uuids or (options.gpus and has_library()))
    return {
        **(visibility if attempt.hides_gpus else {}),
        **({REAL_GPUS: "1"} if is_real else {}),
        "GPUDECK_JOB_ID": str(record.id),
        "GPUDECK_ATTEMPT": str(attempt.number),
        "GPUDECK_GPUS": str(len(devices) or options.gpus or 0),
        "GPUDECK_OUTPUT": options.output or options.cwd or "",
        "GPUDECK_EVENTS": folder.file("events"),
        TOKEN_VARIABLE: attempt.token,
    }


def _make_output(path: str, umask: int) -> None:
    previous = os.umask(umask)
    try:
        os.makedirs(path, exist_ok=True)
    except FileExistsError:
        pass  # the output is a file
    except OSError as error:
        raise UserError(f"Cannot create the output folder {path}: {error.strerror}.") from None
    finally:
        os.umask(previous)


def _best_checkpoint(deck: DeckFolder, need: Dependency, awaited: Sequence[int]) -> str:
    """Return the best checkpoint of the best of these jobs, as their folders record it.

    Among the `awaited` are the jobs that score a search's trials, if other jobs do.
    """
    candidates, saved_over, runs = [], set(), {}
    for job in need.jobs:
        parent = JobFolder(deck, job).read()
        parent = parent and replay(deck, parent)
        result = parent and AttemptFolder.latest(deck, parent).result()
        if not (parent and result) or result.exit_code != 0 or result.stopped:
            continue
        if result.summary.diagnosis:  # it diverged
            continue
        runs[job] = parent
        best, path = best_saved(result.summary), parent.spec.options.output
        if best and best.checkpoint and os.path.exists(best.checkpoint):
            path = best.checkpoint
            if is_saved_over(result.summary):
                saved_over.add(job)
        value = read_number(best.value) if best else None
        if best is None or value is None or value != value:
            candidates.append((True, 0.0, job, path))
        else:
            candidates.append((False, -value if best.mode == "max" else value, job, path))
    if judged := judged_costs(deck, runs, awaited):
        candidates = [
            (False, judged[job], job, path) for *_, job, path in candidates if job in judged
        ]
    elif len(selects := {run.spec.options.select or "none" for run in runs.values()}) > 1:
        raise UserError(
            f"{need.placeholder} cannot be chosen, as its runs differ in their `select`: "
            f"{', '.join(sorted(selects))}. To rank them alike, submit their file again, "
            "or use `gpudeck edit --select` and retry this job."
        )
    if costs := {job: cost for unranked, cost, job, _ in candidates if not unranked}:
        kept = of_best_setting(deck, runs, costs)
        candidates = [each for each in candidates if each[2] in kept]
    unranked, _, job, path = min(candidates, default=(True, 0.0, 0, None))
    if path is None:
        raise UserError(f"{need.placeholder} has no result to point to.", cause="missing_file")
    if job in saved_over:
        raise UserError(
            f"{need.placeholder} would be {path}, but that was saved over after #{job} ended. "
            "Give each run a folder of its own, and run it again.",
            cause="missing_file",
        )
    if unranked and len(candidates) > 1:
        raise UserError(
            f"{need.placeholder} cannot be chosen, as none of its runs reported a metric to rank "
            f"them by. Give them an evaluation, or set `select`: {json.dumps('loss:min')}."
        )
    return path


def best_saved(summary: RunSummary) -> Best | None:
    """Return the best step or, if that has no checkpoint, the best that a train job did save."""
    best, saved = summary.best, (summary.result or {}).get("best")
    if best is None or best.checkpoint or not isinstance(saved, dict):
        return best
    value, checkpoint = read_number(saved.get("value")), saved.get("checkpoint")
    if saved.get("metric") != best.metric or value is None or not isinstance(checkpoint, str):
        return best
    return best._replace(value=value, checkpoint=checkpoint)


def _free_port(deck: DeckFolder, job: int) -> int:
    """Return a port that is free now.

    Each job starts its search from another port, since it may bind the port much later.
    """
    first = zlib.crc32(os.fsencode(deck.path)) + job * 7
    for offset in range(len(PORTS)):
        port = PORTS[(first + offset) % len(PORTS)]
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
        return port
    raise UserError("No port is free for MASTER_PORT.", cause="port_in_use")
