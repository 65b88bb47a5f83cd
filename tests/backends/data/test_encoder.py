import pytest

from gpudeck.backends.data.conversation import read_tools, read_turns
from gpudeck.backends.data.encoder import IGNORED, Encoder
from tests.support.chat_tokenizers import chat_model, chat_tokenizer, trl_template

FAMILIES = [
    "llama3",
    "llama3_1",
    "qwen2_5",
    "qwen3",
    "gemma",
    "gemma3",
    "mistral_7b_v0_3",
    "mistral_nemo",
]
WITH_TOOLS = ["llama3_1", "qwen2_5", "qwen3", "mistral_7b_v0_3", "mistral_nemo", "deepseekv3"]
UNMARKED = (
    "{% for m in messages %}<|turn|>{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant:{% endif %}"
)


def said(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


CHAT = said(("user", "Hi"), ("assistant", "WRONG"), ("user", "Again?"), ("assistant", "RIGHT"))
CALL = {"id": "call_Xa81", "function": {"name": "dim_lamp", "arguments": '{"level": 0.3}'}}
TOOL_CHAT = [
    *said(("user", "Dim it")),
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_Xa81", "content": '{"state": "LOW"}'},
    *said(("assistant", "Done")),
]
PARAMETERS = {
    "type": "object",
    "properties": {"level": {"type": "number", "description": "How far"}},
}
TOOLS = read_tools([{"name": "dim_lamp", "description": "Dims", "parameters": PARAMETERS}])


def rendered(template, messages, *, assistant_only=False, **more):
    """The text of a chat, and the part of it that carries loss."""
    tokenizer = chat_tokenizer(template)
    example = {"messages": read_turns(messages), **more}
    ids, labels = Encoder(tokenizer).labelled(example, assistant_only=assistant_only)
    return tokenizer.decode(ids), tokenizer.decode([label for label in labels if label != IGNORED])


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("form", ["whole", "assistant", "completion"])
def test_a_plain_chat_gets_the_ids_and_the_mask_of_bare_trl(tmp_path, name, form):
    from datasets import Dataset
    from transformers import AutoModelForCausalLM
    from trl import SFTConfig, SFTTrainer

    row = (
        {"prompt": CHAT[:3], "completion": CHAT[3:]} if form == "completion" else {"messages": CHAT}
    )
    model = AutoModelForCausalLM.from_pretrained(chat_model(tmp_path, trl_template(name)))
    only = form == "assistant"
    args = SFTConfig(str(tmp_path), use_cpu=True, bf16=False, assistant_only_loss=only)
    tokenizer = chat_tokenizer(trl_template(name))
    theirs = SFTTrainer(
        model, args, train_dataset=Dataset.from_list([row]), processing_class=tokenizer
    )
    example = {part: read_turns(turns) for part, turns in row.items()}
    ours = Encoder(tokenizer).labelled(example, assistant_only=only)
    assert ours._asdict() == {key: theirs.train_dataset[0][key] for key in ours._fields}


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_a_call_and_its_result_come_out_as_they_were_given(name):
    tools = {} if name == "deepseekv3" else {"tools": TOOLS}  # it has no place for definitions
    text, trained = rendered(trl_template(name), TOOL_CHAT, assistant_only=True, **tools)
    assert '{"level": 0.3}' in trained
    assert '{"state": "LOW"}' in text
    assert "LOW" not in trained
    assert '\\"' not in text


@pytest.mark.parametrize(
    "template", [*map(trl_template, FAMILIES), UNMARKED, None], ids=[*FAMILIES, "unmarked", "none"]
)
def test_a_turn_of_weight_zero_is_read_but_not_taught(template):
    text, trained = rendered(template, [CHAT[0], {**CHAT[1], "weight": 0}, *CHAT[2:]])
    assert "WRONG" in text
    assert "RIGHT" in trained
    assert not any(word in trained for word in ("WRONG", "Again", "Hi"))
    assert trained.partition("RIGHT")[2].strip().startswith("<")  # the token that ends the turn


@pytest.mark.parametrize("name", [*FAMILIES, "phi3", "smollm2", "gptoss"])
@pytest.mark.parametrize(
    ("messages", "more", "parts"),
    [
        ([*said(("system", "SYSTEM")), *CHAT], {}, ["SYSTEM"]),
        ([*CHAT[:2], *said(("system", "LATER")), *CHAT[2:]], {}, ["LATER"]),
        (TOOL_CHAT, {}, ["dim_lamp", "0.3", "LOW"]),
        (CHAT, {"tools": TOOLS}, ["dim_lamp"]),
        (
            [*TOOL_CHAT[:1], {**TOOL_CHAT[1], "content": "FIRST"}, *TOOL_CHAT[2:]],
            {},
            ["FIRST", "0.3"],
        ),
        ([CHAT[0], {**CHAT[1], "reasoning_content": "THOUGHT"}, *CHAT[2:]], {}, ["THOUGHT"]),
        (
            [CHAT[0], *said(("assistant", "<think>THOUGHT</think>So")), *CHAT[2:]],
            {},
            ["THOUGHT", "So"],
        ),
    ],
    ids=["system", "late system", "call", "tools", "text with a call", "reasoning", "think tags"],
)
def test_no_template_loses_a_part_in_silence(name, messages, more, parts):
    try:
        text, _ = rendered(trl_template(name), messages, **more)
    except ValueError as error:
        text = str(error)
        parts = ["chat template", "--chat-template-path"]
    assert [part for part in parts if part not in text] == []


def test_reasoning_that_qwen_would_strip_from_an_earlier_turn_is_kept():
    messages = [CHAT[0], *said(("assistant", "<think>\nTHOUGHT\n</think>\n\nSo")), *CHAT[2:]]
    assert "THOUGHT" in rendered(trl_template("qwen3"), messages)[1]


def test_a_short_turn_is_not_found_by_chance_in_the_rest():
    only_two_roles = UNMARKED.replace("in messages", "in messages if m.role != 'system'")
    with pytest.raises(ValueError, match="leaves out message 1, the system's"):
        rendered(only_two_roles, [*said(("system", "a")), *CHAT])


def test_speakers_whom_only_names_tell_apart_are_not_merged():
    named = [{**CHAT[0], "name": "Ann"}, CHAT[1], {**CHAT[2], "name": "Bob"}, CHAT[3]]
    with pytest.raises(ValueError, match="leaves out the speakers' names"):
        rendered(UNMARKED, named)


def test_a_row_sets_the_template_s_own_variables():
    template = "{{ persona }}" + UNMARKED
    assert rendered(template, CHAT, template_values={"persona": "PIRATE"})[0].startswith("PIRATE")
    with pytest.raises(ValueError, match="cannot set 'truncation'"):
        rendered(template, CHAT, template_values={"truncation": True})


def test_text_that_starts_with_the_first_token_does_not_get_a_second():
    tokenizer = chat_tokenizer(None)
    texts = [
        tokenizer.decode(Encoder(tokenizer).labelled({"text": t}).input_ids)
        for t in ("a", "<s>a</s>")
    ]
    assert texts == ["<s>a</s>"] * 2
