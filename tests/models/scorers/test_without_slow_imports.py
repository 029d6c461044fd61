"""Scoring does without scikit-learn and SciPy's filters, and gets what they would give."""

import numpy as np
from scipy.signal import lfilter
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from headway.models.scorers.blend_features import _fading_sum
from headway.models.scorers.reasons import _TELLING_STOP_WORDS, _words_that_say_nothing


def test_a_fading_sum_is_a_first_order_filter():
    rows = np.random.default_rng(0).standard_normal((40, 3), np.float32)
    np.testing.assert_allclose(_fading_sum(rows, 0.7), lfilter([1], [1, -0.7], rows, axis=0), atol=1e-5)


def test_the_stop_words_are_those_of_scikit_learn():
    assert _words_that_say_nothing() == ENGLISH_STOP_WORDS - _TELLING_STOP_WORDS
