"""Works out what shell text does with the statuses of its commands."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Collection
from functools import cached_property

from gpudeck.engine.probes import programs
from gpudeck.engine.shell import syntax
from gpudeck.engine.shell.syntax import Launch, Pipeline, Stage

_COMMENT = re.compile(r"(^|\s)#.*")
_STAGE_STATUSES = re.compile(r"\$\{?pipestatus", re.IGNORECASE)
_STATUS = re.compile(r"\$\{?(\?|pipestatus)", re.IGNORECASE)
_PRINTS = re.compile(r"(echo|printf)\b")
_ASSIGNMENT = re.compile(r"(?:(?:local|declare|export) +)?(\w+)=\S+")
_HIDES_ERRORS = re.compile(r"[2&]> */dev/null|> */dev/null +2>&1")


class Script:
    """A script is shell text, for the shell whose program has the name `dialect`.

    `tested` has the commands whose status is tested by other text that runs in the same shell.
    """

    def __init__(self, text: str, dialect: str = "sh", tested: Collection[str] = ()) -> None:
        self.text, self.dialect, self._tested_elsewhere = text, dialect, set(tested)
        self.pipelines = syntax.pipelines(text)
        self.launches = syntax.launches(text)
        self._bytes = os.fsencode(text)
        self._starts = [pipeline.start for pipeline in self.pipelines]
        self._functions = {pipeline.context.function for pipeline in self.pipelines}

    def between(self, start: int, end: int) -> str:
        return os.fsdecode(self._bytes[start:end])

    def source(self, part: Stage | Pipeline) -> str:
        return self.between(part.start, part.end)

    def within(self, part: Stage | Launch) -> list[Pipeline]:
        """Return the pipelines in this part of the text, without those in substitutions."""
        first, last = bisect_left(self._starts, part.start), bisect_left(self._starts, part.end)
        return [
            pipeline
            for pipeline in self.pipelines[first:last]
            if pipeline.end <= part.end and not pipeline.context.substituted
        ]

    def defines(self, function: str) -> bool:
        return function in self._functions

    def hides_errors(self, stage: Stage) -> bool:
        return _HIDES_ERRORS.search(self.source(stage)) is not None

    def is_plainly_work(self, pipeline: Pipeline) -> bool:
        """Say whether it is work even in a tool's script, where many a probe is meant to fail."""
        stages = [stage for stage in pipeline.stages if not self.hides_errors(stage)]
        is_logged = any(programs.program(stage.texts) == "tee" for stage in pipeline.stages[1:])
        return not pipeline.context.substituted and any(
            programs.runs_a_project(stage.texts)
            or (is_logged and (stage.is_block or programs.does_the_work(stage.texts)))
            for stage in stages
        )

    def function_of(self, stage: Stage) -> str:
        """Return the name of the script's function that the stage calls, if it calls one."""
        name = stage.texts[programs.program_index(stage.texts)] if stage.words else ""
        return name if name in self._functions else ""

    def body(self, stage: Stage) -> list[Pipeline]:
        """Return the pipelines of the block that the stage is, or of the function that it calls."""
        if name := self.function_of(stage):
            found = (p for p in self.pipelines if p.context.function == name)
            return [pipeline for pipeline in found if not pipeline.context.substituted]
        return self.within(stage) if stage.is_block else []

    def is_work(self, stage: Stage) -> bool:
        """Say whether the stage is a command, and neither a small utility nor a monitor."""
        return not (programs.is_utility(stage.texts) or programs.is_helper(stage.texts))

    def statuses_for_no(self, stage: Stage) -> tuple[int, ...]:
        """Return the statuses with which the stage says "no", and does not fail."""
        if body := self.body(stage):
            return (1,) if self.ends_in_a_question(body) else ()
        return programs.QUESTIONS.get(programs.program(stage.texts), ()) if stage.words else (1,)

    def ends_in_a_question(self, body: list[Pipeline]) -> bool:
        """Say whether a status of 1 from these commands is likely to be that of a test."""
        works = any(self.is_work(stage) for pipeline in body for stage in pipeline.stages)
        return not works or _is_question(body[-1]) or self.guarded_work(body) is not None

    def guarded_work(self, body: list[Pipeline]) -> Pipeline | None:
        """Return the last command if a test decides whether it runs, as in `[ -e x ] && work`."""
        if len(body) < 2 or body[-2].link != "&&" or not _is_question(body[-2]):
            return None
        return body[-1]

    def is_launch(self, pipeline: Pipeline) -> bool:
        """Say whether `&` starts just this pipeline, so that `$!` and `jobs` name its stages."""
        return any(launch[:2] == (pipeline.start, pipeline.end) for launch in self.launches)

    def is_handled(self, pipeline: Pipeline) -> bool:
        """Say whether the script takes the pipeline's failure into account."""
        context = pipeline.context
        return self._is_tested(pipeline) or (
            self._is_result(pipeline) and context.function in self.tested_functions
        )

    def is_retried(self, pipeline: Pipeline) -> bool:
        """Say whether a loop goes on until it succeeds, as with `work && break`."""
        return re.search(r"\bbreak\b", self._on_success(pipeline)) is not None

    def stages_are_read(self, pipeline: Pipeline) -> bool:
        """Say whether the next command reads `PIPESTATUS`."""
        return any(map(_STAGE_STATUSES.search, self._sequel(pipeline)))

    def stages_are_tested(self, pipeline: Pipeline) -> bool:
        """Say whether the next command does more with `PIPESTATUS` than print it."""
        return self._acts_on(pipeline, _STAGE_STATUSES)

    @cached_property
    def tested_functions(self) -> set[str]:
        """Return the functions whose status at least one caller takes into account."""
        calls = [(self.function_of(p.stages[-1]), p) for p in self.pipelines]
        calls = [(name, pipeline) for name, pipeline in calls if name]
        found = {name for name, pipeline in calls if self._is_tested(pipeline)}
        found |= self._tested_elsewhere & self._functions
        while (
            more := {n for n, p in calls if self._is_result(p) and p.context.function in found}
            - found
        ):
            found |= more
        return found

    @cached_property
    def tested_commands(self) -> tuple[str, ...]:
        """Return the commands whose status is tested, which may be a sourced file's functions."""
        found = {programs.program(p.stages[-1].texts) for p in self.pipelines if self.is_handled(p)}
        return tuple((found | self._tested_elsewhere) - {""})

    def unchecked_lines(self) -> list[int]:
        """Return the numbers of the lines with pipelines or launches that cannot be checked."""
        return [
            line
            for line, source in syntax.unparsed_parts(self.text)
            if re.search(r"(?<![|&<>])[|&](?![|&>])", source)
            and (not source.startswith("`") or programs.does_the_work(source.strip("`").split()))
        ]

    def _is_tested(self, pipeline: Pipeline) -> bool:
        leaves = re.fullmatch(r"(exit|return)( 0)?|continue", self._on_success(pipeline))
        return pipeline.context.tested or bool(leaves) or self._acts_on(pipeline, _STATUS)

    def _is_result(self, pipeline: Pipeline) -> bool:
        return pipeline.context.is_result or self._sequel(pipeline)[1] == "return"

    def _acts_on(self, pipeline: Pipeline, variable: re.Pattern[str]) -> bool:
        """Say whether the script does more than print this variable's value after the pipeline."""
        gap, command = self._sequel(pipeline)
        if variable.search(gap):  # as in `case $? in`
            return True
        if not variable.search(command) or _PRINTS.match(command):
            return False
        saved = _ASSIGNMENT.fullmatch(command)
        return not (saved and self._is_only_printed(saved[1]))

    def _is_only_printed(self, variable: str) -> bool:
        """Say whether the script does nothing with this variable but set it and print it."""
        use = re.compile(rf"\b{variable}\b(?!=)")
        commands = (self.source(stage) for p in self.pipelines for stage in p.stages)
        printed = sum(len(use.findall(command)) for command in commands if _PRINTS.match(command))
        return len(use.findall(_COMMENT.sub("", self.text))) <= printed

    def _on_success(self, pipeline: Pipeline) -> str:
        """Return the text of what `&&` runs after the pipeline."""
        index, parts = bisect_left(self._starts, pipeline.end), []
        while pipeline.link == "&&" and index < len(self.pipelines):
            pipeline = self.pipelines[index]
            parts.append(self.source(pipeline))
            index = bisect_left(self._starts, pipeline.end)
        return " && ".join(parts)

    def _sequel(self, pipeline: Pipeline) -> tuple[str, str]:
        """Return the text up to the next simple command, and that command."""
        for index in range(bisect_left(self._starts, pipeline.end), len(self.pipelines)):
            if not (stage := self.pipelines[index].stages[0]).is_block:
                return _COMMENT.sub("", self.between(pipeline.end, stage.start)), self.source(stage)
        return _COMMENT.sub("", self.between(pipeline.end, len(self._bytes))), ""


def _is_question(pipeline: Pipeline) -> bool:
    last = pipeline.stages[-1]
    return programs.program(last.texts) in programs.QUESTIONS if last.words else not last.is_block
