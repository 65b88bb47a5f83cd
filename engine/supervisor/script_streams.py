"""Copies a batch script's output both to its own files and to the job's log.

The log is not read back from those files, since several jobs may share one, or it may be /dev/null.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from gpudeck.engine.supervisor.log_relay import start_relay

# Like the log's relay, it belongs to neither the job nor its supervisor, and ends with its input.
_PROGRAM = """trap '' HUP INT QUIT TERM USR1 USR2 PIPE; exec 3<&0 4>&2
tee -a /dev/fd/4 <&3 2>/dev/null &"""


class Streams(NamedTuple):
    """The descriptors of a script's standard input, output and error."""

    input: int
    output: int
    error: int

    def copied_to(self, log: int) -> Streams:
        """Return the streams for the script, whose output goes to these and to the pipe `log`.

        Call it before becoming a subreaper, and close what it returns once the script has started.
        """
        output = _tee(self.output, log)
        same = os.path.sameopenfile(self.output, self.error)  # one pipe keeps their order
        return Streams(self.input, output, output if same else _tee(self.error, log))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        for descriptor in {self.output, self.error}:
            os.close(descriptor)


def _tee(file: int, log: int) -> int:
    source, sink = os.pipe()
    start_relay(_PROGRAM, source, file, log).wait()
    os.close(source)
    return sink
