"""Reading runs that gpudeck did not start."""

import json
import shutil
import tracemalloc

import pytest

from gpudeck.common.errors import UserError
from gpudeck.engine.readers.files.trainer_state import StateReader
from gpudeck.engine.readers.past.reading import read_past_run
from tests.support.forms import FORMS
from tests.support.runs import RECORDED, torch_file, trainer_checkpoint, trainer_state

HISTORY = [
    {"step": 10, "loss": 2.0, "eval_loss": 0.5, "eval_f1": 0.8},
    {"step": 20, "loss": 1.0, "eval_loss": 0.4, "eval_f1": 0.7},
]
METADATA = {
    "startedAt": "2031-01-01T00:00:00.5Z",
    "program": "-m lab.train",
    "python": "CPython 3.12.1",
    "args": ["--lr", "1e-3", "--hub_token", "opaque-value", "api.key=x", "--eos_token", "</s>"],
    "git": {"remote": "https://me:p@ss@host.invalid/lab.git", "commit": "abc"},
    "memory": {"total": "68719476736"},
    "disk": {"/": {"total": "100000000000", "used": "40000000000"}},
    "gpu_nvidia": [{"name": "G", "memoryTotal": "1073741824"}],
}
TEXTS = {
    "train.log": "step 10/20 loss 2.0\nstep 20/20 loss 1.0\n",
    "trainer_state.json": trainer_state(HISTORY),
    "logging.jsonl": "".join(json.dumps(row) + "\n" for row in HISTORY),
    "metrics.csv": "step,loss\n10,2.0\n20,1.0\n",
    "wandb-metadata.json": json.dumps(METADATA, indent=2),
}


def test_a_moved_run_folder_gives_the_runs_own_best_and_its_checkpoint(tmp_path):
    (folder := tmp_path / "sft").mkdir()
    choice = {"best_metric": 0.8, "best_model_checkpoint": "C:\\runs\\checkpoint-10"}
    best = trainer_checkpoint(folder, 10, HISTORY[:1], **choice)
    last = trainer_checkpoint(folder, 20, HISTORY, **choice)
    for path in (folder, last, last / "trainer_state.json"):
        run = read_past_run(str(path))
        assert run.summary.best == ("eval_f1", 0.8, 10, str(best), "max")
        assert (run.name, run.output, run.state, run.history) == (
            "sft",
            str(folder),
            "lost",
            HISTORY,
        )
    assert read_past_run(str(folder), select="eval_loss:min").summary.best.checkpoint == str(last)


