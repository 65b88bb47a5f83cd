"""Makes the failure of work that a script starts with `&` count.

Only the shell that started a process learns how it ended, and a bare `wait` or the script's end
throws that away. A subshell around the work would change what `$!` names. So the shell lists the
pids that it starts, and asks for their statuses just before they would be lost.
"""

from __future__ import annotations

import glob
import os
import shlex
from collections.abc import Iterator

from gpudeck.engine.shell import syntax
from gpudeck.engine.shell.pipelines import SIGPIPE, STOPPED, case_pattern, noted_status
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit, Launch

_FAILED, _STARTED = "background-failed", "background-started"
_SHELL_PID = "$(exec /bin/sh -c 'echo $PPID')"  # unlike `$$`, it differs in a subshell
_NOT_A_CHILD, _KILLED = 127, 137
# `wait` cannot run in a subshell, so these are set in the script's shell for a moment.
_VARIABLES = "_gpudeck_flags _gpudeck_list _gpudeck_pid _gpudeck_status _gpudeck_result"


def checks(script: Script, folder: str) -> Iterator[Edit]:
    """Yield the edits that check the script's launches. They keep their notes in `folder`."""
    launches = [launch for launch in script.launches if _is_work(script, launch)]
    lone = [p for p in script.pipelines if len(p.stages) == 1 and p.stages[0].words]
    named_waits = [p for p in lone if p.stages[0].texts[0] == "wait" and p.stages[0].texts[1:]]
    if not launches or any(map(script.is_handled, named_waits)):
        return  # it starts no work, or sees to the statuses itself
    pids = f'{shlex.quote(f"{folder}/{_STARTED}")}-"{_SHELL_PID}"'
    harmless = [0, SIGPIPE, *STOPPED]
    harmless += [_KILLED] if script.sends_sigkill else []
    harmless += [_NOT_A_CHILD] if named_waits else []
    note = (
        f"case $_gpudeck_status in {case_pattern(harmless)}) ;; "
        f'*) echo "$_gpudeck_status" >>{shlex.quote(f"{folder}/{_FAILED}")} || :;; esac'
    )
    collect = _collect_ended(pids, note)
    # zsh complains of a pid that the script has already waited for.
    wait_for_all = _wait_for_all(pids, note, quietly=bool(named_waits))
    for launch in launches:
        yield Edit(launch.after, launch.after, f' {{ echo "$!" >>{pids} || :; }} 2>/dev/null;')
    for pipeline in lone:
        if (words := pipeline.stages[0].texts) == ["wait"]:
            yield Edit(pipeline.start, pipeline.start, f"{{ {wait_for_all} && ")
            yield Edit(pipeline.end, pipeline.end, "; }")
        elif words[0] == "exit":
            yield Edit(pipeline.start, pipeline.start, f"{{ {collect}; ")
            yield Edit(pipeline.end, pipeline.end, "; }")
    for start, end in syntax.subshells(script.text):
        if any(start < launch.after <= end for launch in launches):
            is_ended = script.between(start, end).rstrip(" \t").endswith(("\n", "&", ";"))
            yield Edit(end, end, f"{'' if is_ended else ';'} {collect} ")
    if syntax.ends_cleanly(script.text):
        end = len(os.fsencode(script.text))
        yield Edit(end, end, f"\n\n{collect}")


def failure(folder: str) -> int | None:
    """Return the status of background work whose failure the script's shell saw and dropped."""
    return noted_status(f"{glob.escape(folder)}/{_FAILED}")


def started(folder: str) -> set[int]:
    """Return the pids of the work that the script started and did not wait for."""
    pids: set[int] = set()
    for path in glob.glob(f"{glob.escape(folder)}/{_STARTED}-*"):
        with open(path) as file:
            pids.update(map(int, file.read().split()))
    return pids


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
        body[-1].stages[-1].words and script.answers(body[-1].stages[-1])
    )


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
