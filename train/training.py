"""Training any recipe, importing only what its kind needs."""

import sys
from contextlib import redirect_stdout
from typing import Any

from headway.core.console import is_main_process
from headway.datamodules.corpus import Corpus
from headway.models.loading.location import locate
from headway.train.config.settings import AnyRecipe, FrozenRecipe, Recipe


def _fit(recipe: AnyRecipe) -> dict[str, Any]:
    if isinstance(recipe, Recipe):
        from headway.train.fit import fit

        return fit(recipe)
    if not is_main_process():  # one process does the whole of a frozen fit
        return {}
    from headway.train.fit_frozen import fit_frozen

    assert isinstance(recipe, FrozenRecipe)
    return fit_frozen(recipe)


def train(recipe: AnyRecipe) -> dict[str, Any]:
    """Train, or resume, the recipe's run and return its summary. A run that has finished is left as it is."""
    Corpus(recipe.data.path)  # a wrong path fails before the slow imports
    locate(recipe.model.pretrained)
    with redirect_stdout(sys.stderr):  # DeepSpeed and Lightning print
        summary = _fit(recipe)
        if recipe.hub.repo and is_main_process():  # it takes long, so no other process waits for it
            from headway.train.publish.hub import push

            push(recipe.output, recipe.hub.repo, merge=recipe.hub.merge, public=recipe.hub.public)
    return summary
