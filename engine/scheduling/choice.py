"""Picks the best of the GPUs that a job could have."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from gpudeck.engine.scheduling.inputs import Demand, Slot

SMALL = 4 << 30
VOLTA = 70  # today's builds of torch leave out the cards before it


def choose(free: Sequence[Slot], demand: Demand, room: Callable[[Slot], int]) -> list[Slot]:
    """Return free GPUs, of which the job is to get the first ones."""
    free = in_order(free, demand)
    if demand.gpu_memory:  # best fit, away from other people where there is a choice
        return sorted(free, key=lambda s: (s.doubted, s.busy is not None, s.display, room(s)))
    largest = max(slot.total or 0 for slot in free)
    newest = max(slot.speed[1] for slot in free)
    drawback = {
        s.uuid: 2 * s.doubted + (2 * (s.total or 0) < largest or 0 < s.speed[1] < VOLTA <= newest)
        for s in free
    }

    def links(slot: Slot, among: Iterable[Slot]) -> int:
        return sum(other.index in slot.nvlink for other in among)

    def grow(seed: Slot) -> list[Slot]:
        group, rest = [seed], [slot for slot in free if slot is not seed]

        def fit(slot: Slot) -> tuple[int, ...]:
            return -drawback[slot.uuid], links(slot, group), slot.name == seed.name, -slot.display

        while len(group) < demand.gpus:
            group.append(max(rest, key=fit))
            rest.remove(group[-1])
        return group

    def merit(group: list[Slot]) -> tuple[int, ...]:
        inside = sum(links(slot, group) for slot in group)
        cut = sum(links(slot, free) for slot in group) - inside  # leave linked pairs whole
        kinds, screens = len({slot.name for slot in group}), sum(slot.display for slot in group)
        return -sum(drawback[slot.uuid] for slot in group), inside, -kinds, -screens, -cut

    return max(map(grow, free), key=merit)


def in_order(slots: Iterable[Slot], demand: Demand) -> list[Slot]:
    """Sort GPUs as the user's CUDA_VISIBLE_DEVICES has them, or else by index."""
    places = {uuid: place for place, uuid in enumerate(demand.visible or ())}
    return sorted(slots, key=lambda slot: (places.get(slot.uuid, 0), slot.index))


def only_for_the_screen(slot: Slot, demand: Demand, slots: Sequence[Slot]) -> bool:
    """Say whether this is a small display card, and the job had better wait for a real one.

    It would run out of memory there at once, and so would each job after it.
    """
    if not (slot.display and slot.total and slot.total <= SMALL):
        return False
    large = [s for s in slots if (s.total or 0) >= 4 * slot.total and demand.accepts(s)]
    return len(large) >= demand.gpus
