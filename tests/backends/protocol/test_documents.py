import contextlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudeck import UserError
from gpudeck.backends.protocol.documents import load, parse


def test_scalars_mean_what_people_expect():
    text = "{a: 1e-5, b: no, c: 01:30:00, d: '3', e: 1_000, f: True, g: ~, h: 007, i: 2026-01-05}"
    assert list(parse(text, "f").values()) == [
        *(1e-5, "no", "01:30:00", "3", 1000, True, None, "007", "2026-01-05")
    ]


@pytest.mark.parametrize("name", ["2026_01", "1234e567"])
def test_a_name_that_only_looks_like_a_number_stays_text(name):
    assert parse(f"a: {name}", "f") == {"a": name}


def test_keys_keep_their_lines_through_merges():
    found = parse("base: &b\n  x: 1\n  y: 2\nuse:\n  <<: *b\n  y: 3\n", "f")["use"]
    assert (found, found.place("x"), found.place("y")) == ({"x": 1, "y": 3}, "f:2", "f:6")


def test_json_that_yaml_rejects_is_read():
    assert parse('{\n\t"a": "\\ud83d\\ude00"\n}', "f") == {"a": "\U0001f600"}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
TEXT_BOMB = f"a: &a {'x' * 100_000}\nb: [{'*a,' * 200}]"
TOWER = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [[*a{n}]]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "f:3: 'a' is already set on line 1"),
        ("a:\n\tb: 1\n", "f:2: .*spaces, not tabs"),
        ("a: {b: ${lr}}\n", "f:1: .*quotes"),
        ("```yaml\na: 1\n```\n", "f:1: .*Markdown"),
        ("a: 1\nb:\xa02\nc: 3\n", "Line 2 has a non-breaking space"),
        ("a: 1\n---\nb: 2\n", "f:3: a second document"),
        ("merge_method: ties\n---\njobs: {}\n", "f:3: a second document"),
        ("merge_method: ties\n---\nmodels: [a]\n", "f:3: the key 'merge_method' is missing"),
        ("slices: []\n---\nmerge_method: ties\n", "f:1: the key 'merge_method' is missing"),
        ("a: &x [*x]\n", "f:1: .*no anchor"),
        ("[" * 100 + "]" * 100, "nested more than"),
        ("[" * 100_000, "nested more than"),
        (TOWER, "f:33: values are nested more than 64"),
        (BOMB, "expands to more than 250,000 values"),
        (TEXT_BOMB, "f:2: the file expands to more than 16M"),
        ('{"a": 1,\n  // note\n"b": 2}', "Line 2 has a comment"),
        ("a: 1\nb: \x1b[0m", "f:2: remove the control character U.001B"),
        ("a: 1".encode("utf-16-le").decode(), "f:1: this is not UTF-8"),
        ("a: \udc80", "f:1: this is not UTF-8"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_document_is_refused_with_its_line(text, message):
    with pytest.raises(UserError, match=message):
        parse(text, "f")


def test_a_file_that_is_not_text_is_refused_with_its_line(tmp_path):
    (tmp_path / "f").write_bytes(b"a: 1\nb: caf\xe9\n")
    with pytest.raises(UserError, match="f:2: this is not UTF-8"):
        load(tmp_path / "f")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (os.mkfifo, "it is a pipe or a device"),
        (os.mkdir, "Is a directory"),
        (lambda path: path.touch() or os.truncate(path, 1 << 32), "larger than 16M"),
    ],
    ids=["pipe", "folder", "huge"],
)
def test_what_is_no_small_file_is_refused_unread(tmp_path, make, message):
    make(tmp_path / "f")
    with pytest.raises(UserError, match=message):
        load(tmp_path / "f")


@given(st.text("ab1e.:-[]{},&*!?|>'\"#<% \n\t\0"))
def test_any_text_parses_or_is_a_user_error(text):
    with contextlib.suppress(UserError):
        assert isinstance(parse(text, "f"), dict | list | str | int | float | None)
