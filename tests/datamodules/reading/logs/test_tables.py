"""Logs with one row a message: their files, ids, speakers, order and outcomes."""

import random

import pytest

from support.commands import headway
from support.logs import EXPECTED, messages, prepared, refused, rows, said, save


def minute(_, turn):
    return f"2024-03-02 14:0{turn}"


@pytest.fixture
def csv(tmp_path):
    return lambda records, name="chats.csv": save(tmp_path / name, records)


def test_every_sheet_with_the_columns_is_read_and_the_others_are_counted(csv, capsys):
    table = rows()
    reordered = [{"Text": r["text"], "Speaker": r["speaker"], "Conversation ID": r["conversation_id"]} for r in table]
    result = prepared(csv({"Notes": [{"by": "Ann"}], "Jan": table[:16], "Feb": reordered[16:]}, "chats.xlsx"))
    assert result.said == EXPECTED
    assert result.left_out("sheets") == {"with other columns": 1} and "the sheet 'Notes'" in capsys.readouterr().err


@pytest.mark.parametrize("order", [{}, {"time": lambda n, turn: f"2024-03-{n + 1:02} 14:0{turn}"}])
def test_ids_that_start_again_on_each_sheet_are_not_merged(csv, order):
    table = rows(conversation_id=lambda number, _: number % 6, **order)
    book = csv({"Jan": table[:18], "Feb": table[18:]}, "chats.xlsx")
    assert "--id-column 'file,conversation_id'" in refused(book)
    assert prepared(book, "--id-column=file,conversation_id").said["chats/Feb/1"] == said(7)


def test_an_id_that_is_used_again_in_one_file_is_not_merged(csv):
    again = {"conversation_id": lambda number, _: number % 6}
    assert "the id '0' comes back" in refused(csv(rows(**again)))
    assert len(prepared(csv(rows(**again)), "--order-column=none").said) == 6
    assert "'turn' starts again within the dialogue '0'" in refused(csv(rows(**again, turn=lambda _, turn: turn)))
    taking_turns = [row for turn in range(3) for row in rows()[turn::3]]
    assert prepared(csv(taking_turns)).said == EXPECTED


