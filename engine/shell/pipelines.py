"""Makes a failure anywhere in a pipeline count, as in `python train.py | tee log`.

`set -o pipefail` cannot do that: dash lacks it, it fails `yes | head`, and a later command hides
what it found. So each stage notes its own failure in a file, which the pipeline then returns and
the supervisor reads.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from gpudeck.engine.probes import programs
from gpudeck.engine.shell import syntax
from gpudeck.engine.shell.syntax import Edit, Pipeline, Stage

_FAILED = "pipeline-failed"
_SIGPIPE = 141
_STOPPED = (129, 130, 143)  # how a script ends a pipeline that it started in the background
# These exit with 1 to say "none" or "not the same".
_QUESTIONS = ("grep", "egrep", "fgrep", "zgrep", "rg", "pgrep", "diff", "cmp", "read", "which")
_FOR_FISH = "\nfor s in $pipestatus; contains $s 0 141; or exit $s; end"


def checked(text: str, shell: str, folder: str) -> str:
    """Return the text with its pipelines checked. They keep their notes in `folder`."""
    if "|" not in text or "pipefail" in text or "pipestatus" in text.lower():
        return text  # it has none, or sees to them itself
    if os.path.basename(shell) == "fish":
        return text + _FOR_FISH
    edits: list[Edit] = []
    for pipeline in syntax.pipelines(text):
        # `n=$(ls ckpt* | wc -l)` is a question, whereas `best=$(python pick.py | tail -1)` is work.
        works = any(programs.does_the_work(stage.texts) for stage in pipeline.stages)
        if len(pipeline.stages) > 1 and (works or not pipeline.context.substituted):
            edits += _checks(pipeline, folder, os.fsencode(text))
    return syntax.edited(text, edits)


def failure(folder: str) -> int | None:
    """Return the status of a stage whose failure nothing in the job took into account."""
    try:
        with open(f"{folder}/{_FAILED}") as file:
            return int(file.readline() or 1)  # it is empty if the disk was full
    except FileNotFoundError:
        return None


def _checks(pipeline: Pipeline, folder: str, source: bytes) -> Iterator[Edit]:
    *feeders, last = pipeline.stages
    context, start = pipeline.context, pipeline.stages[0].start
    fails_job = "" if context.tested else f"echo $s >>{shlex.quote(f'{folder}/{_FAILED}')}; "
    note = shlex.quote(f"{folder}/pipeline-{os.urandom(4).hex()}")
    # Braces would change `$!`, by which a script ends what it has started.
    returns_it = not context.background
    if returns_it:
        yield Edit(start, start, "{ ")
    for stage in feeders:
        silenced = b"2>/dev/null" in source[stage.start : stage.end].replace(b" ", b"")
        if silenced and stage.words and not programs.does_the_work(stage.texts):
            continue  # its failure is expected, as that of `ls ckpt* 2>/dev/null`
        record = fails_job + (f"echo $s >{note}" if returns_it else "")
        trap = f"s=$?; case $s in {_harmless(stage, context.background)}) ;; *) {record} ;; esac"
        quiet = f"{{ {trap}; }} 2>/dev/null"  # keeps it out of what `set -x` prints
        yield Edit(
            stage.start, stage.start, f"( {{ trap {shlex.quote(quiet)} EXIT; }} 2>/dev/null; "
        )
        yield Edit(stage.end, stage.end, " )")
    if returns_it:
        # Before `&&`, and in a loop or a block, a last stage's status is an answer.
        own = fails_job if last.words and not pipeline.link else ""
        verdict = (
            f"s=$?; case $s in {_harmless(last, False)}) ;; *) {own} ;; esac; "
            f"if [ -e {note} ]; then read s <{note} || s=1; command -p rm -f {note}; fi; exit $s"
        )
        yield Edit(last.end, last.end, f"; ( {verdict} ) 2>/dev/null; }}")


def _harmless(stage: Stage, background: bool) -> str:
    """Return the statuses that are no failure, as a pattern for `case`."""
    statuses = [0, _SIGPIPE, *(_STOPPED if background else ())]
    statuses += [1] if programs.program(stage.texts) in _QUESTIONS else []
    return "|".join(map(str, statuses))
