"""Runs shell text with our checks in it, without a deck."""

import os
import subprocess
import tempfile

from gpudeck.engine.shell import background, pipelines
from gpudeck.engine.shell.adapting import Adapter

CRASH = "sh -c 'echo step; exit 3'"


def outcome(command, folder):
    """Return the job's exit code and output, as its supervisor would find them."""
    with tempfile.TemporaryDirectory(prefix="it's scratch", ignore_cleanup_errors=True) as scratch:
        adapted = Adapter(scratch, os.environ, None).command(command, str(folder), False)
        done = _run(adapted, folder)
        hidden = pipelines.failure(scratch) or background.failure(scratch)
    return done.returncode or hidden or 0, done.stdout + done.stderr


def assert_as_in_the_shell(command, folder):
    plain = _run(command, folder)
    assert outcome(command, folder) == (plain.returncode, plain.stdout + plain.stderr)


def _run(command, folder):
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=60, start_new_session=True
    )
