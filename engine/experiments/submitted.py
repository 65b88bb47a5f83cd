"""Tells what a submission of experiment files did, or would do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.common.secrets import Secrets
from gpudeck.engine.experiments.resubmission import SubmitStep
from gpudeck.engine.jobs.commands import argv, command_line
from gpudeck.engine.jobs.masking import secrets_in
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.job import Preview
from gpudeck.engine.submission.intake import Intake
from gpudeck.engine.submission.previews import preview_of

# What the summary calls a reason, by the reason's first word.
_SHORT_REASONS = {"follows": "downstream", "output": "missing their output"}


class Submitted(NamedTuple):
    """What was decided for each job of the files."""

    intake: Intake
    queued: list[int]  # the new jobs, and the waiting ones that were brought up to date
    steps: list[SubmitStep]  # for every job, in order
    specs: Mapping[str, Spec]  # of those that are to run, by key

    @property
    def refs(self) -> list[str]:
        """The names of the queued jobs, which stay in the deck of the host that first had them."""
        deck = self.intake.store.deck
        return [f"{deck.host}:{job}" if deck.visitor else str(job) for job in self.queued]

    def summary(self) -> str:
        """Count the jobs that will and will not run, by reason."""

        def counted(kept: bool) -> str:
            steps = [step for step in self.steps if step.renews != kept]
            reasons = Counter(
                f"stale ({step.reason})"
                if step.reason.endswith(" changed")
                else _SHORT_REASONS.get(step.reason.split()[0], step.reason)
                for step in steps
            )
            return ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())

        if not counted(kept=False):
            return f"Nothing to queue: {counted(kept=True)}. --force runs ended jobs again."
        left = f" Not queued again: {counted(kept=True)}." if counted(kept=True) else ""
        return f"To run: {counted(kept=False)}.{left}"

    def plan(self) -> list[dict[str, Any]]:
        """Describe what would be done with each job, with secrets masked."""
        names = {step.job.key: step.job.name for step in self.steps}
        plan, deck = [], self.intake.store.deck
        for job, action, reason, earlier, _ in self.steps:
            spec = self.specs.get(job.key) or (earlier and earlier.spec)
            entry = {
                "name": job.name,
                "group": job.draft.options["group"],
                "kind": job.draft.kind,
                "action": action,
                "reason": reason,
                "id": earlier.id if earlier and action != "queue" else None,
                "host": deck.host if deck.visitor else None,
                "after": [names[key] for key in dict.fromkeys(job.parents)],
                "gpus": spec and spec.options.gpus,
                "output": job.output,
                "command": spec and argv(spec),
                "command_line": spec and command_line(spec),
                "params": spec and spec.params,
            }
            environment = self.intake.submitter.environment
            plan.append(
                (secrets_in(spec, environment) if spec else Secrets(environment)).mask(entry)
            )
        return plan

    def preview(self, warnings: Sequence[str]) -> Preview:
        """Describe the jobs that would run, with the summary before these warnings."""
        return preview_of(self.intake, list(self.specs.values()), (self.summary(), *warnings))
