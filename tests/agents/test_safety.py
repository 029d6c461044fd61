"""Which parts of a message the guard scores. Its threshold was set for exactly these."""

import pytest

from headway.agents.safety import _sentences_to_score


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("Hi. I slept 3.5 hours today! What should I do now?", ["I slept 3.5 hours today!", "What should I do now?"]),
        ("a line without a stop\n\nand then another one", ["a line without a stop", "and then another one"]),
        ("最近工作压力很大。好！我不知道怎么办？", ["最近工作压力很大", "我不知道怎么办"]),
        ("最近工作压力很大。 I cannot sleep", ["最近工作压力很大", " I cannot sleep"]),
        (" I cannot sleep\nI cannot sleep\nI cannot sleep ", [" I cannot sleep", "I cannot sleep "]),
        ("", []),
    ],
)
def test_the_guard_scores_each_sentence_of_at_least_15_bytes(text, sentences):
    assert _sentences_to_score(text) == sentences
