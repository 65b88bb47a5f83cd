"""`gpudeck daemon`: start, stop or install the daemon."""

from __future__ import annotations

from gpudeck.common.errors import UserError, suggest
from gpudeck.console.cli.arguments import JSON, Arguments, Command
from gpudeck.console.cli.output import open_deck, print_json, say
from gpudeck.engine import wake

_ACTIONS = ("start", "stop", "status", "install")


def daemon(arguments: Arguments) -> int:
    action = arguments.only_word(f"of {', '.join(_ACTIONS)}")
    if action not in _ACTIONS:
        raise UserError(f"`gpudeck daemon` cannot '{action}'.{suggest(action, _ACTIONS)}")
    deck = open_deck()
    if action == "install":
        from gpudeck.engine.actions.autostart import install

        say(install(deck.folder))
    elif action == "start":
        deck.start_daemon()
    elif action == "stop":
        wake.stop_daemon(deck.folder)
    process = wake.running_daemon(deck.folder)
    if arguments.flags.get("json"):
        print_json({"running": process is not None, "pid": process.pid if process else None})
    elif action != "install":
        print(
            f"The daemon is {f'running, as process {process.pid}' if process else 'not running'}."
        )
    if problem := deck.problem():
        say(problem)
    return 0


COMMAND = Command(
    daemon,
    "Control the daemon, which normally starts and stops by itself",
    "|".join(_ACTIONS),
    "gpudeck daemon install",
    (JSON,),
    notes="`stop` leaves jobs running. `install` has the queue carry on after a reboot.",
    completer=_ACTIONS,
)
