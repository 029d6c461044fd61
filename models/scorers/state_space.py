"""The global dialogue state space, section 3.1.1 of the progression paper: pooling, reduction and clusters."""

import warnings
from typing import Any

import numpy as np
from scipy.special import softmax
from scipy.stats import trim_mean
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import KNeighborsRegressor

from headway.core.errors import HeadwayError, import_extra

NEIGHBOURS = 15  # UMAP's own default


class Unclusterable(HeadwayError):
    """These settings give no clusters on these dialogues."""


def pool(utterances: np.ndarray, recency: float) -> np.ndarray:
    return softmax(np.linspace(0, recency, len(utterances), dtype=np.float32)) @ utterances


def pool_prefixes(utterances: np.ndarray, recency: float, ends_only: bool = False) -> np.ndarray:
    ends = range(len(utterances) if ends_only else 1, len(utterances) + 1)
    return np.stack([pool(utterances[:end], recency) for end in ends])


class Reduction:
    """A UMAP layout. A new point goes between its nearest neighbours in it.

    UMAP's own `transform` places a point differently in different company, so a curve would depend on later messages.
    """

    def __init__(self, points: np.ndarray, layout: np.ndarray, metric: str) -> None:
        self.points, self.layout = points, layout
        neighbours = KNeighborsRegressor(min(NEIGHBOURS, len(points)), weights="distance", metric=metric)
        self._neighbours = neighbours.fit(points.astype(float), layout)

    @classmethod
    def fit(cls, points: np.ndarray, dimensions: int, metric: str, seed: int) -> "Reduction":
        if len(points) < 4:
            raise Unclusterable(f"UMAP needs at least 4 dialogues, and there are {len(points)}.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the lack of TensorFlow, and that a seed means one thread
            umap = import_extra("umap", "maps").UMAP(
                min(NEIGHBOURS, len(points) - 1),
                dimensions,
                metric,
                init="spectral" if dimensions + 2 < len(points) else "random",
                random_state=seed,
            )
            return cls(points, np.nan_to_num(umap.fit_transform(points)), metric)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self._neighbours.predict(points.astype(float))


class Centroids:
    """k-means. A cluster's value is the 10% trimmed mean of its dialogues' acceptability."""

    def __init__(self, centres: np.ndarray, values: np.ndarray) -> None:
        self.centres, self.values = centres, values

    @classmethod
    def fit(cls, points: np.ndarray, targets: np.ndarray, k: int, seed: int) -> "Centroids":
        if len(points) < k:
            raise Unclusterable(f"{len(points)} dialogues cannot make {k} clusters. Lower clusters.k.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # equal points leave clusters empty; those are dropped
            means = KMeans(k, n_init=10, random_state=seed).fit(points)
        used = np.unique(means.labels_)
        return cls(means.cluster_centers_[used], np.array([trim_mean(targets[means.labels_ == i], 0.1) for i in used]))

    def assign(self, points: np.ndarray) -> np.ndarray:
        return pairwise_distances_argmin(points, self.centres)


class Densities:
    """HDBSCAN. It is deterministic, so it is stored as its points and fitted again."""

    def __init__(self, points: np.ndarray, targets: np.ndarray, min_cluster_size: int) -> None:
        self.points, self.targets = points, targets
        self._library = import_extra("hdbscan", "maps")
        found = len(points) >= 2 * min_cluster_size
        if found:
            self._fitted: Any = self._library.HDBSCAN(min_cluster_size, prediction_data=True, core_dist_n_jobs=1)
            found = self._fitted.fit(points.astype(float)).labels_.max() >= 0
        if not found:
            raise Unclusterable(
                f"HDBSCAN finds no cluster of {min_cluster_size} among {len(points)} dialogues. "
                "Lower clusters.min_cluster_size, or set clusters.dimensions."
            )

    def values(self, soft: bool) -> np.ndarray:
        """Each cluster's mean acceptability, weighted by membership if `soft`. Noise counts for nothing."""
        labels = self._fitted.labels_
        members = labels >= 0
        weights = self._fitted.probabilities_[members] if soft else np.ones(members.sum())
        return np.bincount(labels[members], weights * self.targets[members]) / np.bincount(labels[members], weights)

    def memberships(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.nan_to_num(self._library.membership_vector(self._fitted, points))

    def assign(self, points: np.ndarray) -> np.ndarray:
        """-1 is noise."""
        return self._library.approximate_predict(self._fitted, points.astype(float))[0]
