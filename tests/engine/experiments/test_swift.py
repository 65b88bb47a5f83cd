import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from gpudeck.engine.experiments.swift.arguments import command_words
from gpudeck.engine.experiments.swift.results import evaluation_report, scores_in
from tests.support.decks import log_of, write_settings
from tests.support.experiments import planned, refusal, run, write
from tests.support.forms import FORMS

ROOT = Path(__file__).parents[3]


@pytest.fixture
def calls(deck, tmp_path, monkeypatch):
    """Puts the stand-in on the PATH, and returns what it has been called with."""
    program = tmp_path / "bin/swift"
    program.parent.mkdir()
    source = (ROOT / "tests/support/swift_stand_in.py").read_text()
    program.write_text(f"#!{sys.executable} -S\n{source}")
    program.chmod(0o755)
    log = tmp_path / "calls.jsonl"
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("SWIFT_CALLS", str(log))
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


def swift_file(*entries, name="tuner.json", **top):
    listed = [{"name": entry} if isinstance(entry, str) else entry for entry in entries]
    return write(json.dumps({"cmd": "sft", **top, "experiment": listed}, indent=1), name)


def record(name):
    return json.loads(Path(f"saved/{name}.json").read_text())["record"]


def test_arguments_pass_as_written(tmp_path):
    (tmp_path / "my data.jsonl").touch()
    args = {
        "lora_target_modules": "ALL EMBEDDING",
        "system": "You are kind; $HOME",
        "response_prefix": "'as quoted for a shell'",
        "dataset": "my data.jsonl#5",
        "val_dataset": ["a b", "c"],
        "lr_scheduler_kwargs": {"min_lr": 1e-6},
        "packing": False,
        "seed": None,
    }
    assert command_words(args, str(tmp_path)) == [
        *("--lora_target_modules", "ALL", "EMBEDDING", "--system", "You are kind; $HOME"),
        *("--response_prefix", "as quoted for a shell", "--dataset", "my data.jsonl#5"),
        *("--val_dataset", "a b", "c", "--lr_scheduler_kwargs", '{"min_lr":1e-06}'),
        *("--packing", "false"),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_the_same_however_it_was_saved(deck, gpus, calls, form):
    gpus("2x24GiB")
    path = Path(swift_file("a", args={"lr": 0.5}, requirements={"gpu": 2, "ddp": 2}))
    path.write_bytes(FORMS[form](path.read_text()))
    [spec] = planned(deck, ".").values()
    assert (spec.options.gpus, spec.options.env) == (2, ("NPROC_PER_NODE=2",))
    assert "swift sft --lr 0.5 " in " ".join(spec.command)


def test_each_run_is_evaluated_before_the_next_trains(deck, gpus, calls):
    gpus("1x24GiB")
    wide = {"name": "wide", "requirements": {"ddp": "2"}, "args": {"rank": 64}, "env": {"A": 2}}
    swift_file(
        wide,
        "lora+",
        args={"rank": 8},
        env={"A": "1"},
        requirements={"gpu": "1", "ddp": "1"},
        eval_requirements={"gpu": "1"},
        eval_dataset=["arc"],
    )
    run(deck, "tuner.json", save_dir="saved")
    assert [call["words"][0] for call in calls()] == ["sft", "eval", "sft", "eval"]
    first, evaluation, second, _ = calls()
    assert first["words"][1:3] == ["--rank", "64"] and second["words"][1:3] == ["--rank", "8"]
    assert (first["env"]["A"], first["env"]["NPROC_PER_NODE"]) == ("2", "2")
    assert second["env"]["A"] == "1" and "NPROC_PER_NODE" not in second["env"]
    best = record("wide")["best_model_checkpoint"]
    assert best.endswith("checkpoint-1") and evaluation["words"][1:3] == ["--adapters", best]
    assert record("wide")["eval_result"]["Native"][0]["score"] == 0.25
    rows = {row.name: (row.group, row.params, row.scores) for row in deck.report()}
    assert rows == {
        "wide": ("tuner", {"rank": 64}, {"eval_arc": 0.25}),
        "lora+": ("tuner", {"rank": 8}, {"eval_arc": 0.25}),
    }


def test_jobs_of_all_files_are_ordered_by_their_gpus(deck, gpus, calls):
    gpus("16x24GiB")
    swift_file({"name": "ten", "requirements": {"gpu": "10"}}, name="all/a.json")
    swift_file("two", name="all/deep/b.json", requirements={"gpu": "2"})
    swift_file("two", name="all/.ipynb_checkpoints/b-checkpoint.json")
    write(json.dumps({"name": "old", "cmd": "sft", "record": {}}), "all/old.json")
    assert list(planned(deck, "all")) == ["two", "ten"]


def test_a_record_is_skipped_or_only_evaluated(deck, calls):
    swift_file("a", "b", "c")
    run(deck, "tuner.json", save_dir="saved")
    deck.remove("*")  # the records alone decide
    os.remove("saved/c.json")
    assert run(deck, "tuner.json", save_dir="saved") == ["c"]
    swift_file("a", "b", "c", eval_dataset="arc")
    assert run(deck, "tuner.json", save_dir="saved", only="a") == ["a-eval"]
    assert run(deck, "tuner.json", save_dir="saved") == ["b-eval", "c-eval"]
    assert all("eval_result" in record(name) for name in "abc")
    assert run(deck, "tuner.json", save_dir="saved") == []
    os.remove("saved/c.json")
    assert run(deck, "tuner.json", save_dir="saved") == ["c", "c-eval"]


def test_experiments_that_share_an_output_dir_keep_their_own_checkpoints(deck, calls):
    run(deck, swift_file("a", "b", args={"output_dir": "out put"}), save_dir="saved")
    for name in "ab":
        assert record(name)["best_model_checkpoint"] in log_of(deck, name)


def test_exports_take_turns_and_may_run_again(deck, calls):
    swift_file("a", "b", cmd="export", eval_dataset=["arc"])
    run(deck, "tuner.json")
    a, b = deck.job("a"), deck.job("b")
    assert a.ended_at <= b.started_at and a.kind == "export"
    assert ["eval", "--model", f"{a.output}/model"] in [call["words"][:3] for call in calls()]
    run(deck, "tuner.json", force=True, only="a")
    assert [job.state for job in deck.jobs()] == ["done"] * 6


def test_an_eval_file_scores_a_model_that_is_beside_it(deck, calls):
    Path("study/model").mkdir(parents=True)
    swift_file("a", name="study/e.json", cmd="eval", args={"model": "model"}, eval_dataset=["arc"])
    assert run(deck, "study", save_dir="saved") == ["a"]
    assert deck.job("a").metrics == {"eval_arc": 0.25} and "eval_result" in record("a")


def test_no_token_is_recorded_or_shown(deck, calls):
    swift_file("a", args={"hub_token": "ms-1234567890"}, env={"HF_TOKEN": "hf_1234567890"})
    run(deck, "tuner.json", save_dir="saved")
    assert "ms-1234567890" in calls()[0]["words"]
    assert "1234567890" not in Path("saved/a.json").read_text() + str(deck.job("a").to_json())


def test_mistakes_are_refused_with_their_place(deck, calls):
    swift_file("a", name="all/one.json")
    swift_file("b", "a", name="all/two.json")
    assert refusal(deck, "all") == "all/two.json:8: the name 'a' is already used at all/one.json:5."
    assert "tuner.json:2: cmd: 'stf' is not one of" in refusal(deck, swift_file("a", cmd="stf"))
    assert "Did you mean 'requirements'?" in refusal(deck, swift_file("a", requirement={}))
    assert "tuner.json:4: gpu: 'x'" in refusal(deck, swift_file("a", requirements={"gpu": "x"}))
    assert "'name' is missing" in refusal(deck, swift_file({"args": {}}))
    write("{", "saved/a.json")
    assert "a.json is not a result record" in refusal(deck, swift_file("a"), save_dir="saved")


def test_a_missing_swift_is_named_with_the_fix(deck, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert "no `swift` command on the PATH" in refusal(deck, swift_file("a"))


@pytest.mark.parametrize(
    "printed",
    [
        [{"name": "arc", "score": 0.5}],
        [{"dataset": "arc", "version": "1e0de5", "metric": "accuracy", "my-model": "0.5"}],
        {"report": [{"name": "arc", "score": 0.5}], "generation_info": {"time": 3}},
        {"OpenCompass": {"arc": {"accuracy": "0.5"}}, "eval_limit": 10},
    ],
)
def test_scores_are_read_from_each_evaluators_report(printed):
    found = evaluation_report([], f"[INFO:swift] Final report:{printed}\n", 0)
    assert (found, scores_in(found)) == (printed, {"eval_arc": 0.5})


def test_ms_swifts_own_files_are_understood(deck, gpus, calls, samples):
    gpus("8x80GiB")
    expected = json.loads((samples / "expected.json").read_text())
    files = [name for name in expected if name.startswith("swift/")]
    assert files
    for name in files:
        specs = planned(deck, shutil.copy(samples / name, "."), warn=pytest.fail)
        wanted = dict(zip(expected[name]["names"], expected[name]["gpus"], strict=True))
        assert {job: specs[job].options.gpus for job in wanted} == wanted
        assert all(("swift", expected[name]["cmd"]) == specs[j].command[4:6] for j in wanted)
        assert len(specs) == len(wanted) * (1 if expected[name]["cmd"] == "eval" else 2)


@pytest.mark.slow
def test_the_real_swift_trains_and_names_an_argument_that_it_rejects(deck):
    if not (ROOT / ".tools/swift/bin/swift").exists():
        pytest.skip("scripts/tools/swift installs ms-swift")
    from tests.support.tiny import QUIET, TRAIN_ROWS, tiny_model, write_rows

    write_settings(venvs={"swift": str(ROOT / ".tools/swift")})
    tiny_model("model")
    rows = [{"query": row["prompt"], "response": row["completion"]} for row in TRAIN_ROWS[:8]]
    args = {
        "model": "model",
        "model_type": "llama",
        "template": "default",
        "use_cpu": True,
        "dataset": write_rows("train.jsonl", rows),
        "val_dataset": "train.jsonl#2",
        "max_steps": "4",
        "save_steps": 2,
        "eval_steps": 2,
        "gradient_accumulation_steps": 1,
        "torch_dtype": "float32",
        "report_to": "none",
        "dataloader_num_workers": 0,
        "check_model": False,  # or it asks ModelScope about the model
    }
    swift_file(
        {"name": "lora", "args": {"tuner_type": "lora", "target_modules": "q_proj v_proj"}},
        {"name": "dated", "args": {"sft_type": "lora"}},
        args=args,
        env={**QUIET, "USE_HF": 1, "HF_HUB_OFFLINE": 1},
        requirements={"gpu": "0"},
    )
    lora, dated = deck.wait(deck.submit("tuner.json", save_dir="saved"))
    assert lora.state == "done", log_of(deck, lora)
    assert lora.best.checkpoint == record("lora")["best_model_checkpoint"]
    assert lora.best.value == pytest.approx(record("lora")["best_metric"])
    assert "ms-swift" in lora.provenance["packages"]
    assert dated.diagnosis.cause == "bad_arguments" and "--sft_type" in dated.diagnosis.advice


def test_arguments_and_variables_keep_their_text(deck, calls):
    text = """{"cmd": "sft", "args": {"lr": %s, "v": [1.10]}, "env": {"V": 12.10},
        "experiment": [{"name": 2.50}]}"""
    assert run(deck, write(text % "1e-5", "tuner.json")) == ["2.50"]
    [call] = calls()
    assert call["words"][1:5] == ["--lr", "1e-5", "--v", "1.10"]
    assert deck.job("1").options["env"][0] == "V=12.10"
    assert run(deck, write(text % "1e-05", "tuner.json")) == []


def test_shared_arguments_count_once_for_each_experiment(deck, calls):
    swift_file(*(f"e{n}" for n in range(1000)), args={"system": "x" * 90_000})
    assert "over 64M of text" in refusal(deck, "tuner.json")


def test_an_export_replaces_only_what_it_left_itself(deck, calls):
    Path("m").mkdir()
    swift_file("out", cmd="export", args={"model": "m"})
    folder = Path("runs/tuner/out")
    run(deck, "tuner.json")
    run(deck, "tuner.json", force=True)
    assert [path.name for path in folder.glob("model*")] == ["model"]
    (folder / "model/notes.txt").write_text("mine")
    run(deck, "tuner.json", force=True)
    assert [job.state for job in deck.jobs()] == ["done"] * 3
    assert (folder / "model.kept-1/notes.txt").read_text() == "mine"
    assert "model.kept-1" in log_of(deck, "3")
