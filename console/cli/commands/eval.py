"""`gpudeck eval`: score a model."""

from gpudeck.console.cli.backend_command import backend_command

COMMAND = backend_command(
    "eval", "Score a model", "gpudeck eval runs/sft --dataset test.jsonl --now"
)
