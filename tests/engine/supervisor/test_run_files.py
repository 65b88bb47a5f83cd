import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.decks import wait_until, write_settings

TRAIN = """
import os, sys, time
name, low = sys.argv[1], float(sys.argv[2])
folder = f"runs/{name}"
os.makedirs(folder, exist_ok=True)
open(name + ".started", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
for epoch, loss in enumerate((0.9, low, 0.8), 1):
    with open(os.path.join(folder, "history.csv"), "a") as file:
        file.write("epoch,val_loss\\n" * (epoch == 1) + f"{epoch},{loss}\\n")
    if epoch < 3:
        with open(os.path.join(folder, "best.pth"), "w") as file:
            file.write(str(loss))
open(name + ".ended", "w").close()
while os.path.exists("stay"):
    time.sleep(0.02)
"""


@pytest.fixture
def train(deck):
    write_settings(cpu_jobs=4)
    Path("train.py").write_text(TRAIN)
    return lambda *words, **options: deck.run([sys.executable, "train.py", *words], **options)


def go_once_started(*names):
    wait_until(lambda: all(os.path.exists(f"{name}.started") for name in names))
    Path("go").touch()


def test_silent_jobs_in_one_folder_each_get_their_own_table_and_weights(deck, train):
    jobs = [train("first", "0.1"), train("second", "0.2")]
    go_once_started("first", "second")
    for job, low in zip(deck.wait(jobs), (0.1, 0.2), strict=True):
        assert job.best[1:3] == (low, 2) and Path(job.best.checkpoint).read_text() == str(low)


def test_a_file_that_the_job_has_open_is_read_while_it_runs(deck, tmp_path):
    code = (
        "import os, time; file = open(os.environ['WHERE'], 'w', buffering=1)\n"
        "file.write('iter,loss\\n1,0.5\\n2,0.25\\n'); time.sleep(60)"
    )
    job = deck.run([sys.executable, "-c", code], env={"WHERE": str(tmp_path / "x.csv")})
    wait_until(lambda: deck.job(job).metrics == {"loss": 0.25})


def test_a_job_is_not_credited_with_what_a_script_outside_the_queue_writes(deck, train):
    Path("look.py").write_text("import os, time\nwhile not os.path.exists('x.ended'): 'runs'")
    Path("stay").touch()
    with subprocess.Popen([sys.executable, "train.py", "x", "0.1"]):
        try:
            job = deck.run(f"touch look.started; {sys.executable} look.py; sleep 1")
            go_once_started("x", "look")
            [job] = deck.wait(job)
        finally:
            os.remove("stay")
    assert (job.state, job.metrics, job.best) == ("done", {}, None)


def test_best_weights_that_a_later_job_saved_over_are_not_handed_on(deck, train):
    Path("go").touch()
    Path("a.yaml").write_text(
        f"jobs:\n  a: {{run: {sys.executable} train.py same 0.1}}\n"
        f"  b: {{run: {sys.executable} train.py same 0.2, after: a}}\n"
        "  c: {run: 'cat ${a.best}', after: b}\n"
    )
    first, second, last = deck.wait(deck.submit("a.yaml"))
    assert (first.best.value, first.best.checkpoint) == (0.1, None)
    assert second.best.value == 0.2 and second.best.checkpoint.endswith("same/best.pth")
    assert last.state == "failed" and "saved over" in last.diagnosis.evidence


def test_metrics_from_the_last_moment_of_the_job_before_are_not_the_next_ones(deck):
    Path("left").write_text('{"step": 1, "loss": 2}\n')
    script = """if True:
        import json, os
        with open(os.path.dirname(os.environ["GPUDECK_EVENTS"]) + "/../job.json") as file:
            written = json.load(file)["attempts"][0]["started_at"] - 0.008
        os.utime("left", (written, written))
        os.rename("left", "out/metrics.jsonl")
    """
    (job,) = deck.wait(deck.run([sys.executable, "-c", script], output="out"))
    assert (job.exit_code, list(deck.metrics(job.id))) == (0, [])
