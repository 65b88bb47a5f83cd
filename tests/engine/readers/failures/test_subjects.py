import pytest

from tests.support.runs import Run


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ModuleNotFoundError: No module named 'seaborn'", "missing module: seaborn"),
        ("ImportError: cannot import name 'AdamW' from 'x'", "missing module: AdamW"),
        (
            "FileNotFoundError: [Errno 2] No such file or directory: 'data/a.csv'",
            "missing file: data/a.csv",
        ),
        (f"FileNotFoundError: No such file or directory: '{'/x' * 40}/a.pt'", "missing file: a.pt"),
        ("t.sh: line 3: torchrun: command not found", "missing file: torchrun"),
        ("t.py: error: unrecognized arguments: --rate 3", "bad arguments: --rate"),
        ("RuntimeError: port: 29500, name: EADDRINUSE", "port in use: 29500"),
        ("RuntimeError: CUDA out of memory.", "CUDA out of memory"),
        (
            "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2031-01-01T10:00:00 DUE TO PREEMPTION",
            "preempted by the scheduler",
        ),
    ],
)
def test_a_failure_names_what_it_is_about(tmp_path, line, words):
    run = Run(tmp_path)
    run.write(line + "\n")
    assert run.finish(1).diagnosis.words == words
