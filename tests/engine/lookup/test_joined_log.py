import pytest

from gpudeck.engine.lookup.joined_log import JoinedLog


@pytest.fixture
def files(tmp_path):
    def append(name, text):
        with open(tmp_path / name, "a") as file:
            file.write(text)

    return JoinedLog([str(tmp_path / "out"), str(tmp_path / "err")], ["hunter22"]), append


def test_what_was_read_keeps_its_offsets_as_both_files_grow(files):
    log, append = files
    append("out", "one hunter22\n")
    append("err", "bar")
    assert not log.refresh()
    append("out", "two\n")
    assert log.refresh()
    whole = b"one ********\nbar\ntwo\n"
    assert log.size == len(whole)
    spans = [(start, end) for end in range(len(whole) + 3) for start in range(end)]
    assert [log.read(*span) for span in spans] == [whole[start:end] for start, end in spans]


def test_a_file_that_is_cut_starts_the_log_anew(files, tmp_path):
    log, append = files
    with pytest.raises(FileNotFoundError):
        log.refresh()
    append("err", "first run\n")
    log.refresh()
    (tmp_path / "err").write_text("again\n")
    assert (log.refresh(), log.read(0, 99)) == (False, b"again\n")


def test_a_follower_never_runs_two_files_lines_together(files):
    log, append = files
    copied = []
    append("out", "old\nlast")
    append("err", "error\n")
    follower = log.follow(copied.append, lines=1)
    follower.copy(final=False)
    append("out", "more\n")
    follower.copy(final=True)
    assert b"".join(copied) == b"last\nerror\nmore\n"
