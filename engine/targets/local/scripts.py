"""Fits a batch script to this machine, and says which of its directives mean nothing here."""

from __future__ import annotations

import os

from gpudeck.common.errors import UserError
from gpudeck.common.memory import system_memory
from gpudeck.common.units import format_size
from gpudeck.engine.batch_scripts import request
from gpudeck.engine.batch_scripts.directives import GPU_FLAGS, MEMORY_FLAGS, Directives
from gpudeck.engine.batch_scripts.files import interpreter
from gpudeck.engine.batch_scripts.stored import chosen_options, directives_of
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.probes.limits import usable_cpus
from gpudeck.engine.targets.base import SubmitContext

_OBEYED = frozenset(
    """array chdir cpus-per-gpu cpus-per-task error export hold input job-name nodes ntasks
    ntasks-per-gpu ntasks-per-node open-mode output parsable quiet requeue signal time""".split()  # noqa: SIM905
).union(GPU_FLAGS, MEMORY_FLAGS)
_MOST_MEMORY = 0.9  # of the machine's: more is never free


def fit_script(spec: Spec, context: SubmitContext) -> Spec:
    """Return the spec with what its script can have of this machine."""
    script, chosen = spec.script, chosen_options(spec)
    assert script
    directives, name = directives_of(spec, context.submitter), spec.command[0]
    if directives.is_heterogeneous:
        raise UserError(f"{name} is a heterogeneous job, which only Slurm can run.", key="command")
    if not os.path.exists(os.path.join(script.folder, program := interpreter(directives.text)[0])):
        raise UserError(f"{name}:1: there is no {program} on this machine.", key="command")
    request.warning_signal(directives)
    asked = request.node_request(directives, chosen)
    if idle := _idle(directives, asked):
        context.warn(f"{name} runs here without Slurm, so these mean nothing: {', '.join(idle)}.")
    if not asked.gpus and "gpus" not in chosen and any(map(_may_bring_gpus, idle)):
        context.warn(f"{name} asks for no GPU, and gets none. Pass --gpus if it needs some.")

    derived = {k: v for k, v in script.derived.items() if k not in ("nodes", "partition")}
    cpus = asked.tasks * (asked.cpus_per_task or 1)
    if "cpus" not in chosen and (asked.cpus_per_task or asked.tasks > 1):
        derived["cpus"] = min(cpus, most := context.once("cpus here", usable_cpus))
        if cpus > most:
            context.warn(f"{name} asks for {cpus} CPUs, and gets the {most} of this machine.")
    total = context.once("memory here", system_memory).total
    if derived.get("memory", 0) > total * _MOST_MEMORY:
        sizes = f"{format_size(derived.pop('memory'))} of RAM, and there is {format_size(total)}"
        context.warn(f"{name} asks for {sizes}, so none is reserved for it.")
    options = JobOptions(**derived, **chosen)
    return spec._replace(options=options, script=script._replace(derived=derived))


def _idle(directives: Directives, asked: request.NodeRequest) -> list[str]:
    """List the directives, and the parts of them, that have no effect here."""
    last = {flag.name: flag for flag in directives.flags}
    idle = [str(flag) for name, flag in last.items() if name not in _OBEYED]
    if asked.nodes > 1:
        idle.append(f"--nodes={asked.nodes} (it gets one node's share)")
    if kind := request.gpu_kind(directives):
        idle.append(f"the GPU type {kind} (--gpu-type chooses here)")
    idle += [f"--gres={resource}" for resource in request.other_resources(directives)]
    if "export" in last and directives.get("export").upper().split(",")[0] != "ALL":
        idle.append(f"{last['export']} (it gets all of your variables too)")
    if "signal" in last and not asked.time:
        idle.append(f"{last['signal']} (it has no time limit)")
    return idle


def _may_bring_gpus(directive: str) -> bool:
    return directive.startswith(("--partition", "--constraint", "--exclusive", "--tres-per-task"))
