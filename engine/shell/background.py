"""Makes the failure of work that a script starts with `&` count.

Only the shell that started a process learns how it ended, and a bare `wait` or the script's end
throws that away. A subshell around the work would change what `$!` names. So the shell lists the
pids that it starts, and asks for their statuses just before they would be lost.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from gpudeck.engine.shell import killed, syntax
from gpudeck.engine.shell.pipelines import SIGPIPE, case_pattern
from gpudeck.engine.shell.scope import Scope, lines_of, notes_below
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit, Launch, Stage

_STARTED = "background-started"  # each shell has such a file, with a pid on each line
_FAILED = "background-failed"  # each line has a pid and its status
_TESTED = "background-tested"  # each line has a `wait PID` whose status the script tested
_SHELL_PID = "$(exec /bin/sh -c 'echo $PPID')"  # unlike `$$`, it differs in a subshell
_NOT_A_CHILD = 127
# `wait` cannot run in a subshell, so these are set in the script's shell for a moment.
_VARIABLES = "_gpudeck_flags _gpudeck_list _gpudeck_pid _gpudeck_status _gpudeck_result"


def checks(script: Script, scope: Scope, *, shares_its_shell: bool) -> Iterator[Edit]:
    """Yield the edits that check the script's launches, and those of text that shares its shell."""
    launches = [
        launch
        for launch in script.launches
        if _is_work(script, launch)
        and (scope.is_own or any(map(script.is_plainly_work, script.within(launch))))
    ]
    if not (launches or (shares_its_shell and scope.is_own)):
        return
    lone_commands = [pipeline for pipeline in script.pipelines if len(pipeline.stages) == 1]
    waits_by_pid = shares_its_shell or any(p.stages[0].waits_by_pid for p in lone_commands)
    pids = f'{scope.shared_note(_STARTED)}-"{_SHELL_PID}"'
    note = _note_failure(scope, waits_by_pid=waits_by_pid)
    collect = _collect_ended(pids, note)

    for launch in launches:
        yield Edit(launch.after, launch.after, f' {{ echo "$!" >>{pids} || :; }} 2>/dev/null;')
    for pipeline in lone_commands:
        command = pipeline.stages[0]
        if command.texts == ["wait"]:
            # zsh complains of a pid that the script has already waited for.
            yield from _before(command, f"{_wait_for_all(pids, note, quietly=waits_by_pid)} &&")
        elif command.waits_by_pid and script.is_handled(pipeline):
            yield from _before(command, f"{_note_tested(script, command, scope)};")
        elif _ends_the_shell(command):
            yield from _before(command, f"{collect};")
    for start, end in syntax.subshells(script.text):
        if any(start < launch.after <= end for launch in launches):
            is_ended = script.between(start, end).rstrip(" \t").endswith(("\n", "&", ";"))
            yield Edit(end, end, f"{'' if is_ended else ';'} {collect} ")
    if not scope.is_sourced and syntax.ends_cleanly(script.text):
        end = len(os.fsencode(script.text))
        yield Edit(end, end, f"\n\n{collect}")


def failure(folder: str) -> int | None:
    """Return the status of background work whose failure the script's shell saw and dropped."""
    # `wait` gives the status of only the last pid that it is told.
    excused = {line.rpartition(" ")[2] for line in lines_of(f"{folder}/{_TESTED}")}
    excused |= set(map(str, killed.pids(folder)))
    for path in notes_below(folder, _FAILED):
        for line in lines_of(path) or ["unknown"]:  # it is empty if the disk was full
            pid, _, status = line.partition(" ")
            if pid not in excused:
                return int(status or 1)
    return None


def started(folder: str) -> set[int]:
    """Return the pids of the work that the script started and did not wait for."""
    _, _, names = next(os.walk(folder), ("", [], []))
    paths = (f"{folder}/{name}" for name in names if name.startswith(f"{_STARTED}-"))
    return {int(line) for path in paths for line in lines_of(path) if line.isdigit()}


