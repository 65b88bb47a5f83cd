import pytest

from gpudeck.engine.readers.log.patterns import check_pattern


def test_a_usable_pattern_is_returned():
    assert check_pattern(r"at (?P<step>\d+)") == r"at (?P<step>\d+)"


@pytest.mark.parametrize(
    ("text", "reason"),
    [("(?P<step>", "not a regular expression"), (r"at (\d+)", "no named group"), (3, "is text")],
)
def test_an_unusable_pattern_says_why(text, reason):
    with pytest.raises(ValueError, match=reason):
        check_pattern(text)
