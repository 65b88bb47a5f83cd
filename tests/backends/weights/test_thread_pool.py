import threading
import weakref

import numpy as np
import pytest

from gpudeck.backends.weights.thread_pool import NestedThreadPool


def test_idle_threads_help_with_the_slices_of_the_last_tensor():
    together = threading.Barrier(3, timeout=60)
    with NestedThreadPool(3) as pool:
        [seats] = pool.map(lambda _: pool.map(lambda _: together.wait(), range(3)), [0])
    assert sorted(seats) == [0, 1, 2]


def test_nested_work_keeps_its_order_when_every_thread_is_busy():
    with NestedThreadPool(4) as pool:
        table = pool.map(lambda row: pool.map(lambda n: row * n, range(50)), range(50))
    assert table == np.outer(range(50), range(50)).tolist()


def test_finished_work_is_freed_while_the_other_threads_are_still_busy():
    together = threading.Barrier(2, timeout=60)

    def tensor(_):
        together.wait()
        statistics = np.zeros(2)
        pool.map(statistics.item, range(2))
        alive = weakref.ref(statistics)
        del statistics
        freed = alive() is None
        together.wait()
        return freed

    with NestedThreadPool(2) as pool:
        assert pool.map(tensor, range(2)) == [True, True]


def test_the_first_error_is_the_one_raised_and_ends_the_work():
    done = []

    def work(number):
        done.append(1 / (number - 5))

    with NestedThreadPool(2) as pool, pytest.raises(ZeroDivisionError):
        pool.map(lambda _: pool.map(work, range(10**6)), range(8))
    assert len(done) < 2 * 10**6
