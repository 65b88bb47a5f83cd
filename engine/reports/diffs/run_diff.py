"""Compares two runs: their parameters, options, machines, packages and code."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

from gpudeck.common.secrets import Secrets, masked_code
from gpudeck.engine.lookup.job_ref import Ref
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.lookup.listing import Listing
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.options import option_text
from gpudeck.engine.model.outputs import Difference, FileDiff, RunDiff
from gpudeck.engine.reports.diffs.run_code import RunCode

_MOST_FILES = 200


def run_diff(listing: Listing, first: Ref, second: Ref) -> RunDiff:
    """Return what changed from the first run to the second."""
    found = [listing.find.one(ref) for ref in (first, second)]
    old, new = jobs = [job_view(each, "close") for each in found]
    secrets = Secrets(known=[value for job in jobs for value in listing.secrets(job.ref).values])
    with TemporaryDirectory(prefix="gpudeck-diff-") as scratch:
        before = RunCode(found[0], old, f"{scratch}/first")
        after = RunCode(found[1], new, f"{scratch}/second")
        names = _suspects(before, after) if before.is_known and after.is_known else []
        diffs = filter(None, (_file_diff(name, before, after, secrets.mask) for name in names))
        files = tuple(islice(diffs, _MOST_FILES + 1))
    gaps = [code.gap for code in (before, after) if code.gap]
    if len(files) > _MOST_FILES:
        gaps.append(f"Only the first {_MOST_FILES} files that differ are shown.")
    packages = [(job.provenance or {}).get("packages") for job in jobs]
    unlisted = (each.name for each, known in zip(found, packages, strict=True) if not known)
    gaps += [f"The packages of {name} were not recorded." for name in unlisted]
    recorded = old.provenance and new.provenance
    return RunDiff(
        f"{found[0].name} {old.name}",
        f"{found[1].name} {new.name}",
        _differences(old.params, new.params),
        _differences(_options(old), _options(new)),
        _differences(_environment(old), _environment(new)) if recorded else (),
        _differences(packages[0], packages[1]) if packages[0] and packages[1] else (),
        files[:_MOST_FILES],
        tuple(gaps),
    )


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[Difference, ...]:
    pairs = (Difference(name, old.get(name), new.get(name)) for name in {**old, **new})
    return tuple(pair for pair in pairs if pair.first != pair.second)


def _options(job: Job) -> dict[str, str]:
    texts = {name: option_text(name, value) for name, value in job.options.items()}
    return {"command": job.command_line} | {k: v for k, v in texts.items() if k != "name"}


def _environment(job: Job) -> dict[str, Any]:
    facts = job.provenance or {}
    git, python = facts.get("git") or {}, facts.get("python") or {}
    gpus = sorted({str(gpu.get("name")) for gpu in facts.get("gpus") or ()})
    return {
        "commit": (git.get("commit") or "")[:12] or None,
        "python": python.get("version"),
        "interpreter": python.get("executable"),
        "host": facts.get("host"),
        "its GPUs": ", ".join(gpus) or None,
        "driver": facts.get("driver"),
    }


def _suspects(old: RunCode, new: RunCode) -> list[str]:
    """List the files that may differ, beginning with those that the runs are known to have used."""
    used = {*old.used, *new.used, *old.scripts, *new.scripts}
    others: set[str] = set()
    if old.tree and new.tree:
        others = {name for name, _ in old.tree.blobs.items() ^ new.tree.blobs.items()}
        others |= old.tree.unknown | new.tree.unknown
    return [*sorted(used), *sorted(others - used)]


def _file_diff(
    name: str, old: RunCode, new: RunCode, mask: Callable[[str], str]
) -> FileDiff | None:
    was, now = old.used.get(name), new.used.get(name)
    is_same = was and now and was.digest == now.digest and (was.digest or was == now)
    if is_same and name not in old.scripts:  # a script's digest leaves out its directives
        return None
    user = old if was else new
    only = None if bool(was) == bool(now) else f"Only {user.name} is known to have used it."
    if any(source and source.role == "data" for source in (was, now)):
        return FileDiff(name, note=only or "This data differs.")
    before = b"" if old.lacks(name, new) else old.read(name)
    after = b"" if new.lacks(name, old) else new.read(name)
    if before is None or after is None:
        lost = old if before is None else new
        verdict = "It differs" if was and now else "It may differ"
        why = f"{verdict}, but the version of {lost.name} was not kept, or is too large."
        return FileDiff(name, note=only or why)
    if before == after:
        return None
    if b"\0" in before or b"\0" in after:
        return FileDiff(name, note="This binary file differs.")
    texts = (mask(masked_code(text.decode(errors="replace"))) for text in (before, after))
    if lines := tuple(_hunks(*texts)):
        return FileDiff(name, lines)
    return FileDiff(name, note="It differs only in a secret, or in how its lines end.")


def _hunks(before: str, after: str) -> Iterator[str]:
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="")
    return islice(lines, 2, None)  # without the two names
