"""A job that is stopped can save, whatever its trainer's pipes lead to."""

import gzip
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from gpudeck.engine.probes.processes import read_process
from tests.support.decks import reason_with, started, wait_until, write_settings
from tests.support.projects import write_files

PYTHON = sys.executable
TRAIN = f"{PYTHON} train.py"
FILES = {
    "train.py": """
        import signal, sys, time
        def save(*_):
            time.sleep(0.5)
            print("." * 300_000)
            print("saving")
            open("saved", "w").close()
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        time.sleep(0.5)
        open("ready", "w").close()
        for line in sys.stdin if "--read" in sys.argv else ():
            pass
        time.sleep(0 if "--read" in sys.argv else 600)
    """,
    "copy_lines.py": """
        import signal, sys
        if "--handle" in sys.argv:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        sys.stdout.writelines(sys.stdin)
    """,
    "launch.py": """
        import subprocess, sys
        subprocess.run([sys.executable, "train.py"], capture_output=True)
    """,
}


def stop_once_ready(deck, line):
    """Return the seconds that the job took to end."""
    write_settings(grace=40)
    write_files(FILES)
    job = deck.run(["bash", "-c", line])
    wait_until(Path("ready").exists)
    start = time.monotonic()
    deck.cancel(job)
    deck.wait(job)
    return time.monotonic() - start


@pytest.mark.parametrize(
    "line",
    [
        f'{TRAIN} | while read l; do echo "$(date +%T) $l"; done >log',
        f"{TRAIN} 2>&1 | gzip >log.gz",
        f"{TRAIN} | perl -pe 's/a/a/' | cat >log",
        f"{TRAIN} | {PYTHON} copy_lines.py >log",
        f"exec > >(sort >log); {TRAIN}",
        f"yes | {TRAIN} --read | gzip >log.gz",
        f"(trap '' TERM; until [ -e saved ]; do echo; sleep 0.1; done) | {TRAIN} --read | cat >log",
        f"yes | while read l; do {TRAIN}; done | cat >log",
    ],
)
def test_the_trainer_saves_and_its_reader_gets_the_last_line(deck, line):
    assert stop_once_ready(deck, line) < 20
    log = gzip.decompress(Path("log.gz").read_bytes()) if "gz" in line else Path("log").read_bytes()
    assert Path("saved").exists() and log.count(b"saving\n") == 1


@pytest.mark.parametrize(
    "line",
    [f"{TRAIN} | {PYTHON} copy_lines.py --handle", f"{PYTHON} launch.py", f"out=$({TRAIN})"],
)
def test_the_trainer_saves_though_its_reader_has_gone(deck, line):
    assert stop_once_ready(deck, line) < 20 and Path("saved").exists()


def test_the_daemon_stops_a_job_in_the_same_way_once_its_supervisor_has_died(deck):
    write_files(FILES)
    job = started(deck, deck.run(["bash", "-c", f"{TRAIN} | gzip >log.gz"]))
    wait_until(Path("ready").exists)
    os.kill(read_process(job.pid).parent, signal.SIGKILL)
    reason_with(deck, job, "supervisor died")
    deck.cancel(job)
    deck.wait(job)
    assert gzip.decompress(Path("log.gz").read_bytes()).endswith(b"saving\n")


def test_a_reader_that_outlasts_its_input_is_asked_to_end_too(deck):
    assert stop_once_ready(deck, f"{TRAIN} | (cat >/dev/null; sleep 600)") < 20
