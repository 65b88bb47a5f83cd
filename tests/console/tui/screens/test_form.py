from textual.widgets import Input

from gpudeck.console.tui.screens.form import JobForm
from tests.support.screens import screen_text, shown, until


async def fill(pilot, **texts):
    """Set fields, unfolding any that does not show as a user would."""
    app = pilot.app
    await until(lambda: isinstance(app.screen, JobForm) and app.focused)
    for name, text in texts.items():
        if name not in fields(app):
            await pilot.press("ctrl+o")
            app.focused.value = name
            await pilot.press("enter")
            await until(lambda: app.focused and app.focused.name == name)  # noqa: B023
        fields(app)[name].value = text


def fields(app):
    return {field.name: field for field in app.screen.query(Input)}


async def test_a_new_job_is_checked_as_it_is_typed_and_then_queued(deck, console, tmp_path):
    async with console() as pilot:
        await pilot.press("n")
        await fill(pilot, command="echo hello", memory="lots")
        await shown(pilot.app, "'lots' is not a size")
        await pilot.press("enter")
        await until(lambda: pilot.app.focused.name == "memory")
        await fill(
            pilot, memory="", name="hi", cwd=str(tmp_path), env="A='x y' HF_TOKEN=hf_secret1"
        )
        await shown(pilot.app, "✓ ready", "A=x y", "HF_TOKEN=")
        assert screen_text(pilot.app).count("hf_secret1") <= 1  # in the field, not the preview
        await pilot.press("enter")
        await shown(pilot.app, "1 done", "hello")
    assert (deck.job("1").name, deck.job("1").cwd) == ("hi", str(tmp_path))


async def test_an_edit_changes_only_what_was_touched(deck, console):
    check = 'test "$HF_TOKEN" = hf_secret1'
    deck.run(check, hold=True, env=["HF_TOKEN=hf_secret1"], time="1h")
    async with console() as pilot:
        await pilot.press("e")
        await fill(pilot, env="HF_TOKEN=*** B=1")
        await pilot.press("enter")
        await shown(pilot.app, "Type the secret again")
        await fill(pilot, env="'HF_TOKEN=***'", name="renamed", time="")
        await pilot.press("enter")
        await shown(pilot.app, "Changed #1 renamed")
        assert deck.job("1").request.time is None
        await pilot.press("h")
        await shown(pilot.app, "1 done")


async def test_editing_an_ended_job_queues_a_copy(deck, console):
    deck.run("echo first")
    async with console() as pilot:
        await shown(pilot.app, "1 done")
        await pilot.press("e")
        await fill(pilot, command="echo second")
        await pilot.press("enter")
        await shown(pilot.app, "2 done", "│ second")
    assert deck.job("1").command_line == "echo first"


CONTROLS = "\x1b]2;title\x07\x9b2J\t\r\n\u202e\x85"


def is_harmless(app):
    return screen_text(app).replace("\n", "").isprintable()


async def test_control_characters_show_as_symbols_and_survive_an_edit(deck, console, tmp_path):
    (folder := tmp_path / f"in{CONTROLS}").mkdir()
    paths = {"cwd": str(folder), "output": f"{folder}/out{CONTROLS}"}
    before = deck.run(["printf", CONTROLS], hold=True, env=[f"A={CONTROLS}"], **paths)
    async with console() as pilot:
        await pilot.press("e")
        await shown(pilot.app, "printf '␛]2;title␇\ufffd2J␉␍␊", "✓ ready")
        for _ in pilot.app.screen.query(Input):
            await pilot.press("tab")
            assert is_harmless(pilot.app)
        await fill(pilot, name="renamed")
        await pilot.press("enter")
        await shown(pilot.app, "Changed #1 renamed")
        assert deck.job("1").command == before.command
        await pilot.press("e")
        await shown(pilot.app, "✓ ready")
        await pilot.press("end", "x")
        await fill(pilot, name="again", output=f"{folder}/new{CONTROLS}")
        await pilot.press("enter")
        await shown(pilot.app, "Changed #1 again")
        await pilot.press("enter")
        await shown(pilot.app, "Details")
        assert is_harmless(pilot.app)
    job = deck.job("1")
    assert job.command_line == f"{before.command_line}x"
    assert (job.cwd, job.output) == (str(folder), f"{folder}/new{CONTROLS}")
    assert list(job.options["env"]) == [f"A={CONTROLS}"]


async def test_text_pasted_into_a_prompt_is_not_obeyed(deck, console):
    async with console() as pilot:
        await pilot.press("/")
        field = await until(lambda: next(iter(pilot.app.screen.query(Input)), None))
        field.value = CONTROLS
        await shown(pilot.app, "␛]2;title␇")
        assert is_harmless(pilot.app)
