"""Decides when Slurm is asked about the user's plain jobs, and asks it."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.settings.config_file import load_settings, settings_path
from gpudeck.engine.settings.targets import SlurmConfig, target_config
from gpudeck.engine.targets.job_source import ANY_AGE
from gpudeck.engine.targets.slurm import queries
from gpudeck.engine.targets.slurm.accounting import accounted
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.error_words import lacks_accounting
from gpudeck.engine.targets.slurm.limits import limit_key, with_limits
from gpudeck.engine.targets.slurm.plain import listing as stored
from gpudeck.engine.targets.slurm.plain.listing import Listing, array_of
from gpudeck.engine.targets.slurm.plain.records import FORGOTTEN, is_over
from gpudeck.engine.targets.slurm.queries import SlurmJob
from gpudeck.engine.targets.slurm.site_rules import ask_rules

TIMEOUT = 20.0  # someone waits at a prompt
DAEMONS_TURN = 1.5  # intervals; a daemon that asks at each of them spares everyone else the call
AFTER_FAILURE = 30.0
SOONEST_DROPPED = 60.0  # few sites have the queue forget an ended job sooner
LIMITS_AGE = 180.0
ACCOUNTING_LAG = 10.0  # sacct hears of a job's end some seconds late
ACCOUNTING_PATIENCE = 600.0  # after which it never will


def refresh(
    deck: DeckFolder, max_age: float, names: Sequence[str], environment: Mapping[str, str]
) -> None:
    """Bring the listing up to date, with what accounting has of the named and the vanished."""
    at_own_pace, cluster = max_age == ANY_AGE, stored.cluster_of(environment)
    max_age, began = min(max_age, _interval(deck) * DAEMONS_TURN), time.time()

    def due(listing: Listing) -> tuple[bool, set[str]]:
        if listing.cluster != cluster:
            return True, set()
        if began - listing.failed_at < AFTER_FAILURE:
            return False, set()
        unknown = _unknown(listing, names)
        old = not -1 < began - listing.time <= max_age or (unknown and listing.time < began)
        return bool(old), _to_account(listing, names, everything=at_own_pace)

    if not any(due(stored.read(deck))):
        return
    with stored.locked(deck, wait=not at_own_pace or bool(names)) as ours:
        listing = stored.read(deck)
        if ours and due(listing)[0]:
            listing = listing if listing.cluster == cluster else Listing(cluster)
            stored.write(deck, listing := _from_queue(listing, environment))
            if at_own_pace and not names:  # a console shows these first, and comes again
                return
        if ours and (wanted := due(listing)[1]):
            stored.write(deck, _from_accounting(listing, wanted, environment))


def _interval(deck: DeckFolder) -> float:
    with suppress(UserError):
        settings = load_settings(settings_path(), deck.runtime("settings.json"))
        polls = [target_config(settings.targets, name).poll for name in settings.targets]
        return min(polls, default=SlurmConfig.poll)
    return SlurmConfig.poll


def _unknown(listing: Listing, names: Sequence[str]) -> set[str]:
    """Return those of the names that are of no listed job, and were not sought just now."""
    if missing := {name for name in names if name not in listing.jobs}:
        missing -= {*map(array_of, listing.jobs), *(str(j.number) for j in listing.jobs.values())}
    lately = time.time() - ACCOUNTING_LAG
    return {name for name in missing if listing.sought.get(array_of(name), 0) < lately}


def _to_account(listing: Listing, names: Sequence[str], *, everything: bool) -> set[str]:
    """Return the jobs and arrays of which accounting may know more than we do."""
    if listing.no_accounting:
        return set()
    named, wanted = set(map(array_of, names)), set(map(array_of, _unknown(listing, names)))
    for name, job in listing.jobs.items():
        array = array_of(name)
        sought, matters = listing.sought.get(array, 0), everything or array in named
        if name != array and not sought:  # the queue may have dropped some of its tasks
            due = array in named or (job.submitted_at or 0) < listing.time - SOONEST_DROPPED
        elif is_over(job) and not job.accounted and (matters or job.state == FORGOTTEN):
            due = sought < min(listing.time, (job.ended_at or 0) + ACCOUNTING_PATIENCE)
        else:
            due = False
        if due:
            wanted.add(array)
    return wanted


def _from_queue(listing: Listing, environment: Mapping[str, str]) -> Listing:
    now = time.time()
    try:
        jobs = queries.parse_squeue(call(queries.squeue_command(), environment, timeout=TIMEOUT))
    except SlurmError as error:
        return listing._replace(problem=str(error), failed_at=time.time())
    recent = now - listing.limits_at < LIMITS_AGE
    known = {limit_key(job): job.limit for job in listing.jobs.values() if recent}
    if set(filter(None, map(limit_key, jobs.values()))) - known.keys():
        jobs, listing = with_limits(jobs, ask_rules(environment)), listing._replace(limits_at=now)
    else:
        jobs = {
            n: j._replace(limit=known[k]) if (k := limit_key(j)) else j for n, j in jobs.items()
        }
    return stored.with_answer(listing, now, jobs)


def _from_accounting(listing: Listing, ids: set[str], environment: Mapping[str, str]) -> Listing:
    found: dict[str, SlurmJob] = {}
    try:
        found = accounted(environment, ids=ids)
    except SlurmError as error:
        listing = listing._replace(no_accounting=lacks_accounting(str(error)))
    asked = dict.fromkeys((*ids, *map(array_of, found)), time.time())
    return listing._replace(
        jobs=stored.with_accounts(listing.jobs, found), sought={**listing.sought, **asked}
    )
