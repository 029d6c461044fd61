"""The unsupervised progression function: equations 2 and 3 of the progression paper, with the options of table 6."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.preprocessing import normalize

from headway.datamodules.batching.tree import Arrays
from headway.models.encoders.embedding import Embedder
from headway.models.scorers.frozen import by_message, read_fitted
from headway.models.scorers.state_space import Centroids, Densities, Reduction, pool_prefixes
from headway.models.scoring import History, Scorer, Trace


@dataclass(frozen=True)
class Choice:
    """One point of the grid. An option that does not apply to it is None."""

    recency: float
    dimensions: int | None
    normalize: bool
    method: str
    k: int | None = None
    min_cluster_size: int | None = None
    distance: str | None = None
    inverse_distance: bool | None = None
    standardized_proximity: bool | None = None
    soft_value_aggregation: bool | None = None
    prob_scaling: str | None = None


def place(states: np.ndarray, reduction: Reduction | None, unit_length: bool) -> np.ndarray:
    points = reduction(states) if reduction else states
    return normalize(points) if unit_length else points


def nearness(clusters: Centroids | Densities, points: np.ndarray, distance: str | None) -> np.ndarray:
    """[point, cluster]: distances to the centroids, or HDBSCAN's soft memberships."""
    if isinstance(clusters, Densities):
        return clusters.memberships(points)
    return np.nan_to_num(cdist(points, clusters.centres, "cosine" if distance == "cosine" else "euclidean"), nan=1)


def _standardized(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(1, keepdims=True)) / np.maximum(rows.std(1, keepdims=True), 1e-12)


def progression(clusters: Centroids | Densities, near: np.ndarray, choice: Choice) -> np.ndarray:
    """Equation 3, for the rows of `nearness`."""
    if isinstance(clusters, Centroids):
        values = clusters.values
        near = 1 / np.maximum(near, 1e-6) if choice.inverse_distance else -near  # equation 2
    else:
        values = clusters.values(bool(choice.soft_value_aggregation))
        if choice.prob_scaling == "none":
            return near @ values
        if choice.prob_scaling == "sum":
            near = near + 1e-300  # a point in no cluster at all weighs them alike
            return near @ values / near.sum(1)
    # Footnote 3 has softmax(vᵀp) for HDBSCAN, which is always 1; this is vᵀsoftmax(p).
    return softmax(_standardized(near) if choice.standardized_proximity else near, axis=1) @ values


class ClusterScorer(Scorer):
    def __init__(
        self, embedder: Embedder, choice: Choice, reduction: Reduction | None, clusters: Centroids | Densities
    ) -> None:
        self.embedder, self.choice, self.reduction, self.clusters = embedder, choice, reduction, clusters

    def arrays(self) -> Arrays:
        clusters, reduction = self.clusters, self.reduction
        stored = {"embeddings": reduction.points, "layout": reduction.layout} if reduction else {}
        if isinstance(clusters, Centroids):
            return stored | {"centres": clusters.centres, "values": clusters.values}
        return stored | {"points": clusters.points, "targets": clusters.targets}

    @classmethod
    def load(cls, model: str | Path, int8: bool, cache: bool) -> "ClusterScorer":
        settings, arrays = read_fitted(model)
        choice, embedder = Choice(**settings["choice"]), Embedder(settings["encoders"]["embedding"], cache, int8)
        reduction = None
        if choice.dimensions:
            reduction = Reduction(arrays["embeddings"], arrays["layout"], choice.distance or "euclidean")
        if choice.min_cluster_size:
            densities = Densities(arrays["points"], arrays["targets"], choice.min_cluster_size)
            return cls(embedder, choice, reduction, densities)
        return cls(embedder, choice, reduction, Centroids(arrays["centres"], arrays["values"]))

    def trace(self, histories: Sequence[History], ends_only: bool = False) -> list[Trace]:
        traces = []
        for utterances in by_message(self.embedder, histories):
            points = place(
                pool_prefixes(utterances, self.choice.recency, ends_only), self.reduction, self.choice.normalize
            )
            near = nearness(self.clusters, points, self.choice.distance)
            traces.append(Trace(progression(self.clusters, near, self.choice), points))
        return traces
