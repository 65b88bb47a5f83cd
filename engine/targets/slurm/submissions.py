"""Takes jobs from an sbatch to their Slurm ids, each at most once.

A token is committed before each sbatch and travels in the job's comment. After any doubt we
look for it, and a submission that turns up after it was given up declines to run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import zip_longest

from gpudeck.common.errors import UserError
from gpudeck.engine.batch_scripts.arrays import array_text
from gpudeck.engine.batch_scripts.flags import Flag, last_values
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import ClusterSubmission, Record
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.model.run import Diagnosis
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.slurm import script, tracking
from gpudeck.engine.targets.slurm.error_words import did_nothing
from gpudeck.engine.targets.slurm.messages import SbatchCall, SlurmReply, SlurmRequest
from gpudeck.engine.targets.slurm.packing.grouping import in_turn
from gpudeck.engine.targets.slurm.packing.request import LEADER_MODULE, for_pack
from gpudeck.engine.targets.slurm.packing.tickets import Tickets
from gpudeck.engine.targets.slurm.shape import submission_digest
from gpudeck.engine.targets.slurm.to_submit import Batch
from gpudeck.engine.targets.slurm.user_options import merged
from gpudeck.engine.targets.slurm.user_script import UserScript, task_ids

DOUBT = 30.0  # a controller may act on a request for a while after its sender gave up
PLAIN_NICE = 100  # what `--nice` means with no value


def sbatch_request(
    store: Transaction, batch: Batch, config: SlurmConfig, own_environment: Mapping[str, str]
) -> SlurmRequest:
    """Mark the jobs with a new token, and return their sbatch. Send it only after the commit."""
    deck, spec = store.deck, batch.jobs[0].spec
    token, packed = os.urandom(8).hex(), bool(spec.options.pack)
    tasks = 1 if packed else len(batch.jobs)
    try:
        submitter = ShellEnvironment.load(deck, spec.submitter or "")
    except UserError:  # the supervisor will say so, in the job's log
        submitter = ShellEnvironment(dict(own_environment), 0o077)
    users = UserScript(spec, submitter, config) if spec.script and submitter.scripts else None
    asked = [] if users else merged(spec.options, config, submitter.environment)
    text = script.batch_script(deck, config, token, [record.id for record in batch.jobs])
    if packed:
        Tickets(deck, token).create(in_turn(batch.jobs))
        asked = for_pack(asked, spec.options, len(batch.jobs))
        gpus = last_values(asked).get("gpus-per-task", "")  # no variable holds it since Slurm 24.05
        text = script.batch_script(deck, config, token, [gpus], LEADER_MODULE)
    given = users.given if users else last_values(asked)
    indices = task_ids(batch.jobs) if users else list(range(tasks if tasks > 1 else 0))
    remote = ClusterSubmission(token, store.now, "", packed=packed)
    remote = _with_users_wishes(remote, given, batch.nice)
    for task, record in zip_longest(indices, batch.jobs):
        parents = {p: batch.parents[p] for p in map(str, record.spec.parents) if p in batch.parents}
        own = remote._replace(shape=submission_digest(record, config), parents=parents)
        store.save(record._replace(remote=own._replace(task=task)))
    asked += [Flag("nice", str(remote.nice))] if batch.nice else []
    if batch.dependency:
        both = ",".join(filter(None, (given.get("dependency"), batch.dependency)))
        asked = [Flag("kill-on-invalid-dep", "yes"), *asked, Flag("dependency", both)]
    purpose = SbatchCall(token, tasks, spec.options.target or "")
    if users:
        asked += [Flag("array", array_text(indices, batch.at_once))] if indices else []
        users.make_output_folders(submitter.umask)
        call = users.command(asked, token), users.supervised(deck, token, batch.jobs)
        return SlurmRequest(purpose, *call, users.environment, submitter.umask, users.folder)
    name = (len(batch.jobs) > 1 and spec.sweep) or spec.options.name or "job"
    return SlurmRequest(
        purpose,
        script.sbatch_command(deck, asked, name, token, tasks),
        text,
        script.sbatch_environment(submitter.environment, asked),
        submitter.umask,
        spec.options.cwd or "/",
    )


def _with_users_wishes(
    remote: ClusterSubmission, given: Mapping[str, str], nice: int
) -> ClusterSubmission:
    """Note what the user has told sbatch about requeuing, and a nice value that ours adds to."""
    own_nice = 0
    with suppress(KeyError, ValueError):
        own_nice = int(given["nice"] or PLAIN_NICE)
    requeue = False if "no-requeue" in given else True if "requeue" in given else None
    return remote._replace(requeue=requeue, own_nice=own_nice, nice=own_nice + nice)


class UnconfirmedSubmissions:
    """Follows the submissions that Slurm is not yet known to have."""

    def __init__(self) -> None:
        self.doubted_at: dict[str, float] = {}  # by token

    def take_reply(self, store: Transaction, job: int, reply: SlurmReply, *, later: bool) -> None:
        """Apply sbatch's reply to one of its jobs. With `later`, a refusal is only for now."""
        record = store.record(job)
        assert record and record.remote
        if found := re.search(r"(?m)^(\d+)(;\S+)?$", reply.output):
            _store_slurm_id(store, record, found[1], reply.time)
        elif reply.error is None or not (reply.error.final or did_nothing(str(reply.error))):
            self.doubted_at[record.remote.token] = reply.time
        elif later or not reply.error.final or record.state != "queued":
            store.save(tracking.detach(store, record))
        else:
            note = f"Slurm refused it: {reply.error}"
            why = Diagnosis("bad_arguments", note, None, "Change the job with `gpudeck edit`.")
            result = Status(store.now, stopped="bad_arguments", note=note)
            tracking.fail_unstarted(store, record, result, why)

    def look_for(
        self, store: Transaction, record: Record, ids: Mapping[str, str], seen_at: float
    ) -> Record:
        """Find a submission in `ids`, Slurm's ids by token at `seen_at`, or at last give up."""
        remote = record.remote
        assert remote is not None
        doubted_at = self.doubted_at.setdefault(remote.token, store.now)
        ran = record.attempts and record.attempt.started_at > remote.since
        if found := ids.get(remote.token) or (ran and record.attempt.remote_id):
            return _store_slurm_id(store, record, found.partition("_")[0], remote.since)
        if seen_at > doubted_at + DOUBT:
            return store.save(tracking.detach(store, record))
        return record

    def keep_only(self, records: Iterable[Record]) -> None:
        """Forget the submissions that none of these jobs still waits to hear of."""
        if self.doubted_at:
            tokens = {r.remote.token for r in records if r.remote and r.remote.id is None}
            self.doubted_at = {t: at for t, at in self.doubted_at.items() if t in tokens}


def _store_slurm_id(store: Transaction, record: Record, number: str, known_at: float) -> Record:
    assert record.remote is not None
    task = record.remote.task
    slurm_id = number if task is None else f"{number}_{task}"
    return store.save(record._replace(remote=record.remote._replace(id=slurm_id, since=known_at)))
