"""The global dialogue state space: pooling, reduction and clustering, from section 3.1.1 of the progression paper."""

import warnings
from functools import lru_cache
from types import ModuleType

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import KNeighborsRegressor

from headway.core.errors import HeadwayError, import_extra

NEIGHBOURS = 15  # This is UMAP's own default.


class Unclusterable(HeadwayError):
    """These settings give no clusters on these dialogues. A grid search skips them."""


def pool(utterances: np.ndarray, recency: float) -> np.ndarray:
    """Pool utterance embeddings into a dialogue embedding: u = Uᵀ softmax(r), where r runs evenly from 0 to β.

    Args:
        utterances: [messages, embedding size] The paper's U.
        recency: The paper's β. At 0 all utterances weigh the same, and above 0 later ones weigh more (figure 3).

    Returns:
        [embedding size] The weighted mean.
    """
    return _pooling_weights(len(utterances), recency) @ utterances


@lru_cache(maxsize=512)
def _pooling_weights(length: int, recency: float) -> np.ndarray:
    return softmax(np.linspace(0, recency, length, dtype=np.float32))


def pool_prefixes(utterances: np.ndarray, recency: float, shortest: int = 1) -> np.ndarray:
    """Pool each prefix of a dialogue that has at least `shortest` messages, into [prefixes, embedding size]."""
    return np.stack([pool(utterances[:length], recency) for length in range(shortest, len(utterances) + 1)])


def _import_umap() -> ModuleType:
    """Import UMAP, and let its layout release Python's lock, so that two fits can run at once. Results are the same."""
    with warnings.catch_warnings(action="ignore"):  # It warns that TensorFlow is missing.
        umap = import_extra("umap", "maps")
    # This is private to UMAP. If a version lacks it, or has compiled it already, the fits merely take turns.
    epoch = getattr(umap.layouts, "_nb_optimize_layout_euclidean_single_epoch", None)
    if epoch is not None and hasattr(epoch, "targetoptions"):
        epoch.targetoptions["nogil"] = True
    return umap


def umap_is_thread_safe() -> bool:
    """Say whether UMAP may run in several threads. Without OpenMP or TBB, Numba would abort the process."""
    _import_umap()
    import numba

    numba.get_num_threads()  # This makes Numba choose its library for threads.
    return numba.threading_layer() != "workqueue"


class Reduction:
    """A UMAP layout of the training points. A new point is placed among its nearest neighbours in that layout.

    UMAP's own `transform` is not used, because where it places a point depends on the other points in the call. A
    curve's early values would then depend on later messages.

    Args:
        points: [points, size] The training points.
        layout: [points, dimensions] Where UMAP put them.
        metric: The distance by which neighbours are found.
    """

    def __init__(self, points: np.ndarray, layout: np.ndarray, metric: str) -> None:
        self.points = points
        self.layout = layout
        neighbours = KNeighborsRegressor(min(NEIGHBOURS, len(points)), weights="distance", metric=metric)
        self._neighbours = neighbours.fit(points.astype(float), layout)

    @classmethod
    def fit(cls, points: np.ndarray, dimensions: int, metric: str, seed: int) -> "Reduction":
        """Lay out [points, size] in fewer dimensions with UMAP."""
        if len(points) < 4:
            raise Unclusterable(f"UMAP needs at least 4 dialogues, and there are {len(points)}.")
        with warnings.catch_warnings():
            # UMAP warns that a seed limits it to one thread.
            warnings.simplefilter("ignore")
            umap = _import_umap().UMAP(
                n_neighbors=min(NEIGHBOURS, len(points) - 1),
                n_components=dimensions,
                metric=metric,
                # A spectral start needs more points than the eigenvectors that it computes.
                init="spectral" if dimensions + 2 < len(points) else "random",
                random_state=seed,
            )
            layout = np.nan_to_num(umap.fit_transform(points))
            return cls(points, layout, metric)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Map [points, size] to [points, dimensions]."""
        return self._neighbours.predict(points.astype(float))


class Whitening:
    """The leading principal components of the training points, each scaled to the same variance.

    A few directions, such as a dialogue's topic, hold most of the variance. Unless the others count as much, the
    clusters follow those few and say little of the outcome.

    Args:
        mean: [size] The mean training point.
        components: [size, dimensions] The scaled components.
    """

    def __init__(self, mean: np.ndarray, components: np.ndarray) -> None:
        self.mean = mean
        self.components = components

    @classmethod
    def fit(cls, points: np.ndarray, dimensions: int) -> "Whitening":
        """Find the components of [points, size]."""
        if len(points) <= dimensions:
            raise Unclusterable(f"{len(points)} dialogues are too few for {dimensions} clusters.dimensions.")
        pca = PCA(dimensions, svd_solver="full").fit(points)
        return cls(pca.mean_, pca.components_.T / np.sqrt(pca.explained_variance_ + 1e-12))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Map [points, size] to [points, dimensions]."""
        return (points - self.mean) @ self.components


