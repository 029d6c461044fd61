"""The command line that `headway train` and `accelerate launch -m headway.train` share."""

import json
from collections.abc import Sequence

from headway.core.console import is_main_process, print_json
from headway.core.errors import HeadwayError
from headway.train.config.recipe import flatten, load_recipe, schema_keys, shipped_names
from headway.train.config.settings import AnyRecipe
from headway.train.training import train


def _usage() -> str:
    return (
        "usage: headway train RECIPE [--section.key VALUE ...]\n"
        "       accelerate launch [flags] -m headway.train RECIPE [--section.key VALUE ...]\n\n"
        "Train a model. The same command, run again, resumes a run that was stopped.\n"
        "RECIPE is a YAML file or one of these; `headway train RECIPE --help` lists its settings.\n\n  "
    ) + "\n  ".join(shipped_names())


def _settings_help(recipe: AnyRecipe) -> str:
    values = flatten(recipe.model_dump())
    fields = ((key, field) for key, field in schema_keys(type(recipe)) if key in values)
    return "\n".join(
        f"{f'--{key} {json.dumps(values[key], ensure_ascii=False)}':<52} {field.description or ''}".rstrip()
        for key, field in fields
    )


def train_command(arguments: Sequence[str]) -> None:
    words = [word for word in arguments if word not in ("-h", "--help")]
    if len(words) < len(arguments):
        print(_settings_help(load_recipe(words[0], words[1:])) if words else _usage())
        return
    if not words or words[0].startswith("-"):
        raise HeadwayError(f"Name a recipe first.\n{_usage()}")
    recipe = load_recipe(words[0], words[1:])
    summary = train(recipe)
    if is_main_process():
        print_json(summary)
