"""Whole logs, in which a number's role shows in how it moves. The logs are model-written."""

import random

import pytest

from gpudeck.engine.readers.past.reading import read_past_run
from tests.support.runs import RECORDED, Run

NOWHERE = "^(?P<step>x{99})"  # with a pattern to look for, every frame is read in full
VALIDATION = {1: 0.7, 2: 0.5, 3: 0.6}
RIGHT = (410, 432, 471, 455, 440, 438)


def training(step_line, epoch_end="", heading="", start=""):
    """Three epochs of 40 steps, printed every 10. The loss ends at 0.88, and epoch 2 is best."""
    lines = [start]
    for epoch, v in VALIDATION.items():
        lines.append(heading.format(e=epoch))
        for step in (10, 20, 30, 40):
            overall = (epoch - 1) * 40 + step
            values = {"e": epoch, "s": step, "g": overall, "l": (1000 - overall) / 1000, "v": v}
            lines.append(step_line.format(**values, r=overall * 37 % 101))
        lines.append(epoch_end.format(**values))
    return "\n".join(filter(None, lines)) + "\n"


def read(tmp_path, text, **options):
    (tmp_path / "train.log").write_text(text)
    return read_past_run(str(tmp_path / "train.log"), **options)


def labelled_later(label):
    """A bar that gets its label only after its second frame."""
    frame = "\r{} 5%|# | {n}/20 [00:0{n}<00:09,  1.00it/s]"
    return "".join(frame.format(label.format(n=n) * (n > 1), n=n) for n in range(9))


