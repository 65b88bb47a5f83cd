"""`gpudeck doctor`: check the machine and the settings for faults."""

from __future__ import annotations

from gpudeck.console.cli.arguments import JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import Cell, open_deck, print_json, print_table

_STYLES = {"ok": "green", "warning": "yellow", "fault": "red"}


def doctor(arguments: Arguments) -> int:
    with open_deck() as deck:
        findings = deck.doctor(notify=bool(arguments.flags.get("notify")))
    if arguments.flags.get("json"):
        print_json([finding._asdict() for finding in findings])
    else:
        rows: list[list[Cell]] = []
        for check, status, detail, fix in findings:
            rows.append([(status, _STYLES[status]), check, detail])
            rows += [["", "", fix]] if fix else []
        print_table(("", "", ""), rows)
    return 1 if any(finding.status == "fault" for finding in findings) else 0


COMMAND = Command(
    doctor,
    "Check the driver, state folder, terminal, extras and cluster",
    "",
    "gpudeck doctor",
    (Flag("notify", "Send a test to each URL of the settings' notifications"), JSON),
    notes="It says how to mend each fault, and exits with 1 if there is any.",
)
