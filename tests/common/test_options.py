"""An option's declaration says how it is written and completed."""

from gpudeck.common import options as o


class Example(o.Values):
    limit = o.option(o.at_least(1, o.size), "")
    mode = o.option(o.choice("fast", "exact"), "")
    waits = o.option(o.duration, "", repeat=True)
    folder = o.option(o.text, "", completer="folder", format=str.upper)


def test_a_parser_brings_its_formatter_and_completer_unless_others_are_named():
    limit, mode, waits, folder = o.declared(Example).values()
    assert (limit.to_text(1536 << 20), limit.to_text(None)) == ("1536M", "")
    assert waits.to_text((7200, 90)) == "2h 90s"
    assert mode.completer == ("fast", "exact")
    assert (folder.completer, folder.to_text("a")) == ("folder", "A")
