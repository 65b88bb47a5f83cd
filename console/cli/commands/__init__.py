"""Lists the commands. To add one, define `COMMAND` in a file of its name, and list it below."""

from importlib import import_module

from gpudeck.console.cli.arguments import Command

# In the order in which `gpudeck --help` lists them.
COMMAND_NAMES = (
    "demo",
    "run",
    "shell",
    "submit",
    "train",
    "merge",
    "export",
    "eval",
    "ls",
    "status",
    "digest",
    "show",
    "logs",
    "stack",
    "attach",
    "gpus",
    "wait",
    "cancel",
    "hold",
    "release",
    "pause",
    "resume",
    "retry",
    "rm",
    "priority",
    "edit",
    "tag",
    "note",
    "limit",
    "gc",
    "du",
    "trim",
    "metrics",
    "inspect",
    "import",
    "report",
    "plot",
    "daemon",
    "doctor",
    "completion",
)
_OTHER_MODULES = {
    "demo": "gpudeck.console.demo",  # it opens the full-screen console, which is built on `cli`
    "import": f"{__name__}.import_",
}


def load(name: str) -> Command:
    """Import one command. The others stay unloaded, so that each starts quickly."""
    command: Command = import_module(_OTHER_MODULES.get(name, f"{__name__}.{name}")).COMMAND
    return command
