"""The last release is upgraded in place, under a deck that has work on its way."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.decks import UNTIL_GO, wait_until
from tests.support.projects import commit, write_files

ROOT = Path(__file__).parents[1]
RELEASE = "39de963"  # 0.1.0


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("engine.runtime.daemon", "main"),  # running supervisors start it
        ("engine.runtime.trial_chooser", "main"),  # a running daemon starts it
        ("engine.probes.nvml", "main"),  # so do those in allocations
        ("engine.targets.slurm.on_node", "main"),  # supervisors start it on their other nodes
        ("engine.targets.slurm.batch", "main"),  # queued batch scripts name it
        ("engine.targets.slurm.packing.leader", "main"),  # and those of packs name this
        ("engine.experiments.swift.__main__", "run"),  # stored commands name it
        ("engine.shell.helper", "main"),  # running shell scripts start it
        ("console.multirun.point", "Point"),  # the stored commands of a Hydra multirun name it
        ("backends.protocol.documents", "parse"),  # a running backend loads it at its very end
    ],
)
def test_what_the_processes_and_jobs_of_a_release_name_stays_in_place(module, name):
    assert callable(getattr(importlib.import_module(f"gpudeck.{module}"), name))


class Installation:
    """A venv of its own for gpudeck, which finds the dependencies in that of the tests."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin/python"
        (site,) = folder.glob("lib/*/site-packages")
        (site / "tests.pth").write_text(str(Path(pytest.__file__).parents[1]))

    def install(self, source):
        pip = [self.python, "-m", "pip", "install", "--quiet", "--no-deps", source]
        subprocess.run(pip, check=True)

    def __call__(self, *arguments):
        command = [self.folder / "bin/gpudeck", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def jobs(self):
        listed = json.loads(self("ls", "--json"))  # with the plain Slurm jobs of other tests
        return {job["name"]: job for job in listed if job.get("managed", True)}


def released_source(folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip("this clone lacks the release's commit")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def present_source(folder):
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "tests")
    return shutil.copytree(ROOT, folder, ignore=unwanted)


@pytest.mark.slow
def test_running_waiting_and_slurm_jobs_outlive_an_upgrade(slurm, project, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("upgrade")
    gpudeck = Installation(scratch / "venv")
    gpudeck.install(released_source(scratch / "old"))
    assert gpudeck("--version") == "gpudeck 0.1.0\n"

    commit({"main.py": "import sys; print('queued', sys.argv[1])"})
    here, there = ("run", "--gpus", "0", "--target", "local"), ("run", "--gpus", "0")
    work = f"echo step 1 loss 2.5; {UNTIL_GO}; echo step 2 loss 1.5"
    point = sys.executable, "main.py", "${n}"
    gpudeck(*here, "--name", "running", "--shell", work)
    gpudeck(*here, "--name", "sweep", "--after", "running", "--sweep", "n=1,2", "--", *point)
    gpudeck(*there, "--name", "allocated", "--shell", work)
    gpudeck(*there, "--name", "pending", "--after", "allocated", "--", "echo", "at last")

    def under_way():
        jobs = gpudeck.jobs()
        stepped = jobs["running"]["metrics"] and jobs["allocated"]["metrics"]
        return stepped and jobs["pending"]["remote_id"] and jobs

    before = wait_until(under_way, interval=0.5)
    assert slurm.field(before["pending"]["remote_id"], "State") == "PENDING"
    old_daemon = json.loads(gpudeck("daemon", "status", "--json"))["pid"]

    gpudeck.install(present_source(scratch / "new"))
    assert gpudeck("--version") != "gpudeck 0.1.0\n"
    write_files({"main.py": "print('edited')"})
    assert gpudeck.jobs()["running"]["pid"] == before["running"]["pid"]
    assert json.loads(gpudeck("daemon", "status", "--json"))["pid"] not in (old_daemon, None)
    (project / "go").touch()
    gpudeck("wait")

    after = gpudeck.jobs()
    assert {name: (job["state"], job["attempt"]) for name, job in after.items()} == dict.fromkeys(
        ("running", "sweep-n1", "sweep-n2", "allocated", "pending"), ("done", 1)
    )
    assert after["running"]["metrics"] == after["allocated"]["metrics"] == {"loss": 1.5}
    assert after["pending"]["remote_id"] == before["pending"]["remote_id"]
    for name, printed in (("sweep-n1", "queued 1"), ("sweep-n2", "queued 2"), ("pending", "last")):
        assert printed in gpudeck("logs", name)
    assert not os.path.exists(project / ".git/gpudeck")
