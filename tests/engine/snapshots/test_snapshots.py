import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.backends.protocol.paths import LAUNCHER
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.probes.git import named_files
from gpudeck.engine.probes.git import state as git_state
from gpudeck.engine.store.store import Store
from tests.support.decks import (
    UNTIL_GO,
    gpudeck,
    gpudeck_json,
    log_of,
    logged,
    started,
    wait_until,
    write_settings,
)
from tests.support.experiments import run, write
from tests.support.projects import commit, finish, git, printed, write_files

PYTHON = sys.executable


def sweep(*command, points="1,2,3"):
    return gpudeck("run", "--hold", "--gpus", "0", "--sweep", f"n={points}", *command)


def test_edits_after_queuing_change_no_code_but_other_files_are_live(deck, project):
    write_files({"new.py": "print('queued', open('data/rows').read())", "data/rows": "old"})
    deck.run(f"{PYTHON} {project}/main.py; {PYTHON} new.py; pwd", snapshot=True, hold=True)
    write_files(dict.fromkeys(("main.py", "new.py", "data/rows"), "edited"))
    (job,) = finish(deck)
    assert printed(deck, job) == ["queued", "queued edited", str(project)]
    assert "Edited since submit: main.py, new.py." in log_of(deck, job)
    assert job.provenance["git"] == {
        "remote": "https://example.invalid/repo.git",
        "commit": git("rev-parse", "HEAD"),
        "dirty": True,
        "diff": None,
        "untracked": ["new.py"],
    }


JOB_SCRIPT = f"""
    #!/usr/bin/env bash
    set -eu
    cd "$(dirname "${{BASH_SOURCE[0]}}")/.."
    [[ ${{BASH_SOURCE[0]}} == "$0" ]] && echo "$(basename "$0") $# $1"
    export PYTHONPATH=src
    {PYTHON} main.py
"""


@pytest.mark.parametrize("change", ["edited", "deleted"])
@pytest.mark.parametrize(
    "command",
    [
        ["bash", "scripts/job.sh", "a b"],
        ["env", "A=1", "scripts/job.sh", "a b"],
        "bash -e scripts/job.sh 'a b' 2>&1 | cat",
        "cd scripts && A=1 ./job.sh 'a b'",
        ["sh", "-c", "exec ./scripts/job.sh 'a b'"],
    ],
)
def test_the_script_that_is_the_command_is_frozen_and_knows_its_place(
    deck, project, command, change
):
    commit({"scripts/job.sh": JOB_SCRIPT, "scripts/other": ""})
    deck.run(command, snapshot=True, hold=True)
    write_files({"scripts/job.sh": "echo edited", "main.py": "print('edited')"})
    if change == "deleted":
        os.unlink("scripts/job.sh")
    (job,) = finish(deck)
    assert printed(deck, job) == ["job.sh 1 a b", "queued"]
    assert job.provenance["snapshot"]["edited_but_frozen"] == ["main.py", "scripts/job.sh"]


@pytest.mark.parametrize("change", ["edited", "deleted"])
def test_a_python_script_that_starts_by_its_first_line_is_frozen(deck, project, change):
    write_files({"data/tool": f"#!{PYTHON}\nprint('queued')"})  # even one that git ignores
    deck.run(["./data/tool"], snapshot=True, hold=True)
    write_files({"data/tool": f"#!{PYTHON}\nprint('edited')"})
    if change == "deleted":
        os.unlink("data/tool")
    assert printed(deck, finish(deck)[0]) == ["queued"]


@pytest.mark.parametrize(
    "command",
    [
        [PYTHON, "-I", "main.py"],
        f"env -i {PYTHON} main.py",
        [
            PYTHON,
            "-c",
            "import subprocess, sys; subprocess.run([sys.executable, 'main.py'], env={})",
        ],
    ],
)
def test_a_python_that_cannot_load_the_hook_is_said_to_run_the_live_code(deck, project, command):
    deck.run(command, snapshot=True, hold=True)
    wait = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"
    write_files({"main.py": f"print('edited')\n{wait}"})
    deck.release(1)
    logged(deck, 1, "so its code is live")
    Path("go").touch()
    (job,) = deck.wait()
    assert printed(deck, job) == ["edited"] and "ran the live code" in job.reason
    assert job.provenance["snapshot"]["changed_since_submit"] == ["main.py"]


