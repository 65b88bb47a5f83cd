from gpudeck.engine.reports.evaluations import ScoreNames


def columns(*bases):
    names = ScoreNames()
    for basis in bases:
        names.add(basis, ["loss"])
    return [name for basis in bases for name in names.apart(basis, {"loss": 1.0})]


def test_scores_share_a_column_only_if_they_were_taken_alike():
    hard, easy = ("/d/hard.jsonl", ""), ("/d/easy.jsonl", "")
    assert columns(hard, hard) == ["loss", "loss"]
    assert columns(hard, easy) == ["hard/loss", "easy/loss"]
    assert columns(hard, ("/d/hard.jsonl", "limit=2")) == ["loss", "limit=2/loss"]
    assert len(set(columns(hard, ("/e/hard.jsonl", "")))) == 2
