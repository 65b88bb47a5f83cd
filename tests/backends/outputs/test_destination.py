import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from gpudeck.backends.outputs import file_stamps
from gpudeck.backends.outputs.destination import building, check_output, claim_output, require_space
from gpudeck.backends.protocol.backend import BackendOptions, CheckContext
from gpudeck.common.errors import UserError

WRITER = """
import select, sys
from gpudeck.backends.outputs.destination import building
from gpudeck.backends.protocol.backend import BackendOptions
with building(BackendOptions(output=sys.argv[1]), "merge") as folder:
    (folder / "half").touch()
    print(flush=True)
    # Python would not handle a signal that came just before an endless read.
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        pass
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def make(output, name, kind="merge", *, overwrite=False, inputs=()):
    options = BackendOptions(output=str(output), overwrite=overwrite)
    with building(options, kind, inputs=inputs) as folder:
        (folder / name).touch()


def visible(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


def test_a_job_replaces_an_empty_folder_and_its_own_kind_of_output(out):
    out.mkdir(mode=0o750)
    make(out, "first")
    make(out, "second")
    assert visible(out) == ["second"]
    assert os.listdir(out.parent) == ["out"]
    assert out.stat().st_mode & 0o777 == 0o750


def test_another_kind_of_output_needs_overwrite(out):
    make(out, "weights", "export")
    with pytest.raises(UserError, match=r"holds weights.*--overwrite"):
        make(out, "new")
    make(out, "new", overwrite=True)
    assert visible(out) == ["new"]


def test_a_file_that_someone_added_to_an_output_is_not_lost(out):
    make(out, "weights")
    (out / "notes.txt").touch()
    with pytest.raises(UserError, match=r"holds notes\.txt,") as caught:
        check_output(BackendOptions(output="out"), CheckContext(str(out.parent), ""), "merge")
    assert caught.value.key == "output"


FILES = {"README.md": "card", "model.safetensors": "weights", "deep/er/template": "text"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def build(output, files=FILES, meanwhile=None, **options):
    with building(BackendOptions(output=str(output), **options), "merge") as folder:
        fill(folder, files)
        fill(output, meanwhile or {})


def texts(folder):
    files = [p for p in folder.rglob("*") if p.is_file() and not p.name.endswith(".gpudeck.json")]
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.mark.parametrize("name", ["README.md", "deep/er/template", "deep/er/notes", ".notes"])
def test_an_edit_or_an_addition_at_any_depth_refuses_the_job_before_it_works(name, out):
    build(out)
    written = (out / "README.md").stat()
    fill(out, {name: "mine"})
    os.utime(out / name, ns=(written.st_atime_ns, written.st_mtime_ns))
    with pytest.raises(UserError, match=f"holds {name},"):
        build(out, meanwhile={"started": ""})
    assert texts(out) == FILES | {name: "mine"}


def test_a_copied_or_moved_output_is_still_replaced(out, tmp_path):
    build(out)
    shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copyfile)
    for place in tmp_path / "copy", out.rename(tmp_path / "moved"):
        build(place, {"new": "new"})
        assert sorted(os.listdir(place)) == [".gpudeck.json", "new"]


def test_a_large_file_that_may_have_been_edited_is_kept(out, monkeypatch):
    monkeypatch.setattr(file_stamps, "SMALL", 4)
    build(out)
    build(out)
    assert texts(out) == FILES
    fill(out, {"model.safetensors": "patched"})
    os.utime(out / "model.safetensors", (1, 1))
    for _ in range(2):
        build(out)
        assert texts(out) == FILES | {".previous/model.safetensors": "patched"}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("mounted", [False, True])
def test_changes_made_while_a_job_runs_survive_and_so_does_its_work(
    out, overwrite, mounted, monkeypatch
):
    build(out)
    monkeypatch.setattr(os.path, "ismount", lambda path: mounted and path == out)
    in_the_way = {"README.md": "mine", "deep/er/notes": "too", "adapter_config.json": "{}"}
    build(out, meanwhile={"notes.md": "idea", **in_the_way}, overwrite=overwrite)
    kept = {f".previous/{name}": text for name, text in in_the_way.items()}
    assert texts(out) == {**FILES, "notes.md": "idea", **kept}
    assert os.listdir(out.parent) == ["out"]


def test_a_folder_that_appears_while_the_job_runs_keeps_its_files(out):
    build(out, meanwhile={"theirs": "x"})
    assert texts(out) == FILES | {"theirs": "x"}


def test_a_note_that_a_kill_caught_in_the_earlier_output_comes_back(out):
    build(out)
    (staging := out.with_name(".out.gpudeck-partial")).mkdir()
    fill(shutil.copytree(out, staging / "old"), {"notes.md": "idea"})
    build(out)
    assert texts(out) == FILES | {"notes.md": "idea"}


def test_an_output_whose_record_has_only_names_is_replaced_and_kept(out):
    earlier = {"README.md": "perhaps edited", "deep/notes": "perhaps added"}
    fill(out, earlier | {".gpudeck.json": json.dumps({"kind": "merge", "files": ["README.md"]})})
    with pytest.raises(UserError, match="holds deep,"):
        build(out)
    fill(out, {".gpudeck.json": json.dumps({"kind": "merge", "files": ["README.md", "deep"]})})
    for _ in range(2):
        build(out)
        assert texts(out) == FILES | {f".previous/{name}": text for name, text in earlier.items()}
    build(out, overwrite=True)
    assert texts(out) == FILES


@pytest.mark.parametrize("name", ["out", "out/checkpoint-1", "link", "out/link"])
def test_an_input_is_never_overwritten(name, out, tmp_path):
    (out / "checkpoint-1").mkdir(parents=True)
    (tmp_path / "link").symlink_to(out)
    (out / "link").symlink_to(tmp_path.parent)
    with pytest.raises(UserError, match="holds the input"):
        make(out, "new", overwrite=True, inputs=[tmp_path / name])


def test_the_working_and_home_folders_are_never_overwritten(out, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    out.mkdir()
    monkeypatch.chdir(out)
    for output, label in (tmp_path, "working"), (tmp_path / "home", "home"):
        with pytest.raises(UserError, match=f"{label} folder"):
            make(output, "new", overwrite=True)


def test_each_point_of_a_sweep_is_checked_and_a_shared_start_of_a_name_is_no_clash(tmp_path):
    (tmp_path / "model-large").mkdir()
    submission = CheckContext(str(tmp_path), "")

    def check(output):
        check_output(BackendOptions(output=output), submission, "merge", inputs=["model-large"])

    check("model")
    for output in "model-large", "/":
        with pytest.raises(UserError, match="holds the input"):
            check(output)


def test_an_output_beneath_a_file_is_refused(out):
    out.touch()
    with pytest.raises(UserError, match="cannot be written"):
        make(out / "deeper", "new")


def test_a_linked_output_is_written_where_the_link_leads(out, tmp_path):
    (tmp_path / "scratch").mkdir()
    out.symlink_to(tmp_path / "scratch")
    make(out, "new")
    assert out.is_symlink() and visible(tmp_path / "scratch") == ["new"]


def test_a_mount_point_is_filled_and_not_renamed(out, monkeypatch):
    make(out, "old")
    inode = out.stat().st_ino
    monkeypatch.setattr(os.path, "ismount", lambda path: path == out)
    make(out, "new")
    assert (sorted(os.listdir(out)), out.stat().st_ino) == ([".gpudeck.json", "new"], inode)


def test_a_full_disk_is_a_clear_error_that_leaves_the_earlier_output(out):
    make(out, "old")
    options = BackendOptions(output=str(out))
    with pytest.raises(UserError, match="No space") as caught, building(options, "merge"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert caught.value.cause == "disk_full"
    assert (visible(out), os.listdir(out.parent)) == (["old"], ["out"])


def test_too_little_space_is_known_before_writing(out):
    require_space(out / "deeper", 1)
    with pytest.raises(UserError, match="needs 1024T"):
        require_space(out, 1 << 50)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_job_leaves_the_earlier_output_and_no_lasting_litter(stop, out):
    make(out, "old")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, out], **pipes) as job:
        job.stdout.readline()
        with pytest.raises(UserError, match="Another job is writing"):
            make(out, "rival")
        job.send_signal(stop)
        assert job.wait() == -stop
    assert visible(out) == ["old"]
    assert (os.listdir(out.parent) == ["out"]) == (stop == signal.SIGTERM)
    make(out, "new")
    assert (visible(out), os.listdir(out.parent)) == (["new"], ["out"])


def test_an_output_that_a_kill_caught_between_renames_comes_back(out):
    make(out, "old")
    (staging := out.with_name(".out.gpudeck-partial")).mkdir()
    out.rename(staging / "old")
    with pytest.raises(KeyboardInterrupt), building(BackendOptions(output=str(out)), "merge"):
        raise KeyboardInterrupt
    assert visible(out) == ["old"]


def test_a_lone_file_replaces_only_its_own_earlier_self(tmp_path):
    def write(text):
        with building(BackendOptions(output=str(file)), "export", file=True) as new:
            new.write_text(text)

    file = tmp_path / "m.gguf"
    write("first")
    write("second")
    assert file.read_text() == "second"
    file.write_text("edited")
    with pytest.raises(UserError, match="--overwrite"):
        write("third")


def test_a_lone_file_that_appears_while_the_job_runs_is_kept(tmp_path):
    with building(BackendOptions(output=str(tmp_path / "m.gguf")), "export", file=True) as new:
        new.write_text("ours")
        fill(tmp_path, {"m.gguf": "theirs"})
    assert texts(tmp_path) == {"m.gguf": "ours", "m.gguf.old": "theirs"}


def test_a_claimed_folder_keeps_its_checkpoints_for_the_next_attempt(out):
    options = BackendOptions(output=str(out))
    (claim_output(options, "train") / "checkpoint-1").mkdir()
    assert visible(claim_output(options, "train")) == ["checkpoint-1"]
    with pytest.raises(UserError, match="checkpoint-1"):
        make(out, "merged")
