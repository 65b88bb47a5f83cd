"""Following a live attempt: its events, pace, output folder, and a log that misbehaves."""

import json
import os
import subprocess
import sys
import time
import tracemalloc

import pytest

from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.readers.summary import run_reader as run_module
from tests.support.runs import Run, read_history, torch_file, trainer_checkpoint


def evaluations(*losses):
    return [{"step": 10 * n, "loss": 1.0, "eval_loss": v} for n, v in enumerate(losses, 1)]


def age(folder):
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, (1e9, 1e9))


def test_nothing_written_is_nothing_known(tmp_path):
    run = Run(tmp_path)
    assert run.poll() == run.finish() == RunSummary()
    assert not run.changed and not run.history.exists()


def test_a_poll_says_whether_anything_changed_even_beside_a_nan(tmp_path):
    run = Run(tmp_path)
    run.write("step 1 loss 1.0 norm nan\n")
    assert run.changed
    run.write("step 1 loss 1.0 norm nan\n")
    assert not run.changed


def test_events_outrank_the_log_which_still_adds_what_they_lack(tmp_path):
    run = Run(tmp_path)
    run.emit(step=40, total=960, metrics={"loss": 0.41}, links={"W&B": "https://host.invalid/r"})
    run.emit(result={"path": "x"})
    summary = run.write("step 50/60 loss 9.0 acc 0.5\n")
    assert summary.progress[:2] == (40, 960) and summary.metrics == {"loss": 0.41, "acc": 0.5}
    assert (summary.links, summary.result) == ({"W&B": "https://host.invalid/r"}, {"path": "x"})
    assert run.series("loss") == {40: 0.41}


@pytest.mark.parametrize(
    ("select", "best"),
    [(None, ("eval_wer", 5, 2)), ("loss:min", ("loss", 1, 3)), ("wer:max", ("eval_wer", 9, 1))],
)
def test_the_user_chooses_the_metric_ahead_of_the_run(tmp_path, select, best):
    run = Run(tmp_path, select=select)
    run.emit(select="eval_wer:min")
    for step, wer in [(1, 9), (2, 5), (3, 7)]:
        summary = run.emit(
            step=step, metrics={"loss": 4 - step, "eval_wer": wer, "eval_loss": step}
        )
    assert summary.best[:3] == best


def test_the_eta_counts_the_evaluations_to_come(tmp_path):
    run = Run(tmp_path)
    for step in range(1, 26):
        summary = run.emit(step=step, total=100, after=61 if step in (11, 21) else 1)
        if step % 10 == 0:
            run.emit(stage="evaluating", after=0)
            assert run.reader.busy_quietly
    assert summary.progress[2:4] == (75 + 8 * 60, "train") and not run.reader.busy_quietly
    assert run.finish(1).progress.eta is None


def test_the_eta_of_a_bar_counts_the_evaluations_that_its_own_leaves_out(tmp_path):
    run, clock = Run(tmp_path), 0
    for step in range(1, 26):
        clock += 1
        elapsed = f"{clock // 60:02}:{clock % 60:02}"
        summary = run.write(f"\rTraining:  1%|#| {step}/100 [{elapsed}<01:15,  1.00s/it]")
        if step % 10 == 0:
            assert run.write("\n\rEvaluating:  0%|| 0/9 [00:00<?, ?it/s]").progress.step == step
            assert run.reader.busy_quietly
            clock += 60
    assert summary.progress.eta == 75 + 8 * 60


def test_the_steps_of_a_job_that_only_evaluates_are_not_called_training(tmp_path):
    run = Run(tmp_path)
    run.emit(stage="evaluating")
    assert [run.emit(step=n, total=9).progress.stage for n in (1, 2)] == ["evaluating"] * 2


def test_a_save_is_busy_until_the_next_step(tmp_path):
    run = Run(tmp_path)
    run.write("step 5 loss 1.0\n12:00 - INFO - Saving the checkpoint.\n")
    assert run.reader.busy_quietly
    run.write("step 6 loss 1.0\n")
    assert not run.reader.busy_quietly


def test_a_checkpoint_counts_only_once_it_is_whole_and_until_it_is_deleted(tmp_path):
    run = Run(tmp_path)
    first = trainer_checkpoint(run.output, 10, evaluations(0.5))
    second = trainer_checkpoint(run.output, 20, whole=False)
    summary = run.write("step 10 eval_loss 0.5\nstep 20 eval_loss 0.4\n")
    assert (summary.checkpoint, summary.best[1:4]) == (str(first), (0.4, 20, None))
    assert run.reader.busy_quietly
    trainer_checkpoint(run.output, 20, evaluations(0.5, 0.4))
    summary = run.poll()
    assert summary.checkpoint == summary.best.checkpoint == str(second)
    assert not run.reader.busy_quietly
    second.rename(tmp_path / "gone")
    summary = run.poll()
    assert (summary.checkpoint, summary.best.checkpoint) == (str(first), None)


