"""The reference for recipes and pipeline files, from their schemas."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from docs.generate import commands
from docs.generate.markup import code, listed, sentence, table
from headway.apps.pipeline_file import TRAINED_STAGES, PipelineSettings
from headway.train.config.recipe import load_recipe, schema_keys, shipped_description, shipped_names
from headway.train.config.settings import UNSUPPORTED_TRAINER_KEYS
from headway.train.families import FAMILIES

_INTRODUCTION = """\
A [recipe](../training/recipes.md) is a YAML file with the settings on this page. It names its `family`, or another
recipe that it `extends`. On the command line, a setting is a flag such as `--optimizer.lr 1e-4`.

The defaults here apply where a recipe says nothing. A setting without one must be given, which the shipped recipes do.
`headway train RECIPE --help` prints every setting with its value in that recipe."""
_PIPELINE_INTRODUCTION = """\
[`headway pipeline`](../training/pipeline.md) reads these keys. A stage that the file does not list does not run. Each
trained stage takes a recipe's name, or that recipe's settings with its name under `recipe`."""
_TRAINER_NOTE = """\
A model over [frozen encoders](glossary.md#frozen-encoder) takes no steps. Of these settings, it heeds only a
`limit_val_batches` or a `limit_test_batches` of 0.

The names are those of the arguments of Lightning's Trainer. Its other arguments are refused:"""
_TOP_LEVEL = "Top level"
_TYPE_NAMES = {"string": "text", "integer": "integer", "number": "number", "boolean": "boolean", "null": "`null`"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


class Row(NamedTuple):
    """One setting, as a row of a table."""

    setting: str
    type: str
    default: str
    meaning: str


_HEADER = [name.capitalize() for name in Row._fields]


def page() -> Iterator[str]:
    """Yield the blocks of the page."""
    yield "# Settings"
    yield _INTRODUCTION
    yield "## Families"
    yield table(["Family", "Its model", "Sections"], map(_family_row, FAMILIES))
    yield "## Shipped recipes"
    yield table(["Recipe", "Family", "What it trains"], map(_recipe_row, shipped_names()))
    yield "## Recipe settings"
    yield from _recipe_settings()
    yield "## The pipeline file"
    yield from _pipeline_settings()


def _family_row(name: str) -> list[str]:
    fields = FAMILIES[name].recipe.model_fields
    sections = [f"[`{key}`](#{key})" for key, field in fields.items() if _is_section(field)]
    return [code(name), sentence(FAMILIES[name].card.purpose, name), ", ".join(sections)]


def _recipe_row(name: str) -> list[str]:
    return [code(name), code(load_recipe(name).family), shipped_description(name)]


def _recipe_settings() -> Iterator[str]:
    """Yield a heading for each section, and under it a table for each set of families that share settings."""
    families_by_row: dict[str, dict[Row, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, family in FAMILIES.items():
        for key, row in _rows(family.recipe).items():
            section = key.partition(".")[0] if "." in key else _TOP_LEVEL
            families_by_row[section][row].append(name)

    for section, rows in families_by_row.items():
        yield f"### {section}"
        rows_by_families = defaultdict(list)
        for row, families in rows.items():
            rows_by_families[tuple(families)].append(row)
        for families in sorted(rows_by_families, key=len, reverse=True):
            is_everywhere = len(families) == len(FAMILIES)
            yield "For every family:" if is_everywhere else f"For {listed([*map(code, families)])}:"
            yield table(_HEADER, rows_by_families[families])
        if section == "trainer":
            yield _TRAINER_NOTE
            refusals = [(code(key), sentence(reason, key)) for key, reason in UNSUPPORTED_TRAINER_KEYS.items()]
            yield table(["Argument", "Why, or what to do instead"], refusals)


def _pipeline_settings() -> Iterator[str]:
    yield _PIPELINE_INTRODUCTION
    stages = [
        (code(stage), code(f"{stage}/small"), listed([*map(code, families)], "or"))
        for stage, families in TRAINED_STAGES.items()
    ]
    yield table(["Trained stage", "Default recipe", "Family of its recipe"], stages)
    yield "The keys under `prepare` are the arguments of [`headway prepare`](commands.md#prepare), with underscores."
    flags = commands.flag_meanings(commands.parsers()["prepare"])
    rows = _rows(PipelineSettings, {f"prepare.{name}": meaning for name, meaning in flags.items()})
    yield table(_HEADER, rows.values())


def _rows(schema: type[BaseModel], meanings: Mapping[str, str] | None = None) -> dict[str, Row]:
    """Return each of a schema's settings by its dotted key. `meanings` describe those that are flags too."""
    rows = {}
    for key, field in schema_keys(schema):
        if field.description or not _is_section(field):
            meaning = sentence(field.description or (meanings or {}).get(key), f"The setting `{key}`")
            json_schema = TypeAdapter(field.rebuild_annotation()).json_schema()
            rows[key] = Row(code(key), _type(json_schema), _default(field), meaning)
    return rows


def _is_section(field: FieldInfo) -> bool:
    kinds = (field.annotation, *get_args(field.annotation))
    return any(isinstance(kind, type) and issubclass(kind, BaseModel) for kind in kinds)


def _type(schema: dict[str, Any]) -> str:
    """Say in words which values a JSON schema allows."""
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "const" in schema or "enum" in schema:
        return listed([_value(choice) for choice in schema.get("enum") or [schema["const"]]], "or")
    if "$ref" in schema or schema["type"] == "object":
        return "mapping"
    if schema["type"] == "array":
        return f"list of {_type(schema['items'])}"
    if schema.get("format") == "path":
        return "path"
    bounds = [f"{sign} {schema[name]:g}" for name, sign in _BOUNDS.items() if name in schema]
    return f"{_TYPE_NAMES[schema['type']]} {', '.join(bounds)}".strip()


def _default(field: FieldInfo) -> str:
    return "" if field.is_required() else _value(field.default)


def _value(value: object) -> str:
    """Write a value as a YAML file would."""
    return code(str(value) if isinstance(value, str | Path) else json.dumps(value))