SHAPES = {
    "unnamed counters": (training("[{e}, {s}] loss: {l}", "val loss {v}"), 40, None, 80),
    "unnamed counters with totals": (
        training("[{e}/3][{s}/40] loss {l} (0.99)", "Val. Loss: {v}"),
        *(40, 40, 80),
    ),
    "labels after their numbers": (
        training("{e}epoch:train:1-{s}batch: loss={l}", "{e}epoch results: [valid] loss={v}"),
        *(40, None, 80),
    ),
    "a word of the script's own": (training("round {g} loss= {l}", "dev loss {v}"), 120, None, 80),
    "sentences": (
        training("", "Epoch {e} trained with loss: {l}.\nEpoch {e} evaluated with loss: {v}."),
        *(3, None, 2),
    ),
    "the name before the step": (
        training("Minibatch loss at step {g}: {l}", "Validation loss at step {g}: {v}"),
        *(120, None, 80),
    ),
    "a count after the loss": (
        training("loss: {l}  [{s}/40]", "Validation results:\n Avg loss: {v}", "Epoch {e}"),
        *(40, 40, 80),
    ),
    "a report over several lines": (
        training(" -- batch {s} / 40 --\nmean loss: {l}", "eval mean loss: {v}", "** EPOCH {e} **"),
        *(40, 40, 80),
    ),
    "a bare count between the name and the value": (
        training("Train loss {g} {l} Grad Norm 0.{r}", "Validation loss {g}:  {v}"),
        *(120, None, 80),
    ),
    "abbreviations": (training("Ep. {e} : Up. {g} : Sen. {g},400 : Cost {l}"), 120, None, None),
    "a count of samples after the step": (
        training("round {g} seen {g}0 loss {l}"),
        120,
        None,
        None,
    ),
    "braces": (training("epoch: {{{e}/3}}, step: {{{s}/40}}, loss: {{{l}}}"), 40, 40, None),
    "a rate before the loss": (training("iter {g} 1.{r} iters/s loss {l}"), 120, None, None),
    "an evaluation in the words of training": (
        training("", "epoch: {e}, loss is: {l}\ntesting in eval mode...\nepoch: {e}, loss is: {v}"),
        *(3, None, 2),
    ),
    "a second loss at one step, after an evaluation's loop": (
        training("loss = {l}, step = {g}", "Evaluation [2/2]\nglobal_step = {g}, loss = {v}"),
        *(120, None, 80),
    ),
    "a setting in the query of a URL": (
        training("step {g} loss {l}", start='"GET /fit?max_steps=500&num_steps=500 HTTP/1.1" 200'),
        *(120, None, None),
    ),
    "the best lines, repeated under a heading": (
        training("step {g}\ntrain loss: {l}", "val loss: {v}")
        + "=== Best Model ===\nstep 80\ntrain loss: 0.92\nval loss: 0.5\n",
        *(120, None, 80),
    ),
    "the best epoch, repeated under a heading between rules": (
        training("epoch {e} step {g} loss {l}")
        + "===\nBEST MODEL\n===\nepoch 2 step 80 loss 1.5\n",
        *(120, None, None),
    ),
    "training that goes on under a heading of the best": (
        training("step {g} loss {l}", "val loss {v}\n=== Best Model ==="),
        *(120, None, 80),
    ),
    "the best line, repeated at the end": (
        training("[{g}] train loss: {l}") + "Best iteration is:\n[70] train loss: 0.93\n",
        *(120, None, None),
    ),
    "a bar, and then the mean of the whole run": (
        training("Iteration: 5%|# | {g}/120 [00:01<00:02,  9.00it/s, loss={l}]")
        + "global_step = 120, average loss = 0.95\n",
        *(120, 120, None),
    ),
    "a run in other words, after an earlier one": (
        training("", "[Epoch {e}/3] Train Loss: {v}")
        + training("", "Train Loss: {l}", "Epoch {e}"),
        *(3, 3, None),
    ),
    "a mean with an unnamed epoch, which keeps pace with the step at first": (
        "global_step: 1, loss: 0.9\n[1/200], train_loss: 0.9\n"
        + training("global_step: {g}, loss: {l}"),
        *(120, None, None),
    ),
    "a quick bar over the data, and no counter": (
        training("", "train loss = {l}", start="100%|#| 9000/9000 [00:00<00:00, 250000.00it/s]"),
        *(None, None, None),
    ),
    "a table": (
        training("", "{e}    {l}   {v}   00:12 *", start="Epoch  Train Loss  Val Loss  Time"),
        *(3, None, 2),
    ),
    "a table of scores, with no count": (
        training("{l}\t0.{r}", start="total loss\tborder loss"),
        *(None, None, None),
    ),
    "an aside between the name and the value": (
        training("batch {g}, loss (mean of 100): {l}", "val loss (last 9 batches): {v}"),
        *(120, None, 80),
    ),
    "steps of other work, after training": (
        training("", "epoch {e} loss {l}")
        + "Early stopping.\n"
        + "".join(f"Done with step {n}00\n" for n in range(1, 9)),
        *(3, None, None),
    ),
    "steps of more training, after training": (
        "epoch 1 loss 0.9\nTraining complete\n" + training("step {g}\nloss {l}"),
        *(120, None, None),
    ),
    "a table of pairs": (
        training("---\n| time/ | |\n|    total_timesteps | {g} |\n| train/ | |\n|    loss | {l} |"),
        *(120, None, None),
    ),
    "settings that look like a report": (
        training(
            "epoch {e} loss {l}", start="mode=train, batch=32, iou=0.7, amp=True, step=5, lr=0.1"
        ),
        *(3, None, None),
    ),
    "a constant beside the epoch": (
        training("", "Epoch: {e}, Steps: 44 | Train Loss: {l} Vali Loss: {v}"),
        *(3, None, 2),
    ),
    "a count that goes up and down": (
        training("Episode {g} steps: {r} loss {l}"),
        *(120, None, None),
    ),
    "seconds that rise unevenly": (training("[{g}{r:03}] loss {l}"), None, None, None),
    "a logger's own numbers": (
        training("I0101 12:00:00.1 77 solver.cpp:228] Iteration {g}, loss = {l}"),
        *(120, None, None),
    ),
    "a cost that is a time": (training("step {g} cost 3.5 s\nloss {l}"), 120, None, None),
    "a bar after the last epoch": (
        training("Batch {s} of 40.", "Average training loss: {l}", "== Epoch {e} / 3 ==")
        + "100%|#| 900/900 [00:13<00:00, 75.72it/s]\n",
        *(40, 40, None),
    ),
    "a logger's name": (training("", "INFO:root:Epoch: {e} loss: {l}"), 3, None, None),
    "a total among the parts": (
        training("iter: {g} loss_box: 0.1 total_loss: {l} loss_cls: 0.2", start="MAX_ITER: 500"),
        *(120, 500, None),
    ),
    "two stated totals": (
        training("step {g} loss {l}", start="max_steps: 500\nnum_iters: 900"),
        *(120, None, None),
    ),
    "a total that is the count so far": (
        training("(epoch {e}, total_steps {g})\nloss: {l}"),
        *(120, None, None),
    ),
    "an epoch's mean after its steps": (
        training("Epoch {e} step {s}/40 loss {l}", "Epoch {e} loss 0.1 val_loss {v}"),
        *(40, 40, 80),
    ),
    "an evaluation's meters": (
        training(
            "Epoch: [{e}][{s}/40] Loss {l} (0.99)",
            "Test: [0/9] Loss 3.3 (3.3)\nVal: [8/9] Loss 0.{e} ({v})",
        ),
        *(40, 40, 80),
    ),
    "a shorter loop with no label": (
        training("[== {s}/40 ==>] Loss: {l}", "[== 9/9 ==>] Loss: {v} (85/100)", "Epoch: {e}"),
        *(40, 40, 80),
    ),
    "an announced loop with no label": (
        training("epoch {e} batch {s} loss {l}", "Validating...\nepoch {e} batch 10 loss 3.3"),
        *(40, None, None),
    ),
    "a rank that lags": (
        training("[rank0]: step {g} loss {l}\n[rank1]: step 5 loss 9.9"),
        *(120, None, None),
    ),
    "an epoch and a step with a slash": (training("Batch {e}/{s} loss {l}"), 40, None, None),
    "a count with no words, above each loss": (
        training(" -- {s} / 40 --\nmean loss: {l}", "eval mean loss: {v}", "** EPOCH {e} **"),
        *(40, 40, 80),
    ),
    "a count with no words, and no loss under it": (
        training("loss: {l}") + "".join(f"[{n}/9]\n" for n in range(9)),
        *(None, None, None),
    ),
    "a count that outgrows its padding": (training("E{g:3}/120 | Loss:{l}"), 120, 120, None),
    "a table with a unit apart from its number": (
        training("", "{e}    {l}   {v}   0.4   s", start="Epoch  Train Loss  Val Loss  Time"),
        *(3, None, 2),
    ),
    "a total that is round at first": (
        training("iter {g} box 0.5 total {l}", start="iter 0 box 0.5 total 12"),
        *(120, None, None),
    ),
    "unnamed counts with no line end": (
        training("[{g}] train_loss: {l} | f1: 0.5").replace("\n", " ") + "\n",
        *(120, None, None),
    ),
    "steps of other work, before training": (
        training(
            "", "loss: {l}\nval loss: {v}", "Epoch {e}", "stack step 1\nstack step 2\nstack step 3"
        ),
        *(3, None, 2),
    ),
    "a test's episodes, after training": (
        training("", "epoch {e} loss {l}")
        + "".join(f"Test episode {n}: reward {n}.5\n" for n in range(1, 9)),
        *(3, None, None),
    ),
    "numbered examples, after training": (
        training("", "epoch {e} loss {l}")
        + "".join(f"Picture {n}: error 0.{n}\n" for n in range(1, 9)),
        *(3, None, None),
    ),
    "steps of more training, after epochs": (
        "epoch 1 loss 0.9\nepoch 2 loss 0.9\n" + training("step {g}\nloss {l}"),
        *(120, None, None),
    ),
    "an earlier epoch, recalled at the end": (
        training("", "epoch {e} loss {l}") + "Smallest was loss 0.1 at epoch 2\n",
        *(3, None, None),
    ),
    "the step of a checkpoint, before the epochs": (
        training("", "epoch {e} loss {l}", start="state: {'step': 77, 'loss': 0.1}"),
        *(3, None, None),
    ),
    "steps that are printed less often than epochs": (
        "".join(
            f"step {n}00 loss 0.88\n" * (n % 4 == 0) + f"epoch {n} acc 0.5\n" for n in range(12)
        ),
        *(800, None, None),
    ),
    "dicts that give their split as a value": (
        training(
            "{{'phase': 'train', 'step': {g}, 'loss': {l}}}",
            "{{'phase': 'val', 'step': {g}, 'loss': {v}}}",
        ),
        *(120, None, 80),
    ),
    "a dict with an inner one for each split": (
        training("", "{{'epoch': {e}, 'train': {{'loss': {l}}}, 'val': {{'loss': {v}}}}}"),
        *(3, None, 2),
    ),
    "each value on the line after its name": (
        training("Step\n{g}\nTrain loss:\n {l}", "val_loss =\n{v}"),
        *(120, None, 80),
    ),
    "a tensor on the line after its name": (
        training("iter {g}, loss:\ntensor({l}, grad_fn=<MeanBackward0>)"),
        *(120, None, None),
    ),
    "a list of values under a name": (
        training("step {g} loss {l}") + "loss\n0.5\n0.4\n0.3\n",
        *(120, None, None),
    ),
    "a table whose counter has a name of the script's own": (
        training("{g}    {l}    0.{r}", start="Tick   Loss   Acc"),
        *(120, None, None),
    ),
    "a table with words in its cells": (
        training(
            "",
            "| {e} | train | {l} | 3 ± 1 |\n| {e} | val | {v} | - |",
            start="| Epoch | Split | Loss | 90% range |",
        ),
        *(3, None, 2),
    ),
    "prose that looks like a header": (
        training("Mean loss at step {g}: {l}", start="Epoch loss"),
        *(120, None, None),
    ),
    "dashes and arrows before the values": (
        training("step - {g} | loss => {l}", "val loss - {v}"),
        *(120, None, 80),
    ),
    "a printed tuple": (training("('iter', {g}, 'loss', {l})"), 120, None, None),
    "a counter with its variable's name": (training("batch i: {g}\nloss: {l}"), 120, None, None),
    "a cost before the step": (training("Cost at iteration {g}: {l}"), 120, None, None),
    "a cost in one word": (training("Batch={g} AvgCost={l}"), 120, None, None),
    "a Chinese label between the epoch and a name": (
        training("", "第{e}轮 训练损失: {l} 验证损失: {v}"),
        *(3, None, 2),
    ),
    "reports with no line end, which open with an unnamed count": (
        training("seen: {g} epoch: {e} loss: {l}").replace("\n", " ") + "\n",
        *(120, None, None),
    ),
    "a split that is joined to the counter's label": (
        training("train/step {g} loss {l}", "eval/step {g} loss {v}"),
        *(120, None, 80),
    ),
    "a heading in the script's own words": (
        training("", "loss {l}\nNow for the validation data:\nloss {v}", "Epoch {e}"),
        *(3, None, 2),
    ),
    "headings that count the epochs": (
        training("", "Training epoch {e}\nloss {l}\nEpoch {e} validating...\nloss {v}"),
        *(3, None, 2),
    ),
    "a mention of validation among the losses of an epoch": (
        training("loss {l}\nloss {l}\nvalidation is due\nloss {l}", heading="Epoch {e}"),
        *(3, None, None),
    ),
    "a checkpoint's loss at the same step": (
        training("step {g} loss {l}", "Kept the weights of step {g} with loss {v}"),
        *(120, None, None),
    ),
    "a checkpoint's loss at an earlier step": (
        training("step {g} loss {l}", "Removed the weights of step 10 with loss 0.99"),
        *(120, None, None),
    ),
    "a list of names, and then their values": (
        training("step, acc, loss: {g} 0.{r} {l}", "val acc/val loss: 0.9/{v}"),
        *(120, None, 80),
    ),
    "a loss that went from one value to another": (
        training("step {g} loss: 0.99 -> {l}"),
        *(120, None, None),
    ),
    "a numbered loss": (training("step {g} loss 1: {l}"), 120, None, None),
    "reports with no line end": (
        training("iter {g} || Loss: {l} ||").replace("\n", " ") + "\n",
        *(120, None, None),
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_log_gives_its_step_total_loss_and_best(tmp_path, name):
    text, step, total, best = SHAPES[name]
    summary = read(tmp_path, text).summary
    assert (summary.progress or (None, None))[:2] == (step, total)
    assert summary.metrics["loss"] == 0.88
    assert (summary.best and summary.best[1:3]) == (best and (0.5, best))


def test_of_several_losses_with_no_total_none_is_the_loss(tmp_path):
    summary = read(tmp_path, training("[Epoch {e}/3] [Batch {s}/40] [D loss: {l}] [G loss: 4.5]"))
    assert summary.summary.metrics == {"d loss": 0.88, "g loss": 4.5}


def test_nor_is_one_of_them_when_it_has_a_line_to_itself(tmp_path):
    text = training("Epoch {e} Batch {s} box_loss={l} key_loss=4.5", "Epoch {e} Train-box_loss={v}")
    assert "loss" not in read(tmp_path, text).summary.metrics


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("epoch_count: 1\nepochs: 1000\n", None),
        ("loss: 0.5\n" + "higher score: 0.7 in batch: 25, save model\n", None),
        ("".join(f"Iterations completed: {n}\n" for n in (0, 50, 100, 150)), 150),
        ("".join(f"Época {n}/9\nPérdida: 0.5\n" for n in (1, 2, 3)), 3),
        (labelled_later("d: 0.{n}; g: -0.5: "), 8),
        ("Epoch 1, lr 0.1\nEnd of epoch 1, loss 0.5\nEpoch 2, lr 0.1\n", 1),
        (labelled_later("Encoding: "), None),
        (training("Training on the next window (steps: {g} to 1{g})"), None),
        (training("step/total_steps: {g}/900 loss {l}"), None),
        (training("{g} | 1.{r} | 0.{r}", start="Gen | Best | Mean"), 120),
        (training("Generation {g}: fittest 0.{r}"), 120),
        (training("End of epoch\n0.{g:03}"), None),
        (training("Episode {g} was over in {r} timesteps"), 120),
        ("".join(f"Epoch {n}: {right} / 500\n" for n, right in enumerate(RIGHT, 1)), 6),
        ("".join(f"Epoch {n}\nTotal steps: {steps}\n" for n, steps in enumerate(RIGHT, 1)), 6),
        (training("step {s} reward 0.{r}", "Episode {e}/3 reward {v}") + "step 10 reward 0.5\n", 3),
        ("Epoch 1/9\nloss: 0.5\nEpoch 2/9\nloss: 0.4\nEpoch 3/9\n", 2),
        ("step: 0 acc: 0.2\n" + "".join(f"\r{n}it [00:0{n},  1.00it/s]" for n in range(9)), 8),
        (training("Iter: {g} Dev Loss: {l}", heading="Epoch {e}/3") + "Epoch 1/3\n"
         "Iter: 10 Dev Loss: 5.5\n", 10),
    ],
)  # fmt: skip
def test_the_step_is_where_the_run_is_now(tmp_path, text, step):
    progress = read(tmp_path, text).summary.progress
    assert (progress and progress.step) == step


