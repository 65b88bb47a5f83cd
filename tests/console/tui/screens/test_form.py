import threading

import pytest
from textual.widgets import Input

from gpudeck.console.tui.forms.fields import declared_fields
from gpudeck.console.tui.screens.form import JobForm
from tests.support.experiments import write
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


@pytest.mark.parametrize(("kind", "name"), [("c", "cwd"), ("f", "path")])
async def test_the_folder_and_the_file_are_completed_from_the_consoles_folder(
    console, tmp_path, monkeypatch, kind, name
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project/inner").mkdir(parents=True)
    async with console() as pilot:
        await pilot.press("N", kind)
        await fill(pilot, cwd="project" * (name != "cwd"))
        pilot.app.screen.set_focus(fields(pilot.app)[name])
        await pilot.press(*"project/i")
        await shown(pilot.app, "project/inner/")


async def test_an_edit_changes_only_what_was_touched(deck, console):
    check = 'test "$HF_TOKEN" = hf_secret1'
    deck.run(check, hold=True, env=["HF_TOKEN=hf_secret1"], time="1h")
    async with console() as pilot:
        await pilot.press("e")
        await shown(pilot.app, "priority")
        assert "sweep" not in screen_text(pilot.app)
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


async def test_a_half_filled_form_survives_escape_until_it_is_reset_or_sent(deck, console):
    async with console() as pilot:
        await pilot.press("n", *"true")
        await fill(pilot, priority="3")
        await pilot.press("escape", "n")
        await until(lambda: fields(pilot.app).get("priority"))
        assert [fields(pilot.app)[name].value for name in ("command", "priority")] == ["true", "3"]
        await pilot.press("enter")
        await shown(pilot.app, "Queued #1")
        await pilot.press("n", "x", "ctrl+l")
        assert not any(field.value for field in fields(pilot.app).values())
    assert deck.job("1").priority == 3


async def test_a_mistake_unfolds_its_field_and_shows_beside_it(deck, console):
    async with console((80, 24)) as pilot:
        await pilot.press("n")
        await fill(pilot, command="gpudeck run --cpus none -- true")
        await shown(pilot.app, "is not a number")
        lines = screen_text(pilot.app).splitlines()
        at = next(y for y, line in enumerate(lines) if "is not a number" in line)
        assert lines[at - 1].startswith("│ cpus")
        assert fields(pilot.app)["command"].value == "gpudeck run --cpus none -- true"


async def test_a_sweep_is_counted_shown_as_a_command_saved_and_queued(deck, console, tmp_path):
    (tmp_path / "command.yaml").write_text("mine")
    async with console() as pilot:
        await pilot.press("n")
        await fill(pilot, command="echo ${n}", sweep="n=a,b", priority="1,2,3", hold="true")
        await shown(pilot.app, "6 jobs  ✓ ready", "when you release it")
        await pilot.press("ctrl+y")
        await shown(pilot.app, "gpudeck run --priority '${priority}' --hold --sweep priority=1,2,3")
        await pilot.press("ctrl+s", "enter")
        await shown(pilot.app, "exists already", "Save as")
        await pilot.press(*"s.yaml", "enter")
        await shown(pilot.app, "Saved s.yaml")
        await pilot.press("enter")
        await shown(pilot.app, "6 held")
    planned = deck.submit_files(["s.yaml"], dry_run=True).plan()
    assert [(job.name, job.group) for job in deck.jobs()] == [(p["name"], "s") for p in planned]
    assert (tmp_path / "command.yaml").read_text() == "mine"


async def test_keys_typed_ahead_of_a_next_step_reach_its_form(deck, console, monkeypatch):
    for name in "ab":
        deck.run("true", name=name, output=name, hold=True)
    slow_disk, real = threading.Event(), deck.best_weights
    monkeypatch.setattr(deck, "best_weights", lambda job: slow_disk.wait() and real(job))
    async with console() as pilot:
        await pilot.press("a", "u", "m", *"linear", "enter")
        slow_disk.set()
        await shown(pilot.app, "Queued #3 merged")
    job = deck.job("3")
    assert (job.after, job.params["method"]) == ((1, 2), "linear")
    assert job.params["model"] == ["${1.best}", "${2.best}"]


async def test_a_slow_dry_run_holds_up_neither_typing_nor_another_check(deck, console, monkeypatch):
    deck.run("true", output="a", hold=True)
    go, asked = threading.Event(), []

    def explain(drafts, real=deck.explain):
        asked.append(drafts[0].backend.get("dtype"))
        return go.wait() and real(drafts)

    monkeypatch.setattr(deck, "explain", explain)
    async with console() as pilot:
        await pilot.press("u", "e")
        await until(lambda: asked)
        for dtype in ("float16", "float32", "bfloat16"):
            await fill(pilot, dtype=dtype, name=f"as-{dtype}")
            await shown(pilot.app, f"job         as-{dtype}", "working it out")
        go.set()
        await shown(pilot.app, "format      safetensors")
    assert asked == [None, "bfloat16"]


async def test_the_file_form_submits_with_its_values(deck, console):
    write("vars: {word: a}\njobs: {say: {run: [echo, '${word}'], hold: true}}")
    async with console() as pilot:
        await pilot.press("N", "f")
        await fill(pilot, path="study.yaml", set="word=b,c")
        await shown(pilot.app, "To run: 1 new", "✓ ready")
        await pilot.press("enter")
        await shown(pilot.app, "1 held")
    assert deck.job("1").command == ("echo", "b,c")


@pytest.mark.slow
async def test_slurms_fields_show_only_for_slurm_with_its_partitions(slurm, deck, console):
    async with console() as pilot:
        await pilot.press("n")
        await until(lambda: fields(pilot.app).get("target"))
        assert fields(pilot.app)["partition"].completer[0] == "gpu"
        await fill(pilot, command="true")
        await shown(pilot.app, "when Slurm starts it")
        await fill(pilot, target="local")
        await until(lambda: "partition" not in fields(pilot.app))
        await pilot.press("ctrl+o", *"nodes")
        await shown(pilot.app, "Nothing matches")


async def test_a_mistake_waits_for_the_list_that_would_cover_it(console):
    async with console((200, 50)) as pilot:
        await pilot.press("N", "e")
        await fill(pilot, model="some/model")
        assert pilot.app.screen.query_one(".dialog").outer_size.height < 40
        await pilot.press("tab", "g")
        await until(lambda: pilot.app.screen.query(".faulty"))
        await shown(pilot.app, "Ctrl+N take")
        await until(lambda: not pilot.app.screen.query_one(".faulty .mistake").display)
        await pilot.press("tab")
        await shown(pilot.app, "✗ 'g'")


def test_an_empty_field_shows_no_word_that_would_pass_for_its_default():
    command = declared_fields("command")
    assert (command["output"].example, command["sweep"].example) == ("", "key=a,b")


async def test_the_cursor_and_the_defaults_stand_out_in_the_terminals_own_colours(console):
    async with console() as pilot:
        pilot.app.theme = "terminal"
        await pilot.press("n")
        await fill(pilot)
        style = pilot.app.focused.get_component_rich_style
        cursor = style("input--cursor")
        assert cursor.reverse and cursor.color.is_default and cursor.bgcolor.is_default
        assert style("input--placeholder").dim
        await pilot.press("tab")
        await until(
            lambda: [row.input.name for row in pilot.app.screen.query(".present")] == ["name"]
        )
