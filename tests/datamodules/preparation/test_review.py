"""No edit on a review sheet is lost, and an untouched sheet changes nothing."""

import json

import pytest
from openpyxl import load_workbook

from support.commands import chat, headway, read_jsonl, refusal, write_jsonl


@pytest.fixture
def review(tmp_path):
    """Write a sheet, change some of its cells, and return the words of the command that reads it back."""

    def review(dialogues, **cells):
        sheet = tmp_path / "sheet.xlsx"
        words = ["review", write_jsonl(tmp_path / "in.jsonl", dialogues), "--sheet", sheet]
        headway(*words)
        book = load_workbook(sheet)
        for cell, text in cells.items():
            book.active[cell] = text
        book.save(sheet)
        return [*words, "--out", tmp_path / "out.jsonl"]

    return review


def dialogue():
    """The first row's `before` has one message, the second's has two, and the third's has none."""
    said = [("user", "I am Ann Lee."), ("assistant", "Hi."), ("user", "Two\n\nlines."), ("user", "Ann Lee again.")]
    said += [("assistant", "Yes."), ("assistant", "Go on.")]
    messages = [{"role": role, "content": text} for role, text in said]
    messages[-1]["memory"] = {"notes": ["User: I am Ann Lee.", "User: Two  lines."]}
    return {"id": "a", "messages": messages}


def test_an_edit_in_the_before_column_reaches_its_message_and_the_notes_that_quote_it(review):
    words = review([dialogue()], C2="I am\n[name].", C3="Two\nlines.\n[name] again.")
    assert json.loads(headway(*words))["cells_changed"] == 2
    messages = read_jsonl(words[-1])[0]["messages"]
    assert [message["content"] for message in messages[:4]] == [
        "I am\n[name].",
        "Hi.",
        "Two\n\nlines.",
        "[name] again.",
    ]
    assert messages[-1]["memory"] == {"notes": ["User: Two  lines."]}


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"C2": ""}, "row 2, column before: the cell is empty"),
        ({"C3": "One line."}, "row 3, column before: the cell holds 2 messages"),
        ({"C4": "More."}, "row 4, column before: nothing was said"),
    ],
)
def test_an_edit_that_fits_no_message_is_refused(review, cells, cause):
    assert cause in refusal(*review([dialogue()], **cells))


@pytest.mark.parametrize("cells", [{}, {"D2": "Hello."}])
def test_dialogues_with_the_same_text_keep_their_annotations_and_share_an_edit(review, cells):
    twins = [chat("Hi.", "Hello, Ann.", id=name) for name in "ab"]
    for twin in twins:
        twin["messages"][1]["analysis"] = f"Of {twin['id']}."
    words = review(twins, **cells)
    assert json.loads(headway(*words))["cells_changed"] == len(cells)
    for twin in twins:
        twin["messages"][1]["content"] = cells.get("D2", "Hello, Ann.")
    assert read_jsonl(words[-1]) == twins


def test_an_act_that_the_file_lacks_is_taken_for_a_slip(review):
    record = chat("Hi.", "Hello.", id="a")
    record["messages"][1]["plan"] = {"acts": [{"act": "greet"}]}
    assert "column plan: the file has no act 'gret'" in refusal(*review([record], E2="gret"))


def test_an_edit_passes_over_a_tool_call_and_its_result(review):
    record = chat("I am Ann Lee.", "Found you.", id="a")
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look_up"}}]}
    record["messages"][1:1] = [call, {"role": "tool", "content": "One match."}]
    words = review([record], C2="I am [name].")
    assert json.loads(headway(*words))["replies_not_in_sheet"] == 0
    record["messages"][0]["content"] = "I am [name]."
    assert read_jsonl(words[-1]) == [record]
