import os
import time
from contextlib import suppress
from subprocess import PIPE, Popen
from sys import executable

from gpudeck.engine.probes.processes import read_process
from gpudeck.engine.supervisor import process_tree
from tests.support.decks import wait_until

BLOCK = 200 << 20
FORKS = f"""
import os, signal, sys
block = b"x" * {BLOCK}
for _ in sys.stdin:
    print(os.fork() or signal.pause(), flush=True)
"""


def test_shared_pages_count_once_while_processes_come_and_go(monkeypatch):
    with Popen([executable, "-c", FORKS], stdin=PIPE, stdout=PIPE, bufsize=0) as parent:
        members = [read_process(parent.pid)]

        def fork():
            parent.stdin.write(b"\n")
            members.append(read_process(int(parent.stdout.readline())))

        def read_and_end_one(pid, read=process_tree.memory_shared_away):
            if pid == members[2].pid:
                os.kill(members[1].pid, 9)
                os.kill(members[2].pid, 9)
                wait_until(lambda: not any(read_process(member.pid) for member in members[1:3]))
            return read(pid)

        try:
            meter, now = process_tree.MemoryMeter(), time.monotonic()
            fork()
            seen = [meter.measure(members)[0]]
            with monkeypatch.context() as patch:
                patch.setattr(
                    process_tree.time, "monotonic", lambda: now
                )  # too soon to read PSS again
                fork()
                fork()
                seen.append(meter.measure(members)[0])
            monkeypatch.setattr(process_tree, "memory_shared_away", read_and_end_one)
            seen.append(process_tree.MemoryMeter().measure(members)[0])
        finally:
            for member in members[1:]:
                with suppress(ProcessLookupError):
                    os.kill(member.pid, 9)
    assert all(BLOCK < size < 1.2 * BLOCK for size in seen), seen
