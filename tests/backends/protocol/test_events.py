import json

import gpudeck


def test_log_appends_events_inside_a_job_and_does_nothing_outside(tmp_path, monkeypatch):
    gpudeck.log(step=1, loss=9)
    monkeypatch.setenv("GPUDECK_EVENTS", str(tmp_path / "events"))
    gpudeck.log(step=40, total=960, loss=0.41)
    event = json.loads((tmp_path / "events").read_text())
    assert event == {"time": event["time"], "step": 40, "total": 960, "metrics": {"loss": 0.41}}
