"""What a run saves comes back whole: on resuming, as the best, and in later jobs."""

import json
import signal

import pytest

from gpudeck.common.errors import UserError
from tests.support.exports import new_tokenizer, save_family
from tests.support.tiny import TRAIN_ROWS, run_backend, weights_apart, write_rows

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
# GPT-NeoX stores its head as embed_out, and Mixtral its experts under other names and apart.
FAMILIES = {"qwen3_moe": EXPERTS, "mixtral": {"num_local_experts": 4}, "gpt_neox": {}}


def stop(recipe, step):
    """Run until a SIGTERM that comes during this step."""
    from gpudeck.backends.train.resumable import ResumableTrainer

    between_steps = ResumableTrainer.between_steps

    def terminated(trainer):
        if trainer.state.global_step == step:
            signal.raise_signal(signal.SIGTERM)
        return between_steps(trainer)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ResumableTrainer, "between_steps", terminated)
        run_backend("train", **recipe)


def apart_from_unbroken(recipe, step):
    stop(recipe, step)
    run_backend("train", **recipe)
    calm = recipe["output"].with_name("calm")
    run_backend("train", **recipe | {"output": calm})
    return weights_apart(recipe["output"], calm)


@pytest.fixture
def short(recipe):
    return recipe | {"dataset_eval_split": None, "eval_steps": None, "max_steps": 3}


@pytest.fixture
def pairs(short, tmp_path):
    rows = [
        {"prompt": r["prompt"], "chosen": r["completion"], "rejected": " no"} for r in TRAIN_ROWS
    ]
    return short | {"task": "dpo", "dataset": write_rows(tmp_path / "pairs.jsonl", rows[:12])}


@pytest.mark.parametrize(
    ("family", "lora"),
    [("qwen3_moe", False), ("qwen3_moe", True), ("mixtral", False), ("gpt_neox", False)],
)
def test_a_model_stored_under_other_names_resumes_exactly(short, tmp_path, family, lora):
    model = save_family(tmp_path / family, family, **FAMILIES[family])
    assert apart_from_unbroken(short | {"model": model, "lora": lora}, 2) == 0


@pytest.mark.parametrize("lora", [False, True])
def test_the_best_experts_are_loaded_at_the_end(recipe, tmp_path, lora):
    recipe |= {"model": save_family(tmp_path / "moe", "qwen3_moe", **EXPERTS), "lora": lora}
    recipe |= {"max_steps": 2, "eval_steps": 1, "learning_rate": 1e-3, "greater_is_better": True}
    run_backend("train", **recipe, load_best_model_at_end=True)
    assert weights_apart(recipe["output"], recipe["output"] / "checkpoint-1") == 0
    assert weights_apart(recipe["output"], recipe["output"] / "checkpoint-2") > 0


def test_a_synchronised_reference_resumes_exactly(pairs):
    assert apart_from_unbroken(pairs | {"sync_ref_model": True, "ref_model_sync_steps": 2}, 2) == 0


def test_an_adapter_that_is_its_own_reference_resumes_exactly(short, pairs, tmp_path):
    run_backend("train", **short | {"output": tmp_path / "sft"}, lora=True)
    assert apart_from_unbroken(pairs | {"model": tmp_path / "sft", "lora": True}, 2) == 0


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        ({"lora": True}, {}, "holds an adapter. Add --lora"),
        ({}, {"lora": True}, "holds a whole model"),
        ({"lora": True}, {"lora": True, "lora_r": 2}, "size mismatch"),
        ({"lora": True, "lora_target_modules": "v_proj"}, {"lora": True}, "its weights lack"),
    ],
)
def test_a_checkpoint_of_other_weights_is_not_resumed(short, tmp_path, first, then, message):
    run_backend("train", **short | {"output": tmp_path / "first", "max_steps": 1}, **first)
    with pytest.raises(UserError, match=message):
        run_backend(
            "train", **short, **then, resume_from_checkpoint=tmp_path / "first/checkpoint-1"
        )


def test_the_best_step_is_saved_whatever_the_strategies(recipe):
    recipe |= {"eval_strategy": "epoch", "eval_steps": None, "save_steps": 5}
    best = run_backend("train", **recipe, metric_for_best_model="entropy", greater_is_better=True)
    assert best["best"]["step"] == 4
    assert best["best"]["checkpoint"] == str(recipe["output"] / "checkpoint-4")
    assert (recipe["output"] / "checkpoint-4/model.safetensors").is_file()


def test_a_misspelt_best_metric_is_refused_before_the_first_step(recipe, monkeypatch):
    monkeypatch.setattr("gpudeck.backends.train.sft._Trainer.training_step", None)
    with pytest.raises(UserError, match=r"no 'eval_entropi'. Did you mean 'entropy'"):
        run_backend("train", **recipe, metric_for_best_model="entropi")


def test_do_eval_without_a_strategy_evaluates_once_at_the_end(recipe):
    run_backend("train", **recipe | {"max_steps": 2}, eval_strategy="no", do_eval=True)
    log = json.loads((recipe["output"] / "trainer_state.json").read_text())["log_history"]
    assert [entry["step"] for entry in log if "eval_loss" in entry] == [2]


@pytest.mark.parametrize("tied", [False, True])
def test_a_lora_whose_template_added_tokens_is_scored_trained_and_exported(recipe, tmp_path, tied):
    tokenizer = new_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<|turn|>"})
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}<|turn|>{% endfor %}"
    tokenizer.save_pretrained(tmp_path / "template")
    turns = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo"}]
    data = write_rows(tmp_path / "chats.jsonl", [{"messages": turns}])
    recipe |= {"dataset": data, "eval_dataset": data, "dataset_eval_split": None, "lora": True}
    recipe |= {"model": save_family(tmp_path / "base", tie_word_embeddings=tied), "max_steps": 1}
    output = recipe["output"]
    result = run_backend("train", **recipe, chat_template_path=tmp_path / "template")
    for folder in output, output / "checkpoint-1":
        stops = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
        assert tokenizer.eos_token_id in (stops if isinstance(stops, list) else [stops])

    run_backend("export", model=output, output=tmp_path / "whole")
    nll = pytest.approx(result["metrics"]["eval_nll"], abs=1e-4)
    for model in output, tmp_path / "whole":
        assert run_backend("eval", model=model, dataset=data)["nll"] == nll
    for lora in True, False:
        further = recipe | {"model": output, "output": tmp_path / f"lora-{lora}", "lora": lora}
        more = run_backend("train", **further)["metrics"]["eval_nll"]
        scored = run_backend("eval", model=further["output"], dataset=data)
        assert scored["nll"] == pytest.approx(more, abs=1e-4)


def test_a_prompt_keeps_its_end_and_an_answer_its_start(pairs, monkeypatch):
    tables = []
    monkeypatch.setattr(
        "gpudeck.backends.train.resumable.ResumableTrainer.train",
        lambda trainer, **_: tables.append(trainer.train_dataset),
    )
    run_backend("train", **pairs)
    run_backend("train", **pairs, max_length=4, max_prompt_length=2, max_completion_length=1)
    whole, cut = tables
    assert list(cut["prompt_ids"]) == [ids[-2:] for ids in whole["prompt_ids"]]
    assert list(cut["chosen_ids"]) == [ids[:1] for ids in whole["chosen_ids"]]
