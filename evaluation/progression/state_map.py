"""The map of global dialogue states, as in figure 1 of the progression paper."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from headway.datamodules.preparation.acceptability import targets
from headway.datamodules.schema import Dialogue
from headway.evaluation.progression.scores import traces_of
from headway.evaluation.reports.pages import rounded
from headway.models.scorers.base import Scorer
from headway.models.scorers.clusters import ClusterScorer, cluster_values
from headway.models.scorers.state_space import Centroids, Reduction

MAX_POINTS = 2000
_DIMENSIONS = (2, 3)
_MAX_CLUSTERS = 21  # This is the k of the paper's final unsupervised model.


def _cluster(scorer: Scorer, states: np.ndarray, acceptability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cluster of each of the [dialogues, state size] states, or -1 for noise, and each cluster's value.

    The unsupervised model has clusters of its own. The states of any other model are clustered with k-means.
    """
    if isinstance(scorer, ClusterScorer):
        return scorer.clusters.assign(states), cluster_values(scorer.clusters, scorer.hyperparameters)
    rule_of_thumb = round(np.sqrt(len(states) / 2))
    k = min(_MAX_CLUSTERS, max(2, rule_of_thumb))
    centroids = Centroids.fit(states, acceptability, k, seed=0)
    return centroids.assign(states), centroids.values


class StateMap:
    """The final states of the training dialogues, clustered and laid out in two and in three dimensions.

    Args:
        scorer: The model whose states are mapped.
        training: Dialogues that have an acceptability. A fixed sample of at most `MAX_POINTS` of them is shown.
    """

    def __init__(self, scorer: Scorer, training: Sequence[Dialogue]) -> None:
        shown = random.Random(0).sample(training, min(len(training), MAX_POINTS))
        traces = traces_of(scorer, shown, ends_only=True)
        states = np.concatenate([trace.states for trace in traces])
        self.targets = targets(shown)
        self.reductions = {size: Reduction.fit(states, size, "euclidean", seed=0) for size in _DIMENSIONS}
        self.labels, self.values = _cluster(scorer, states, self.targets)

    def path(self, states: np.ndarray) -> dict[int, list[list[float]]]:
        """Place one dialogue's [messages, state size] states on the map. The key is the number of dimensions."""
        return {size: rounded(reduction(states)) for size, reduction in self.reductions.items()}

    def drawing(self) -> dict[str, Any]:
        """Return the JSON from which a page draws the map.

        `points` and `acceptability` describe the dialogues, and `centres`, `values` and `sizes` the clusters. The
        coordinates are keyed by their number of dimensions. A cluster is drawn at the median of its points.
        """
        shown_labels = [label for label in np.unique(self.labels) if label >= 0]
        member_masks = [self.labels == label for label in shown_labels]
        points = {}
        centres = {}
        for size, reduction in self.reductions.items():
            points[size] = rounded(reduction.layout)
            centres[size] = [rounded(np.median(reduction.layout[members], axis=0)) for members in member_masks]
        return {
            "points": points,
            "acceptability": rounded(self.targets),
            "centres": centres,
            "values": rounded(self.values[shown_labels]),
            "sizes": [int(members.sum()) for members in member_masks],
        }
