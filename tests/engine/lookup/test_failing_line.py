"""The line of the user's own code at which real jobs failed."""

import os
import sys
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.engine.model.run import Diagnosis
from gpudeck.engine.readers.failures.tracebacks import blamed_places
from tests.support.projects import commit, project, write_files  # noqa: F401

SURVIVED = "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\n"
FILES = {
    "main.py": "import my_data\n\nmy_data.load()\n",
    "my_data.py": "import json\n\ndef load():\n    json.loads('{')\n",
    "typo.py": "x = 1\ndef f(:\n",
    "imports.py": "import typo\n",
    "missing.sh": "#!/bin/bash\nset -e\ntrue | cat\n\nno-such-program\n",
    "unbound.sh": "set -u\necho $NOT_SET_ANYWHERE\n",
    "job.sbatch": "#!/bin/bash\n#SBATCH --time=5\ntrue | cat\nno-such-program\n",
    "quits.py": SURVIVED + "for n in range(9): print('step', n, 'loss', 1.5)\nexit(3)\n",
}


@pytest.mark.parametrize("snapshot", [False, True])
def test_the_line_is_in_the_users_real_file(deck, project, snapshot):  # noqa: F811
    commit(FILES)
    expected = {
        (sys.executable, "main.py"): ("my_data.py", 4),
        (sys.executable, "typo.py"): ("typo.py", 2),
        (sys.executable, "imports.py"): ("typo.py", 2),
        ("bash", "missing.sh"): ("missing.sh", 5),
        ("sh", "unbound.sh"): ("unbound.sh", 2),
    }
    jobs = [deck.run(list(command), snapshot=snapshot) for command in expected]
    jobs += deck.submit("job.sbatch", target="local")
    deck.wait()
    places = [*expected.values(), ("job.sbatch", 4)]
    assert [deck.failing_line(job) for job in jobs] == [(os.path.realpath(f), n) for f, n in places]
    write_files({"my_data.py": "# one\n# two\n" + FILES["my_data.py"]})
    assert deck.failing_line(1).line == 6


def test_it_says_why_there_is_no_line(deck):
    Path("quits.py").write_text(FILES["quits.py"])
    deck.run([sys.executable, "-u", "quits.py"])
    deck.run("true; no-such-program-$$")
    deck.run(["true"])
    deck.wait()
    for job, why in enumerate(("no line of code", "no line of a file of yours", "is done"), 1):
        with pytest.raises(UserError, match=why):
            deck.failing_line(job)


RANKS = """\
[rank1]: Traceback (most recent call last):
[rank0]: Traceback (most recent call last):
[rank1]:   File "/p/train.py", line 9, in <module>
[rank0]:   File "/p/train.py", line 30, in <module>
[rank1]: ValueError: Caught ValueError in DataLoader worker process 0.
[rank1]: Original Traceback (most recent call last):
[rank0]: RuntimeError: NCCL error
[rank1]:   File "/p/data.py", line 4, in __getitem__
[rank1]: ValueError: bad row
"""
CHAINED = """\
Traceback (most recent call last):
  File "/p/reward.py", line 7, in score
KeyError: 'a'

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/v/site-packages/x.py", line 1, in run
ValueError: failed
"""
CRASH = """\
Fatal Python error: Segmentation fault

Current thread 0x00007f (most recent call first):
  File "/p/ops.py", line 3 in fused
  File "/p/train.py", line 8 in <module>
"""
RICH = "╭─ Traceback (most recent call last) ─╮\n│ /p/cli.py:12 in main    │\n╰─╯\nValueError: x\n"


@pytest.mark.parametrize(
    ("log", "cause", "lines"),
    [
        (RANKS, "exception", [4, 9]),
        (CHAINED, "exception", [1, 7]),
        (CRASH, "signal", [3, 8]),
        (RICH, "exception", [12]),
    ],
)
def test_places_come_innermost_first(log, cause, lines):
    data = log.encode()
    diagnosis = Diagnosis(cause, "", None, "", 100 + max(0, data.find(b"ValueError")))
    assert [place.line for place in blamed_places(data, 100, diagnosis)] == lines