@pytest.mark.parametrize("history", [False, True])
def test_an_unnamed_step_stays_the_step_when_stale_lines_are_passed_over(tmp_path, history):
    bar = "\r 5%|# | {}/999 [00:01<00:02,  9.00it/s]"
    text = "".join(
        "".join(bar.format(step % 999 + n) for n in range(9))
        + f"\n[{step // 990}] {step} IOU: 0.{step}\n"
        + ("Validation loss: 0.5\n" if step % 990 == 0 else "")
        for step in range(30, 20_000, 30)
    )
    assert read(tmp_path, text, history=history).summary.progress.step == 19_980


def test_the_lines_before_a_counter_was_believed_join_the_history(tmp_path):
    run = Run(tmp_path)
    assert run.write("[1, 100] loss: 2.5\n").progress is None
    assert run.write("[1, 200] loss: 1.5\n").progress.step == 200
    assert run.series("loss") == {100: 2.5, 200: 1.5}


def test_a_detectors_bar_is_named_by_the_header_above_it(tmp_path):
    text = training(
        "\r   {e}/3   8.3G   {l}   0.5: 73% ━━━╸─ {s}/40 1.1s/it 1:22<22.1s",
        "   Class  Images  Box(P  mAP50: 100% ━━━━━ 4/4 2.0it/s 2.0s\n   all   240   0.9   {v}",
        "   Epoch   GPU_mem   box_loss   cls_loss",
    )
    summary = read(tmp_path, text, select="map50:max").summary
    assert (summary.progress[:2], summary.progress.fraction) == ((40, 40), 1)
    assert (summary.metrics["box_loss"], summary.best[1:3]) == (0.88, (0.7, 40))


