import math
import tracemalloc

from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.packed_rows import PAGE, packed
from gpudeck.engine.model.run import Progress
from tests.support.screens import row


def varied(job):
    return row(
        job,
        ("done", "failed", "held")[job % 3],
        name=f"größe-{'😀' * (job % 2)}{job}" if job % 50 else "",
        reason=f"waits for #{job}" if job % 3 else None,
        priority=job * 10**18 if job > PAGE else -job,
        gpus=(job % 4,),
        ended_at=job / 7 if job % 3 < 2 else None,
        progress=Progress(job % 9, 10),
        loss=(0.0, math.inf, job / 3)[job % 3],
        tags=("paper",) * (job % 2),
    )


def test_packed_rows_have_every_field_of_the_rows_that_they_stand_for():
    rows = [varied(job) for job in range(1, 2 * PAGE + 2)]
    small = list(packed(rows))
    assert small == rows and rows == small and small[0] != small[1]
    for whole, each in zip(rows, small, strict=True):
        assert repr([getattr(each, name) for name in JobRow._fields]) == repr(list(whole))
        assert isinstance(each, JobRow) and each.ref == whole.ref and each in {whole}
        assert each._replace(note="seen") == whole._replace(note="seen")


def test_a_loss_that_is_not_a_number_stays_so():
    first, second = packed([row(1, "done", loss=math.nan), row(2, "done", loss=None)])
    assert math.isnan(first.loss) and second.loss is None


def test_a_packed_row_takes_little_memory():
    rows = [row(n, "done", name=f"run-{n}", ended_at=n / 7, loss=n / 3) for n in range(10 * PAGE)]
    tracemalloc.start()
    try:
        small = list(packed(rows))
        assert tracemalloc.get_traced_memory()[0] < 150 * len(small)
    finally:
        tracemalloc.stop()
