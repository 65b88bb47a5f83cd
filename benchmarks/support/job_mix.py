"""The mix of jobs that the soak queues, and the audit of what became of them.

Each attempt signs a ledger and locks its GPUs, so the audit does not rest on the deck's word.
"""

import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gpudeck import Deck, Job
from gpudeck.engine.model.draft import Draft
from tests.support.weights import nudged, random_weights, save_model

BAD_GPU = 5
SIGN = "echo $GPUDECK_JOB_ID $GPUDECK_ATTEMPT >> ledger\n"
# The locks pass to the job's children, and last until the last of them has ended.
PROLOGUE = """
set -- $(echo $CUDA_VISIBLE_DEVICES | tr , ' ')
[ -z "$1" ] || { exec 8> gpu$1; flock -n $SHARE 8 || echo $GPUDECK_JOB_ID >> clashes; }
[ -z "$2" ] || { exec 9> gpu$2; flock -n 9 || echo $GPUDECK_JOB_ID >> clashes; }
if [ -e "bad-gpu$1" ] || [ -e "bad-gpu$2" ]; then
    echo $GPUDECK_JOB_ID >> spoilt
    echo "RuntimeError: CUDA error: uncorrectable ECC error encountered" >&2; exit 1
fi
"""
TRAINING = 'for n in $(seq 40); do echo "step $n/40 loss 0.$((990 - n))"; done; sleep 0.2'
HANGS_ONCE = """
[ $GPUDECK_ATTEMPT = 1 ] || exit 0
for n in $(seq 1000); do
    [ $n -gt 30 ] && echo "still here" || echo "step $n/90 loss 0.$((990 - n))"; sleep 0.1
done; exit 9
"""
TRIAL = """
echo $GPUDECK_JOB_ID $X >> trials
for n in 1 2 3; do echo "step $n/3 loss 0.$X"; done
"""


class Kind(NamedTuple):
    share: int
    script: str | None  # None for a real merge
    options: dict[str, Any]
    exit_code: int = 0
    attempts: int | None = 1  # None where preemption may add some


KINDS = {
    "cpu": Kind(25, "true", {"gpus": 0}),
    "train": Kind(20, TRAINING, {"gpus": 1, "group": "study"}),
    "wide": Kind(6, "sleep 0.1", {"gpus": 2, "priority": 1}),
    "shared": Kind(10, "sleep 0.1", {"gpu_memory": "8G", "env": {"SHARE": "-s"}}),
    "locked": Kind(4, "true", {"gpus": 0, "lock": "disk"}),
    "yielding": Kind(4, "sleep 0.5", {"gpus": 1, "preemptible": True}, attempts=None),
    "escaping": Kind(4, "setsid sleep 0.3 & sleep 0.1", {"gpus": 1}),
    "chatty": Kind(3, "seq 20000", {"gpus": 0}),
    "failing": Kind(5, "echo 'ValueError: no good' >&2; exit 3", {"gpus": 1}, exit_code=3),
    "flaky": Kind(5, "[ $GPUDECK_ATTEMPT = 2 ]", {"gpus": 0, "retries": 1}, attempts=2),
    "dependent": Kind(13, "true", {"gpus": 0}),
    "hanging": Kind(1, HANGS_ONCE, {"gpus": 0, "hang_timeout": 2, "retries": 1}, attempts=2),
    "merge": Kind(1, None, {}),
    # These come in sweeps of their own.
    "trial": Kind(0, TRIAL, {"gpus": 1, "env": {"X": "${x}"}}),
    "packed": Kind(0, "sleep 0.${n}", {"gpus": 1, "target": "cluster", "pack": 4}),
}


