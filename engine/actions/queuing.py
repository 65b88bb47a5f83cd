"""Queues new jobs. Each value that a program gives is checked first."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpudeck.common.errors import UserError
from gpudeck.common.options import choice, text
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import api_values
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.job import Preview
from gpudeck.engine.submission.intake import Intake
from gpudeck.engine.targets.table import target_named

if TYPE_CHECKING:
    from gpudeck.engine.jobs.record import Record
    from gpudeck.engine.readers.past.reading import PastRun


class Queuing:
    """The part of `Deck` that adds jobs. `Deck` says what each method returns."""

    def __init__(self, context: DeckContext) -> None:
        self._context = context

    def intake(
        self, submitter: ShellEnvironment | None = None, warn: Callable[[str], None] | None = None
    ) -> Intake:
        """Begin a submission, by default from the present shell's environment."""
        context = self._context
        return Intake(context.store, context.settings, warn or context.warn, submitter)

    def queue(self, drafts: Sequence[Draft]) -> list[int]:
        intake = self.intake()
        specs = intake.check(intake.with_tasks(_checked_drafts(drafts)))
        return [record.id for record in intake.queue(specs)]

    def script_drafts(
        self, paths: Sequence[object], arguments: object, options: Mapping[str, Any]
    ) -> list[Draft]:
        from gpudeck.engine.submission.scripts import script_drafts

        files = [api_values.parsed("path", text, path) for path in paths]
        words = api_values.parsed("arguments", api_values.command, arguments) if arguments else []
        return script_drafts(files, words, api_values.keywords("options", options))

    def backend(self, kind: str, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> int:
        arguments = api_values.keywords("arguments", arguments)
        return self.queue([Draft(None, options, kind, arguments)])[0]

    def preview(self, drafts: Sequence[Draft]) -> Preview:
        from gpudeck.engine.submission.previews import preview_of

        warnings: list[str] = []
        intake = self.intake(warn=warnings.append)
        specs = intake.check(intake.with_tasks(_checked_drafts(drafts)))
        return preview_of(intake, specs, warnings)

    def fresh_output(self, output: object, cwd: object) -> str:
        from gpudeck.engine.submission.outputs import UnusedOutputs

        folder = os.path.expanduser(api_values.parsed("cwd", text, cwd))
        unused = UnusedOutputs(self._context.store, self._context.warn)
        return unused.fresh(api_values.parsed("output", text, output), folder)

    def plan(self, drafts: Sequence[Draft]) -> list[dict[str, Any]]:
        from gpudeck.engine.jobs.commands import argv, command_line
        from gpudeck.engine.jobs.masking import secrets_in

        intake, plan = self.intake(), []
        for spec in intake.check(intake.with_tasks(_checked_drafts(drafts))):
            options = spec.options
            entry = {
                "name": options.name,
                "group": options.group,
                "kind": spec.kind,
                "action": "queue",
                "reason": "new",
                "id": None,
                "after": [f"#{job}" for job in spec.parents],
                "gpus": options.gpus,
                "output": options.output,
                "command": argv(spec),
                "command_line": command_line(spec),
                "params": spec.params,
            }
            plan.append(secrets_in(spec, intake.submitter.environment).mask(entry))
        return plan

    def explain(self, drafts: Sequence[Draft]) -> list[dict[str, Any]]:
        from gpudeck.backends.protocol.backend import DRY_RUN
        from gpudeck.engine.submission.backends import explain_backend

        intake = self.intake()
        intake.memo[DRY_RUN] = True
        specs = intake.check(_checked_drafts(drafts))
        return [
            explain_backend(spec, intake.environment(spec.options), intake.memo) for spec in specs
        ]

    def sweep(self, drafts: Sequence[Draft], axes: Mapping[str, Sequence[Any]]) -> list[Draft]:
        from gpudeck.engine.submission.outputs import UnusedOutputs
        from gpudeck.engine.submission.sweeps import expand_all

        unused = UnusedOutputs(self._context.store, self._context.warn)
        return expand_all(_checked_drafts(drafts), axes, self._context.settings.max_jobs, unused)

    def search(
        self, draft: Draft, space: Mapping[str, Any], options: Mapping[str, Any]
    ) -> list[Draft]:
        from gpudeck.engine.submission.outputs import UnusedOutputs
        from gpudeck.engine.submission.trials import expand_search

        space, options = (
            api_values.keywords("space", space),
            api_values.keywords("options", options),
        )
        limit, warn = self._context.settings.max_jobs, self._context.warn
        unused = UnusedOutputs(self._context.store, warn)
        return expand_search(checked_draft(draft), space, options, limit, warn, unused)

    def pruned(self, drafts: Sequence[Draft]) -> list[Draft]:
        from gpudeck.engine.submission.trials import with_pruning

        return with_pruning(_checked_drafts(drafts))

    def shell(self, draft: Draft) -> int:
        intake = self.intake()
        (spec,) = intake.check([checked_draft(draft)])
        return target_named(spec.options.target).run_shell(intake, spec, self._context.warn)

    def inspect(self, path: object, select: str | None, history: bool) -> PastRun:
        from gpudeck.engine.model.options import metric_choice
        from gpudeck.engine.submission.past_runs import read_masked

        return read_masked(
            api_values.parsed("path", text, path),
            select=api_values.optional("select", metric_choice, select),
            patterns=self._context.settings.patterns,
            history=history,
        )

    def import_runs(self, paths: Sequence[object], group: str | None) -> list[Record]:
        from gpudeck.engine.submission.past_runs import import_past_runs

        group = api_values.optional("group", api_values.group, group)
        files = [api_values.parsed("path", text, path) for path in paths]
        return import_past_runs(self._context.store, files, self._context.settings.patterns, group)


def _checked_drafts(drafts: Sequence[Draft]) -> list[Draft]:
    if not isinstance(drafts, Iterable):
        raise UserError("Give a list of drafts.")
    return [checked_draft(draft) for draft in drafts]


def checked_draft(draft: Draft) -> Draft:
    """Return a draft with its values as the command line would have given them."""
    if not isinstance(draft, Draft):
        raise UserError(f"Expected a draft of a job, not {type(draft).__name__}.")
    plain = draft._replace(
        command=api_values.optional("command", api_values.command, draft.command),
        options=api_values.keywords("options", draft.options),
        kind=api_values.parsed("kind", text, draft.kind),
    )
    if draft.backend is None:
        return plain
    from gpudeck.backends.protocol.backend import KINDS

    kind = api_values.parsed("kind", choice(*KINDS), draft.kind)
    return plain._replace(kind=kind, backend=api_values.keywords("arguments", draft.backend))