def test_a_point_that_ran_with_another_config_than_its_siblings_is_marked(deck, project):
    commit({"config.yaml": "lr: 1", "README.md": "", "results.csv": "n\n"})
    sweep("--shell", "cat config.yaml; echo ${n} >>results.csv", points="1,2,3,4")
    for job, edits in enumerate([{}, {"README.md": "notes"}, {"config.yaml": "lr: 2"}], 1):
        write_files(edits)
        deck.wait(deck.release(job))
    write_files({"config.yaml": "lr: 1"})
    jobs, mark = finish(deck), "ran with another config.yaml than #1"
    assert [job.reason for job in jobs] == [None, None, mark, None]
    assert "read as it is now: README.md, config.yaml, results.csv." in log_of(deck, 3)
    assert jobs[0].provenance["snapshot"]["changed_while_running"] == ["results.csv"]
    assert "config.yaml" in gpudeck("show", 3).stdout.partition("Changed since")[2]
    for command in (["ls"], ["report"], ["report", "--format", "csv"], ["report", "--json"]):
        assert gpudeck(*command).stdout.count(mark) == 1


# By a pattern, the config is no known source of the job, whose edit would run every point again.
STUDY = 'jobs: {{fit: {{run: "cat c.y*l; test ! -e fail-${{n}}", sweep: {{n: {}}}}}}}'
OTHER_CONFIG = "ran with another c.yaml than #{}"


def marks(deck):
    deck.wait()
    return {row.id: row.note for row in deck.report() if row.note}


@pytest.mark.parametrize("collected", [False, True])
def test_a_point_that_is_added_after_a_config_was_edited_is_marked(deck, project, collected):
    commit({"c.yaml": "lr: 1", "study.yaml": STUDY.format([1, 2])})
    run(deck, "study.yaml")
    commit({"study.yaml": STUDY.format([1, 2, 3]), "main.py": "edited", "new.yaml": ""})
    run(deck, "study.yaml")
    assert marks(deck) == {}
    if collected:
        gpudeck("gc", "--older-than", "0")
    commit({"c.yaml": "lr: 2", "study.yaml": STUDY.format([1, 2, 3, 4])})
    run(deck, "study.yaml")
    assert marks(deck) == {
        4: OTHER_CONFIG.format(min(deck.jobs(), key=lambda job: job.ended_at).id)
    }
    assert gpudeck("ls").stdout.count("ran with another c.yaml") == 1


@pytest.mark.parametrize("again", [["submit", "study.yaml"], ["retry", "--fresh", "2"]])
def test_a_failed_point_that_runs_again_with_another_config_is_marked(deck, project, again):
    commit({"c.yaml": "lr: 1", "study.yaml": STUDY.format([1, 2]), "fail-2": ""})
    gpudeck("submit", "study.yaml")
    deck.wait()
    os.rename("fail-2", "../fail-2")
    write_files({"c.yaml": "lr: 2"})
    gpudeck(*again)
    assert marks(deck) == {deck.jobs("fit-n2")[-1].id: OTHER_CONFIG.format(1)}


def test_marks_follow_the_results_that_stand_as_points_run_again(deck, project):
    commit({"c.yaml": "lr: 1"})
    sweep("--lock", "one", "--shell", "cat c.y*l # ${n}")
    finish(deck)
    write_files({"c.yaml": "lr: 2"})
    expected = [{1: 2}, {1: 3, 2: 3}, {}]
    for job, firsts in enumerate(expected, 1):
        deck.retry(job, fresh=True)
        assert marks(deck) == {n: OTHER_CONFIG.format(firsts[n]) for n in firsts}


def test_a_whole_sweep_that_runs_again_or_anew_with_another_config_is_not_marked(deck, project):
    commit({"c.yaml": "lr: 1", "study.yaml": STUDY.format([1, 2])})
    for config in ("lr: 1", "lr: 2"):
        write_files({"c.yaml": config})
        gpudeck("submit", "--force", "study.yaml")
        sweep("--", "echo", "${n}", points="1,2")
        assert {job.reason for job in finish(deck)} == {None}


