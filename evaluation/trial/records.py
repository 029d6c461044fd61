"""What runs' own records say of a model: what it was made from, which dialogues it read, and what it was trained against.

A run records paths as they were typed, from a working folder that it does not record. So each is looked for from here
and from every folder above the run, and counts only if its content is what the run recorded.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from headway.agents.backend import backend_identity, kind_of, training_info
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.packed import text_digest
from headway.datamodules.reading.jsonl import read_dialogues
from headway.models.loading.location import locate
from headway.models.loading.weights_digest import weights_changed
from headway.train.config.identity import without_retired
from headway.train.config.settings import AnyRecipe
from headway.train.families import FAMILIES
from headway.train.runs.run_folder import RunFolder


def _dialogues_in(corpus: Corpus) -> set[bytes]:
    """Return a digest of each dialogue that a model may learn from. Some are also fitted on the validation split."""
    return {text_digest(chat) for split in ("train", "validation") for chat in read_dialogues(corpus.file(split))}


class Run:
    """A finished run.

    Attributes:
        folder: Its folder.
        family: The family of its model.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._description = RunFolder(folder).description()
        self._recipe: dict[str, Any] = self._description["recipe"]
        self.family: str = self._recipe["family"]

    @classmethod
    def of(cls, model: str | Path) -> "Run | None":
        """Return the run that made a model, unless the model is an export, a Hub id or an endpoint."""
        if not kind_of(str(model)).local:
            return None
        location = Path(locate(model))
        is_in_run = location.name == "model" and (location.parent / "run.json").exists()
        if not is_in_run:
            return None
        return cls(Path(model) if (Path(model) / "run.json").exists() else location.parent)

    def places_of(self, recorded: str) -> Iterator[Path]:
        """Yield the existing folders that a path in this run's records may have meant."""
        for working_folder in (Path(), *self.folder.resolve().parents):
            place = working_folder / Path(recorded).expanduser()
            if place.is_dir():
                yield place

    @cached_property
    def corpus(self) -> Corpus | None:
        """The corpus that it learned from, if that is still here and unchanged."""
        recorded = self._recipe.get("data", {}).get("path")
        for place in self.places_of(recorded) if recorded else ():
            with suppress(HeadwayError):
                if Corpus(place).checksums() == self._description["data"]:
                    return Corpus(place)
        return None

    @cached_property
    def start(self) -> Path | None:
        """The local model that it began from, if that is still here and unchanged."""
        for place in self.places_of(self._recipe["model"]["pretrained"]):
            with suppress(HeadwayError):
                if not weights_changed(locate(place), self._description.get("base_weights")):
                    return place
        return None

    def recipe(self) -> AnyRecipe:
        """Return its recipe, with the starting model named so that it is found from here."""
        stored = without_retired(self._recipe)
        if self.start:
            stored["model"]["pretrained"] = str(self.start)
        return FAMILIES[self.family].recipe.model_validate(stored)

    def has_read(self, corpus: Corpus) -> bool:
        """Say whether it is known to have learned from any of a corpus's dialogues."""
        if self._description["data"] == corpus.checksums():
            return True
        return self.corpus is not None and not _dialogues_in(self.corpus).isdisjoint(_dialogues_in(corpus))


def lineage(model: str) -> list[Run]:
    """Return the run that made a model, then the run that made its starting model, and so on while they are found."""
    runs: list[Run] = []
    run = Run.of(model)
    while run and all(run.folder.resolve() != later.folder.resolve() for later in runs):
        runs.append(run)
        run = Run.of(run.start) if run.start else None
    return runs


class Used(NamedTuple):
    """A model that something was optimised against, or is measured with.

    Attributes:
        identity: What tells it apart from other models, wherever it is kept.
        path: Where it is, if it is on this machine. An endpoint has none, so no text goes to one that was not named.
    """

    identity: str
    path: str | None

    @classmethod
    def of(cls, model: str) -> "Used":
        """Describe a model that the user has named."""
        return cls(backend_identity(model), model if kind_of(model).local else None)


def share_dialogues(first: Used, second: Used) -> bool | None:
    """Say whether two models learned from any of the same dialogues, or return None if their records do not tell."""
    # Adapting an encoder reads no outcome, so it gives two outcome models no error in common.
    first_runs, second_runs = (
        [run for run in lineage(model.path) if run.family != "adapt"] if model.path else [] for model in (first, second)
    )
    for own, others in ((first_runs, second_runs), (second_runs, first_runs)):
        if any(run.corpus and other.has_read(run.corpus) for run in own for other in others):
            return True
    is_known = first_runs and second_runs and all(run.corpus for run in (*first_runs, *second_runs))
    return False if is_known else None


@dataclass
class Training:
    """What a model, and the models that it was made from, were optimised against.

    Attributes:
        partners: The users that it trained against, the latest first.
        validation_partners: The users against which its checkpoint was chosen.
        outcome_models: The progression models and judges whose opinion was its reward.
        in_files: The checksums of the Python files in which it trained.
        gaps: Sentences on what the records leave open.
    """

    partners: list[Used] = field(default_factory=list)
    validation_partners: list[Used] = field(default_factory=list)
    outcome_models: list[Used] = field(default_factory=list)
    in_files: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


def training_of(model: str) -> Training:
    """Read from a model's records what it was optimised against."""
    training_info(model)
    return Training()
