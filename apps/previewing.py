"""Previewing a recipe of any family. The inputs are checked before anything slow is imported."""

from collections.abc import Sequence
from pathlib import Path

from headway.core.errors import HeadwayError
from headway.core.files import would_overwrite_other_file
from headway.train.config.recipe import load_recipe
from headway.train.config.settings import FrozenRecipe, Recipe

# Every dump starts in one of these ways, which tells it from a file of the user's own. The second is version 0.1.0's.
_DUMP_OPENINGS = (b'{\t"prompt"', b'{"prompt": [{"role": "system", "content": "Your goal')


def preview_recipe(
    name: str,
    overrides: Sequence[str],
    examples: int,
    dump: Path | None,
    launch_file: Path | None,
    processes: int | None,
) -> None:
    """Print what a recipe would train on, without loading any weights.

    Args:
        name: A shipped recipe's name, or a YAML file.
        overrides: Words such as `--data.batch_size 4`.
        examples: How many examples to show.
        dump: A file to which a planner's examples are written, in TRL's format.
        launch_file: The Accelerate config file for which to estimate the memory.
        processes: The number of processes for which to estimate it.
    """
    recipe = load_recipe(name, overrides)
    if recipe.family == "reinforce":
        raise HeadwayError(
            f"{name} learns from dialogues that it has yet to play, so there is nothing to preview. To see such "
            "dialogues, run `headway trial MODEL --env ENV --report FILE`."
        )
    recipe.corpus()  # This fails if there is no prepared corpus.
    if dump and recipe.family != "planner":
        raise HeadwayError(f"--dump needs a planner recipe, and {name} is a {recipe.family} recipe.")
    if dump and all(would_overwrite_other_file(dump, opening) for opening in _DUMP_OPENINGS):
        raise HeadwayError(f"--dump would overwrite {dump}, which is not an earlier dump.")

    if isinstance(recipe, Recipe):
        from headway.train.distributed.launch import Launch
        from headway.train.preview import preview

        preview(recipe, Launch.planned(launch_file, processes), examples, dump)
    else:
        assert isinstance(recipe, FrozenRecipe)
        _preview_frozen(recipe)


def _preview_frozen(recipe: FrozenRecipe) -> None:
    from headway.train.forecasting import usable_splits

    splits, left_out = usable_splits(recipe)
    for split, dialogues in splits.items():
        messages = sum(len(dialogue.messages) for dialogue in dialogues)
        print(f"{split}: {len(dialogues):,} dialogues, {messages:,} messages, {left_out[split]:,} left out")
    print("The encoders stay frozen and read each message once, so there are no steps or trained tokens.")
