"""Races between the user and Slurm, played one step at a time with no daemon and no cluster."""

import queue
import re
import time
from pathlib import Path

import pytest

from gpudeck.engine.daemon_step import Pass
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Spec
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.slurm import runner
from gpudeck.engine.targets.slurm.client import SlurmError
from gpudeck.engine.targets.slurm.messages import CANCEL, FieldChange, JobUpdate, SlurmReply
from gpudeck.engine.targets.slurm.queries import SlurmJob
from gpudeck.engine.targets.slurm.readiness import Declined, ready_record
from gpudeck.engine.targets.slurm.script import mark_output, output_path
from gpudeck.engine.targets.slurm.worker import QueueSample


class Play:
    """One job on its way to Slurm. It stands in for the agent, so the test speaks for Slurm."""

    def __init__(self, store, monkeypatch):
        self.store, self.requests, self.replies = store, [], queue.SimpleQueue()
        self.sample, self.cluster = None, Cluster()
        self.environment = {}
        monkeypatch.setattr(runner, "SlurmWorker", lambda *_: self)
        spec = Spec("run", JobOptions(name="a", gpus=0, cwd="/", target="slurm"), ("true",))
        store.write(
            lambda t: t.add([spec._replace(submitter=ShellEnvironment({}, 0).save(t.deck))])
        )
        self.target = runner.SlurmRunner(store.deck)
        self.advance()

    def send(self, request, hurry):
        self.requests.append(request)

    @property
    def job(self):
        return self.store.read(lambda reader: reader.record(1))

    @property
    def called(self):
        return [o.command[0] if o.script else " ".join(o.command) for o in self.requests]

    def advance(self):
        def one_pass(transaction):
            self.target.advance(this := Pass(transaction, Settings()))
            return this.afterwards

        for action in self.store.write(one_pass):
            action()

    def user(self, change):
        self.store.write(lambda t: t.save(change(t.record(1))))
        self.advance()

    def answer(self, output="", error=None):
        self.replies.put(SlurmReply(self.requests[-1].purpose, time.time(), output, error))
        self.advance()

    def shows(self, *jobs, after=1):
        self.sample = QueueSample(time.time() + after, {job.id: job for job in jobs})
        self.advance()

    def node_starts(self, slurm_id, number=1):
        folder = JobFolder(self.store.deck, 1).attempt(number)
        folder.create()
        attempt = AttemptRecord(number, "t", "b", time.time(), remote_id=slurm_id)
        folder.write("start", attempt._asdict())


@pytest.fixture
def play(monkeypatch):
    store = Store(DeckFolder.of_this_host())
    yield Play(store, monkeypatch)
    store.close()


def cancel(record):
    return transitions.stop(record, "cancel", time.time())


def edit(record):
    return record._replace(spec=record.spec._replace(options=record.spec.options.replace(cpus=2)))


def test_a_job_cancelled_during_its_sbatch_is_followed_until_slurm_shows_it_as_over(play):
    play.user(cancel)
    assert play.called == ["sbatch"]
    play.answer("7\n")
    play.answer()
    play.shows(SlurmJob("7", "PENDING"))
    assert (play.called, play.job.remote.id) == (["sbatch", "scancel 7"], "7")
    play.shows(SlurmJob("7", "CANCELLED"))
    assert (play.job.state, play.job.remote) == ("cancelled", None)


def test_an_edited_job_is_sent_again_only_once_its_first_submission_is_over(play):
    play.answer("7\n")
    play.user(edit)
    play.answer()
    play.shows(SlurmJob("7", "PENDING"))
    assert play.called == ["sbatch", "scancel 7"]
    play.shows(SlurmJob("7", "CANCELLED"))
    assert (play.job.state, play.called) == ("queued", ["sbatch", "scancel 7", "sbatch"])
    assert "--cpus-per-task=2" in play.requests[-1].command


def test_a_job_that_we_withdrew_just_as_it_started_queues_again_at_no_cost(play):
    play.answer("7\n")
    play.user(edit)
    play.node_starts("7")
    play.answer()
    play.shows(SlurmJob("7", "RUNNING"))
    assert play.job.state == "running"
    play.shows(SlurmJob("7", "CANCELLED"))
    assert (play.job.state, play.job.failures, play.called[-1]) == ("queued", 0, "sbatch")


def test_a_job_cancelled_just_as_it_started_is_told_to_stop(play):
    play.answer("7\n")
    play.user(cancel)
    play.node_starts("7")
    play.shows(SlurmJob("7", "RUNNING"))
    assert JobFolder(play.store.deck, 1).attempt(1).requests() == {"cancel"}
    play.shows(SlurmJob("7", "CANCELLED"))
    assert (play.job.state, play.called) == ("cancelled", ["sbatch", "scancel 7"])


def test_an_scancel_that_did_not_reach_slurm_is_sent_again(play):
    play.answer("7\n")
    play.user(cancel)
    play.answer(error=SlurmError("Socket timed out", unreachable=True))
    play.advance()
    assert play.called == ["sbatch", "scancel 7", "scancel 7"]


def test_a_change_that_failed_for_an_unknown_reason_is_tried_again_later(play):
    play.answer("7\n")
    play.user(cancel)
    play.answer(error=SlurmError("Job can not be altered now, try again later"))
    play.advance()
    assert (play.called, play.job.remote.cancelled) == (["sbatch", "scancel 7"], False)
    play.target._update_again_at["7"] = 0
    play.advance()
    assert play.called[1:] == ["scancel 7"] * 2


