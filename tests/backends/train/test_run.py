import json
import math
from pathlib import Path

import pytest

from gpudeck.common.errors import UserError
from tests.support.hub_server import USER, hub  # noqa: F401
from tests.support.tiny import TRAIN_ROWS, read_events, run_backend, tiny_model, write_rows

SCORES = ("nll", "ppl", "bpd", "entropy", "mean_token_accuracy")


def history(events, name):
    return {
        e["step"]: e["metrics"][name] for e in read_events(events) if name in e.get("metrics", {})
    }


def turns(row):
    return [
        {"role": "user", "content": row["prompt"]},
        {"role": "assistant", "content": row["completion"].strip()},
    ]


def test_a_full_run_reports_as_it_goes_and_leaves_a_plain_model(recipe, events):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    result = run_backend("train", **recipe)

    nll = history(events, "eval_nll")
    assert list(nll) == [0, 3, 6] and nll[6] < nll[0] - 0.3
    assert list(history(events, "loss")) == [1, 6]
    told = read_events(events)
    assert {e["stage"] for e in told if "stage" in e} == {
        "loading",
        "train",
        "evaluating",
        "saving",
    }
    assert [e["select"] for e in told if "select" in e] == ["eval_loss:min"]
    saved = [e["checkpoint"] for e in told if "checkpoint" in e]
    assert saved == [str(recipe["output"] / f"checkpoint-{step}") for step in (3, 6)]
    assert result["best"]["checkpoint"] == saved[-1]
    AutoModelForCausalLM.from_pretrained(recipe["output"])
    AutoTokenizer.from_pretrained(recipe["output"])
    assert "learning_rate: 0.01" in (recipe["output"] / "README.md").read_text()


@pytest.mark.parametrize(
    ("reshape", "extra"),
    [
        (lambda row: row, {"lora": True, "per_device_eval_batch_size": 3}),
        (lambda row: row, {"dataloader_drop_last": True, "per_device_eval_batch_size": 4}),
        (lambda row: {"text": row["prompt"] + row["completion"]}, {"max_length": 9}),
        (lambda row: {"messages": turns(row)}, {}),
        (lambda row: {"instruction": row["prompt"], "output": row["completion"].strip()}, {}),
    ],
    ids=["lora", "drop-last", "text", "messages", "alpaca"],
)
def test_training_and_the_eval_backend_give_the_same_scores(recipe, tmp_path, reshape, extra):
    rows = [json.loads(line) for line in (recipe["dataset"] / "test.jsonl").open()]
    path = write_rows(tmp_path / "rows.jsonl", map(reshape, rows))
    recipe |= {"dataset": path, "eval_dataset": path, "max_steps": 2, **extra}
    trained = run_backend("train", **recipe)["metrics"]
    scored = run_backend(
        "eval", model=recipe["output"], dataset=path, max_length=extra.get("max_length")
    )
    assert [trained[f"eval_{name}"] for name in SCORES] == pytest.approx(
        [scored[name] for name in SCORES], rel=1e-5
    )


def test_an_adapter_can_be_trained_further_or_folded_in(recipe, tmp_path, events):
    first = run_backend("train", **recipe, lora=True, lora_target_modules="q_proj,v_proj")
    for name, lora, weights in (("more", True, "adapter_model"), ("full", False, "model")):
        output = tmp_path / name
        run_backend("train", **recipe | {"model": recipe["output"], "output": output}, lora=lora)
        assert history(events, "eval_nll")[0] == pytest.approx(first["best"]["value"], abs=1e-5)
        assert (output / f"{weights}.safetensors").is_file()


def test_qlora_trains_an_adapter_over_four_bit_weights(recipe, tmp_path, events):
    pytest.importorskip("bitsandbytes")
    recipe["model"] = tiny_model(tmp_path / "wide", width=64)
    run_backend("train", **recipe, qlora=True)
    nll = history(events, "eval_nll")
    exact = run_backend("eval", model=recipe["model"], dataset=recipe["dataset"])["nll"]
    assert 1e-5 < abs(nll[0] - exact) < 0.05 and nll[6] < nll[0] - 0.1
    assert (recipe["output"] / "adapter_model.safetensors").is_file()


