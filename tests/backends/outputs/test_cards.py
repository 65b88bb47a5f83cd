import pytest
from huggingface_hub import ModelCard

from gpudeck.backends.outputs.cards import write_card


@pytest.fixture
def base(tmp_path):
    (folder := tmp_path / "snapshot").mkdir()
    (folder / "README.md").write_text("---\nlicense: mit\nbase_model: lab/older\n---\nA model.")
    return folder


def card(folder, kind, models, **details):
    folder.mkdir(exist_ok=True)
    named = models if isinstance(models, dict) else {str(model): model for model in models}
    write_card(folder, kind, **{"title": folder.name, "models": named, **details})
    return ModelCard.load(folder / "README.md")


def test_the_history_is_carried_through_train_merge_and_export(base, tmp_path):
    runs = [tmp_path / "math", tmp_path / "code"]
    for run, loss in zip(runs, (1.25, 2.5), strict=True):
        details = {"datasets": [f"{run}.jsonl"], "scores": {"eval_loss": loss}}
        arguments = {"learning_rate": 3e-6, "hub_token": "hunter2", "output": str(run)}
        card(run, "train", {"lab/tiny@v1": base}, arguments=arguments, **details)
    (best := runs[0] / "checkpoint-5").mkdir()
    recipe = {"merge_method": "ties", "models": [{"model": str(best)}, {"model": str(runs[1])}]}
    card(tmp_path / "soup", "merge", [best, runs[1]], recipe=recipe)
    final = card(tmp_path / "ship", "export", [tmp_path / "soup"], relation="quantized")

    assert (final.data.base_model, final.data.license) == (["lab/tiny"], "mit")
    assert final.data.base_model_relation == "finetune"
    for fact in "lab/tiny@v1", "math.jsonl", "3.0e-06", "| 2.5 |", "ties", "math/checkpoint-5":
        assert fact in final.text
    assert final.text.count("\n## ") == 4
    published = "".join(path.read_text() for path in (tmp_path / "ship").iterdir())
    assert str(tmp_path.parent) not in published and "hunter2" not in published


def test_a_local_model_passes_on_the_base_that_its_card_names(base, tmp_path):
    data = card(tmp_path / "q", "export", [base], relation="quantized").data
    assert (data.base_model, data.base_model_relation) == (["lab/older"], "quantized")


def test_no_licence_is_claimed_unless_every_input_has_the_same(base, tmp_path):
    data = card(tmp_path / "soup", "merge", {"lab/a": base, "lab/b": tmp_path}).data
    assert (data.license, data.base_model_relation) == (None, "merge")


def test_an_adapter_is_labelled_as_one(base, tmp_path):
    (tmp_path / "adapter_config.json").touch()
    data = card(tmp_path, "train", {"lab/tiny": base}).data
    assert (data.library_name, data.base_model_relation) == ("peft", "adapter")


def test_users_text_stays_text(base, tmp_path):
    details = {"title": "<b>x</b>\n# [a](b)", "arguments": {"note": "```\n# out"}}
    text = card(tmp_path / "m", "train", [base], scores={"a|b": 1}, **details).text
    assert r"# \<b\>x\</b\> # \[a\](b)" in text
    assert "````yaml" in text and r"| a\|b | 1 |" in text


@pytest.mark.parametrize("history", ["{", "[]", '{"steps": [1, {"models": 2}], "base_model": 3}'])
def test_an_inputs_damaged_history_does_not_fail_the_job(history, base, tmp_path):
    (base / "lineage.json").write_text(history)
    (base / "README.md").write_text("---\n: [\n---")
    assert "Exported: m" in card(tmp_path / "m", "export", [base]).text
