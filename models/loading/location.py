"""Finding a model, and Headway's notes on it, from a run, a folder or a Hub id."""

import logging
import re
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import read_versioned, sha256

log = logging.getLogger(__name__)
FORMAT_VERSION = 2  # Of the notes. Version 2 added `chat_format`, `forecast`, `used_as` and `plans`.
INFO_FILE = "headway.json"
FORECAST_FILE = "forecast.json"
ADAPTER_FILE = "adapter_config.json"
PIPELINE_FILE = "pipeline.json"
PIPELINE_FORMAT_VERSION = 1
FROM_SCRATCH = "scratch:"  # A recipe's `model.pretrained` begins with this if training starts from a new model.
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_USED_AS = {"preference": "generator"}  # Families whose models are used as another family's.

Notes = dict[str, Any]  # The JSON in `INFO_FILE`.


def locate(model: str | Path) -> str:
    """Return what transformers should load: a run's model folder, any other folder, or the Hub id."""
    path = Path(model).expanduser()
    if (path / "run.json").exists():
        if not (path / "summary.json").exists():
            raise HeadwayError(f"The run {model} has not finished. Repeat its training command to resume it.")
        path = path / "model"
    if (path / PIPELINE_FILE).exists():
        runs = sorted(str(file.parent) for file in path.glob("*/run.json"))
        raise HeadwayError(
            f"{model} is a pipeline's folder. Name one of its models: {', '.join(runs) or 'it has none'}."
        )
    if path.is_dir():
        return str(path.resolve())
    if path.exists() or not _HUB_ID.fullmatch(str(model)):
        raise HeadwayError(f"{model} is not a run, a model folder or a Hub id. If a recipe makes it, train that first.")
    return str(model)


def within_pipeline(model: str | Path, *stages: str) -> str | Path:
    """Return the first of these stages that a pipeline's folder has in use. Any other model is returned as it is."""
    path = Path(model).expanduser()
    if not (path / PIPELINE_FILE).exists():
        return model
    in_use = read_versioned(path / PIPELINE_FILE, PIPELINE_FORMAT_VERSION)["stages"]
    stage = next((stage for stage in stages if stage in in_use), None)
    if stage is None:
        raise HeadwayError(f"The pipeline {model} has no {' or '.join(f'`{name}`' for name in stages)} stage.")
    log.info("Taking the pipeline's %s stage.", stage)
    return str(path / in_use[stage])


def locate_start(pretrained: str) -> str | None:
    """Return the location of the model that a recipe starts from, or None if it starts from scratch."""
    return None if pretrained.startswith(FROM_SCRATCH) else locate(pretrained)


def find_file(location: str, name: str) -> Path | None:
    """Return one of a model's files, downloaded if need be, or None if the model has no such file."""
    if Path(location).is_dir():
        file = Path(location, name)
        return file if file.exists() else None
    from transformers.utils import cached_file

    try:
        found = cached_file(
            location, name, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
        )
    except OSError as error:
        raise unloadable(location, error) from None
    return Path(found) if found else None


def unloadable(location: str, error: Exception) -> HeadwayError:
    """Word a library's failure to load a model for the user."""
    where = "" if Path(location).is_dir() else " There is no such folder, so it was taken for a Hub id."
    cause = str(error).strip().splitlines()[0]
    return HeadwayError(f"Cannot load the model {location}.{where} {cause}")


def read_info(location: str) -> Notes:
    """Return the notes on how a model was trained. They are empty for one that Headway did not train."""
    file = find_file(location, INFO_FILE)
    return read_versioned(file, FORMAT_VERSION) if file else {}


def identity(model: str | Path) -> str:
    """Tell trained models apart by their notes, wherever they are kept. Any other model goes by its name."""
    location = locate(model)
    file = find_file(location, INFO_FILE)
    return sha256(file)[:12] if file else location


def used_as(info: Notes) -> str:
    """Return the family that a model with these notes serves as. It is "" for one that Headway did not train."""
    family: str = info.get("family", "")
    return info.get("used_as") or _USED_AS.get(family, family)


def knows_plans(info: Notes) -> bool:
    """Say whether a chat model may be asked for plans, which it may unless it was tuned on bare replies alone."""
    return info.get("plans", info.get("recipe", {}).get("data", {}).get("plans", True))


def kind_name(info: Notes) -> str:
    """Return what users call a model with these notes: its family, or "responder" for a planner without plans."""
    family = info.get("family", "")
    return "responder" if family == "planner" and not knows_plans(info) else family


def require_family(model: str | Path, *families: str) -> Notes:
    """Return the notes of a model that must be of one of these families. The first names them all in the error."""
    info = read_info(locate(model))
    if used_as(info) not in families:
        found = f"of the {kind_name(info)} family" if info else "not one that Headway trained"
        raise HeadwayError(f"This needs a model of the {families[0]} family, and {model} is {found}.")
    return info
