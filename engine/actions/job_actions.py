"""Changes the jobs that a user names. Each value that a program gives is checked first."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpudeck.common.errors import UserError
from gpudeck.common.options import integer
from gpudeck.engine import wake
from gpudeck.engine.actions import control, labelling
from gpudeck.engine.actions.across_hosts import Shown, in_each_deck, wait_again_for
from gpudeck.engine.actions.outside_actions import act_outside
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import api_values, transitions
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.job_ref import Ref, Refs, ids_written_out
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.lookup.listing import Listing
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.having import Words
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.store.queries import in_ids
from gpudeck.engine.targets.job_source import Action

if TYPE_CHECKING:
    from gpudeck.engine.actions.cleanup import Freed
    from gpudeck.engine.actions.queuing import Queuing

Command = str | Sequence[str]


class JobActions:
    """The part of `Deck` that acts on jobs. `Deck` says what each method does."""

    def __init__(self, context: DeckContext, listing: Listing) -> None:
        self._context, self._store, self._warn = context, context.store, context.warn
        self._listing, self._find = listing, listing.find

    def cancel(self, jobs: Sequence[Refs]) -> list[Job]:
        jobs, outside = self._outside("cancel", jobs)
        refs, elsewhere = self._find.by_source(jobs)
        ids = self._find.ids(refs)
        for job in elsewhere:
            control.cancel_elsewhere(job)
        here = control.cancel(self._store, ids, self._warn) if ids else []
        return [*self._listing.views(here), *map(job_view, elsewhere), *outside]

    def hold(self, jobs: Sequence[Refs]) -> list[Job]:
        jobs, outside = self._outside("hold", jobs)
        return [*self._transition(jobs, transitions.hold), *outside]

    def release(self, jobs: Sequence[Refs]) -> list[Job]:
        jobs, outside = self._outside("release", jobs)
        return [*self._anywhere(jobs, JobActions._release), *outside]

    def _release(self, jobs: Sequence[Ref]) -> list[Job]:
        from gpudeck.engine.actions.releasing import release

        ids = self._find.own_ids(jobs)
        return self._listing.views(release(self._context, self._queuing().intake, ids))

    def pause(self, jobs: Sequence[Refs]) -> list[Job]:
        return self._transition(jobs, transitions.pause)

    def resume(self, jobs: Sequence[Refs]) -> list[Job]:
        return self._transition(jobs, transitions.resume)

    def set_priority(self, priority: int, jobs: Sequence[Refs]) -> list[Job]:
        priority = api_values.parsed("priority", integer, priority)
        return self._transition(jobs, lambda record: control.with_priority(record, priority))

    def retry(self, jobs: Sequence[Refs], fresh: bool, same_code: bool = False) -> list[Job]:
        fresh = api_values.switch("fresh", fresh)
        if (same_code := api_values.switch("same_code", same_code)) and fresh:
            raise UserError("--fresh takes the present code, and --same-code the old. Keep one.")
        retried = self._anywhere(jobs, lambda deck, named: deck._retry(named, fresh, same_code))
        wait_again_for(self._context, retried)
        return retried

    def _retry(self, jobs: Sequence[Ref], fresh: bool, same_code: bool) -> list[Job]:
        from gpudeck.engine.actions.retrying import Retry

        records = self._find.own(jobs)
        parents = {parent for record in records for parent in record.spec.parents}
        if gone := parents - self._store.read(lambda store: store.states(parents)).keys():
            self._warn(f"Nothing waits for {transitions.job_list(list(gone))} now: it was removed.")
        retry = Retry(
            self._context, self._queuing().intake, records, fresh=fresh, same_code=same_code
        )
        successors = retry.overwritten() | self._listing.successors(r.id for r in records)
        change = control.unless_replaced(retry.change, successors, ids_written_out(jobs))
        retried = self._change(jobs, change)
        retry.tell([job.id for job in retried])
        for job in (job.id for job in retried if job.id in successors):
            newer = successors[job]
            self._warn(f"#{job} will overwrite the output of #{newer}, which replaced it.")
        return retried

    def edit(
        self, jobs: Sequence[Refs], command: Command | None, changes: Mapping[str, Any]
    ) -> list[Job]:
        changes = api_values.keywords("options", changes)
        command = api_values.optional("command", api_values.command, command)
        return self._anywhere(jobs, lambda deck, named: deck._edit(named, command, changes))

    def _edit(
        self, jobs: Sequence[Ref], command: Command | None, changes: Mapping[str, Any]
    ) -> list[Job]:
        from gpudeck.engine.actions.editing import prepare_edit

        records, intake = self._find.own(jobs), self._queuing().intake
        return self._change(
            jobs, prepare_edit(intake, self._context.folder, records, command, changes)
        )

    def copy(self, job: Ref, command: Command | None, changes: Mapping[str, Any]) -> Job:
        return self._listing.job(self._queuing().queue([self.copy_draft(job, command, changes)])[0])

    def copy_draft(self, job: Ref, command: Command | None, changes: Mapping[str, Any]) -> Draft:
        from gpudeck.engine.actions.changed_points import as_a_copy
        from gpudeck.engine.actions.editing import changed_draft, seen_from_elsewhere
        from gpudeck.engine.submission.outputs import UnusedOutputs

        command = api_values.optional("command", api_values.command, command)
        changes = api_values.keywords("options", changes)
        found = self._find.one(job)
        spec = (
            seen_from_elsewhere(found.record.spec, found.host) if found.host else found.record.spec
        )
        outputs = UnusedOutputs(self._store, lambda message: None)  # a form asks at every key
        return as_a_copy(spec, changed_draft(spec, command, changes), changes, outputs)

    def edit_draft(self, job: Ref, command: Command | None, changes: Mapping[str, Any]) -> Draft:
        from gpudeck.engine.actions.editing import changed_draft

        command = api_values.optional("command", api_values.command, command)
        spec = self._find.one(job).record.spec
        return changed_draft(spec, command, api_values.keywords("options", changes))

    def tag(self, jobs: Sequence[Refs], add: Words, remove: Words) -> list[Job]:
        return self._label(jobs, labelling.tagging(add, remove))

    def note(self, jobs: Sequence[Refs], text: object) -> list[Job]:
        return self._label(jobs, labelling.noting(text))

    def _label(self, jobs: Sequence[Refs], change: labelling.Labelling) -> list[Job]:
        def label(deck: JobActions, named: Sequence[Ref]) -> list[Job]:
            ids = deck._find.own_ids(named)
            return deck._listing.views(labelling.label(deck._store, ids, change))

        return self._anywhere(jobs, label)

    def remove(self, jobs: Sequence[Refs]) -> list[Job]:
        return self._anywhere(jobs, JobActions._remove)

    def remove_rows(self, jobs: Sequence[Refs]) -> list[JobRow]:
        return self._anywhere(jobs, JobActions._remove_rows)

    def _remove(self, jobs: Sequence[Refs]) -> list[Job]:
        before = {job.id: job for job in self._listing.views(self._find.own(jobs))}
        return [before[row.id] for row in self._remove_rows([list(before)])]

    def _remove_rows(self, jobs: Sequence[Refs]) -> list[JobRow]:
        from gpudeck.engine.actions.cleanup import remove

        where = in_ids(self._find.own_ids(jobs))
        before = {row.id: row for row in self._store.read(lambda store: store.rows(where))}
        return [before[job] for job in remove(self._store, list(before), self._warn)]

    def collect_garbage(self, older_than: float, dry_run: bool) -> Freed:
        from gpudeck.engine.actions.cleanup import collect_garbage

        older_than = api_values.parsed("older_than", api_values.age_in_seconds, older_than)
        dry_run = api_values.switch("dry_run", dry_run)
        return collect_garbage(self._store, older_than, dry_run=dry_run)

    def limit(self, gpus: int | None, group: str | None) -> None:
        gpus = api_values.optional("gpus", api_values.gpu_limit, gpus)
        group = api_values.optional("group", api_values.group, group)
        if group and "*" in group:
            raise UserError(f"A limit is for one group, and '{group}' is a pattern.")
        self._store.write(lambda store: store.set_limit(group or "", gpus))
        wake.wake(self._context.folder)

    def _outside(self, action: Action, jobs: Sequence[Refs]) -> tuple[list[Ref], list[Job]]:
        return act_outside(self._find, self._context, action, jobs)

    def _transition(self, jobs: Sequence[Refs], step: Callable[[Record], Record]) -> list[Job]:
        return self._anywhere(
            jobs, lambda deck, named: deck._change(named, lambda record, _: step(record))
        )

    def _anywhere(
        self, jobs: Sequence[Refs], action: Callable[[JobActions, Sequence[Ref]], list[Shown]]
    ) -> list[Shown]:
        """Act on jobs of this deck, and on the cluster jobs of other login nodes."""

        def act(context: DeckContext, named: Sequence[Ref]) -> list[Shown]:
            return action(JobActions(context, Listing(context)), named)

        return in_each_deck(self._context, jobs, act)

    def _change(self, jobs: Sequence[Refs], change: control.Change) -> list[Job]:
        changed = control.apply(self._store, self._find.own_ids(jobs), change, self._warn)
        return self._listing.views(changed)

    def _queuing(self) -> Queuing:
        from gpudeck.engine.actions.queuing import Queuing

        return Queuing(self._context)
