"""Gives jobs whose frozen code has been edited the code as it is now."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from gpudeck.engine.actions.editing import draft_of
from gpudeck.engine.batch_scripts.stored import edited_scripts
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.snapshots.copies import edited_code
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.submission.intake import Intake


class PresentCode:
    """Checks and freezes jobs anew before a transaction, and hands out their specs within it."""

    def __init__(
        self, deck: DeckFolder, new_intake: Callable[[ShellEnvironment | None], Intake]
    ) -> None:
        self._deck, self._new_intake = deck, new_intake
        self._renewed: dict[int, tuple[Intake, Spec]] = {}

    def __contains__(self, job: int) -> bool:
        return job in self._renewed

    def edits(self, records: Iterable[Record]) -> dict[int, list[str]]:
        """Return the files that were edited since they were frozen, for each job that has any."""
        in_snapshot = cache(edited_code)

        def of(spec: Spec) -> list[str]:
            frozen = in_snapshot(*spec.snapshot) if spec.snapshot else []
            return [*frozen, *edited_scripts(self._deck, [spec])]

        return {record.id: found for record in records if (found := of(record.spec))}

    def prepare(self, records: Iterable[Record], *, fresh: bool = False) -> None:
        """Renew these jobs in their old environment or, with `fresh`, in the present one."""
        batches: dict[str | None, list[Record]] = defaultdict(list)
        for record in records:
            batches[None if fresh else record.spec.submitter].append(record)
        for name, batch in batches.items():
            intake = self._new_intake(
                ShellEnvironment.load(self._deck, name)._replace(scripts={}) if name else None
            )
            specs = intake.with_snapshots([intake.check([draft_of(r.spec)])[0] for r in batch])
            intake.ensure_daemon_limits()
            self._renewed |= {r.id: (intake, spec) for r, spec in zip(batch, specs, strict=True)}

    def give(self, record: Record, store: Transaction) -> Record:
        """Return the job with its new spec, if one was prepared."""
        if record.id not in self._renewed:
            return record
        intake, spec = self._renewed[record.id]
        return record._replace(spec=intake.admit(store, [spec])[0])
