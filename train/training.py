"""Training any recipe, importing only what its kind needs."""

import sys
from contextlib import redirect_stdout
from typing import Any

from headway.core.console import is_main_process
from headway.models.loading.location import locate_start
from headway.train.config.settings import AnyRecipe, FrozenRecipe, Recipe


def train(recipe: AnyRecipe) -> dict[str, Any]:
    """Train, or resume, the recipe's run and return its summary. A run that has finished is left as it is."""
    # These two refuse a wrong path before the slow imports.
    recipe.corpus()
    locate_start(recipe.model.pretrained)
    recipe = recipe.resolved()
    # DeepSpeed and Lightning print, and standard output is kept for the summary.
    with redirect_stdout(sys.stderr):
        summary = _fit(recipe)
        # A push takes long, so it comes after the processes have parted and none waits for it.
        if recipe.hub.repo and is_main_process():
            from headway.train.publish.hub import push

            push(recipe.output, **recipe.hub.model_dump())
    return summary


def _fit(recipe: AnyRecipe) -> dict[str, Any]:
    if isinstance(recipe, Recipe):
        from headway.train.fit import fit

        return fit(recipe)
    if not is_main_process():  # One process does the whole of a frozen fit.
        return {}
    from headway.train.fit_frozen import fit_frozen

    assert isinstance(recipe, FrozenRecipe)
    return fit_frozen(recipe)
