"""Changes what a job is asked to do. A changed job is checked as a new one would be."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.options import parse_values
from gpudeck.engine.actions.changed_points import params_after, with_arguments
from gpudeck.engine.actions.control import Change
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import api_values, transitions
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.model.draft import Dependency, Draft
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.state import ENDED, STARTED
from gpudeck.engine.store.queries import in_ids
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.submission.best_references import text_of
from gpudeck.engine.submission.intake import Intake
from gpudeck.engine.submission.reranking import reranked


def changed_draft(
    spec: Spec, command: str | Sequence[str] | None, changes: Mapping[str, Any]
) -> Draft:
    """Return a job's draft with another command or other options.

    None resets an option. A mapping for `env` adds to it, and a list replaces it.
    `arguments` holds changes to a backend's own options.
    """
    if spec.submitter is None:
        raise UserError("An imported run has no command of ours to change.")
    if command is not None and spec.backend is not None:
        raise UserError(f"A {spec.kind} job has no command. Change its options instead.")
    changes = dict(changes)
    backend = spec.backend
    params: Mapping[str, Any] | None = None
    if arguments := changes.pop("arguments", None):
        backend, params = with_arguments(spec, api_values.keywords("arguments", arguments))
    parse_values(JobOptions, changes)
    changes = {key.replace("-", "_"): value for key, value in changes.items()}
    if isinstance(changes.get("env"), Mapping):
        changes["env"] = {**spec.options.variables(), **changes["env"]}
    dropped = [mode for key, mode in (("after", "done"), ("after_any", "ended")) if key in changes]
    draft = draft_of(spec)
    command = draft.command if command is None else command
    if params is None:
        params = params_after(spec, command, changes.get("env", spec.options.env))
    options = {**draft.options, "cwd": spec.options.cwd, **changes}
    changed = draft._replace(command=command, backend=backend, params=params, options=options)
    before, after = text_of(draft), text_of(changed)

    def is_kept(need: Dependency) -> bool:
        name = need.placeholder or ""
        return need.mode not in dropped and (name in after or name not in before)

    return changed._replace(needs=tuple(filter(is_kept, spec.needs)))


def seen_from_elsewhere(spec: Spec, host: str) -> Spec:
    """Return the spec of another host's job with its parents named as `host:id`, not by our ids."""
    if any(need.mode == "best" for need in spec.needs):
        raise UserError(f"It takes the best point of a sweep of {host}. Submit its file again.")

    def refs(mode: str) -> tuple[str, ...]:
        return tuple(f"{host}:{j}" for need in spec.needs if need.mode == mode for j in need.jobs)

    after, after_any = spec.options.after + refs("done"), spec.options.after_any + refs("ended")
    return spec._replace(needs=(), options=spec.options.replace(after=after, after_any=after_any))


def prepare_edit(
    new_intake: Callable[[ShellEnvironment], Intake],
    deck: DeckFolder,
    records: Sequence[Record],
    command: str | Sequence[str] | None,
    changes: Mapping[str, Any],
) -> Change:
    """Check each edited job in the environment that it was queued from, and return the change."""
    intakes: dict[str, Intake] = {}
    specs = {}
    for record in records:
        old = record.spec
        if record.state in STARTED:
            continue
        draft = changed_draft(old, command, changes)
        assert old.submitter
        if old.submitter not in intakes:
            intakes[old.submitter] = new_intake(ShellEnvironment.load(deck, old.submitter))
        intake = intakes[old.submitter]
        (spec,) = intake.check([draft])
        if old.script and spec.script and spec.script.path != old.script.path:
            raise UserError("A job keeps its batch script, and only its arguments can change.")
        spec = spec._replace(submitter=old.submitter, terminal=old.terminal)
        if (spec.options.snapshot, spec.options.cwd) == (old.options.snapshot, old.options.cwd):
            specs[record.id] = spec._replace(snapshot=old.snapshot)
        else:
            (specs[record.id],) = intake.with_snapshots([spec])
    hold = api_values.switch("hold", changes["hold"]) if "hold" in changes else None
    return lambda record, store: _with_spec(record, specs.get(record.id), hold, store)


def draft_of(spec: Spec) -> Draft:
    """Return the draft that would give this spec again."""
    command = spec.command[-1] if spec.shell else spec.command
    kept = spec.needs, spec.sweep, spec.params, spec.key, spec.experiment
    return Draft(
        command or None,
        spec.options.restated(),
        spec.kind,
        spec.backend,
        None,
        *kept,
        script=spec.script,
    )


def _with_spec(record: Record, spec: Spec | None, hold: bool | None, store: Transaction) -> Record:
    if spec is None or record.state in STARTED:
        raise transitions.Refused(f"is {record.state}; only its priority can change now")
    ancestors, frontier = set[int](), set(spec.parents) - set(record.spec.parents)
    while frontier:
        ancestors |= frontier
        frontier = {p for r in store.records(in_ids(frontier)) for p in r.spec.parents} - ancestors
    if record.id in ancestors:
        raise transitions.Refused("would then wait for itself")
    if record.state in ENDED and record.attempts:
        record = reranked(store.deck, record, spec.options.select, spec.options.over)
    changed = record._replace(spec=spec)
    if hold and record.state in ("queued", "blocked"):
        return transitions.hold(changed)
    if hold is False and record.state == "held":
        return transitions.release(changed)
    return changed
