"""Makes a failure anywhere in a pipeline count, as in `python train.py | tee log`.

`set -o pipefail` cannot do that: dash lacks it, it fails `yes | head`, and a later command hides
what it found. So a check after each pipeline returns a stage's failure, and notes it in a file for
the supervisor unless the script handles it. The checks run in subshells and keep their values in
positional parameters, so that they touch none of the script's variables.
"""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator

from gpudeck.engine.probes import programs
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit, Pipeline, Stage

SIGPIPE = 141
STOPPED = (129, 130, 143)  # how a script ends what it started in the background
_FAILED = "pipeline-failed"
_STAGE_STATUSES = {"bash": '"${PIPESTATUS[@]}"', "zsh": '"${pipestatus[@]}"'}
_HIDES_ERRORS = re.compile(r"[2&]> */dev/null|> */dev/null +2>&1")
_STOPS_READING = re.compile(
    r"head( |$)|(z|e|f|)(grep|rg) (.* )?(-[a-zA-Z]*[qml]|--(quiet|silent|max-count))"
    r"|sed .*(\d|\b)[qQ]\b|[gm]?awk .*\bexit\b",
    re.DOTALL,
)


def checks(script: Script, folder: str) -> Iterator[Edit]:
    """Yield the edits that check the script's pipelines. They keep their notes in `folder`."""
    guarded = _guarded_work(script)
    for pipeline in script.pipelines:
        first = pipeline.stages[0]
        if len(pipeline.stages) > 1:
            # `n=$(cat list | wc -l)` is a question, and `best=$(python pick.py | tail -1)` is work.
            works = any(programs.does_the_work(stage.texts) for stage in pipeline.stages)
            wanted = (works or not pipeline.context.substituted) and not script.stages_are_tested(
                pipeline
            )
        else:  # the status of these stands for a failure that has no other check
            passed_on = script.function_of(first) in script.tested_functions or pipeline in guarded
            wanted = passed_on or (first.texts[:1] == ["wait"] and len(first.words) > 1)
        if wanted:
            yield from _Check(script, pipeline, folder).edits()


def checked_in_fish(text: str) -> str:
    """Return fish's text with a check of its last pipeline."""
    if "|" not in text or "$pipestatus" in text:
        return text
    return f"{text}\nfor s in $pipestatus; contains $s 0 {SIGPIPE}; or exit $s; end"


def failure(folder: str) -> int | None:
    """Return the status of a stage whose failure nothing in the job took into account."""
    return noted_status(f"{glob.escape(folder)}/{_FAILED}*")


def noted_status(pattern: str) -> int | None:
    """Return the first status in the files that match the pattern, if there is such a file."""
    for path in sorted(glob.glob(pattern)):
        with open(path) as file:
            return int(file.readline() or 1)  # it is empty if the disk was full
    return None


def case_pattern(statuses: Iterable[int]) -> str:
    return "|".join(map(str, sorted(set(statuses))))


def _guarded_work(script: Script) -> list[Pipeline]:
    """Return the work whose failure its block's status would not tell from a test's answer."""
    bodies = [script.body(s) for p in script.pipelines if len(p.stages) > 1 for s in p.stages]
    found = filter(None, map(script.guarded_work, bodies))
    return [pipeline for pipeline in found if script.is_work(pipeline.stages[0])]


