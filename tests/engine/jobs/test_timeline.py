"""Which attempts a job must consider as having run beside it."""

from gpudeck.engine.jobs import timeline


def test_an_ended_attempt_leaves_the_open_ones_and_is_still_found_by_its_time(deck):
    (first,) = deck.wait(deck.run("true"))
    deck.wait(deck.run("true"))
    assert [(job.id, number) for job, number in timeline.open_attempts(deck.folder)] == [(2, 1)]
    since = timeline.attempts_since(deck.folder, first.submitted_at)
    assert sorted(job.id for job, _ in since) == [1, 2]
