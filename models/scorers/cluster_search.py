"""Fitting the unsupervised model by grid search: algorithm 1 and appendix F of the progression paper."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from itertools import groupby, product
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

import numpy as np

from headway.core.errors import HeadwayError
from headway.core.progress_bars import progress_bar
from headway.datamodules.corpus import Splits
from headway.datamodules.preparation.acceptability import targets
from headway.models.encoders.embedding import Embedder
from headway.models.forecast.folds import assign_folds, held_out_sample
from headway.models.loading.location import locate
from headway.models.scorers.clusters import ClusterScorer, Hyperparameters, progression, project, relate_to_clusters
from headway.models.scorers.curve_metrics import curve_scores
from headway.models.scorers.frozen import Fit, by_message
from headway.models.scorers.state_space import (
    AnyReduction,
    Centroids,
    Clusters,
    Densities,
    Reduction,
    Unclusterable,
    Whitening,
    pool,
    pool_prefixes,
    umap_is_thread_safe,
)
from headway.models.settings import ClusterGrid, FrozenSettings

# Neighbouring points of the grid alternate between the two distances, so each stage keeps one result for each.
_CACHED_RESULTS = 2


def _kmeans_choices(base: Hyperparameters, grid: ClusterGrid) -> Iterator[Hyperparameters]:
    """Complete `base` with each combination of the options of k-means."""
    options = product(grid.k, grid.distance, grid.inverse_distance, grid.standardized_proximity)
    for k, distance, inverse, standardized in options:
        yield replace(
            base,
            k=k,
            distance=distance,
            inverse_distance=None if distance == "cosine" else inverse,
            standardized_proximity=standardized,
        )


def _hdbscan_choices(base: Hyperparameters, grid: ClusterGrid) -> Iterator[Hyperparameters]:
    """Complete `base` with each combination of the options of HDBSCAN. Here the distance matters only to UMAP."""
    options = product(
        grid.min_cluster_size,
        grid.distance,
        grid.soft_value_aggregation,
        grid.prob_scaling,
        grid.standardized_proximity,
    )
    for min_cluster_size, distance, soft, scaling, standardized in options:
        yield replace(
            base,
            min_cluster_size=min_cluster_size,
            distance=distance if base.dimensions and not base.whiten else None,
            soft_value_aggregation=soft,
            prob_scaling=scaling,
            standardized_proximity=standardized if scaling == "softmax" else None,
        )


def choices(grid: ClusterGrid, width: int) -> Iterator[Hyperparameters]:
    """Yield the grid's distinct points, with those that share a pooling, a reduction or a clustering side by side.

    Args:
        grid: The values to combine.
        width: The size of the embeddings. A reduction to this many dimensions or more counts as no reduction.
    """
    reduced_sizes = dict.fromkeys(size if size and size < width else None for size in grid.dimensions)
    reductions = dict.fromkeys((size, whiten if size else None) for size in reduced_sizes for whiten in grid.whiten)
    for recency, reduction, normalize, method in product(grid.recency, reductions, grid.normalize, grid.method):
        dimensions, whiten = reduction
        base = Hyperparameters(recency, dimensions, normalize, method, whiten=whiten)
        completed = _kmeans_choices(base, grid) if method == "kmeans" else _hdbscan_choices(base, grid)
        # Options that have no effect were set to None, so points that differed only in those are now duplicates.
        yield from dict.fromkeys(completed)


class _ReductionKey(NamedTuple):
    """The hyperparameters on which a reduction depends."""

    recency: float
    dimensions: int | None
    metric: str | None
    whiten: bool | None


class _ClusteringKey(NamedTuple):
    """The hyperparameters on which a clustering depends."""

    reduction: _ReductionKey
    unit_length: bool
    k: int | None
    min_cluster_size: int | None

    @classmethod
    def of(cls, choice: Hyperparameters) -> "_ClusteringKey":
        metric = choice.distance if choice.dimensions and not choice.whiten else None
        reduction = _ReductionKey(choice.recency, choice.dimensions, metric, choice.whiten)
        return cls(reduction, choice.normalize, choice.k, choice.min_cluster_size)


class _Points(NamedTuple):
    """One row for each whole training dialogue, and one for each prefix of each validation dialogue."""

    training: np.ndarray
    validation: np.ndarray


class Stages:
    """The stages of fitting: pooling, reduction, projection, clustering, and relating points to the clusters.

    Each stage keeps its latest results. In the order of `choices`, it runs once for all the points that share it.

    Args:
        training: The [messages, embedding size] utterance embeddings of each training dialogue.
        values: [training dialogues] Their acceptability.
        validation: The utterance embeddings of each validation dialogue. There may be none.
        seed: The seed for UMAP and k-means.
    """

    def __init__(
        self, training: Sequence[np.ndarray], values: np.ndarray, validation: Sequence[np.ndarray], seed: int
    ) -> None:
        self.training = training
        self.values = values
        self.validation = validation
        self.seed = seed
        # The caches belong to the instance. Decorated methods would share them, and would keep every instance alive.
        cached = lru_cache(maxsize=_CACHED_RESULTS)
        self._pooled = cached(self._pool)
        self._reduction = cached(self._fit_reduction)
        self._projected = cached(self._project)
        self._clusters = cached(self._fit_clusters)
        self._relations = cached(self._relate_validation)

    def _pool(self, recency: float) -> _Points:
        training = np.stack([pool(utterances, recency) for utterances in self.training])
        prefixes = [pool_prefixes(utterances, recency) for utterances in self.validation]
        no_rows = training[:0]  # It gives the result its width when there is no validation dialogue.
        return _Points(training, np.concatenate([no_rows, *prefixes]))

    def _fit_reduction(self, key: _ReductionKey) -> AnyReduction | None:
        if key.dimensions is None:
            return None
        points = self._pooled(key.recency).training
        if key.metric is None:
            return Whitening.fit(points, key.dimensions)
        return Reduction.fit(points, key.dimensions, key.metric, self.seed)

    def _project(self, key: _ReductionKey, unit_length: bool) -> _Points:
        training, validation = self._pooled(key.recency)
        reduction = self._reduction(key)
        training = project(training, reduction, unit_length)
        if len(validation):
            validation = project(validation, reduction, unit_length)
        return _Points(training, validation)

    def _fit_clusters(self, key: _ClusteringKey) -> Clusters | Unclusterable:
        """Return the clusters, or the reason why there are none. A raised exception would not be cached."""
        try:
            states = self._projected(key.reduction, key.unit_length).training
            if key.k:
                return Centroids.fit(states, self.values, key.k, self.seed)
            return Densities(states, self.values, key.min_cluster_size or 0)
        except Unclusterable as reason:
            return reason

    def _require_clusters(self, key: _ClusteringKey) -> Clusters:
        clusters = self._clusters(key)
        if isinstance(clusters, Unclusterable):
            # The same exception is raised many times, and its traceback would grow each time.
            raise clusters.with_traceback(None)
        return clusters

    def _relate_validation(self, key: _ClusteringKey, distance: str | None) -> np.ndarray:
        clusters = self._require_clusters(key)
        states = self._projected(key.reduction, key.unit_length).validation
        return relate_to_clusters(clusters, states, distance)

    def fit_layouts(self, upcoming: Sequence[Hyperparameters]) -> None:
        """Fit at once the UMAP layouts that these points of the grid will need. A seeded fit uses only one core."""
        reductions = {_ClusteringKey.of(choice).reduction for choice in upcoming}
        layouts = [key for key in reductions if key.metric]
        if len(layouts) != _CACHED_RESULTS or not umap_is_thread_safe():
            return
        for key in layouts:
            self._pooled(key.recency)
        # The filters for warnings belong to the process, and two threads would restore each other's.
        with warnings.catch_warnings(action="ignore"), suppress(Unclusterable), ThreadPool(len(layouts)) as threads:
            threads.map(self._reduction, layouts)

    def fitted(self, choice: Hyperparameters) -> tuple[AnyReduction | None, Clusters]:
        """Return the reduction and the clusters at this point of the grid, or raise `Unclusterable`."""
        key = _ClusteringKey.of(choice)
        clusters = self._require_clusters(key)
        return self._reduction(key.reduction), clusters

    def usual_value(self, choice: Hyperparameters) -> float:
        """Return the mean value of the training dialogues at this point of the grid."""
        key = _ClusteringKey.of(choice)
        clusters = self._require_clusters(key)
        states = self._projected(key.reduction, key.unit_length).training
        return float(progression(clusters, relate_to_clusters(clusters, states, choice.distance), choice).mean())

    def validation_curves(self, choice: Hyperparameters) -> list[np.ndarray]:
        """Return each validation dialogue's [messages] curve at this point of the grid, or raise `Unclusterable`."""
        key = _ClusteringKey.of(choice)
        clusters = self._require_clusters(key)
        values = progression(clusters, self._relations(key, choice.distance), choice)
        ends = np.cumsum([len(utterances) for utterances in self.validation])
        return np.split(values, ends[:-1])


