"""A slice of the unsupervised grid search, against a scikit-learn and UMAP refit for each setting."""

import json
import tempfile
import time
import warnings
from dataclasses import asdict
from unittest.mock import patch

import numpy as np

from headway.core.wording import counted
from headway.train.config.recipe import load_recipe

from timing import Row, in_child

RECIPE = "progression/unsupervised-search"
# As in the whole grid, most settings reduce with UMAP. All the options of k-means are searched.
SLICES = {
    "small": {"recency": [0.7], "dimensions": [16], "normalize": [True], "k": [6, 13, 24]},
    "large": {"recency": [1.1], "dimensions": [32, None], "normalize": [True, False], "k": [4, 9, 17, 28]},
}
TOY_SLICE = {"recency": [0.7], "dimensions": [4], "normalize": [True], "k": [3]}
SIDES = ("search", "command", "refit_each")
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def _inputs(overrides):
    """The embeddings come from the cache, and UMAP has compiled, before anything is timed."""
    from headway.datamodules.preparation.acceptability import targets
    from headway.models.encoders.embedding import Embedder
    from headway.models.scorers.cluster_search import choices
    from headway.models.scorers.frozen import by_message
    from headway.models.scorers.state_space import Reduction
    from headway.train.forecasting import usable_splits

    recipe = load_recipe(RECIPE, overrides)
    splits, embedder = usable_splits(recipe)[0], Embedder(recipe.model.pretrained, cache=True)
    train, held = (by_message(embedder, [d.messages for d in splits[name]]) for name in ("train", "validation"))
    for metric in recipe.clusters.distance:
        Reduction.fit(np.concatenate(train)[:50], 2, metric, 0)
    settings = list(choices(recipe.clusters, train[0].shape[1]))
    return train, targets(splits["train"]), held, targets(splits["validation"]), settings


def search(watch, overrides):
    """Return each setting's MAE."""
    from headway.models.scorers.cluster_search import Stages, search_grid

    train, values, held, actual, settings = _inputs(overrides)
    with watch:
        scores = search_grid(Stages(train, values, held, 0), settings, actual)
    return [found["mae"] for found in scores.values()]


def command(watch, overrides):
    """Time the search within `headway train`, and return the seconds of what follows it, which the peer leaves out.

    That is a fit of the chosen setting on more dialogues, five more to calibrate it, the forecast and saving.
    """
    from headway.cli.main import main
    from headway.models.scorers import cluster_search

    _inputs(overrides)
    search_grid = cluster_search.search_grid
    ended = []

    def timed_search(*arguments):
        with watch:
            scores = search_grid(*arguments)
        ended.append(time.perf_counter())
        return scores

    with patch.object(cluster_search, "search_grid", timed_search), tempfile.TemporaryDirectory() as folder:
        main(["train", RECIPE, *overrides, f"--output={folder}"])
    return time.perf_counter() - ended[0]


def _refit(train, values, held, actual, *, recency, dimensions, normalize, k, distance, **options):
    from scipy.spatial.distance import cdist
    from scipy.special import softmax
    from scipy.stats import trim_mean, zscore
    from sklearn import cluster, neighbors, preprocessing
    from umap import UMAP

    def pooled(rows):
        return softmax(np.linspace(0, recency, len(rows), dtype=np.float32)) @ rows

    points = np.stack(list(map(pooled, train)))
    prefixes = np.stack([pooled(rows[: end + 1]) for rows in held for end in range(len(rows))])
    if dimensions:
        layout = UMAP(n_components=dimensions, metric=distance, random_state=0).fit_transform(points)
        place = neighbors.KNeighborsRegressor(15, weights="distance", metric=distance).fit(points.astype(float), layout)
        points, prefixes = place.predict(points.astype(float)), place.predict(prefixes.astype(float))
    if normalize:
        points, prefixes = preprocessing.normalize(points), preprocessing.normalize(prefixes)
    means = cluster.KMeans(k, n_init=10, random_state=0).fit(points)
    near = cdist(prefixes, means.cluster_centers_, distance)
    near = 1 / np.maximum(near, 1e-6) if options["inverse_distance"] else -near
    worth = [trim_mean(values[means.labels_ == label], 0.1) for label in range(k)]
    curves = softmax(zscore(near, axis=1) if options["standardized_proximity"] else near, axis=1) @ worth
    return np.abs(curves[np.cumsum(list(map(len, held))) - 1] - actual).mean()


def refit_each(watch, overrides):
    *data, settings = _inputs(overrides)
    with watch, warnings.catch_warnings(action="ignore"):
        return [_refit(*data, **asdict(setting)) for setting in settings]


def rows(_, inputs, size):
    grid = TOY_SLICE if inputs.toy else SLICES[size]
    overrides = [
        f"--data.path={inputs.corpus('p4g')}",
        f"--model.pretrained={inputs.embedder if inputs.toy else EMBEDDER}",
        "--trainer.limit_test_batches=0",
        "--clusters.method=kmeans",
        *(f"--clusters.{name}={json.dumps(values)}" for name, values in grid.items()),
    ]
    api, cli, peer = (in_child(f"grid_search.{side}", overrides=overrides) for side in SIDES)
    error = np.abs(np.subtract(api.result, peer.result)).max()
    if error > 1e-4:
        raise RuntimeError(f"The settings' scores differ by {error}.")
    notes = [
        f"MAE within {error:.0e}" if error else "MAE equal",
        f"with the command's {cli.result:.1f} s of refitting, {peer.seconds / (cli.seconds + cli.result):.1f}x",
    ]
    return [Row("grid search", counted(len(peer.result), "setting"), 10, peer, api, cli, "; ".join(notes))]