@pytest.mark.parametrize("weights", ["lora", "qlora"])
def test_small_updates_are_not_rounded_away_in_mixed_precision(recipe, tmp_path, weights):
    from safetensors.torch import load_file

    pytest.importorskip("bitsandbytes")
    recipe |= {"model": tiny_model(tmp_path / "wide", width=64), "learning_rate": 2e-5}
    as_on_a_gpu = {"bf16": True, "dtype": "bfloat16", "lora_modules_to_save": "lm_head"}
    run_backend("train", **recipe | as_on_a_gpu | {weights: True, "save_steps": 3})
    middle, last = (
        load_file(recipe["output"] / f"checkpoint-{step}" / "adapter_model.safetensors")
        for step in (3, 6)
    )
    assert any("lm_head" in name for name in last)
    assert min((middle[name] != last[name]).float().mean() for name in last) > 0.95


@pytest.mark.parametrize("lora", [False, True])
def test_dpo_raises_the_reward_margin(recipe, tmp_path, events, lora):
    rows = [
        {"prompt": r["prompt"], "chosen": r["completion"], "rejected": " no"} for r in TRAIN_ROWS
    ]
    recipe |= {
        "dataset": write_rows(tmp_path / "pairs.jsonl", rows[:24]),
        "dataset_eval_split": None,
    }
    run_backend("train", **recipe, task="dpo", lora=lora, eval_fraction=0.25, beta=0.2)
    margins = history(events, "eval_rewards/margins")
    assert margins[0] == pytest.approx(0, abs=1e-5) and margins[0] < margins[3] < margins[6]


def test_an_old_command_runs_unchanged(model, tmp_path, events):
    rows = [{"post": row["prompt"], "summary": row["completion"]} for row in TRAIN_ROWS]
    write_rows(tmp_path / "tldr/train.jsonl", rows)
    write_rows(tmp_path / "tldr/validation.jsonl", rows[:8])
    old = {
        "model_name": model,
        "dataset_name": tmp_path / "tldr",
        "dataset_eval_split": "validation",
        "task_type": "tldr",
        "bf16": True,
        "ddp_find_unused_parameters": False,
        "eval_steps": 0.2,
        "evaluation_strategy": "steps",
        "gradient_accumulation_steps": 4,
        "gradient_checkpointing": False,
        "hub_model_id": "name",
        "learning_rate": 3e-6,
        "logging_steps": 100,
        "lr_scheduler_type": "cosine",
        "max_seq_length": 580,
        "num_train_epochs": 1,
        "per_device_eval_batch_size": 8,
        "per_device_train_batch_size": 32,
        "report_to": "none",
        "output_dir": tmp_path / "out",
    }
    assert run_backend("train", **old)["steps"] == math.ceil(len(rows) / 128)
    assert list(history(events, "eval_ppl")) == [0, 1, 2]


def test_a_diverged_run_fails_at_once(recipe):
    with pytest.raises(UserError, match="diverged") as raised:
        run_backend("train", **recipe | {"learning_rate": 1e30, "logging_steps": 1})
    assert raised.value.cause == "diverged"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_length": 3}, "Raise --max-length"),
        ({"lora": True, "lora_target_modules": "nowhere"}, "nowhere"),
        ({"load_best_model_at_end": True, "save_steps": 4}, "multiple"),
    ],
)
def test_settings_that_cannot_work_give_a_message(recipe, change, message):
    with pytest.raises(UserError, match=message):
        run_backend("train", **recipe | change)


def test_a_bad_row_deep_in_a_file_is_named(recipe, tmp_path):
    recipe["dataset"] = write_rows(tmp_path / "rows.jsonl", [*TRAIN_ROWS, {"prompt": "a"}])
    with pytest.raises(UserError, match=f"rows.jsonl:{len(TRAIN_ROWS) + 1}: "):
        run_backend("train", **recipe | {"dataset_eval_split": None, "eval_steps": None})


