"""A sweep's job does to its folder exactly what the same program does when run by hand."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.decks import gpudeck
from tests.support.projects import commit, finish, write_files

PROGRAM = """
    import json, os, shutil, sys
    def write(path, other): open(path, "w").write(other)
    def append(path, other): open(path, "a").write(other + "\\n")
    def read(path, other): return open(path).read()
    def save(path, other): write(path + ".tmp", other); os.replace(path + ".tmp", path)
    def locate(path, other): return os.path.relpath(os.path.realpath(path), sys.argv[2])
    def remove(path, other): os.remove(path)
    def clear(path, other): shutil.rmtree(path)
    def folder(path, other): os.makedirs(path)
    def hide(path, other): os.chmod(path, 0o700)
    def look(path, other): return sorted(os.listdir(path)), os.path.islink(path)
    def link(path, other): os.link(path, other, follow_symlinks=False)
    rename, symlink, copy, copytree = os.rename, os.symlink, shutil.copy, shutil.copytree
    seen = []
    for name, path, other in json.loads(sys.argv[1]):
        try:
            seen.append(globals()[name](path, other))
        except OSError as error:
            seen.append(type(error).__name__)
    json.dump(seen, open("seen.json", "w"))
"""
OPERATIONS = "write append read save locate remove clear folder hide look link rename symlink copy"
TRACKED = {"config.yaml": "lr: 1", "model.py": "A = 1", "lib/part.py": "B = 2", "ops.py": PROGRAM}
OTHERS = {"data/rows": "rows", "data/cache/old": "stale", "notes.txt": "new", "../beside": "up"}
PATHS = [*TRACKED, *OTHERS, "lib", "data", "data/cache", "out", "out/best.pt", "../runs"]


def contents(top):
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *files)):
            held = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            found[str(path.relative_to(top))] = held, path.lstat().st_mode
    return found


@pytest.mark.parametrize("seed", range(8))
def test_random_file_operations_leave_the_same_folder(deck, project, tmp_path_factory, seed):
    rng = random.Random(seed)
    steps = [[rng.choice(OPERATIONS.split()), *rng.sample(PATHS, 2)] for _ in range(60)]
    commit(TRACKED)
    write_files(OTHERS)
    command = [sys.executable, "ops.py", json.dumps(steps)]
    gpudeck("run", "--hold", "--sweep", "n=1", "--", *command, project, "${n}")
    write_files({"model.py": "an afternoon of work", "config.yaml": "lr: 2"})
    twin = shutil.copytree(project.parent, tmp_path_factory.mktemp("plain") / "top", symlinks=True)
    before = contents(twin)

    subprocess.run([*command, twin / "project"], cwd=twin / "project", check=True)
    noted = finish(deck)[0].provenance["snapshot"]
    assert "model.py" in (noted["edited_but_frozen"] or noted["changed_since_submit"])
    assert contents(project.parent) == contents(twin) != before
