import json
import os
import shutil
import weakref

import pytest

from gpudeck.common.errors import UserError
from tests.support.tiny import run_backend, tiny_model, weights_apart
from tests.support.training import evaluations, out_of_memory_above, starts, stop, trouble


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With dropout, so that a run repeats itself only if its random numbers do."""
    return tiny_model(tmp_path_factory.mktemp("model"), attention_dropout=0.3)


@pytest.mark.parametrize("extra", [{}, {"lora": True, "eval_strategy": "epoch"}])
def test_a_run_stopped_again_and_again_ends_as_an_uninterrupted_one(
    recipe, tmp_path, events, extra
):
    recipe |= {**extra, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    stop(recipe, 0)  # within an epoch
    if extra:
        stop(recipe, 3)  # at the end of an epoch, before its evaluation
    else:
        stop(recipe, 3, "prediction_step")
    stop(recipe, 5)  # in the very last step
    resumed = run_backend("train", **recipe)
    assert starts(events) == [0, 1, 4 if extra else 3, 6]

    calm = run_backend("train", **recipe | {"output": tmp_path / "calm"})
    assert weights_apart(recipe["output"], tmp_path / "calm") == 0
    assert evaluations(recipe["output"]) == evaluations(tmp_path / "calm")
    assert resumed["best"]["checkpoint"].replace("/out/", "/calm/") == calm["best"]["checkpoint"]


def test_a_half_written_checkpoint_is_passed_over(recipe, events):
    stop(recipe, 1)
    half = recipe["output"] / "checkpoint-5"
    half.mkdir()
    (half / "model.safetensors").write_bytes(b"cut off")
    run_backend("train", **recipe)
    assert starts(events) == [0, 2] and not half.exists()


def test_a_run_that_saves_only_weights_still_resumes_from_its_stop(recipe, events):
    recipe["save_only_model"] = True
    stop(recipe, 3)
    run_backend("train", **recipe)
    assert starts(events) == [0, 4] and (recipe["output"] / "checkpoint-3").is_dir()


def test_other_options_start_afresh_but_a_retry_goes_on_despite_overwrite(
    recipe, events, monkeypatch
):
    monkeypatch.setenv("GPUDECK_JOB_ID", "1")
    stop(recipe, 1)
    monkeypatch.setenv("GPUDECK_JOB_ID", "2")
    recipe |= {"learning_rate": 1e-3, "overwrite": True}
    stop(recipe, 0)
    run_backend("train", **recipe)
    assert starts(events) == [0, 0, 1]


def as_job(monkeypatch, deck, job, attempt):
    """Set what the queue would, and return the attempt's events file."""
    (folder := deck / str(job) / f"attempt-{attempt}").mkdir(parents=True, exist_ok=True)
    (folder / "events").unlink(missing_ok=True)
    values = {"JOB_ID": job, "ATTEMPT": attempt, "EVENTS": folder / "events"}
    for name, value in {**values, "TOKEN": os.urandom(4).hex()}.items():
        monkeypatch.setenv(f"GPUDECK_{name}", str(value))
    return folder / "events"


@pytest.mark.parametrize(
    ("deck", "job", "attempt", "start"),
    [("a", 1, 2, 2), ("a", 2, 2, 0), ("b", 1, 2, 0), ("a", 1, 1, 0)],
    ids=["a retry", "another job", "another deck", "a new state folder"],
)
def test_only_the_job_that_wrote_a_checkpoint_resumes_it(
    recipe, tmp_path, monkeypatch, deck, job, attempt, start
):
    as_job(monkeypatch, tmp_path / "a", 1, 1)
    stop(recipe, 1)
    events = as_job(monkeypatch, tmp_path / deck, job, attempt)
    run_backend("train", **recipe)
    assert starts(events) == [start]
    assert (recipe["output"] / ".previous/checkpoint-2").is_dir() == (start == 0)


@pytest.mark.parametrize("change", ["touch", "data", "model", "options"])
def test_a_retry_resumes_only_if_its_inputs_have_the_same_content(
    recipe, tmp_path, monkeypatch, change
):
    for key in "model", "dataset":
        recipe[key] = shutil.copytree(recipe[key], tmp_path / key)
    (recipe["dataset"] / "train").mkdir()
    rows = (recipe["dataset"] / "train.jsonl").rename(recipe["dataset"] / "train/rows.jsonl")
    as_job(monkeypatch, tmp_path, 1, 1)
    stop(recipe, 1)
    lines = rows.read_text().splitlines(keepends=True)
    rows.write_text("".join(reversed(lines) if change == "data" else lines))
    (recipe["model"] / "model.safetensors").touch()
    (recipe["model"] / "notes.md").touch()
    if change == "model":
        tiny_model(recipe["model"], attention_dropout=0.3, initializer_range=0.03)
    events = as_job(monkeypatch, tmp_path, 1, 2)
    run_backend("train", **recipe | ({"seed": 1} if change == "options" else {}))
    assert starts(events) == [2 if change == "touch" else 0]


