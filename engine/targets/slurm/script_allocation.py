"""Runs a user's batch script in its allocation, as Slurm would have run it."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress

from gpudeck.common.files import write_atomic
from gpudeck.engine.batch_scripts.arrays import array_variables
from gpudeck.engine.jobs.commands import which
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.shell_environment import OWN_VARIABLES
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.supervisor.invocation import Invocation, prepare
from gpudeck.engine.supervisor.script_streams import Streams
from gpudeck.engine.targets.slurm.allocation import Allocation
from gpudeck.engine.targets.slurm.script import notices
from gpudeck.engine.targets.slurm.user_script import ERROR, OUTPUT

_OWN_PATH = """#!/bin/sh
case " $* " in *" show job"*" $SLURM_JOB_ID "*) ;; *) exec {scontrol} "$@" ;; esac
said=$({scontrol} "$@") || exit
case $said in *"Command=(null)"*)
    said=${{said%%"Command=(null)"*}}Command={path}${{said#*"Command=(null)"}}
esac
printf '%s\\n\\n' "$said"
"""


class ScriptAllocation(Allocation):
    """The `Site` of a batch script on a compute node. The script starts its own steps."""

    def invocation(self, earlier: RunSummary | None) -> Invocation:
        spec = self.record.spec
        assert spec.script
        inherited = {k: v for k, v in os.environ.items() if k not in OWN_VARIABLES}
        found = prepare(self.deck, self.record, earlier, inherited)
        variables = found.environment
        variables["GPUDECK_GPUS"] = str(spec.options.gpus)
        for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
            variables.pop(name, None)
            variables.update({name: inherited[name]} if name in inherited else {})
        if spec.script.task:
            variables.update(array_variables(spec.script.task))
        scontrol = which("scontrol", found.cwd, variables)
        if scontrol and "scontrol" in found.script and "Command" in found.script:
            variables["PATH"] = f"{self._tell_own_path(scontrol)}:{variables['PATH']}"
        with suppress(OSError):
            path, size = os.readlink(f"/proc/self/fd/{ERROR}"), os.fstat(ERROR).st_size
            self._folder.write("error_file", [path, inherited["SLURM_JOB_ID"], size])
        return found._replace(streams=Streams(0, OUTPUT, ERROR))

    def final_result(self, result: Status) -> Status:
        """Copy Slurm's word on how it ended the job, which it writes to the script's error file."""
        for notice in notices(self._folder)[-1:] if result.stopped else ():
            self._folder.say(notice)
            print(notice, flush=True)  # to the batch output, as a requeue may empty that file
        return super().final_result(result)

    def _tell_own_path(self, scontrol: str) -> str:
        """Return a folder whose `scontrol show job` gives the script's path, as scripts expect.

        Slurm knows none, since sbatch read its lines from us.
        """
        spec = self.record.spec
        assert spec.script
        os.makedirs(folder := f"{self._folder.scratch}/slurm", 0o700, exist_ok=True)
        paths = {"scontrol": scontrol, "path": " ".join([spec.script.path, *spec.command[1:]])}
        text = _OWN_PATH.format_map({name: shlex.quote(path) for name, path in paths.items()})
        write_atomic(f"{folder}/scontrol", text, mode=0o700)
        return folder