class _Check:
    """Writes the shell text that checks one pipeline."""

    def __init__(self, script: Script, pipeline: Pipeline, folder: str) -> None:
        self._script, self._pipeline = script, pipeline
        key = os.urandom(4).hex()
        self._to_return = shlex.quote(f"{folder}/pipeline-{key}")  # a failure, for its status
        self._closed = shlex.quote(f"{folder}/closed-{key}")  # a reader has had enough
        self._is_retried = script.is_retried(pipeline)
        own = f"-{key}" if self._is_retried else ""  # since a later success takes it back
        self._failed = shlex.quote(f"{folder}/{_FAILED}{own}")
        self._is_launch = script.is_launch(pipeline)
        self._is_handled = script.is_handled(pipeline) and not self._is_launch
        # A command after it would change `$!` or `PIPESTATUS`.
        self._has_verdict = not (self._is_launch or script.stages_are_read(pipeline))
        self._early_reader = max(
            (n for n, stage in enumerate(pipeline.stages) if _stops_reading(stage)), default=0
        )

    def edits(self) -> Iterator[Edit]:
        script, pipeline = self._script, self._pipeline
        if self._is_launch and script.signals_its_jobs and script.sends_sigkill:
            return  # no subshell can pass that signal on
        *feeders, last = pipeline.stages
        # Only a subshell around a stage can tell whether it ended before its reader did.
        statuses = _STAGE_STATUSES.get(script.dialect)
        wraps = not (statuses and self._has_verdict) or self._early_reader > 0
        if self._has_verdict:
            yield Edit(pipeline.start, pipeline.start, "{ ")
        tests = []
        for index, stage in enumerate(pipeline.stages):
            if wraps:
                yield from self._wrapped(index, stage)
            elif stage in feeders:
                tests.append(self._test(stage, f"${{{index + 2}}}"))
        if self._has_verdict:
            # Before `&&`, a utility's status is an answer.
            if not pipeline.link or programs.does_the_work(last.texts):
                tests.append(self._test(last, "$1"))
            yield Edit(pipeline.end, pipeline.end, f"; {self._verdict(statuses, tests)}; }}")

    def _verdict(self, statuses: str | None, tests: list[str]) -> str:
        """Return text that ends with the pipeline's own status, or else with a stage's failure.

        The first comes before `&&`, so that `set -e` and an ERR trap do not see it twice.
        """
        note, remove = self._to_return, "command -p rm -f"
        tidy = f"{remove} {self._closed}; " if self._early_reader else ""
        own = (
            f'set -- "$?" {statuses or ""}; set +e; {"".join(tests)}{tidy}'
            f'case $1 in 0) ;; *) [ ! -e {note} ] || {remove} {note};; esac; exit "$1"'
        )
        hidden = (
            f'if [ -e {note} ]; then set -- "$(command -p tail -n 1 {note} || :)"; '
            f'{remove} {note}; exit "${{1:-1}}"; fi'
        )
        if self._is_retried:
            hidden += f"; {remove} {self._failed}"
        return f"( {own} ) 2>/dev/null && ( {hidden} ) 2>/dev/null"

    def _test(self, stage: Stage, status: str) -> str:
        """Return text that notes the stage's status if it is a failure."""
        script, context = self._script, self._pipeline.context
        is_probe = context.substituted or not (
            programs.does_the_work(stage.texts) or script.function_of(stage)
        )
        if (
            stage.words
            and stage.texts[0] != "wait"
            and is_probe
            and _HIDES_ERRORS.search(script.source(stage))
        ):
            return ""  # its failure is expected
        notes = [] if self._is_handled else [self._failed]
        notes += (
            [self._to_return] if self._has_verdict and stage != self._pipeline.stages[-1] else []
        )
        if not notes or programs.is_helper(stage.texts):
            return ""
        harmless = [0, SIGPIPE, *script.answers(stage)]
        if context.background or stage.texts[:1] == ["wait"]:
            harmless += [*STOPPED, 137] if script.sends_sigkill else STOPPED
        if stage.texts[:1] == ["wait"]:
            harmless += [138, 140]  # a trap for SIGUSR1 or SIGUSR2 has interrupted it
        writes = "; ".join(f'echo "{status}" >>{note}' for note in notes)
        return f"case {status} in {case_pattern(harmless)}) ;; *) {writes};; esac; "

    def _wrapped(self, index: int, stage: Stage) -> Iterator[Edit]:
        """Yield the edits that run a stage in a subshell, which notes how it ends."""
        script, is_last = self._script, index == len(self._pipeline.stages) - 1
        set_up, at_exit = "", "" if is_last else self._test(stage, "$1")
        if at_exit and index < self._early_reader:
            at_exit = f"[ -e {self._closed} ] || {at_exit}"
        elif 0 < index == self._early_reader and not (is_last and self._is_launch):
            set_up, at_exit = f"command -p rm -f {self._closed}; ", f"{at_exit}: >>{self._closed}; "
        if not at_exit:
            return
        if stage.words and script.dialect in _STAGE_STATUSES and not script.function_of(stage):
            set_up += "trap - ERR; "  # it would write into the pipe
        trap = shlex.quote(f'{{ set -- "$?"; set +e; {at_exit}exit "$1"; }} 2>/dev/null')
        before, after = f"( {{ {set_up}trap {trap} EXIT; }} 2>/dev/null; ", " )"
        if index == 0 and self._is_launch and script.signals_its_jobs:
            # The signal comes to the subshell, which must pass it on.
            before += "{ "
            after = ' & { trap \'kill "$!"; exit 143\' TERM HUP; wait "$!"; } 2>/dev/null; } )'
        if is_last:  # bash would run an ERR trap for the subshell, and again for the pipeline
            before, after = f"{{ {before}", f"{after} && :; }}"
        yield Edit(stage.start, stage.start, before)
        yield Edit(stage.end, stage.end, after)


def _stops_reading(stage: Stage) -> bool:
    """Say whether the stage may end before its input does, and so close the pipe."""
    arguments = stage.texts[programs.program_index(stage.texts) + 1 :]
    return bool(_STOPS_READING.match(" ".join([programs.program(stage.texts), *arguments])))
