"""Sends a signal to a listed process of the user's, and never to a later one with its pid."""

from __future__ import annotations

import signal

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs import api_values
from gpudeck.engine.model.gpu_activity import ListedProcess
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.process_roots import is_own


def signal_process(listed: ListedProcess, wanted: int | str) -> None:
    """Send the signal, or raise a `UserError` that says why it was not sent."""
    if not isinstance(listed, ListedProcess):
        raise UserError(
            "process: expected one that `gpu_activity` lists. A pid alone may have passed to "
            "another process."
        )
    number, pid = api_values.parsed("signal", _signal_number, wanted), listed.pid
    if listed.identity is None:
        raise UserError(f"Process {pid} cannot be seen from here, so it cannot be signalled.")
    if (process := processes.find_by_identity(listed.identity)) is None or process.pid != pid:
        raise UserError(f"Process {pid} has ended. Nothing was signalled.")
    if not is_own(pid):
        raise UserError(f"Process {pid} is {listed.user}'s. You can signal only your own.")
    process.send(number)
    if number in (signal.SIGTERM, signal.SIGINT):  # a stopped process would not act on it
        process.wake_if_stopped()


def _signal_number(value: object) -> signal.Signals:
    name = str(value).upper().removeprefix("SIG")
    try:
        return signal.Signals(int(name)) if name.isdecimal() else signal.Signals[f"SIG{name}"]
    except (KeyError, ValueError):
        raise ValueError(f"'{value}' is not a signal; write it like TERM, KILL or 15") from None
