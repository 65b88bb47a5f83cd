"""`gpudeck daemon`: start, stop or install the daemon."""

from __future__ import annotations

from gpudeck.common.errors import UserError, suggest
from gpudeck.console.cli.arguments import JSON, Arguments, Command
from gpudeck.console.cli.output import open_deck, print_json, say

_ACTIONS = ("start", "stop", "status", "install")


def daemon(arguments: Arguments) -> int:
    action = arguments.only_word(f"of {', '.join(_ACTIONS)}")
    if action not in _ACTIONS:
        raise UserError(f"`gpudeck daemon` cannot '{action}'.{suggest(action, _ACTIONS)}")
    deck = open_deck()
    if action == "install":
        say(deck.install_daemon())
    elif action == "start":
        deck.start_daemon()
    elif action == "stop":
        deck.stop_daemon()
    pid = deck.daemon_pid()
    if arguments.flags.get("json"):
        print_json({"running": pid is not None, "pid": pid})
    elif action != "install":
        print(f"The daemon is {f'running, as process {pid}' if pid else 'not running'}.")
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