def test_the_last_line_of_an_evaluations_loop_is_its_result(tmp_path):
    text = training("Iter(train) [{g}/120] loss: {l}", "Iter(val) [11/11] mIoU: {v} time: 0.1")
    assert read(tmp_path, text, select="miou:max").summary.best[:3] == ("val miou", 0.7, 40)


def test_the_loss_of_an_evaluations_last_batch_is_not_its_result(tmp_path):
    batches = "\n".join(f"Val [{n}/8] loss {0.1 + n % 2}" for n in range(1, 9))
    assert read(tmp_path, training("step {g} loss {l}", batches)).summary.best is None


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("step 1 | loss train: 1.6, val: n/a | iter time: 8.5 ms", {"loss", "iter time"}),
        ("step 1 loss 0.5\n{'step': 1, 'directory': '/a/b', 'start_time': 1.5}", {"loss"}),
        ("1epoch:train:1-10batch: iter_time=0.006, loss=0.5", {"loss", "iter_time"}),
        ("(trainer:453) INFO: step 1 loss=0.5", {"loss"}),
        ("a.b:after_iter:260 - step 1 loss=0.5 batch_size=8", {"loss"}),
        ("SCORE_THRESH_TEST: 0.001\nstep 1 loss 0.5 saved to run_3/ckpt 7.pt", {"loss"}),
    ],
)
def test_settings_and_file_names_are_no_metrics(tmp_path, text, names):
    assert read(tmp_path, text).summary.metrics.keys() == names


