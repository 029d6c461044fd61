"""What every kind of training does around its work: claim the folder, and skip a finished run."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from headway.core.processes import on_main
from headway.datamodules.corpus import Corpus
from headway.train.config.settings import AnyRecipe
from headway.train.publish import hub
from headway.train.runs.run_folder import RunFolder

log = logging.getLogger(__name__)


def run_once(
    recipe: AnyRecipe, work: Callable[[RunFolder], None], together: AbstractContextManager[Any]
) -> dict[str, Any]:
    """Return the run's summary. The processes share the work inside `together`."""
    folder = RunFolder(recipe.output)
    try:
        with together:
            if recipe.hub.repo:
                on_main(lambda: hub.check_recipe(recipe))
            on_main(lambda: folder.claim(recipe, Corpus(recipe.data.path).checksums()))
            if on_main(folder.summary):
                log.info("%s has already finished.", folder.path)
            else:
                work(folder)
                log.info("The model is in %s.", folder.model)
            summary = on_main(folder.summary)
    finally:
        folder.release()
    assert summary is not None
    return summary
