"""What every kind of training does around its work: claim the folder, and skip a finished run."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from headway.core.processes import on_main
from headway.train.config.settings import AnyRecipe
from headway.train.publish import hub
from headway.train.reinforce.settings import ENVIRONMENT_FILE, EnvironmentFailure
from headway.train.runs.run_folder import RunFolder

log = logging.getLogger(__name__)


def run_once(
    recipe: AnyRecipe, work: Callable[[RunFolder], None], together: AbstractContextManager[object]
) -> dict[str, Any]:
    """Do a recipe's work in its run folder, unless that run has already finished.

    Args:
        recipe: The recipe, whose `output` names the folder.
        work: Trains the model, and must end by writing the folder's summary. Every process calls it.
        together: The context in which the processes can communicate. The folder stays locked until it has ended.

    Returns:
        The run's summary, on every process.
    """
    folder = RunFolder(recipe.output)
    try:
        with together:
            # A push that would be refused should fail before the training and not after it.
            if recipe.hub.repo:
                on_main(lambda: hub.check_recipe(recipe))
            on_main(lambda: folder.claim(recipe, recipe.input_checksums()))
            already_finished = on_main(folder.summary)
            if already_finished:
                log.info("%s has already finished.", folder.path)
            else:
                try:
                    work(folder)
                except EnvironmentFailure:  # All the processes have this error.
                    on_main(lambda: folder.allow_repair(ENVIRONMENT_FILE))
                    raise
                log.info("The model is in %s.", folder.model)
            summary = on_main(folder.summary)
    finally:
        folder.release()
    assert summary is not None
    return summary
