"""Draws one GPU as a card or as a line of any width."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpudeck.common.units import format_size
from gpudeck.engine.model.gpu import Gpu
from gpudeck.widgets.drawing.gauges import column_chart, stacked_bar
from gpudeck.widgets.drawing.text import (
    UNKNOWN,
    Line,
    as_many_as_fit,
    fit,
    join,
    right,
    spread,
    width_of,
)

History = Sequence[int | None]

CARD_HEIGHT = 4
NARROWEST_LINE = 12
_PARTS = {"ours": ("■", "primary"), "others": ("▨", "warning"), "reserved": ("□", "primary")}
LEGEND: list[Line] = [
    [(mark, ink), (f" {name}", "muted")]
    for name, (mark, ink) in {**_PARTS, "free": ("·", "muted")}.items()
]


def split_memory(gpu: Gpu) -> dict[str, int]:
    """Split a GPU's bytes into ours, others', reserved for us but unused, and free."""
    ours = sum(process.memory or 0 for process in gpu.processes if process.job is not None)
    others = sum(process.memory or 0 for process in gpu.foreign)
    # What no listed process accounts for is the driver's, or a process's that does not say.
    unexplained = max(0, (gpu.memory_used or 0) - ours - others)
    if gpu.jobs and not gpu.foreign:
        ours += unexplained
    elif gpu.foreign or not gpu.available:
        others += unexplained
    left = max(0, (gpu.memory_total or 0) - ours - others)
    reserved = min(left, max(0, (gpu.reserved or 0) - ours))
    return {"ours": ours, "others": others, "reserved": reserved, "free": left - reserved}


def card(gpu: Gpu, history: History, label_width: int, width: int) -> list[Line]:
    """Draw a GPU in full, on `CARD_HEIGHT` lines."""
    indent: Line = [(" " * (label_width + 1), "")]
    name: Line = [(f"{gpu.label:>{label_width}} ", "bold"), (_model(gpu) + "  ", "")]
    room = width - label_width - 1
    if gpu.error:
        return [name, [*indent, *_holder(gpu)], [], []]
    sizes = split_memory(gpu)
    ours = f"ours {format_size(sizes['ours'])}"
    if gpu.reserved:
        ours += f" of {format_size(gpu.reserved)} reserved"
    shares = [
        ours if gpu.jobs else "",
        f"others {format_size(sizes['others'])}" if sizes["others"] else "",
        f"free {format_size(sizes['free'])}" if gpu.memory_total and sizes["free"] else "",
        "shares the system's RAM" if gpu.unified else "",
        "" if gpu.foreign else gpu.reason or "",
    ]
    sensors = as_many_as_fit([_throttling(gpu), _temperature(gpu), _power(gpu)], room // 2 + 4)
    notes = join([[(share, "muted")] for share in shares if share], " · ")
    return [
        spread(name + _holder(gpu), sensors, width),
        [*indent, *_memory_bar(gpu, room - 11), *right(_used(gpu), 11)],
        [
            *indent,
            *_trend(history, room - 11),
            *right([("util ", "muted"), *_utilization(gpu)], 11),
        ],
        [*indent, *notes],
    ]


def line(gpu: Gpu, history: History, label_width: int, width: int) -> Line:
    """Draw a GPU on one line. As the width shrinks, what matters least goes first."""
    label: Line = [(f"{gpu.label:>{label_width}}", "bold")]
    if gpu.error:
        return fit(join([label, _holder(gpu)], " "), width)
    warned: Line = [("!", "warning bold")] if gpu.throttling else [(" ", "")]
    before = [label, fit([(_model(gpu, short=True), "muted")], 6) if width >= 60 else []]
    after = [
        right(_used(gpu), 9) if width >= 34 else [],
        _trend(history, min(24, (width - 32) // 4)) if width >= 48 else [],
        right(_utilization(gpu), 4) + (warned if width >= 18 else []),
        right(_temperature(gpu), 4) if width >= 42 else [],
        right(_power(gpu, short=True), 4) if width >= 54 else [],
        fit(_holder(gpu), 8 if width >= 66 else 5) if width >= 18 else [],
    ]
    room = width - width_of(join(before + after, " ")) - 1
    return fit(join([*before, _memory_bar(gpu, max(1, room)), *after], " "), width)


def _model(gpu: Gpu, *, short: bool = False) -> str:
    name = re.sub(r"^((NVIDIA|Tesla|GeForce) )+", "", gpu.name)
    code = re.search(r"[A-Z]*\d{2,}[A-Z]*|[A-Z]\d", name) if short else None
    return code[0] if code else name


def _memory_bar(gpu: Gpu, width: int) -> Line:
    sizes = split_memory(gpu)
    parts = [(sizes[name], mark, ink) for name, (mark, ink) in _PARTS.items()]
    return stacked_bar(parts, gpu.memory_total or 0, max(0, width))


def _used(gpu: Gpu) -> Line:
    if gpu.memory_used is None or not gpu.memory_total:
        return [(UNKNOWN, "muted")]
    used, total = gpu.memory_used / 2**30, gpu.memory_total / 2**30
    return [(f"{used:.1f}" if used < 99.95 else f"{used:.0f}", ""), (f"/{total:.0f}G", "muted")]


def _trend(history: History, width: int) -> Line:
    recent = list(history)[-width:] if width > 0 else []
    return [("·" * (width - len(recent)), "faint"), (column_chart(recent, 100)[0], "success")]


def _utilization(gpu: Gpu) -> Line:
    if gpu.utilization is None:
        return [(UNKNOWN, "muted")]
    return [(f"{gpu.utilization:>3}%", "" if gpu.utilization else "muted")]


def _temperature(gpu: Gpu) -> Line:
    if gpu.temperature is None:
        return []
    return [(f"{gpu.temperature}°C", "error" if gpu.temperature >= 85 else "muted")]


def _power(gpu: Gpu, *, short: bool = False) -> Line:
    if gpu.power is None:
        return []
    limit = f"/{gpu.power_limit:.0f}" if gpu.power_limit and not short else ""
    return [(f"{gpu.power:.0f}{limit}W", "muted")]


def _throttling(gpu: Gpu) -> Line:
    return [("! " + ", ".join(gpu.throttling), "warning bold")] if gpu.throttling else []


def _holder(gpu: Gpu) -> Line:
    if gpu.error:
        return [(f"✗ {gpu.error}", "error")]
    users = dict.fromkeys(process.user or "unknown" for process in gpu.foreign)
    holders: list[Line] = [[(f"#{job}", "primary")] for job in gpu.jobs]
    holders += [[(user, "warning")] for user in users]
    if gpu.set_aside:
        holders.insert(0, [("aside", "error")])
    free = ("screen", "muted") if gpu.for_the_screen else ("free", "success")
    return join(holders, " ") or [free if gpu.available else ("off", "muted")]
