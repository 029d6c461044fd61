from argparse import Namespace

from headway.core.errors import HeadwayError
from headway.core.files import holds_something_else
from headway.datamodules.corpus import Corpus
from headway.train.config.recipe import load_recipe
from headway.train.config.settings import FrozenRecipe, Recipe

_DUMP_OPENING = b'{"prompt": [{"role": "system", "content": "Your goal'


def run(options: Namespace) -> None:
    recipe = load_recipe(options.recipe, options.overrides)
    Corpus(recipe.data.path)
    if options.dump and recipe.family != "planner":
        raise HeadwayError(f"--dump needs a planner recipe, and {options.recipe} is a {recipe.family} recipe.")
    if options.dump and holds_something_else(options.dump, _DUMP_OPENING):
        raise HeadwayError(f"--dump would overwrite {options.dump}, which is not an earlier dump.")
    if not isinstance(recipe, Recipe):
        from headway.train.fit_frozen import usable_splits

        assert isinstance(recipe, FrozenRecipe)
        splits, left_out = usable_splits(recipe)
        for split, dialogues in splits.items():
            messages = sum(len(dialogue.messages) for dialogue in dialogues)
            print(f"{split}: {len(dialogues):,} dialogues, {messages:,} messages, {left_out[split]:,} left out")
        print("The encoders stay frozen and read each message once, so there are no steps or trained tokens.")
        return
    from headway.train.distributed.launch import Launch
    from headway.train.preview import preview

    preview(recipe, Launch.planned(options.launch, options.processes), options.examples, options.dump)
