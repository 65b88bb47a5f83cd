"""The keys that act on jobs, against a real deck."""

from tests.support.experiments import run, write
from tests.support.screens import screen_text, shown, until


def reaches(deck, job, state):
    return until(lambda: deck.job(job.ref).state == state)


async def test_a_running_job_is_paused_resumed_cancelled_retried_and_removed(deck, console):
    job = deck.run("echo attempt $GPUDECK_ATTEMPT began; sleep 600", name="nap")
    async with console() as pilot:
        app = pilot.app
        await shown(app, "● running", "attempt 1 began")
        await shown(app, " n new  x cancel  p pause", "? help  q quit")
        await pilot.press("p")
        await shown(app, "1 paused", "p resume")
        await pilot.press("p")
        await shown(app, "1 running")
        await pilot.press("x")
        await shown(app, "Cancel #1 nap?")
        await pilot.press("n", "d")
        await shown(app, "Cannot remove #1 nap: it is running.")
        await pilot.press("x", "y")
        await shown(app, "1 cancelled")
        await pilot.press("r")
        await shown(app, "attempt 2 of 2", "attempt 2 began")
        app.clear_notifications()
        await pilot.press("3", "[")
        await shown(app, "attempt 1 of 2", "attempt 1 began")
        deck.cancel(job.ref)
        await shown(app, "1 cancelled")
        await pilot.press("d", "y")
        await shown(app, "No jobs yet")


async def test_marked_jobs_are_acted_on_together_and_others_left_alone(deck, console):
    jobs = [deck.run(["true"], hold=True) for _ in range(3)]
    async with console() as pilot:
        await pilot.press("space", "space", "+", "+", "+", "-")
        await until(lambda: [deck.job(job.ref).priority for job in jobs] == [2, 2, 0])
        await pilot.press("h")
        await reaches(deck, jobs[0], "done")
        await reaches(deck, jobs[1], "done")
        assert deck.job(jobs[2].ref).state == "held"


async def test_a_failure_rings_once_and_its_text_is_not_markup(deck, console, monkeypatch):
    await reaches(deck, deck.run(["false"]), "failed")
    async with console() as pilot:
        rings = []
        monkeypatch.setattr(pilot.app, "bell", lambda: rings.append(1))
        deck.run("exit 3", name="ckpt [/tmp/x]")
        await shown(pilot.app, "#2 ckpt [/tmp/x] failed")
        deck.run(["true"])
        await shown(pilot.app, "1 done")
        assert "more" not in screen_text(pilot.app)
        assert rings == [1]


async def test_y_copies_the_command(deck, console, monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)
    deck.run(["echo", "two words"], hold=True)
    async with console() as pilot:
        await pilot.press("y")
        await until(lambda: pilot.app.clipboard == "echo 'two words'")


async def test_a_copied_command_keeps_its_tabs_but_no_escapes(deck, console, monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)
    deck.run("cut -d '\t' -f 2 a.tsv\necho '\x1b[31mred'", hold=True)
    async with console() as pilot:
        await pilot.press("y")
        await until(lambda: pilot.app.clipboard)
        assert pilot.app.clipboard == "cut -d '\t' -f 2 a.tsv\necho 'red'"


async def test_retry_leaves_a_replaced_job_alone(deck, console):
    run(deck, write("{vars: {code: 1}, jobs: {a: {run: 'exit ${code}'}}}"))
    run(deck, "study.yaml", set={"code": 0})
    async with console((160, 40)) as pilot:
        await pilot.press("/", *"state:failed", "enter", "G")
        await until(lambda: (job := pilot.app.screen.job) and job.id == 1)
        await pilot.press("r")
        await shown(pilot.app, "replaced by #2")
    assert (deck.job(1).state, deck.job(1).attempt) == ("failed", 1)


async def test_a_result_runs_again_only_if_the_user_agrees(deck, console):
    write("echo one", "train.sh")
    deck.wait([deck.run("sh train.sh", name="fit"), deck.run("true", name="other")])
    async with console((120, 40)) as pilot:
        await shown(pilot.app, "2 done")
        await pilot.press("G", "r")
        await shown(pilot.app, "Rerun #")
        await pilot.press("n", "O")
        await shown(pilot.app, "No result is stale.")
        write("echo other", "train.sh")
        await shown(pilot.app, "stale: train.sh")
        await pilot.press("O")
        await shown(pilot.app, "Rerun #1 fit?")
        await pilot.press("y")
        await until(lambda: deck.job(1).attempt == 2)
    assert deck.job(2).attempt == 1


async def test_one_marked_job_is_the_only_stale_one_to_run_again(deck, console):
    write("echo one", "train.sh")
    deck.wait([deck.run("sh train.sh", name=name) for name in ("a", "b")])
    write("echo other", "train.sh")
    async with console((120, 40)) as pilot:
        await shown(pilot.app, "2 done", "stale: train.sh")
        await pilot.press("G", "space", "G", "O")
        await shown(pilot.app, "Rerun #")
