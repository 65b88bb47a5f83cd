"""The hook in the job's own Python. `scripts/tools/python` adds the oldest and the newest."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.snapshots import copies
from gpudeck.engine.snapshots.frozen_code import FrozenCode
from tests.support.projects import commit, write_files


@pytest.fixture
def freeze(deck, project, tmp_path):
    """Commit files, take a snapshot, and return a function that runs a command with its hook."""

    def take(files, before_start=lambda: None, **variables):
        commit(files)
        snapshot = copies.take_snapshot(deck.folder, str(project), [], Settings())
        before_start()
        environment = {**os.environ, **variables}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        FrozenCode(str(project), snapshot, str(tmp_path / "scratch")).install(environment)

        def run(*command, code=0):
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == code, done.stderr
            return done.stdout + done.stderr

        return run

    return take


def test_edited_code_is_refused_once_the_snapshot_is_gone_and_has_no_spare(deck, freeze, python):
    delete = f"import shutil; shutil.rmtree({deck.folder.snapshots!r})"
    run = freeze(
        {"late.py": "", "same.py": "print('same')", "run.py": f"{delete}; import same, late"}
    )
    write_files({"late.py": "print('edited')"})
    said = run(python, "run.py", code=1)
    assert said.startswith("same\n") and "late.py changed after the job was queued" in said


def spoil():
    for path in Path().rglob("*.py"):
        if "venv" not in path.parts:
            path.write_text("raise SystemExit('the edited code ran')\n")


ABOUT = """
    import os, pickle, sys, lib.part
    class Thing: pass
    main = sys.modules["__main__"]
    print(lib.part.VALUE, __name__, __file__, getattr(__spec__, "name", None), sys.argv, sys.path)
    print(lib.__file__, lib.__path__, lib.part.__file__, lib.part.where.__code__.co_filename)
    print(main.Thing is pickle.loads(pickle.dumps(Thing)), type(__loader__).__name__, __package__)
    print(sorted(vars(main)), os.getcwd())
