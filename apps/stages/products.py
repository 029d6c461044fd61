"""The notes in which a pipeline says what it made, so that `chat` and `serve` can be given just its folder."""

from collections.abc import Mapping
from pathlib import Path

from headway.core.errors import HeadwayError
from headway.core.files import read_versioned, write_json
from headway.models.loading.location import PIPELINE_FILE, PIPELINE_FORMAT_VERSION, locate, read_info, used_as


def write_products(folder: Path, stages: Mapping[str, Path], task: str, goal: str) -> None:
    """Write a pipeline's notes, in a form that `products_of` can read from any working directory."""
    if Path(task).is_file():
        task = str(Path(task).resolve())
    notes = {
        "format_version": PIPELINE_FORMAT_VERSION,
        "agent": {"task": task, "goal": goal},
        "stages": {stage: str(path.relative_to(folder)) for stage, path in stages.items()},
    }
    write_json(folder / PIPELINE_FILE, notes)


def products_of(folder: Path) -> dict[str, str]:
    """Return the folder of each stage of a finished pipeline by its name, with the agent's "task" and "goal".

    The model that online training made takes the place of the "generator" or the "planner". A planner speaks wherever
    there is one, so it is left out if the generator is what was improved.
    """
    if not (folder / PIPELINE_FILE).exists():
        raise HeadwayError(f"{folder} is not the folder of a finished pipeline. Name a model with --agent instead.")
    notes = read_versioned(folder / PIPELINE_FILE, PIPELINE_FORMAT_VERSION)
    stages = {stage: str(folder / path) for stage, path in notes["stages"].items()}
    if "reinforce" in stages:
        stages.pop("planner", None)
        stages[used_as(read_info(locate(stages["reinforce"])))] = stages["reinforce"]
    if "halves" in stages and "progression" not in stages:
        from headway.evaluation.trial.halves import halves_in  # This imports all that training needs.

        first_half, _ = halves_in(Path(stages["halves"]))
        if first_half.outcome.exists():
            stages["progression"] = str(first_half.outcome)
    return stages | notes["agent"]
