"""Has our checks added to the scripts that shell text starts, sources or evaluates.

Their paths and their text are known only when they run, so our helper is put in their way. Each run
keeps its failures in a folder of its own, which are dropped if the caller handles its status.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise

from gpudeck.common.files import open_regular
from gpudeck.engine.probes import programs
from gpudeck.engine.probes.git import SHELL_SCRIPTS
from gpudeck.engine.shell.pipelines import stops_reading
from gpudeck.engine.shell.scope import Scope, new_key
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit, Pipeline, Stage

# Text without any of this has nothing to check, and starts nothing that has.
MAY_MATTER = re.compile(r"[|&/$]|sh\b|kill|accelerate|\bsource\b|\.s(batch|lurm)\b")
_SIGNS_OF_A_PACKAGE = ("conda-meta", "pyvenv.cfg", ".git")
_OTHERS_FOLDER = re.compile(r"\..*|(third|3rd)[-_]?party|vendor|external|node_modules")


def is_own(path: str, project: str) -> bool:
    """Say whether the user wrote this script, and not the makers of a tool or an environment."""
    folder, project = os.path.dirname(os.path.realpath(path)), os.path.realpath(project)
    if project in ("/", os.path.realpath(os.path.expanduser("~"))) and folder != project:
        return False  # tools are installed there
    while folder != project:
        signs = (os.path.exists(f"{folder}/{sign}") for sign in _SIGNS_OF_A_PACKAGE)
        if folder == "/" or _OTHERS_FOLDER.fullmatch(os.path.basename(folder)) or any(signs):
            return False
        folder = os.path.dirname(folder)
    return path.endswith(SHELL_SCRIPTS)


class Calls:
    """Finds the calls in a script, and holds the edits for them.

    `adapted` has the key of each call that is already adapted, by the text that it now has.
    """

    def __init__(self, script: Script, scope: Scope, adapted: Mapping[str, str]) -> None:
        self._script, self._scope = script, scope
        self.opening: list[Edit] = []  # these go outside the edits that check a pipeline
        self.closing: list[Edit] = []
        self.inner: list[Edit] = []  # and these inside
        self.shares_its_shell = scope.is_sourced  # with text that may launch work or wait for it
        for pipeline in script.pipelines:
            known = (key for text, key in adapted.items() if text in script.source(pipeline))
            keys = list(known) if not pipeline.stages[0].is_block else []
            if keys and script.is_launch(pipeline):
                self._name_by_pid(pipeline, keys[0])
            for stage in pipeline.stages[bool(keys) :]:
                if self._can_be_judged(pipeline, stage) and (key := self._follow(pipeline, stage)):
                    keys.append(key)
            self._forgive(pipeline, [f"{key}-*" for key in keys])
        for pipeline in script.pipelines if adapted or self.inner else ():
            if len(pipeline.stages) == 1 and (wait := pipeline.stages[0]).waits_by_pid:
                pid = script.between(wait.words[-1].start, wait.words[-1].end)
                self._forgive(pipeline, ["*-$2"], pid)

    def _can_be_judged(self, pipeline: Pipeline, stage: Stage) -> bool:
        """Say whether a failure within this stage would surely be one of the job."""
        script, later = self._script, pipeline.stages[pipeline.stages.index(stage) + 1 :]
        if not stage.words or script.function_of(stage) or any(map(stops_reading, later)):
            return False
        only_asks = pipeline.context.substituted and script.hides_errors(stage)
        return not (only_asks or script.stages_are_tested(pipeline))

    def _follow(self, pipeline: Pipeline, stage: Stage) -> str | None:
        """Put our helper in the way of what the stage runs, and return the key of this call."""
        scope, (name, *arguments) = self._scope, stage.texts
        is_own = scope.is_own and not pipeline.context.substituted
        scope = scope._replace(key=new_key(), is_own=is_own, name="")
        if name in (".", "source", "eval"):
            if not (arguments and self._scope.is_own):
                return None
            scope = scope._replace(is_sourced=True, tested=self._script.tested_commands)
            edit = self._evaluation(stage, scope) if name == "eval" else self._source(stage, scope)
            self.shares_its_shell |= edit is not None
        else:
            edit = self._start(stage, scope._replace(is_sourced=False, tested=()))
        self.inner += filter(None, [edit])
        return scope.key if edit else None

    def _source(self, stage: Stage, scope: Scope) -> Edit | None:
        word = stage.words[1]
        path = self._script.between(word.start, word.end)
        is_script = word.text.rstrip('"').endswith(SHELL_SCRIPTS) and not set("*?[") & set(path)
        if not (is_script or re.fullmatch(r'"?\$\{?\w+\}?"?', path)):
            return None
        # A variable without quotes may hold arguments too, and is then left as it is.
        quote = '"' * (is_script or '"' in path or self._script.dialect == "zsh")
        if not quote and shlex.quote(scope.root) != scope.root:
            return None
        helper = shlex.join(scope.helper_within("source"))
        chosen = f'set -- {path}; [ $# = 1 ] && {helper} "$1" || printf %s "$*"'
        return Edit(word.start, word.end, f"{quote}$({{ {chosen}; }} 2>/dev/null){quote}")

    def _evaluation(self, stage: Stage, scope: Scope) -> Edit | None:
        words = stage.words[1:]
        text = self._script.between(words[0].start, words[-1].end)
        gaps = (self._script.between(one.end, other.start) for one, other in pairwise(words))
        # What a command prints is a tool's text, as in `eval "$(conda shell.bash hook)"`.
        if re.search(r"\$\(|`|:?=[^ ]*\}", text) or any(gap.strip(" \t\\\n") for gap in gaps):
            return None
        helper = f'{shlex.join(scope.helper_within("eval"))} "$@"'
        if_it_matters = f'case "$* " in (*[\\|\\&]*|*sh\\ *) {helper};; (*) false;; esac'
        chosen = f'set -- {text}; IFS=" "; {if_it_matters} || printf %s "$*"'
        return Edit(words[0].start, words[-1].end, f'"$({{ {chosen}; }} 2>/dev/null)"')

    def _start(self, stage: Stage, scope: Scope) -> Edit | None:
        index = programs.command_index(stage.texts)
        if not self._is_script(stage.texts[index:]):
            return None
        place = stage.words[index].start
        return Edit(place, place, f"{shlex.join(scope.helper_within('run'))} ")

    def _is_script(self, words: list[str]) -> bool:
        """Say whether the words may run shell text. In others' scripts, its name must say so."""
        call = programs.shell_call(words)
        word = words[call.position if call else 0]
        if call and call.inline:
            return self._scope.is_own and bool(MAY_MATTER.search(word))
        if word.rstrip('"').endswith(SHELL_SCRIPTS):
            return True
        if not self._scope.is_own or call or "/" not in word:
            return self._scope.is_own and call is not None
        with suppress(OSError), open_regular(os.path.join(self._scope.project, word)) as file:
            return re.match(rb"#!.*sh\b", file.readline(256)) is not None
        return False

    def _name_by_pid(self, pipeline: Pipeline, key: str) -> None:
        """Let `wait` find the failures of a launch that was adapted before it had a pid."""
        after = next(each.after for each in self._script.launches if each.start == pipeline.start)
        call = self._scope.note(f"call-{key}")
        link = f' {{ command -p ln -s {call}-0 {call}-"$!" || :; }} 2>/dev/null;'
        self.inner.append(Edit(after, after, link))

    def _forgive(self, pipeline: Pipeline, calls: list[str], pid: str = "") -> None:
        """Drop the failures within these calls where the script takes their status into account."""
        script = self._script
        if not calls or script.is_launch(pipeline) or script.stages_are_read(pipeline):
            return
        paths = " -o ".join(f'-path "*/call-{call}/*"' for call in calls)
        drop = (
            f'( set -- "$?" {pid}; command -p find -L {shlex.quote(self._scope.root)} '
            f'\\( {paths} \\) -name "*-failed*" -exec rm -f {{}} + || :; exit "$1" ) 2>/dev/null'
        )
        if script.is_handled(pipeline):
            before, after = "{ ", f" || {drop}; }}"
        elif script.is_retried(pipeline):  # only the last try counts
            before, after = f"{{ {drop} && :; ", "; }"
        else:
            return
        self.opening.append(Edit(pipeline.start, pipeline.start, before))
        self.closing.append(Edit(pipeline.end, pipeline.end, after))
