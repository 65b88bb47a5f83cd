"""Runs the commands that a guide shows, and compares what they print with what it shows."""

import math
import os
import re
import subprocess
from itertools import zip_longest

SESSION = re.compile(r"(?<=^```console\n).*?(?=^```$)", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# What differs from one run to the next.
VARYING = {
    "DURATION": r"\b(\d+m)?\d+(\.\d+)?m?s\b",
    " GPU_HOURS": r"(?<=DURATION) +\d\.\d\d\b",
    " PEAK_MEMORY": r"(?<=GPU_HOURS) +[\d.]+[KM]\b",
}
DECIMAL = re.compile(r"\d+\.\d+")


def words_of(output):
    """Each line's words. The width of a column follows its times, so spaces do not count."""
    for name, pattern in VARYING.items():
        output = re.sub(pattern, name, output)
    return [line.split() for line in output.splitlines()]


def agree(shown, printed):
    """Whether two outputs are the same, but for what varies and for another CPU's rounding."""
    lines = zip_longest(words_of(shown), words_of(printed), fillvalue=[None])
    return all(_same_word(*pair) for a, b in lines for pair in zip_longest(a, b))


def _same_word(a, b):
    if a and b and DECIMAL.fullmatch(a) and DECIMAL.fullmatch(b):
        return math.isclose(float(a), float(b), rel_tol=0.005)
    return a == b


def follow(text, names):
    """The guide as it should read. `names` maps this run's paths and the like to the guide's."""

    def run(found):
        command, shown = found.groups()
        printed = subprocess.run(
            ["bash", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, "COLUMNS": "100", "LC_ALL": "C.UTF-8"},
            timeout=300,
        ).stdout
        for actual, name in names.items():
            printed = printed.replace(actual, name)
        printed = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
        return f"$ {command}\n{shown if agree(shown, printed) else printed}"

    return SESSION.sub(lambda session: COMMAND.sub(run, session[0]), text)