def test_a_row_that_the_chat_template_refuses_is_named(recipe, tmp_path):
    recipe["model"] = tiny_model(tmp_path / "strict")
    (recipe["model"] / "chat_template.jinja").write_text(
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('No system turn') }}"
        "{% endif %}{{ m.content }}{% endfor %}"
    )
    rows = [{"messages": turns(TRAIN_ROWS[0]), "system": system} for system in ("", "Be brief")]
    recipe |= {"dataset": write_rows(tmp_path / "rows.jsonl", rows), "dataset_eval_split": None}
    with pytest.raises(UserError, match=r"rows\.jsonl:2: .*No system turn"):
        run_backend("train", **recipe | {"eval_steps": None})


def test_an_earlier_run_is_set_aside_and_other_files_are_never_touched(recipe, tmp_path):
    output = recipe["output"]
    run_backend("train", **recipe | {"max_steps": 2})
    run_backend("train", **recipe | {"max_steps": 1}, lora=True)
    assert (output / ".previous/model.safetensors").is_file()
    assert [path.name for path in output.glob("*.safetensors")] == ["adapter_model.safetensors"]
    assert [path.name for path in output.glob("checkpoint-*")] == ["checkpoint-1"]

    notes = Path(write_rows(tmp_path / "mine/notes.jsonl", [{}]))
    with pytest.raises(UserError, match="--overwrite"):
        run_backend("train", **recipe | {"output": notes.parent})
    assert list(notes.parent.iterdir()) == [notes]


def test_training_again_and_again_deletes_only_what_it_wrote_and_nobody_changed(recipe):
    output, recipe = recipe["output"], recipe | {"max_steps": 1}
    run_backend("train", **recipe)
    for name in "notes.md", "README.md", "checkpoint-1/notes.md":
        (output / name).write_text(name)
    run_backend("train", **recipe)
    (output / ".previous/later.md").write_text("later.md")
    for _ in range(2):
        run_backend("train", **recipe)
    assert (output / "notes.md").read_text() == "notes.md"
    first = output / ".previous"
    left = {str(p.relative_to(first)): p.read_text() for p in first.rglob("*") if p.is_file()}
    assert left == {name: name for name in ("README.md", "checkpoint-1/notes.md", "later.md")}
    assert [path.parent.name for path in output.glob(".*/model.safetensors")] == [".previous-2"]


def test_a_run_that_recorded_no_files_is_kept_for_good(recipe):
    (output := recipe["output"]).mkdir()
    (output / ".previous").mkdir()
    (output / ".gpudeck.json").write_text('{"kind": "train"}')
    for name in "model.safetensors", "notes.md", ".previous/notes.md":
        (output / name).write_text(name)
    for _ in range(3):
        run_backend("train", **recipe | {"max_steps": 1})
    for name in ".previous/notes.md", ".previous-2/notes.md", ".previous-2/model.safetensors":
        assert (output / name).is_file()


@pytest.mark.parametrize("weights", ["model", "adapter_model"])
def test_an_upload_has_the_best_weights_with_their_scores_and_no_local_path(
    recipe, tmp_path, events, request, weights
):
    server = request.getfixturevalue("hub")
    worst_is_best = {"greater_is_better": True, "lora": weights == "adapter_model"}
    result = run_backend("train", **recipe, **worst_is_best, push_to_hub=True)
    assert result["best"]["step"] == 3
    sent, name = server.repos[f"{USER}/out"], f"{weights}.safetensors"
    assert sent[name] == (recipe["output"] / "checkpoint-3" / name).read_bytes()
    assert sent[name] != (recipe["output"] / name).read_bytes()
    assert f"| eval_nll | {history(events, 'eval_nll')[3]:.6g} |" in sent["README.md"].decode()
    assert "tokenizer.json" in sent
    assert not [name for name, data in sent.items() if bytes(tmp_path.parent) in data]


@pytest.mark.cuda
def test_a_gpu_trains_in_mixed_precision(recipe):
    import torch

    run_backend("train", **recipe, processes=1)
    args = torch.load(recipe["output"] / "training_args.bin", weights_only=False)
    assert not args.use_cpu and args.bf16 == (torch.cuda.get_device_capability()[0] >= 8)


@pytest.mark.parametrize(
    "asked", [{"attn_implementation": "flash_attention_2"}, {"use_liger_kernel": True}]
)
def test_a_missing_kernel_is_named_with_its_fix(recipe, asked):
    with pytest.raises(UserError, match=r"(?i)flash|liger"):
        run_backend("train", **recipe, **asked)
