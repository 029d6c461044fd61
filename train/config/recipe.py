"""Reading a recipe: its YAML, the recipes it extends, and the command line's overrides."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from headway.core.errors import HeadwayError, first_problem, suggest
from headway.core.files import SHIPPED
from headway.core.yaml_entries import Entry, entries_of, entry_at_fault, read_extended_entries
from headway.train.config.family import Family
from headway.train.config.settings import UNSUPPORTED_TRAINER_KEYS, AnyRecipe
from headway.train.families import FAMILIES

# A user who gives one of these sections a name or a path means this setting in it.
_MAIN_SETTINGS = {"data": "data.path", "model": "model.pretrained", "env": "env.path"}
# Other libraries have these names for Headway's settings.
_SYNONYMS = {"learning_rate": "lr", "epochs": "max_epochs", "r": "rank"}
# Each family has a folder of shipped recipes. A responder is of the planner family, and only makes no plans.
_RECIPE_FOLDERS = (*FAMILIES, "responder")
# A flag gives these settings in the user's own words, which are never read as YAML.
_FREE_TEXT = ("data.system_prompt", "data.goal")


def load_recipe(name: str, overrides: Sequence[str] = (), more: Sequence[Entry] = ()) -> AnyRecipe:
    """Load and check a recipe. Its run folder defaults to checkpoints/NAME.

    Args:
        name: A shipped recipe, such as `planner/small`, or a YAML file.
        overrides: Command-line words, such as `["--optimizer.lr", "1e-4"]`. They win over the file.
        more: Settings from another file, such as a pipeline's. They win over the overrides.
    """
    file = _find_recipe(name, Path())
    run_name = name if name in shipped_names() else file.stem
    output = f"checkpoints/{run_name}"
    entries = [
        Entry("output", output, output, name),
        *read_extended_entries(file, _find_recipe),
        *_override_entries(overrides),
        *more,
    ]
    _refuse_file_as_prompt(entries)
    family = _family_of(entries, file)
    settings = _merge(entries, family)
    try:
        return family.recipe.model_validate(settings | {"family": family.name})
    except ValidationError as error:
        at_fault = entry_at_fault(error, entries)
        if at_fault:
            raise at_fault.error(f"{at_fault.key}: {error.errors()[0]['msg']}.") from None
        raise HeadwayError(f"{name}: {first_problem(error)}.") from None


def shipped_names() -> list[str]:
    """Return the names of the recipes that come with Headway, such as `planner/small`."""
    names = []
    for folder in _RECIPE_FOLDERS:
        files = sorted((SHIPPED / folder).glob("*.yaml"))
        names += [f"{folder}/{file.stem}" for file in files]
    return names


def shipped_description(name: str) -> str:
    """Return the sentence on what a shipped recipe trains, which is the comment on its first line."""
    first_line, _, _ = (SHIPPED / f"{name}.yaml").read_text(encoding="utf-8").partition("\n")
    return first_line.removeprefix("# ")


def is_recipe(name: str) -> bool:
    """Tell whether a name means a recipe rather than a model.

    A mistyped shipped name counts as a recipe, so that the error can suggest the right one.
    """
    if Path(name).suffix.lower() in (".yaml", ".yml"):
        return True
    folder = name.partition("/")[0]
    looks_shipped = folder in _RECIPE_FOLDERS and (SHIPPED / folder).is_dir()
    return looks_shipped and not Path(name).is_dir()


def schema_keys(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield every dotted key of a schema with its field. The keys of the sections themselves are included."""
    for name, field in schema.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):  # A section may be optional.
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from schema_keys(kind, f"{prefix}{name}.")


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested dictionaries into one dictionary with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _find_recipe(name: str, folder: Path) -> Path:
    """Return the shipped recipe of this name, or else the file that it names from `folder`."""
    if name in shipped_names():
        return SHIPPED / f"{name}.yaml"
    path = folder / Path(name).expanduser()
    if not path.is_file():
        raise HeadwayError(f"'{name}' is neither a shipped recipe nor a YAML file. {suggest(name, shipped_names())}")
    return path


def _refuse_file_as_prompt(entries: Sequence[Entry]) -> None:
    """Refuse a system prompt that is a file's name, since the model would be trained on the name itself."""
    for entry in entries:
        if entry.key == "data.system_prompt" and os.path.isfile(os.path.expanduser(str(entry.value))):
            raise entry.error(
                f"data.system_prompt is the prompt's own text, and {entry.value} is a file. "
                f'Give its text, as in "$(cat {shlex.quote(str(entry.value))})". A task\'s file goes in data.task.'
            )


