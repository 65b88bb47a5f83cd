"""The names through which people show data and run recipes."""

from pathlib import Path

import pytest

from tests.support.decks import gpudeck, gpudeck_json
from tests.support.tiny import tiny_model, write_rows

PAIR = {"prompt": "The capital", "chosen": " is", "rejected": " of"}


@pytest.mark.parametrize(
    ("task", "keys"), [("sft", {"text", "trained"}), ("dpo", {"prompt", "chosen", "rejected"})]
)
def test_a_dry_run_shows_three_examples_and_needs_no_weights(deck, task, keys):
    (tiny_model("base") / "model.safetensors").unlink()
    write_rows("d.jsonl", [PAIR] * 4 + [{**PAIR, "chosen": ""}])
    command = "train", "--model", "base", "--dataset", "d.jsonl", "--task", task, "--skip-bad-rows"
    data = gpudeck_json(*command, "--dry-run")["data"]
    assert (data["rows"], data["used"], data["dropped"]) == (5, 4, {"bad row": 1})
    assert [example.keys() for example in data["examples"]] == [keys] * 3
    assert "holds no model" in gpudeck(*command, "--output", "out", code=2).stderr


@pytest.mark.slow
def test_a_recipe_runs_unchanged_and_only_once(deck):
    tiny_model("base")
    write_rows("pairs/train.jsonl", [{**PAIR, "prompt": "loss: 99 step 77\nValueError: no"}] * 4)
    Path("recipe.yaml").write_text(
        "model_name_or_path: base\ndataset_name: pairs\noutput_dir: runs/aligned\n"
        "beta: 0.1\nlearning_rate: 5e-7\nmax_steps: 2\nuse_peft: true\nlora_r: 4\n"
    )
    for _ in range(2):
        gpudeck("submit", "recipe.yaml")
        (job,) = deck.wait(deck.jobs())
    assert (job.state, job.name, job.progress.step) == ("done", "aligned", 2)
    assert job.metrics["loss"] == pytest.approx(0.693, abs=0.01) and job.diagnosis is None
    assert Path("runs/aligned/adapter_model.safetensors").is_file()