def test_the_best_of_a_loop_over_folds_is_that_of_all_folds(tmp_path):
    text = "".join(
        f"Fold {fold}\n" + "".join(f"epoch {n} loss 1.5 val_loss {fold + n}.5\n" for n in (1, 2, 3))
        for fold in (2, 1, 3)
    )
    run = read(tmp_path, text)
    assert (run.summary.best[1:3], len(run.history)) == ((2.5, 4), 9)


@pytest.mark.parametrize(
    ("steps", "ending", "state"),
    [
        (range(100), "", "done"),
        (range(0, 100, 10), "", "done"),
        (range(30, 100, 30), "", "done"),
        (range(1, 100), "", "lost"),
        (range(10, 100, 10), "", "lost"),
        (range(1, 50), "Early stopping triggered", "done"),
        (range(1, 50), "EarlyStopping counter: 1 out of 3", "lost"),
        (range(1, 50), "Epoch 3 training complete", "lost"),
    ],
)
def test_a_run_is_done_once_it_has_printed_all_that_it_would(tmp_path, steps, ending, state):
    text = "".join(f"step {n}/100 loss 0.5\n" for n in steps)
    assert read(tmp_path, text + ending).state == state


def test_each_figure_names_its_line_and_its_number(tmp_path):
    text = "max_steps: 9\nEpoch 2 step 2 loss 2 (2)\n{'eval_loss': 0.5, 'eval_wer': 0.5}\n"
    origins = read(tmp_path, text).origins
    places = {name: (each.line, each.slot) for name, each in origins.items()}
    assert places == {
        "total": (1, 1),
        "epoch": (2, 1),
        "step": (2, 2),
        "loss": (2, 3),
        "eval_loss": (3, 1),
        "eval_wer": (3, 2),
    }
    assert origins["loss"].text == "... 2 step 2 loss >>2<< (2)"


