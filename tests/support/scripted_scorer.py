"""A progression model whose forecasts can be worked out by hand, for testing what is made of them."""

import numpy as np

from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Message
from headway.models.encoders.ngrams import Tfidf, count_ngrams
from headway.models.forecast.alerts import GoodEndings
from headway.models.forecast.anger import Anger
from headway.models.forecast.calibration import Calibration
from headway.models.forecast.familiarity import UsualWords
from headway.models.forecast.forecaster import Forecaster
from headway.models.forecast.word_model import WordModel
from headway.models.scorers.base import Scorer, Trace
from support.commands import ROOT

EFFECTS = {"thanks": 0.1, "late": -0.1, "broken": -0.3}
NOTES = ROOT / "tests/stored/1/run/model"  # A command reads these notes, and is then given the scripted model.


def history(*texts):
    return [Message(role="assistant" if index % 2 else "user", content=text) for index, text in enumerate(texts)]


class ScriptedScorer(Scorer):
    """The forecast starts at 0.5, and each word of `EFFECTS` adds its value. By default, alerts are below 0.25."""

    def __init__(self, yes_or_no=True):
        self.messages_read = 0
        tfidf = Tfidf.fit([count_ngrams(history("hello there"))] * 3)
        self.forecaster = Forecaster(
            outcome=Outcome(
                name="sold", yes_above=0 if yes_or_no else None, mean=0.5, lowest=0, highest=1, bad_up_to=0
            ),
            words=WordModel(buckets=tfidf.buckets, idf=tfidf.idf, weights=0 * tfidf.idf, mean_score=0, intercept=0),
            calibration=Calibration(knots=[1], intercepts=[0.5], slopes=[[1, 0]]),
            margins=[] if yes_or_no else [[-0.1, 0.1]],
            anger=Anger(learned_cues=[], fall=0.2),
            usual_words=UsualWords(usual_share=0),
            good_endings=GoodEndings(lowest_forecasts=[0.25, 0.45, *[0.5] * 8], angry=[False] * 10),
            held_out=10,
        )

    def word_effects(self, message):
        return {word: effect for word, effect in EFFECTS.items() if word in message.content.lower()}

    def trace_speech(self, histories, pasts, ends_only):
        for messages, past in zip(histories, pasts, strict=True):
            self.messages_read += len(messages)
            totals = (past or 0) + np.cumsum([sum(self.word_effects(said).values()) for said in messages], dtype=float)
            rows = totals[-1:, None] if ends_only else totals[:, None]
            yield Trace(rows[:, 0], rows, rows), totals[-1]
