from gpudeck.widgets.choices import Choice, ChoicesPanel
from gpudeck.widgets.help import HelpPanel
from gpudeck.widgets.preview import JobPreview, PreviewPanel
from tests.support.screens import Stage, text_of


async def test_a_long_line_of_help_wraps():
    meaning = "Delete all but the best and newest checkpoints; lists and asks"
    async with Stage(panel := HelpPanel({"Jobs": [("C", meaning)]})).run_test(size=(50, 10)):
        assert meaning in " ".join(text_of(panel).replace("│", "").split())


async def test_the_start_of_a_word_is_a_better_match_than_its_middle():
    choices = [Choice("Sort by name", print), Choice("Plot the metrics", print)]
    async with Stage(panel := ChoicesPanel("Commands", choices)).run_test():
        panel.narrow("me")
        assert panel.chosen == choices[1]


async def test_the_dry_run_names_the_key_that_shows_more_of_it():
    async with Stage(panel := PreviewPanel("Dry run")).run_test(size=(50, 6)):
        panel.show(JobPreview(1, [("job", "a")] * 6))
        assert "PgDn" in text_of(panel)
        panel.action_page(1)
        assert "PgUp" in text_of(panel)
