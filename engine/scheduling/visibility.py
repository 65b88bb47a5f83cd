"""Reads a user's `CUDA_VISIBLE_DEVICES` as CUDA does."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.scheduling.inputs import Slot


def visible_slots(words: Sequence[str], slots: Sequence[Slot], by_bus: bool) -> list[Slot]:
    """Return the GPUs that these entries leave, in their order.

    The list ends at the first entry that names no GPU, or several. One that names a GPU twice
    leaves none. Numbers are CUDA's: by bus with `CUDA_DEVICE_ORDER=PCI_BUS_ID`, and else with the
    fastest first.
    """
    cards = {slot.ordinal: slot for slot in slots if slot.ordinal is not None}
    order = sorted(cards)
    if not by_bus:
        order.sort(key=lambda ordinal: cards[ordinal].speed, reverse=True)
    chosen: list[Slot] = []
    for word in words:
        if number := re.match(r"\+?\d{1,9}", word):  # CUDA ignores what follows the digits
            named = [s for s in slots if s.ordinal in order[int(number[0]) :][:1]]
        else:
            named = [s for s in slots if len(word) > 4 and s.uuid.startswith(word)]
            named = named if len(named) == 1 else []
        if not named:
            break
        if named[0] in chosen:
            return []
        chosen += named
    return chosen


def allocated_gpus(words: Sequence[str], gpus: Sequence[Gpu]) -> list[Gpu]:
    """Return the GPUs that a cluster's scheduler has named with these entries.

    Its numbers are not the driver's indices: where a cgroup closes the other GPUs, they start at 0.
    """
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    return [by_uuid[slot.uuid] for slot in visible_slots(words, list(map(Slot.of, gpus)), True)]


def hides_all(words: Sequence[str]) -> bool:
    """Say whether the value is one of the usual ways to ask for no GPU."""
    return not words or words[0].lower() in ("", "-1", "none", "nodevfiles", "void")
