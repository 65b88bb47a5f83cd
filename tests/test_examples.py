"""The examples, through the real command line."""

import json
import shutil
from pathlib import Path

import pytest

from gpudeck.backends.data.examples import read_examples
from gpudeck.backends.data.source import DataSource
from tests.support.decks import gpudeck, gpudeck_json
from tests.support.tiny import QUIET, tiny_model

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def examples(deck, tmp_path, monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    return shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("runs"))


@pytest.mark.parametrize("skill", ["shell", "triage"])
def test_no_test_row_is_among_the_training_rows(skill):
    train, test = (
        {
            str(row.example["prompt"])
            for row in read_examples(DataSource(f"{EXAMPLES}/data/{skill}", (s,)))
        }
        for s in ("train", "test")
    )
    assert (len(train), len(test), train & test) == (32, 8, set())


@pytest.mark.parametrize(("name", "jobs"), [("pipeline", 6), ("sweep", 7)])
def test_an_example_passes_the_checks_at_submit(examples, tmp_path, name, jobs):
    model = tiny_model(tmp_path / "model")
    plan = gpudeck_json("submit", examples / f"{name}.yaml", "--dry-run", "--set", f"model={model}")
    assert len(plan) == jobs


@pytest.mark.slow
def test_the_pipeline_makes_a_plain_model_that_is_better_at_both_skills(examples):
    from transformers import pipeline

    gpudeck("submit", examples / "pipeline.yaml", "--set", "steps=2")
    waited = gpudeck("wait", code=None, timeout=590)
    jobs = {job["name"]: job for job in gpudeck_json("ls")}
    assert waited.returncode == 0, json.dumps([job["diagnosis"] for job in jobs.values()])
    assert "loss" not in jobs["score"]["metrics"]  # that name is the training loss

    for metric in ("eval_shell_nll", "eval_triage_nll"):
        assert jobs["score"]["metrics"][metric] < 0.9 * jobs["score-base"]["metrics"][metric]
    generate = pipeline("text-generation", jobs["export"]["output"], dtype="float32")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    (answer,) = generate(question, max_new_tokens=12, do_sample=False)
    assert "Paris" in answer["generated_text"][-1]["content"]