@pytest.mark.parametrize("form", ["1.2345{}E+17", "1,2345{}e+17", "12345678901234{}000"])
def test_ids_that_a_spreadsheet_rounded_are_refused(csv, form):
    table = rows(conversation_id=lambda number, _: form.format(number // 4))
    assert "line 2, column 'conversation_id': a spreadsheet has rounded" in refused(csv(table))


def test_a_folder_with_one_table_or_transcript_for_each_dialogue(tmp_path):
    for name, chat in EXPECTED.items():
        save(tmp_path / f"tables/{name}.csv", [{"role": role, "text": text} for role, text in chat])
        save(tmp_path / f"texts/{name}.txt", "\n".join(f"{role.title()}: {text}" for role, text in chat))
    save(tmp_path / "tables/README.md", "About these.")
    result = prepared(tmp_path / "tables")
    assert result.said == prepared(tmp_path / "texts").said == EXPECTED
    assert result.left_out("files") == {"in no format of a chat log": 1}


def test_a_workbooks_line_breaks_are_line_breaks(csv):
    table = rows(text=lambda number, _: f"One_x000D_\nand {number}")
    assert prepared(csv({"a": table}, "chats.xlsx")).said["c3"][0] == ("user", "One\nand 3")


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.csv", "utf-16-le"), ("a.tsv", "utf-16-be"), ("a.jsonl", "utf-16-le")]
)
def test_utf_16_is_refused_with_the_encoding_to_use(csv, name, encoding):
    path = csv(rows(), name)
    path.write_bytes(path.read_text().encode(encoding))
    assert "Save the file as UTF-8" in refused(path)


@pytest.mark.parametrize("closing", ['a 15" screen', 'a screen of 15"'])
def test_a_stray_quotation_mark_swallows_no_rows(csv, closing):
    table = rows()
    table[3]["text"] = '"it never came'
    table[12]["text"] = closing

    def unquoted(separator):
        return "\n".join(separator.join(cells) for cells in [table[0], *(row.values() for row in table)])

    result = prepared(csv(unquoted("\t"), "a.tsv")).said
    assert (len(result), result["c1"][0][1], result["c4"][0][1]) == (12, '"it never came', closing)
    assert "line 5: a quotation mark is not closed" in refused(csv(unquoted(",")))


def test_rows_around_the_header_are_counted(csv):
    lines = csv(rows()).read_text().splitlines()
    result = prepared(csv("\n".join(["Export of March", "", *lines[:7], f"\ufeff{lines[0]}", *lines[7:], "Total,,"])))
    assert result.said == EXPECTED
    assert result.left_out() == {"above the header": 1, "repeating the header": 1, "without text": 1}


def test_all_missing_columns_are_named_at_once(csv):
    message = refused(csv([{"a": 1, "b": 2, "c": 3}]), "--outcome=sold", "--order-column=when")
    assert all(word in message for word in ("--id-column", "--speaker-column", "--text-column", "'sold'", "'when'"))


def test_everyone_who_is_not_named_is_on_the_other_side_but_the_system(csv, capsys):
    haggling = csv(rows(speaker=lambda _, turn: ["buyer", "seller"][turn % 2]))
    assert [role for role, _ in prepared(haggling, "--assistant=buyer").said["c0"]] == [
        "assistant",
        "user",
        "assistant",
    ]
    named = csv(rows(speaker=lambda number, turn: ["Customer", ["Anna", "Ben"][number % 2], "System"][turn]))
    assert [role for role, _ in prepared(named, "--user=customer").said["c0"]] == ["user", "assistant", "system"]
    assert "Assistant:  'Anna', 'Ben' (12 messages)" in capsys.readouterr().err


@pytest.mark.parametrize("speakers", [["agent", "bot", "agent"], ["system", "user", "user"]])
def test_a_log_with_one_side_is_refused(csv, speakers):
    assert "only one side speaks" in refused(csv(rows(speaker=lambda _, turn: speakers[turn])))


def test_a_column_of_roles_is_found_whatever_its_name(csv):
    table = rows(speaker=None, Absender=lambda number, turn: [f"Visitor {number}", "Anna (Agent)"][turn % 2])
    assert prepared(csv(table)).said == EXPECTED


@pytest.mark.parametrize(
    ("column", "said_aloud", "private", "flags"),
    [
        ("public", "TRUE", "FALSE", []),
        ("Is Internal", "", "yes", []),
        ("message_type", "reply", "Private Note", []),
        ("visibility", "public", "internal", []),
        ("intern", "0", "1", ["--private-column=intern"]),
    ],
)
def test_private_notes_are_left_out_and_counted(csv, column, said_aloud, private, flags):
    table = rows(**{column: lambda *_: said_aloud})
    table.insert(2, table[1] | {"text": "Do not refund.", column: private})
    result = prepared(csv(table), *flags)
    assert result.said == EXPECTED and result.left_out() == {"private notes": 1}
    assert len(prepared(csv(table), "--private-column=none").said["c0"]) == 4


@pytest.mark.parametrize(
    "columns", [{"utterance_id": lambda _, turn: turn}, {"timestamp": minute}, {}], ids=["id", "time", "neither"]
)
@pytest.mark.parametrize("who", ["annotator", "tag"])
def test_a_message_with_several_rows_is_kept_once(csv, columns, who):
    result = prepared(csv([row | {who: name} for row in rows(**columns) for name in "AB"]))
    assert result.said == EXPECTED and result.left_out() == {"repeating another row": 36}


def test_someone_who_repeats_themselves_is_heard_twice(csv):
    table = rows(timestamp=minute)
    assert prepared(csv([table[0], *table])).said["c0"] == [said(0)[0], *said(0)]


@pytest.mark.parametrize("name", ["created", "Gesendet am", "ts", "utterance_id"])
def test_the_order_is_found_under_other_names(csv, name):
    cell = {"ts": lambda _, turn: 1709388000.5 + turn, "utterance_id": lambda _, turn: 9 + turn}.get(name, minute)
    assert prepared(csv(random.Random(0).sample(rows(**{name: cell}), 36))).said == EXPECTED


def test_ties_follow_the_files_direction_and_are_refused_where_it_has_none(csv):
    table = rows(timestamp=lambda number, turn: minute(number, turn // 2))
    assert prepared(csv(table)).said == prepared(csv(table[::-1])).said == EXPECTED
    assert "the file is not sorted" in refused(csv(random.Random(0).sample(table, 36)))
    numbered = [row | {"id": index} for index, row in enumerate(table)]
    assert prepared(csv(random.Random(0).sample(numbered, 36))).said == EXPECTED


def test_order_columns_that_disagree_are_refused_unless_one_is_named(csv):
    path = csv(rows(turn=lambda _, turn: -turn, timestamp=minute))
    assert "'turn' and 'timestamp' disagree" in refused(path)
    assert prepared(path, "--order-column=timestamp").said == EXPECTED


def test_a_12_hour_clock_needs_am_and_pm(csv):
    def clock(ending):
        return csv(rows(timestamp=lambda _, turn: f"2024-03-02 {['12:58', '12:59', '01:01'][turn]}{ending}"))

    assert "12-hour clock" in refused(clock(""))
    assert prepared(clock(" PM")).said == EXPECTED


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["Good", "bad"], [], [1, 0]),
        (["Yes, in part", "offered", "No"], ["--values=yes, in part=0.5,offered="], [0.5, None, 0]),
        (["good", "bad"], ["--values=good=-1,bad=1"], [-1, 1]),
        (["1.200 €", "950 €"], ["--decimal-mark=,"], [1200, 950]),
        (["1.200 EUR", "9,50 EUR"], [], [1200, 9.5]),
        (["₹1,20,000", "CHF 1'200.50"], [], [120000, 1200.5]),
    ],
)
def test_outcomes_as_people_write_them(csv, cells, flags, expected):
    table = rows(result=lambda number, _: cells[number if number < len(cells) else -(number % 2)])
    assert prepared(csv(table), "--outcome=result", *flags).values("result")[: len(cells)] == expected


