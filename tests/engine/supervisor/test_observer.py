from types import SimpleNamespace

import pytest

from gpudeck.common.secrets import Secrets
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.supervisor import stopwatch
from gpudeck.engine.supervisor.observer import Observer


@pytest.mark.parametrize(
    "line", ["step {step}/100 loss 1.0", " 1%|   | {step}/100 [{clock}<01:00, 1.00it/s]"]
)
def test_time_spent_paused_counts_towards_neither_the_eta_nor_the_time_run(
    tmp_path, monkeypatch, line
):
    now = 1000.0
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(monotonic=lambda: now))
    watch, folder = stopwatch.Stopwatch(), AttemptFolder(str(tmp_path))
    record = Record(1, Spec("run", JobOptions()), 0, 0, attempts=(AttemptRecord(1, "", "", now),))
    observer = Observer(record, folder, Settings(), None, Secrets(), since=0)
    for step in range(1, 21):
        if step == 10:
            watch.toggle()
            now += 600
            observer.observe([], [], now, watch)
            watch.toggle()
        now += 1
        clock = "{:02}:{:02}".format(*divmod(int(now - 1000), 60))
        with open(folder.log, "a") as log:
            print(line.format(step=step, clock=clock), file=log)
        observer.observe([], [], now, watch)
    assert (observer.status.summary.progress.eta, watch.elapsed) == (80, 20)
    assert observer.status.paused_for == 600
