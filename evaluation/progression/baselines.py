"""The simple predictors that a progression model has to beat."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold

from headway.datamodules.preparation.acceptability import targets
from headway.datamodules.schema import Dialogue
from headway.models.encoders.ngrams import Tfidf, count_ngrams
from headway.models.scorers.base import History

_PENALTIES = [0.1, 0.3, 1, 3, 10]
_MAX_FOLDS = 5


def mean_curves(training: Sequence[Dialogue], histories: Sequence[History]) -> list[np.ndarray]:
    """Return a level [messages] curve for each history, at the training dialogues' mean acceptability."""
    mean = targets(training).mean()
    return [np.full(len(history), mean) for history in histories]


def ridge_curves(training: Sequence[Dialogue], histories: Sequence[History]) -> list[np.ndarray] | None:
    """Fit a ridge regression on the TF-IDF of speaker-tagged words and word pairs, and apply it to the histories.

    The penalty is chosen by cross-validation.

    Returns:
        A [messages] curve for each history, or None if no two training dialogues share a word to learn from.
    """
    counts = [count_ngrams(dialogue.messages) for dialogue in training]
    tfidf = Tfidf.fit(counts)
    if len(training) < 2 or not len(tfidf.buckets):
        return None
    folds = KFold(min(_MAX_FOLDS, len(training)), shuffle=True, random_state=0)
    search = GridSearchCV(Ridge(), {"alpha": _PENALTIES}, scoring="neg_mean_squared_error", cv=folds)
    ridge = search.fit(tfidf.rows(counts), targets(training)).best_estimator_
    return [tfidf.running(count_ngrams(history), ridge.coef_) + ridge.intercept_ for history in histories]
