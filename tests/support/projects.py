"""A git project to queue jobs in."""

import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.support.decks import log_of


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def write_files(files):
    """Write each text under its path. One that starts with `#!` is executable."""
    for name, text in files.items():
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(0o755 if path.read_text().startswith("#!") else 0o644)


def commit(files):
    write_files(files)
    git("add", ".")
    git("commit", "-qm", "Work")


@pytest.fixture
def project(deck, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    git("init", "-q")
    git("remote", "add", "origin", "https://me:secret@example.invalid/repo.git")
    commit({".gitignore": "data/\nvenv/\n", "main.py": "print('queued')"})
    return Path.cwd()


def finish(deck):
    """Release the held jobs, and return all jobs once they are done."""
    deck.release(deck.jobs(state="held"))
    jobs = deck.wait(timeout=120)
    assert {job.state for job in jobs} == {"done"}, [log_of(deck, job) for job in jobs]
    return jobs


def printed(deck, job):
    """Return the lines of a job's log, without ours."""
    return [line for line in log_of(deck, job).splitlines() if not line.startswith("gpudeck: ")]
