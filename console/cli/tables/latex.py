"""Writes a report as a booktabs table, which needs no other package and suits any TeX engine."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby
from textwrap import wrap
from typing import Any, TextIO

from gpudeck.console.cli.output import printable
from gpudeck.console.cli.tables.cells import cell_text, tell_rows_apart
from gpudeck.engine.model.report import RESULTS, Column

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_SPELLED = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after \\ or a rule, these would be its options
    **{
        unicodedata.lookup(
            f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER "
            + name.upper().replace("LAMBDA", "LAMDA")
        ): f"$\\{name}$"
        for name in _GREEK.split()
    },
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
    "ł": r"\l{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "µ": r"$\mu$",
    "…": r"\dots{}",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_NAN = r"\mathrm{NaN}"
_NOTE_WIDTH = 64  # characters; a longer line would widen the table
_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?)(?:e\+?(-?)0*(\d+))?")


def write_latex(
    columns: Sequence[Column], rows: Sequence[Any], file: TextIO, *, wide: bool
) -> None:
    """Write a `tabular`. A row with a note gets a mark, and the note stands below the table."""
    results = [c for c in columns if c.role in RESULTS]
    if not wide:  # such as the job that prepared the data
        rows = [r for r in rows if r.note or any(c.value(r) is not None for c in results)] or rows
    notes = dict.fromkeys(row.note for row in rows if row.note)
    marks = {note: f"({place})" for place, note in enumerate(notes, 1)}
    shown = [c for c in columns if c.role != "note"] if wide else _for_a_paper(columns, rows)

    def line(cells: Sequence[str]) -> None:
        file.write(" & ".join(cells).rstrip() + " \\\\\n")

    alignment = "".join("l" if column.unit == "param" else "r" for column in shown)
    alignment += "l" * bool(marks)  # beside a number, a raised mark would read as a power
    file.write(f"% Needs the package booktabs.\n\\begin{{tabular}}{{{alignment}}}\n\\toprule\n")
    line([*(escaped(printable(column.title)) for column in shown), *[""] * bool(marks)])
    file.write("\\midrule\n")
    for row in rows:
        last = [f"{{\\footnotesize {marks[row.note]}}}"] if row.note else [""] * bool(marks)
        line([*(_cell(column, row) for column in shown), *last])
    file.write("\\bottomrule\n")
    for note, mark in marks.items():
        for at, text in enumerate(wrap(printable(note), _NOTE_WIDTH)):
            start = mark if at == 0 else f"\\phantom{{{mark}}}"
            small = f"\\footnotesize {start} {escaped(text)}"
            line([f"\\multicolumn{{{len(alignment)}}}{{l}}{{{small}}}"])
    file.write("\\end{tabular}\n")


def _for_a_paper(columns: Sequence[Column], rows: Sequence[Any]) -> list[Column]:
    """Keep the settings and results, and only such labels as a reader needs."""
    params = [column for column in columns if column.role == "param"]
    labels = {column.title: column for column in columns if column.role == "label"}
    needed: list[Column] = []
    for title in ("name", "group", "id"):
        if title in labels and not tell_rows_apart([*params, *needed], rows):
            needed.append(labels[title])
    if "state" in labels and any(row.state != "done" for row in rows):
        needed.append(labels["state"])
    return [c for c in columns if c in needed or c.role in ("param", "count", *RESULTS)]


def _cell(column: Column, row: Any) -> str:
    text, value = cell_text(column, row), column.value(row)
    if not text:
        return "--"
    if column.unit == "spread":
        figure, bracket, count = text.partition(" (")
        return _math(figure) + bracket + count
    return _math(text) if type(value) in (int, float) and _NUMBER.fullmatch(text) else escaped(text)


def _math(text: str) -> str:
    """Set numbers as mathematics, for a true minus sign and powers of ten."""

    def number(found: re.Match[str]) -> str:
        digits, sign, power = found.groups()
        factor = "" if digits == "1" else f"{digits} \\times "
        return f"{factor}10^{{{sign}{power}}}" if power else digits

    text = _NUMBER.sub(number, text).replace("±", "\\pm").replace("inf", "\\infty")
    return f"${text.replace('nan', _NAN)}$"


def escaped(text: str) -> str:
    """Return LaTeX that prints this text as it is."""
    pieces: list[str] = []
    for known, group in groupby(unicodedata.normalize("NFC", text), lambda c: bool(_spelled(c))):
        chars = "".join(group)
        if known:
            pieces += map(_spelled, chars)
        else:  # XeTeX and LuaTeX take any character; pdfTeX would stop at these
            codes = " ".join(f"U+{ord(char):04X}" for char in chars)
            pieces.append(f"{{\\ifdefined\\Umathchar{{}}{chars}\\else[{codes}]\\fi}}")
    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(pieces))  # two would join into one sign


def _spelled(char: str) -> str:
    if char in _SPELLED or char.isascii():
        return _SPELLED.get(char, char)
    letter, *accents = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
    return ""
