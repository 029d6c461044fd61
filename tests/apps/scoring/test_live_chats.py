"""Scoring a chat that grows."""

import random

import pytest

from headway.apps.scoring import live_chats
from headway.apps.scoring.live_chats import LiveChats
from headway.datamodules.privacy.masker import Masker
from support.scripted_scorer import ScriptedScorer, history

TEXTS = ["Hello.", "Thanks.", "It is late.", "It is broken, says ann@example.org.", "This is outrageous.", "I see."]


def masking_scorer():
    scorer = ScriptedScorer(yes_or_no=False)
    scorer.masker = Masker()
    return scorer


@pytest.mark.parametrize("seed", range(3))
def test_chats_that_take_turns_are_read_once_and_score_as_if_read_whole(seed):
    draw = random.Random(seed)
    scorer = masking_scorer()
    live = LiveChats(scorer)
    chats = [[f"Chat {number}."] for number in range(3)]
    for texts in chats:
        live.score(history(*texts))
    for _ in range(15):
        texts = draw.choice(chats)
        new = draw.choices(TEXTS, k=draw.choice([0, 1, 1, 2]))
        texts += new
        before = scorer.messages_read
        found = live.score(history(*texts))
        assert scorer.messages_read - before == len(new)
        whole = LiveChats(masking_scorer()).score(history(*texts))
        assert found["forecast"] == pytest.approx(whole["forecast"]) and found["alert"] == whole["alert"]
        assert found["reason"] == whole["reason"] and "example.org" not in found["reason"]


def test_an_edited_chat_is_read_from_the_edit_and_old_chats_are_forgotten(monkeypatch):
    monkeypatch.setattr(live_chats, "REMEMBERED", 2)
    scorer = ScriptedScorer()
    live = LiveChats(scorer)
    live.score(history("Hello."))
    live.score(history("Hello.", "Thanks."))
    assert live.score(history("Hello.", "It is late."))["forecast"] == pytest.approx([0.5, 0.4])
    assert scorer.messages_read == 3
    live.score(history("Hello.", "Bye."))
    assert scorer.messages_read == 5
