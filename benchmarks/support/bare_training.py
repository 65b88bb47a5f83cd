"""The peer of the training benchmark: a bare TRL script.

Its one argument is JSON: the options that gpudeck gets.
"""

import json
import sys


def vowels(completions: list[str], **columns: object) -> list[float]:
    """The reward of both GRPO runs."""
    return [float(sum(map(text.count, "aeiou"))) for text in completions]


if __name__ == "__main__":
    import trl
    from datasets import Dataset
    from transformers import set_seed

    given = json.loads(sys.argv[1])
    task, model, data, output = map(given.pop, ("task", "model", "dataset", "output"))
    name = "Reward" if task == "reward" else task.upper()
    rewards = {"reward_funcs": vowels} if given.pop("reward", None) else {}
    arguments = getattr(trl, f"{name}Config")(output, **given)
    table = Dataset.from_json(data, cache_dir=f"{output}/cache")
    set_seed(arguments.seed)
    trainer = getattr(trl, f"{name}Trainer")(model, args=arguments, train_dataset=table, **rewards)
    trainer.train()
    trainer.save_model()
    trainer.save_state()
