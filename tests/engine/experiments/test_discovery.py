from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from tests.support.experiments import planned, refusal, run, write
from tests.support.weights import NORM, random_weights, save_model

SOUP = """
    merge_method: linear
    models:
      - {model: a, parameters: {weight: 1}}
      - {model: b, parameters: {weight: 3}}
"""


def test_a_mergekit_config_is_merged_and_again_once_it_changes(deck, tmp_path):
    a, b = random_weights(0), random_weights(1)
    save_model(tmp_path / "mixes/a", a)
    save_model(tmp_path / "mixes/b", b)

    def merged():
        return load_file("mixes/runs/soup/soup/model.safetensors")[NORM]

    write(SOUP, "mixes/soup.yml")
    assert run(deck, "mixes") == ["soup"]
    np.testing.assert_allclose(merged(), (a[NORM] + 3 * b[NORM]) / 4, rtol=1e-5)
    assert run(deck, "mixes") == []  # nor is the output's copy of the config taken for a new one
    assert run(deck, "mixes/soup.yml", set={"models.1.parameters.weight": 1}) == ["soup"]
    np.testing.assert_allclose(merged(), (a[NORM] + b[NORM]) / 2, rtol=1e-5)


def test_a_config_that_an_experiment_uses_is_part_of_that_job(deck, tmp_path):
    save_model(tmp_path / "a", random_weights(0))
    save_model(tmp_path / "b", random_weights(1))
    write(SOUP, "soup.yml")
    write("jobs: {mix: {merge: soup.yml}}")
    assert run(deck, ".") == ["mix"]
    write(SOUP + "    # a comment\n", "soup.yml")
    assert run(deck, ".") == []
    assert deck.job(1).stale is None
    write(SOUP.replace("3", "2"), "soup.yml")
    assert deck.job(1).stale == "soup.yml changed"
    assert run(deck, ".") == ["mix"]


def test_a_mistake_in_a_mergekit_config_gives_its_line_once(deck):
    message = refusal(deck, write(SOUP.replace("linear", "liner"), "soup.yml"))
    assert "soup.yml:1:" in message and message.count("soup.yml") == 1 and "'linear'" in message


def test_a_folder_is_searched_past_data_settings_and_notebook_copies(deck):
    write("jobs: {a: {run: ls}}", "all/one.yaml")
    write('{"jobs": {"b": {"run": "ls"}}}', "all/deep/er/two.json")
    write("jobs: {a: {run: ls}}", "all/.ipynb_checkpoints/one-checkpoint.yaml")
    write('[{"jobs": "a row of data"}]', "all/data.json")
    write("{{ a template", "all/hydra.yaml")
    warnings = []
    assert list(planned(deck, "all", "all/one.yaml", warn=warnings.append)) == ["a", "b"]
    assert "Skipped, with no 'jobs' in them: all/hydra.yaml." in warnings


def test_a_broken_file_stops_its_whole_folder(deck):
    write("jobs: {a: {run: ls}}", "all/one.yaml")
    write("jobs: {b: {run: ls}", "all/two.yaml")
    assert refusal(deck, "all").startswith("all/two.yaml:")


def test_a_wrong_path_is_refused(deck):
    write("jobs: {a: {run: ls}}")
    Path("empty").mkdir()
    assert refusal(deck, "studdy.yaml") == "There is no studdy.yaml. Did you mean 'study.yaml'?"
    assert "holds no experiment file" in refusal(deck, "empty")
