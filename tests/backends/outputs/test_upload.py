"""Uploads by the real huggingface_hub, to a stand-in server."""

import json

import pytest

from gpudeck.backends.outputs.destination import building
from gpudeck.backends.outputs.upload import HubOptions, with_upload
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.common.errors import UserError
from tests.support.hub_server import TEAM, TOKEN, USER, hub  # noqa: F401

REPO = f"{USER}/tuned"
FILES = {"model.safetensors": b"weights", "README.md": b"---\ntags: [a]\n---\n"}


class Job:
    def __init__(self, server, folder):
        self.hub, self.output, self.data = server, folder / "tuned", folder / "data.jsonl"
        self.data.write_text("rows")
        self.files, self.runs = dict(FILES), 0

    def run(self, **values):
        options = HubOptions(output=str(self.output), **{"push_to_hub": True, **values})
        return with_upload(options, lambda: self._work(options), inputs=[self.data])

    def _work(self, options):
        self.runs += 1
        with building(options, "train") as folder:
            for name, data in self.files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(data)
        return {"loss": 1.5}

    def fail_to_upload(self):
        self.hub.refuse_commits = True
        with pytest.raises(UserError, match=r"upload to .* failed.*only upload"):
            self.run()
        self.hub.refuse_commits = False


@pytest.fixture
def job(request, tmp_path):
    return Job(request.getfixturevalue("hub"), tmp_path)


def test_the_result_goes_up_without_the_runs_working_files(job):
    job.files |= {"checkpoint-5/optimizer.pt": b"x", "training_args.bin": b"x", "runs/log": b"x"}
    assert job.run() == {"loss": 1.5, "hub_url": f"{job.hub.url}/{REPO}"}
    assert (job.hub.repos, job.hub.private) == ({REPO: FILES}, set())


def test_a_note_in_the_output_stays_here_and_does_not_make_a_retry_work_again(job):
    job.fail_to_upload()
    (job.output / "notes.md").write_text("private")
    job.run()
    assert (job.runs, job.hub.repos[REPO]) == (1, FILES)


@pytest.mark.parametrize(("base", "sent"), [("/home/me/gpt2", "./gpt2"), ("lab/gpt2", "lab/gpt2")])
def test_configs_go_up_without_local_paths_or_tokens(job, base, sent):
    adapter = json.dumps({"base_model_name_or_path": base}).encode()
    tokenizer = {"vocab_file": "/home/me/vocab.json", "token": TOKEN, "eos_token": "/s"}
    job.files["adapter_config.json"] = adapter
    job.files["tokenizer_config.json"] = json.dumps(tokenizer).encode()
    job.run()
    there = {name: json.loads(data) for name, data in job.hub.repos[REPO].items() if "json" in name}
    assert there == {
        "adapter_config.json": {"base_model_name_or_path": sent},
        "tokenizer_config.json": {"vocab_file": "vocab.json", "eos_token": "/s"},
    }
    assert (job.output / "adapter_config.json").read_bytes() == adapter


def test_nothing_is_sent_unless_asked(job):
    assert job.run(push_to_hub=False, hub_repo_id="named") == {"loss": 1.5}
    assert not job.hub.requests


def test_a_private_repository_of_a_team(job):
    job.run(hub_repo_id=f"{TEAM}/ours", private=True)
    assert job.hub.private == {f"{TEAM}/ours"}


def test_private_never_uploads_to_a_public_repository(job):
    job.hub.repos[REPO] = {}
    with pytest.raises(UserError, match="exists and is public"):
        job.run(private=True)
    assert job.runs == 0


def scoped(name, *permissions):
    scope = {"entity": {"name": name}, "permissions": permissions}
    return {"role": "fineGrained", "fineGrained": {"scoped": [scope]}}


@pytest.mark.parametrize(
    ("token", "rights", "repo", "message"),
    [
        ("", {}, None, "needs a Hub token"),
        ("hf_" + "x" * 34, {}, None, "did not accept"),
        (TOKEN, {"role": "read"}, None, "may only read"),
        (TOKEN, {"role": "write"}, "others/tuned", "may not write to others/tuned"),
        (TOKEN, scoped(USER, "repo.content.read"), None, "may not write"),
    ],
)
def test_the_token_is_checked_before_the_work(token, rights, repo, message, job, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", token)
    job.hub.rights = rights
    with pytest.raises(UserError, match=message) as caught:
        job.run(hub_repo_id=repo)
    assert (caught.value.cause, job.runs) == ("auth", 0)
    assert "hf_" not in str(caught.value)


def test_a_token_for_just_this_repository_is_enough(job):
    job.hub.rights = scoped(REPO, "repo.write")
    job.run()
    assert job.hub.repos[REPO] == FILES


def test_a_failed_upload_keeps_the_result_and_a_retry_only_uploads(job):
    job.fail_to_upload()
    assert (job.output / "model.safetensors").read_bytes() == b"weights"
    assert job.run(hub_repo_id="renamed")["loss"] == 1.5
    assert (job.runs, job.hub.repos[f"{USER}/renamed"]) == (1, FILES)
    job.run()
    assert job.runs == 2


def test_a_retry_works_again_if_an_input_has_changed(job):
    job.fail_to_upload()
    job.data.write_text("other rows")
    job.run()
    assert job.runs == 2


def test_a_retry_works_again_if_the_result_was_damaged(job):
    job.fail_to_upload()
    (job.output / "model.safetensors").unlink()
    job.run()
    assert (job.runs, job.hub.repos[REPO]) == (2, FILES)


def test_earlier_shards_do_not_outlive_the_weights_that_replace_them(job):
    stale = ["model-00001-of-00002.safetensors", "model.safetensors.index.json"]
    others = ["paper.pdf", "model-v1/model.safetensors", "adapter_math/adapter_config.json"]
    job.hub.repos[REPO] = dict.fromkeys([*stale, "adapter_config.json", *others], b"old")
    job.run()
    assert job.hub.repos[REPO] == {**FILES, **dict.fromkeys(others, b"old")}


def test_a_name_that_the_hub_would_refuse_is_caught_at_submit():
    with pytest.raises(UserError, match="cannot name") as caught:
        HubOptions(output="/runs/my model", push_to_hub=True).check(CheckContext("/", ""))
    assert caught.value.key == "hub_repo_id"