def _with_layouts(stages: Stages, candidates: Sequence[Hyperparameters]) -> Iterator[Hyperparameters]:
    """Yield the candidates. Neighbours that share a pooling and a size have their layouts fitted first."""
    for _, run in groupby(candidates, key=lambda choice: (choice.recency, choice.dimensions, choice.whiten)):
        upcoming = list(run)
        stages.fit_layouts(upcoming)
        yield from upcoming


def search_grid(
    stages: Stages, candidates: Sequence[Hyperparameters], actual: np.ndarray
) -> dict[Hyperparameters, dict[str, float]]:
    """Score each candidate's validation curves against `actual`, the validation dialogues' acceptability.

    A candidate that gives no clusters is left out. If none gives any, the last one's error is raised.
    """
    scores = {}
    ready = _with_layouts(stages, candidates)
    for choice in progress_bar(ready, total=len(candidates), desc="searching", unit="setting"):
        try:
            scores[choice] = curve_scores(stages.validation_curves(choice), actual)
        except Unclusterable:
            if not scores and choice is candidates[-1]:
                raise
    return scores


def _held_out_evidence(
    utterances: Sequence[np.ndarray], acceptability: np.ndarray, choice: Hyperparameters, seed: int
) -> dict[int, np.ndarray]:
    """Return, by index, dialogues' evidence from the clusters of the other folds, wherever those have any."""
    folds = assign_folds(len(utterances), seed)
    sample = held_out_sample(len(utterances), seed)
    evidence = {}
    for fold in np.unique(folds[sample]):
        others = np.flatnonzero(folds != fold).tolist()
        held_out = [index for index in sample if folds[index] == fold]
        training = [utterances[index] for index in others]
        stages = Stages(training, acceptability[others], [utterances[index] for index in held_out], seed)
        with suppress(Unclusterable):
            usual_value = stages.usual_value(choice)
            for index, curve in zip(held_out, stages.validation_curves(choice), strict=True):
                evidence[index] = curve - usual_value
    return evidence