def _override_entries(overrides: Sequence[str]) -> Iterator[Entry]:
    """Yield the settings in words of the form `--section.key VALUE` or `--section.key=VALUE`."""
    words = iter(overrides)
    for word in words:
        if not word.startswith("--"):
            raise HeadwayError(f"Unexpected '{word}'. An override is written --section.key VALUE.")
        text: str | None
        if "=" in word:
            flag, text = word.split("=", maxsplit=1)
        else:
            flag = word
            text = next(words, None)
        if text is None or (text.startswith("--") and len(text.split()) == 1):
            raise HeadwayError(f"{flag} needs a value.")
        yield from _flag_entries(flag, text)


def _flag_entries(flag: str, text: str) -> list[Entry]:
    """Read a flag's value as YAML where it is YAML, and otherwise as text."""
    key = flag.removeprefix("--").replace("-", "_")
    if key in _FREE_TEXT and text != "null":
        return [Entry(key, text, text, flag)]
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        node = None
    if node is None:
        return [Entry(key, text, text, flag)]
    entries = entries_of(node, key, flag)
    # Only braces set a whole section, since a sentence with a colon in it is a YAML mapping too.
    if isinstance(node, yaml.MappingNode) and text.startswith("{"):
        return list(entries)
    return [Entry(key, text, next(entries).value, flag)]


def _family_of(entries: Sequence[Entry], file: Path) -> Family:
    last_values = {entry.key: entry.value for entry in entries}
    name = str(last_values.get("family", "")).lower()
    if name not in FAMILIES:
        raise HeadwayError(f"{file}: a recipe needs `extends`, or a known `family`. {suggest(name, FAMILIES)}")
    return FAMILIES[name]


def _merge(entries: Sequence[Entry], family: Family) -> dict[str, Any]:
    """Check each entry's key, and gather the values into nested dictionaries. A later entry replaces an earlier one."""
    fields = dict(schema_keys(family.recipe))
    makes_no_plans = {entry.key: entry.value for entry in entries}.get("data.plans") is False
    kind_name = "responder" if family.name == "planner" and makes_no_plans else family.name
    settings: dict[str, Any] = {}
    for entry in entries:
        if entry.key.startswith("trainer.logger."):  # What may follow is up to the logger's class.
            _set_nested(settings, entry.key, entry.value)
            continue
        _check_key(entry, kind_name, fields)
        if _is_empty_heading(entry, fields):
            continue
        takes_text = fields[entry.key].annotation in (str, str | None)
        _set_nested(settings, entry.key, entry.as_typed if takes_text else entry.value)
    return settings


def _is_empty_heading(entry: Entry, known_keys: Collection[str]) -> bool:
    """Tell whether the entry is a section's heading with nothing under it, which leaves the section as it is."""
    is_blank = entry.text == "" and entry.value is None
    return is_blank and any(key.startswith(f"{entry.key}.") for key in known_keys)


def _set_nested(settings: dict[str, Any], key: str, value: Any) -> None:
    *section_names, name = key.split(".")
    section = settings
    for section_name in section_names:
        if not isinstance(section.get(section_name), dict):  # An earlier entry may have set the section to null.
            section[section_name] = {}
        section = section[section_name]
    section[name] = value


def _check_key(entry: Entry, kind_name: str, fields: Mapping[str, FieldInfo]) -> None:
    """Refuse a key that the family's recipes do not have, and say what was probably meant."""
    if _MAIN_SETTINGS.get(entry.key) in fields and isinstance(entry.value, str):
        raise entry.error(f"'{entry.key}' is a section. Did you mean '{_MAIN_SETTINGS[entry.key]}'?")
    if entry.key in fields:
        return
    section, _, name = entry.key.rpartition(".")
    if section == "trainer" and name in UNSUPPORTED_TRAINER_KEYS:
        raise entry.error(f"{entry.key} cannot be set: {UNSUPPORTED_TRAINER_KEYS[name]}.")
    name = _SYNONYMS.get(name, name)
    # The name may be right and only its section wrong.
    same_name = [key for key in fields if key.rpartition(".")[2] == name]
    likeliest = same_name[0] if len(same_name) == 1 else entry.key
    raise entry.error(f"a {kind_name} recipe has no key '{entry.key}'. {suggest(likeliest, fields)}")
