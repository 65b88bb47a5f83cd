"""Runs a full-screen program on a terminal of its own, and times and counts what it sends."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time
from contextlib import suppress

import psutil


class Probe:
    def __init__(self, command: list[str], size: tuple[int, int], **environment: str) -> None:
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        variables = {**os.environ, "TERM": "tmux-256color", "LC_ALL": "C.UTF-8", **environment}
        for name in ("COLORTERM", "NO_COLOR", "COLUMNS", "LINES"):
            variables.pop(name, None)
        self._child = subprocess.Popen(
            ["setsid", "--ctty", *command], stdin=slave, stdout=slave, stderr=slave, env=variables
        )
        os.close(slave)
        self.process = psutil.Process(self._child.pid)

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()
        os.close(self._master)

    def _read(self, deadline: float) -> bytes:
        ready = select.select([self._master], [], [], max(0, deadline - time.perf_counter()))[0]
        return os.read(self._master, 1 << 16) if ready else b""

    def press(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def seconds_until(self, text: str, keys: str = "", timeout: float = 180) -> float:
        """From typing the keys until the text is sent."""
        start, seen = time.perf_counter(), b""
        self.press(keys)
        while text.encode() not in seen:
            if time.perf_counter() > start + timeout:
                raise TimeoutError(f"{text!r} never showed after {seen[-2000:]!r}")
            seen = seen[-4096:] + self._read(start + timeout)
        return time.perf_counter() - start

    def bytes_during(self, seconds: float) -> int:
        deadline, count = time.perf_counter() + seconds, 0
        while time.perf_counter() < deadline:
            count += len(self._read(deadline))
        return count

    @property
    def cpu_seconds(self) -> float:
        """Its own, and that of its children, whether they are alive or have ended."""
        seconds = 0.0
        for process in (self.process, *self.process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(process.cpu_times()[:4])
        return seconds


def peak_memory(pid: int) -> int:
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if "VmHWM" in line)