def test_a_point_is_compared_with_one_that_the_first_release_ran(deck, project):
    commit({"c.yaml": "lr: 1"})
    sweep("--shell", "cat c.y*l # ${n}")
    deck.wait(deck.release(1))
    (snapshot,) = Path(deck.folder.snapshots).iterdir()
    attempt = JobFolder(deck.folder, 1).attempt(1)
    for path in (snapshot / "watched.jsonl", attempt.file("watched.jsonl"), attempt.file("inputs")):
        os.unlink(path)
    shutil.rmtree(attempt.scratch)
    shutil.copy2("c.yaml", snapshot / "files")
    deck.wait(deck.release(2))
    write_files({"c.yaml": "lr: 2"})
    finish(deck)
    assert marks(deck) == {3: OTHER_CONFIG.format(1)}


def test_points_that_all_read_what_an_earlier_job_wrote_are_not_marked(deck, project):
    commit({"train.csv": "dirty"})
    write("""
        jobs:
          clean: {run: echo cleaned >train.csv}
          fit: {run: "cat train.csv # ${n}", sweep: {n: [1, 2]}, after: clean}
    """)
    run(deck, "study.yaml")
    for job in deck.jobs("fit"):
        assert (printed(deck, job), job.reason) == (["cleaned"], None)
        assert job.provenance["snapshot"]["changed_since_submit"] == ["train.csv"]


def test_changes_are_found_past_the_files_that_are_looked_at_before_the_start(deck, project):
    commit({"zebra.csv": "a" * 100, **{f"images/{n}": "" for n in range(5100)}})
    deck.run(["true"], snapshot=True, hold=True)
    write_files({"zebra.csv": "b" * 100})
    assert finish(deck)[0].provenance["snapshot"]["changed_since_submit"] == ["zebra.csv"]


@pytest.mark.parametrize(
    "edit",
    [
        "sed -i s/queued/${n}/ main.py",
        "echo 'print(${n})' > main.py",
        "git checkout -q v${n}",
        "git -C . checkout -q v${n}",
    ],
)
def test_a_sweep_that_changes_the_code_itself_runs_what_it_wrote(deck, project, edit):
    git("checkout", "-qb", "v7")
    commit({"main.py": "print(7)"})
    git("checkout", "-q", "-")
    assert "live" in sweep("--shell", f"{edit} && {PYTHON} main.py", points="7").stderr
    assert printed(deck, finish(deck)[0]) == ["7"]


def test_a_job_that_a_frozen_job_queues_does_not_inherit_its_code(deck, project):
    line = f"{UNTIL_GO}; {PYTHON} -m gpudeck run -- {PYTHON} main.py"
    job = deck.run(line, snapshot=True)
    write_files({"main.py": "import os; print('edited', os.environ.get('PYTHONPATH'))", "go": ""})
    deck.wait(job)
    assert printed(deck, deck.wait(2)[0]) == [f"edited {os.environ.get('PYTHONPATH')}"]


def test_a_sweep_shares_one_snapshot_which_goes_with_its_last_job(deck, project):
    sweep("--", PYTHON, "main.py", "${n}")
    Path("main.py").write_text("print('edited')")
    assert [printed(deck, job) for job in finish(deck)] == [["queued"]] * 3
    deck.wait(deck.retry(1, fresh=True))
    assert log_of(deck, 1) == "edited\n"
    snapshots = Path(deck.folder.snapshots)
    assert len(list(snapshots.iterdir())) == 2
    deck.remove(1, 2)
    assert len(list(snapshots.iterdir())) == 1
    assert "1 log and 1 snapshot" in gpudeck("gc", "--older-than", "0").stdout
    assert list(snapshots.iterdir()) == []


def test_only_code_is_copied_and_too_much_of_it_is_refused(deck, project):
    commit({"weights.bin": "0" * 2000})
    write_settings(snapshot_limit="1k")
    deck.run(["true"], snapshot=True, hold=True)
    assert [path.name for path in Path(deck.folder.snapshots).glob("*/files/*")] == ["main.py"]
    commit({"generated.py": "#" * 2000})
    with pytest.raises(UserError, match="raise snapshot_limit"):
        deck.run(["true"], snapshot=True)
    assert "live code" in sweep("--", "echo", "${n}").stderr


