"""The unsupervised progression function: equations 2 and 3 of the progression paper, with the options of table 6."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.preprocessing import normalize

from headway.datamodules.batching.tree import Arrays
from headway.models.encoders.embedding import Embedder
from headway.models.scorers.base import History, Scorer, Trace
from headway.models.scorers.frozen import by_message, read_fitted, require_same_encoders
from headway.models.scorers.state_space import (
    AnyReduction,
    Centroids,
    Clusters,
    Densities,
    Reduction,
    Whitening,
    pool_prefixes,
)


@dataclass(frozen=True)
class Hyperparameters:
    """One point of the `ClusterGrid`, which describes the fields. A field that has no effect at this point is None.

    A model stores these under "choice" in its notes, so the names of the fields are part of the stored format.
    """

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
    whiten: bool | None = None


def project(embeddings: np.ndarray, reduction: AnyReduction | None, unit_length: bool) -> np.ndarray:
    """Map [points, embedding size] dialogue embeddings to [points, state size], the space that is clustered."""
    states = reduction(embeddings) if reduction else embeddings
    return normalize(states) if unit_length else states


def relate_to_clusters(clusters: Clusters, states: np.ndarray, distance: str | None) -> np.ndarray:
    """Return [points, clusters]: each state's distance to the k-means centroids, or its HDBSCAN memberships."""
    if isinstance(clusters, Densities):
        return clusters.memberships(states)
    metric = "cosine" if distance == "cosine" else "euclidean"
    # A zero vector has no cosine distance, so it counts as orthogonal to everything.
    return np.nan_to_num(cdist(states, clusters.centres, metric), nan=1)


def cluster_values(clusters: Clusters, hyperparameters: Hyperparameters) -> np.ndarray:
    """Return [clusters]: each cluster's aggregate acceptability, which is v in equation 3."""
    if isinstance(clusters, Densities):
        return clusters.values(soft=bool(hyperparameters.soft_value_aggregation))
    return clusters.values


def _probabilities(proximities: np.ndarray, hyperparameters: Hyperparameters) -> np.ndarray:
    """Take the softmax of each row of [points, clusters], after turning the row into z-scores if that is asked for."""
    if hyperparameters.standardized_proximity:
        centred = proximities - proximities.mean(1, keepdims=True)
        proximities = centred / np.maximum(proximities.std(1, keepdims=True), 1e-12)
    return softmax(proximities, axis=1)


def _kmeans_progression(distances: np.ndarray, values: np.ndarray, hyperparameters: Hyperparameters) -> np.ndarray:
    """Weigh the clusters' values by equation 2, p = softmax(1 / d), or by its variant softmax(-d)."""
    proximities = 1 / np.maximum(distances, 1e-6) if hyperparameters.inverse_distance else -distances
    return _probabilities(proximities, hyperparameters) @ values


def _hdbscan_progression(memberships: np.ndarray, values: np.ndarray, hyperparameters: Hyperparameters) -> np.ndarray:
    """Weigh the clusters' values by the memberships, rescaled as `prob_scaling` says."""
    if hyperparameters.prob_scaling == "none":
        return memberships @ values
    if hyperparameters.prob_scaling == "sum":
        # The tiny constant makes a point that is in no cluster at all weigh them equally.
        memberships = memberships + 1e-300
        return memberships @ values / memberships.sum(1)
    # Footnote 3 has softmax(vᵀp), which is the softmax of a scalar and always 1. This is vᵀsoftmax(p).
    return _probabilities(memberships, hyperparameters) @ values


def progression(clusters: Clusters, relations: np.ndarray, hyperparameters: Hyperparameters) -> np.ndarray:
    """Compute equation 3, vᵀp / Σp: the clusters' values v, weighted by the probability p of each cluster.

    Args:
        clusters: The fitted clusters.
        relations: [points, clusters] The output of `relate_to_clusters`. It is an argument so that a grid search can
            compute it once for many hyperparameters.
        hyperparameters: The options of table 6.

    Returns:
        [points] The progression at each point.
    """
    values = cluster_values(clusters, hyperparameters)
    if isinstance(clusters, Centroids):
        return _kmeans_progression(relations, values, hyperparameters)
    return _hdbscan_progression(relations, values, hyperparameters)


class ClusterScorer(Scorer):
    """Scores a dialogue by the acceptability of the clusters of training dialogues that it is near.

    Attributes:
        usual_value: Its mean value for the training dialogues. The evidence is a value's distance from this.
    """

    def __init__(
        self,
        embedder: Embedder,
        hyperparameters: Hyperparameters,
        reduction: AnyReduction | None,
        clusters: Clusters,
        usual_value: float,
    ) -> None:
        self.usual_value = usual_value
        self.embedder = embedder
        self.hyperparameters = hyperparameters
        self.reduction = reduction
        self.clusters = clusters

    def arrays(self) -> Arrays:
        """Return the arrays to store, from which `load` rebuilds the reduction and the clusters."""
        arrays = {}
        if isinstance(self.reduction, Reduction):
            arrays["embeddings"] = self.reduction.points
            arrays["layout"] = self.reduction.layout
        elif self.reduction:
            arrays["mean"] = self.reduction.mean
            arrays["components"] = self.reduction.components
        if isinstance(self.clusters, Centroids):
            arrays["centres"] = self.clusters.centres
            arrays["values"] = self.clusters.values
        else:
            arrays["points"] = self.clusters.points
            arrays["targets"] = self.clusters.targets
        return arrays

    @classmethod
    def load(cls, model: str | Path, int8: bool, cache: bool) -> "ClusterScorer":
        """Load a stored model and its encoder. The arguments are those of `load_scorer`."""
        notes, arrays = read_fitted(model)
        hyperparameters = Hyperparameters(**notes["choice"])
        embedder = Embedder(notes["encoders"]["embedding"], cache, int8)
        require_same_encoders(model, notes)
        reduction: AnyReduction | None = None
        if hyperparameters.whiten:
            reduction = Whitening(arrays["mean"], arrays["components"])
        elif hyperparameters.dimensions:
            reduction = Reduction(arrays["embeddings"], arrays["layout"], hyperparameters.distance or "euclidean")
        clusters: Clusters
        if hyperparameters.min_cluster_size:
            clusters = Densities(arrays["points"], arrays["targets"], hyperparameters.min_cluster_size)
        else:
            clusters = Centroids(arrays["centres"], arrays["values"])
        return cls(embedder, hyperparameters, reduction, clusters, notes.get("usual_value", 0))

    def stop_caching(self) -> None:
        """Take the frozen encoders off their disk cache."""
        self.embedder.stop_caching()

    def trace_speech(
        self, histories: Sequence[History], pasts: Sequence[np.ndarray | None], ends_only: bool
    ) -> Iterator[tuple[Trace, np.ndarray]]:
        """Trace each history. Its states are points in the space that was clustered.

        A past is the earlier messages' embeddings, since the paper's pooling weighs them all anew at each length.
        """
        for new, past in zip(by_message(self.embedder, histories), pasts, strict=True):
            utterances = new if past is None else np.concatenate([past, new])
            shortest = len(utterances) if ends_only else len(utterances) - len(new) + 1
            embeddings = pool_prefixes(utterances, self.hyperparameters.recency, shortest)
            states = project(embeddings, self.reduction, self.hyperparameters.normalize)
            relations = relate_to_clusters(self.clusters, states, self.hyperparameters.distance)
            values = progression(self.clusters, relations, self.hyperparameters)
            yield Trace(values, states, evidence=values[:, None] - self.usual_value), utterances
