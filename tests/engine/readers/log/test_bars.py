"""Loops drawn by the real tqdm, and the recorded output of real frameworks."""

import io
import shutil
from functools import partial
from weakref import WeakSet

import pytest

from tests.support.runs import RECORDED, Run


@pytest.fixture(params=["alone", "under a bar left open"])
def screen(request, monkeypatch):
    """What a script has printed, and a `tqdm` that prints there."""
    tqdm = pytest.importorskip("tqdm").tqdm
    # A new bar goes below every open one in the process, those of other tests too.
    monkeypatch.setattr(tqdm, "_instances", WeakSet())
    text = io.StringIO()
    text.bar = partial(tqdm, file=text, mininterval=0, miniters=1)
    text.say = partial(tqdm.write, file=text)
    left_open = [] if request.param == "alone" else [text.bar(total=3, desc="Loading")]
    yield text
    for bar in left_open:
        bar.close()


def test_training_and_validation_bars_that_take_turns_are_told_apart(tmp_path, screen):
    for epoch in (1, 2, 3):
        list(screen.bar(range(10)))
        list(screen.bar(range(4)))
        print(f"Epoch {epoch}/4 train_loss: 0.5 val_loss: {abs(epoch - 2) + 0.5}", file=screen)
    summary = Run(tmp_path).write(screen.getvalue())
    assert (*summary.progress[:2], summary.progress.fraction) == (10, 10, 0.75)
    assert summary.best[:3] == ("val_loss", 0.5, 2)


def test_a_bar_inside_a_bar_of_epochs_counts_the_steps(tmp_path, screen):
    for epoch in screen.bar(range(3)):
        for batch in (bar := screen.bar(range(10), desc="train", leave=False)):
            bar.set_postfix(loss=100 - epoch * 10 - batch, refresh=False)
        for _ in (bar := screen.bar(range(3), desc="val", leave=False)):
            bar.set_postfix(loss=999)
        screen.say(f"val_loss {abs(epoch - 1) + 0.5}")
    run = Run(tmp_path)
    summary = run.write(screen.getvalue())
    assert summary.progress.fraction == 1 and summary.progress.total_epochs == 3
    assert run.series("loss") == {step: 101 - step for step in range(1, 31)}
    assert summary.best[:3] == ("val_loss", 0.5, 20)


def test_a_loss_in_the_label_is_read(tmp_path, screen):
    for epoch in (1, 2):
        for _ in (bar := screen.bar(range(10))):
            bar.set_description(f"Epoch [{epoch}/4] loss: 0.{epoch}")
    summary = Run(tmp_path).write(screen.getvalue())
    assert (summary.progress.fraction, summary.metrics) == (0.5, {"loss": 0.2})


def test_unlabelled_bars_before_and_after_training_are_passed_over(tmp_path, screen):
    list(screen.bar(range(500)))
    for step in screen.bar(range(1, 31)):
        if step % 10 == 0:
            screen.say(f"step {step} loss 0.5")
    list(screen.bar(range(50)))
    assert Run(tmp_path).write(screen.getvalue()).progress[:2] == (30, 30)


def test_the_frame_on_screen_counts_though_no_line_ending_follows_it(tmp_path):
    run = Run(tmp_path)
    assert run.write("\r 10%|#| 1/10 [00:01<00:09,  1.00s/it, loss=0.5]").progress[:3] == (1, 10, 9)
    assert run.write("\r 20%|#| 2/10 [00:02<00:08,  1.00s/it, loss=0.").metrics == {"loss": 0.5}
    assert run.write("25]").metrics == {"loss": 0.25}


def test_a_bar_that_was_cut_to_the_terminals_width_gives_no_part_of_a_number(tmp_path):
    frame = "Epoch 1:  10%|#| 1/10 [00:01<00:09,  1.00s/it, loss=0.5, lr=1.5"
    assert Run(tmp_path).write(frame + "\n").metrics == {"loss": 0.5}


@pytest.mark.parametrize(
    ("name", "where", "loss", "best"),
    [
        ("trainer.txt", (12, 12), 3.029, ("eval_loss", 2.925, 8)),
        ("trainer_info.txt", (12, 12), 3.061, ("eval_loss", 2.956, 12)),
        ("lightning_tqdm.txt", (6, 6), 0.612, ("val_loss", 0.854, 18)),
        ("lightning_rich.txt", (6, 6), 0.158, ("val_loss", 0.23, 18)),
        ("keras_bar.txt", (6, 6), 0.9775, ("val_loss", 1.4211, 18)),
        ("keras_lines.txt", (6, 6), 0.9775, ("val_loss", 1.4211, 18)),
    ],
)
@pytest.mark.parametrize("piece", [1 << 20, 37])
def test_a_framework_reads_the_same_whole_or_as_it_is_written(
    tmp_path, name, where, loss, best, piece
):
    data, run = (RECORDED / name).read_bytes(), Run(tmp_path)
    for start in range(0, len(data), piece):
        run.write(data[start : start + piece])
    summary = run.finish()
    assert (summary.progress[:2], summary.progress.fraction) == (where, 1)
    assert (summary.metrics["loss"], summary.best[:3], summary.diagnosis) == (loss, best, None)


def test_lightnings_reset_between_epochs_loses_no_history(tmp_path):
    run = Run(tmp_path)
    run.write((RECORDED / "lightning_tqdm.txt").read_bytes())
    assert list(run.series("loss")) == list(range(1, 19))
    assert list(run.series("val_loss")) == [6, 12, 18]


def test_a_logger_that_counts_other_steps_than_the_bar_keeps_its_own_axis(tmp_path):
    run = Run(tmp_path)
    shutil.copytree(RECORDED / "lightning_board", run.output / "version_0")
    summary = run.write((RECORDED / "lightning_tqdm.txt").read_bytes())
    assert list(run.series("loss")) == list(range(9))
    assert summary.progress[:2] == (6, 6) and summary.best[:3] == ("val_loss", 0.8543159, 8)


def test_a_count_within_an_epoch_gives_no_fraction_or_eta_without_the_number_of_epochs(tmp_path):
    frame = "\rEpoch 2:  50%|#| 5/10 [00:05<00:05,  1.00s/it, v_num=1]"
    progress = Run(tmp_path, "a").write(frame).progress
    assert (progress.step, progress.epoch, progress.fraction, progress.eta) == (5, 2, None, None)
    progress = Run(tmp_path, "b").write("max_epochs: 4\n" + frame).progress
    assert (progress.fraction, progress.eta) == (25 / 40, 15)


def test_a_bar_that_is_labelled_after_its_first_frame_goes_by_that_label(tmp_path, screen):
    for _ in (bar := screen.bar(range(14))):
        bar.set_description("Capturing batches")
    assert Run(tmp_path).write(screen.getvalue()).progress is None


def test_a_bar_that_erases_itself_short_of_its_end_has_still_finished_its_epoch(tmp_path):
    run = Run(tmp_path)
    for value in (0.5, 0.25):
        for n in (0, 50, 96):
            run.write(f"\r 1%|#| {n}/100 [00:01<00:01, 50.00it/s, loss=1]")
        run.write(f"\r{' ' * 50}\rval_loss {value}\n")
    assert run.poll().best[1:3] == (0.25, 196)
    assert list(run.series("loss")) == [50, 96, 150, 196]
