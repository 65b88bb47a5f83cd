"""Keeps the list of the processes that the job's scripts end on purpose.

A status cannot tell that: the OOM killer sends the same signal as `kill -9`, and a server may exit
with 1 when it is told to stop. So each process is listed just before it gets its signal.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from gpudeck.engine.probes import programs
from gpudeck.engine.probes.pipes import pipe_ends
from gpudeck.engine.probes.processes import Process, all_pids, ignores, read_process
from gpudeck.engine.shell.scope import lines_of

KILLERS = ("kill", "pkill", "killall", "fuser")
KILLED = "killed"  # each line has a pid, or a word such as %1 that named one
WRAPPERS = "wrappers"  # each line has the pid of a subshell of ours, around one command
_ENDING = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_JOB_LINE = re.compile(r"(?:\[(\d+)\] *([+-]?)| ) *(\d+) (.*)")


def pids(root: str) -> set[int]:
    """Return the pids of the processes that a script has ended."""
    return _numbers(lines_of(f"{root}/{KILLED}"))


def note(root: str, words: Sequence[str], jobs: str = "") -> None:
    """List what this command is about to end. `jobs` is the output of its shell's `jobs -l`."""
    name = os.path.basename(words[0])
    number, arguments = _signal_and_rest(name, words[1:])
    if name not in KILLERS or number not in _ENDING:
        return
    named = _named_by_kill(arguments, jobs) if name == "kill" else _named_by(name, arguments)
    own = set(_lineage(os.getpid()))
    everyone = {pid: p for pid in all_pids() if pid not in own and (p := read_process(pid))}
    targets = {pid for pid in named & everyone.keys() if not ignores(pid, number)}
    with open(f"{root}/{KILLED}", "a") as file:
        specs = [word for word in arguments if word.startswith("%") and targets]
        file.write("".join(f"{each}\n" for each in (*_ended_with(targets, everyone), *specs)))
    wrappers = targets & _numbers(lines_of(f"{root}/{WRAPPERS}"))
    if commands := [p for p in everyone.values() if p.parent in wrappers and p.pid not in targets]:
        _pass_on(number, commands)


def is_killed(root: str, subject: str, *words: str) -> bool:
    """Say whether a script has ended what the check that asks has found to fail.

    That is what a `wait` with these words waited for, or else the check's own pipeline. Its word
    is then the pid of the script's shell, in whose foreground every death is a failure.
    """
    listed, word = pids(root), words[-1] if words else ""
    if subject == "wait" and word.startswith("%"):
        return word in lines_of(f"{root}/{KILLED}")
    if subject == "wait":  # the check of the launch judges what no word names
        return int(word) in listed if word.isdigit() else bool(listed)
    line = _lineage(os.getppid())
    return not listed.isdisjoint(line[1:] if line[1] in _numbers([word]) else line)


def _signal_and_rest(name: str, arguments: Sequence[str]) -> tuple[int | None, list[str]]:
    """Return the signal that a command sends, and its other arguments."""
    rest, options = list(arguments), {"kill": ("-s", "-n"), "killall": ("-s",)}.get(name, ())
    for index, word in enumerate(rest):
        if word == "--" or (name == "kill" and not word.startswith("-")):
            break
        count = 2 if word in (*options, "--signal") else 1
        value = rest[index + 1] if count == 2 else word.removeprefix("--signal=").lstrip("-")
        number = getattr(signal.Signals, f"SIG{value.upper().removeprefix('SIG')}", None)
        if word.startswith("-") and (number or value.isdigit()):
            return number or int(value), rest[:index] + rest[index + count :]
    return signal.SIGKILL if name == "fuser" else signal.SIGTERM, rest


