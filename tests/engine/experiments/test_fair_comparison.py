from pathlib import Path

from gpudeck.engine.experiments.fair_comparison import Run, batch_of, by_setting
from gpudeck.engine.experiments.prune_rule import PruneRule
from tests.support.decks import in_state
from tests.support.experiments import write


def leaders(judged, *others):
    own, curves = by_setting(judged, [judged, *others])
    return PruneRule().ahead(own, judged.total, curves)


def by_batch(job, batch, floor, share=1.0, total_known=True):
    """A run over 6,400 examples, whose loss falls with the examples that it has seen."""
    total = 6400 // batch
    curve = {s: floor + 100 / (s * batch) for s in range(5, int(total * share) + 1, 5)}
    return Run(job, str(job), curve, total if total_known else None, batch)


def test_a_small_batch_is_not_stopped_for_having_seen_less():
    for known in (True, False):
        large = [by_batch(job, batch, 0.5, 1, known) for job, batch in ((2, 64), (3, 128))]
        for share in (0.03, 0.05, 0.1, 0.25, 0.5):
            winner = by_batch(1, 4, 0.49, share, known)
            own, curves = by_setting(winner, [winner, *large])
            assert PruneRule(warmup=1).ahead(own, winner.total, curves) == []
        assert leaders(by_batch(1, 4, 0.9, 0.5, known), *large) == [2, 3]


def test_the_batch_counts_accumulation_but_not_evaluation():
    params = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 8, "rank": 16}
    assert batch_of({**params, "eval_batch_size": 64, "batch_norm": True}) == 32


def flat(job, setting, value):
    return Run(job, setting, dict.fromkeys(range(1, 6), value), 10, 1)


def test_an_unlucky_seed_is_judged_with_the_rest_of_its_setting():
    rivals = [flat(3, "b", 2), flat(4, "b", 2.1), flat(5, "c", 2.2), flat(6, "c", 2.3)]
    assert leaders(flat(1, "a", 2.5), flat(2, "a", 1), *rivals) == []
    assert leaders(flat(1, "a", 2.5), flat(2, "a", 2.4), *rivals) == [3, 5]
    assert leaders(flat(1, "a", 9), flat(2, "a", 1), flat(3, "a", 1)) == []


def test_a_setting_is_stopped_with_all_its_seeds(deck):
    script = r"""
        for step in 1 2 3 4 5; do
            echo "{\"step\": $step, \"total\": 10, \"metrics\": {\"eval_loss\": $1.$2}}"
        done >> "$GPUDECK_EVENTS"
        test "$1" = 1 || until test -e go; do sleep 0.05; done
    """
    write(script, "fit.sh")
    study = """
        jobs:
          fit:
            run: sh fit.sh ${lr} ${seed}
            sweep: {lr: [1, 5], seed: [1, 9]}
            prune: true
            lock: one-at-a-time
    """
    jobs = deck.submit(write(study))
    in_state(deck, jobs[2], "pruned")
    Path("go").touch()
    ended = deck.wait(timeout=60)
    assert [job.state for job in ended] == ["done", "done", "pruned", "pruned"]
    assert ended[3].attempt == 0
