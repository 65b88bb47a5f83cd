import gzip
import json
import os

import pytest

from gpudeck import UserError
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Best, RunSummary
from gpudeck.engine.model.suggestion import MOST, Query
from tests.support.history import add_ended


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def offered(deck, work):
    def values(completer, typed="", **more):
        return [
            s.value for s in deck.suggester().suggest(Query(completer, typed, str(work), **more))
        ]

    return values


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_paths_start_from_the_forms_folder_or_the_home(offered, work, monkeypatch):
    for name in ("a.py", "Data/x", "data 2/y.csv", ".env", "-x"):
        write(work / name)
    assert offered("path") == ["./-x", "a.py", "Data/", "data 2/"]
    assert offered("folder", "da") == ["data 2/", "Data/"]
    assert (offered("path", "Da"), offered("path", ".e")) == (["Data/"], [".env"])
    monkeypatch.setenv("HOME", str(work))
    assert offered("path", "~/data 2/") == ["~/data 2/y.csv"]
    for nonsense in ("a.py/", "\0", "~nobody-at-all/", "\ud800/", "x" * 5000 + "/"):
        assert offered("path", nonsense) == offered("model", nonsense) == []


def test_any_file_of_a_large_folder_is_found_by_typing_more(offered, work):
    for number in range(3 * MOST):
        (work / f"{number:03}").touch()
    assert (len(offered("path")), offered("path", "299")) == (MOST, ["299"])


def test_models_are_the_runs_weights_newest_first_and_then_the_hubs(deck, offered, work):
    for job in add_ended(deck, 3):
        best = Best("eval_loss", 1.5, 4, str(work / f"run{job}/checkpoint-4"), "min")
        (folder := JobFolder(deck.folder, job).attempt(1)).create()
        folder.write("result", Status(0, RunSummary(best=best), exit_code=0).to_json())
    for kept in ("run1/checkpoint-4", "run3/checkpoint-4", "../hub/models--org--tiny/snapshots/a"):
        write(work / kept / "model.safetensors")
    write(work / "../hub/models--org--tiny/refs/main", "a")
    write(work / "../hub/models--org--never-fetched/refs/main", "b")
    assert offered("model")[:3] == ["run3/checkpoint-4", "run1/checkpoint-4", "org/tiny"]
    assert (offered("model", "org"), offered("model", "TINY")) == (["org/tiny"],) * 2
    assert offered("model", "#1") == ["run1/checkpoint-4"]
    spec = Spec("train", JobOptions(name="later"))
    deck.intake().store.write(lambda store: store.put(Record(4, spec, 0, 0, state="held")))
    assert offered("model", "later") == ["${4.best}"]


def test_a_cached_model_is_offered_by_a_name_that_leads_to_its_weights(offered, work):
    for repo, ref, file in (
        ("whole", "main", "model.safetensors"),
        ("tokenizer", "main", "tokenizer.json"),
        ("branch", "refs/pr/1", "pytorch_model.bin"),
        ("pinned", None, "model.safetensors"),
        ("cleared", "main", "config.json"),
    ):
        write(work / f"../hub/models--org--{repo}/snapshots/abc/{file}")
        if ref:
            write(work / f"../hub/models--org--{repo}/refs/{ref}", "abc")
    write(work / "../hub/models--org--whole/snapshots/older/model.safetensors")
    (work / "../hub/models--org--cleared/snapshots/abc/model.safetensors").symlink_to("gone")
    assert sorted(offered("model")) == ["org/branch@refs/pr/1", "org/pinned@abc", "org/whole"]


def test_data_sets_and_their_columns_come_from_files_and_the_hubs_cache(offered, work):
    rows = '{"ask": "a"}\n{"ask": "b", "reply": "c"}\n' + "{}\n" * 30 + '{"too late": 1}\n'
    (work / "chat.jsonl.gz").write_bytes(gzip.compress(rows.encode()))
    write(work / "notes.md")
    write(work / "tables/train.csv", "post,summary\na,b\n")
    write(work / "../hub/datasets--org--qa/snapshots/a/en/test.json", json.dumps([{"q": 1}]))
    write(work / "../hub/datasets--org--qa/refs/main", "a")
    assert offered("dataset") == ["chat.jsonl.gz", "tables/", "org/qa"]
    assert offered("column", datasets=("chat.jsonl.gz",)) == ["ask", "reply"]
    assert offered("column", "s", datasets=("tables",)) == ["summary", "post"]
    assert offered("column", datasets=("org/qa",), dataset_config="en") == ["q"]
    write(work / "bad.parquet", "not one")
    os.mkfifo(work / "pipe.jsonl")
    assert offered("column", datasets=("bad.parquet", "pipe.jsonl", "org/absent", "notes.md")) == []


def test_a_parquet_files_columns_are_read_from_its_schema(offered, work):
    parquet = pytest.importorskip("pyarrow.parquet")
    parquet.write_table(
        pytest.importorskip("pyarrow").table({"a": [1], "b": [[2]]}), work / "d.parquet"
    )
    assert offered("column", datasets=("d.parquet",)) == ["a", "b"]


def test_environments_are_the_folders_venvs_and_condas(offered, work, monkeypatch):
    monkeypatch.chdir(work)
    write(work / ".venv/bin/python")
    write(work / "../envs/torch-env/conda-meta/history")
    monkeypatch.setenv("CONDA_ENVS_PATH", str(work.parent / "envs"))
    assert {".venv", "torch-env"} <= set(offered("venv"))


def test_an_offered_environment_is_the_one_that_a_job_in_another_folder_gets(
    deck, offered, work, monkeypatch
):
    monkeypatch.chdir(work.parent)
    for folder in (work, work.parent):
        write(folder / "mine/bin/python")
    (venv,) = offered("venv", "mine")
    job = deck.run("true", cwd=str(work), venv=venv, hold=True)
    assert job.options["venv"] == str(work / "mine")
    assert offered("venv", "work/m") == ["work/mine", "work/mine/"]


def test_a_venv_that_has_lost_its_python_is_not_offered_and_is_told_apart(
    deck, offered, work, monkeypatch
):
    monkeypatch.chdir(work)
    write(work / "stranded/pyvenv.cfg")
    (work / "stranded/bin").mkdir()
    (work / "stranded/bin/python").symlink_to(work / "python3.8")
    assert "stranded" not in offered("venv")
    with pytest.raises(UserError, match="stranded has no working bin/python"):
        deck.run("true", venv="stranded")


def test_jobs_groups_and_commands_come_from_the_deck(deck, offered):
    deck.run("echo a", hold=True, name="first", group="old")
    deck.queue(deck.sweep([Draft("echo ${x}", {"hold": True, "name": "grid"})], {"x": [1, 2]}))
    deck.run("echo a", hold=True, name="first", group="new")
    deck.run("echo hunter2hunter2", hold=True, env=["MY_TOKEN=hunter2hunter2"])
    add_ended(deck, 1)
    assert offered("job") == ["5", "4", "grid", "3", "2", "1", "6"]
    assert (offered("job", "fir"), offered("job", "6")) == (["4", "1"], ["6"])
    assert [group for group in offered("group") if group != "grid"] == ["new", "old"]
    assert offered("command") == ["echo a", "echo 2"]
