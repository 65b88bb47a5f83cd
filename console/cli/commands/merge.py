"""`gpudeck merge`: merge models."""

from gpudeck.console.cli.backend_command import backend_command

COMMAND = backend_command(
    "merge",
    "Merge models",
    "gpudeck merge --method ties --base B --model M1 --model M2 --output runs/soup",
)