def test_a_snapshot_outside_git_is_refused(deck):
    with pytest.raises(UserError, match="needs a git work tree"):
        deck.run(["true"], snapshot=True)


def test_a_snapshot_of_the_first_release_still_gives_its_code(deck, project):
    commit({"config.yaml": "lr: 1"})
    deck.run(f"{PYTHON} main.py; cat config.yaml", snapshot=True, hold=True)
    (snapshot,) = Path(deck.folder.snapshots).iterdir()
    (snapshot / "watched.jsonl").unlink()  # it had a copy of every small file instead
    shutil.copy2("config.yaml", snapshot / "files")
    write_files({"main.py": "print('edited')", "config.yaml": "lr: 2\n"})
    (job,) = finish(deck)
    assert printed(deck, job) == ["queued", "lr: 2"]
    assert job.provenance["snapshot"]["changed_since_submit"] == ["config.yaml"]


@pytest.mark.parametrize("inside", ["git", "deck"])
def test_what_the_first_release_left_in_a_tree_is_kept_and_named(deck, project, inside):
    deck.wait(deck.run(["false"], snapshot=True))
    attempt = JobFolder(deck.folder, 1).attempt(1)
    token = Store(deck.folder).read(lambda store: store.record(1)).attempt.token
    shutil.rmtree(attempt.scratch)
    tree = f"{project}/.git/gpudeck/{token}" if inside == "git" else attempt.file("tree")
    write_files({f"{tree}/ckpt.pt": "weights"})
    assert tree in gpudeck("show", 1).stdout
    deck.wait(deck.retry(1))
    assert tree in log_of(deck, 1)
    kept = gpudeck("rm", 1).stderr.partition("left files in ")[2].partition(". They")[0]
    gpudeck("gc", "--older-than", "0")
    assert Path(kept, "ckpt.pt").read_text() == "weights"


@pytest.mark.parametrize("snapshot", [True, False])
def test_secrets_in_uncommitted_code_are_in_no_diff(deck, project, snapshot):
    secrets = ["hf_" + "aB3" * 11, "correct-horse", "0123456789abcdef" * 2, "battery-staple"]
    lines = ['login("{}")', 'DB_PASSWORD = "{}"', 'wandb.login(key="{}")', "api_key: {}"]
    kept = 'eos_token = "<|endoftext|>"\napi_key = os.environ["KEY"]\n'
    write_files({"main.py": "\n".join(map(str.format, lines, secrets)) + f"\n{kept}"})
    deck.wait(deck.run(["true"], snapshot=snapshot))
    shown = json.dumps([gpudeck_json("show", 1), gpudeck_json("ls")])
    assert [secret for secret in secrets if secret in shown] == []
    assert all(line in deck.job(1).provenance["git"]["diff"] for line in kept.splitlines())


@pytest.mark.parametrize("script", ["new.py", "data/ignored.py", "../outside.py", "main.py"])
def test_a_commit_is_clean_only_if_git_tracks_the_script(deck, project, script):
    write_files({script: "print('queued')", "notes.txt": ""})
    (job,) = deck.wait(deck.run([PYTHON, script]))
    expected = (False, None) if script == "main.py" else (True, [script])
    assert (job.provenance["git"]["dirty"], job.provenance["git"]["untracked"]) == expected


def test_the_launcher_of_backends_is_not_the_users_untracked_code(project):
    found = git_state(str(project), named_files([PYTHON, LAUNCHER, "merge"], str(project)))
    assert (found["dirty"], found["untracked"]) == (False, None)


@pytest.mark.parametrize(
    "write",
    [
        "Path('made.py').write_text(text)",
        "Path('new').write_text(text); os.replace('new', Path('made.py'))",
    ],
)
def test_source_that_the_job_writes_is_what_it_imports(deck, project, write):
    main = f"""
        import os, subprocess, sys
        from pathlib import Path
        text = f"print({{sys.argv[1]}})"
        {write}
        import made
        subprocess.run([sys.executable, "made.py"])
    """
    commit({"main.py": main, "made.py": "print('stale')"})
    sweep("--lock", "one", "--", PYTHON, "main.py", "${n}", points="1,22")
    jobs = finish(deck)
    assert [printed(deck, job) for job in jobs] == [["1", "1"], ["22", "22"]]
    assert [job.reason for job in jobs] == [None, None]


