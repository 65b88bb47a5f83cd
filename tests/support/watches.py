"""Plays a run to its watches, a second at a time."""

from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.model.gpu import Gpu, GpuProcess
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Progress, RunSummary
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.supervisor.watches.steps import Activity, StepClock
from gpudeck.engine.supervisor.watches.table import watches_for
from gpudeck.engine.supervisor.watches.watch import Moment

GIB = 1 << 30


def process(pid=10, name="python", state="R", parent=1):
    return Process(pid, name, state, parent, 1, 0, 0)


def gpu(utilization, index=0, memory=GIB, **fields):
    """A GPU of job 1, which has a process there unless `memory` is 0."""
    on_it = (GpuProcess(10, memory, "me", job=1),) if memory else ()
    usual = {"memory_total": 24 * GIB, "memory_used": memory, "jobs": (1,), "processes": on_it}
    return Gpu(index, f"GPU-{index}", "Test", utilization=utilization, **{**usual, **fields})


class PlayedRun:
    def __init__(self, *command, total=100_000, **options):
        spec = Spec("run", JobOptions(**options), command)
        self._watches = watches_for(Record(1, spec, 0, 0), Settings())
        self._clock, self.total = StepClock(), total
        self.seconds, self.step = 0, 0.0
        self.ever = {}  # the first text of each kind of warning

    def play(self, seconds, pace=1.0, **state):
        """The warnings after this long at `pace` steps a second. A state may depend on the time."""
        for _ in range(seconds):
            self.seconds, self.step = self.seconds + 1, self.step + pace
            now = {k: v(self.seconds) if callable(v) else v for k, v in state.items()}
            loss, eta = now.pop("loss", 1.0), (self.total - self.step) / pace if pace else None
            progress = Progress(int(self.step), self.total, eta, now.pop("stage", "train"))
            summary = RunSummary(now.pop("progress", progress), {"loss": loss} if loss else {})
            warnings = self.look(summary, **now)
        return warnings

    def look(self, summary, activity=None, members=None, memory=GIB, gpus=(), **rest):
        members = members or [process()]
        self.steps = self._clock.advance(self.seconds, summary, members, activity or Activity())
        moment = Moment(self.seconds, summary, members, memory, gpus, steps=self.steps, **rest)
        warnings = dict(warning for watch in self._watches for warning in watch.look(moment))
        self.ever = {**warnings, **self.ever}
        return warnings
