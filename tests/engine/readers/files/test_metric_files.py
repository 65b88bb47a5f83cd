from gpudeck.engine.readers.files.tensorboard import EventFile
from tests.support.runs import RECORDED, Run

EVENTS = (RECORDED / "tensorboard" / "events.out.tfevents.1").read_bytes()


def test_an_ambiguous_number_is_left_out_until_another_shows_the_decimal_mark(tmp_path):
    run = Run(tmp_path)
    (table := run.output / "metrics.csv").write_text("step;loss;n\n1;1,234;7\n")
    assert run.poll().metrics == {"n": 7}
    with table.open("a") as file:
        file.write("2;0,5;8\n")
    assert run.poll().metrics == {"loss": 0.5, "n": 8}
    assert run.series("loss") == {1: 1.234, 2: 0.5}


def test_thousands_among_decimal_points_do_not_become_a_fraction(tmp_path):
    run = Run(tmp_path)
    (run.output / "metrics.csv").write_text('step,loss,n\n1,0.5,"1,234"\n"2,000",0.4,1\n')
    assert run.finish().metrics == {"loss": 0.5}


def scalars(path, data):
    path.write_bytes(data)
    file = EventFile(str(path))
    return [(r.step, *pair) for r in file.readings(len(data)) for pair in r.metrics.items()]


def test_an_event_file_that_is_cut_short_gives_its_whole_records(tmp_path):
    whole = scalars(tmp_path / "events", EVENTS)
    for size in range(0, len(EVENTS), 7):
        found = scalars(tmp_path / "events", EVENTS[:size])
        assert found == whole[: len(found)]
    assert len(found) == len(whole) - 1


def test_a_damaged_event_costs_no_other(tmp_path):
    whole = scalars(tmp_path / "events", EVENTS)
    at = EVENTS.index(b"\x0a\x0aLoss/train")  # the key and the length of the first such tag
    damaged = EVENTS[:at] + b"\x0f" + EVENTS[at + 1 :]  # there is no wire type 7
    assert scalars(tmp_path / "events", damaged) == whole[1:]
