"""Public logs and run records, against their model-labelled answers."""

import json
import math
from datetime import datetime, timezone

import pytest

from gpudeck.engine.readers.past.reading import read_past_run


@pytest.fixture(scope="module")
def answers(samples):
    expected = json.loads((samples / "expected.json").read_text())
    names = [name for name in expected if not name.startswith(("_", "swift/"))]
    return [(name, expected[name], read_past_run(str(samples / name))) for name in names]


def differences(answers, key, found):
    asked = [(name, wanted[key], found(run)) for name, wanted, run in answers if key in wanted]
    assert asked
    return [row for row in asked if row[1] != row[2]]


def progress(field):
    return lambda run: getattr(run.summary.progress, field, None)


@pytest.mark.parametrize(
    ("key", "found"),
    [
        ("last_step", progress("step")),
        ("total_steps", progress("total")),
        ("epoch", progress("epoch")),
        ("total_epochs", progress("total_epochs")),
        ("last_loss", lambda run: run.summary.metrics.get("loss")),
        ("cause", lambda run: run.summary.diagnosis and run.summary.diagnosis.cause),
        ("program", lambda run: run.command[1]),
        ("arg_count", lambda run: len(run.command) - 2),
        ("gpu", lambda run: run.provenance["gpus"][0]["name"]),
        ("gpu_count", lambda run: len(run.provenance["gpus"])),
        ("git_commit", lambda run: (run.provenance["git"] or {}).get("commit")),
        (
            "non_finite_keys",
            lambda run: sorted(
                {name for row in run.history for name in row if not math.isfinite(row[name])}
            ),
        ),
    ],
)
def test_every_sample_gives_its_answer(answers, key, found):
    assert differences(answers, key, found) == []


def test_the_best_is_the_runs_own_choice_or_else_the_lowest_evaluation_loss(answers):
    for name, wanted, run in answers:
        best = run.summary.best
        if isinstance(wanted.get("best_metric"), float):
            assert (best.value, best.step) == (wanted["best_metric"], wanted["best_step"]), name
            assert best.metric == wanted.get("best_metric_name", best.metric), name
            assert best.checkpoint is None  # it is on another machine
        elif "best_metric" in wanted:
            losses = [row.get("eval_loss", math.nan) for row in run.history]
            assert (best and best.value) == min(filter(math.isfinite, losses), default=None), name


def test_the_evidence_is_on_the_line_that_the_diagnosis_names(answers, samples):
    for name, wanted, run in answers:
        diagnosis = run.summary.diagnosis
        if "evidence" in wanted:
            lines = (samples / name).read_bytes().decode().split("\n")
            assert wanted["evidence"] in diagnosis.evidence
            assert wanted["evidence"] in lines[diagnosis.line - 1]
        elif "diverged" not in name:
            assert diagnosis is None, name


def test_wandb_units_and_times_are_brought_to_one_form(answers):
    for name, wanted, run in answers:
        if name.startswith("wandb/"):
            assert wanted["python"].endswith(run.provenance["python"]["version"])
        if "started_at" in wanted:
            moment = datetime.fromisoformat(wanted["started_at"].removesuffix("Z"))
            utc = moment.replace(tzinfo=timezone.utc).timestamp()
            assert run.started_at == pytest.approx(utc, abs=1e-3, rel=0)
        if raw := wanted.get("host_memory_raw"):
            assert run.provenance["memory"] == (int(raw) if isinstance(raw, str) else raw * 2**30)


def test_the_notes_beside_the_answers_hold(answers):
    runs = {name: run for name, _, run in answers}
    params = runs["wandb/2024_trl_sft.json"].params
    assert params["learning_rate"] == 3e-6
    assert params["bf16"] is True and params["gradient_checkpointing"] is False
    peak = max(runs["logs/run_adamerge_save.log"].stages, key=lambda stage: stage.memory)
    assert (peak.stage, round(peak.memory / 2**30, 2)) == ("Before deleting models", 64.61)
    assert "pip" not in runs["logs/fail_missing_module_deepspeed.log"].summary.diagnosis.advice
    assert runs["generated/diverged_trainer_state.json"].summary.diagnosis.cause == "diverged"
    steps = [row["step"] for row in runs["jsonl/swift_old_duplicate_steps.jsonl"].history]
    assert steps == [1, *range(5, 500, 5)]


@pytest.mark.parametrize(
    ("log", "state"),
    [
        ("logs/run_hf_dpo.log", "trainer_state/dpo.json"),  # stdout was buffered
        ("generated/resumed.log", "generated/resumed_trainer_state.json"),
    ],
)
def test_a_log_puts_each_loss_at_the_step_that_the_trainer_recorded(samples, log, state):
    printed, recorded = (
        {row["step"]: row["loss"] for row in read_past_run(str(samples / name)).history}
        for name in (log, state)
    )
    assert printed == pytest.approx(recorded, rel=1e-3)


def test_logs_of_other_programs_give_their_step_total_loss_and_cause(samples):
    expected = json.loads((samples / "wild" / "expected.json").read_text())

    def fits(found, accepted):
        found = str(found) if isinstance(found, float) and math.isnan(found) else found
        accepted = accepted if isinstance(accepted, list) else [accepted]
        return found in [
            pytest.approx(x, rel=1e-3) if isinstance(x, float) else x for x in accepted
        ]

    for name, label in expected.items():
        if name.endswith(".log"):
            summary = read_past_run(str(samples / "wild" / name), history=False).summary
            step, total = summary.progress[:2]
            cause = summary.diagnosis and summary.diagnosis.cause
            found = {"last_step": step, "total_steps": total, "cause": cause}
            found["last_loss"] = summary.metrics.get("loss")
            readings = [{**label, **other} for other in ({}, *label.get("or", ()))]
            assert any(all(fits(found[k], r[k]) for k in found) for r in readings), name
