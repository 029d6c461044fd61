"""Turning a mean loss into a perplexity."""

import math

_LARGEST_EXPONENT = 700  # A larger one would overflow.


def perplexity_of(loss: float) -> float:
    """Return the perplexity for a mean cross-entropy in nats. It stays finite, so that it can be stored as JSON."""
    return math.exp(min(loss, _LARGEST_EXPONENT))
