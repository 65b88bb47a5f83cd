import sys

import pytest

from tests.support.decks import log_of
from tests.support.projects import commit, finish, printed, write_files

PYTHON = sys.executable


def run_after_an_edit(deck, shell, line):
    commit({"env.sh": "export PYTHONPATH=src", "src/lib.py": "", "x.py": "print('queued')"})
    deck.run([shell, "-c", line], snapshot=True, hold=True)
    write_files({"x.py": "print('edited')"})
    return finish(deck)[0]


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_the_hook_outlasts_whatever_sets_the_path(deck, project, shell):
    lines = [
        f". ./env.sh; {PYTHON} x.py",
        f'export "PYTHONPATH=src"; {PYTHON} x.py | cat',
        f'env "PYTHONPATH=src" {PYTHON} x.py',
        f"PYTHONPATH=src {PYTHON} x.py",
        f"unset PYTHONPATH; A=1 nohup {PYTHON} x.py",
        f"PYTHONPATH=src; ls $PYTHONPATH; exec {PYTHON} x.py",
    ]
    job = run_after_an_edit(deck, shell, "\n".join(lines))
    assert printed(deck, job) == [*["queued"] * 5, "lib.py", "queued"]


@pytest.mark.parametrize("line", [f"{PYTHON} < x.py", f"cat x.py | {PYTHON} -u -"])
def test_source_that_python_reads_as_input_is_said_to_be_live(deck, project, line):
    log = log_of(deck, run_after_an_edit(deck, "bash", line))
    assert "so its code is live" in log and "run as it was" not in log


@pytest.mark.parametrize("before", ["timeout 60", "nice -n 1", "echo start >/dev/null &&"])
def test_the_script_is_frozen_behind_a_wrapper_or_a_message(deck, project, before):
    commit({"run.sh": "echo queued"})
    deck.run(["bash", "-c", f"{before} bash run.sh"], snapshot=True, hold=True)
    write_files({"run.sh": "echo edited"})
    assert printed(deck, finish(deck)[0]) == ["queued"]