"""
LIBRARY = {"lib/__init__.py": "", "lib/part.py": "VALUE = 'queued'\ndef where(): pass"}


@pytest.mark.parametrize("change", ["edited", "deleted"])
@pytest.mark.parametrize("how", [["train.py", "a"], ["-u", "./train.py"], ["-m", "train", "b"]])
def test_frozen_code_sees_just_what_it_would_have_seen_unedited(freeze, python, how, change):
    run = freeze({"train.py": ABOUT, **LIBRARY})
    plain = subprocess.check_output([python, "-B", *how], text=True)
    assert run(python, *how) == plain
    spoil()
    if change == "deleted":
        shutil.rmtree("lib")
        os.unlink("train.py")
    assert run(python, *how) == plain


def test_renamed_modules_and_namespace_packages_import_and_so_do_new_ones(freeze, python):
    run = freeze({"old.py": "A = 1", "space/deep/inner.py": "B = 2", "grew.py": "C = 3"})
    os.rename("old.py", "new.py")
    shutil.rmtree("space")
    os.unlink("grew.py")
    write_files({"grew/__init__.py": "C = 'edited'"})
    names = "import old, new, grew, space.deep.inner as i; print(old.A, new.A, i.B, grew.C)"
    assert run(python, "-c", names) == "1 1 2 3\n"


def test_a_package_lists_the_modules_that_it_had_and_those_that_the_job_makes(freeze, python):
    def rearrange():
        os.rename("lib/part.py", "lib/renamed.py")
        shutil.rmtree("lib/sub")
        write_files({"lib/added/__init__.py": "", "lib/ignored.py": "A = 1"})
        time.sleep(0.02)  # for the clock of file times

    script = """
        import pkgutil, lib
        open("lib/made.py", "w").close()
        print(*(each.name for each in pkgutil.walk_packages(lib.__path__, "lib.")))
    """
    files = {".gitignore": "ignored.py", "lib/ignored.py": "", "lib/sub/__init__.py": ""}
    run = freeze({"t.py": script, "lib/sub/deep.py": "", **files, **LIBRARY}, rearrange)
    assert run(python, "t.py") == "lib.ignored lib.made lib.part lib.sub lib.sub.deep\n"


def test_code_that_is_loaded_by_its_path_is_frozen_and_other_files_are_live(freeze, python):
    script = """
        import importlib.util as u, pkgutil, runpy
        spec = u.spec_from_file_location("config", "configs/a.py")
        spec.loader.exec_module(module := u.module_from_spec(spec))
        print(module.LR, runpy.run_path("configs/a.py")["LR"], open("configs/a.py").read()[:5])
        print(pkgutil.get_data("lib", "words.txt").decode())
    """
    run = freeze({"t.py": script, "configs/a.py": "LR = 1", "lib/words.txt": "old", **LIBRARY})
    spoil()
    Path("lib/words.txt").write_text("new")
    assert run(python, "t.py") == "1 1 raise\nnew\n"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_run_the_frozen_code(freeze, python, method):
    script = f"""
        import multiprocessing
        def work(_):
            import lib.part
            return "main " + lib.part.VALUE
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(pool.map(work, [0]))
    """
    run = freeze({"train.py": script, **LIBRARY})
    spoil()
    assert run(python, "train.py") == "['main queued']\n"


def test_source_and_tracebacks_show_the_frozen_text_under_the_real_name(freeze, python, project):
    script = """
        import inspect, threading, model
        def here():
            return "in the script"
        print(inspect.getsource(model.fail), inspect.getsource(here), flush=True)
        (thread := threading.Thread(target=model.fail)).start()
        thread.join()
        model.fail()  # the last line
    """
    run = freeze({"train.py": script, "model.py": "def fail():\n    return 1 / 0  # as queued\n"})
    spoil()
    said = run(python, "train.py", code=1)
    assert said.count("1 / 0  # as queued") == 3 and 'return "in the script"' in said
    assert f'File "{project}/model.py", line 2' in said and "# the last line" in said
    assert "edited code" not in said and "snapshot" not in said


def test_no_bytecode_of_the_project_is_read_or_written(freeze, python):
    run = freeze({"model.py": "VALUE = 'queued'"})
    Path("model.py").write_text("VALUE = 'edited'")
    compiled = [python, "-m", "compileall", "-q", "--invalidation-mode", "unchecked-hash", "."]
    subprocess.run(compiled, check=True)
    show = python, "-c", "import model; print(model.VALUE)"
    assert run(*show) == "queued\n"
    assert subprocess.check_output(show, text=True) == "edited\n"
    shutil.rmtree("__pycache__")
    assert run(*show) == "queued\n" and not Path("__pycache__").exists()


def test_the_users_sitecustomize_loads_and_none_of_their_modules_is_hidden(freeze, python, project):
    files = {"site/sitecustomize.py": "print('theirs')", "tokenize.py": "WHOSE = 'own'"}
    files["train.py"] = (
        "import sitecustomize, tokenize; print(tokenize.WHOSE, sitecustomize.__file__)"
    )
    run = freeze(files, PYTHONPATH=str(project / "site"))
    spoil()
    assert run(python, "train.py") == f"theirs\nown {project}/site/sitecustomize.py\n"


@pytest.mark.parametrize("change", ["edited", "deleted"])
@pytest.mark.parametrize("layout", ["src", "."])  # a .pth file, and setuptools' import hook
def test_an_editable_install_imports_the_snapshot(freeze, project, tmp_path, layout, change):
    table = f"packages=['lib'], package_dir={{'{'' if layout == 'src' else 'lib'}': 'src'}}"
    place = "src/lib" if layout == "src" else "src"
    files = {f"{place}/__init__.py": "", f"{place}/part.py": "VALUE = 'queued'"}
    run = freeze({"setup.py": f"import setuptools; setuptools.setup(name='lib', {table})", **files})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    build = f"import setuptools.build_meta as b; b.build_editable({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True)
    (site,) = project.glob("venv/lib/python*/site-packages")
    shutil.unpack_archive(*tmp_path.glob("*.whl"), site, "zip")
    spoil() if change == "edited" else shutil.rmtree(place)
    os.chdir(tmp_path)
    show = "import lib.part; print(lib.part.VALUE)"
    assert run(project / "venv/bin/python", "-c", show) == "queued\n"


@pytest.mark.slow
def test_torchruns_ranks_compile_torchscript_from_the_frozen_source(freeze):
    model = "import torch\ndef double(x: torch.Tensor):\n    return x * 2\n"
    script = """
        import os, torch, model
        value = torch.jit.script(model.double)(torch.tensor(4)).item()
        open("rank" + os.environ["RANK"], "w").write(str(value))
    """
    run = freeze({"train.py": script, "model.py": model})
    spoil()
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone"
    run(*launcher, "--local-addr", "127.0.0.1", "--nproc-per-node", "2", "train.py")
    assert [Path(f"rank{rank}").read_text() for rank in (0, 1)] == ["8", "8"]
