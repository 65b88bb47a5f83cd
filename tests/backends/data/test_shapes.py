import json

import pytest

from gpudeck.backends.data.examples import read_examples
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.data.tally import Tally
from gpudeck.common.errors import UserError
from tests.support.tiny import write_rows


def turn(role, content="", **more):
    return {"role": role, "content": content, **more}


S, U, A = turn("system", "Be kind"), turn("user", "Hi"), turn("assistant", "Hello")
U2, A2, NO = turn("user", "Bye"), turn("assistant", "Later"), turn("assistant", "No")
FUNCTION = {"name": "dim", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"level": 0.3, "floor": 1e-12}
CALL = {"name": "dim", "arguments": ARGUMENTS}
WITH_A_CALL = {
    "messages": [
        U,
        turn("assistant", calls=[{"id": "call00001", **CALL}]),
        turn("tool", "ok", call_id="call00001", name="dim"),
        A,
    ],
    "tools": TOOLS,
}


def sharegpt(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


@pytest.fixture
def read(tmp_path):
    def examples(*rows, tally=None, **fields):
        source = DataSource(write_rows(tmp_path / "a.jsonl", rows), **fields)
        return [found.example for found in read_examples(source, tally=tally)]

    return examples


@pytest.mark.parametrize(
    "row",
    [
        {
            "messages": [
                U,
                turn(
                    "assistant",
                    None,
                    tool_calls=[{"function": {**CALL, "arguments": json.dumps(ARGUMENTS)}}],
                ),
                turn("tool", "ok"),
                A,
            ],
            "tools": TOOLS,
        },
        {
            "messages": [
                U,
                {"role": "assistant", "function_call": CALL},
                turn("function", "ok", name="dim"),
                A,
            ],
            "functions": [FUNCTION],
        },
        {
            "conversations": sharegpt(
                ("human", "Hi"),
                ("function_call", json.dumps(CALL)),
                ("observation", "ok"),
                ("gpt", "Hello"),
            ),
            "tools": json.dumps([FUNCTION]),
        },
        {
            "messages": [U, turn("tool_call", json.dumps(CALL)), turn("tool_response", "ok"), A],
            "tools": [json.dumps(TOOLS[0])],
        },
        {
            "messages": [
                turn("user", [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}]),
                turn("assistant", [{"type": "tool_use", "name": "dim", "input": ARGUMENTS}]),
                turn(
                    "user", [{"type": "tool_result", "content": [{"type": "text", "text": "ok"}]}]
                ),
                A,
            ],
            "tools": [{"name": "dim", "input_schema": {"type": "object"}}],
        },
    ],
    ids=["OpenAI", "OpenAI's first", "LLaMA-Factory", "ms-swift", "Anthropic"],
)
def test_each_format_of_tool_call_becomes_the_same_conversation(read, row):
    assert read(row) == [WITH_A_CALL]


