"""Fitting the blended model: a ridge regression in which each block of features has a penalty of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils.extmath import safe_sparse_dot

from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpus import Splits
from headway.datamodules.preparation.acceptability import targets
from headway.datamodules.schema import Dialogue, Message, said_by
from headway.models.loading.location import locate
from headway.models.scorers.blend import BLOCKS, BlendScorer
from headway.models.scorers.blend_features import SPEAKERS, Meanings, Readers, word_counts
from headway.models.scorers.curve_metrics import curve_scores
from headway.models.scorers.frozen import Fit
from headway.models.scorers.ngrams import Tfidf
from headway.models.settings import BlendEncoders, BlendSettings

WEIGHING_DIALOGUES = 1000  # weighing the blocks is cubic in the dialogues, so it takes a sample
_LEAST_SHARE = 1e-3
_EVENNESS = 0.3  # the shares are noisy, and are drawn this far toward their mean


def _evidence_shares(kernels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The share of the variance that each kernel explains, by the marginal likelihood of a Gaussian process."""

    def surprise(log_shares: np.ndarray) -> tuple[float, np.ndarray]:
        shares = np.exp(log_shares)
        factor = linalg.cho_factor(np.tensordot(shares, kernels, 1))
        inverse = linalg.cho_solve(factor, np.eye(len(values)))
        solved = inverse @ values
        gradient = shares * np.tensordot(kernels, inverse - np.outer(solved, solved), 2) / 2
        return values @ solved / 2 + np.log(np.diag(factor[0])).sum(), gradient

    start, bounds = np.full(len(kernels), -np.log(len(kernels))), [(np.log(_LEAST_SHARE), 2)] * len(kernels)
    shares = np.exp(minimize(surprise, start, jac=True, bounds=bounds, options={"maxiter": 30}).x)
    return shares + _EVENNESS * (shares.mean() - shares)


def block_ridge(blocks: Sequence[Any], values: np.ndarray, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Each centred block's weights for the centred values, and the shares of the blocks and, last, of the noise."""
    sample = np.random.default_rng(seed).permutation(len(values))[:WEIGHING_DIALOGUES]
    kernels, spreads = [], []
    for block in blocks:
        kernel = safe_sparse_dot(block[sample], block[sample].T, dense_output=True).astype(float)
        size = np.trace(kernel)
        kernel += kernel.mean() - kernel.mean(0) - kernel.mean(1, keepdims=True)
        # In a block that is the same for every dialogue, only rounding is left.
        spreads.append(np.trace(kernel) / len(sample) if np.trace(kernel) > 1e-3 * size else np.inf)
        kernels.append(kernel / spreads[-1])
    centred = values - values.mean()
    shares = _evidence_shares(np.stack([*kernels, np.eye(len(sample))]), centred[sample] / centred.std())

    def weights(dual: np.ndarray) -> list[np.ndarray]:
        even = (dual - dual.mean()).astype(np.float32)
        return [even @ block * (share / spread) for block, share, spread in zip(blocks, shares, spreads, strict=False)]

    def covariance(dual: np.ndarray) -> np.ndarray:
        predicted = sum(block @ part.astype(np.float32) for block, part in zip(blocks, weights(dual), strict=True))
        return predicted - np.mean(predicted) + shares[-1] * dual

    dual, _ = cg(LinearOperator((len(values),) * 2, covariance, dtype=float), centred, rtol=1e-4, maxiter=2000)
    return [part.astype(np.float32) for part in weights(dual)], shares


def _blocks(dialogues: Sequence[Dialogue], readings: Sequence[np.ndarray], meanings: Meanings) -> tuple[Arrays, Any]:
    """The vocabularies, and by name, each block's features at the end of each dialogue."""
    arrays: Arrays = {}
    blocks = {}
    for speaker in SPEAKERS:
        counts = [word_counts(dialogue.messages, speaker) for dialogue in dialogues]
        words = Tfidf.fit(counts)
        arrays |= {f"{speaker}_buckets": words.buckets, f"{speaker}_idf": words.idf}
        blocks[f"{speaker}_words"] = words.rows(counts)
        probe = meanings.blocks([Message(role=speaker, content="")], readings[0][:1], speaker)
        blocks |= {f"{speaker}_{k}": np.zeros((len(dialogues), rows.shape[1]), np.float32) for k, rows in probe}
        for index, (dialogue, rows_read) in enumerate(zip(dialogues, readings, strict=True)):
            if said_by(speaker, dialogue.messages):
                for kind, rows in meanings.blocks(dialogue.messages, rows_read, speaker):
                    blocks[f"{speaker}_{kind}"][index] = rows[-1]
        blocks[f"{speaker}_numbers_in_context"] = sparse.csr_matrix(blocks[f"{speaker}_numbers_in_context"])
    return arrays, blocks


def fit_scorer(readers: Readers, settings: BlendSettings, dialogues: Sequence[Dialogue], seed: int) -> BlendScorer:
    values, readings = targets(dialogues), readers([dialogue.messages for dialogue in dialogues])
    if np.ptp(values) == 0:
        raise HeadwayError(f"All {len(values)} training dialogues have the same acceptability.")
    centre = np.mean([rows_read[:, :-1].mean(0) for rows_read in readings], axis=0)
    meanings = Meanings.draw(centre, settings.features, settings.decay, seed)
    arrays, blocks = _blocks(dialogues, readings, meanings)
    weights, shares = block_ridge([blocks[name] for name in BLOCKS], values, seed)
    arrays |= dict(zip(BLOCKS, weights, strict=True)) | {"centre": centre, "directions": meanings.directions}
    arrays["offsets"] = np.array([np.mean(blocks[name] @ arrays[name]) for name in BLOCKS])
    fitted = {
        "mean": float(values.mean()),
        "range": [float(values.min()), float(values.max())],
        "decay": settings.decay,
        "ramp": settings.ramp,
        "whole_at": float(np.quantile([len(dialogue.messages) for dialogue in dialogues], 0.1)),
        "choice": dict(zip((*BLOCKS, "noise"), shares.round(3).tolist(), strict=True)),
    }
    return BlendScorer(readers, fitted, arrays)


def fit_blend(model: BlendEncoders, settings: BlendSettings, splits: Splits, seed: int) -> Fit:
    """Score a fit on the validation split, then fit again with that split added."""
    names = {"embedding": locate(model.pretrained)} | (
        {"sentiment": locate(model.sentiment)} if model.sentiment else {}
    )
    readers, held_out, scores = Readers(names, cache=True), splits["validation"], {}
    if held_out:
        first = fit_scorer(readers, settings, splits["train"], seed)
        scores = curve_scores(first.curves([dialogue.messages for dialogue in held_out]), targets(held_out))
    scorer = fit_scorer(readers, settings, splits["train"] + held_out, seed)
    return Fit(scorer, scorer.fitted | {"encoders": names}, scorer.arrays, scores)
