"""The limits on prompts and answers, on TRL's own KTO and GRPO trainers."""

from dataclasses import dataclass

from tests.support.tiny import TRAIN_ROWS


def trainer_of(name, limits, cuts, model, output, *, settings, **parts):
    import trl
    from datasets import Dataset

    config = dataclass(type("Config", (limits, getattr(trl, f"{name}Config")), {}))
    args = config(output_dir=str(output), use_cpu=True, bf16=False, **settings)
    table = Dataset.from_list([{**row, "label": True} for row in TRAIN_ROWS[:8]])
    kind = type("Trainer", (cuts, getattr(trl, f"{name}Trainer")), {})
    return kind(model=str(model), args=args, train_dataset=table, **parts)


def test_kto_cuts_prompts_and_both_kinds_of_answer(model, tmp_path, capsys):
    from gpudeck.backends.train.part_limits import CutsParts, PartLimits

    settings = {"max_prompt_length": 2, "max_completion_length": 1}
    trainer = trainer_of("KTO", PartLimits, CutsParts, model, tmp_path, settings=settings)
    keys = ("prompt_ids", "completion_ids", "KL_completion_ids")
    assert {tuple(len(row[key]) for key in keys) for row in trainer.train_dataset} == {(2, 1, 1)}
    assert "cut 8 train examples" in capsys.readouterr().err


def test_grpo_generates_from_the_end_of_a_prompt(model, tmp_path):
    from gpudeck.backends.train.part_limits import CutsPrompts, PromptLimit

    parts = {"settings": {"max_prompt_length": 2}, "reward_funcs": lambda **_: [0.0]}
    trainer = trainer_of("GRPO", PromptLimit, CutsPrompts, model, tmp_path, **parts)
    prompt = TRAIN_ROWS[0]["prompt"]
    assert trainer._tokenize_prompts([prompt])[0] == [trainer.processing_class.encode(prompt)[-2:]]
