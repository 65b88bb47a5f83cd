import sys

import pytest

from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.train.options import Options
from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from tests.support.tiny import write_rows

BASE = "model_name_or_path: org/model\ndataset_name: org/data\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="recipes/config.yaml", **given):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        recipe = Options.with_recipe(
            {"config": name, **given}, CheckContext(str(tmp_path), sys.executable)
        )
        return build(Options, recipe[0])

    return read


@pytest.mark.parametrize(
    ("name", "more", "task"),
    [
        ("a/config.yaml", "", "sft"),
        ("a/config.yaml", "beta: 0.1", "dpo"),
        ("a/config.yaml", "beta: 0.1\noutput_dir: runs/Qwen2-0.5B-KTO", "kto"),
        ("a/config.yaml", "output_dir: zephyr-sft-dpo", "dpo"),
        ("a/config.yaml", "beta: 0.1\ndesirable_weight: 2", "kto"),
        ("a/config.yaml", "reward_funcs: [think_format_reward]", "grpo"),
        ("a/reward_config.yaml", "output_dir: after-sft", "reward"),
        ("dpo/full.yaml", "", "dpo"),
    ],
)
def test_the_task_is_told_from_keys_and_names(read, name, more, task):
    assert read(BASE + more, name).task == task


def test_a_recipe_for_another_trainer_is_refused(read):
    with pytest.raises(UserError, match="seems to be for ORPO"):
        read(BASE + "beta: 0.1", "orpo/config.yaml")


def test_a_recipe_with_no_task_does_not_fine_tune_on_preferences(read, model, tmp_path):
    write_rows(tmp_path / "d.jsonl", [{"prompt": "a", "chosen": "b", "rejected": "c"}])
    text, context = (
        f"model_name_or_path: {model}\ndataset_name: d.jsonl",
        CheckContext(str(tmp_path), sys.executable),
    )
    with pytest.raises(UserError, match="does not say which trainer"):
        read(text).check(context)
    read(text, task="sft").check(context)


def test_an_adapter_has_the_defaults_of_trls_scripts(read):
    options = read(BASE + "use_peft: true\nlora_r: 8")
    assert (options.rank, options.lora_alpha, options.lora_dropout) == (8, 32, 0.05)
    assert not read(BASE + "use_peft: false\nlora_r: 8").adapts


def test_own_options_win_and_numbers_are_read_as_trl_reads_them(read):
    options = read(BASE + "learning_rate: 2e-5\nmax_steps: 9\nwarmup_ratio: 0.1", warmup_steps=3)
    arguments = options.arguments()
    assert [arguments[k] for k in ("learning_rate", "max_steps", "warmup_steps")] == [2e-5, 9, 3]
    assert read(BASE + "model_revision: v1").model_name == "org/model@v1"
    assert read(BASE + "model_revision: v1", model="other/m").model_name == "other/m"


def test_it_evaluates_on_the_test_split_only_if_asked(read):
    assert not read(BASE).evaluates
    (part,) = read(BASE + "eval_strategy: steps").eval_parts()
    assert part.source.splits == ("test",)


@pytest.mark.parametrize(("size", "held_out"), [(2000, (2000, 0)), (0.05, (None, 0.05))])
def test_the_handbooks_mixture(read, size, held_out):
    options = read(
        "model_name_or_path: org/model\neval_strategy: epoch\n"
        f"dataset_mixture:\n  test_split_size: {size}\n  datasets:\n"
        "    - {id: org/a, config: all, split: train_sft, columns: [messages], weight: 0.5}\n"
    )
    (part,) = options.train_parts()
    found = part.source.name, part.source.config, part.source.splits, part.source.kept, part.weight
    assert found == ("org/a", "all", ("train_sft",), ("messages",), 0.5)
    assert (options.eval_rows, options.eval_fraction) == held_out


def test_what_cannot_be_honoured_is_refused_at_its_line(read):
    with pytest.raises(UserError, match=r"config.yaml:3: load_in_8bit is not supported"):
        read(BASE + "load_in_8bit: true")
