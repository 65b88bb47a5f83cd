"""Fixtures for tests that use a real deck: a real store, daemon, supervisors and jobs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from gpudeck import Deck, UserError
from gpudeck.engine import wake
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.targets.slurm.target import SLURM_HINT

GPUDECK = [sys.executable, "-m", "gpudeck"]
UNTIL_GO = "while [ ! -e go ]; do sleep 0.05; done"  # a job that ends when the test says so
RIGS = Path(__file__).parents[1] / "rigs"


def wait_until(condition, timeout=60, interval=0.02):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {condition}"
        time.sleep(interval)
    return value


def in_state(deck, job, *states):
    """The job, once it is in one of these states."""
    return wait_until(lambda: (now := deck.job(job)).state in states and now)


def started(deck, job):
    """The job, once its first process exists."""
    return wait_until(lambda: (now := deck.job(job)).pid and now)


def reason_with(deck, job, words):
    return wait_until(lambda: words in (reason := deck.job(job).reason or "") and reason)


def log_of(deck, job):
    path = deck.job(job).log
    return Path(path).read_text(errors="replace") if path and os.path.exists(path) else ""


def logged(deck, job, words):
    return wait_until(lambda: words in (log := log_of(deck, job)) and log)


def write_settings(**settings):
    path = Path(os.environ["GPUDECK_CONFIG"])
    path.with_suffix(".new").write_text(json.dumps(settings))
    path.with_suffix(".new").replace(path)


def gpudeck(*arguments, code=0, **options):
    """Run the command line, and check its exit code and that it printed no traceback."""
    options = {"capture_output": True, "text": True, "timeout": 300, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run([*GPUDECK, *map(os.fspath, map(_word, arguments))], **options)
    if isinstance(done.stderr, str) and "SLURM_CONF" not in os.environ:
        done.stderr = without_slurm_hint(done.stderr)
    assert "Traceback" not in str(done.stderr), done.stderr
    assert code is None or done.returncode == code, (done.returncode, done.stdout, done.stderr)
    return done


def without_slurm_hint(stderr):
    """Jobs say this wherever the tests run on a cluster's login node."""
    return stderr.replace(f"gpudeck: {SLURM_HINT}\n", "")


def gpudeck_json(*arguments, **options):
    return json.loads(gpudeck(arguments[0], "--json", *arguments[1:], **options).stdout)


def _word(argument):
    return str(argument) if isinstance(argument, int) else argument


def shut_down(home):
    """End every job and daemon under a home."""
    folders = [DeckFolder(str(path.parent)) for path in Path(home).glob("*/jobs")]
    for folder in folders:
        with pytest.MonkeyPatch.context() as patch, suppress(UserError):
            patch.setenv("GPUDECK_HOST", folder.host)
            with Deck(home, warn=lambda message: None) as deck:
                for states in ("queued,held,blocked", "running,paused"):
                    if rows := deck.rows(state=states):
                        deck.cancel(rows)
                deck.wait_rows(timeout=60)
        wake.stop_daemon(folder)
    for folder in folders:
        visitors = {"", *(other.host for other in folders)} - {folder.host}
        for seen in (folder._replace(visitor=visitor) for visitor in visitors):
            wake.stop_daemon(seen)
            shutil.rmtree(seen.runtime(), ignore_errors=True)


@pytest.fixture
def deck(own_environment, tmp_path, monkeypatch):
    """A deck of this test's own, with `tmp_path` as the working folder."""
    monkeypatch.chdir(tmp_path)
    home = os.environ["GPUDECK_HOME"]
    with Deck() as deck:
        yield deck
    shut_down(home)
    log = Path(deck.folder.daemon_log)
    assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def gpus(deck, monkeypatch):
    """`gpus("2x24GiB")` gives the deck simulated GPUs."""
    return lambda description: monkeypatch.setenv("GPUDECK_SIMULATE", description)


def build_nvml(folder):
    """With this folder in LD_LIBRARY_PATH, pynvml loads the stand-in driver."""
    flags = ["-shared", "-fPIC", "-O2", "-pthread", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(["gcc", *flags, RIGS / "fake_nvml.c"], check=True)
    return folder


@pytest.fixture(scope="session")
def fake_nvml_library(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("gcc is needed to build the stand-in NVML")
    return build_nvml(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def nvml(fake_nvml_library, tmp_path_factory, monkeypatch):
    """`nvml("gpu util=97", "proc pid=1 mem=400")` sets what the real pynvml will find."""
    scenario = tmp_path_factory.mktemp("driver") / "gpus.txt"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(fake_nvml_library))
    monkeypatch.setenv("FAKE_NVML_FILE", str(scenario))

    def describe(*lines):
        scenario.with_suffix(".new").write_text("\n".join(lines) + "\n")
        scenario.with_suffix(".new").replace(scenario)

    return describe


@pytest.fixture
def by_hand(tmp_path):
    """`by_hand("sleep 9 > log")` starts a shell command as a prompt would, outside any deck."""
    groups = []

    def start(command, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, **options}
        words = ["bash", "-c", command] if isinstance(command, str) else command
        groups.append(subprocess.Popen(words, cwd=tmp_path, start_new_session=True, **options))
        return groups[-1]

    yield start
    for process in groups:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