def test_a_folder_of_several_runs_is_not_blended_into_one(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        trainer_checkpoint(tmp_path / name, 10)
    with pytest.raises(UserError, match=r"holds 2 runs.*/a"):
        read_past_run(str(tmp_path))


def test_wandbs_folder_gives_the_command_the_machine_and_the_log_without_secrets(tmp_path):
    (files := tmp_path / "run-1" / "files").mkdir(parents=True)
    (files / "wandb-metadata.json").write_text(json.dumps(METADATA))
    (files / "requirements.txt").write_text("torch==2.1.0\n-e .\n")
    (files / "output.log").write_text(TEXTS["train.log"])
    run = read_past_run(str(files.parent))
    assert run.command[:4] == ("python", "-m", "lab.train", "--lr")
    assert run.params == {"lr": 1e-3, "hub_token": "***", "api.key": "***", "eos_token": "</s>"}
    assert run.provenance["git"] == {"remote": "https://host.invalid/lab.git", "commit": "abc"}
    assert run.provenance["packages"] == {"torch": "2.1.0"}
    assert run.provenance["disk"] == {"total": 10**11, "free": 6 * 10**10}
    assert run.provenance["gpus"] == [{"name": "G", "memory_total": 2**30}]
    assert (run.started_at, run.state, run.summary.metrics) == (1924992000.5, "done", {"loss": 1})
    assert "opaque-value" not in repr(run)


def test_tensorboard_scalars_are_read_in_both_encodings():
    run = read_past_run(str(RECORDED / "tensorboard" / "events.out.tfevents.1"))
    assert run.history[3] == {"step": 4, "loss": 0.25, "lr": 0.1, "big": 1e300, "Loss/val": 0.25}
    assert len(run.history) == 6 and run.summary.best[:3] == ("Loss/val", 0.25, 4)


def test_lightnings_table_finds_the_checkpoint_of_its_best_validation(tmp_path):
    folder = shutil.copytree(RECORDED / "lightning_csv", tmp_path / "version_0")
    (folder / "checkpoints").mkdir()
    for name in ("epoch=1-step=12.ckpt", "epoch=2-step=18.ckpt"):
        (folder / "checkpoints" / name).write_bytes(torch_file())
    best = read_past_run(str(folder)).summary.best
    assert (best.metric, best.step) == ("val_loss", 17) and best.checkpoint.endswith("step=18.ckpt")


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("form", [form for form in FORMS if form != "quoted numbers"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, form):
    path = tmp_path / name
    path.write_text(TEXTS[name])
    plain = read_past_run(str(path))
    path.write_bytes(FORMS[form](TEXTS[name]))
    assert read_past_run(str(path))[:6] == plain[:6]
    assert plain.params or plain.summary.metrics["loss"] == 1


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("config.json", b'{"hidden_size": 8}', "not the record of a run"),
        ("weights", bytes(range(256)), "not the record of a run"),
        ("trainer_state.json", TEXTS["trainer_state.json"].encode()[:150], "cut short"),
        ("trainer_state.json", b'{"log_history": [' + b"[" * 100_000, "nested too deeply"),
        ("wandb-metadata.json", b'{\n"startedAt": }', ":2: this is not valid JSON"),
        ("logging.jsonl", b'[{"step": 1}]', "has no line like"),
        ("metrics.csv", b"step;loss\n2.000;1,5\n", "'2.000' on line 2 may have a thousands"),
        ("metrics.csv", b'step,loss\n"2,000",1\n', "'2,000' on line 2 may have a thousands"),
        ("metrics.csv", b"step,n\n1,2 000\n", "'2 000' on line 2 may have a thousands"),
        ("metrics.csv", b'step,n\n1,0.5\n2,"1,500"\n', "'1,500' on line 3 have different decimal"),
        ("metrics.csv", b"loss\tstep\n1,500\t3\n", "'1,500' on line 2 may mean 1.5 or 1500"),
        ("metrics.csv", b'step,n\n1,"1,234"\n2,987\n', "'1,234' on line 2 may mean 1.234 or 1234"),
        ("metrics.csv", b'step,n\n1,"1,234"\n2,0.5\n', "'1,234' on line 2 may mean"),
        ("metrics.csv", b"step;n\n1;1.234\n", "'1.234' on line 2 may mean"),
        ("absent.log", None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_by_name(tmp_path, name, data, message):
    if data:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(UserError, match=message) as error:
        read_past_run(str(tmp_path / name))
    assert name in str(error.value)


@pytest.mark.parametrize("name", ["trainer_state.json", "renamed.json"])
def test_a_state_on_one_line_with_numbers_as_strings_reads_the_same(tmp_path, name):
    state = json.loads(TEXTS["trainer_state.json"], parse_int=str, parse_float=str)
    (tmp_path / name).write_text(json.dumps(state))
    assert read_past_run(str(tmp_path / name)).history == HISTORY


def test_a_long_state_is_read_without_holding_it(tmp_path):
    path, steps = tmp_path / "trainer_state.json", []
    path.write_text(
        trainer_state([{"step": n, "loss": 1, "note": "x" * 2000} for n in range(4000)])
    )
    tracemalloc.start()
    StateReader(lambda _, step, __: steps.append(step)).read(str(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert steps == list(range(4000)) and peak < path.stat().st_size / 3


@pytest.mark.parametrize(
    "text",
    [
        "Loss;Step;acc\n1,5;3;\n",
        "loss\tstep\tacc\n1.5\t3\t\n",
        "loss\tstep\n1,500\t3\n1,50\t3\n",
        "loss | step\n1.5 | 3\n",
        'My run,\nloss,step\n"1,5",3\n,\n',
        "loss,step\n1.500,3.000\n",
    ],
)
def test_a_table_saved_by_a_spreadsheet_reads_the_same(tmp_path, text):
    (tmp_path / "metrics.csv").write_text(text)
    assert read_past_run(str(tmp_path)).history == [{"step": 3, "loss": 1.5}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_failure_far_into_a_log_is_found_on_its_line(tmp_path, encoding):
    text = "数据 is being read\n" * 9000 + "ValueError: no\n" + "after\n" * 9
    (tmp_path / "a.log").write_bytes(text.encode(encoding))
    diagnosis = read_past_run(str(tmp_path / "a.log")).summary.diagnosis
    assert diagnosis[1:3] == ("ValueError: no", 9001)


def test_a_log_that_begins_with_zeros_is_read(tmp_path):
    (tmp_path / "a.log").write_bytes(bytes(100) + b"\nstep 3 loss 0.5\n")
    assert read_past_run(str(tmp_path / "a.log")).history == [{"step": 3, "loss": 0.5}]
