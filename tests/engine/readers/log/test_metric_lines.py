"""Single lines in the shapes that training scripts print. The lines are model-written."""

import math

import pytest

from tests.support.runs import Run

REPORTS = [
    ("step 10 loss 2.3", 10, None, {"loss": 2.3}),
    ("step 10: 0.75 loss 8.5 acc", 10, None, {"loss": 0.75, "acc": 8.5}),
    ("step 10 lr 0.75 loss 8.5 nats", 10, None, {"lr": 0.75, "loss": 8.5}),
    ("step 10 train and test loss: 0.25 0.5", 10, None, {"loss": 0.25, "test loss": 0.5}),
    ("step 10 val/train loss: 0.25, 0.5", 10, None, {"loss": 0.5, "val loss": 0.25}),
    ("step 10 MSE-loss: 4.0 RMSE-loss: 2.0", 10, None, {"loss": 4, "mse-loss": 4, "rmse-loss": 2}),
    ("L_rec:0.25,L_kl:0.5,L_total:0.75", None, None, {"l_rec": 0.25, "l_kl": 0.5, "loss": 0.75}),
    ("7:\tlearn: 0.25\ttotal: 1m 3s\tremaining: 2m 9s", 7, None, {"learn": 0.25}),
    ("损失：0.5，步数：30", 30, None, {"loss": 0.5}),
    ("step 10 loss0.25 acc0.75 loss2 0.5", 10, None, {"loss": 0.25, "acc": 0.75, "loss2": 0.5}),
    ("step 10 entropy 2.3 kl 0.01", 10, None, {"entropy": 2.3, "kl": 0.01}),
    ("step=10 wibble=0.25", 10, None, {"wibble": 0.25}),
    ("Step 10/200 | Loss: 2.3 | LR: 3e-4", 10, 200, {"loss": 2.3, "lr": 3e-4}),
    (
        "[Step 1,200/10,000] train_loss=2.3, tok/s: 12,345",
        1200,
        10000,
        {"loss": 2.3, "tok/s": 12345},
    ),
    ("2031-02-03 10:11:12,345 INFO step 7: loss = 2.3 (0.012 sec)", 7, None, {"loss": 2.3}),
    ("INFO:tensorflow:loss = 0.69, step = 100 (0.3 sec)", 100, None, {"loss": 0.69}),
    (
        "step:125/1750 val_loss:4.6 train_time:1234ms",
        125,
        1750,
        {"val_loss": 4.6, "train_time": 1234},
    ),
    ("step   3/74 | train loss 4.3 | norm 1.2", 3, 74, {"loss": 4.3, "norm": 1.2}),
    ("global_step=5 loss=tensor(0.5, device='cuda:0')", 5, None, {"loss": 0.5}),
    (
        "Iter 20: Train loss 1.5, Learning Rate 1.0e-05",
        20,
        None,
        {"loss": 1.5, "learning_rate": 1e-5},
    ),
    ("Epoch [1/9], Step [5/60], Loss: 0.3", 5, 60, {"loss": 0.3}),
    ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.25", 640, 60000, {"loss": 1.25}),
    (
        "Epoch: [3][100/5005]\tLoss 2.3 (2.4)\tAcc@1 41.0 (40.1)",
        100,
        5005,
        {"loss": 2.3, "acc@1": 41},
    ),
    (
        "Train: 0 [  50/390 ( 13%)]  Loss: 2.1 (2.2)  LR: 1.0e-06",
        50,
        390,
        {"loss": 2.1, "lr": 1e-6},
    ),
    (
        "INFO - Epoch(train) [2][10/90]  lr: 1.0e-02  eta: 0:00:25  loss: 1.4",
        10,
        90,
        {"lr": 0.01, "loss": 1.4},
    ),
    ("| train_inner | epoch 003:  85 / 282 loss=3.1, num_updates=700", 700, None, {"loss": 3.1}),
    (
        "(Runner pid=9) step:2 - actor/pg_loss:np.float64(0.5) - timing_s/step:12.5",
        2,
        None,
        {"actor/pg_loss": 0.5, "timing_s/step": 12.5},
    ),
    ("[titan] - INFO - validate step: 50  loss:  3.25", 50, None, {"validate loss": 3.25}),
    ("step 4 loss: 4.6, top1_error: 0.99", 4, None, {"loss": 4.6, "top1_error": 0.99}),
    (
        '{"step": 8, "loss": 0.5, "rewards/margins": -1e-3}',
        8,
        None,
        {"loss": 0.5, "rewards/margins": -1e-3},
    ),
    ("step 9: {'loss': 0.5, 'lr': 0.1}", 9, None, {"loss": 0.5, "lr": 0.1}),
    ("{'loss': 0.5, 'global_step/max_steps': '3/40', 'percentage': '7.5%'}", 3, 40, {"loss": 0.5}),
    (
        "Epoch 2/5 - train loss: 0.5, val loss: 0.6, acc: 0.9",
        2,
        5,
        {"loss": 0.5, "val loss": 0.6, "val acc": 0.9},
    ),
    (
        "Test set: Average loss: 0.03, Accuracy: 9897/10000 (99%)",
        None,
        None,
        {"test average loss": 0.03, "test accuracy": 98.97},
    ),
    ("Accuracy: 0.91", None, None, {"accuracy": 0.91}),
    ("step 5/80", 5, 80, {}),
    (
        " iteration 3/ 90 | elapsed time per iteration (ms): 2.5 | loss scale: 8.0 |",
        3,
        90,
        {"elapsed time per iteration (ms)": 2.5, "loss scale": 8},
    ),
]

