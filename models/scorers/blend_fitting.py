"""Fitting the blended model: a ridge regression in which each block of features has a penalty of its own."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils.extmath import safe_sparse_dot

from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpus import Splits
from headway.datamodules.preparation.acceptability import targets
from headway.datamodules.schema import Dialogue, Message, Role, said_by
from headway.models.loading.location import locate
from headway.models.scorers.base import History
from headway.models.scorers.blend import BlendNotes, BlendScorer
from headway.models.scorers.blend_features import BLOCKS, SPEAKERS, DenseFeatures, FrozenEncoders, word_counts
from headway.models.scorers.curve_metrics import curve_scores
from headway.models.scorers.frozen import Fit
from headway.models.scorers.ngrams import Tfidf
from headway.models.settings import BlendEncoders, BlendSettings

Block: TypeAlias = np.ndarray | sparse.csr_matrix  # [dialogues, block width]

# Choosing the blocks' shares takes time cubic in the number of dialogues, so it uses a sample.
MAX_KERNEL_DIALOGUES = 1000
_MIN_SHARE = 1e-3
_MAX_LOG_SHARE = 2
# The estimated shares are noisy, so each is moved this fraction of the way toward their mean.
_SHARE_SHRINKAGE = 0.3


def _centred_kernel(block: Block, sample: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the centred [sample, sample] linear kernel of the sampled rows, over their variance, and that variance.

    A block that is the same for every dialogue gets an infinite variance, which makes its kernel and its weights zero.
    """
    kernel = safe_sparse_dot(block[sample], block[sample].T, dense_output=True).astype(float)
    uncentred_trace = np.trace(kernel)
    kernel += kernel.mean() - kernel.mean(0) - kernel.mean(1, keepdims=True)
    # After centring, a constant block holds only rounding errors, which must not be scaled up.
    varies = np.trace(kernel) > 1e-3 * uncentred_trace
    variance = np.trace(kernel) / len(kernel) if varies else np.inf
    return kernel / variance, variance


