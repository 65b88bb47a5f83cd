"""Real jobs, a real daemon and the real Apprise, with a service of the test's own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.engine.notifications import ledger
from gpudeck.engine.settings.config_file import read_settings
from tests.support.decks import (
    UNTIL_GO,
    gpudeck,
    gpudeck_json,
    started,
    wait_until,
    write_settings,
)
from tests.support.mailbox import TOPIC, Mailbox

pytest.importorskip("apprise")

POINT = """\
import sys
lr = float(sys.argv[2])
for step in 1, 2, 3:
    print(f"step {step}/3 loss {1 / step} eval_loss {lr + 1 / step:.4f}")
if lr > 1:
    import seaborn_of_mars
"""


@pytest.fixture
def box():
    with Mailbox() as box:
        yield box


def test_a_sweep_is_one_message_with_its_best_and_its_failures(deck, box):
    deck.wait(deck.run("exit 1", name="before"))
    write_settings(notifications={"urls": [box.url]}, cpu_jobs=1)
    Path("point.py").write_text(POINT)
    sweep = "--sweep", "lr=0.5,0.25,0.75,2"
    gpudeck("run", *sweep, "--name", "tune", "--", sys.executable, "point.py", "--lr", "${lr}")
    text = box.text_of("tune ended")
    assert "Best: #3 tune-lr0.25, eval_loss 0.5833 at step 3\nlr=0.25" in text
    assert "#5: missing module: seaborn_of_mars" in text and "gpudeck report 2-5" in text
    assert box.titles == ["tune ended: 3 done, 1 failed"]


@pytest.mark.slow
def test_a_group_that_a_program_fills_ends_with_it_and_goes_by_the_mean_of_seeds(deck, box):
    write_settings(notifications={"urls": [box.url]})
    Path("fit.sh").write_text("echo step 1/1 eval_loss $(cat loss)")
    script = f"""
import gpudeck, os
deck = gpudeck.Deck()
deck.keep_group_open("g")
losses = {{(1, 0): 0.1, (1, 1): 0.9, (2, 0): 0.3, (2, 1): 0.5}}
for (lr, seed), loss in losses.items():
    print(loss, file=open("loss", "w"), flush=True)
    command = ["sh", "fit.sh", f"lr={{lr}}", f"seed={{seed}}"]
    deck.wait(deck.run(command, group="g", name="fit", over="seed"))
    if (lr, seed) == (1, 1):
        deck.run("exit 1", name="meanwhile", group="h")  # a group that goes idle later
        os.system({UNTIL_GO!r})
"""
    with subprocess.Popen([sys.executable, "-c", script]):
        try:
            box.text_of("meanwhile")
        finally:
            Path("go").touch()
    text = box.text_of("g ended")
    assert "over 2 seeds, eval_loss 0.4 ± 0.14\nlr=2" in text and "--over seed" in text
    assert box.titles[1:] == ["g ended: 4 done"]


def test_a_failure_is_told_once_and_masked_though_the_daemon_is_killed(deck, box, monkeypatch):
    write_settings(notifications={"urls": [box.url]})
    monkeypatch.setenv("HF_TOKEN", "Zq7made-up-token")
    error = f"import os; raise KeyError(os.environ['HF_TOKEN'] + ' <b> {box.url}')"
    job = deck.run(f'{UNTIL_GO}; {sys.executable} -c "{error}"', name="first")
    started(deck, job)
    os.kill(deck.daemon_pid(), signal.SIGKILL)
    Path("go").touch()
    assert "KeyError: '*** <b> ***'" in box.text_of("first failed")
    os.kill(deck.daemon_pid(), signal.SIGKILL)
    deck.run("exit 3", name="second")
    assert "gpudeck show 2" in box.text_of("second failed")
    assert len(box.messages) == 2
    for command in (["ls", "--json"], ["show", 1], ["logs", 1], ["doctor"]):
        assert "Zq7" not in gpudeck(*command, code=None).stdout


@pytest.mark.slow
def test_a_hang_is_told_while_the_job_runs(deck, box):
    write_settings(notifications={"urls": [box.url]}, hang_warning="1s")
    steps = 'for n in $(seq 20); do echo "step $n/99 loss 0.5"; sleep 0.1; done'
    job = deck.run(f"{steps}; {UNTIL_GO}", name="stuck")
    assert "step 20" in box.text_of("stuck: hung")
    assert deck.job(job).state == "running"


@pytest.mark.slow
def test_a_dead_service_holds_up_nothing_and_a_refusal_is_tried_again(deck, box):
    with Mailbox(hangs=True) as dead, Mailbox(refusals=1) as flaky:
        write_settings(notifications={"urls": [f"{dead.url}?rto=900", flaky.url, box.url]})
        deck.run("exit 1", name="first")
        wait_until(lambda: dead.calls)
        assert deck.wait(deck.run("exit 1", name="second"))[0].state == "failed"
        box.text_of("second"), flaky.text_of("second")
        assert flaky.titles == box.titles and len(box.titles) == 2 and dead.calls == 1
    log = Path(deck.folder.daemon_log).read_text()
    assert "did not reach URL 2 (json://***)" in log and "500" in log and TOPIC not in log


def test_the_daemon_never_loads_apprise(deck, box, monkeypatch):
    write_settings(notifications={"urls": [box.url], "events": ["done"]})
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")  # each import goes to its log
    job = deck.run(UNTIL_GO)
    started(deck, job)
    wait_until(lambda: ledger.read(deck.folder))
    log = Path(deck.folder.daemon_log).read_text()
    assert "notifications.announcer" in log and "apprise" not in log


def test_doctor_sends_a_test_only_when_asked_and_names_what_fails(deck, box):
    with Mailbox(refusals=9) as broken:
        write_settings(notifications={"urls": [box.url, broken.url, f"nonesuch://{TOPIC}"]})
        quiet = [each.status for each in deck.doctor() if each.check == "notifications"]
        assert quiet == ["ok", "ok", "fault"] and not box.calls
        found = gpudeck_json("doctor", "--notify", code=1)
    assert [each["status"] for each in found[-3:]] == ["ok", "fault", "fault"]
    assert box.titles == ["a test from gpudeck"]
    assert "500" in found[-2]["detail"] and TOPIC not in str(found)


def test_a_missing_apprise_names_the_command_that_installs_it(deck, box, monkeypatch):
    write_settings(notifications={"urls": [box.url]})
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "install" in deck.send_test_notification()[0].fix
    deck.warn = (warnings := []).append
    deck.run("true", hold=True)
    assert any("need Apprise. Run: " in each and "install" in each for each in warnings)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("notifications: ntfy://Zq7", ":1: notifications: expected urls and events"),
        ("notifications:\n  url: ntfy://Zq7", ":2: .*Did you mean 'urls'"),
        ("notifications:\n  urls: [Zq7]", ":2: .*Apprise URL"),
        ("notifications:\n  urls: ntfy://Zq7, ntfy://Zq7b", ":2: .*as a list"),
        ("notifications:\n  urls: []\n  events: [fail]", ":3: .*not one of failed, hung"),
        ("notifications:\n  events: [ntfy://Zq7]", ":2: .*not one of"),
        ("notifications:\n  ntfy://Zq7: x", ":2: .*Unknown option"),
        ("notifications:\n  urls: {ntfy: Zq7}", ":2: .*Apprise URL"),
    ],
)
def test_a_mistake_in_the_settings_has_its_line_and_no_url(tmp_path, text, error):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UserError, match=error) as raised:
        read_settings(str(path))
    assert "Zq7" not in str(raised.value)
