import json
import shutil
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.console.cli.typed_command import read_typed
from tests.support.decks import gpudeck, gpudeck_json, log_of
from tests.support.experiments import write

STUDY = """
    vars: {word: hello}
    jobs:
      a: {run: [echo, "${word}", "${n}"], sweep: {n: [1]}}
      b: {run: "true", after: a}
"""


def test_ids_are_printed_and_a_second_submit_prints_none(deck):
    first = gpudeck("submit", write(STUDY), "--set", "word='007'", "--set", "n=[1, 2]")
    assert first.stdout == "1\n2\n3\n"
    deck.wait()
    assert log_of(deck, "a-n2") == "007 2\n"
    again = gpudeck("submit", "study.yaml", "--set=word=007", "--set=n=2", "--only", "a")
    assert again.stdout == "" and "Nothing to queue: 1 done" in again.stderr
    assert [job["name"] for job in gpudeck_json("submit", "study.yaml")] == ["a-n1", "b"]


def test_a_dry_run_says_what_would_run_and_why_without_tokens(deck, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    deck.wait(deck.submit(write(STUDY), only="a"))
    plan = gpudeck_json("submit", "study.yaml", "--dry-run")
    assert [(job["name"], job["action"], job["reason"], job["after"]) for job in plan] == [
        ("a-n1", "keep", "done", []),
        ("b", "queue", "new", ["a-n1"]),
    ]
    table = gpudeck("submit", "study.yaml", "--dry-run", "--set", "word=${env.HF_TOKEN}").stdout
    assert "queue: changed" in table and "***" in table and "hf_0" not in table
    assert len(deck.jobs()) == 1


def test_a_mistake_is_one_line_and_exit_code_2(deck):
    done = gpudeck("submit", write(STUDY.replace("after", "aftre")), code=2)
    message = "gpudeck: study.yaml:4: unknown key 'aftre'. Did you mean 'after'?\n"
    assert (done.stdout, done.stderr) == ("", message)
    assert "NAME=VALUE" in gpudeck("submit", "study.yaml", "--set", "x", code=2).stderr


def test_the_consoles_form_previews_and_submits(deck):
    text = f"gpudeck submit {write(STUDY)}"
    assert read_typed(deck, text).preview(deck).warnings[0] == "To run: 2 new."
    assert [job.name for job in read_typed(deck, text).queue(deck)] == ["a-n1", "b"]
    with pytest.raises(UserError, match="Nothing to queue"):
        read_typed(deck, text).queue(deck)


@pytest.mark.slow
def test_the_sweep_example_runs_to_a_report_and_then_only_what_changed(deck, monkeypatch):
    """On a tiny model, which takes the pretrained one's place."""
    from tests.support.tiny import QUIET, tiny_model

    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    examples = Path(__file__).parents[4] / "examples"
    shutil.copytree(examples / "data", "data")
    shutil.copy(examples / "sweep.yaml", ".")
    template = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    (tiny_model("tiny") / "chat_template.jinja").write_text(template)
    small = ("--set", "model=tiny", "--set", "steps=4", "--set", "lr=[1e-5,1e-2]")
    gpudeck("submit", "sweep.yaml", *small)
    assert {job.state for job in deck.wait()} == {"done"}
    best = deck.job("shell-lr1e-2")
    assert best.best.value < deck.job("shell-lr1e-5").best.value
    assert best.output in json.dumps(deck.job("merge").command)
    rows = {row["name"]: row for row in gpudeck_json("report", "--group", "sweep")}
    assert rows["export"]["scores"]["eval_ppl"] == deck.job("score").metrics["eval_ppl"]
    again = gpudeck_json("submit", "sweep.yaml", *small, "--set", "weight=0.5")
    assert [job["name"] for job in again] == ["merge", "export", "score"]
