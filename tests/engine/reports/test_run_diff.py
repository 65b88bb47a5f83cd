"""What differs between two real runs."""

import subprocess
import sys
import venv
from pathlib import Path

from tests.support.projects import commit, project, write_files  # noqa: F401

TOKEN = "hf_" + "a1B2" * 8


def ran(deck, *words, python=sys.executable, **options):
    return deck.wait(deck.run([python, "train.py", *words], **options))[0]


def edits(diff):
    """Each file's changed lines, or its note."""
    return {f.path: f.note or [line for line in f.lines if line[0] in "+-"] for f in diff.files}


def test_code_is_compared_as_it_ran_and_git_is_only_read(deck, project):  # noqa: F811
    commit({".gitignore": "__pycache__"})
    commit({"train.py": "import net\nlr = 1\n", "net.py": "width = 1\n", "notes.md": "a\n"})
    write_files({"net.py": "width = 2\n"})
    ran(deck, "--lr", "1")
    commit({"net.py": "width = 3\n", "notes.md": "b\n"})
    write_files({"train.py": f"import net, new\nlr = 1\ntoken = '{TOKEN}'\n", "new.py": "x = 1\n"})
    ran(deck, "--lr", "2", retries=1, snapshot=True)
    write_files({"train.py": "ran with by neither\n", "new.py": "", "net.py": ""})
    before = subprocess.check_output("find .git -type f -printf '%p %T@\n'", shell=True)
    diff = deck.diff(1, 2)
    assert edits(diff) == {
        "net.py": ["-width = 2", "+width = 3"],
        "new.py": ["+x = 1"],
        "train.py": ["-import net", "+import net, new", "+token = '***'"],
        "notes.md": ["-a", "+b"],
    }
    assert diff.params == (("lr", 1, 2),) and ("retries", None, "1") in diff.options
    assert [each.name for each in diff.environment] == ["commit"] and diff.gaps == ()
    assert subprocess.check_output("find .git -type f -printf '%p %T@\n'", shell=True) == before
    assert deck.diff(2, 2)[2:] == ((),) * 6


def test_without_git_what_is_lost_is_named_and_packages_are_compared(deck):
    for version in "12":
        venv.create(f"env{version}", symlinks=True)
        (site,) = Path(f"env{version}").glob("lib/*/site-packages")
        for name in (f"torch-{version}.0", "numpy-2.0", f"only{version}-1"):
            (site / f"{name}.dist-info").mkdir()
        Path("train.py").write_text(f"x = {version}\n")
        ran(deck, python=f"env{version}/bin/python")
    diff = deck.diff(1, 2)
    assert "It differs, but the version of #1 was not kept" in edits(diff)["train.py"]
    assert set(diff.packages) == {
        ("torch", "1.0", "2.0"),
        ("only1", "1", None),
        ("only2", None, "1"),
    }
    waiting = deck.diff(1, deck.run(["true"], hold=True))
    assert not waiting.files and not waiting.packages and len(waiting.gaps) == 2
