"""Drawing the next tokens of many searches at once, from each hypothesis's likeliest ones.

Arrays here are [search, hypothesis, candidate], for a group of searches that sample alike.
"""

import math
from collections.abc import Sequence

import numpy as np

from headway.models.decoding.search import Continuation, Search
from headway.models.settings import Sampling


def candidates_needed(sampling: Sampling) -> int:
    """Return how many of a hypothesis's likeliest next tokens can matter."""
    if sampling.temperature:
        return sampling.top_k
    spare = sampling.top_k if sampling.no_repeat else 0
    return 2 * sampling.beams + spare


def _forbid_repeats(searches: Sequence[Search], log_probs: np.ndarray, tokens: np.ndarray, stop: int) -> None:
    """Ban the tokens that would repeat a run, unless no other candidate would be left."""
    for number, search in enumerate(searches):
        for row, hypothesis in enumerate(search.live):
            repeating = search.repeating_tokens(hypothesis)
            if not repeating:
                continue
            candidates = tokens[number, row]
            banned = (candidates[:, None] == repeating).any(1) & (candidates != stop)
            if np.isfinite(log_probs[number, row, ~banned]).any():
                log_probs[number, row, banned] = -np.inf


def _scores(searches: Sequence[Search], log_probs: np.ndarray) -> np.ndarray:
    """Return each continuation's score, which is -inf outside the nucleus."""
    sampling = searches[0].sampling
    past = np.array([hypothesis.score for search in searches for hypothesis in search.live])
    past = past.reshape(len(searches), -1, 1)
    if not sampling.temperature:
        return past + log_probs
    temperatures = np.array([search.temperature for search in searches])[:, None, None]
    tempered = log_probs / temperatures
    if sampling.top_p < 1:
        shares = np.exp(tempered - tempered.max(2, keepdims=True))
        outside = shares.cumsum(2) - shares >= sampling.top_p * shares.sum(2, keepdims=True)
        outside[:, :, : min(2, sampling.beams)] = False
        tempered[outside] = -np.inf
    if sampling.compound:  # Dividing by a temperature below 1 would make the scores grow without bound.
        past = past / np.maximum(1, temperatures)
    return tempered + past


def _drawn(searches: Sequence[Search], scores: np.ndarray) -> np.ndarray:
    """Take scores, [search, continuation], and return the indices of those to consider, best first."""
    sampling = searches[0].sampling
    noisy = scores
    if sampling.temperature:  # The largest after adding Gumbel noise are a sample without replacement.
        noisy = scores + np.array([search.random.gumbel(size=scores.shape[1]) for search in searches])
    if sampling.beams == 1:
        return noisy.argmax(1)[:, None]
    drawn = np.argsort(-noisy, axis=1, kind="stable")[:, : 2 * sampling.beams]
    order = np.argsort(-np.take_along_axis(scores, drawn, 1), axis=1, kind="stable")
    return np.take_along_axis(drawn, order, 1)


def _advance_group(searches: Sequence[Search], log_probs: np.ndarray, tokens: np.ndarray, stop: int) -> None:
    if searches[0].sampling.no_repeat:
        _forbid_repeats(searches, log_probs, tokens, stop)
    scores = _scores(searches, log_probs).reshape(len(searches), -1)
    drawn = _drawn(searches, scores)
    drawn_scores = np.take_along_axis(scores, drawn, 1)
    drawn_tokens = np.take_along_axis(tokens.reshape(len(searches), -1), drawn, 1)
    sources = drawn // tokens.shape[2]
    finite_counts = np.isfinite(drawn_scores).sum(1)  # The others are sorted last.
    columns = (finite_counts.tolist(), drawn_scores.tolist(), sources.tolist(), drawn_tokens.tolist())
    for search, count, *fields in zip(searches, *columns, strict=True):
        search.advance(list(map(Continuation, *fields))[:count], stop)


def advance_by_drawn(searches: Sequence[Search], log_probs: np.ndarray, tokens: np.ndarray, stop: int) -> None:
    """Advance each search, which has one hypothesis, by a token that is already drawn. The arrays are [search]."""
    for search, log_prob, token in zip(searches, log_probs.tolist(), tokens.tolist(), strict=True):
        drawn = Continuation(search.live[0].score + log_prob, 0, token)
        search.advance([drawn] if math.isfinite(log_prob) else [], stop)


def advance_searches(searches: Sequence[Search], log_probs: np.ndarray, tokens: np.ndarray, stop: int) -> None:
    """Advance each search by a token.

    Args:
        log_probs: [leaf of any search, candidate], with each row's likeliest candidate first.
        tokens: The candidates' ids, in the same shape.
    """
    groups: dict[tuple[float, ...], tuple[list[Search], list[list[int]]]] = {}
    start = 0
    for search in searches:
        leaves = search.leaves
        row_of = {node: row for row, node in enumerate(leaves, start)}
        start += len(leaves)
        members, rows = groups.setdefault((len(search.live), *search.sampling.way_of_drawing), ([], []))
        members.append(search)
        rows.append([row_of[hypothesis.node] for hypothesis in search.live])
    for members, rows in groups.values():
        own = np.s_[np.array(rows), : candidates_needed(members[0].sampling)]
        _advance_group(members, log_probs[own].astype(float), tokens[own], stop)
