"""The table of commands and their files agree."""

import pkgutil

import pytest

from gpudeck.console.cli import commands


def test_every_file_is_listed_as_the_command_of_its_name():
    files = {module.name.removesuffix("_") for module in pkgutil.iter_modules(commands.__path__)}
    assert files == set(commands.COMMAND_NAMES) - {"demo"}


@pytest.mark.parametrize("name", commands.COMMAND_NAMES)
def test_a_command_that_takes_jobs_completes_them(name):
    command = commands.load(name)
    assert (command.completer == "job") == ("JOB" in command.usage)