def fit_clusters(model: FrozenSettings, grid: ClusterGrid, splits: Splits, seed: int) -> Fit:
    """Choose the hyperparameters by slope r on the validation split, then fit on both splits, as the paper does."""
    embedder = Embedder(model.pretrained, cache=True)
    dialogues = splits["train"] + splits["validation"]
    utterances = by_message(embedder, [dialogue.messages for dialogue in dialogues])
    acceptability = targets(dialogues)

    candidates = list(choices(grid, width=utterances[0].shape[1]))
    if len(candidates) > 1 and len(splits["validation"]) < 3:
        raise HeadwayError("Searching the lists under `clusters` needs at least 3 validation dialogues.")
    if splits["validation"]:
        train_size = len(splits["train"])
        stages = Stages(utterances[:train_size], acceptability[:train_size], utterances[train_size:], seed)
        scores = search_grid(stages, candidates, acceptability[train_size:])
    else:
        scores = {candidates[0]: {}}
    best = max(scores, key=lambda choice: scores[choice].get("slope_r", -1))

    final = Stages(utterances, acceptability, validation=[], seed=seed)
    scorer = ClusterScorer(embedder, best, *final.fitted(best), final.usual_value(best))
    encoders = {"embedding": locate(model.pretrained)}
    notes = {"encoders": encoders, "choice": asdict(best), "usual_value": scorer.usual_value}
    held_out = _held_out_evidence(utterances, acceptability, best, seed)
    search_rows = [asdict(choice) | choice_scores for choice, choice_scores in scores.items()]
    return Fit(scorer, notes, scorer.arrays(), scores[best], held_out, search_rows)