def test_a_run_that_was_stopped_under_0_1_0_is_resumed(recipe, events):
    from gpudeck.backends.train.run_identity import _digest

    stop(recipe, 1)
    record = recipe["output"] / ".gpudeck.json"
    files = [file for key in ("model", "dataset") for file in sorted(recipe[key].iterdir())]
    times = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    run = {"recipe": json.loads(record.read_text())["unfinished"]["recipe"], "job": None}
    unfinished = {**run, "inputs": _digest(times)}
    record.write_text(json.dumps({"kind": "train", "unfinished": unfinished, "wandb_id": "a"}))
    (recipe["output"] / "checkpoint-2/.gpudeck.json").unlink()
    run_backend("train", **recipe)
    assert starts(events) == [0, 2]


def test_a_crash_costs_only_the_steps_since_the_clock_last_saved(recipe, events):
    def crash(trainer, inputs):
        if trainer.state.global_step == 1:
            trainer._save_due = 0
        elif trainer.state.global_step == 2:
            raise ZeroDivisionError

    with trouble("training_step", crash), pytest.raises(ZeroDivisionError):
        run_backend("train", **recipe)
    run_backend("train", **recipe)
    assert starts(events) == [0, 2]


def test_what_is_put_in_the_output_during_a_run_survives_it(recipe):
    output = recipe["output"]
    mine = ["README.md", "notes.md", "checkpoint-1/notes.md", "checkpoint-2/config.json"]
    mine += ["checkpoint-best/notes.md", "checkpoint-5/notes.md"]

    def meddle(trainer, inputs):
        for name in mine if trainer.state.global_step == 2 else ():
            (output / name).parent.mkdir(exist_ok=True)
            (output / name).write_text(f"my {name}")

    with trouble("training_step", meddle):
        run_backend("train", **recipe, save_steps=1, save_total_limit=2)
    kept = {path.read_bytes() for path in output.rglob("*") if path.is_file()}
    assert kept >= {f"my {name}".encode() for name in mine}
    with_weights = sorted(path.parent.name for path in output.glob("*/model.safetensors"))
    assert with_weights == [f"checkpoint-{step}" for step in (1, 2, 5, 6)]
    assert (output / "notes.md").is_file() and "gpudeck" in (output / "README.md").read_text()


@pytest.mark.parametrize(("limit", "steps"), [(1, [1]), (2, [1, 4]), (3, [1, 3, 4])])
def test_rotation_keeps_the_best_and_then_the_newest(recipe, limit, steps):
    recipe |= {"max_steps": 4, "eval_steps": 1, "metric_for_best_model": "entropy"}
    result = run_backend("train", **recipe, greater_is_better=True, save_total_limit=limit)
    left = sorted(recipe["output"].glob("checkpoint-*"))
    assert [folder.name for folder in left] == [f"checkpoint-{step}" for step in steps]
    assert result["best"]["checkpoint"] == str(left[0])


def test_a_run_that_was_set_aside_can_be_resumed_by_name(recipe, events):
    stop(recipe, 3)
    run_backend("train", **recipe | {"max_steps": 1})
    checkpoint = recipe["output"] / ".previous/checkpoint-4"
    run_backend("train", **recipe, resume_from_checkpoint=checkpoint)
    assert starts(events) == [0, 0, 4] and checkpoint.is_dir()


def test_a_run_can_be_extended_from_a_named_checkpoint(recipe, events):
    run_backend("train", **recipe)
    recipe |= {"max_steps": 7, "resume_from_checkpoint": recipe["output"] / "checkpoint-3"}
    assert run_backend("train", **recipe)["steps"] == 7
    assert starts(events) == [0, 3]


def test_out_of_memory_halves_the_batch_and_learns_the_same(recipe, tmp_path, events, capsys):
    recipe["model"] = tiny_model(tmp_path / "no-dropout")
    with out_of_memory_above(2, from_step=4):
        result = run_backend("train", **recipe)
    assert "Trying again with a batch of 2 and 2 accumulation steps" in capsys.readouterr().err
    assert starts(events) == [0, 3] and result["batches"]["per_device_train_batch_size"] == 2
    run_backend("train", **recipe | {"output": tmp_path / "calm"})
    assert weights_apart(recipe["output"], tmp_path / "calm") < 1e-4


def test_out_of_memory_in_an_evaluation_leaves_the_training_batch_alone(recipe):
    with out_of_memory_above(2, method="prediction_step"):
        assert run_backend("train", **recipe)["batches"] == {
            "per_device_train_batch_size": 4,
            "gradient_accumulation_steps": 1,
            "per_device_eval_batch_size": 2,
        }


def test_the_model_that_did_not_fit_is_freed_before_the_next_is_loaded(recipe, monkeypatch):
    from gpudeck.backends.train.model_setup import ModelSetup

    load, loaded = ModelSetup.load, []

    def load_alone(weights):
        assert all(earlier() is None for earlier in loaded)
        model = load(weights)
        loaded.append(weakref.ref(model.lm_head.weight))
        return model

    monkeypatch.setattr(ModelSetup, "load", load_alone)
    with out_of_memory_above(2, from_step=1):
        run_backend("train", **recipe | {"max_steps": 2})
    assert len(loaded) == 2


def test_out_of_memory_with_one_example_fails_with_advice(recipe):
    with out_of_memory_above(0), pytest.raises(UserError, match="batch of 1") as raised:
        run_backend("train", **recipe)
    assert raised.value.cause == "cuda_oom"


def test_a_missing_compiler_is_named_with_its_fix(recipe):
    def as_triton_does(trainer, inputs):
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable")

    with trouble("training_step", as_triton_does), pytest.raises(UserError, match="Install gcc"):
        run_backend("train", **recipe)
