def test_a_report_has_short_flags_and_variables_but_no_output_or_secret(deck, tmp_path):
    jobs = [
        deck.run(
            ["true", "-b", size, "--model", name, "--out", f"runs/{name}"],
            env=[f"WD=0.{size}", f"HF_TOKEN=hf_secret{size}"],
            output=f"runs/{name}",
            cwd=str(tmp_path),
            gpus=0,
        )
        for size, name in (("2", "small"), ("4", "large"))
    ]
    deck.wait(jobs)
    assert [row.params for row in deck.report()] == [
        {"b": 2, "model": "small", "WD": 0.2},
        {"b": 4, "model": "large", "WD": 0.4},
    ]
