"""`CUDA_VISIBLE_DEVICES` means what it means to CUDA."""

import pytest

from gpudeck.engine.scheduling.inputs import Slot
from gpudeck.engine.scheduling.visibility import visible_slots

SLOTS = [Slot(f"GPU-ab{i}0", i, "gpu", ordinal=i) for i in range(4)]


def indices(value, slots=SLOTS, by_bus=False):
    return [slot.index for slot in visible_slots(value.split(","), slots, by_bus)]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("3,1", [3, 1]),
        ("0,-1,1", [0]),
        ("0,7,1", [0]),
        ("0,,1", [0]),
        ("1,1", []),
        ("02,1gpu", [2, 1]),
        ("GPU-ab2,GPU-ab00", [2, 0]),
        ("GPU-ab", []),
        ("GPU-ab1,GPU-zz,GPU-ab2", [1]),
    ],
)
def test_the_list_is_read_as_cuda_reads_it(value, expected):
    assert indices(value) == expected


def test_numbers_skip_a_closed_gpu_and_begin_with_the_fastest():
    slots = [
        Slot("GPU-a", 0, "closed"),
        Slot("GPU-b", 1, "T400", ordinal=0, speed=(384, 75)),
        Slot("GPU-c", 2, "A6000", ordinal=1, speed=(10752, 86)),
    ]
    assert (indices("0,1", slots), indices("0,1", slots, by_bus=True)) == ([2, 1], [1, 2])
