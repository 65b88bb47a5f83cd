import dataclasses
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.settings import ACCUMULATION, EVAL_BATCH, TRAIN_BATCH, smaller_batches
from gpudeck.backends.train.signatures import trainer_arguments
from gpudeck.common.errors import UserError
from gpudeck.common.options import build


def arguments(**values):
    return build(Options, {"model": "m", "dataset": "d", "eval_dataset": "e", **values}).arguments()


def test_the_arguments_read_from_source_are_those_of_the_real_classes():
    from transformers import Seq2SeqTrainingArguments
    from trl import DPOConfig, SFTConfig

    for task, config in {
        "sft": SFTConfig,
        "dpo": DPOConfig,
        "asr": Seq2SeqTrainingArguments,
    }.items():
        real = {field.name for field in dataclasses.fields(config)}
        assert set(trainer_arguments(sys.executable, task)) == real


def test_arguments_are_those_of_the_interpreter_that_will_run(tmp_path):
    (tmp_path / "transformers").mkdir()
    (tmp_path / "transformers/__init__.py").write_text("raise SystemExit('never imported')")
    (tmp_path / "transformers/training_args.py").write_text(
        "class TrainingArguments:\n    gradient_checkpointing: bool\n    warmup_ratio: float\n"
    )
    (tmp_path / "transformers/training_args_seq2seq.py").write_text(
        "class Seq2SeqTrainingArguments(TrainingArguments): pass"
    )
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    old = {"gradient_checkpointing": True, "warmup_ratio": 0.1}
    options = build(Options, {"model": "m", "dataset": "d", "task": "asr", **old})
    assert options.arguments(str(python)) == old


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"evaluation_strategy": "epoch"}, {"eval_strategy": "epoch"}),
        ({"max_seq_length": "580"}, {"max_length": 580}),
        ({"gradient_checkpointing": "False"}, {"activation_checkpointing": False}),
        ({"warmup_ratio": 0.1, "warmup_steps": 0}, {"warmup_steps": 0.1}),
        ({"group_by_length": True}, {"train_sampling_strategy": "group_by_length"}),
        ({"no_cuda": True, "no-packing": True}, {"use_cpu": True, "packing": False}),
        ({"overwrite_output_dir": True, "logging_dir": "logs"}, {}),
        ({"learning_rate": "3e-6", "run_name": 7}, {"learning_rate": 3e-6, "run_name": "7"}),
        ({"max_length": "None", "report_to": "none"}, {"max_length": None, "report_to": "none"}),
        ({"fsdp": ["full_shard", "auto_wrap"]}, {"fsdp": "full_shard auto_wrap"}),
        ({"fsdp": True, "fsdp_config": '{"a": 1}'}, {"fsdp": True, "fsdp_config": {"a": 1}}),
        ({"deepspeed": "ds.json"}, {"deepspeed": "ds.json"}),
        ({"task": "dpo", "loss_type": "ipo"}, {"loss_type": ["ipo"]}),
        ({"max_steps": "${earlier.best}"}, {"max_steps": "${earlier.best}"}),
    ],
)
def test_old_names_and_loose_values_become_current_arguments(given, expected):
    assert arguments(**given) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lerning_rate": 1}, "Did you mean 'learning_rate'"),
        ({"lora_alpa": 1}, "Did you mean 'lora_alpha'"),
        ({"beta": 0.1}, "Unknown training argument 'beta'"),
        ({"lr_scheduler_type": "cosin"}, "Did you mean 'cosine'"),
        ({"max_steps": "many"}, "'many' is not a number"),
        ({"learning_rate": True}, "is not a number"),
        ({"per_device_train_batch_size": 0}, "must be 1 or more"),
        ({"max_seq_length": 8, "max_length": 9}, "set the same thing"),
        ({"hub_token": "hf_x"}, "Set HF_TOKEN"),
        ({"eval_dataset": None, "eval_strategy": "steps"}, "needs data to evaluate on"),
    ],
)
def test_a_wrong_argument_is_refused_under_its_own_name(given, message):
    with pytest.raises(UserError, match=message) as raised:
        arguments(**given)
    assert raised.value.key == list(given)[-1]


@pytest.mark.parametrize("key", ["model", "dataset", "eval_dataset", "deepspeed"])
def test_submit_finds_a_missing_input(recipe, tmp_path, key):
    submission = CheckContext(str(tmp_path), sys.executable)
    build(Options, recipe).check(submission)
    with pytest.raises(UserError) as raised:
        build(Options, {**recipe, key: "./absent.json"}).check(submission)
    assert (raised.value.key, raised.value.cause) == (key, "missing_file")


def test_submit_imports_no_heavy_library(model, data):
    script = f"""
import sys
from gpudeck.backends.protocol.backend import CheckContext, options_class
from gpudeck.common.options import build
for kind in ("train", "eval"):
    options = build(options_class(kind), {{"model": "{model}", "dataset": "{data}"}})
    options.check(CheckContext(".", sys.executable))
print(sorted({{"torch", "transformers", "trl", "datasets", "numpy"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@given(st.integers(1, 512), st.integers(1, 64))
def test_shrinking_the_batch_keeps_the_examples_in_a_step_and_ends_at_one(batch, accumulation):
    current = {TRAIN_BATCH: batch, ACCUMULATION: accumulation, EVAL_BATCH: 8}
    while smaller := smaller_batches(current, evaluating=False):
        assert smaller[TRAIN_BATCH] <= max(1, current[TRAIN_BATCH] // 2)
        assert smaller[TRAIN_BATCH] * smaller[ACCUMULATION] == batch * accumulation
        current = smaller
    assert current[TRAIN_BATCH] == 1


def test_a_list_may_have_commas_and_a_loss_must_exist():
    found = arguments(task="dpo", loss_type="sigmoid,sft", loss_weights="1, 0.5")
    assert (found["loss_type"], found["loss_weights"]) == (["sigmoid", "sft"], [1, 0.5])
    with pytest.raises(UserError, match="no loss 'sigmod'"):
        arguments(task="dpo", loss_type="sigmod")
