"""Reading a recipe: its YAML, the recipes it extends, and the command line's overrides."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from headway.core.errors import HeadwayError, first_problem, suggest
from headway.core.files import SHIPPED
from headway.core.yaml_entries import Entry, entries_of, file_entries
from headway.train.config.settings import FAMILIES, SCHEMAS, UNSUPPORTED_TRAINER_KEYS, AnyRecipe


def shipped_names() -> list[str]:
    return [f"{family}/{file.stem}" for family in FAMILIES for file in sorted((SHIPPED / family).glob("*.yaml"))]


def is_recipe(name: str) -> bool:
    """As against a model. A mistyped shipped name counts, so that the error can suggest the right one."""
    in_a_family = name.partition("/")[0] in FAMILIES and not Path(name).is_dir()
    return in_a_family or Path(name).suffix.lower() in (".yaml", ".yml")


def schema_keys(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key of a schema, its sections included."""
    for name, field in schema.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from schema_keys(kind, f"{prefix}{name}.")


def _find(name: str, beside: Path) -> Path:
    if name in shipped_names():
        return SHIPPED / f"{name}.yaml"
    path = beside / Path(name).expanduser()
    if not path.is_file():
        raise HeadwayError(f"'{name}' is neither a shipped recipe nor a YAML file. {suggest(name, shipped_names())}")
    return path


def _override_entries(overrides: Sequence[str]) -> Iterator[Entry]:
    words = iter(overrides)
    for word in words:
        if not word.startswith("--"):
            raise HeadwayError(f"Unexpected '{word}'. An override is written --section.key VALUE.")
        flag, equals, text = word.partition("=")
        text = text if equals else next(words, "--")
        if text.startswith("--"):
            raise HeadwayError(f"{flag} needs a value.")
        key = flag[2:].replace("-", "_")
        try:
            node = yaml.compose(text, yaml.SafeLoader)
        except yaml.YAMLError:
            node = None
        if isinstance(node, yaml.MappingNode) and text.startswith("{"):
            yield from entries_of(node, key, flag)
        else:
            yield Entry(key, text, next(entries_of(node, key, flag)).value if node else text, flag)


def _check_key(entry: Entry, family: str, known: dict[str, FieldInfo]) -> None:
    if entry.key in ("data", "model") and isinstance(entry.value, str):
        meant = {"data": "data.path", "model": "model.pretrained"}[entry.key]
        raise HeadwayError(f"{entry.origin}: '{entry.key}' is a section. Did you mean '{meant}'?")
    if entry.key in known:
        return
    section, _, name = entry.key.rpartition(".")
    if section == "trainer" and name in UNSUPPORTED_TRAINER_KEYS:
        raise HeadwayError(f"{entry.origin}: {entry.key} cannot be set: {UNSUPPORTED_TRAINER_KEYS[name]}.")
    name = {"learning_rate": "lr", "epochs": "max_epochs", "r": "rank"}.get(name, name)
    elsewhere = [key for key in known if key.rpartition(".")[2] == name]
    hint = suggest(elsewhere[0] if len(elsewhere) == 1 else entry.key, known)
    raise HeadwayError(f"{entry.origin}: a {family} recipe has no key '{entry.key}'. {hint}")


def load_recipe(name: str, overrides: Sequence[str] = (), more: Sequence[Entry] = ()) -> AnyRecipe:
    """Load a shipped recipe or a YAML file. The run folder defaults to checkpoints/<name>."""
    file = _find(name, Path())
    output = f"checkpoints/{name if name in shipped_names() else file.stem}"
    entries = [Entry("output", output, output, name), *file_entries(file, _find), *_override_entries(overrides), *more]
    family = next((str(entry.value).lower() for entry in reversed(entries) if entry.key == "family"), "")
    if family not in SCHEMAS:
        raise HeadwayError(f"{file}: a recipe needs `extends`, or a known `family`. {suggest(family, SCHEMAS)}")
    known = dict(schema_keys(SCHEMAS[family]))
    tree: dict[str, Any] = {}
    for entry in entries:
        _check_key(entry, family, known)
        if entry.text == "" and entry.value is None and any(key.startswith(f"{entry.key}.") for key in known):
            continue  # a section's heading with nothing under it
        *sections, last = entry.key.split(".")
        branch = tree
        for section in sections:
            branch[section] = branch[section] if isinstance(branch.get(section), dict) else {}
            branch = branch[section]
        is_text = known[entry.key].annotation in (str, str | None) and entry.text and entry.value is not None
        branch[last] = entry.text if is_text else entry.value  # a folder named 007 or 1e3 keeps its name
    try:
        return SCHEMAS[family].model_validate(tree | {"family": family})
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        blamed = next((entry for entry in reversed(entries) if f"{place}.".startswith(f"{entry.key}.")), None)
        problem = f"{blamed.key}: {error.errors()[0]['msg']}" if blamed else first_problem(error)
        raise HeadwayError(f"{blamed.origin if blamed else name}: {problem}.") from None


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