AnyReduction = Reduction | Whitening


def _trimmed_mean(values: np.ndarray) -> float:
    """Return the mean without the lowest and the highest tenth. SciPy's own checks take far longer than this does."""
    cut = len(values) // 10
    return np.sort(values)[cut : len(values) - cut].mean()


class Centroids:
    """Clusters found by k-means.

    Args:
        centres: [clusters, size] The centroids.
        values: [clusters] The 10% trimmed mean of the acceptability of each cluster's dialogues.
    """

    def __init__(self, centres: np.ndarray, values: np.ndarray) -> None:
        self.centres = centres
        self.values = values

    @classmethod
    def fit(cls, points: np.ndarray, targets: np.ndarray, k: int, seed: int) -> "Centroids":
        """Find at most `k` clusters among [dialogues, size] points, whose acceptability is `targets`."""
        if len(points) < k:
            raise Unclusterable(f"{len(points)} dialogues cannot make {k} clusters. Lower clusters.k.")
        with warnings.catch_warnings():
            # Equal points can leave clusters empty. Those clusters are dropped below.
            warnings.simplefilter("ignore", ConvergenceWarning)
            kmeans = KMeans(k, n_init=10, random_state=seed).fit(points)
        used_labels = np.unique(kmeans.labels_)
        values = [_trimmed_mean(targets[kmeans.labels_ == label]) for label in used_labels]
        return cls(kmeans.cluster_centers_[used_labels], np.array(values))

    def assign(self, points: np.ndarray) -> np.ndarray:
        """Return the index of the nearest centroid for each of [points, size]."""
        return pairwise_distances_argmin(points, self.centres)


class Densities:
    """Clusters found by HDBSCAN. It is deterministic, so a model stores the points and fits them again on loading.

    Args:
        points: [dialogues, size] The states of the training dialogues.
        targets: [dialogues] Their acceptability.
        min_cluster_size: The fewest dialogues that count as a cluster.
    """

    def __init__(self, points: np.ndarray, targets: np.ndarray, min_cluster_size: int) -> None:
        self.points = points
        self.targets = targets
        self._hdbscan = import_extra("hdbscan", "maps")
        no_cluster = (
            f"HDBSCAN finds no cluster of {min_cluster_size} among {len(points)} dialogues. "
            "Lower clusters.min_cluster_size, or set clusters.dimensions."
        )
        # HDBSCAN never returns a single cluster, so it needs enough points for two.
        if len(points) < 2 * min_cluster_size:
            raise Unclusterable(no_cluster)
        self._clusterer = self._hdbscan.HDBSCAN(min_cluster_size, prediction_data=True, core_dist_n_jobs=1)
        self._clusterer.fit(points.astype(float))
        if self._clusterer.labels_.max() < 0:
            raise Unclusterable(no_cluster)

    def values(self, soft: bool) -> np.ndarray:
        """Return [clusters]: each one's mean acceptability, weighted by membership if `soft`. Noise is ignored."""
        clustered = self._clusterer.labels_ >= 0
        labels = self._clusterer.labels_[clustered]
        weights = self._clusterer.probabilities_[clustered] if soft else np.ones(clustered.sum())
        return np.bincount(labels, weights * self.targets[clustered]) / np.bincount(labels, weights)

    def memberships(self, points: np.ndarray) -> np.ndarray:
        """Return [points, clusters]: the probability that each point is in each cluster. A row may sum to under 1."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.nan_to_num(self._hdbscan.membership_vector(self._clusterer, points))

    def assign(self, points: np.ndarray) -> np.ndarray:
        """Return the index of the cluster for each of [points, size], or -1 for noise."""
        labels, _ = self._hdbscan.approximate_predict(self._clusterer, points.astype(float))
        return labels


Clusters = Centroids | Densities
