from gpudeck.engine.model.job import Attempt
from gpudeck.engine.model.run import Diagnosis
from gpudeck.widgets.details import Details, DetailsPanel
from tests.support.screens import NOW, Stage, job, row, text_of


async def test_details_lead_with_the_diagnosis_and_leave_nothing_out():
    failed = job(
        state="failed",
        after=(9, 10),
        diagnosis=Diagnosis("cuda_oom", "OutOfMemoryError: [rank0]", 41, "Use a smaller batch."),
        attempts=(Attempt(1, "failed", None, (0, 1), NOW - 90, NOW, None, 9, "log"),),
        provenance={"command": ["sh", "-c", "a, b"], "git": {"commit": "7906781"}},
    )
    async with Stage(panel := DetailsPanel("Details")).run_test(size=(80, 40)):
        panel.show(Details(failed, NOW, [row(9, "done", name="tokenize")]))
        text = " ".join(text_of(panel).split())
    facts = [
        "CUDA out of memory",
        "line 41 OutOfMemoryError: [rank0]",
        "Use a smaller batch.",
        "python train.py",
        "#9 ✓ done tokenize",
        "#10 removed",
        "1m30s · GPU 0,1 · SIGKILL",
        "command sh -c 'a, b'",
        "git.commit 7906781",
    ]
    places = [text.index(fact) for fact in facts]
    assert places == sorted(places)


async def test_sizes_have_units_and_like_gpus_are_counted():
    card = {"name": "H100", "memory_total": 80 << 30}
    machine = {"memory": 64 << 30, "disk": {"total": 2 << 40, "free": None}, "gpus": [card] * 2}
    async with Stage(panel := DetailsPanel("Details")).run_test(size=(80, 40)):
        panel.show(Details(job(provenance=machine, result={"size": 3 << 30, "steps": 4096}), NOW))
        text = " ".join(text_of(panel).replace("│", "").split())
    assert "size 3G steps 4096" in text
    assert "memory 64G disk.total 2T gpus 2 × H100 80G" in text
