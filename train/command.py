"""The command line that `headway train` and `accelerate launch -m headway.train` share."""

import json
import shutil
import textwrap
from collections.abc import Sequence

from headway.core.console import is_main_process, print_json
from headway.core.errors import HeadwayError
from headway.train.config.recipe import flatten, load_recipe, schema_keys, shipped_description, shipped_names
from headway.train.config.settings import AnyRecipe
from headway.train.training import train

_HELP_FLAGS = ("-h", "--help")
_INDENT = " " * 6
_USAGE = """\
usage: headway train RECIPE [--section.key VALUE ...]
       accelerate launch [flags] -m headway.train RECIPE [--section.key VALUE ...]

Train a model. The same command, run again, resumes a run that was stopped.
RECIPE is a YAML file or one of these; `headway train RECIPE --help` lists its settings.
"""


def train_command(arguments: Sequence[str]) -> None:
    """Train the recipe that the first argument names, with the rest as overrides, and print the run's summary."""
    if any(word in _HELP_FLAGS for word in arguments):
        print(_help([word for word in arguments if word not in _HELP_FLAGS]))
        return
    if not arguments or arguments[0].startswith("-"):
        raise HeadwayError(f"Name a recipe first.\n{_usage()}")
    name, *overrides = arguments
    summary = train(load_recipe(name, overrides))
    if is_main_process():
        print_json(summary)


def _help(arguments: Sequence[str]) -> str:
    if not arguments:
        return _usage()
    name, *overrides = arguments
    return _settings_help(load_recipe(name, overrides))


def _usage() -> str:
    names = shipped_names()
    width = max(map(len, names))
    return _USAGE + "".join(f"\n  {name:<{width}}  {shipped_description(name)}" for name in names)


def _settings_help(recipe: AnyRecipe) -> str:
    """List each setting as a flag, with its value in this recipe and its description."""
    values = flatten(recipe.model_dump())
    width = shutil.get_terminal_size().columns
    lines = []
    for key, field in schema_keys(type(recipe)):
        if key in values:
            lines.append(f"--{key} {json.dumps(values[key], ensure_ascii=False)}")
            lines += textwrap.wrap(field.description or "", width, initial_indent=_INDENT, subsequent_indent=_INDENT)
    return "\n".join(lines)
