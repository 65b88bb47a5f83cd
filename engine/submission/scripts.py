"""Reads the batch scripts of new jobs, and shows what their directives ask for as job options."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpudeck.common.errors import UserError
from gpudeck.common.options import parse_values
from gpudeck.engine.batch_scripts import files
from gpudeck.engine.batch_scripts.arrays import array_tasks
from gpudeck.engine.batch_scripts.directives import Directives, unread_lines
from gpudeck.engine.batch_scripts.request import node_request
from gpudeck.engine.model.batch_script import BatchScript
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.submission import runnable
from gpudeck.engine.submission.script_commands import script_words
from gpudeck.engine.submission.target_choice import default_target
from gpudeck.engine.targets.table import target_named

if TYPE_CHECKING:
    from gpudeck.engine.targets.base import SubmitContext

_NO_JOB = ("help", "usage", "version", "test-only", "wrap")


def script_drafts(
    paths: Sequence[str], arguments: Sequence[str], options: Mapping[str, Any]
) -> list[Draft]:
    """Return a draft for each batch script, or none if the paths are other files to submit.

    As with sbatch, plain words after a script are its arguments.
    """
    if not (paths and files.is_script(os.path.expanduser(paths[0]))):
        if script := next((p for p in paths if files.is_script(os.path.expanduser(p))), None):
            raise UserError(f"Submit the batch script {script} apart from the other files.")
        return []
    if isinstance(arguments, str):
        arguments = script_words(arguments)
    if not all(p.lower().endswith(files.SUFFIXES) or files.has_directives(p) for p in paths[1:]):
        paths, arguments = paths[:1], [*paths[1:], *arguments]
    if options.get("cwd"):
        paths = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    return [Draft([path, *arguments], options, script=BatchScript()) for path in paths]


class Scripts:
    """Reads the batch scripts of one submission, each once, and keeps their text with it."""

    def __init__(self, context: SubmitContext) -> None:
        self._context = context

    def tasks(self, draft: Draft) -> list[Draft]:
        """Return a draft for each task of a script's array, or else the one draft."""
        assert draft.script
        if draft.script.path:  # it is a copy of a job
            return [draft]
        draft, values = self.resolve(draft)
        script, most = draft.script, self._context.settings.max_jobs
        assert script
        directives = self._directives(draft, values)
        if not (tasks := self._parsed(directives, script, values, array_tasks, most)):
            return [draft]
        array, name, drafts = draft.key or os.urandom(6).hex(), values["name"][:180], []
        for task in tasks:
            own = {"name": f"{name}_{task.task_id}"}
            derived = {**script.derived, **own} if "name" in script.derived else script.derived
            drafts.append(
                draft._replace(
                    options={**draft.options, **own},
                    script=script._replace(task=task._replace(array=array), derived=derived),
                    sweep=draft.sweep or name,
                    params={**draft.params, "task": task.task_id},
                )
            )
        return drafts

    def resolve(self, draft: Draft) -> tuple[Draft, dict[str, Any]]:
        """Return the draft with its script found, and its job options with the script's added."""
        assert draft.script
        script, given = draft.script, draft.script.chosen(draft.options)
        values = parse_values(JobOptions, given)
        command = draft.command or ()
        words = runnable.words_of(script_words(command) if isinstance(command, str) else command)
        folder, path = (
            script.folder or os.path.abspath(draft.folder or "."),
            os.path.expanduser(words[0]),
        )
        if "cwd" in values:
            cwd = os.path.join(folder, os.path.expanduser(values["cwd"]))
            given["cwd"] = values["cwd"] = os.path.normpath(cwd)
        if script.path.endswith("/" + os.path.normpath(path).lstrip("./")):
            path = script.path  # wherever the job has been moved to since
        elif not os.path.isabs(path):  # it starts from the job's folder, as a command does
            folder = values.get("cwd", folder)
            path = os.path.normpath(os.path.join(folder, path))
        renamed = (
            values.get("name") if not (script.path or draft.sweep or draft.key) else script.job_name
        )
        script = script._replace(path=path, folder=folder, job_name=renamed)
        if "target" not in values:  # the script itself is a request in Slurm's words
            values["target"] = default_target({"sbatch": True}, self._context.settings)
        draft = draft._replace(command=words, script=script, options=given)
        directives = self._directives(draft, values)
        derived = self._parsed(directives, script, values, _derived, values, folder)
        if script.task:
            derived["name"] = f"{derived['name'][:180]}_{script.task.task_id}"
        derived = {k: v for k, v in derived.items() if k not in values and v is not None}
        return draft._replace(script=script._replace(derived=derived)), {**derived, **values}

    def _directives(self, draft: Draft, values: Mapping[str, Any]) -> Directives:
        context, script = self._context, draft.script
        assert script and draft.command
        name, submitter = draft.command[0], context.submitter
        if script.path not in submitter.scripts:
            texts = {**submitter.scripts, script.path: files.read_script(script.path)}
            context.submitter = submitter = submitter._replace(scripts=texts)
        text, extra = submitter.scripts[script.path], values.get("sbatch", ())

        def read() -> Directives:
            try:
                files.check_text(name, text)
                directives = Directives(name, text, submitter.environment, extra)
            except UserError as error:
                raise self._in_the_targets_words(error, text, script, values) from None
            if flag := next((flag for flag in _NO_JOB if flag in directives), None):
                raise directives.error(flag, "would keep the script from running. Remove it.")
            if lines := ", ".join(map(str, unread_lines(text)[:5])):
                context.warn(
                    f"{name}:{lines}: sbatch ignores an #SBATCH line that is indented or comes "
                    "after the first command."
                )
            return directives

        found: Directives = context.once(("script", name, script.path, extra), read)
        return found

    def _parsed(
        self,
        directives: Directives,
        script: BatchScript,
        values: Mapping[str, Any],
        parse: Any,
        *arguments: object,
    ) -> Any:
        try:
            return parse(directives, *arguments)
        except UserError as error:
            raise self._in_the_targets_words(error, directives.text, script, values) from None

    def _in_the_targets_words(
        self, error: UserError, text: str, script: BatchScript, values: Mapping[str, Any]
    ) -> UserError:
        target, environment = target_named(values["target"]), self._context.submitter.environment
        words = target.refusal_of_script(text, script.folder, environment)
        return UserError(f"{words}\n{error}", key=error.key) if words else error


def _derived(directives: Directives, values: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """Return the job options that show what the directives ask for on each node."""
    asked = node_request(directives, values)
    name = directives.get("job-name") or os.path.splitext(directives.job_name)[0]
    name = "".join(filter(str.isprintable, name)).strip()[:180]
    return {
        "name": f"job{name}" if not name or name.isdecimal() else name,
        "cwd": os.path.normpath(os.path.join(folder, directives.get("chdir"))),
        "hold": "hold" in directives or None,
        "gpus": asked.gpus,
        "cpus": asked.cpus_per_task,
        "memory": asked.memory,
        "time": asked.time,
        "nodes": asked.nodes if asked.nodes > 1 else None,
        "partition": directives.get("partition") or None,
    }
