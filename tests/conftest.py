import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.decks", "tests.support.projects", "tests.support.slurm"]


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--cuda", action="store_true", help="run only the tests that need a real GPU")


def pytest_configure(config):
    """Other tests expect the CPU's numbers, and a process cannot hide a GPU that it has seen."""
    # Tokenised data is kept between runs, and no test may find an earlier run's.
    os.environ["HF_DATASETS_CACHE"] = cache = tempfile.mkdtemp(prefix="gpudeck-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    if not config.getoption("--cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_modifyitems(config, items):
    if config.getoption("--cuda"):
        items[:] = [item for item in items if item.get_closest_marker("cuda")]
        return
    for item in items:
        if item.get_closest_marker("cuda"):
            item.add_marker(pytest.mark.skip(reason="needs a real GPU; run with --cuda"))
        elif item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="slow; run with --slow"))


@pytest.fixture(autouse=True)
def own_environment(request, tmp_path_factory, monkeypatch):
    """No test sees the user's deck, settings or allocation."""
    for name in list(os.environ):
        if name.startswith(("GPUDECK_", "SLURM_", "SBATCH_")) or name == "NO_COLOR":
            monkeypatch.delenv(name)
    computes = request.path.is_relative_to(Path(__file__).with_name("backends"))
    if not (computes or request.config.getoption("--cuda")):  # it would hide simulated GPUs too
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    folder = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("GPUDECK_HOME", str(folder / "state"))
    monkeypatch.setenv("GPUDECK_CONFIG", str(folder / "config.yaml"))


@pytest.fixture(scope="session")
def samples():
    """Public logs and configs, kept outside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the public samples are absent")
    return folder


@pytest.fixture(
    params=[
        Path(sys.executable),
        *sorted(Path(__file__).parents[1].glob(".tools/python-*/bin/python")),
    ],
    ids=lambda path: path.parts[-3],
)
def python(request):
    """Each Python that a job may run in: our own, and those that scripts/tools/python installs."""
    return str(request.param)
