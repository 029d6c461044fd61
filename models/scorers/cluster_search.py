"""Fitting the unsupervised model, by the grid search of the progression paper's appendix F."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from headway.core.errors import HeadwayError
from headway.core.progress_bars import progress_bar
from headway.datamodules.corpus import Splits
from headway.datamodules.preparation.acceptability import targets
from headway.models.encoders.embedding import Embedder
from headway.models.loading.location import locate
from headway.models.scorers.clusters import Choice, ClusterScorer, nearness, place, progression
from headway.models.scorers.curve_metrics import curve_scores
from headway.models.scorers.frozen import Fit, by_message
from headway.models.scorers.state_space import Centroids, Densities, Reduction, Unclusterable, pool, pool_prefixes
from headway.models.settings import ClusterGrid, FrozenSettings


def choices(grid: ClusterGrid, width: int) -> Iterator[Choice]:
    """The grid's distinct points. Those that share an embedding, a reduction or a clustering are neighbours."""
    sizes = dict.fromkeys(size if size and size < width else None for size in grid.dimensions)
    for recency, dimensions, unit, method in product(grid.recency, sizes, grid.normalize, grid.method):
        common: dict[str, Any] = {"recency": recency, "dimensions": dimensions, "normalize": unit, "method": method}
        found = []
        if method == "kmeans":
            for k, distance, inverse, standardized in product(
                grid.k, grid.distance, grid.inverse_distance, grid.standardized_proximity
            ):
                options: dict[str, Any] = {
                    "distance": distance,
                    "inverse_distance": None if distance == "cosine" else inverse,
                    "standardized_proximity": standardized,
                }
                found.append(Choice(**common, k=k, **options))
        else:
            for size, distance, soft, scaling, standardized in product(
                grid.min_cluster_size,
                grid.distance,
                grid.soft_value_aggregation,
                grid.prob_scaling,
                grid.standardized_proximity,
            ):
                options = {
                    "distance": distance if dimensions else None,
                    "soft_value_aggregation": soft,
                    "prob_scaling": scaling,
                    "standardized_proximity": standardized if scaling == "softmax" else None,
                }
                found.append(Choice(**common, min_cluster_size=size, **options))
        yield from dict.fromkeys(found)


class Stages:
    """Pooling, reduction, clustering and distances, each computed once for all the choices that share it."""

    def __init__(
        self, training: Sequence[np.ndarray], values: np.ndarray, validation: Sequence[np.ndarray], seed: int
    ) -> None:
        self.training, self.values, self.validation, self.seed = training, values, validation, seed
        for stage in ("pooled", "reduction", "placed", "clusters", "near"):  # 2: one for each distance
            setattr(self, stage, lru_cache(maxsize=2)(getattr(self, stage)))

    def pooled(self, recency: float) -> tuple[np.ndarray, np.ndarray]:
        """The training dialogues, whole, and every prefix of the validation ones."""
        whole = np.stack([pool(utterances, recency) for utterances in self.training])
        return whole, np.concatenate([whole[:0], *(pool_prefixes(rows, recency) for rows in self.validation)])

    def reduction(self, recency: float, dimensions: int | None, metric: str | None) -> Reduction | None:
        if dimensions is None or metric is None:
            return None
        return Reduction.fit(self.pooled(recency)[0], dimensions, metric, self.seed)

    def placed(self, space: Any, unit_length: bool) -> list[np.ndarray]:
        return [place(s, self.reduction(*space), unit_length) if len(s) else s for s in self.pooled(space[0])]

    def clusters(self, space: Any, unit_length: bool, k: int | None, size: int | None) -> Any:
        """The clusters, or the reason why there are none: an exception would not be cached."""
        try:
            points = self.placed(space, unit_length)[0]
            return Centroids.fit(points, self.values, k, self.seed) if k else Densities(points, self.values, size or 0)
        except Unclusterable as reason:
            return reason

    def near(self, clustering: Any, distance: str | None) -> np.ndarray:
        return nearness(self.clusters(*clustering), self.placed(*clustering[:2])[1], distance)

    @staticmethod
    def _clustering(choice: Choice) -> Any:
        space = choice.recency, choice.dimensions, choice.distance if choice.dimensions else None
        return space, choice.normalize, choice.k, choice.min_cluster_size

    def fitted(self, choice: Choice) -> tuple[Reduction | None, Centroids | Densities]:
        clustering = self._clustering(choice)
        if isinstance(clusters := self.clusters(*clustering), Unclusterable):
            raise clusters.with_traceback(None)
        return self.reduction(*clustering[0]), clusters

    def validation_curves(self, choice: Choice) -> list[np.ndarray]:
        values = progression(self.fitted(choice)[1], self.near(self._clustering(choice), choice.distance), choice)
        return np.split(values, np.cumsum([len(rows) for rows in self.validation])[:-1])


def search_grid(stages: Stages, candidates: Sequence[Choice], actual: np.ndarray) -> dict[Choice, dict[str, float]]:
    scores = {}
    for choice in progress_bar(candidates, desc="searching", unit="setting"):
        try:
            scores[choice] = curve_scores(stages.validation_curves(choice), actual)
        except Unclusterable:
            if not scores and choice is candidates[-1]:
                raise
    return scores


def fit_clusters(model: FrozenSettings, grid: ClusterGrid, splits: Splits, seed: int) -> Fit:
    """Choose by slope r on the validation split, then fit again with that split added, as the paper does."""
    embedder = Embedder(model.pretrained, cache=True)
    dialogues, held = splits["train"] + splits["validation"], len(splits["train"])
    utterances, values = by_message(embedder, [dialogue.messages for dialogue in dialogues]), targets(dialogues)
    candidates = list(choices(grid, utterances[0].shape[1]))
    scores: dict[Choice, dict[str, float]] = {candidates[0]: {}}
    if len(candidates) > 1 and len(splits["validation"]) < 3:
        raise HeadwayError("Searching the lists under `clusters` needs at least 3 validation dialogues.")
    if splits["validation"]:
        scores = search_grid(
            Stages(utterances[:held], values[:held], utterances[held:], seed), candidates, values[held:]
        )
    best = max(scores, key=lambda choice: scores[choice].get("slope_r", -1))
    scorer = ClusterScorer(embedder, best, *Stages(utterances, values, [], seed).fitted(best))
    settings = {"encoders": {"embedding": locate(model.pretrained)}, "choice": asdict(best)}
    return Fit(scorer, settings, scorer.arrays(), scores[best], [asdict(c) | found for c, found in scores.items()])