def test_outcomes_that_need_a_flag_say_which(csv):
    def cause(*cells):
        return refused(csv(rows(result=lambda number, _: cells[number % len(cells)])), "--outcome=result")

    assert "could be 1.2 or 1200. Say which with --decimal-mark" in cause("950", "1.200 €")
    assert "Give values to 'meh', 'great', as in --values" in cause("meh", "great")
    assert "Leave a value empty, as in --values unrated=," in cause("good", "bad", "unrated")
    assert "Give values to 'good'" in cause("good", "4")
    assert "--values: write it as" in refused(csv(rows()), "--values=good")
    exact = csv({"a": rows(result=lambda number, _: 1.125 + number)}, "chats.xlsx")
    assert prepared(exact, "--outcome=result").values("result")[0] == 1.125


def test_other_columns_are_kept_and_stay_out_of_the_target(csv):
    others = {name: lambda number, _: number for name in ("wait", "acceptability", "goal", "system", "reasoning")}
    table = rows(sold=lambda number, _: number % 2, agent=lambda _, turn: "Ann" * (turn == 1), time=minute, **others)
    result = prepared(csv(table), "--outcome=sold")
    dialogue = result.dialogues["c3"]
    own = {name: dialogue[name] for name in dialogue.keys() - {"id", "messages", "acceptability"}}
    assert own == {
        **{"attributes": {"sold": 1}, "agent": "Ann", "time": minute(3, 0), "wait": "3"},
        **{"own_acceptability": "3", "own_goal": "3", "own_system": "3", "reasoning": "3"},
    }
    assert dialogue["messages"][2] == {"role": "user", "content": "Thank you.", "time": minute(3, 2)}
    assert result.manifest["acceptability"] == {"primary": "sold", "others": ""}


def test_an_act_column_gives_the_seven_acts_if_all_its_labels_fit_them_and_else_its_own(csv, capsys):
    labels = ["Providing Information", "question; Ask: Order"]
    path = csv(rows(dialogue_act=lambda number, turn: labels[number % 2] if turn == 1 else "the user's label"))

    def acts(*flags):
        replies = [prepared(path, *flags).dialogues[f"c{number}"]["messages"][1] for number in range(2)]
        return [[act["act"] for act in reply["plan"]["acts"]] for reply in replies]

    assert acts() == [["providing_information"], ["question", "ask_order"]]
    assert "'ask_order', 'providing_information', 'question'" in capsys.readouterr().err
    assert acts("--acts=ask order=Probe")[1] == ["question", "probe"]
    assert acts("--acts=ask order=guidance_and_suggestion")[1] == [
        "questioning_and_clarification",
        "guidance_and_suggestion",
    ]


def test_free_text_in_an_act_column_is_kept_and_gives_no_plan(csv, capsys):
    text = "I thought that it would be best to ask about the order before anything else"
    reply = prepared(csv(rows(strategy=lambda _, turn: text if turn == 1 else ""))).dialogues["c0"]["messages"][1]
    assert (reply.get("plan"), reply["strategy"]) == (None, text)
    assert "are too many or too long to be acts" in capsys.readouterr().err


@pytest.mark.parametrize(
    "form", ["{}: {}|EOM|", "{}: {}\n", "[10:02:11] {}: {}\r\n\r\n", "**{}:** {}\n", "{}: {} | ", "{}: {} "]
)
def test_a_transcript_in_one_cell(csv, form):
    names = {"user": "Student", "assistant": "Teacher"}
    table = [
        {"id": name, "topic": "Post: parcels", "log": "".join(form.format(names[r], t) for r, t in chat).strip(" |")}
        for name, chat in EXPECTED.items()
    ]
    if "EOM" in form:
        table = [row | {"log": row["log"].removesuffix("|EOM")} for row in table]
    assert prepared(csv(table)).said == EXPECTED


def test_a_line_of_a_message_is_not_taken_for_a_speaker(csv):
    text = "Customer: Help {}\nAgent: Try this.\nStep 1: restart\nsee https://example.org\n{}"
    table = [{"transcript": text.format(number, "")} for number in range(3)]
    assert prepared(csv(table)).said["2"][1] == ("assistant", "Try this.\nStep 1: restart\nsee https://example.org")
    assert "which side 'Ben' is on" in refused(csv([{"transcript": text.format(0, "Ben: Hello")}]))