def test_a_secret_beside_a_figure_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    origin = Run(tmp_path).write("step 1 loss 0.5 hunter2hunter2\n").origins["loss"]
    assert ">>0.5<<" in origin.text and "hunter" not in origin.text


def long_log(chance):
    """Thousands of steps, with evaluations, noise and errors at random places."""
    line = chance.choice(
        [
            "Epoch {e} [{s}/200] loss {l:.4f}\n",
            "[{e}, {s}] loss: {l:.3f}\n",
            "step {g} loss {l:.3f}\n",
            "step {g}\nloss:\n{l:.3f}\n",
            "\rEpoch {e}: 5%|# | {s}/200 [00:01<00:02,  9.00it/s, loss={l:.3f}]",
            "\r 5%|# | {g}/900 [00:01<00:02,  9.00it/s]\r    \r{{'loss': {l}, 'epoch': 0.5}}\n"
            "\r 5%|# | {g}/900 [00:01<00:02,  9.00it/s]",
        ]
    )
    others = ["val_loss {l:.3f}", "shard {g} is ready", "ValueError: no {g}", "step {g} loss nan"]
    for overall in range(1, chance.randrange(500, 900)):
        epoch, step = divmod(overall - 1, 200)
        values = {"e": epoch + 1, "s": step + 1, "g": overall, "l": chance.random()}
        yield line.format(**values)
        if chance.random() < 0.02:
            yield f"\n{chance.choice(others).format(**values)}\n"


