import json
import math
from pathlib import Path

import pytest

from gpudeck.backends.eval.options import Options
from gpudeck.backends.inference import speech
from gpudeck.common.errors import UserError
from tests.support.tiny import (
    TEST_ROWS,
    read_events,
    run_backend,
    start_backend,
    tiny_model,
    write_rows,
)

ROWS = [{**row, "completion": row["completion"] * n} for n, row in enumerate(TEST_ROWS[:11], 1)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    # Tied weights make it apt to repeat a word, so that some of its guesses are right.
    folder = tmp_path_factory.mktemp("model")
    return tiny_model(folder, initializer_range=0.05, tie_word_embeddings=True)


@pytest.fixture(scope="module")
def by_hand(model):
    """The scores in float64, one token at a time, with no padding and none of gpudeck's code."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float64)
    tokenizer = AutoTokenizer.from_pretrained(model)
    surprises, entropies, hits = [], [], []
    for row in ROWS:
        seen = tokenizer.encode(row["prompt"])
        for token in [*tokenizer.encode(row["completion"]), tokenizer.eos_token_id]:
            with torch.no_grad():
                p = network(torch.tensor([seen])).logits[0, -1].softmax(-1).tolist()
            surprises.append(-math.log(p[token]))
            entropies.append(-sum(q * math.log(q) for q in p))
            hits.append(p[token] == max(p))
            seen.append(token)
    nll, entropy, accuracy = (sum(each) / len(each) for each in (surprises, entropies, hits))
    assert 0 < accuracy < 1
    return {
        "nll": nll,
        "bpd": nll / math.log(2),
        "entropy": entropy,
        "mean_token_accuracy": accuracy,
        "tokens": len(hits),
    }


@pytest.mark.parametrize("batch_size", [1, 3, 64])
def test_scores_agree_with_an_independent_sum_at_any_batch_size(
    model, by_hand, tmp_path, batch_size
):
    path = write_rows(tmp_path / "rows.jsonl", ROWS)
    result = run_backend("eval", model=model, dataset=path, batch_size=batch_size, dtype="fp32")
    assert {name: result[name] for name in by_hand} == pytest.approx(by_hand, abs=1e-5)
    assert result["ppl"] == pytest.approx(math.exp(by_hand["nll"]), rel=1e-5)


def test_several_data_sets_are_scored_apart_and_together(model, by_hand, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUDECK_EVENTS", str(tmp_path / "events"))
    paths = [
        write_rows(tmp_path / "short/test.jsonl", ROWS[:3]),
        write_rows(tmp_path / "long/test.jsonl", ROWS[3:]),
    ]
    result = run_backend("eval", model=model, dataset=paths, output=tmp_path / "out", dtype="fp32")
    assert result["nll"] == pytest.approx(by_hand["nll"], abs=1e-5)
    assert [part["examples"] for part in result["datasets"].values()] == [3, 8]
    metrics = read_events(tmp_path / "events")[-1]["metrics"]
    assert metrics["eval_nll"] == result["nll"]
    assert metrics["eval_long_nll"] == result["datasets"]["long"]["nll"]
    assert json.loads((tmp_path / "out/scores.json").read_text()) == result


def test_out_of_memory_halves_the_batch(model, by_hand, tmp_path, monkeypatch, capsys):
    import torch
    from transformers import LlamaForCausalLM

    forward = LlamaForCausalLM.forward

    def cramped(self, input_ids, **inputs):
        if len(input_ids) > 2:
            raise torch.OutOfMemoryError
        return forward(self, input_ids, **inputs)

    monkeypatch.setattr(LlamaForCausalLM, "forward", cramped)
    path = write_rows(tmp_path / "rows.jsonl", ROWS)
    result = run_backend("eval", model=model, dataset=path, dtype="fp32")
    assert result["nll"] == pytest.approx(by_hand["nll"], abs=1e-5)
    assert "with a batch of 2" in capsys.readouterr().err


@pytest.mark.parametrize("family", ["llama", "gemma2"])  # the second caps its logits
def test_a_long_example_is_scored_whole_with_few_logits_at_a_time(family, tmp_path):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder := tiny_model(tmp_path / "model"))
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4, "final_logit_softcapping": 0.5}
    config = AutoConfig.for_model(
        family, vocab_size=len(tokenizer), max_position_embeddings=4096, **sizes, **heads
    )
    (network := AutoModelForCausalLM.from_config(config).eval()).save_pretrained(folder)
    text = " ".join(row["prompt"] for row in ROWS) * 30
    ids = torch.tensor([[*tokenizer.encode(text), tokenizer.eos_token_id]])
    assert 2048 < ids.numel() < 4096
    with torch.no_grad():
        expected = network(ids, labels=ids).loss.item()
    bodies, spans = [], []

    def watch(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            bodies.append(module)
        elif getattr(module, "out_features", None) == len(tokenizer):
            spans.append(inputs[0].shape[1])

    path = write_rows(tmp_path / "rows.jsonl", [{"text": text}])
    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        result = run_backend("eval", model=folder, dataset=path, batch_size=1, dtype="fp32")
    assert (result["tokens"], result["cut_examples"]) == (ids.numel() - 1, 0)
    assert result["nll"] == pytest.approx(expected, abs=1e-5)
    assert (len(bodies), max(spans)) == (1, 1024)


def test_what_is_cut_is_counted_and_said(model, by_hand, tmp_path, capsys):
    long_prompt = {"prompt": ROWS[0]["prompt"] * 300, "completion": ROWS[0]["completion"]}
    path = write_rows(tmp_path / "rows.jsonl", [*ROWS, long_prompt])
    result = run_backend("eval", model=model, dataset=path)
    assert (result["examples"], result["cut_examples"]) == (len(ROWS), 1)
    assert "cut 1 example to 1024 tokens" in capsys.readouterr().err
    short = run_backend("eval", model=model, dataset=path, max_length=12)
    assert short["tokens"] + short["cut_tokens"] == by_hand["tokens"] + result["cut_tokens"]


def test_what_cannot_be_scored_gives_a_message(model, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", ROWS)
    with pytest.raises(UserError, match="--dataset or --tasks"):
        run_backend("eval", model=model)
    with pytest.raises(UserError, match="Raise --max-length"):
        run_backend("eval", model=model, dataset=path, max_length=3)
    broken = tiny_model(tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(UserError, match=r"Cannot load .*broken"):
        run_backend("eval", model=broken, dataset=path)


@pytest.mark.parametrize(
    ("name", "language", "said", "heard", "percent"),
    [
        (None, "en", ["Mister Smith has ten."], ["mr smith has 10"], 0),
        ("basic", "en", ["Mister Smith has ten."], ["mr smith has 10"], 50),
        ("none", "en", ["a b c", "D"], ["a b c", "d"], 25),
        (None, "hi", ["नमस्ते दुनिया।"], ["नमस्ते दुनियो"], 50),
        (None, "de", ["…", "ja"], ["hm", "ja ja"], 100),
    ],
)
def test_word_error_rate_is_a_percentage_of_normalised_words(name, language, said, heard, percent):
    pytest.importorskip("jiwer")

    class Processor:
        tokenizer = None

    normalize = speech.normalizer(Options(normalizer=name), Processor, language)
    assert speech.word_error_rate(said, heard, normalize) == percent


@pytest.mark.slow
def test_a_harness_task_gives_the_perplexity_of_our_own_eval(model, tmp_path):
    python = Path(__file__).parents[3] / ".tools/lm-eval/bin/python"
    if not python.exists():
        pytest.skip("run scripts/tools/lm-eval")
    rows = write_rows(tmp_path / "rows.jsonl", TEST_ROWS[:6])
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": rows}, "cache_dir": str(tmp_path / "cache")},
        "test_split": "test",
        "output_type": "loglikelihood",
        "doc_to_text": "{{prompt}}",
        "doc_to_target": "{{completion}}<|end|>",
        "metric_list": [{"metric": "acc"}, {"metric": "perplexity"}],
    }
    (tmp_path / "capitals.yaml").write_text(json.dumps(task))
    values = {"model": model, "dataset": rows, "tasks": "capitals", "include_path": tmp_path}
    log = tmp_path / "log"
    job = start_backend("eval", values, log, env={"HF_HUB_OFFLINE": "1"}, python=python)
    assert job.wait() == 0, log.read_text()
    metrics = next(e["metrics"] for e in read_events(f"{log}.events") if "metrics" in e)
    result = read_events(f"{log}.events")[-1]["result"]
    # The harness averages over examples, and we over tokens.
    per_example = math.exp(result["nll"] * result["tokens"] / result["examples"])
    assert metrics["eval_capitals_perplexity"] == pytest.approx(per_example, rel=1e-3)
