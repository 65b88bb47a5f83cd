import math

import pytest

from gpudeck.widgets.queue.arrangement import View, arrange, same_place
from tests.support.screens import busy_queue, row


def listing(rows, **view):
    entries = arrange(rows, View(**view))
    return [rows[entry].id if isinstance(entry, int) else entry.fold for entry in entries]


def test_running_jobs_come_first_then_the_order_of_starting_then_the_latest_to_end():
    rows = [row(1, "done"), row(2, "failed"), row(3), row(4, priority=1), row(5, "running")]
    assert listing(rows) == [5, 4, 3, 2, 1]


def test_sweeps_nest_in_groups_which_stand_where_their_first_job_would():
    assert listing(busy_queue()) == [("tldr", None), ("tldr", "sft"), 12, 11, 14, 9, 13, 15]


def test_a_sweep_needs_no_group():
    assert listing([row(1, sweep="lr"), row(2), row(3, sweep="lr")]) == [(None, "lr"), 1, 3, 2]


def test_a_folded_sweep_hides_only_its_points():
    folded = frozenset({("tldr", "sft")})
    assert listing(busy_queue(), folded=folded) == [("tldr", None), ("tldr", "sft"), 14, 9, 13, 15]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("SFT", [12, 11]),
        ("state:run", [12, 13]),
        ("state:failed,held", [15, 11]),
        ("group:tldr state:running", [12]),
        ("memory", [11]),
        ("#9", [9]),
        ("state:", [12, 13, 14, 15, 11, 9]),
        ("[(", []),
    ],
)
def test_filters(text, ids):
    assert listing(busy_queue(), filter=text, grouped=False) == ids


def test_unknown_and_diverged_losses_sort_last():
    rows = [row(1, loss=math.nan), row(2, loss=2.0), row(3), row(4, loss=0.5)]
    assert listing(rows, order="loss") == [4, 2, 1, 3]
    assert listing(rows, order="loss", reverse=True) == [2, 4, 1, 3]


def test_a_new_loss_moves_a_row_only_when_sorting_by_loss():
    old, new = row(1, "running", loss=2.0), row(1, "running", loss=1.0)
    assert same_place(old, new, View())
    assert not same_place(old, new, View(order="loss"))
    assert not same_place(old, row(1, "paused", loss=2.0), View())
