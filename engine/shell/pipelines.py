"""Makes a failure anywhere in a pipeline count, as in `python train.py | tee log`.

`set -o pipefail` cannot do that: dash lacks it, it fails `yes | head`, and a later command hides
what it found. So a check after each pipeline returns a stage's failure, and notes it in a file for
the supervisor unless the script handles it. The checks run in subshells and keep their values in
positional parameters, so that they touch none of the script's variables.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator

from gpudeck.engine.probes import programs
from gpudeck.engine.shell.killed import WRAPPERS
from gpudeck.engine.shell.killing import was_killed
from gpudeck.engine.shell.scope import Scope, lines_of, new_key, notes_below
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit, Pipeline, Stage

SIGPIPE = 141
_INTERRUPTED = (138, 140)  # how `wait` ends when a trap takes SIGUSR1 or SIGUSR2
# How Python, Rust and xargs end when they find their pipe closed, in place of by SIGPIPE.
_BROKEN_PIPE = (1, 120, 101, 123, 125)
_FAILED = "pipeline-failed"
_STAGE_STATUSES = {"bash": '"${PIPESTATUS[@]}"', "zsh": '"${pipestatus[@]}"'}
_STOPS_READING = re.compile(
    r"head( |$)|(z|e|f|)(grep|rg) (.* )?(-[a-zA-Z]*[qml]|--(quiet|silent|max-count))"
    r"|sed .*(\d|\b)[qQ]\b|[gm]?awk .*\bexit\b",
    re.DOTALL,
)


def checks(script: Script, scope: Scope) -> Iterator[Edit]:
    """Yield the edits that check the script's pipelines."""
    guarded = _guarded_work(script)
    for pipeline in script.pipelines:
        counts = scope.is_own or script.is_plainly_work(pipeline)
        if counts and (_needs_a_check(script, pipeline) or pipeline in guarded):
            yield from _PipelineCheck(script, pipeline, scope).edits()


def checked_in_fish(text: str) -> str:
    """Return fish's text with a check of its last pipeline."""
    if "|" not in text or "$pipestatus" in text:
        return text
    return f"{text}\nfor s in $pipestatus; contains $s 0 {SIGPIPE}; or exit $s; end"


def failure(folder: str) -> int | None:
    """Return the status of a stage whose failure nothing in the job took into account."""
    for path in notes_below(folder, _FAILED):
        return int((lines_of(path) or ["1"])[0])  # it is empty if the disk was full
    return None


def case_pattern(statuses: Iterable[int]) -> str:
    """Return the pattern with which a shell's `case` matches any of these statuses."""
    return "|".join(map(str, sorted(set(statuses))))


def _needs_a_check(script: Script, pipeline: Pipeline) -> bool:
    if len(pipeline.stages) == 1:
        # The status of these stands for a failure that has no other check.
        command = pipeline.stages[0]
        return command.waits_by_pid or script.function_of(command) in script.tested_functions
    if script.stages_are_tested(pipeline):
        return False
    # `n=$(cat list | wc -l)` is a question, and `best=$(python pick.py | tail -1)` is work.
    does_work = any(programs.does_the_work(stage.texts) for stage in pipeline.stages)
    return does_work or not pipeline.context.substituted


def _guarded_work(script: Script) -> list[Pipeline]:
    """Return the work whose failure its block's status would not tell from a test's answer."""
    bodies = [script.body(s) for p in script.pipelines if len(p.stages) > 1 for s in p.stages]
    found = filter(None, map(script.guarded_work, bodies))
    lone_commands = (pipeline for pipeline in found if len(pipeline.stages) == 1)
    return [pipeline for pipeline in lone_commands if script.is_work(pipeline.stages[0])]


