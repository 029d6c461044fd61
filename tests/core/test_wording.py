"""Counts and lists of changes, as messages word them."""

from headway.core.wording import changes, counted


def test_one_of_a_thing_is_singular():
    assert [counted(count, "reply", "replies") for count in (0, 1, 1200)] == ["0 replies", "1 reply", "1,200 replies"]
    assert counted(2, "test dialogue") == "2 test dialogues"


def test_only_changed_settings_are_listed():
    assert changes({"seed": 0, "lr": 1}, {"seed": 1, "lr": 1, "new": 2}) == [
        "seed: was 0, now 1",
        "new: was None, now 2",
    ]


def test_a_long_text_is_shown_on_one_line_around_its_first_difference():
    rules = "Be kind.\n" * 500
    (line,) = changes({"prompt": f"{rules}Sell hats.{rules}"}, {"prompt": f"{rules}Sell books.{rules}"})
    assert "Sell hats." in line and "Sell books." in line
    assert len(line) < 300 and "\n" not in line
