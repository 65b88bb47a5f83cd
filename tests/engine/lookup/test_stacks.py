"""`gpudeck stack` on real processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gpudeck.engine.probes.py_spy import yama_scope
from tests.support.decks import GPUDECK, gpudeck, gpudeck_json, in_state, logged, wait_until
from tests.support.hangs import line_of, script

RANKS = """\
import os, subprocess, sys, threading, time

def wait():
    time.sleep(600)  # with the rest

def stray():
    time.sleep(600)  # astray

if "RANK" not in os.environ:
    for rank in "0123":
        child = subprocess.Popen([sys.executable, __file__], env={**os.environ, "RANK": rank})
    child.wait()
threading.Thread(target=time.sleep, args=(600,)).start()
stray() if os.environ["RANK"] == "2" else wait()
"""
WAITING = "import time\nprint('ready', flush=True); time.sleep(600)\n"
PROTECTED = f"import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n{WAITING}"  # not dumpable


def test_the_odd_rank_comes_first_and_the_job_goes_on(deck):
    job = deck.run(script(RANKS))
    in_state(deck, job, "running")

    def functions():
        done = gpudeck("stack", job.id, "--json", code=None)
        stacks = json.loads(done.stdout or "[]")
        return {s["rank"]: s["frames"][0]["function"] for s in stacks if s["frames"]}

    wait_until(lambda: {0: "wait", 1: "wait", 2: "stray", 3: "wait"}.items() < functions().items())
    odd, rest, launcher = gpudeck("stack", job.id).stdout.split("\n\n")
    assert odd.startswith("rank 2 (pid ")
    assert f"other ranks\n> {Path.cwd()}/train.py:{line_of(RANKS, 'astray')} in stray\n" in odd
    assert rest.startswith("ranks 0, 1, 3 (pids ")
    assert launcher.startswith("the launcher (pid ")
    assert "\n  subprocess.py:" in launcher
    deck.pause(job)
    assert len(gpudeck_json("stack", job.id)) == 5
    assert deck.job(job).state == "paused"


MAKING = """\
import time

class Model:
    def __init__(self, last):
        if last:
            print("ready", flush=True); time.sleep(600)

for n in range(100):
    Model(n == 99)
"""


def test_a_stack_is_the_same_once_python_has_sped_up_a_call(deck, python):
    job = deck.run([python, script(MAKING)[1]])
    logged(deck, job, "ready")
    (stack,) = gpudeck_json("stack", job.id)
    assert [frame["function"] for frame in stack["frames"]] == ["__init__", "<module>"]


def test_a_job_with_no_stacks_says_why(deck):
    held, plain = deck.run("true", hold=True), deck.run("echo ready; sleep 600")
    logged(deck, plain, "ready")
    assert "is held. Only a job that runs" in gpudeck("stack", held.id, code=2).stderr
    assert "has no Python process" in gpudeck("stack", plain.id, code=2).stderr
    assert "has no attempt 3" in gpudeck("stack", plain.id, "--attempt", 3, code=2).stderr


@pytest.fixture
def as_a_user(monkeypatch):
    """Runs the command line without root. It may still read files, as Python may be root's own."""
    prefix = []
    if os.getuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("setpriv is needed to give up root")
        reading = "-all,+dac_read_search"
        prefix = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        prefix += [f"--inh-caps={reading}", f"--ambient-caps={reading}"]
        prefix += ["--securebits=+no_setuid_fixup"]  # so that access(2) agrees with open(2)

    def run(*arguments):
        return subprocess.run([*prefix, *GPUDECK, *arguments], capture_output=True, text=True)

    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        monkeypatch.chdir(home)
        monkeypatch.setenv("HOME", home)
        monkeypatch.setenv("GPUDECK_HOME", f"{home}/state")
        yield run
        run("cancel", "--state", "queued,running")
        run("wait")
        run("daemon", "stop")
        monkeypatch.undo()


def test_a_user_who_is_not_root_reads_stacks_or_is_told_that_it_is_forbidden(as_a_user):
    for job, text in (("1", WAITING), ("2", PROTECTED)):
        done = as_a_user("run", "--", sys.executable, "-c", text)
        assert done.returncode == 0, done.stderr
        wait_until(lambda job=job: "ready" in as_a_user("logs", job).stdout)
    [stack] = json.loads(as_a_user("stack", "1", "--json").stdout)
    assert stack["frames"] == [{"file": "<string>", "line": 2, "function": "<module>"}]
    assert os.stat(f"/proc/{stack['pid']}").st_uid != 0
    refused = as_a_user("stack", "2")
    assert (refused.returncode, "Tracing is forbidden" in refused.stderr) == (2, True)
    assert [job["state"] for job in json.loads(as_a_user("ls", "--json").stdout)] == ["running"] * 2


def test_work_that_was_started_by_hand_is_read_directly(deck, nvml, by_hand):
    root = by_hand(script(WAITING))
    nvml("gpu", f"proc pid={root.pid} mem=4000")
    job = f"pid:{root.pid}"
    if yama_scope() > (2 if os.getuid() == 0 else 0):
        assert "Tracing is forbidden" in gpudeck("stack", job, code=2).stderr
    else:
        wait_until(lambda: "train.py:2 in <module>" in gpudeck("stack", job, code=None).stdout)
    assert root.poll() is None
