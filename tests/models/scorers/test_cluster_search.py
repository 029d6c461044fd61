"""The grid search fits UMAP's layouts side by side."""

import threading

import numpy as np
import pytest

from headway.models.scorers import cluster_search
from headway.models.scorers.cluster_search import Stages, choices, search_grid
from headway.models.scorers.state_space import Reduction, Unclusterable
from headway.models.settings import ClusterGrid

pytestmark = pytest.mark.slow  # UMAP has to compile.
GRID = ClusterGrid(recency=[0, 1], dimensions=[3, None], distance=["cosine", "euclidean"], k=[2, 4])


def search(training_size, grid=GRID):
    random = np.random.default_rng(0)
    dialogues = [random.normal(size=(random.integers(1, 7), 8)) for _ in range(training_size + 5)]
    values = random.normal(size=len(dialogues))
    stages = Stages(dialogues[5:], values[5:], dialogues[:5], seed=1)
    return search_grid(stages, list(choices(grid, 8)), values[:5])


def test_layouts_that_are_fitted_at_once_give_the_scores_of_those_fitted_in_turn(monkeypatch):
    fit = Reduction.fit
    on_main_thread = []

    def recorded_fit(*arguments):
        on_main_thread.append(threading.current_thread() is threading.main_thread())
        return fit(*arguments)

    monkeypatch.setattr(Reduction, "fit", recorded_fit)
    if not cluster_search.umap_is_thread_safe():
        pytest.skip("Numba has neither OpenMP nor TBB here.")
    at_once = search(60)
    assert on_main_thread == [False] * 4

    monkeypatch.setattr(cluster_search, "umap_is_thread_safe", lambda: False)
    assert search(60) == at_once
    assert on_main_thread[4:] == [True] * 4


def test_the_installed_umap_has_the_kernel_that_is_told_to_release_the_lock():
    cluster_search.umap_is_thread_safe()
    from umap.layouts import _nb_optimize_layout_euclidean_single_epoch as epoch

    assert epoch.targetoptions["nogil"]


def test_settings_with_too_few_dialogues_for_a_layout_are_left_out():
    assert {choice.dimensions for choice in search(3)} == {None}
    with pytest.raises(Unclusterable, match="UMAP needs at least 4"):
        search(3, GRID.model_copy(update={"dimensions": [3]}))
