from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.supervisor.watches.saves import Saves, SavesMeter
from tests.support.watches import GIB, PlayedRun


def saving(disk, keep=100):
    """A checkpoint of 1G every 100 seconds, on a disk of so many."""

    def saves(now):
        kept = min(now // 100, keep)
        return Saves(now // 100, kept, GIB, int((disk - kept) * GIB), "/out") if kept else None

    return saves


def test_checkpoints_that_pile_up_are_set_against_the_free_space():
    text = PlayedRun(total=2000).play(450, saves=saving(10))["disk"]
    assert text.startswith("16 more checkpoints will need 16G, and /out has 6G free.")


def test_no_warning_if_they_fit_or_the_old_ones_go():
    for command, saves in (
        ((), saving(20.5)),
        ((), saving(10, keep=3)),
        (("train.py", "--save_total_limit", "6"), saving(10, keep=6)),
    ):
        run = PlayedRun(*command, total=2000)
        run.play(2000, saves=saves)
        assert run.ever == {}


def test_a_run_that_deletes_old_ones_still_needs_room_for_the_next():
    warnings = PlayedRun(total=2000).play(250, saves=saving(2.5, keep=2))
    assert warnings["disk"].startswith("The next checkpoint will need 1G, and /out has 512M free.")


def test_the_meter_follows_real_checkpoints(tmp_path):
    meter = SavesMeter()
    for step in (1, 2, 3):
        (shard := tmp_path / f"checkpoint-{step}/shards/0.pt").parent.mkdir(parents=True)
        shard.write_bytes(bytes(1000 * step))
        meter.measure(RunSummary(checkpoint=str(shard.parents[1])), 0)
    assert meter.saves._replace(free=0) == Saves(3, 3, 3000, 0, str(tmp_path))
    (tmp_path / "checkpoint-1").rename(tmp_path / "gone")
    meter.measure(RunSummary(checkpoint=str(tmp_path / "checkpoint-3")), 60)
    assert meter.saves.kept == 2
