"""`headway score`: its lines, and the user's own rows with their forecasts."""

import csv
import json
import random
from datetime import datetime

import pytest
from openpyxl import Workbook, load_workbook

from headway.datamodules.privacy.masker import Masker
from headway.datamodules.reading.logs.reader import ChatLog
from headway.datamodules.settings import Layout, TableLayout
from support.commands import chat, headway, read_jsonl, refusal, write_jsonl
from support.logs import rows, save
from support.scripted_scorer import EFFECTS, NOTES, ScriptedScorer, history

ADDED = ["forecast", "alert", "unfamiliar", "reason"]


@pytest.fixture
def scorer(monkeypatch):
    scorer = ScriptedScorer()
    monkeypatch.setattr("headway.apps.scoring.log_file.load_scorer", lambda *_: scorer)
    return scorer


def score(*words):
    return [json.loads(line) for line in headway("score", NOTES, *words).splitlines()]


def read_csv(path, separator=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def read_records(path):
    if path.suffix == ".jsonl":
        return read_jsonl(path)
    header, *body = read_csv(path) if path.suffix == ".csv" else load_workbook(path).active.values
    return [dict(zip(header, row, strict=True)) for row in body]


def test_a_trained_model_gives_the_same_forecasts_in_its_lines_and_in_the_rows(frozen, tmp_path, capsys):
    log = save(tmp_path / "chats.csv", rows())
    printed = headway("score", frozen("best"), log, "--out", tmp_path / "out.xlsx", "--report", tmp_path / "out.html")
    lines = [json.loads(line) for line in printed.splitlines()]
    assert f"The scored rows are in {tmp_path / 'out.xlsx'}." in capsys.readouterr().err
    written = read_records(tmp_path / "out.xlsx")
    assert [row["forecast"] for row in written] == pytest.approx([f for line in lines for f in line["forecast"]], 1e-5)
    assert [row["alert"] for row in written] == [alert for line in lines for alert in line["alert"]]
    assert all(line["reason"].startswith("Message ") for line in lines) and len(lines) == 12
    assert "Where is parcel 11?" in (tmp_path / "out.html").read_text()


def test_an_alert_blames_the_fall_that_the_chat_has_not_recovered_from(scorer, tmp_path):
    texts = ["It is broken.", *["Thanks."] * 3, "It is late.", "Still late.", "Hello?", "Late again.", "I see."]
    file = write_jsonl(tmp_path / "chats.jsonl", [chat(*texts), chat("Thanks.", "Hello.", "You idiots.", "Sorry.")])
    slow, angry = score(file)
    assert slow["forecast"] == pytest.approx([0.2, 0.3, 0.4, 0.5, 0.4, 0.3, 0.3, 0.2, 0.2])
    assert slow["alert"] == [True, *[False] * 6, True, True] and slow["threshold"] == 0.25
    assert "late" in slow["reason"] and "lowered the forecast" in slow["reason"] and "broken" not in slow["reason"]
    assert slow["reasons"][0] == {
        "message": 1,
        "change": pytest.approx(-0.3),
        "words": ["broken"],
        "features": ["meaning"],
    }
    assert angry["alert"] == angry["unfamiliar"] == [False, False, True, True] and angry["interval"] is None
    assert angry["reason"].startswith("Message 3, from the user (“You idiots.”), seems to show anger")
    assert '("idiots")' in angry["reason"]
    assert score(file, "--false-alarms=0.2")[0]["alert"] == [True, True, True, False, *[True] * 5]
    assert score(file, "--false-alarms=0.01")[0]["threshold"] is None


def test_chats_that_all_wait_for_a_first_answer_can_be_read_for_scoring(tmp_path):
    file = tmp_path / "waiting.csv"
    file.write_text("ticket_id,speaker,text\n1,customer,Where is it?\n2,customer,It broke.\n")
    log = ChatLog(file, TableLayout(), Layout(id_column="ticket_id", sides={"customer": "user"}))
    assert [dialogue.messages[0].role for _, dialogue in log.dialogues()] == ["user", "user"]
    assert "has one message" in refusal("prepare", "table", "--source", file, "--out", tmp_path / "data")


def test_a_model_without_a_forecast_prints_its_curves_and_writes_nothing(scorer, tmp_path):
    scorer.forecaster = None
    file = write_jsonl(tmp_path / "chats.jsonl", [chat("Thanks.")])
    (line,) = score(file)
    assert line["curve"] == [0.1] and line["forecast"] is line["alert"] is None
    for flags in (["--out", tmp_path / "a.csv"], ["--report", tmp_path / "a.html"], ["--false-alarms=0.2"]):
        assert "no forecast" in refusal("score", NOTES, file, *flags)
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
@pytest.mark.parametrize("source", [".csv", ".xlsx", ".jsonl"])
def test_shuffled_rows_come_back_in_their_order_each_with_its_own_forecast(source, suffix, scorer, tmp_path):
    draw = random.Random(source + suffix)
    table, expected = [], {}
    for number in range(4):
        forecast = 0.5
        for turn in range(5):
            word = draw.choice(["thanks", "late", "hello"])
            is_note = turn == 3
            forecast += 0 if is_note else EFFECTS.get(word, 0)
            text = f"{word} {number} {turn}"
            expected[text] = None if is_note else pytest.approx(forecast)
            speaker = "agent" if turn % 2 else "customer"
            table.append({"ticket_id": f"00{number}", "turn": str(turn), "speaker": speaker, "text": text})
            table[-1]["private"] = "yes" if is_note else "no"
    draw.shuffle(table)
    log = save(tmp_path / f"chats{source}", {"Chats": table} if source == ".xlsx" else table)
    score(log, "--out", tmp_path / f"scored{suffix}")
    written = read_records(tmp_path / f"scored{suffix}")
    assert [{name: row[name] for name in table[0]} for row in written] == table
    assert list(written[0]) == [*table[0], *ADDED]
    assert {row["text"]: float(row["forecast"]) if row["forecast"] else None for row in written} == expected


def test_a_csv_file_keeps_every_cell_and_runs_no_formula(scorer, tmp_path):
    scorer.masker = Masker()
    lines = [
        ["Export of Monday"],
        [],
        ["chat_id", "speaker", "text", "Forecast", "", "balance"],
        ["007", "customer", "  It is broken.\r\nWrite to ann@example.org", "rain", "x", "-5,30"],
        ["007", "agent", "", "", "", "+1"],
        ["007", "agent", "=1+1\x0b", "", "", "@SUM(A1)"],
    ]
    with (tmp_path / "chats.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(lines)
    for name in ("scored.csv", "scored.xlsx"):
        score(tmp_path / "chats.csv", "--out", tmp_path / name)

    written = read_csv(tmp_path / "scored.csv", ";")
    assert [row[: len(own)] for row, own in zip(written[:5], lines, strict=False)] == lines[:5]
    assert written[2][6:] == [f"headway_{name}" for name in ADDED] and written[4][6:] == [""] * 4
    assert written[5][:8] == ["007", "agent", "'=1+1\x0b", "", "", "'@SUM(A1)", "0,2", "TRUE"]
    reason = "Message 1, from the user (“It is broken. Write to [EMAIL]”), lowered the forecast from 50% to 20%."
    assert written[3][-1] == written[5][-1] == f'{reason} Why: meaning ("broken").'
    sheet = load_workbook(tmp_path / "scored.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet[6][:3:2]] == [("007", "s"), ("=1+1_x000B_", "s")]


def test_a_workbook_keeps_its_sheets_dates_and_formats(scorer, tmp_path):
    book = Workbook()
    for sheet, number in ((book.active, 7), (book.create_sheet("May"), 8)):
        sheet.append(["ticket_id", "day", "speaker", "text", "total"])
        for speaker in ("customer", "agent"):
            sheet.append([number, datetime(2024, 5, 1), speaker, "Thanks.", "=1+1"])
        sheet["A2"].number_format = "0000"
        sheet["B2"].number_format = "dd/mm/yyyy"
    book.save(tmp_path / "chats.xlsx")
    for name in ("scored.xlsx", "scored.csv"):
        score(tmp_path / "chats.xlsx", "--out", tmp_path / name)

    scored = load_workbook(tmp_path / "scored.xlsx")
    row = scored["May"][2]
    assert scored.sheetnames == ["Sheet", "May"] and row[4].data_type == "s"
    assert [cell.value for cell in row[:7]] == [8, datetime(2024, 5, 1), "customer", "Thanks.", "=1+1", 0.6, False]
    assert [cell.number_format for cell in row[:2]] == ["0000", "dd/mm/yyyy"]
    assert read_csv(tmp_path / "scored.csv")[3][:7] == [
        "0008",
        "2024-05-01",
        "customer",
        "Thanks.",
        "'=1+1",
        "chats/May",
        "0.6",
    ]


def test_a_row_that_is_a_chat_or_an_exchange_gets_its_latest_forecast(scorer, tmp_path):
    scorer.forecaster = ScriptedScorer(yes_or_no=False).forecaster
    transcripts = ["Customer: Hello.\nAgent: It is broken.\nCustomer: Thanks.", "", "Customer: Thanks.\nAgent: Bye."]
    log = save(tmp_path / "chats.csv", [{"id": f"0{n}", "transcript": text} for n, text in enumerate(transcripts)])
    score(log, "--out", tmp_path / "chats.jsonl")
    first, empty, last = read_jsonl(tmp_path / "chats.jsonl")
    assert [first[name] for name in ("forecast_low", "forecast", "forecast_high", "first_alert")] == [0.2, 0.3, 0.4, 2]
    assert first["reason"].startswith("Message 2, from the agent") and not first["alert"]
    assert "raised the forecast from 0.50 to 0.60" in last["reason"] and (empty["id"], empty["forecast"]) == (
        "01",
        None,
    )

    said = [("It is late.", "Thanks for waiting."), ("It is broken.", "Sorry.")]
    exchanges = [{"chat_id": 1, "system_prompt": "Be kind.", "prompt": ask, "response": reply} for ask, reply in said]
    score(save(tmp_path / "exchanges.csv", exchanges), "--out", tmp_path / "exchanges.jsonl")
    assert [row["forecast"] for row in read_jsonl(tmp_path / "exchanges.jsonl")] == [0.5, 0.2]


def test_nested_chats_give_a_row_a_message_unless_they_stay_json_lines(scorer, tmp_path):
    messages = [message.model_dump(exclude_defaults=True) for message in history("It is late.", "Thanks.")]
    chats = [{"id": name, "meta": {"team": "A"}, "order": 2**60, "messages": messages} for name in ("a", "b")]
    for log in (save(tmp_path / "lines.jsonl", chats), save(tmp_path / "wrapped.json", {"chats": chats})):
        score(log, "--out", tmp_path / "scored.xlsx")
        found = [list(row.values())[:7] for row in read_records(tmp_path / "scored.xlsx")]
        assert len(found) == 4 and found[2] == ["b", 1, "user", "It is late.", "A", str(2**60), 0.4]
    score(tmp_path / "lines.jsonl", "--out", tmp_path / "scored.jsonl")
    assert [{name: line[name] for name in chats[0]} for line in read_jsonl(tmp_path / "scored.jsonl")] == chats


def test_tool_results_that_share_a_row_do_not_shift_the_rows_after_them(scorer, tmp_path):
    results = [{"type": "tool_result", "tool_use_id": name, "content": "ok"} for name in "ab"]
    said = [("user", "Thanks."), ("assistant", "One moment."), ("user", results), ("assistant", "It is broken.")]
    log = save(tmp_path / "log.jsonl", [{"chat_id": 1, "role": role, "content": content} for role, content in said])
    assert len(score(log, "--out", tmp_path / "scored.jsonl")[0]["forecast"]) == 5
    assert [row["forecast"] for row in read_jsonl(tmp_path / "scored.jsonl")] == [0.6, 0.6, 0.6, 0.3]


def test_nothing_of_the_users_is_overwritten_and_limits_are_refused_before_scoring(scorer, tmp_path, monkeypatch):
    log = save(tmp_path / "logs/chats.csv", rows())
    (tmp_path / "link.csv").symlink_to(log)
    out = tmp_path / "scored.csv"

    def refused(source, out):
        return refusal("score", NOTES, source, "--out", out)

    for source, name in ((log, log), (log, tmp_path / "link.csv"), (log.parent, log.parent / "scored.csv")):
        assert "the log that is being scored" in refused(source, name)
    assert "must end in" in refused(log, tmp_path / "scored.xls")
    assert "already exists" in refused(log, save(tmp_path / "other.csv", rows()))
    assert "would overwrite" in refusal("score", NOTES, log, "--report", log)
    long = save(tmp_path / "long.csv", rows(text=lambda number, turn: "a" * (40_000 if number == 1 else 1 + turn)))
    assert "long.csv, line 5: a workbook holds at most 32,767" in refused(long, tmp_path / "scored.xlsx")
    monkeypatch.setattr("headway.datamodules.reading.workbooks.MAX_ROWS", 36)
    assert "chats.csv, line 37: a workbook holds at most 36 rows" in refused(log, tmp_path / "scored.xlsx")
    assert not scorer.messages_read and not (tmp_path / "scored.xlsx").exists()

    assert score(log, "--out", out) == score(log, "--out", out)
    save(out, [row | {"my notes": "Call back."} for row in read_records(out)])
    assert "already exists" in refused(log, out)
