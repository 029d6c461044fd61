"""A trial's folder. It has a journal of dialogues for each pairing of a system and a user, and the slow figures.

A file is named by all that its content depends on. So a changed model or environment gets new files, the earlier ones
stay as they are, and trials of any systems can share a folder.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, FiniteFloat, ValidationError

from headway.agents.environments.loop import Played, Start
from headway.core.errors import HeadwayError, first_problem
from headway.core.files import NewerFormat, read_versioned, short_hash, write_json
from headway.core.journal import Journal, open_journal, read_journal
from headway.datamodules.reading.jsonl import as_line
from headway.datamodules.schema import Dialogue, Message, text_seed

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
T = TypeVar("T")


class Result(BaseModel):
    """What a trial knows of a dialogue, beyond its text.

    Attributes:
        key: The `start_key` of what it was played from.
        seed: The seed of its random numbers.
        opening: How many of its messages the scenario gave.
        ended: Whether a side ended it, and not the turn limit.
        outcome: The assistant's outcome.
        user_outcome: The user's own, where there is one.
        facts: The environment's further numbers.
    """

    format_version: int = FORMAT_VERSION
    key: str
    seed: list[int]
    opening: int
    ended: bool
    outcome: FiniteFloat
    user_outcome: FiniteFloat | None
    facts: dict[str, FiniteFloat]


class Entry(Dialogue):
    """A line of a journal. It is an ordinary dialogue, so that other commands can read the file."""

    trial: Result

    @property
    def replies(self) -> list[Message]:
        """What the assistant said after the opening."""
        played = self.messages[self.trial.opening :]
        return [message for message in played if message.role == "assistant" and message.content]


def start_key(start: Start) -> str:
    """Name a dialogue that is to be played. A scenario counts by its content too, since an id may be reused."""
    scenario = start.scenario
    content = [text_seed(scenario.messages), scenario.briefs.model_dump(), dict(scenario.goals), scenario.first]
    return short_hash([scenario.key, content, start.seed])


def _parse(line: str, path: Path, number: int) -> Entry:
    try:
        entry = Entry.model_validate_json(line)
    except ValidationError as error:
        raise HeadwayError(f"{path}, line {number}: {first_problem(error)}. Delete it to play it again.") from None
    if entry.trial.format_version > FORMAT_VERSION:
        raise NewerFormat(f"{path}, line {number}: a later release wrote this. Upgrade Headway.")
    return entry


class Pairing:
    """The dialogues of one system with one user.

    Attributes:
        file: Their journal.
        entries: Those that have finished, by `start_key`.
    """

    def __init__(self, file: Path, journal: Journal) -> None:
        self.file = file
        self.entries = {entry.trial.key: entry for entry in read_journal(file, _parse)}
        self._journal = journal

    def entries_at(self, keys: Iterable[str]) -> list[Entry]:
        """Return the dialogues with these keys, in that order."""
        return [self.entries[key] for key in keys]

    def add(self, played: Played) -> None:
        """Keep a dialogue that has its outcome. It is on the disk when this returns."""
        assert played.outcome is not None
        result = Result(
            key=start_key(played.start),
            seed=list(played.start.seed),
            opening=len(played.scenario.messages),
            ended=played.ended,
            outcome=played.outcome.value,
            user_outcome=played.outcome.user,
            facts=dict(played.outcome.facts),
        )
        dialogue = played.dialogue()
        self._journal.add(as_line(dialogue.model_copy(update={"trial": result.model_dump()})))
        self.entries[result.key] = Entry(**dict(dialogue), trial=result)


def _readable(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name)[-60:].strip("-") or "unnamed"


class Store:
    """The part of a trial's `output` folder that holds one split of one environment."""

    def __init__(self, output: Path, environment: Path, split: str) -> None:
        self.folder = output / f"{_readable(environment.absolute().name)}-{split}"

    @contextmanager
    def pairing(self, name: str, settings: dict[str, Any]) -> Iterator[Pairing]:
        """Open the journal of the dialogues that depend on these settings, and lock it against other trials."""
        version = short_hash(settings)
        # A journal is found by its settings alone, since a model may have been moved or given another name.
        file = next(self.folder.glob(f"*.{version}.jsonl"), self.folder / f"{_readable(name)}.{version}.jsonl")
        if not file.exists() and any(self.folder.glob(f"{_readable(name)}.*.jsonl")):
            log.info("%s plays anew: a model, the environment or an option has changed since it last played.", name)
        advice = "Delete it to play its dialogues again."
        with open_journal(file, file.with_suffix(".json"), settings, advice) as journal:
            yield Pairing(file, journal)

    def remembered(self, inputs: object, compute: Callable[[], T]) -> T:
        """Return a figure that takes a model to compute. It is kept under its inputs, and must be a JSON value."""
        file = self.folder / "figures" / f"{short_hash(inputs)}.json"
        if not file.exists():
            write_json(file, {"format_version": FORMAT_VERSION, "value": compute()})
        return read_versioned(file, FORMAT_VERSION)["value"]