def test_tags_that_open_a_speakers_messages_are_acts_and_not_text(csv):
    table = [{"conversation": f"Teacher: (focus)Why {n}?|EOM|Mia: (shrugs) No idea."} for n in range(2)]
    table += [{"conversation": f"Teacher: (telling)It is {n}.|EOM|Mia: Yes."} for n in range(2)]
    result = prepared(csv(table), "--assistant=Teacher")
    assert result.said["2"] == [("assistant", "Why 0?"), ("user", "(shrugs) No idea.")]
    assert result.dialogues["2"]["messages"][0]["plan"]["acts"][0]["act"] == "focus"


def test_a_row_with_a_prompt_and_its_reply(csv):
    table = [
        {"session_id": f"c{n}", "turn": turn, "user_message": said(n)[2 * turn][1], "bot_response": reply}
        for n in range(12)
        for turn, reply in enumerate([said(n)[1][1], ""])
    ]
    assert prepared(csv(table[::-1])).said == EXPECTED


def test_a_dry_run_shows_the_account_safely_and_writes_nothing(csv, tmp_path, capsys):
    path = csv(rows(text=lambda number, _: f"\x1b[2J ann@example.com {number}", sold=lambda n, _: ["no", "yes"][n % 2]))
    assert headway("prepare", "table", "--source", path, "--outcome=sold", "--dry-run") == ""
    shown = capsys.readouterr().err
    assert "dialogue 'conversation_id'; speaker 'speaker'; text 'text'" in shown and "no column of times" in shown
    assert "'no' = 0 (6), 'yes' = 1 (6)" in shown and "36 read, 36 used" in shown and "36 email" in shown
    assert "assistant: \\x1b[2J [EMAIL] 0" in shown and list(tmp_path.iterdir()) == [path]


def test_personal_details_are_masked_before_duplicates_are_removed(csv):
    table = rows(
        text=lambda n, turn: f"I am ann{n}@example.com" if n < 2 else f"{n}", email=lambda *_: "bo@example.com"
    )
    masked = prepared(csv(table))
    assert "@" not in str(masked.dialogues) and masked.left_out("dialogues") == {"with the same text as another": 1}
    assert masked.manifest["personal_details"]["counts"]["email"] == 6 + 12
    kept = prepared(csv(table), "--keep-personal-details")
    assert kept.said["c1"][0][1] == "I am ann1@example.com" and kept.manifest["personal_details"] == {"masked": False}


def test_mathdial_prepares_as_published(real_corpora, tmp_path):
    (tmp_path / "test.csv").symlink_to(real_corpora / "mathdial/test.csv")
    values = "--values=Yes=1,Yes, but I had to reveal the answer=0.5,No=0"
    result = prepared(tmp_path / "test.csv", "--outcome=self-correctness", "--assistant=Teacher", values)
    assert (len(result.dialogues), result.manifest["with_outcome"]) == (599, 595)
    assert result.manifest["account"]["messages"] == {"read": 7028, "used": 7015, "left_out": {"without text": 13}}
    assert result.said["2"][0] == ("assistant", "Hi Mariana, please talk me through your solution")


def test_customers_with_the_same_short_chat_all_count_toward_the_outcome(csv):
    def table(text):
        return csv(rows(text=lambda n, _: text if n < 8 else f"{n}", stayed=lambda n, _: int(n >= 7)))

    short = prepared(table("Hello?"), "--outcome=stayed")
    assert short.values("stayed") == [0] * 7 + [1] * 5
    long = prepared(table("No two people would write all of this, word for word."), "--outcome=stayed")
    assert long.left_out("dialogues") == {"with the same text as another": 7}


@pytest.mark.parametrize("roles", [{}, {"user": "customer"}])  # With a customer, it is not Headway's own format.
@pytest.mark.parametrize("has_ids", [True, False])
def test_a_short_chat_is_a_copy_only_with_the_same_id_and_outcome(tmp_path, roles, has_ids):
    def record(number, stayed):
        fields = {"id": f"c{number}"} if has_ids else {}
        return fields | {"messages": messages(number, names=roles), "attributes": {"stayed": stayed}}

    records = [record(number, number % 2) for number in range(12)]
    found = prepared(save(tmp_path / "chats.jsonl", [*records, *records[:3]]), "--outcome=stayed", corpus="dialogues")
    assert found.left_out("dialogues") == {"with the same text as another": 3}
    other_ending = record(0, 1) | ({"id": "other"} if has_ids else {})
    found = prepared(save(tmp_path / "more.jsonl", [*records, other_ending]), "--outcome=stayed", corpus="dialogues")
    assert len(found.dialogues) == 13
