from gpudeck.common.units import format_duration, format_size, parse_duration, parse_size


def test_sizes_are_binary_unless_decimal_is_asked_for():
    assert {parse_size(text) for text in ("20G", "20GB", "20GiB", "20 gb", "20480m")} == {20 << 30}
    assert (parse_size("5GB", decimal=True), parse_size("5GiB", decimal=True)) == (5e9, 5 << 30)
    assert [format_size(n) for n in (0, 1023, 13851 << 20, 212 << 30)] == [
        "0B",
        "1K",
        "13.5G",
        "212G",
    ]


def test_durations():
    texts = ("5400", "5400s", "90m", "1h30m", "1.5h", "01:30:00", "0-01:30:00")
    assert set(map(parse_duration, texts)) == {5400}
    assert [format_duration(n) for n in (45, 90, 1860, 7500)] == ["45s", "1m30s", "31m", "2h05m"]
