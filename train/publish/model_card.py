"""What travels with a model: its notes for Headway, and its card. Neither holds dialogue text or a local path."""

from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCardData

from headway.core.files import write_json
from headway.core.wording import counted
from headway.models.loading.location import (
    ADAPTER_FILE,
    FORMAT_VERSION,
    INFO_FILE,
    kind_name,
    locate_start,
    read_info,
)
from headway.train.config.family import Card
from headway.train.config.settings import AnyRecipe
from headway.train.families import FAMILIES
from headway.train.publish.asking import Asking
from headway.train.publish.personal_details import exposure_of, exposure_warning, personal_details_of
from headway.train.publish.serving import chat_example, serving_section

# These may hold a local path, an account or the user's own words. The form is that of pydantic's `exclude`.
_PRIVATE_SETTINGS: dict[str, Any] = {
    "output": True,
    "wandb": True,
    "hub": True,
    "checkpoint": True,
    "model": {"pretrained", "sentiment"},
    "data": {"path", "goal", "system_prompt", "task"},
    "env": {"path", "user", "partners", "validation_user", "progression", "judge", "task"},
}
_PUBLISHED_RESULTS = ("dialogues", "untrained", "validation", "test", "baselines")


def describe(recipe: AnyRecipe, summary: dict[str, Any]) -> dict[str, Any]:
    """Return the notes on a run's model, which are stored beside it as `headway.json` and make up its card."""
    corpus = recipe.corpus()
    manifest = corpus.manifest if corpus else {}
    layout = {"layout": manifest["layout"]} if manifest.get("layout") else {}
    origin = {"from_scratch": True} if _is_from_scratch(recipe.model.pretrained) else {}
    return {
        "format_version": FORMAT_VERSION,
        "family": recipe.family,
        "goal": manifest.get("goal"),
        "base_model": _base_model_id(recipe.model.pretrained),
        **origin,
        "data": {"source": manifest.get("source", "not stated"), "licence": manifest.get("licence", "not stated")},
        "corpora": manifest.get("corpora", []),
        "personal_details": personal_details_of(recipe),
        **layout,
        "recipe": recipe.model_dump(exclude=_PRIVATE_SETTINGS),
        "metrics": {key: summary[key] for key in _PUBLISHED_RESULTS},
    }


def write_card(folder: Path, info: dict[str, Any], name: str = ".", asking: Asking | None = None) -> None:
    """Write a model's card and its notes beside its weights.

    Args:
        folder: The model's folder, which already holds the weights.
        info: The model's notes, from `describe`.
        name: What the card's code loads: the model's Hub id, or "." for this folder.
        asking: How the model is asked, if the folder is the export of a language model.
    """
    card = FAMILIES[info["family"]].card
    kind = kind_name(info)
    if kind == "responder":
        card = card._replace(purpose="Writes the assistant's next reply.")
    serving = ""
    if asking:
        card = card._replace(example=chat_example(info, asking))
        serving = serving_section(folder, info, name, asking)
    library = _library(folder, info)
    header = ModelCardData(
        base_model=info["base_model"], library_name=library, pipeline_tag=card.task.tag, tags=["headway"]
    )
    text = f"""\
---
{header.to_yaml()}
---

# Headway {kind} model

{card.purpose}

{_sources_list(info)}

The licences of the base model and of the data both bear on how this model may be used.

## Usage

```python
{_usage_code(card, info, library, name)}
```

{serving}## Metrics

{_metrics_table(info["metrics"])}

## Recipe

```yaml
{_recipe_yaml(info)}```
"""
    (folder / "README.md").write_text(text, encoding="utf-8")
    write_json(folder / INFO_FILE, info)


def _base_model_id(pretrained: str) -> str | None:
    """Return the Hub id of the model that training began from. A local model has one only if its notes name it."""
    location = locate_start(pretrained)
    if location and Path(location).is_dir():
        return read_info(location).get("base_model")
    return location


def _is_from_scratch(pretrained: str) -> bool:
    """Say whether training began from random weights, or from a local model that did."""
    location = locate_start(pretrained)
    return location is None or (Path(location).is_dir() and read_info(location).get("from_scratch", False))


def _library(folder: Path, info: dict[str, Any]) -> str:
    """Name the library that loads the model."""
    if "fitted" in info:
        return "headway"
    if (folder / ADAPTER_FILE).exists():
        return "peft"
    return "transformers"


def _sources_list(info: dict[str, Any]) -> str:
    base = "none; it was trained from scratch" if info.get("from_scratch") else info["base_model"]
    lines = [f"- Base model: {base or 'a local model'}"]
    sentiment = info.get("fitted", {}).get("encoders", {}).get("sentiment")
    if sentiment:
        shown = "a local model" if Path(sentiment).is_absolute() else sentiment
        lines.append(f"- Sentiment model: {shown}")
    lines += _data_lines(info)
    lines.append(f"- Data licence: {info['data']['licence']}")
    if "forecast" in info:
        lines.append(f"- Forecast: {info['forecast']}, at each message, by `headway score`")
    details = info.get("personal_details", {})
    if details.get("masked"):
        names = ", and names," if details["names_model"] else ""
        lines.append(
            f"- E-mail addresses, phone, card and account numbers and secrets{names} were replaced by placeholders "
            "such as `[EMAIL]`. Headway masks this model's input in the same way, but other libraries do not."
        )
    exposure = exposure_of(info)
    if exposure:
        lines.append(f"- {exposure_warning(exposure)}")
    return "\n".join(lines)


def _data_lines(info: dict[str, Any]) -> list[str]:
    source = info["data"]["source"]
    size = info["metrics"]["dialogues"]["train"]
    if "environment" not in info:
        return [f"- Data: {source}; {counted(size, 'training dialogue')}"]
    environment = info["environment"]
    partner = "a held-out partner" if environment["held_out_partner"] else "the partner that it was trained against"
    scenarios = counted(size, "training scenario")
    return [
        f"- Data: {source}",
        f"- Environment: {environment['kind']}; {scenarios}. The metrics are against {partner}.",
    ]


def _usage_code(card: Card, info: dict[str, Any], library: str, name: str) -> str:
    """Write the code that loads the model with `library`, followed by the family's example."""
    naming = f"name = {name!r}"
    if name == ".":
        naming += "  # the folder that holds this card"
    example = card.example if isinstance(card.example, str) else card.example(info)
    if library == "headway":
        return f"""\
from headway.datamodules.schema import Message
from headway.models.scoring import load_scorer

{naming}
{example}"""

    loader = card.task.model_loader
    arguments = ["name"]
    if library == "peft":
        loader = card.task.adapter_loader
        arguments += card.task.adapter_arguments
    return f"""\
from {library} import {loader}
from transformers import AutoTokenizer

{naming}
tokenizer = AutoTokenizer.from_pretrained(name)
model = {loader}.from_pretrained({", ".join(arguments)})
{example}"""


def _metrics_table(metrics: dict[str, Any]) -> str:
    columns = [metrics["untrained"]]
    for split in ("validation", "test"):
        columns.append(metrics[split] | metrics["baselines"].get(split, {}))
    names = dict.fromkeys(name for column in columns for name in column)
    lines = ["| Metric or baseline | Validation, untrained | Validation | Test |", "|---|---|---|---|"]
    for name in names:
        cells = [f"{column[name]:.4g}" if name in column else "" for column in columns]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _recipe_yaml(info: dict[str, Any]) -> str:
    recipe = dict(info["recipe"])
    if "fitted" in info:
        recipe.pop("trainer", None)  # No Trainer takes part in a fit over frozen encoders.
    return yaml.safe_dump(recipe, sort_keys=False)