def _variance_shares(kernels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Estimate the share of the variance that each kernel explains, by the marginal likelihood of a Gaussian process.

    Args:
        kernels: [kernels, dialogues, dialogues] The process's covariance is their sum, weighted by the shares.
        values: [dialogues] The standardised targets.

    Returns:
        [kernels] The shares.
    """

    def loss_and_gradient(log_shares: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log marginal likelihood, less its constant, and its gradient."""
        shares = np.exp(log_shares)
        covariance = np.tensordot(shares, kernels, 1)
        cholesky, lower = linalg.cho_factor(covariance)
        precision = linalg.cho_solve((cholesky, lower), np.eye(len(values)))
        dual = precision @ values
        half_log_determinant = np.log(np.diag(cholesky)).sum()
        loss = values @ dual / 2 + half_log_determinant
        gradient = shares * np.tensordot(kernels, precision - np.outer(dual, dual), 2) / 2
        return loss, gradient

    equal_log_shares = np.full(len(kernels), -np.log(len(kernels)))
    bounds = [(np.log(_MIN_SHARE), _MAX_LOG_SHARE)] * len(kernels)
    optimum = minimize(loss_and_gradient, equal_log_shares, jac=True, bounds=bounds, options={"maxiter": 30})
    shares = np.exp(optimum.x)
    return shares + _SHARE_SHRINKAGE * (shares.mean() - shares)


def _solve_ridge(
    blocks: Sequence[Block], scales: Sequence[float], noise: float, values: np.ndarray
) -> list[np.ndarray]:
    """Return each block's weights in the ridge regression whose kernel is the sum of the blocks' scaled kernels.

    The dual problem is solved by conjugate gradients, so the [dialogues, dialogues] kernel is never formed. The blocks
    are centred implicitly, by centring what goes into them and what comes out, so that sparse blocks stay sparse.
    """

    def weights_from(dual: np.ndarray) -> list[np.ndarray]:
        centred_dual = (dual - dual.mean()).astype(np.float32)
        weights = [centred_dual @ block * scale for block, scale in zip(blocks, scales, strict=True)]
        return [block_weights.astype(np.float32) for block_weights in weights]

    def times_covariance(dual: np.ndarray) -> np.ndarray:
        predictions = sum(block @ weights for block, weights in zip(blocks, weights_from(dual), strict=True))
        return predictions - np.mean(predictions) + noise * dual

    covariance = LinearOperator((len(values), len(values)), times_covariance, dtype=float)
    dual, _ = cg(covariance, values, rtol=1e-4, maxiter=2000)
    return weights_from(dual)


def block_ridge(blocks: Sequence[Block], values: np.ndarray, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Fit a ridge regression in which a block is penalised less the more of the variance it explains.

    Args:
        blocks: The features, each block a dense or sparse [dialogues, block width] matrix.
        values: [dialogues] The targets.
        seed: The seed for the sample of dialogues on which the shares are estimated.

    Returns:
        The [block width] weights of each block, which predict the centred targets from the centred features, and the
        [blocks + 1] shares of the variance, of which the last is the noise's.
    """
    sample = np.random.default_rng(seed).permutation(len(values))[:MAX_KERNEL_DIALOGUES]
    kernels = []
    variances = []
    for block in blocks:
        kernel, variance = _centred_kernel(block, sample)
        kernels.append(kernel)
        variances.append(variance)
    noise_kernel = np.eye(len(sample))

    centred = values - values.mean()
    shares = _variance_shares(np.stack([*kernels, noise_kernel]), centred[sample] / centred.std())
    scales = [share / variance for share, variance in zip(shares[:-1], variances, strict=True)]
    return _solve_ridge(blocks, scales, shares[-1], centred), shares


def _final_dense_blocks(
    histories: Sequence[History], encodings: Sequence[np.ndarray], dense_features: DenseFeatures, speaker: Role
) -> dict[str, Block]:
    """Return, by name, the speaker's blocks at the end of each dialogue. A silent speaker's row is zero."""
    # The blocks of one made-up message give the widths, even if this speaker never speaks.
    probe = dense_features.blocks([Message(role=speaker, content="")], encodings[0][:1], speaker)
    blocks = {kind: np.zeros((len(histories), features.shape[1]), np.float32) for kind, features in probe}
    for index, (history, history_encodings) in enumerate(zip(histories, encodings, strict=True)):
        if not said_by(speaker, history):
            continue
        for kind, features in dense_features.blocks(history, history_encodings, speaker):
            blocks[kind][index] = features[-1]
    # This block is wide, and is zero wherever a dialogue has no number of that size.
    blocks["numbers_in_context"] = sparse.csr_matrix(blocks["numbers_in_context"])
    return {f"{speaker}_{kind}": block for kind, block in blocks.items()}


def _training_blocks(
    histories: Sequence[History], encodings: Sequence[np.ndarray], dense_features: DenseFeatures
) -> tuple[dict[str, Block], Arrays]:
    """Return every block at the end of each dialogue, by name, and the arrays of the speakers' vocabularies."""
    blocks: dict[str, Block] = {}
    vocabularies: Arrays = {}
    for speaker in SPEAKERS:
        counts = [word_counts(history, speaker) for history in histories]
        tfidf = Tfidf.fit(counts)
        vocabularies[f"{speaker}_buckets"] = tfidf.buckets
        vocabularies[f"{speaker}_idf"] = tfidf.idf
        blocks[f"{speaker}_words"] = tfidf.rows(counts)
        blocks |= _final_dense_blocks(histories, encodings, dense_features, speaker)
    return blocks, vocabularies


def _fit_scorer(
    encoders: FrozenEncoders, settings: BlendSettings, dialogues: Sequence[Dialogue], seed: int
) -> BlendScorer:
    """Fit the model to predict each dialogue's acceptability from its features after the last message."""
    acceptability = targets(dialogues)
    histories = [dialogue.messages for dialogue in dialogues]
    encodings = encoders(histories)
    if np.ptp(acceptability) == 0:
        raise HeadwayError(f"All {len(acceptability)} training dialogues have the same acceptability.")

    mean_embeddings = [history_encodings[:, :-1].mean(0) for history_encodings in encodings]
    centre = np.mean(mean_embeddings, axis=0)
    dense_features = DenseFeatures.draw(centre, settings.features, settings.decay, seed)
    blocks, vocabularies = _training_blocks(histories, encodings, dense_features)
    weights, shares = block_ridge([blocks[name] for name in BLOCKS], acceptability, seed)

    weights_by_block = dict(zip(BLOCKS, weights, strict=True))
    arrays = {
        **vocabularies,
        **weights_by_block,
        "centre": centre,
        "directions": dense_features.directions,
        "offsets": np.array([np.mean(blocks[name] @ weights_by_block[name]) for name in BLOCKS]),
    }
    notes = BlendNotes(
        mean=float(acceptability.mean()),
        range=[float(acceptability.min()), float(acceptability.max())],
        decay=settings.decay,
        ramp=settings.ramp,
        # Nine in ten training dialogues are at least this long.
        whole_at=float(np.quantile([len(history) for history in histories], 0.1)),
        choice=dict(zip((*BLOCKS, "noise"), shares.round(3).tolist(), strict=True)),
    )
    return BlendScorer(encoders, notes, arrays)


def fit_blend(model: BlendEncoders, settings: BlendSettings, splits: Splits, seed: int) -> Fit:
    """Fit on the training split and score that fit on the validation split, then fit again on both."""
    locations = {"embedding": locate(model.pretrained)}
    if model.sentiment:
        locations["sentiment"] = locate(model.sentiment)
    encoders = FrozenEncoders(locations, cache=True)

    validation = splits["validation"]
    validation_scores = {}
    if validation:
        first_fit = _fit_scorer(encoders, settings, splits["train"], seed)
        curves = first_fit.curves([dialogue.messages for dialogue in validation])
        validation_scores = curve_scores(curves, targets(validation))

    scorer = _fit_scorer(encoders, settings, splits["train"] + validation, seed)
    return Fit(scorer, {**scorer.notes, "encoders": locations}, scorer.arrays, validation_scores)
