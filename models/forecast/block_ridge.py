"""A ridge regression in which each block of features has a penalty of its own, with its cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils.extmath import safe_sparse_dot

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


def _solve_ridges(
    blocks: Sequence[Block], scales: Sequence[float], noise: float, values: np.ndarray, subsets: np.ndarray
) -> list[np.ndarray]:
    """Return each block's [width, subsets] weights, in ridge regressions whose kernel sums the blocks' scaled kernels.

    The dual problems are solved by conjugate gradients, so the [dialogues, dialogues] kernel is never formed. They are
    solved as one, since reading the features is what takes the time. The blocks are centred implicitly, by centring
    what goes into them and what comes out, so that sparse blocks stay sparse.

    A subset's penalty is in proportion to its size. Under the whole penalty, a fold's model would give narrower
    scores than the final one, and alerts that were calibrated on them would be raised too often.
    """
    penalties = np.broadcast_to(noise * subsets.mean(0), subsets.shape).ravel()

    def centred(columns: np.ndarray) -> np.ndarray:
        """Centre each column over its own subset of the dialogues, and make it zero elsewhere."""
        return subsets * (columns - (subsets * columns).sum(0) / subsets.sum(0))

    def weights_from(dual: np.ndarray) -> list[np.ndarray]:
        centred_dual = centred(dual.reshape(subsets.shape)).astype(np.float32)
        weights = [(centred_dual.T @ block).T * scale for block, scale in zip(blocks, scales, strict=True)]
        return [block_weights.astype(np.float32) for block_weights in weights]

    def times_covariance(dual: np.ndarray) -> np.ndarray:
        predictions = np.sum([block @ weights for block, weights in zip(blocks, weights_from(dual), strict=True)], 0)
        return centred(predictions).ravel() + penalties * dual

    covariance = LinearOperator((subsets.size, subsets.size), times_covariance, dtype=float)
    dual, _ = cg(covariance, centred(values[:, None]).ravel(), rtol=1e-4, maxiter=2000)
    return weights_from(dual)


class Ridges(NamedTuple):
    """The regressions for one target, each fitted on a subset of the dialogues.

    Attributes:
        weights: Each block's [block width, subsets] weights.
        offsets: [blocks, subsets] Each block's mean output. The outputs less these predict the centred target.
        shares: [blocks + 1] The shares of the variance, of which the last is the noise's.
    """

    weights: list[np.ndarray]
    offsets: np.ndarray
    shares: np.ndarray


def block_ridges(
    blocks: Sequence[Block], targets: Sequence[np.ndarray], subsets: np.ndarray, seed: int
) -> list[Ridges]:
    """Fit ridge regressions in which a block is penalised less the more of the variance it explains.

    Args:
        blocks: The features, each block a dense or sparse [dialogues, block width] matrix.
        targets: Each target's [dialogues] values.
        subsets: [dialogues, subsets] Which dialogues each regression is fitted on.
        seed: The seed for the sample of dialogues on which the shares are estimated.
    """
    sample = np.random.default_rng(seed).permutation(len(subsets))[:MAX_KERNEL_DIALOGUES]
    block_kernels, variances = zip(*(_centred_kernel(block, sample) for block in blocks), strict=True)
    noise_kernel = np.eye(len(sample))
    kernels = np.stack([*block_kernels, noise_kernel])

    ridges = []
    for values in targets:
        shares = _variance_shares(kernels, (values[sample] - values.mean()) / values.std())
        scales = [share / variance for share, variance in zip(shares[:-1], variances, strict=True)]
        weights = _solve_ridges(blocks, scales, shares[-1], values, subsets)
        totals = [(subsets * (block @ own)).sum(0) for block, own in zip(blocks, weights, strict=True)]
        ridges.append(Ridges(weights, np.array(totals) / subsets.sum(0), shares))
    return ridges
