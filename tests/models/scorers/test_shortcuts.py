"""What the scorers compute by hand, to save a slow import or a slow call, equals what the library gives."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import trim_mean
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from headway.models.scorers.blend_features import _fading_sum
from headway.models.scorers.reasons import _TELLING_STOP_WORDS, _words_that_say_nothing
from headway.models.scorers.state_space import _trimmed_mean


def test_a_fading_sum_is_a_first_order_filter():
    rows = np.random.default_rng(0).standard_normal((40, 3), np.float32)
    np.testing.assert_allclose(_fading_sum(rows, 0.7), lfilter([1], [1, -0.7], rows, axis=0), atol=1e-5)


def test_the_stop_words_are_those_of_scikit_learn():
    assert _words_that_say_nothing() == ENGLISH_STOP_WORDS - _TELLING_STOP_WORDS


def test_a_trimmed_mean_is_scipys():
    for count in range(1, 62):
        values = np.random.default_rng(count).standard_normal(count)
        assert _trimmed_mean(values) == pytest.approx(trim_mean(values, 0.1))
