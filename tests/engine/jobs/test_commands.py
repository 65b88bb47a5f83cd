import pytest

from gpudeck.engine.jobs.commands import default_name


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("python -u train.py --lr 1", "train"),
        ("python 'my runs/fit v2.py' --tag 'a b'", "fitv2"),
        ('A=1 bash "$HOME/go.sh"', "go"),
        ("python -m lab.fit --note it's", "lab.fit"),
    ],
)
def test_a_job_is_named_after_its_script_however_that_is_quoted(text, name):
    assert default_name(["sh", "-c", text], shell=True) == name
