"""Puts into words when and where a job would start, and what its dry run found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from typing import Any

from gpudeck.common.options import parse_values
from gpudeck.common.units import format_size, plural
from gpudeck.common.words import as_word
from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.gpu import Gpu, names_gpu
from gpudeck.engine.model.job import JobRow, Preview
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.state import STARTED

_MOST_NAMES = 3
_NOTABLE = ("VIRTUAL_ENV", "CONDA_DEFAULT_ENV", "PYTHONPATH", "CUDA_VISIBLE_DEVICES")
_SIZES = {"output_size": "size", "estimated_memory": "RAM", "estimated_gpu_memory": "GPU memory"}
_FACTS = ("size", "plan", "no_data", "method", "format", "quant", "dtype", "base", "parameters")


def when_and_where(
    preview: Preview, rows: Sequence[JobRow], gpus: Sequence[Gpu], cluster: Cluster | None
) -> str:
    """Say what the first of the jobs would wait for, as the queue and the GPUs stand now."""
    options, wanted = preview.options, preview.gpus
    is_local = options.target in (None, "local")
    on = plural(wanted, "GPU") if wanted else "the CPU"
    place = (
        "here" if is_local else f"in {' '.join(filter(None, (options.target, options.partition)))}"
    )
    done = {row.id for row in rows if row.state == "done" and not row.host}
    awaited = [f"#{job}" for job in preview.after if job not in done]
    awaited += [*options.after, *options.after_any]
    if options.hold:
        return f"when you release it, {place} on {on}"
    if awaited:
        return f"after {', '.join(awaited[:6])}{' and more' * (len(awaited) > 6)}, {place} on {on}"
    if not is_local:
        stock = [s for s in (cluster.partitions if cluster else ()) if _is_in(s.partition, options)]
        free = f"; {sum(s.free for s in stock):,} free there now" if stock and wanted else ""
        return f"when Slurm starts it, {place} on {on}{free}"
    own = [row for row in rows if row.managed and not row.host]
    ahead = sum(
        row.state == "queued"
        and row.priority >= options.priority
        and not (row.reason or "").startswith("after ")
        for row in own
    )
    if ahead:
        return f"here on {on}, with {plural(ahead, 'waiting job')} ahead of it"
    if (not wanted or options.lock or options.gpu_memory) and any(r.state in STARTED for r in own):
        return f"as soon as there is room, here on {on}"
    suitable = [gpu for gpu in gpus if _suits(gpu, options)]
    large = [gpu for gpu in suitable if not gpu.for_the_screen]
    takes_small = options.gpu_memory or len(large) < wanted
    free_now = sum(gpu.available for gpu in (suitable if takes_small else large))
    if free_now < wanted:
        return f"when {on} {'are' if wanted > 1 else 'is'} free here; {free_now} now"
    return f"now, here on {on}"


def _is_in(partition: str, options: JobOptions) -> bool:
    return partition in (options.partition or "").split(",")


def _suits(gpu: Gpu, options: JobOptions) -> bool:
    names = options.gpu_ids or (gpu.label,)
    is_named = any(names_gpu(name, gpu.label, gpu.uuid) for name in names)
    return is_named and fnmatch(gpu.name.lower(), f"*{options.gpu_type or ''}*".lower())


def plan_rows(plan: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the facts of a dry run with their labels, the most telling first."""
    if plan.get("data"):
        yield from _data_rows(plan)
    for key, label in _SIZES.items():
        if isinstance(size := plan.get(key), int):
            yield label, f"about {format_size(size)}"
    for key in _FACTS:
        if (value := plan.get(key)) is not None:
            text = f"{value:,}" if type(value) is int else as_word(value)
            yield "data" if key == "no_data" else key, text
    if isinstance(tensors := plan.get("tensors"), dict):
        yield "tensors", ", ".join(f"{count:,} by {how}" for how, count in tensors.items())
    for place, model in enumerate(plan.get("models") or ()):
        yield "" if place else "models", as_word(model)


def _data_rows(plan: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    from gpudeck.backends.protocol.events import QUOTE
    from gpudeck.backends.train.data_summary import summary_lines

    lines = [line.removeprefix(QUOTE).strip() for line in summary_lines(plan)]
    start = max(at for at, line in enumerate(lines) if line.startswith("The first examples"))
    examples, shown = lines[start + 1 :], len(plan["data"]["examples"]) or 1
    for place, line in enumerate(examples[: len(examples) // shown]):
        yield "" if place else "example", line
    for place, line in enumerate(lines[:start]):
        yield "" if place else "data", line


def job_rows(preview: Preview, first: Draft | None, *, edits: bool) -> Iterator[tuple[str, str]]:
    """Yield the jobs' names, and then the first one's output, folder and environment."""
    names, environment = preview.names, preview.environment
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    yield "jobs" if names[1:] else "job", ", ".join(names[:_MOST_NAMES]) + more
    if output := preview.options.output:
        yield "output", output.removeprefix(f"{preview.cwd}/") + ", …" * bool(names[1:])
    yield "folder", preview.cwd
    given = parse_values(JobOptions, {"env": first.options.get("env")}) if first else {}
    shown = [assignment.partition("=")[0] for assignment in given.get("env", ())]
    shown += [] if edits else [name for name in _NOTABLE if name not in shown]
    known = [f"{name}={environment[name]}" for name in shown if name in environment]
    rest = "as it was when the job was queued" if edits else "as in this console"
    yield "environment", f"{' '.join(known)}, and the rest {rest}" if known else rest
