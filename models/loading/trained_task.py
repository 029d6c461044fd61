"""The task that a chat model was tuned for, which is stored with it so that it is asked as it was trained.

A system prompt, a goal and the meanings of acts are the user's own words, and may be private. So they lie in files of
their own. The model's notes, which are published with it, hold only a shipped task's name and the names of the acts.
"""

import logging
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.core.files import read_versioned, write_json
from headway.datamodules.settings import DEFAULT_GOAL
from headway.datamodules.tasks import GENERAL, SUPPORT, Task, load_task, shipped_tasks
from headway.datamodules.text.chat_format import SYSTEM_PROMPT_FILE
from headway.datamodules.text.prompts import ACT_MEANINGS
from headway.models.loading.location import Notes, find_file, knows_plans, locate, read_info, used_as

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
TASK_FILE = "task.json"
TASK_FILES = (TASK_FILE, SYSTEM_PROMPT_FILE)
TASK_NOTES = ("task", "acts", "has_system_prompt", "has_own_task")  # These are the keys of `notes_on_task`.


def trained_task(model: str | Path) -> Task | None:
    """Return the task with the goal, acts and system prompt that a chat model was tuned with, if Headway tuned it."""
    location = locate(model)
    info = read_info(location)
    if used_as(info) != "planner":
        return None
    if task_file := find_file(location, TASK_FILE):
        task = _read_task(task_file)
    elif "task" in info:
        task = published_task(info)
    else:
        task = published_task(info).with_goal(_goal_of_first_release(location, info))
    prompt_file = find_file(location, SYSTEM_PROMPT_FILE)
    if prompt_file:
        return task.model_copy(update={"system_prompt": prompt_file.read_bytes().decode("utf-8-sig")})
    if info.get("has_system_prompt") or (info.get("has_own_task") and not task_file):
        _warn_of_missing_files(location)
    return task


def published_task(info: Notes) -> Task:
    """Return as much of a chat model's task as its notes tell. Version 1 names none, and was asked with `support`."""
    name = info.get("task", SUPPORT)
    # Notes may come from anyone, so they cannot name a file.
    task = load_task(name if name in shipped_tasks() else GENERAL)
    task = task.with_goal(info.get("goal"))
    if "acts" in info:
        return task.with_acts(info["acts"])
    # Only a published corpus gives the notes a goal, and its plans have the seven acts in their usual meanings.
    return task.with_acts(ACT_MEANINGS) if info.get("goal") else task


def notes_on_task(task: Task, name: str, published_goal: str | None) -> Notes:
    """Return what a model's notes may say of its task.

    Args:
        task: The task that the model was tuned for.
        name: The shipped task that is nearest to it.
        published_goal: The goal that the notes hold, if the corpus is a published one.
    """
    notes: Notes = {"task": name, "acts": list(task.acts)}
    published = published_task(notes | {"goal": published_goal})
    has_own_task = (task.goal, task.acts) != (published.goal, published.acts)
    return notes | {"has_system_prompt": bool(task.system_prompt), "has_own_task": has_own_task}


def save_task(folder: Path, task: Task) -> None:
    """Write a task beside a model. Its system prompt is plain text, so that any other program can read it."""
    fields = task.model_dump(exclude={"system_prompt"})
    write_json(folder / TASK_FILE, {"format_version": FORMAT_VERSION, "task": fields})
    if task.system_prompt:
        (folder / SYSTEM_PROMPT_FILE).write_bytes(task.system_prompt.encode())


def _read_task(file: Path) -> Task:
    try:
        return Task.model_validate(read_versioned(file, FORMAT_VERSION).get("task"))
    except ValidationError as error:
        raise HeadwayError(f"{file}: {first_problem(error)}.") from None


def _goal_of_first_release(location: str, info: Notes) -> str | None:
    """Find the goal of a model that stores no task, from its published corpus or from the recipe in its run."""
    if info.get("goal"):
        return info["goal"]
    description = Path(location).parent / "run.json"
    recipe = read_versioned(description, 1)["recipe"] if description.is_file() else {}
    goal = recipe.get("data", {}).get("goal", DEFAULT_GOAL)
    # Plans in a user's own dialogues were written by the agent, which also gave each dialogue its task's goal.
    return None if goal == DEFAULT_GOAL and knows_plans(info) else goal


@cache  # One warning for each model is enough.
def _warn_of_missing_files(location: str) -> None:
    log.warning(
        "%s was tuned with a system prompt, a goal or acts of its own, which are not here. Put its run's %s beside it.",
        location,
        " and any ".join(TASK_FILES),
    )
