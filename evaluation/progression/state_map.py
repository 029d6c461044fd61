"""The map of global dialogue states: the training dialogues' ends, clustered and laid out in 2D and 3D."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from headway.datamodules.preparation.acceptability import targets
from headway.datamodules.schema import Dialogue
from headway.evaluation.progression.scores import traces_of
from headway.models.scorers.clusters import ClusterScorer
from headway.models.scorers.state_space import Centroids, Densities, Reduction
from headway.models.scoring import Scorer

MAX_POINTS = 2000


def _rounded(array: np.ndarray) -> list[Any]:
    return array.astype(float).round(3).tolist()


class StateMap:
    def __init__(self, scorer: Scorer, training: Sequence[Dialogue]) -> None:
        shown = random.Random(0).sample(training, min(len(training), MAX_POINTS))
        states = np.concatenate([trace.states for trace in traces_of(scorer, [d.messages for d in shown], True)])
        self.targets = targets(shown)
        self.reductions = {size: Reduction.fit(states, size, "euclidean", seed=0) for size in (2, 3)}
        if isinstance(scorer, ClusterScorer):
            clusters = scorer.clusters
        else:
            clusters = Centroids.fit(states, self.targets, min(21, max(2, round(np.sqrt(len(states) / 2)))), seed=0)
        self.labels = clusters.assign(states)
        if isinstance(clusters, Densities):
            assert isinstance(scorer, ClusterScorer)
            self.values = clusters.values(bool(scorer.choice.soft_value_aggregation))
        else:
            self.values = clusters.values

    def path(self, states: np.ndarray) -> dict[int, list[Any]]:
        return {size: _rounded(reduction(states)) for size, reduction in self.reductions.items()}

    def drawing(self) -> dict[str, Any]:
        """Coordinates are keyed by their number of dimensions. A cluster is drawn at the median of its points."""
        present = [label for label in np.unique(self.labels) if label >= 0]
        layouts = {size: reduction.layout for size, reduction in self.reductions.items()}
        return {
            "points": {size: _rounded(layout) for size, layout in layouts.items()},
            "acceptability": _rounded(self.targets),
            "centres": {
                size: [_rounded(np.median(layout[self.labels == label], axis=0)) for label in present]
                for size, layout in layouts.items()
            },
            "values": _rounded(self.values[present]),
            "sizes": [int((self.labels == label).sum()) for label in present],
        }