IMPORT_GEN = f"{PYTHON} -c 'import gen, main; print(gen.lr)'"


@pytest.mark.parametrize("options", [[], ["--snapshot"]])
@pytest.mark.parametrize(
    "write",
    [
        'CFG=gen.py\nsed "s/LR/$1/" tmpl > "$CFG"',
        'here=$(dirname "$0"); name=gen\nsed "s/LR/$1/" tmpl | tee "$here/${name}.py" >/dev/null',
        'sh inner "$1" gen.py',
        'sh inner "$1" new; tee copy <main.py >/dev/null; cp new gen.py 2>&1',
        'd=$(mktemp -dp .); cp main.py $d/main.py; sed "s/LR/$1/" tmpl >new; mv new "${C:-gen.py}"',
    ],
)
def test_source_that_the_jobs_shell_writes_is_live_and_the_rest_frozen(
    deck, project, write, options
):
    inner = 'sed "s/LR/$1/" tmpl > "$2"'
    commit({"gen.py": "lr = 0\n", "tmpl": "lr = LR\n", "inner": inner})
    commit({"g.sh": f"{write}\n{IMPORT_GEN}"})
    said = sweep("--lock", "x", *options, "--", "bash", "g.sh", "${n}", points="1,2").stderr
    assert "writes gen.py, so" in said
    write_files({"main.py": "print('edited')"})
    outcomes = [(printed(deck, job), job.reason) for job in finish(deck)]
    assert outcomes == [(["queued", "1"], None), (["queued", "2"], None)]


def test_frozen_text_that_is_loaded_after_an_unexplained_change_marks_the_run(deck, project):
    commit({"gen.py": "lr = 0"})
    sweep("--lock", "x", "--shell", f"echo lr = ${{n}} | dd status=none of=gen.py; {IMPORT_GEN}")
    mark = "ran gen.py as queued, though it changed while the job ran"
    assert [job.reason for job in finish(deck)] == [mark] * 3
    assert gpudeck("report").stdout.count(mark) == 3


@pytest.mark.parametrize(
    "copy_and_run",
    [
        "cp -r pkg show.py out/; cd out; PYTHON show.py",
        "cp -p pkg/part.py out/backup.py; PYTHON out/backup.py; rm -r out",
        "sed s/ed/ED/ pkg/part.py >out/part.py; PYTHON out/part.py",
        "tar c pkg | tar xC out; cd out; PYTHON -m pkg.part",
    ],
)
def test_edited_code_that_a_job_copies_and_runs_is_not_said_to_be_as_queued(
    deck, project, copy_and_run
):
    commit({"show.py": "import pkg.part", "pkg/__init__.py": "", "pkg/part.py": "print('queued')"})
    line = "mkdir -p out; " + copy_and_run.replace("PYTHON", PYTHON)
    deck.wait(deck.run(line, snapshot=True))
    shutil.rmtree("out", ignore_errors=True)
    deck.run(line, snapshot=True, hold=True)
    write_files({"pkg/part.py": "print('edited')", "main.py": "print('unused')"})
    unedited, job = finish(deck)
    assert (unedited.reason, printed(deck, job)[0].lower()) == (None, "edited")
    assert job.reason == "ran a copy of pkg/part.py as edited after it was queued"
    assert job.provenance["snapshot"]["edited_but_frozen"] == ["main.py"]
    assert job.provenance["snapshot"]["changed_since_submit"] == ["pkg/part.py"]
    assert "run from that copy: pkg/part.py." in log_of(deck, job)


SLOW_START = "import os, time\nprint('up')\nwhile not os.path.exists('go'): time.sleep(0.02)\n"


def spares(deck):
    return list(Path(deck.folder.runtime()).glob("spare-*/files"))


