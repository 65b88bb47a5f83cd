"""`gpudeck train`: fine-tune a model."""

from gpudeck.console.cli.backend_command import backend_command

COMMAND = backend_command(
    "train",
    "Fine-tune a model",
    "gpudeck train --model gpt2 --dataset data.jsonl --lora --output runs/sft",
)
