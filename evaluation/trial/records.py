"""What runs record of a model: what it was made from, which dialogues it read, and what it was trained against.

A run records paths as they were typed, from a working folder that it does not record. So each is looked for from here
and from every folder above the run, and counts only if its content is what the run recorded.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from headway.agents.backend import backend_identity, kind_of, training_info
from headway.core.errors import HeadwayError
from headway.core.files import short_hash
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.repeats import may_recur, text_digest
from headway.datamodules.reading.jsonl import read_dialogues
from headway.models.loading.location import FROM_SCRATCH, locate
from headway.models.loading.weights_digest import weights_changed
from headway.train.config.identity import without_retired
from headway.train.config.settings import AnyRecipe
from headway.train.families import FAMILIES
from headway.train.reinforce.settings import ENVIRONMENT_FILE, input_name
from headway.train.runs.run_folder import RunFolder


def _dialogues_in(corpus: Corpus) -> set[tuple[bytes, str]]:
    """Return a key for each dialogue that a model may learn from. Some are also fitted on the validation split."""
    chats = (chat for split in ("train", "validation") for chat in read_dialogues(corpus.file(split)))
    # Two people's short chats may have the same text, and only their ids tell them apart.
    return {(text_digest(chat), chat.id if may_recur(chat) else "") for chat in chats}


def _is_unfinished(folder: Path) -> bool:
    run = RunFolder(folder)
    return run.has_begun() and not run.summary()


class Run:
    """A finished run.

    Attributes:
        folder: Its folder.
        family: The family of its model.
        settings: Its recipe, as it was stored.
        inputs: The checksum of each of its inputs, by name.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._description = RunFolder(folder).description()
        self.settings: dict[str, Any] = self._description["recipe"]
        self.inputs: dict[str, str] = self._description["data"]
        self.family: str = self.settings["family"]

    @classmethod
    def of(cls, model: str | Path) -> "Run | None":
        """Return the run that made a model, unless the model is an export, a Hub id or an endpoint."""
        if not kind_of(str(model)).local:
            return None
        location = Path(locate(model))
        is_in_run = location.name == "model" and RunFolder(location.parent).has_begun()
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
        recorded = self.settings.get("data", {}).get("path")
        for place in self.places_of(recorded) if recorded else ():
            with suppress(HeadwayError):
                if Corpus(place).checksums() == self.inputs:
                    return Corpus(place)
        return None

    @cached_property
    def start(self) -> Path | None:
        """The local model that it began from, if that is still here and unchanged."""
        for place in self.places_of(self.settings["model"]["pretrained"]):
            with suppress(HeadwayError):
                if not weights_changed(locate(place), self._description.get("base_weights")):
                    return place
        return None

    @property
    def has_lost_its_start(self) -> bool:
        """Whether it began from a local model that cannot be found as it was. Its notes name one from the Hub."""
        pretrained = self.settings["model"]["pretrained"]
        is_local = pretrained != training_info(str(self.folder)).get("base_model")
        return is_local and not pretrained.startswith(FROM_SCRATCH) and self.start is None

    def checksum_of(self, part: str) -> str | None:
        """Return what online training recorded of a part of its environment, such as the "user", if it had one."""
        checksum = self.inputs.get(input_name(part))
        return None if checksum == short_hash(None) else checksum

    def models_at(self, recorded: str) -> list[str]:
        """Return the models that a name in its records may have meant, without asking the Hub about a lost path."""
        if not kind_of(recorded).local:
            return [recorded]
        places = {place.resolve(): str(place) for place in reversed(list(self.places_of(recorded)))}
        return [place for place in places.values() if not _is_unfinished(Path(place))]

    def used(self, part: str, recorded: str | None) -> "Used | None":
        """Return the model that was this part of its environment, if there was one, with its place if it is found."""
        checksum = self.checksum_of(part)
        if checksum is None:
            return None
        found = (Used.of(model) for model in (self.models_at(recorded) if recorded else []))
        return next((model for model in found if model.identity == checksum), Used(checksum, None))

    def recipe(self) -> AnyRecipe:
        """Return its recipe, with the starting model named so that it is found from here."""
        stored = without_retired(self.settings)
        if self.start:
            stored["model"]["pretrained"] = str(self.start)
        return FAMILIES[self.family].recipe.model_validate(stored)

    def has_read(self, corpus: Corpus) -> bool:
        """Say whether it is known to have learned from any of a corpus's dialogues."""
        if self.inputs == corpus.checksums():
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
        identity: What tells it apart from other models, wherever it is kept, in the form that runs record.
        path: Where it is, if it is on this machine. An endpoint has none, so no text goes to one that was not named.
    """

    identity: str
    path: str | None

    @classmethod
    def of(cls, model: str) -> "Used":
        """Describe a model that the user has named."""
        return cls(short_hash(backend_identity(model)), model if kind_of(model).local else None)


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
    training = Training()
    runs = lineage(model)
    for run in runs:
        if run.family == "reinforce":
            _add_online_training(training, run)

    # The runs end at a pretrained model, at an export, or at a model that is gone.
    origin = runs[-1].start if runs else model
    notes = training_info(str(origin)) if origin else {}
    if not runs and not notes:
        training.gaps.append("Headway has no record of how it was trained.")
    if notes.get("family") == "reinforce":
        training.gaps.append("It was trained online, and only its run, not an export, records against what.")
    if runs and runs[-1].has_lost_its_start:
        training.gaps.append("A model that it was made from is gone or has changed, so its records are incomplete.")
    if "preference" in (notes.get("family"), *(run.family for run in runs)):
        training.gaps.append("It was tuned on preferences, and its records do not say which model chose them.")
    return training


def _add_online_training(training: Training, run: Run) -> None:
    env = run.settings["env"]
    if ENVIRONMENT_FILE in run.inputs:
        training.in_files.append(run.inputs[ENVIRONMENT_FILE])
    user = run.used("user", env["user"] or run.settings["model"]["pretrained"])
    training.partners += filter(None, [user])
    training.validation_partners += filter(None, [run.used("validation user", env["validation_user"])])
    training.outcome_models += filter(None, [run.used(name, env[name]) for name in ("progression", "judge")])

    # The further partners have one checksum between them.
    candidates = product(*(run.models_at(partner) for partner in env["partners"]))
    for partners in candidates:
        if short_hash([backend_identity(partner) for partner in partners]) == run.checksum_of("partners"):
            training.partners += map(Used.of, partners)
            return
    training.gaps.append("A partner that it trained against is gone or has changed, so its records are incomplete.")