class Mix:
    def __init__(self, deck: Deck, folder: Path, seed: int) -> None:
        self.kinds: dict[int, str] = {}
        self.cancelled: set[int] = set()
        self._deck, self._folder, self._random = deck, folder, random.Random(seed)
        weights = random_weights()
        self._models = [str(save_model(folder / f"model{n}", nudged(weights, n))) for n in (1, 2)]

    def add(self, count: int) -> None:
        names = self._random.choices(list(KINDS), [k.share for k in KINDS.values()], k=count)
        drafts = [self._draft(name, len(self.kinds) + n) for n, name in enumerate(names)]
        self.kinds.update(zip(self._deck.queue(drafts), names, strict=True))

    def add_search(self, trials: int) -> None:
        draft = self._draft("trial", len(self.kinds))
        drafts = self._deck.search(draft, {"x": "100:999"}, trials=trials, parallel=4)
        self.kinds.update(dict.fromkeys(self._deck.queue(drafts), "trial"))

    def add_pack(self, points: int) -> None:
        drafts = self._deck.sweep([self._draft("packed", len(self.kinds))], {"n": range(points)})
        self.kinds.update(dict.fromkeys(self._deck.queue(drafts), "packed"))

    def spoil_a_gpu(self) -> None:
        """From now on one GPU fails every job, and no driver says so."""
        (self._folder / f"bad-gpu{BAD_GPU}").touch()

    def _draft(self, name: str, number: int) -> Draft:
        kind = KINDS[name]
        options = {"name": f"{name}-{number}", "cwd": str(self._folder), **kind.options}
        if name == "dependent" and self.kinds:
            options["after"] = [max(1, len(self.kinds) - self._random.randrange(20))]
        if kind.script is None:
            output = str(self._folder / f"merged/{number}")
            merge = {"method": "linear", "model": self._models, "weight": 0.5, "output": output}
            return Draft(None, options, "merge", merge)
        prologue = "" if name == "packed" else PROLOGUE  # Slurm's GPUs are not this machine's
        return Draft(["sh", "-c", SIGN + prologue + kind.script], options)

    def _lines(self, name: str) -> list[tuple[int, ...]]:
        path = self._folder / name
        lines = path.read_text().splitlines() if path.exists() else []
        return [tuple(map(int, line.split())) for line in lines]

    def faults(self) -> Iterator[str]:
        """Whatever was lost, run twice, or ended wrongly."""
        signed = Counter(self._lines("ledger"))
        yield from (f"job {j} ran attempt {a} twice" for (j, a), n in signed.items() if n > 1)
        yield from (f"job {job} found its GPU taken" for (job,) in self._lines("clashes"))
        spoilt = Counter(job for (job,) in self._lines("spoilt"))
        runs = Counter(job for job, _ in signed) - spoilt
        jobs = {job.id: job for job in self._deck.jobs()}
        yield from (f"job {job} is gone" for job in self.kinds.keys() - jobs.keys())
        yield from self._faults_of_searches(jobs)
        set_aside = [gpu.index for gpu in self._deck.gpus() if gpu.set_aside]
        if set_aside != [BAD_GPU] * (self._folder / f"bad-gpu{BAD_GPU}").exists():
            yield f"GPUs {set_aside} are set aside, after {spoilt.total()} failures on the bad one"
        for job in jobs.values():
            kind, ran = KINDS[self.kinds[job.id]], runs[job.id]
            if job.id in self.cancelled and job.state != "done":
                # One that failed just as it was cancelled is not retried.
                right = job.state in ("cancelled", "failed") and ran <= job.attempt
            elif any(jobs[parent].state != "done" for parent in job.after):
                right = job.state == "blocked" and not ran
            elif kind.script is None:
                right = job.state == "done" and job.attempt == 1
                right = right and Path(job.output, "model.safetensors").exists()
            else:
                right = job.state == ("failed" if kind.exit_code else "done")
                right = right and job.exit_code == kind.exit_code and signed[job.id, job.attempt]
                right = right and kind.attempts in (None, ran)
            if not right:
                yield f"job {job.id} ({job.name}) ran {ran} times and is {job.state}: {job.reason}"

    def _faults_of_searches(self, jobs: dict[int, Job]) -> Iterator[str]:
        trials = [(jobs[job], x) for job, x in self._lines("trials") if job in jobs]
        for job, x in trials:
            if job.params["x"] != x:
                yield f"job {job.id} ran with {x} and is credited with {job.params['x']}"
        tried = Counter((job.sweep, x) for job, x in trials)
        yield from (f"{sweep} tried {x} twice" for (sweep, x), n in tried.items() if n > 1)