@pytest.mark.parametrize(
    ("task", "row", "example"),
    [
        ("lm", {"messages": [turn("Developer", "Be kind"), U, A]}, {"messages": [S, U, A]}),
        (
            "lm",
            {"conversation": [{"human": "Hi", "assistant": "Hello"}], "system": "Be kind"},
            {"messages": [S, U, A]},
        ),
        (
            "lm",
            {"messages": [turn("system", ""), U, A], "prompt": "Hi", "images": []},
            {"messages": [U, A]},
        ),
        (
            "lm",
            {"messages": [U, {**NO, "weight": 0}, U2, {**A2, "loss": True, "thinking": "Hm"}]},
            {
                "messages": [
                    U,
                    {**NO, "trained": False},
                    U2,
                    {**A2, "trained": True, "reasoning": "Hm"},
                ]
            },
        ),
        (
            "lm",
            {
                "system": "Be kind",
                "history": [["Hi", "Hello"]],
                "instruction": "Bye",
                "input": float("nan"),
                "output": "Later",
            },
            {"prompt": [S, U, A, U2], "completion": [A2]},
        ),
        ("lm", {"query": "Hi", "response": "Hello"}, {"prompt": [U], "completion": [A]}),
        (
            "lm",
            {"system_prompt": "Be kind", "question": "Hi", "response": "Hello"},
            {"prompt": [S, U], "completion": [A]},
        ),
        (
            "lm",
            {"instruction": "Who?", "context": "Ann came.", "response": "Hello"},
            {"prompt": [turn("user", "Who?\n\nAnn came.")], "completion": [A]},
        ),
        (
            "lm",
            {"question": "Who?", "context": "Ann.", "answer": True},
            {"prompt": [turn("user", "Who?\n\nAnn.")], "completion": [turn("assistant", "true")]},
        ),
        (
            "lm",
            {"prompt": "Even? Say 1 or 0.", "input": "1", "completion": " 0"},
            {"prompt": "Even? Say 1 or 0.\n\n1", "completion": " 0"},
        ),
        (
            "lm",
            {"prompt": [S, U], "context": "Ann.", "completion": [A]},
            {"prompt": [S, turn("user", "Hi\n\nAnn.")], "completion": [A]},
        ),
        (
            "lm",
            {"instruction": "Hi", "output": json.dumps([U, A])},
            {"prompt": [U], "completion": [turn("assistant", json.dumps([U, A]))]},
        ),
        (
            "lm",
            {"system": [{"type": "text", "text": "Be kind"}], "messages": [U, A]},
            {"messages": [S, U, A]},
        ),
        (
            "lm",
            {"chosen": "Human: Hi\nAssistant: No, sir", "rejected": "Human: Hi\nAssistant: No!"},
            {"prompt": "Human: Hi\nAssistant:", "completion": " No, sir"},
        ),
        (
            "dpo",
            {"prompt": "Hi:", "chosen": "Hi: yes", "rejected": "Hi: no"},
            {"prompt": "Hi:", "chosen": " yes", "rejected": " no"},
        ),
        (
            "lm",
            {"prompt": [U], "completion": [A], "tools": TOOLS, "chat_template_kwargs": {"a": 1}},
            {"prompt": [U], "completion": [A], "tools": TOOLS, "template_values": {"a": 1}},
        ),
        ("lm", {"text": "Dull", "label": 0}, {"text": "Dull"}),
        (
            "dpo",
            {"chosen": [U, A, U2, A2], "rejected": [U, NO, U2, A2]},
            {"prompt": [U], "chosen": [A, U2, A2], "rejected": [NO, U2, A2]},
        ),
        (
            "dpo",
            {
                "system": "Be kind",
                "instruction": "Hi",
                "input": "",
                "chosen": "Hello",
                "rejected": "No",
            },
            {"prompt": [S, U], "chosen": [A], "rejected": [NO]},
        ),
        *(
            ("dpo", row, {"prompt": [U], "chosen": [A], "rejected": [NO]})
            for row in (
                {"prompt": "Hi", "chosen": [U, A], "rejected": [U, NO], "messages": [U, A]},
                {
                    "conversations": sharegpt(("human", "Hi")),
                    "chosen": {"from": "gpt", "value": "Hello"},
                    "rejected": {"from": "gpt", "value": "No"},
                },
                {"messages": [U, A], "rejected_response": "No"},
                {"messages": [U, A], "rejected_messages": [U, NO]},
                {"query": "Hi", "response": "Hello", "rejected_response": "No"},
                {"input": {"messages": [U]}, "preferred_output": [A], "non_preferred_output": [NO]},
                {
                    "prompt": json.dumps([U]),
                    "chosen": json.dumps([A]),
                    "rejected": json.dumps([NO]),
                },
            )
        ),
        (
            "kto",
            {"messages": [U, A], "kto_tag": "False"},
            {"prompt": [U], "completion": [A], "label": False},
        ),
        (
            "reward",
            {"prompt": "a", "chosen": "b", "rejected": "c", "margin": "2"},
            {"prompt": "a", "chosen": "b", "rejected": "c", "margin": 2},
        ),
        (
            "grpo",
            {"messages": [U, A], "n": 0.3},
            {"prompt": [U], "columns": {"messages": [U, A], "n": 0.3}},
        ),
    ],
)
def test_every_part_of_a_row_is_kept(read, task, row, example):
    assert read(row, task=task) == [example]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [U, turn("assistant", " ")]}, "message 2, the assistant's, is empty"),
        ({"messages": [U, turn("assistent", "x")]}, "role 'assistent'.*Did you mean 'assistant'"),
        ({"messages": [turn("user", [{"type": "image_url"}]), A]}, "part of the type 'image_url'"),
        ({"messages": [U, {**A, "weight": 0.5}]}, "'weight' of message 2 must be true or false"),
        ({"messages": [U, turn("function_call", "dim(3)")]}, "a call in message 2 must be JSON"),
        (
            {"messages": [U, turn("tool_call", {"name": "f", "arguments": "{x"})]},
            "not a JSON object",
        ),
        (
            {"messages": [S, U, A], "system": "Be rude"},
            "system column and the first message differ",
        ),
        ({"messages": [U, A], "images": ["a.png"]}, "--ignore-columns images"),
        ({"messages": [U, A], "context": "Ann came."}, "leave out 'context'"),
        ({"text": "a", "system": "Be kind"}, "leave out 'system'"),
        ({"text": "An answer", "question": "Why?"}, "leave out 'question'"),
        ({"prompt": "a", "completion": "b", "weight": 0}, "leave out 'weight'"),
        ({"prompt": "a", "completion": "b", "label": "maths"}, "--ignore-columns label"),
        ({"prompt": "a", "completion": float("nan")}, "'completion' is empty"),
        ({"chosen": [U, A], "rejected": [U2, A]}, "same up to an answer"),
        ({"prompt": "Why?", "chosen": [U, A], "rejected": [U, NO]}, "prompt is not in it"),
    ],
)
def test_what_cannot_be_trained_on_is_refused_with_its_place(read, row, message):
    with pytest.raises(UserError, match=rf"a\.jsonl:1: .*{message}"):
        read(row)