@pytest.mark.parametrize("seed", range(30))
def test_passing_over_stale_frames_changes_nothing(tmp_path, seed):
    recorded = sorted(RECORDED.glob("*.txt"))
    chance = random.Random(seed)
    text = recorded[seed].read_text() if seed < len(recorded) else "".join(long_log(chance))
    whole = read(tmp_path, text, patterns=[NOWHERE])
    assert whole.history
    for history in (True, False):
        quick = read(tmp_path, text, history=history)
        assert repr(quick.history) == repr(whole.history if history else [])
        assert repr((*quick.summary[1:4], quick.state)) == repr((*whole.summary[1:4], whole.state))
        assert quick.summary.progress._replace(eta=0) == whole.summary.progress._replace(eta=0)
        assert quick.origins == whole.origins


BAR = "5%|# | {s}/300 [00:01<00:02,  9.00it/s"


@pytest.mark.parametrize(
    "line",
    [
        "epoch {e} step {s}/300 loss {l} acc: {a}/10\n",  # at first, the ratio is its first number
        "epoch {e} step {g}/900 loss {l} mem {e},{a}00\n",
        "step {g} loss {l} mem {a},000\n",  # at first, it is no number
        "step {g} loss {l} acc: {a}/{a}\n",
        "step {g} loss {l} lr: {d}\n",
        "step {g} loss {l} d rate 0.{e} g rate 0.{n}\n",  # at first, the two are equal
        "epoch {e} step {g}/1000 loss -{l} lr {a}e-0{e}\n",
        "epoch {n} step {s}/300 loss {l}\n",  # the epoch rises, and the step does not fall
        "Epoch {n}: " + BAR + ", loss={l}]\r",
        "Epoch {e}: " + BAR + ", loss={l}]\r{{'loss': 0.{a}, 'epoch': 0.5}}\n",
    ],
)
def test_copied_rows_are_those_of_a_full_reading(tmp_path, line):
    text = "".join(
        line.format(
            e=g // 300 + 1,
            s=g % 300 + 1,
            g=g,
            l=1 + g / 1024,
            a=g // 100,
            n=g // 70,
            d=g // 100 or "-",
        )
        for g in range(900)
    )
    whole = read(tmp_path, text, patterns=[NOWHERE]).history
    assert len(whole) > 200 and read(tmp_path, text).history == whole