def test_the_state_gives_exact_values_and_the_log_the_newest(tmp_path):
    run = Run(tmp_path)
    trainer_checkpoint(run.output, 10, [{"step": 10, "loss": 1.23456}])
    summary = run.write("step 10 loss 1.235\nstep 11 loss 1.111\n")
    assert run.series("loss") == {10: 1.23456, 11: 1.111}
    assert summary.progress[:2] == (11, 100) and summary.metrics["loss"] == 1.111


def test_what_an_earlier_run_left_is_neither_progress_nor_a_checkpoint(tmp_path):
    (tmp_path / "out").mkdir()
    trainer_checkpoint(tmp_path / "out", 30, evaluations(0.3, 0.2, 0.1))
    lines = tmp_path / "out" / "logging.jsonl"
    lines.write_text('{"global_step": 30, "loss": 1.0}\n')
    age(tmp_path / "out")
    run = Run(tmp_path, started_at=time.time() - 60)
    assert run.poll() == RunSummary()
    with lines.open("a") as file:
        file.write('{"global_step": 31, "loss": 0.5}\n')
    run.poll()
    assert run.series("loss") == {31: 0.5}
    assert run.write("step 30 eval_loss 0.9\n").best[1:4] == (0.9, 30, None)
    new = trainer_checkpoint(run.output, 10)
    assert run.poll().checkpoint == str(new)


def test_a_checkpoint_saved_over_an_earlier_runs_can_be_the_best(tmp_path):
    (folder := tmp_path / "out" / "step_10").mkdir(parents=True)
    (folder / "model.pt").write_bytes(torch_file())
    age(tmp_path / "out")
    run = Run(tmp_path, started_at=time.time() - 60)
    assert run.write("step 10 eval_loss 0.9\n").best.checkpoint is None
    (folder / "model.pt").write_bytes(torch_file())
    assert run.finish().best.checkpoint == str(folder)


def test_the_best_and_the_history_survive_a_resume(tmp_path):
    first = Run(tmp_path, "first")
    (first.output / "ckpt-10.pt").write_bytes(torch_file())
    first.write("step 10 loss 3.0 val_loss 0.2\nstep 11 loss 3.0\nstep 13 loss 3.0\n")
    earlier = RunSummary.from_json(json.loads(json.dumps(first.finish(1).to_json())))
    age(first.output)
    second = Run(tmp_path, "second", earlier=earlier, started_at=time.time() - 60)
    summary = second.write("step 11 loss 2.0\nstep 12 loss 2.0 val_loss 0.3\n")
    assert summary.best == earlier.best and summary.checkpoint == earlier.best.checkpoint
    assert summary.checkpoint == str(first.output / "ckpt-10.pt")
    rows = read_history([str(first.history), str(second.history)])
    assert [(row["step"], row["loss"]) for row in rows] == [(10, 3), (11, 2), (12, 2)]


def test_a_best_step_that_is_run_again_takes_its_new_value(tmp_path):
    earlier = Run(tmp_path, "first").write("step 10 val_loss 0.2\n")
    second = Run(tmp_path, "second", earlier=earlier)
    assert second.write("step 10 val_loss 0.6\nstep 20 val_loss 0.5\n").best[1:3] == (0.5, 20)


def test_a_checkpoint_event_ties_a_path_of_any_name_to_its_step(tmp_path):
    run = Run(tmp_path)
    (tmp_path / "good").mkdir()
    run.emit(step=1, metrics={"eval_loss": 0.1}, checkpoint="good")
    summary = run.emit(step=2, metrics={"eval_loss": 0.2}, checkpoint="never-written")
    assert summary.checkpoint == summary.best.checkpoint == str(tmp_path / "good")


def test_a_pipe_in_the_output_folder_blocks_nothing(tmp_path):
    run = Run(tmp_path)
    for name in ("logging.jsonl", "trainer_state.json", "last.ckpt"):
        os.mkfifo(run.output / name)
    assert run.finish() == RunSummary()


@pytest.mark.parametrize("text", ["step 1 loss 7.0\n", "step 1 loss 7.0\n" + "padding\n" * 50])
def test_a_truncated_log_is_read_from_its_start(tmp_path, text):
    run = Run(tmp_path)
    run.write("step 99 loss 1.0\nstep 100 loss 1.0\n")
    run.log.write_text(text)
    assert run.poll().metrics == {"loss": 7}


