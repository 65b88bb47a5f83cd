"""What counts as news."""

from gpudeck.engine.notifications.ledger import Mark
from gpudeck.engine.notifications.rules import REPEAT, Batch, Member, news
from gpudeck.engine.notifications.wording import Message, bundled

USUAL = ("failed", "hung", "group_ended")


class Listener:
    """Shows the rules one state of a batch after another, each twice, and returns the news."""

    def __init__(self, events=USUAL, is_group=True):
        self.events, self.is_group, self.mark = events, is_group, Mark()

    def __call__(self, *members, now=1e9):
        batch = Batch(members, self.is_group)
        notices, self.mark = news(batch, self.mark, self.events, now)
        assert news(batch, self.mark, self.events, now) == ([], self.mark)
        return [(notice.about, *notice.jobs) for notice in notices]


def done(job, at=None):
    return Member(job, "done", 1, at or job)


def failed(job, cause="cuda_oom", at=None):
    return Member(job, "failed", 1, at or job, cause)


def running(job, *warnings, attempt=1):
    return Member(job, "running", attempt, warnings=warnings)


def test_a_sweep_tells_each_cause_once_and_then_its_end():
    told, jobs, hear = [], [Member(job, "queued") for job in range(1, 201)], Listener()
    for job in range(1, 201):
        jobs[job - 1] = done(job) if job % 2 else failed(job, "nccl" if job == 50 else "cuda_oom")
        told += hear(*jobs)
    assert told == [("ended", 2), ("ended", 50), ("batch_ended", *range(1, 201))]


def test_started_and_done_are_told_once_for_a_batch():
    hear = Listener(("started", "done"))
    assert hear(running(1), Member(2, "queued")) == [("started", 1)]
    assert hear(done(1), running(2)) == []
    assert hear(done(1), done(2)) == [("batch_ended", 1, 2)]


def test_a_lone_job_is_told_of_by_default_only_when_it_fails_and_again_after_a_retry():
    hear = Listener(is_group=False)
    assert hear(done(1)) == [] and hear.mark == Mark()
    assert hear(failed(1)) == [("ended", 1)]
    assert hear(running(1, attempt=2)) == []
    assert hear(failed(1, at=9)) == [("ended", 1)]
    assert Listener(("done",), is_group=False)(done(1)) == [("ended", 1)]
    assert Listener(("done",), is_group=False)(failed(1)) == []


def test_a_failure_that_ends_its_group_is_one_message():
    assert Listener()(failed(1), Member(2, "blocked")) == [("batch_ended", 1)]
    assert Listener(("failed",))(failed(1), Member(2, "blocked")) == [("ended", 1)]


def test_a_group_that_is_used_again_ends_again():
    hear = Listener()
    assert hear(done(1), done(2)) == [("batch_ended", 1, 2)]
    assert hear(done(1), done(2), running(3)) == []
    assert hear(done(1), done(2), done(3)) == [("batch_ended", 3)]


def test_what_the_user_did_is_no_news_but_a_sweep_that_holds_itself_is():
    assert Listener()(Member(1, "cancelled", 1, 5), Member(2, "cancelled", 0, 5)) == []
    assert Listener()(done(1), Member(2, "held")) == []
    held = [Member(job, "held", held_for="no such metric") for job in (2, 3)]
    assert Listener()(done(1), *held) == [("held", 2)]


def test_hangs_are_told_together_and_later_ones_after_a_while():
    hear, first = Listener(), (running(1, "hung"), running(2, "hung"))
    assert hear(*first, running(3, "slowdown")) == [("hung", 1, 2)]
    assert hear(*first, running(3, "hung"), now=1e9 + 60) == []
    assert hear(*first, running(3, "hung"), now=1e9 + REPEAT) == [("hung", 3)]
    assert hear(*first, running(3, "hung"), now=1e9 + 9 * REPEAT) == []
    assert Listener(("warning",))(running(1, "disk", "hung")) == [("warning", 1)]


def test_many_messages_at_once_become_one_with_the_failures_first():
    messages = [Message(f"box: #{job} done", ["fine"], "success") for job in range(30)]
    (one,) = bundled([*messages, Message("box: #30 failed", ["why"], "failure")], "box")
    assert (one.title, one.level) == ("box: 31 notifications", "failure")
    assert one.lines[0] == "#30 failed. why" and "21 more" in one.lines[-1]
    assert bundled(messages[:3], "box") == messages[:3]
