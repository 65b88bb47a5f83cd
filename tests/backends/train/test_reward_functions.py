import sys

import pytest

from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.train.options import Options
from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from tests.support.tiny import write_rows


@pytest.fixture
def check(model, tmp_path):
    def check(source, spec="r.py:score", **more):
        (tmp_path / "r.py").write_text(source)
        write_rows(tmp_path / "d.jsonl", [{"prompt": "1+1", "solution": "2"}])
        values = {
            "model": str(model),
            "dataset": "d.jsonl",
            "task": "grpo",
            "reward": [spec],
            **more,
        }
        build(Options, values).check(CheckContext(str(tmp_path), sys.executable))

    return check


@pytest.mark.parametrize(
    ("source", "spec", "message"),
    [
        ("def score(completions, **kwargs): ...", "r.py:scores", "Did you mean 'score'"),
        ("", "other.py:score", "other.py"),
        ("", "r.py", "FILE.py:FUNCTION"),
        ("def score(:", "r.py:score", "r.py:1"),
        ("def score(completions): ...", "r.py:score", r"must take \*\*kwargs"),
        ("def score(completion, **kwargs): ...", "r.py:score", "Did you mean 'completions'"),
        ("def score(completions, answer, **k): ...", "r.py:score", "needs 'answer'"),
        ("score = lambda text: 1", "r.py:score", r"must take \*\*kwargs"),
        ("score = 3", "r.py:score", "no function 'score'"),
        ("from nowhere import score", "r.py:score", "No module named 'nowhere'"),
    ],
)
def test_a_function_that_trl_could_not_call_is_refused_at_submit(check, source, spec, message):
    with pytest.raises(UserError, match=message):
        check(source, spec)


def test_a_plain_function_is_checked_without_running_its_file(check, tmp_path):
    check("open('ran', 'w')\ndef score(prompts, completions, solution, n=1, **kwargs): ...")
    assert not (tmp_path / "ran").exists()
    check("open('ran', 'w')\nprint('hello')\nscore = lambda completions, **kwargs: []")
    assert (tmp_path / "ran").exists()


def test_held_out_data_needs_the_functions_columns_too(check, tmp_path):
    held_out = write_rows(tmp_path / "e.jsonl", [{"prompt": "2+2"}])
    with pytest.raises(UserError, match="needs 'solution'"):
        check("def score(completions, solution, **kwargs): ...", eval_dataset=held_out)