def test_a_huge_line_takes_little_memory_and_hides_nothing_after_it(tmp_path):
    run = Run(tmp_path)
    with run.log.open("wb") as file:
        file.truncate(100 << 20)
    tracemalloc.start()
    summary = run.write(b"\nstep 3 loss 0.5 \xff\xfe\nValueError: the end")
    diagnosis = run.finish(1).diagnosis
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.metrics == {"loss": 0.5} and diagnosis[1:3] == ("ValueError: the end", 3)
    assert peak < 4 << 20


def test_a_flood_is_searched_for_metrics_and_not_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(run_module, "RESERVE", run_module.RATE)
    run, parsed = Run(tmp_path), []
    monkeypatch.setattr(run.reader.log.errors, "see", lambda line, _: parsed.append(line))
    noise = "the loader says something\n" * 10_000
    for step in range(5):
        summary = run.write(f"{noise}step {step} loss 1.5\n{noise}")
        assert summary.progress.step == step
    assert len(parsed) < 5 * 20_000 / 30


def test_an_evaluation_is_not_lost_in_a_flood_of_training_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(run_module, "RESERVE", run_module.RATE)
    lines = [f"step {step} loss 1.5\n" for step in range(20_000)]
    lines[7000] = "step 7000 val_loss 0.25\n"
    summary = Run(tmp_path).write("".join(lines))
    assert (summary.progress.step, summary.best[1:3]) == (19_999, (0.25, 7000))


def test_endless_new_names_do_not_grow_the_summary(tmp_path):
    run = Run(tmp_path)
    run.write("".join(f"step {n} score_{n}=0.5\n" for n in range(3000)))
    summary = run.write("step 3000 loss 0.5\n")
    assert len(summary.metrics) == 1001 and summary.metrics["loss"] == 0.5


def test_the_best_outlasts_the_thinning_of_a_long_run(tmp_path, monkeypatch):
    monkeypatch.setattr("gpudeck.engine.readers.metrics.source_metrics._MOST_POINTS", 50)
    lines = (f"step {n} val_loss {abs(n - 70) + 0.5}\n" for n in range(500))
    assert Run(tmp_path).write("".join(lines)).best[1:3] == (0.5, 70)


def test_the_readers_load_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import gpudeck.engine.readers.summary.run_reader\n"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["gpudeck"]


TRAINING = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=30, n_embd=8, n_layer=1, n_head=1))
data = [{"input_ids": row, "labels": row} for row in torch.randint(0, 30, (48, 8))]
arguments = TrainingArguments(
    "out", max_steps=12, logging_steps=2, eval_strategy="steps", eval_steps=4, save_steps=4,
    learning_rate=0.05, load_best_model_at_end=True, use_cpu=True, report_to=[],
)
trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data)
trainer.train()
trainer.evaluate()
"""


@pytest.mark.slow
def test_a_live_trainer_is_summarised_as_it_records_itself(tmp_path):
    pytest.importorskip("transformers")
    run, steps = Run(tmp_path, started_at=time.time()), []
    with run.log.open("ab") as log:
        command = [sys.executable, "-u", "-c", TRAINING]
        job = subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log)
    while job.poll() is None:
        if (progress := run.poll(0.5).progress) and progress.step is not None:
            steps.append(progress[:2])
        time.sleep(0.01)
    summary = run.finish(job.returncode)
    state = json.loads((run.output / "checkpoint-12" / "trainer_state.json").read_text())
    assert steps == sorted(steps) and {total for _, total in steps} == {12}
    assert run.series("loss") == {e["step"]: e["loss"] for e in state["log_history"] if "loss" in e}
    assert summary.best[:2] == ("eval_loss", state["best_metric"])
    assert summary.best.checkpoint == str(tmp_path / state["best_model_checkpoint"])
    assert summary.checkpoint == str(run.output / "checkpoint-12")


def test_quoted_examples_are_not_read_as_metrics_or_errors(tmp_path):
    run = Run(tmp_path)
    run.write("step 1 loss 2.5\n  » step 900 loss 0.1\n  » RuntimeError: CUDA out of memory\n")
    summary = run.finish(exit_code=1)
    assert summary.metrics == {"loss": 2.5} and summary.diagnosis is None


def test_a_flag_that_a_backend_offers_as_the_fix_is_not_blamed(tmp_path):
    run = Run(tmp_path)
    run.emit(error={"cause": "bad_arguments", "message": "Name the model with --base."})
    assert "--base" not in run.finish(exit_code=2).diagnosis.advice
