"""`gpudeck export`: convert a model to another format."""

from gpudeck.console.cli.backend_command import backend_command

COMMAND = backend_command(
    "export",
    "Export a model",
    "gpudeck export runs/sft --format gguf --quant q8_0 --output sft.gguf",
)
