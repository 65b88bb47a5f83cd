"""Finds and runs the command that was typed, and turns a user's mistake into one message."""

from __future__ import annotations

import errno
import gc
import os
import sys
from contextlib import suppress

from gpudeck.common.errors import FOLDER_GONE, UserError
from gpudeck.console.cli.arguments import parse
from gpudeck.console.cli.commands import COMMAND_NAMES, load

# Faults of the surroundings, for which a traceback would help nobody.
_ENVIRONMENT_ERRORS = (
    errno.EPIPE,
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EACCES,
    errno.EROFS,
    errno.ENOTDIR,
    errno.ENAMETOOLONG,
)


def script() -> int:
    """Run the installed `gpudeck` command.

    To save time, `run`, `ls` and `status` skip the garbage collector and the interpreter's
    teardown.
    """
    if sys.argv[1:2] not in (["run"], ["ls"], ["status"]) or {"-f", "--follow"} & set(sys.argv):
        return main()
    gc.disable()
    code = main()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(code)


def main(argv: list[str] | None = None) -> int:
    """Run a command line, and return its exit code."""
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
        return _report_os_error(error, argv)
    except KeyboardInterrupt:
        return 130
    return code


def _report_os_error(error: OSError, argv: list[str]) -> int:
    """Report an error of the surroundings and return the exit code. Raise any other again."""
    try:
        os.getcwd()
    except FileNotFoundError:
        if error.errno == errno.ENOENT:
            print(f"gpudeck: {FOLDER_GONE}", file=sys.stderr)
            return 2
    if error.errno not in _ENVIRONMENT_ERRORS:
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
        from gpudeck.console.tui.launch import run_console
        from gpudeck.engine.deck import Deck

        with Deck() as deck:
            run_console(deck)
        return 0
    name, *rest = argv
    if name in ("--version", "-V"):
        from gpudeck.common.version import VERSION

        print(f"gpudeck {VERSION}")
        return 0
    if name in ("help", "--help", "-h"):
        if rest:
            return _dispatch([rest[0], "--help"])
        from gpudeck.console.cli.help import overview

        print(overview({name: load(name) for name in COMMAND_NAMES}))
        return 0
    if name not in COMMAND_NAMES:
        from gpudeck.console.cli.suggestions import unknown_command_message

        raise UserError(unknown_command_message(argv, COMMAND_NAMES))
    command = load(name)
    arguments = parse(name, command, rest)
    if arguments.flags.get("help"):
        from gpudeck.console.cli.help import command_help

        print(command_help(name, command))
        return 0
    return command.run(arguments)