class _PipelineCheck:
    """Writes the shell text that checks one pipeline."""

    def __init__(self, script: Script, pipeline: Pipeline, scope: Scope) -> None:
        self._script, self._pipeline, self._scope = script, pipeline, scope
        key = new_key()
        self._to_return = scope.note(f"pipeline-{key}")  # a failure, for its status
        self._closed = scope.note(f"closed-{key}")  # a reader has had enough
        self._is_retried = script.is_retried(pipeline)
        own = f"-{key}" if self._is_retried else ""  # since a later success takes it back
        self._failed = scope.note(f"{_FAILED}{own}")
        self._is_launch = script.is_launch(pipeline)
        self._is_handled = script.is_handled(pipeline) and not self._is_launch
        # A command after it would change `$!` or `PIPESTATUS`.
        self._has_verdict = not (self._is_launch or script.stages_are_read(pipeline))
        self._early_reader = max(
            (n for n, stage in enumerate(pipeline.stages) if stops_reading(stage)), default=0
        )

    def edits(self) -> Iterator[Edit]:
        """Yield the edits that note each stage's failure, and return it after the pipeline."""
        script, pipeline = self._script, self._pipeline
        *feeders, last = pipeline.stages
        # Only a subshell around a stage can tell whether it ended before its reader did.
        statuses = _STAGE_STATUSES.get(script.dialect)
        wraps = not (statuses and self._has_verdict) or self._early_reader > 0
        if not feeders and last.waits_by_pid:  # the check gets what it waited for in their place
            statuses = f"- {script.between(last.words[-1].start, last.words[-1].end)}"
        if self._has_verdict:
            yield Edit(pipeline.start, pipeline.start, "{ ")
        stage_checks = []
        for index, stage in enumerate(pipeline.stages):
            if wraps:
                yield from self._wrapped(index, stage)
            elif stage in feeders:
                stage_checks.append(self._note_failure(stage, f"${{{index + 2}}}"))
        if self._has_verdict:
            # Before `&&`, a utility's status is an answer.
            if not pipeline.link or programs.does_the_work(last.texts):
                stage_checks.append(self._note_failure(last, "$1"))
            yield Edit(pipeline.end, pipeline.end, f"; {self._verdict(statuses, stage_checks)}; }}")

    def _verdict(self, statuses: str | None, stage_checks: list[str]) -> str:
        """Return text that ends with the pipeline's own status, or else with a stage's failure.

        The first comes before `&&`, so that `set -e` and an ERR trap do not see it twice.
        """
        note, remove = self._to_return, "command -p rm -f"
        tidy = f"{remove} {self._closed}; " if self._early_reader else ""
        own = (
            f'set -- "$?" {statuses or ""}; set +e; {"".join(stage_checks)}{tidy}'
            f'case $1 in 0) ;; *) [ ! -e {note} ] || {remove} {note};; esac; exit "$1"'
        )
        hidden = (
            f'if [ -e {note} ]; then set -- "$(command -p tail -n 1 {note} || :)"; '
            f'{remove} {note}; exit "${{1:-1}}"; fi'
        )
        if self._is_retried:
            hidden += f"; {remove} {self._failed}"
        return f"( {own} ) 2>/dev/null && ( {hidden} ) 2>/dev/null"

    def _note_failure(self, stage: Stage, status: str) -> str:
        """Return text that notes the stage's status if it is a failure."""
        notes = [] if self._is_handled else [self._failed]
        if self._has_verdict and stage != self._pipeline.stages[-1]:
            notes.append(self._to_return)
        if not notes or programs.is_helper(stage.texts) or self._is_expected_to_fail(stage):
            return ""
        harmless = case_pattern(self._harmless_statuses(stage))
        writes = "; ".join(f'echo "{status}" >>{note}' for note in notes)
        otherwise = f"{self._is_excused(stage)} || {{ {writes}; }}"
        return f"case {status} in {harmless}) ;; *) {otherwise};; esac; "

    def _is_excused(self, stage: Stage) -> str:
        """Return a test of whether the script ended the stage, or a trap interrupted its `wait`."""
        if stage.waits_by_pid:
            # Bash still knows a job's status afterwards, and the check of its launch will ask.
            words = '"$@"' if self._script.dialect != "bash" or "%" not in stage.texts[-1] else ""
            return 'kill -0 "${3-}" || ' + was_killed(self._scope, f"wait {words}")
        return was_killed(self._scope, "stage" if self._is_launch else 'stage "$$"')

    def _is_expected_to_fail(self, stage: Stage) -> bool:
        """Say whether the stage only asks something, and the script hides its errors."""
        if not stage.words or stage.waits_by_pid:
            return False
        is_work = programs.does_the_work(stage.texts) or self._script.function_of(stage)
        only_asks = self._pipeline.context.substituted or not is_work
        return only_asks and self._script.hides_errors(stage)

    def _harmless_statuses(self, stage: Stage) -> list[int]:
        statuses = [0, SIGPIPE, *self._script.statuses_for_no(stage)]
        if stage.waits_by_pid:
            statuses += _INTERRUPTED
        return statuses

    def _wrapped(self, index: int, stage: Stage) -> Iterator[Edit]:
        """Yield the edits that run a stage in a subshell, which notes how it ends."""
        script, is_last = self._script, index == len(self._pipeline.stages) - 1
        set_up, at_exit = "", "" if is_last else self._note_failure(stage, "$1")
        if at_exit and index < self._early_reader:
            is_broken_pipe = f"case $1 in {case_pattern(_BROKEN_PIPE)}) ;; *) false;; esac"
            at_exit = f"[ -e {self._closed} ] && {is_broken_pipe} || {at_exit}"
        elif 0 < index == self._early_reader and not (is_last and self._is_launch):
            set_up, at_exit = f"command -p rm -f {self._closed}; ", f"{at_exit}: >>{self._closed}; "
        if not at_exit:
            return
        is_command = stage.words and not script.function_of(stage)
        if is_command and script.dialect in _STAGE_STATUSES:
            set_up += "trap - ERR; "  # it would write into the pipe
        if is_command and self._is_launch:  # `kill $(jobs -p)` would reach only the subshell
            set_up += f"/bin/sh -c 'echo $PPID' >>{self._scope.shared_note(WRAPPERS)} || :; "
        trap = shlex.quote(f'{{ set -- "$?"; set +e; {at_exit}exit "$1"; }} 2>/dev/null')
        before, after = f"( {{ {set_up}trap {trap} EXIT; }} 2>/dev/null; ", " )"
        if is_last:  # bash would run an ERR trap for the subshell, and again for the pipeline
            before, after = f"{{ {before}", f"{after} && :; }}"
        yield Edit(stage.start, stage.start, before)
        yield Edit(stage.end, stage.end, after)


def stops_reading(stage: Stage) -> bool:
    """Say whether the stage may end before its input does, and so close the pipe."""
    arguments = stage.texts[programs.program_index(stage.texts) + 1 :]
    return bool(_STOPS_READING.match(" ".join([programs.program(stage.texts), *arguments])))