NOT_REPORTS = [
    "Namespace(lr=0.1, epoch=10, step=5, loss=1.0)",
    "{'lr': 0.001, 'epoch': 10, 'batch_size': 32, 'loss': 'mse'}",
    "python train.py --step 100 --loss 0.5",
    '  "loss_scale_window": 1000,',
    "aux_loss: 0.01",
    "precision: 16",
    "epoch: 50",
    "Resuming from step 500 with loss 0.3",
    "New best val_loss 0.4 at step 100",
    "Epoch 00005: val_loss improved from 0.5 to 0.4",
    "Step 2/5: downloading the data",
    "Gradient Accumulation steps = 4",
    "Number of update steps per epoch = 12",
    "run_a done rc=0 step=5.98 loss=5.19746",
    "step 10 loss 0,53",
    "step 10k",
    "Downloading model.safetensors:  12%|#  | 120M/1.00G [00:03<00:20, 40.1MB/s]",
    "Map:  15%|#    | 194/1282 [00:00<00:00, 1429.28 examples/s]",
    "Fetching 4 files:  25%|##   | 1/4 [00:01<00:03,  1.00s/it]",
    "Computing embeddings:  25%|##   | 1/4 [00:01<00:03,  1.00s/it]",
    "Test: [10/50]  Loss 0.4 (0.5)",
    "3/4 - 12 files",
    "E0503 02:39:56.445000 11 torch/schedules.py:2263] Step 00: 0UNSHARD 1UNSHARD",
]


@pytest.mark.parametrize(("line", "step", "total", "metrics"), REPORTS)
def test_a_report_gives_its_step_and_metrics(tmp_path, line, step, total, metrics):
    summary = Run(tmp_path).write(line + "\n")
    assert summary.metrics == metrics
    assert (summary.progress or (None, None))[:2] == (step, total)


@pytest.mark.parametrize("line", NOT_REPORTS)
def test_other_numbers_are_not_taken_for_progress(tmp_path, line):
    summary = Run(tmp_path).write(line + "\n")
    assert summary.metrics == {}
    assert summary.progress is None or summary.progress.step is None


def test_megatrons_cells_keep_their_names_and_its_validation_is_not_the_loss(tmp_path):
    summary = Run(tmp_path).write(
        " iteration  20/ 100 | consumed samples: 80 | elapsed time per iteration (ms): 500.0 |"
        " lm loss: 1.2E+01 | loss scale: 8.0 | number of nan iterations:   0 |\n"
        " validation loss at iteration 20 | lm loss value: 8.0E+00 | lm loss PPL: 2.9E+03 |\n"
    )
    assert summary.progress[:3] == (20, 100, 40)
    assert summary.metrics == {
        "consumed samples": 80,
        "elapsed time per iteration (ms)": 500,
        "loss": 12,
        "loss scale": 8,
        "number of nan iterations": 0,
        "validation loss": 8,
        "validation ppl": 2900,
    }


def test_steps_that_start_again_each_epoch_make_one_axis(tmp_path):
    run = Run(tmp_path)
    for epoch, step in [(1, 5), (1, 10), (2, 5)]:
        summary = run.write(f"Epoch [{epoch}/4], Step [{step}/10], Loss: {step}.5\n")
    assert list(run.series("loss")) == [5, 10, 15]
    assert (summary.progress.step, summary.progress.fraction) == (5, 15 / 40)


def test_steps_that_run_on_over_epochs_are_not_multiplied(tmp_path):
    run = Run(tmp_path)
    for epoch, step in [(1, 10), (2, 20), (3, 30)]:
        summary = run.write(f"epoch {epoch}/4 step {step}/40 loss 1.5\n")
    assert list(run.series("loss")) == [10, 20, 30]
    assert summary.progress.fraction == 0.75


@pytest.mark.parametrize(
    "line", ["epoch {0} loss 0.5 val_loss {1}", "{{'epoch': {0}, 'val_loss': {1}}}"]
)
def test_a_run_that_prints_only_epochs_has_them_for_steps(tmp_path, line):
    run = Run(tmp_path)
    for epoch, value in [(1, 0.9), (2, 0.4), (3, 0.6)]:
        summary = run.write(line.format(epoch, value) + "\n")
    assert summary.progress.step == 3
    assert summary.best[:3] == ("val_loss", 0.4, 2)


def test_a_total_stated_earlier_is_used_until_it_is_passed(tmp_path):
    run = Run(tmp_path)
    assert run.write("max_steps: 20\nstep 5 loss 1.0\n").progress.total == 20
    assert run.write("step 25 loss 1.0\n").progress.total is None


def test_a_users_pattern_reads_what_nothing_else_does(tmp_path):
    pattern = r"round (?P<step>\d+) of (?P<total>\d+) => (?P<fitness>\S+)"
    run = Run(tmp_path, patterns=[pattern, r"temp (?P<heat>\d+)C"], select="fitness:max")
    run.write("round 1 of 9 => 0.7\nround 2 of 9 => nan\ntemp 61C\n")
    summary = run.write("\r 50%|#| 5/10 [00:01<00:01,  5.00it/s]")
    assert summary.progress[:2] == (2, 9)
    assert math.isnan(summary.metrics["fitness"]) and run.series("heat") == {2: 61}
    assert summary.best[:3] == ("fitness", 0.7, 1)
