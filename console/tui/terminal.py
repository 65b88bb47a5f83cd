"""Finds out what the terminal can do, and closes the console when the terminal goes away."""

from __future__ import annotations

import asyncio
import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_GRACE = 5.0  # seconds for an orderly exit once the terminal is gone


def original_environment() -> Mapping[str, str]:
    """Return the environment as the shell passed it.

    Python rewrites a C locale to C.UTF-8 as it starts.
    """
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return os.environ
    return dict(entry.partition("=")[::2] for entry in entries)


def locale_is_utf8(environment: Mapping[str, str]) -> bool:
    """Tell whether the locale is UTF-8.

    It goes by the name, as a locale that SSH passes on is often not installed here.
    """
    name = next(filter(None, map(environment.get, ("LC_ALL", "LC_CTYPE", "LANG"))), "C")
    return "utf8" in name.lower().replace("-", "")


def copy_through_tmux(text: str) -> None:
    """Copy text to the clipboard by way of a tmux buffer, if we run inside tmux.

    tmux drops a program's OSC 52 by default, but sends its own for a buffer.
    """
    if os.environ.get("TMUX"):
        with suppress(OSError, subprocess.TimeoutExpired):
            command = ["tmux", "load-buffer", "-w", "-"]
            subprocess.run(command, input=text.encode(), capture_output=True, timeout=2)


@contextmanager
def exit_with_terminal(leave: Callable[[], object]) -> Iterator[None]:
    """Call `leave` in the running loop on a hang-up or SIGTERM.

    The terminal is watched too, since a shell that ignores SIGHUP passes none on.
    """
    loop, left = asyncio.get_running_loop(), threading.Event()

    def hang_up() -> None:
        with open(os.devnull, "r+b") as nowhere:
            for descriptor in (0, 1, 2):
                os.dup2(nowhere.fileno(), descriptor)
        # If a write has already failed, Textual's output thread is dead and its exit may block.
        threading.Thread(target=lambda: left.wait(_GRACE) or os._exit(1), daemon=True).start()
        leave()

    def watch() -> None:
        terminal = select.poll()
        terminal.register(0, select.POLLHUP)
        terminal.poll()
        if not left.is_set():
            os.kill(os.getpid(), signal.SIGHUP)

    before = {number: signal.getsignal(number) for number in (signal.SIGHUP, signal.SIGTERM)}
    loop.add_signal_handler(signal.SIGHUP, hang_up)
    loop.add_signal_handler(signal.SIGTERM, leave)
    if os.isatty(0):
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        left.set()
        for number, handler in before.items():
            loop.remove_signal_handler(number)
            # After a hang-up more may follow, and the caller has yet to clear up.
            signal.signal(number, handler if os.isatty(0) else signal.SIG_IGN)
