"""The examples in the README and docs/ are run as written, on tiny models and a stand-in Hub."""

import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from gpudeck.backends.protocol.documents import load
from gpudeck.engine.settings.config_file import read_settings
from tests.support import hub_server
from tests.support.decks import gpudeck, gpudeck_json, write_settings
from tests.support.exports import QUANT_PYTHON, TOOLS, llama_cpp  # noqa: F401
from tests.support.hub_server import hub  # noqa: F401
from tests.support.manual import HUB_MODELS, OTHER_PAGES, PAGES, ROOT, blocks_of, save_project
from tests.support.tiny import QUIET

# They install things or need another machine. scripts/check-wheel and other tests cover them.
OTHER_PROGRAMS = ("pip", "uv", "pipx", "conda", "scripts/", "ssh", "hf", "ollama")
# These need the real Hub or take minutes, so they get --dry-run. Other tests run their like.
ONLY_CHECKED = ("examples/pipeline.yaml", "--tasks", "--task asr", "--quant-method")
# A file is known by a key that only its kind has. Any other is the settings.
FILES = {
    "jobs": "tldr.yaml",
    "merge_method": "config.yaml",
    "lambdas": "lambdas.json",
    "base_model": "models.yaml",
    "hydra": "conf/config.yaml",
    "cmd": "experiments/tuner.json",
}


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def project(page, deck, gpus, hub, llama_cpp, tmp_path, monkeypatch):  # noqa: F811
    if not QUANT_PYTHON.exists() or not (TOOLS / "lm-eval").exists():
        pytest.skip("run scripts/tools/quant and scripts/tools/lm-eval")
    gpus("2x24GiB")
    save_project(tmp_path, page)
    files = {path.name: path.read_bytes() for path in (tmp_path / "base").iterdir()}
    hub.repos.update(dict.fromkeys([*HUB_MODELS, "openai/whisper-tiny"], files))
    monkeypatch.setattr(hub_server, "TEAM", "my-lab")
    harness = {"backends": str(TOOLS / "lm-eval")} if page.name == "eval.md" else {}
    write_settings(venvs={"quant": str(TOOLS / "quant"), **harness})
    swift = tmp_path / "bin/swift"
    swift.parent.mkdir()
    swift.write_text(
        f"#!{sys.executable}\n{(ROOT / 'tests/support/swift_stand_in.py').read_text()}"
    )
    swift.chmod(0o755)
    path = f"{swift.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    for name, value in {**QUIET, "PATH": path, "SWIFT_CALLS": os.devnull}.items():
        monkeypatch.setenv(name, value)


def save(text):
    if text.startswith("sweep:"):
        for line in text.splitlines():
            Path("sweep.yaml").write_text(f"jobs:\n  sft:\n    run: echo ${{lr}}\n    {line}\n")
            gpudeck("submit", "sweep.yaml", "--dry-run")
        return
    Path("block.yaml").write_text(text)
    keys = load("block.yaml")
    if name := next((name for key, name in FILES.items() if key in keys), None):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.move("block.yaml", name)
    else:
        read_settings("block.yaml")


def execute(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, (command, done.stdout, done.stderr)
    if gpudeck("wait", code=None, timeout=500).returncode:
        jobs = [(job["name"], job["state"], job["diagnosis"]) for job in gpudeck_json("ls")]
        pytest.fail(f"{command} left {jobs}")


@pytest.mark.slow
@each_page([page for page in PAGES if blocks_of(page)])
def test_the_examples_work(project, page):
    blocks = blocks_of(page)
    assert {block.language for block in blocks} <= {"yaml", "json", "sh", "python"}
    for block in blocks:
        if block.language in ("yaml", "json"):
            save(block.text)
    for block in blocks:
        if block.language == "python":
            execute(sys.executable, "-c", block.text)
        for line in block.commands if block.language == "sh" else ():
            if not line.startswith(OTHER_PROGRAMS):
                checked = any(words in line for words in ONLY_CHECKED)
                execute("bash", "-c", line + " --dry-run" * checked)


@pytest.mark.parametrize("name", ["switching.md", "troubleshooting.md"])
def test_the_commands_in_a_table_exist_with_their_flags(name):
    flags = defaultdict(set)
    for command, rest in re.findall(r"`gpudeck (\w+)([^`]*)`", (ROOT / "docs" / name).read_text()):
        flags[command].update(re.findall(r"--[a-z-]+", rest.partition(" -- ")[0]))
    assert flags
    for command, used in flags.items():
        assert used <= set(re.findall(r"--[a-z-]+", gpudeck(command, "--help").stdout)), command


@each_page([*PAGES, *OTHER_PAGES])
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
