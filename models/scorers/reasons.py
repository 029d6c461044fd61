"""Why a forecast moved: at which messages, and by which words and features."""

import re
import runpy
from collections import Counter
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headway.datamodules.schema import Message
from headway.models.scorers.base import History, Reading, Scorer

_MAX_WORDS = 3
_MAX_FEATURES = 2
_LEAST_SHARE = 0.25  # A word or feature is named only if it pushed at least this share as hard as the strongest.
_TELLING_STOP_WORDS = {"no", "not", "never", "nothing", "nobody", "cannot", "again", "still"}
# These patterns take long to compile, so none of them is made a part of an n-gram's own pattern.
_LETTER = re.compile(r"[^\W\d\u3400-\u9fff]")  # This leaves out Chinese characters, each of which is a word.
_LONGEST_STEM = 20
_STEM = re.compile(rf"{_LETTER.pattern}{{1,{_LONGEST_STEM}}}['’]\Z")  # This is the "don'" of "don't".
_ENDING = re.compile(rf"['’]{_LETTER.pattern}+")  # This is its "'t".
ANGER = "anger that the training data lacked"
EARLIER = "the chat so far"  # As a chat goes on, what has and has not been said counts for more.


class Reason(NamedTuple):
    """What one message did to the forecast. It describes the model, and does not show a cause of the outcome.

    Attributes:
        index: The message's index in the history.
        change: How far the forecast moved there, in its own units. The first message's is from the mean outcome.
        words: The message's words and word pairs that pushed hardest in that direction.
        features: The kinds of feature that did, such as "tone".
    """

    index: int  # type: ignore[assignment]
    change: float
    words: list[str]
    features: list[str]

    @property
    def cause(self) -> str:
        """The features and the words as a phrase, such as: tone, wording ("no thanks", "later")."""
        features = ", ".join(self.features)
        words = ", ".join(f'"{word}"' for word in self.words)
        return f"{features} ({words})" if words else features


@cache
def _words_that_say_nothing() -> frozenset[str]:
    """Return the stop words that are no reason by themselves.

    The list is scikit-learn's. Its file is read directly, since importing the package takes most of a second.
    """
    package = find_spec("sklearn")
    assert package and package.origin
    file = Path(package.origin).parent / "feature_extraction/_stop_words.py"
    if file.exists():
        stop_words = runpy.run_path(str(file))["ENGLISH_STOP_WORDS"]
    else:
        stop_words = import_module("sklearn.feature_extraction.text").ENGLISH_STOP_WORDS
    return stop_words - _TELLING_STOP_WORDS


def _strongest(pushes: Counter[str]) -> list[str]:
    """Return the names whose push is positive and not slight, strongest first."""
    strongest = max(pushes.values(), default=0)
    return [name for name, push in pushes.most_common() if push > 0 and push >= _LEAST_SHARE * strongest]


def _as_written(ngram: str, text: str) -> str:
    """Return the whole words of the text in which an n-gram occurs, such as "don't" for "don", without punctuation."""
    if ngram[0] in "'’" or ngram[-1] in "'’":
        return ""
    starts_with_word = ngram[0].isalpha()
    ends_with_word = ngram[-1].isalpha()
    tokens = r"\s*".join(map(re.escape, ngram.split()))
    for occurrence in re.finditer(f"(?=({tokens}))", text):  # The lookahead lets occurrences overlap.
        start, end = occurrence.span(1)
        starts_inside_word = starts_with_word and start > 0 and _LETTER.match(text, start - 1)
        ends_inside_word = ends_with_word and _LETTER.match(text, end)
        if starts_inside_word or ends_inside_word:
            continue
        if starts_with_word and (stem := _STEM.search(text, max(0, start - _LONGEST_STEM - 1), start)):
            start = stem.start()
        if ends_with_word and (ending := _ENDING.match(text, end)):
            end = ending.end()
        return " ".join(text[start:end].split()).strip(".,;:!?'\"()- ")
    return ""


class Explanation:
    """Explains the forecast of one whole dialogue.

    Args:
        scorer: The model, which must have a forecaster.
        history: The dialogue from its first message, masked by the scorer's masker if it has one.
        reading: What `scorer.readings` gave for it.

    Attributes:
        changes: [messages] How far the forecast moved at each message.
    """

    def __init__(self, scorer: Scorer, history: History, reading: Reading) -> None:
        self._scorer = scorer
        self._forecaster = scorer.require_forecaster()
        self._history = history
        assert reading.forecast is not None
        self._forecast = reading.forecast
        self._evidence = reading.trace.evidence
        self.changes = np.diff(self._forecast.expected, prepend=self._forecaster.outcome.mean)

    def largest_moves(self, count: int = 3) -> list[Reason]:
        """Return the reasons at the messages that moved the forecast most, in the dialogue's order."""
        largest = np.argsort(-np.abs(self.changes), kind="stable")[:count]
        return [self.at(int(index)) for index in sorted(largest) if self.changes[index]]

    def at(self, index: int) -> Reason:
        """Return the reason at one message."""
        change = float(self.changes[index])
        message = self._history[index]
        if angry_words := self._forecaster.anger.words_in(message):
            return Reason(index, change, angry_words[:_MAX_WORDS], [ANGER])
        if not change or message.is_backstage:
            return Reason(index, change, [], [])
        direction = np.sign(change)
        slopes = self._forecaster.calibration.slopes_at(self._forecast.positions[[index]])[0]
        pushes = self._feature_pushes(index, slopes * direction)
        whole_push = direction * (self._score(index) - self._score(index - 1))
        if max(pushes.values()) <= _LEAST_SHARE * max(whole_push, 0):
            return Reason(index, change, [], [EARLIER])
        return Reason(index, change, self._words(message, slopes * direction), _strongest(pushes)[:_MAX_FEATURES])

    def _score(self, index: int) -> float:
        """Return the calibration's score after a message, or before the first one at index -1."""
        if index < 0:
            return self._forecaster.calibration.score_of(self._forecaster.outcome.mean)
        signals = np.array([[self._evidence[index].sum(), self._forecast.word_scores[index]]])
        return float(self._forecaster.calibration.scores(self._forecast.positions[[index]], signals)[0])

    def _feature_pushes(self, index: int, slopes: np.ndarray) -> Counter[str]:
        """Return how far the message moved the calibration's score through each kind of feature."""
        model_slope, word_slope = slopes
        earlier_evidence = self._evidence[index - 1] if index else 0
        earlier_words = self._forecast.word_scores[index - 1] if index else 0
        pushes: Counter[str] = Counter()
        for name, move in zip(self._scorer.evidence_names, self._evidence[index] - earlier_evidence, strict=True):
            pushes[name] += model_slope * move
        pushes["wording"] += word_slope * (self._forecast.word_scores[index] - earlier_words)
        return pushes

    def _words(self, message: Message, slopes: np.ndarray) -> list[str]:
        word_model = self._forecaster.words
        both = (self._scorer.word_effects(message), word_model.tfidf.effects(message, word_model.weight_array))
        pushes: Counter[str] = Counter()
        for effects, slope in zip(both, slopes, strict=True):
            for ngram, effect in effects.items():
                pushes[ngram] += slope * effect
        text = message.content.lower()
        chosen: list[str] = []
        for ngram in _strongest(pushes):
            phrase = _as_written(ngram, text)
            is_new = all(set(phrase.split()).isdisjoint(earlier.split()) for earlier in chosen)
            if is_new and any(map(str.isalnum, phrase)) and phrase not in _words_that_say_nothing():
                chosen.append(phrase)
            if len(chosen) == _MAX_WORDS:
                break
        return chosen