def test_an_ignored_column_is_as_if_absent(read):
    assert read({"text": "a", "Images": ["a.png"]}, ignored=("images",)) == [{"text": "a"}]


def test_rows_that_are_left_out_are_counted_by_reason(read):
    good, tally = {"id": 1, "prompt": "a", "completion": "b", "label": True}, Tally()
    rows = [good, {**good, "label": 0}, dict.fromkeys(good), {**dict.fromkeys(good), "id": 4}, 7]
    assert read(*rows, tally=tally, skip_bad_rows=True) == [{"prompt": "a", "completion": "b"}]
    assert (tally.rows, tally.used, list(tally.unused)) == (4, 1, ["id"])
    assert tally.dropped == {"labelled as bad": 1, "empty": 1, "bad row": 1}


def test_a_number_is_trained_on_as_it_was_written(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"prompt": "Version?", "completion": 3.10}')
    assert next(read_examples(DataSource(str(path)))).example["completion"] == "3.10"


@pytest.mark.parametrize("kind", ["parquet", "saved"])
def test_a_table_does_not_give_a_call_the_arguments_of_others(tmp_path, kind):
    from datasets import Dataset

    calls = [{"name": "f", "arguments": {"a": 0.3}}, {"name": "g", "arguments": {"b": "x"}}]
    rows = [{"messages": [U, turn("assistant", tool_calls=[call])]} for call in calls]
    table, path = Dataset.from_list(rows), str(tmp_path / f"a.{kind}")
    (table.to_parquet if kind == "parquet" else table.save_to_disk)(path)
    found = [each.example["messages"][1]["calls"][0] for each in read_examples(DataSource(path))]
    assert [call["arguments"] for call in found] == [{"a": 0.3}, {"b": "x"}]


@pytest.mark.parametrize("named", [{}, {"prompt": "instruction"}])
def test_naming_a_column_keeps_the_rest_of_an_alpaca_row(read, named):
    row = {"instruction": "Translate", "input": "cat", "reply": "Hello"}
    found = read(row, columns={"completion": "reply", **named})
    assert found == [{"prompt": [turn("user", "Translate\n\ncat")], "completion": [A]}]


@pytest.mark.parametrize(
    ("row", "fields"),
    [
        ({"ask": "Translate", "input": "cat", "output": "chat"}, {"columns": {"prompt": "ask"}}),
        ({"instruction": "Solve it.", "question": "1+1?"}, {"task": "grpo"}),
    ],
)
def test_half_a_prompt_is_never_left_out(read, row, fields):
    with pytest.raises(UserError, match="would leave out"):
        read(row, **fields)


def test_results_follow_the_order_of_their_calls(read):
    calls = [{"id": name, "function": CALL} for name in "ab"]
    results = [turn("tool", name, tool_call_id=name) for name in "ba"]
    (found,) = read({"messages": [U, turn("assistant", tool_calls=calls), *results, A]})
    assert [each["content"] for each in found["messages"][2:4]] == ["a", "b"]


def test_what_a_template_adds_is_not_there_twice(read):
    system = turn("system", f"Use <tools>{json.dumps(TOOLS)}</tools>")
    wrapped = turn("tool", "<tool_response>\n1\n</tool_response>\n<tool_response>2</tool_response>")
    found = read({"messages": [system, U, A, wrapped, A2], "tools": TOOLS})
    assert found == [{"messages": [system, U, A, turn("tool", "1"), turn("tool", "2"), A2]}]