def _before(command: Stage, text: str) -> Iterator[Edit]:
    """Yield the edits that make one group of this text and the command."""
    yield Edit(command.start, command.start, f"{{ {text} ")
    yield Edit(command.end, command.end, "; }")


def _ends_the_shell(command: Stage) -> bool:
    name, *arguments = command.texts or [""]
    return name == "exit" or (name == "exec" and bool(arguments))


def _is_work(script: Script, launch: Launch) -> bool:
    """Say whether any status of the launch but 0 would mean that work has failed."""
    body = script.within(launch)
    if body and script.is_launch(body[0]) and len(body[0].stages) > 1:
        last = body[0].stages[-1]  # the stages before it have their own checks
        body = script.body(last) or [body[0]._replace(stages=(last,))]
    elif len(body) == 1:
        body = script.body(body[0].stages[0]) or body
    # Work that may be skipped, as in `[ -e done ] && work`, is still more likely to have crashed.
    return any(script.is_work(stage) for pipeline in body for stage in pipeline.stages) and not (
        body[-1].stages[-1].words and script.statuses_for_no(body[-1].stages[-1])
    )


def _note_failure(scope: Scope, *, waits_by_pid: bool) -> str:
    """Return text that notes the pid and status in our variables, if that is a failure."""
    harmless = [0, SIGPIPE]
    if waits_by_pid:
        harmless.append(_NOT_A_CHILD)
    path = scope.note(_FAILED)
    return (
        f"case $_gpudeck_status in {case_pattern(harmless)}) ;; "
        f'*) echo "$_gpudeck_pid $_gpudeck_status" >>{path} || :;; esac'
    )


def _note_tested(script: Script, wait: Stage, scope: Scope) -> str:
    """Return text that notes the words of this `wait`, as the shell expands them."""
    words = script.between(wait.words[0].start, wait.words[-1].end)
    return f"( echo {words} >>{scope.shared_note(_TESTED)} ) 2>/dev/null || :"


def _wait_for_all(pids: str, note: str, *, quietly: bool) -> str:
    """Return text that waits for each pid, and fails as `wait` does if a trap interrupts it."""
    wait = 'wait "$_gpudeck_pid"' + (" 2>/dev/null" if quietly else "")
    return (
        "{ _gpudeck_flags=$-; set +x; } 2>/dev/null; "
        f"_gpudeck_result=0 _gpudeck_list={pids}; "
        'if [ -e "$_gpudeck_list" ]; then while IFS= read -r _gpudeck_pid; do '
        f"_gpudeck_status=0; {wait} || _gpudeck_status=$?; "
        'if [ "$_gpudeck_status" -gt 128 ] && kill -0 "$_gpudeck_pid" 2>/dev/null; '
        f'then _gpudeck_result=$_gpudeck_status; break; fi; {note}; done <"$_gpudeck_list"; '
        '[ "$_gpudeck_result" != 0 ] || command -p rm -f "$_gpudeck_list"; fi; '
        f"{{ case $_gpudeck_flags in *x*) set -x;; esac; {_leave()}; }} 2>/dev/null"
    )


def _collect_ended(pids: str, note: str) -> str:
    """Return text that asks for the statuses of the pids that have ended, and keeps `$?`.

    The pause lets a program that cannot start end first. One that ends later is the supervisor's.
    """
    return (
        f"{{ _gpudeck_result=$?; _gpudeck_list={pids}; "
        'if [ -e "$_gpudeck_list" ]; then command -p sleep 0.05 || :; '
        "while IFS= read -r _gpudeck_pid; do _gpudeck_status=0; "
        'kill -0 "$_gpudeck_pid" || wait "$_gpudeck_pid" || _gpudeck_status=$?; '
        f'{note}; done <"$_gpudeck_list"; fi; {_leave()}; }} 2>/dev/null'
    )


def _leave() -> str:
    """Return text that removes our variables and gives the result, with no fork for a 0."""
    ending = "[ $_gpudeck_result = 0 ] || (exit $_gpudeck_result)"
    return f'eval "unset {_VARIABLES}; {ending}" && :'
