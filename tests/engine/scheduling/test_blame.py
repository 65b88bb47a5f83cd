"""A GPU is blamed for failures that happen there, and not elsewhere."""

import pytest

from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.model.run import Diagnosis, RunSummary
from gpudeck.engine.scheduling import blame

ECC, ILLEGAL = "cuda error: uncorrectable ecc error", "cuda error: an illegal memory access"


def symptom(cause, evidence, **fields):
    summary = RunSummary(diagnosis=Diagnosis(cause, evidence, 1, ""))
    return blame.symptom_of(Status(0, summary=summary, **fields))


def guilty(message, places, sound="", doubted="", gpus=4):
    strikes = [blame.Strike(n, 1, on, message, "train", n, 1, True) for n, on in enumerate(places)]
    found = blame.suspect(strikes[-1], strikes, doubted)
    return found if found and blame.is_guilty(found, strikes[-1], strikes, sound, gpus) else None


def test_a_programs_own_mistakes_are_no_symptom():
    assert symptom("cuda_error", "CUDA error: device-side assert triggered") is None
    assert symptom("cuda_oom", "CUDA error: out of memory") is None
    assert symptom("exception", "KeyError: 'ecco'") is None
    assert symptom("signal", None, exit_code=139) == "crash"
    first, second = (symptom("cuda_error", f"[rank{n}]: CUDA error {n} at 0x{n}f") for n in (1, 2))
    assert first == second is not None


@pytest.mark.parametrize(
    ("cause", "evidence", "exit_code", "expected"),
    [
        (None, None, 1, "exit code 1"),
        ("signal", None, 134, "abort"),
        ("signal", None, 137, None),
        ("exception", "OSError: no GPU 3", 1, "oserror: no gpu "),
        ("exception", "KeyError: 'lr'", 1, None),
        ("exception", "RuntimeError: found two devices, cuda:0 and cpu", 1, None),
        ("cuda_oom", "CUDA out of memory", 1, None),
    ],
)
def test_which_failures_are_unexplained(cause, evidence, exit_code, expected):
    summary = RunSummary(diagnosis=cause and Diagnosis(cause, evidence, 1, ""))
    assert blame.unexplained_symptom(Status(0, summary=summary, exit_code=exit_code)) == expected


@pytest.mark.parametrize(
    ("message", "places", "facts", "expected"),
    [
        (ECC, ["a"], {}, None),
        (ECC, ["a"], {"doubted": "a"}, "a"),
        (ECC, ["a", "a"], {"gpus": 1}, "a"),
        (ECC, ["a", "b", "a"], {}, "a"),
        (ECC, ["a", "b", "a"], {"gpus": 2}, None),
        (ECC, ["ab", "ab"], {}, None),
        (ECC, ["ab", "bc"], {}, "b"),
        (ILLEGAL, ["a", "a", "a"], {}, None),
        (ILLEGAL, ["a", "a"], {"sound": "b"}, None),
        (ILLEGAL, ["a", "a", "a"], {"sound": "b"}, "a"),
        (ILLEGAL, ["b", "a", "a", "a"], {"sound": "bc"}, None),
        (ILLEGAL, ["b", "a", "a", "a"], {"sound": "cd"}, "a"),
    ],
)
def test_which_gpu_is_blamed(message, places, facts, expected):
    assert guilty(message, places, **facts) == expected