def _named_by_kill(arguments: Sequence[str], jobs: str) -> set[int]:
    found = _numbers(arguments) - {0}
    groups = _numbers([word[1:] for word in arguments if word.startswith("-")])
    groups |= {os.getpgrp()} if "0" in arguments else set()
    for pid in all_pids() if groups else ():
        with suppress(OSError):
            found |= {pid} if os.getpgid(pid) in groups else set()
    specs = {word[1:].replace("%", "+") or "+" for word in arguments if word.startswith("%")}
    is_named = False
    for line in filter(None, map(_JOB_LINE.fullmatch, jobs.splitlines())):
        if line[1]:  # the lines after it are the job's other stages
            texts = (spec.lstrip("?") for spec in specs if not re.fullmatch(r"[\d+-]+", spec))
            is_named = bool(specs & {line[1], line[2]}) or any(text in line[4] for text in texts)
        if is_named:
            found.add(int(line[3]))
    return found


def _named_by(name: str, arguments: Sequence[str]) -> set[int]:
    """Return the pids that a program would signal, by asking one that only lists them."""
    if name == "pkill":
        queries = [["pgrep", *(word for word in arguments if word not in ("-e", "--echo"))]]
    elif name == "killall":
        queries = [["pgrep", "-x", os.path.basename(w)[:15]] for w in arguments if w[:1] != "-"]
    else:
        harmless = [re.sub(r"^--(kill|silent)$|^-[ks]+$", "", word) for word in arguments]
        harmless = [re.sub("[ks]", "", w) if re.fullmatch(r"-\w+", w) else w for w in harmless]
        kills = any(re.fullmatch(r"--kill|-[a-z]*k[a-z]*", word) for word in arguments)
        queries = [["fuser", *filter(None, harmless)]] if kills else []
    answers = (subprocess.run(q, stdin=subprocess.DEVNULL, capture_output=True) for q in queries)
    return _numbers([word for answer in answers for word in os.fsdecode(answer.stdout).split()])


def _ended_with(targets: set[int], everyone: Mapping[int, Process]) -> set[int]:
    """Return the targets, what they started, their pipelines, and shells that run nothing else."""
    children: dict[int, list[Process]] = {}
    for process in everyone.values():
        children.setdefault(process.parent, []).append(process)
    found, pending = set(), list(targets)
    while pending:
        if (pid := pending.pop()) in found:
            continue
        found.add(pid)
        siblings, parent = children[everyone[pid].parent], everyone.get(everyone[pid].parent)
        pending += [child.pid for child in children.get(pid, [])]
        pending += _piped_with(everyone[pid], siblings)
        # The job's own shell leads a session, and its outcome always counts.
        if parent and parent.pid != parent.session and _is_shell(parent):
            pending += [parent.pid] if all(each.pid in found for each in siblings) else []
    return found


def _piped_with(process: Process, siblings: Sequence[Process]) -> list[int]:
    """Return the pids of the stages next to this one. A pipe that they inherited joins nothing."""
    inherited = {end.pipe for end in pipe_ends(filter(None, [read_process(process.parent)]))}
    ends = [end for end in pipe_ends(siblings) if end.descriptor < 2 and end.pipe not in inherited]
    other_ends = {(end.pipe, not end.writes) for end in ends if end.pid == process.pid}
    return [end.pid for end in ends if (end.pipe, end.writes) in other_ends]


def _is_shell(process: Process) -> bool:
    with suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/{process.pid}/exe")) in programs.SHELLS
    return False


def _pass_on(number: int, commands: list[Process]) -> None:
    """Signal each command once the signal that was meant for it has ended our subshell."""
    if os.fork():
        return
    try:
        os.closerange(0, 256)
        deadline = time.monotonic() + 2
        while commands and time.monotonic() < deadline:
            time.sleep(0.005)
            for command in [c for c in commands if not read_process(c.parent)]:
                commands.remove(command)
                command.send(number)
    finally:
        os._exit(0)


def _lineage(pid: int) -> list[int]:
    """Return this pid and those of its ancestors."""
    line = [pid]
    while process := read_process(line[-1]):
        line.append(process.parent)
    return line


def _numbers(words: Collection[str]) -> set[int]:
    return {int(word) for word in words if word.isdecimal()}
