"""Does for a batch script on this machine what Slurm would do for it on a node."""

from __future__ import annotations

import os
import re

from gpudeck.engine.batch_scripts import stand_ins
from gpudeck.engine.batch_scripts.arrays import array_variables
from gpudeck.engine.batch_scripts.directives import Directives
from gpudeck.engine.batch_scripts.file_names import file_name, open_output, output_patterns
from gpudeck.engine.batch_scripts.local_variables import exported, job_variables
from gpudeck.engine.batch_scripts.request import WarningSignal, node_request, warning_signal
from gpudeck.engine.batch_scripts.stored import chosen_options, directives_of
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.supervisor.invocation import Invocation
from gpudeck.engine.supervisor.script_streams import Streams
from gpudeck.engine.supervisor.site import Site


class ScriptSite(Site):
    """The `Site` of a batch script in the local queue."""

    def __init__(self, deck: DeckFolder, record: Record) -> None:
        super().__init__(deck, record)
        self._folder = AttemptFolder.latest(deck, record)
        self._warning: WarningSignal | None = None  # until it is sent

    def invocation(self, earlier: RunSummary | None) -> Invocation:
        found, spec = super().invocation(earlier), self.record.spec
        assert spec.script
        directives = directives_of(spec, found.submitter)
        self._warning = warning_signal(directives)
        # Those of an allocation that the submitter was in would describe another job.
        kept = {k: v for k, v in found.environment.items() if not re.match("SLURM(?!_CONF)", k)}
        variables = {
            **kept,
            **exported(directives.get("export")),
            **self._variables(directives, ",".join(self.record.attempt.devices)),
            **spec.options.variables(),
            **{name: value for name, value in kept.items() if name == "CUDA_VISIBLE_DEVICES"},
            "GPUDECK_HOST": self.deck.host,  # which the job's id would otherwise change
        }
        variables |= stand_ins.install(self._folder, spec.script.path, found.script, variables)
        found = found._replace(environment=variables)
        return found._replace(streams=self._streams(directives, found))

    def reason_to_stop(self, seconds_run: float) -> str | None:
        warning, limit = self._warning, self.record.spec.options.time
        # A script with less time than the warning's lead must first get to set its trap.
        if warning and limit and seconds_run >= max(limit - warning.ahead, min(limit / 2, 5)):
            self._warning, script = None, warning.to_script
            stand_ins.signal_job(self._folder, warning.number, script=script, tasks=not script)
        return "preempt" if "requeue" in self._folder.requests() else None

    def final_result(self, result: Status) -> Status:
        """Obey what the script asked for, even if it ended before we could stop it."""
        requests = self._folder.requests()
        if "cancel" in requests:
            return result._replace(stopped="cancel")
        if "requeue" in requests and result.stopped != "prune":
            return result.with_diagnosis(None)._replace(stopped="preempt", note="requeued itself")
        return result

    def _variables(self, directives: Directives, devices: str) -> dict[str, str]:
        record, script = self.record, self.record.spec.script
        assert script
        request = node_request(directives, chosen_options(record.spec))
        variables = job_variables(record.id, directives, request, devices)
        variables["SLURM_SUBMIT_DIR"] = script.folder
        variables["SLURM_JOB_NAME"] = script.job_name or directives.job_name
        if restarts := len(record.attempts) - 1:
            variables["SLURM_RESTART_COUNT"] = str(restarts)
        if task := script.task:
            variables.update(array_variables(task))
            variables["SLURM_ARRAY_JOB_ID"] = str(task.first_job or record.id)
        return variables

    def _streams(self, directives: Directives, found: Invocation) -> Streams:
        def path(pattern: str) -> str:
            return os.path.join(found.cwd, file_name(pattern, found.environment))

        append, umask = directives.get("open-mode").lower().startswith("a"), found.submitter.umask
        source = os.open(path(directives.get("input") or os.devnull), os.O_RDONLY)
        names = map(path, output_patterns(directives))
        return Streams(source, *(open_output(name, append=append, umask=umask) for name in names))