def test_a_job_keeps_its_frozen_code_when_the_state_folder_is_deleted(deck, project):
    made = "open('made.py', 'w').write('print(\"made\")')\n"
    commit({"train.py": f"{made}{SLOW_START}import main, made, pkg.gone", "made.py": ""})
    commit({"pkg/gone.py": "print('kept')"})
    deck.run(f"{PYTHON} train.py >said; {PYTHON} main.py >>said 2>&1", snapshot=True)
    wait_until(lambda: spares(deck) and Path("said").exists() and Path("said").read_text())
    write_files({"main.py": "print('edited')"})
    shutil.rmtree("pkg")
    shutil.rmtree(shutil.move(deck.folder.home, "../gone"), ignore_errors=True)
    Path("go").touch()
    wait_until(lambda: not spares(deck))
    assert Path("said").read_text().split() == ["up", "queued", "made", "kept", "queued"]


def test_the_spare_code_goes_when_a_job_ends_without_its_supervisor(deck, project):
    job = started(deck, deck.run(UNTIL_GO, snapshot=True))
    wait_until(lambda: spares(deck))
    os.kill(int(Path(f"/proc/{job.pid}/stat").read_text().split()[3]), signal.SIGKILL)
    Path("go").touch()
    assert deck.wait()[0].state == "lost" and wait_until(lambda: not spares(deck))


def test_an_edit_while_a_job_of_python_alone_runs_is_the_users(deck, project):
    commit({"train.py": f"{SLOW_START}import main"})
    sweep("--", PYTHON, "train.py", "${n}", points="1")
    logged(deck, deck.release(1)[0], "up")
    write_files({"main.py": "print('edited')", "go": ""})
    (job,) = deck.wait()
    assert (printed(deck, job), job.reason) == (["up", "queued"], None)


def test_a_python_config_that_is_read_as_a_file_marks_the_point(deck, project):
    train = """
        import shutil, main
        shutil.copy("unused.py", "backup"), open(__file__).read(), open("main.py").read()
        exec(open("c.py").read())
    """
    commit({"train.py": train, "c.py": "print(1)", "unused.py": ""})
    sweep("--", PYTHON, "train.py", "${n}", points="1,2,3")
    deck.wait(deck.release(1))
    write_files(dict.fromkeys(("train.py", "main.py", "unused.py"), "edited = 1"))
    deck.wait(deck.release(2))
    write_files({"c.py": "print(2)"})
    jobs = finish(deck)
    assert [job.reason for job in jobs] == [None, None, "ran with another c.py than #1"]
    assert printed(deck, 3) == ["queued", "2"] and "read as it is now: c.py." in log_of(deck, 3)
    assert "c.py" not in jobs[2].provenance["snapshot"]["edited_but_frozen"]


@pytest.mark.parametrize("config", ["c.yaml", "c.py"])
def test_a_config_that_changes_while_a_point_runs_marks_it_and_outputs_do_not(
    deck, project, config
):
    work = f"print(open('{config}').read()); open('best.json', 'w').write(str(os.getpid()))"
    commit({"train.py": SLOW_START + work, config: "1", "best.json": "", "last.yaml": ""})
    Path("go").touch()
    sweep("--shell", f"{PYTHON} train.py; echo ${{n}} >last.yaml", points="1,2,3")
    deck.wait(deck.release(1))
    deck.wait(deck.release(2))
    os.unlink("go")
    logged(deck, deck.release(3)[0], "up")
    write_files({config: "2", "go": ""})
    mark = f"may have run with another {config}, which changed while it ran"
    assert [job.reason for job in deck.wait()] == [None, None, mark]


@pytest.mark.parametrize(
    ("command", "text"),
    [(["sh", "job"], "echo {}"), ("bash -e job.txt", "echo {}"), ([PYTHON, "job"], "print('{}')")],
)
def test_a_script_is_frozen_whatever_its_name(deck, project, command, text):
    commit(dict.fromkeys(("job", "job.txt"), text.format("queued")))
    deck.run(command, snapshot=True, hold=True)
    write_files(dict.fromkeys(("job", "job.txt"), text.format("edited")))
    (job,) = finish(deck)
    assert printed(deck, job) == ["queued"]
    assert len(job.provenance["snapshot"]["edited_but_frozen"]) == 1