@pytest.mark.parametrize(
    ("words", "in_doubt"),
    [
        ("System submissions disabled", False),
        ("Unable to create job record, try again", False),
        ("Rate limit exceeded, please retry later", False),
        ("Controller is in standby mode, try a different controller", False),
        ("Unexpected missing socket error", True),
        ("Slurm internal error, contact system administrator", True),
        ("Invalid authentication credential", True),
        ("Words that a later version will have", True),
    ],
)
def test_an_error_that_is_not_known_to_be_final_leaves_the_job_queued(play, words, in_doubt):
    play.answer(error=SlurmError(f"Batch job submission failed: {words}"))
    assert (play.job.state, bool(play.job.remote)) == ("queued", in_doubt)
    assert words in play.job.reason


@pytest.mark.parametrize(
    "words",
    [
        "Please try again later; Batch job submission failed: Unspecified error",
        "Batch job submission failed: Invalid account or account/partition combination specified",
        "unrecognized option '--nope'; Try \"sbatch --help\" for more information",
    ],
)
def test_a_known_refusal_fails_the_job_in_slurms_words(play, words):
    play.answer(error=SlurmError(words))
    assert (play.job.state, play.job.reason) == ("failed", f"Slurm refused it: {words}")


@pytest.mark.parametrize(("parents", "state"), [({}, "failed"), ({"9": "5"}, "queued")])
def test_a_dependency_that_slurm_refuses_is_final_only_if_it_is_the_users(play, parents, state):
    play.user(lambda record: record._replace(remote=record.remote._replace(parents=parents)))
    play.answer(error=SlurmError("Batch job submission failed: Job dependency problem"))
    assert play.job.state == state


def test_a_job_that_a_federation_has_moved_to_a_sibling_is_followed_to_its_end(play):
    play.answer("7\n")
    play.shows(SlurmJob("7", "REVOKED"))
    assert (play.job.state, play.called) == ("queued", ["sbatch"])
    play.node_starts("7")
    play.shows(SlurmJob("7", "REVOKED"))
    play.shows(SlurmJob("7", "REVOKED"))
    assert play.job.state == "running"
    notice = "error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T09:12:03 ***"
    Path(output_path(play.store.deck, play.job.remote.token, None)).write_text(notice)
    result = Status(time.time(), stopped="signal").to_json()
    JobFolder(play.store.deck, 1).attempt(1).write("result", result)
    play.shows(SlurmJob("7", "REVOKED"))
    assert play.job.state == "cancelled"


def test_a_job_with_a_comment_of_its_own_is_found_by_its_output(play):
    output = next(word for word in play.requests[-1].command if word.startswith("--output="))
    play.answer(error=SlurmError("Socket timed out", unreachable=True))
    play.shows(SlurmJob("7", "PENDING", comment="mine", output=output.removeprefix("--output=")))
    assert (play.job.remote.id, play.called) == ("7", ["sbatch"])


def test_a_look_from_before_the_submission_does_not_end_it(play):
    play.answer("7\n")
    play.shows(after=-60)
    assert (play.job.state, play.job.remote.id) == ("queued", "7")


def test_a_submission_in_doubt_is_found_by_its_token_and_the_doubt_is_forgotten(play):
    token = play.job.remote.token
    play.answer(error=SlurmError("Socket timed out", unreachable=True))
    assert list(play.target._unconfirmed.doubted_at) == [token]
    play.shows(SlurmJob("7", "PENDING", comment=f"gpudeck:{token}"))
    assert (play.job.remote.id, play.called) == ("7", ["sbatch"])
    assert not play.target._unconfirmed.doubted_at


@pytest.mark.parametrize("why", ["edited", "given up", "twice"])
def test_a_submission_that_is_no_longer_the_jobs_declines_to_run(play, why):
    token = play.job.remote.token
    assert ready_record(play.store.deck, 1, token, "7").ready
    if why == "given up":
        play.answer(error=SlurmError("Socket timed out", unreachable=True))
        play.shows(after=1000)
        assert play.job.remote is None or play.job.remote.token != token
    else:
        play.answer("8\n" if why == "twice" else "7\n")
        play.user(edit if why == "edited" else lambda record: record)
    with pytest.raises(Declined):
        ready_record(play.store.deck, 1, token, "7")


def test_a_node_failure_is_not_taken_for_the_requeue_that_came_before_it(play):
    play.answer("7\n")
    deck = play.store.deck
    notice = "error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T09:12:03 DUE TO JOB REQUEUE ***\n"
    for number in 1, 2:
        play.node_starts("7", number)
        play.shows(SlurmJob("7", "RUNNING"))
        mark_output(deck, play.job)
        if number == 1:
            Path(output_path(deck, play.job.remote.token, None)).write_text(notice)
        play.shows(SlurmJob("7", "PENDING"))
    assert [attempt.reason for attempt in play.job.attempts] == [
        "requeued by Slurm",
        "requeued by Slurm after its node failed",
    ]


@pytest.mark.parametrize("change", [CANCEL, FieldChange("held", True), FieldChange("nice", 5)])
def test_the_tasks_of_an_array_are_changed_in_one_request(change):
    ids = *(f"7_{task}" for task in range(5000) if task != 3), "9"
    command = JobUpdate(change, ids).request().command
    assert re.search(r"[ =]7_\[0-2,4-4999\][ ,]9( |$)", " ".join(command))


def test_slurm_hears_of_a_large_action_once_it_is_over(play, monkeypatch):
    play.answer("7\n")
    monkeypatch.setattr(runner, "FLOOD", 1)
    monkeypatch.setattr(runner, "QUIET", 600)
    play.user(cancel)
    play.advance()
    assert play.called == ["sbatch"]
    monkeypatch.setattr(runner, "QUIET", 0)
    play.advance()
    assert play.called == ["sbatch", "scancel 7"]
