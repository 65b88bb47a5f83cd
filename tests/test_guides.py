"""The guides' commands print what the guides show.

`REFRESH_GUIDES=1 pytest --slow tests/test_guides.py` writes today's output into the pages.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import hub_server
from tests.support.decks import write_settings
from tests.support.guides import agree, follow
from tests.support.hub_server import hub  # noqa: F401
from tests.support.manual import ROOT
from tests.support.slurm import sandbox
from tests.support.tiny import QUIET


@pytest.fixture
def check(own_environment, tmp_path, monkeypatch, request):
    """`check(name)` follows that guide in a copy of examples/tutorial."""
    monkeypatch.setenv("GPUDECK_HOST", "box")
    request.getfixturevalue("deck")
    examples = tmp_path / "gpudeck/examples"
    shutil.copytree(ROOT / "examples", examples, ignore=shutil.ignore_patterns("runs", "*.out"))
    monkeypatch.chdir(examples / "tutorial")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for name, value in {**QUIET, "PATH": path}.items():
        monkeypatch.setenv(name, value)

    def check(name, names=()):
        page = ROOT / "docs/guides" / name
        places = {
            os.environ["GPUDECK_HOME"]: "/home/me/.local/state/gpudeck",
            str(tmp_path): "/home/me",
        }
        actual = follow(page.read_text(), {**places, **dict(names)})
        if os.environ.get("REFRESH_GUIDES"):
            page.write_text(actual)
        assert page.read_text() == actual

    return check


@pytest.mark.slow
def test_the_first_ten_minutes(check, nvml):
    card = 'gpu name="NVIDIA RTX A6000" mem_total=49140'
    nvml(f"{card} mem_used=0 util=0", f"{card} mem_used=0 util=0")
    check("gpu-box.md")


@pytest.mark.slow
def test_on_a_slurm_cluster(check, monkeypatch):
    if not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("Slurm is not installed (Debian: slurm-wlm, munge)")
    with sandbox() as cluster:  # its own, so that Slurm's ids start at 1
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        write_settings(targets={"slurm": {"type": "slurm", "poll": 1}})
        check("slurm.md")


@pytest.mark.slow
def test_from_a_sweep_to_a_shipped_model(check, hub, tmp_path, monkeypatch):  # noqa: F811
    from gpudeck.backends.demo.model import new_model, new_tokenizer

    tokenizer = new_tokenizer((ROOT / "examples/data/shell/train.jsonl").read_text().splitlines())
    new_model(tokenizer, width=64, layers=1).save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    files = {path.name: path.read_bytes() for path in (tmp_path / "base").iterdir()}
    hub.repos["HuggingFaceTB/SmolLM2-135M-Instruct"] = files
    monkeypatch.setattr(hub_server, "TEAM", "my-lab")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    check("sweep-to-model.md", {os.environ["HF_ENDPOINT"]: "https://huggingface.co"})


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("1  sft  done  1m02s  0.8001\n", True),
        ("1 sft failed 2s 0.8\n", False),
        ("2 sft done 2s 0.8\n", False),
        ("1 sft done 2s 0.81\n", False),
        ("1 sft done 2s\n", False),
        ("1 sft done 2s 0.8\nwarning\n", False),
        ("", False),
    ],
)
def test_only_times_and_rounding_may_differ(printed, same):
    assert agree("1 sft done 2s 0.8\n", printed) is same
