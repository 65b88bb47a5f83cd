"""Under Yama's ptrace_scope=1, each Python of a job names its supervisor as its tracer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpudeck.engine.jobs.record import AttemptRecord
from gpudeck.engine.probes import py_spy
from gpudeck.engine.supervisor.invocation import prepare
from gpudeck.engine.supervisor.tracing import naming_code
from tests.support.decks import RIGS

FAMILY = """\
import os, subprocess, sys
print(os.getpid(), getattr(sys, "customised", False), flush=True)
if len(sys.argv) == 1:
    subprocess.run([sys.executable, __file__, "child"])
    if os.fork() == 0:
        print(os.getpid(), sys.customised)
    else:
        os.wait()
"""


@pytest.fixture
def scope(tmp_path, monkeypatch):
    monkeypatch.setattr(py_spy, "YAMA_SCOPE", str(tmp_path / "ptrace_scope"))
    return lambda value: (tmp_path / "ptrace_scope").write_text(f"{value}\n")


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc builds the stand-in for Yama")
@pytest.mark.parametrize("snapshot", [False, True])
def test_children_and_forks_name_it_too_and_the_users_sitecustomize_runs(deck, scope, snapshot):
    scope(1)
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", "y.so", RIGS / "note_ptracer.c"], check=True)
    Path("family.py").write_text(FAMILY)
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("import sys; sys.customised = True")
    subprocess.run("git init -q && git add *.py own", shell=True, check=True)
    command = f"export PYTHONPATH=own; {sys.executable} family.py"
    job = deck.run(command, hold=True, snapshot=snapshot)
    record = deck._listing.find.one(job).record
    record = record._replace(attempts=(AttemptRecord(1, "token", "", 0),))

    invocation = prepare(deck.folder, record, None)  # this process stands for the supervisor
    variables = {**invocation.environment, "LD_PRELOAD": "./y.so", "PTRACERS": "noted"}
    lines = subprocess.check_output(invocation.adapted, env=variables, text=True).splitlines()
    assert [line.split()[1] for line in lines] == ["True"] * 3
    noted = Path("noted").read_text().splitlines()
    assert {f"{line.split()[0]} {os.getpid()}" for line in lines} <= set(noted)


@pytest.mark.parametrize("value", [0, 2, 3])
def test_at_any_other_scope_a_job_is_left_as_it_is(scope, value):
    scope(value)
    assert naming_code() == ""
