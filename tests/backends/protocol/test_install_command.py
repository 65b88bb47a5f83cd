"""The install command fits the tool that installed gpudeck, and where it came from."""

import json
import shlex
import subprocess
import venv

import pytest

from gpudeck.backends.protocol.paths import PACKAGE

METADATA = """Name: gpudeck
Version: 1
Requires-Dist: numpy>=1.26
Requires-Dist: absent>=2.10; extra == "ml"
Requires-Dist: torch; extra == "ml"
"""
GIT = {"url": "https://example.com/deck", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
RECEIPT = '[tool]\nrequirements = [{}]\nconstraints = [{{ name = "torch" }}]\n'


class Environment:
    """A real venv, in which the installers' records are written by the test."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, str(folder / "bin/python")
        self.site = next(folder.glob("lib/*/site-packages"))
        (self.site / "pip.py").touch()

    def record(self, name, metadata, origin=None):
        (info := self.site / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(metadata)
        (info / "direct_url.json").write_text(json.dumps(origin))

    def install(self, origin=None):
        (self.site / "gpudeck").symlink_to(PACKAGE)
        self.record("gpudeck", METADATA, origin)

    def launch(self, *arguments, python=None):
        command = [python or self.python, self.site / "gpudeck/backends/launch.py", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env={}).stderr

    def advice(self, python=None, **modules):
        message = self.launch("--require", "train", json.dumps(modules), python=python)
        return shlex.split(message.splitlines()[1])


@pytest.fixture
def tool(tmp_path):
    return Environment(tmp_path / "my tool")


def test_pip_is_given_the_wheel_with_its_extra_or_else_the_packages(tool, tmp_path):
    (wheel := tmp_path / "a b.whl").touch()
    tool.install({"url": wheel.as_uri()})
    pip = [tool.python, "-m", "pip", "install"]
    assert tool.advice(absent="ml", wandb="") == [*pip, f"{wheel}[ml]", "wandb"]
    wheel.unlink()
    assert tool.advice(absent="ml", numpy="") == [*pip, "absent>=2.10", "numpy>=1.26"]


def test_pip_stays_at_the_installed_commit(tool):
    tool.install(GIT)
    assert tool.advice(absent="ml")[-1] == "gpudeck[ml] @ git+https://example.com/deck@abc"


def test_a_local_git_url_gets_the_host_that_older_pips_demand(tool):
    tool.install({**GIT, "url": "file:///src/deck"})
    assert tool.advice(absent="ml")[-1] == "gpudeck[ml] @ git+file://localhost/src/deck@abc"


def test_pipx_is_told_of_all_that_the_extra_still_lacks(tool):
    tool.install(GIT)
    (tool.folder / "pipx_metadata.json").touch()
    assert tool.advice(absent="ml") == ["pipx", "inject", "my tool", "absent>=2.10", "torch"]
    tool.record("torch", "Name: torch\nVersion: 2\n")
    assert tool.advice(absent="ml") == ["pipx", "inject", "my tool", "absent>=2.10"]


def test_uv_tool_loses_neither_an_earlier_extra_nor_an_added_package(tool):
    tool.install(GIT)
    receipt, ours = tool.folder / "uv-receipt.toml", '{ name = "gpudeck", extras = ["eval"] }'
    receipt.write_text(RECEIPT.format(ours))
    source = "gpudeck[eval,ml] @ git+https://example.com/deck"
    assert tool.advice(absent="ml", wandb="") == ["uv", "tool", "install", source, "--with=wandb"]
    receipt.write_text(RECEIPT.format(ours + ', { name = "wandb" }'))
    assert "tool" not in tool.advice(absent="ml")


def test_another_environment_gets_the_packages_and_no_second_gpudeck(tool, tmp_path):
    tool.install(GIT)
    other = Environment(tmp_path / "other")
    (other.site / "pip.py").unlink()
    pip = [other.python, "-m", "ensurepip", "&&", other.python, "-m", "pip", "install"]
    assert tool.advice(other.python, absent="ml") == [*pip, "absent>=2.10"]


@pytest.mark.parametrize(("version", "old"), [("2.9.1", True), ("2.10.0+cpu", False)])
def test_an_old_package_is_named(tool, version, old):
    tool.install()
    tool.record("absent", f"Name: absent\nVersion: {version}\n")
    code = "import gpudeck.backends.protocol.requirements as r; print(r.outdated({'absent': 'ml'}))"
    said = subprocess.check_output([tool.python, "-c", code], text=True, env={})
    assert (f"absent {version}" in said and "'absent>=2.10'" in said) is old
