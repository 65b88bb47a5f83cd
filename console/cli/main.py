"""The entry point: finds the command, and turns a user's mistake into one message."""

from __future__ import annotations

import errno
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

from gpudeck.common.errors import FOLDER_GONE, UserError
from gpudeck.console.cli.arguments import Command, parse

# Each command's module in this package, which holds it in `COMMANDS`.
MODULES = {
    "demo": "demo",
    "run": "run",
    "shell": "shell",
    "submit": "submit",
    **dict.fromkeys(("train", "merge", "export", "eval"), "backends"),
    **dict.fromkeys(("ls", "status"), "listing"),
    "show": "show",
    "logs": "logs",
    "gpus": "gpus",
    "wait": "wait",
    **dict.fromkeys(("cancel", "hold", "release", "pause", "resume", "retry"), "control"),
    **dict.fromkeys(("rm", "priority", "edit"), "control"),
    **dict.fromkeys(("limit", "gc"), "footprint"),
    **dict.fromkeys(("metrics", "inspect", "import"), "readings"),
    "report": "report",
    "daemon": "daemon",
    "doctor": "doctor",
    "completion": "completion",
}
# Faults of the surroundings, for which a traceback would help nobody.
_EVERYDAY = (
    errno.EPIPE,
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EACCES,
    errno.EROFS,
    errno.ENOTDIR,
    errno.ENAMETOOLONG,
)


def load(name: str) -> Command:
    found = import_module(f"gpudeck.console.cli.{MODULES[name]}").COMMANDS[name]
    command: Command = found if isinstance(found, Command) else found()
    return command


def script() -> int:
    """The installed command. `run` and `ls` skip the collector and the interpreter's teardown."""
    if sys.argv[1:2] not in (["run"], ["ls"], ["status"]) or {"-f", "--follow"} & set(sys.argv):
        return main()
    gc.disable()
    code = main()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(code)


def main(argv: list[str] | None = None) -> int:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        if reconfigure := getattr(getattr(sys, name), "reconfigure", None):
            reconfigure(errors="backslashreplace")
    argv = sys.argv[1:] if argv is None else argv
    try:
        code = _dispatch(argv)
        sys.stdout.flush()
    except UserError as error:
        from gpudeck.common.secrets import Secrets
        from gpudeck.console.cli.output import say

        say(Secrets(os.environ, texts=argv).mask(str(error)))
        return 2
    except UnicodeEncodeError as error:
        if sys.getfilesystemencoding() == "utf-8":
            raise
        print(f"gpudeck: {error.object!r} needs a UTF-8 locale. Set LANG=C.UTF-8.", file=sys.stderr)
        return 2
    except OSError as error:
        return _after_fault(error, argv)
    except KeyboardInterrupt:
        return 130
    return code


def _after_fault(error: OSError, argv: list[str]) -> int:
    try:
        os.getcwd()
    except FileNotFoundError:
        if error.errno == errno.ENOENT:
            print(f"gpudeck: {FOLDER_GONE}", file=sys.stderr)
            return 2
    if error.errno not in _EVERYDAY:
        raise error
    nowhere = os.open(os.devnull, os.O_WRONLY)  # for the flush at exit
    os.dup2(nowhere, 1)
    if error.errno == errno.EPIPE:
        os.dup2(nowhere, 2)
        # Where the exit code is a verdict, 0 would say that the work is done.
        ours = argv[: argv.index("--")] if "--" in argv else argv
        works = argv[:1] != ["logs"] and {"-f", "--follow", "--now"} & set(ours)
        return 141 if works or argv[:1] in (["wait"], ["doctor"], ["demo"]) else 0
    print(f"gpudeck: {error.filename or 'Cannot write'}: {error.strerror}.", file=sys.stderr)
    return 2 if error.errno == errno.ENAMETOOLONG else 1


def _dispatch(argv: list[str]) -> int:
    if not argv or argv == ["--json"]:
        if argv or not (sys.stdin.isatty() and sys.stdout.isatty()):
            return _dispatch(["ls", *argv])
        from gpudeck.console.app import run_console
        from gpudeck.engine.deck import Deck

        with Deck() as deck:
            run_console(deck)
        return 0
    name, *rest = argv
    if name in ("--version", "-V"):
        from gpudeck import __version__

        print(f"gpudeck {__version__}")
        return 0
    if name in ("help", "--help", "-h"):
        if rest:
            return _dispatch([rest[0], "--help"])
        from gpudeck.console.cli.help import overview

        print(overview({name: load(name) for name in MODULES}))
        return 0
    if name not in MODULES:
        from gpudeck.console.cli.guessing import about_command

        raise UserError(about_command(argv, MODULES))
    command = load(name)
    arguments = parse(name, command, rest)
    if arguments.flags.get("help"):
        from gpudeck.console.cli.help import command_help

        print(command_help(name, command))
        return 0
    return command.run(arguments)
