"""A run's folder: who may write to it, and whether it is new, resumable or finished."""

import logging
import uuid
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import atomic, exclusive, read_versioned, remove, write_json
from headway.core.wording import changes, indented
from headway.models.loading.location import kind_name, locate_start
from headway.models.loading.weights_digest import weights_digest
from headway.train.config.identity import result_settings, without_retired
from headway.train.config.recipe import flatten
from headway.train.config.settings import AnyRecipe
from headway.train.runs.checkpoint_store import CheckpointStore

log = logging.getLogger(__name__)
FORMAT_VERSION = 1


class RunFolder:
    """The folder of one training run.

    It holds `run.json` from the start, `checkpoints/` while the run is unfinished, and `model/` at the end.
    `summary.json` is written last, and marks the run as finished.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = CheckpointStore(self.path / "checkpoints")
        self.model = self.path / "model"
        self._description = self.path / "run.json"
        self._summary = self.path / "summary.json"
        self._lock = ExitStack()

    def claim(self, recipe: AnyRecipe, data: dict[str, str]) -> None:
        """Take the folder for this job until `release`, or say why it cannot be had.

        A different run that has saved nothing yet is replaced. One that has a checkpoint or a result is refused.

        Args:
            recipe: What this job trains.
            data: The checksum of each of its inputs, such as the corpus's files.
        """
        self._refuse_other_files()
        self._acquire_lock()
        stored = self.description() if self.has_begun() else None
        if stored:
            to_repair = stored.pop("to_repair", None)
            if to_repair in data and stored["data"][to_repair] != data[to_repair]:
                log.warning("The run goes on with %s as it is now. Its earlier steps stay as they are.", to_repair)
                stored["data"][to_repair] = data[to_repair]
            differences = _differences(stored, recipe, data)
            if not differences:
                if to_repair:
                    write_json(self._description, stored)
                return
            self._refuse_to_replace_saved_work(differences)
        description = {
            "format_version": FORMAT_VERSION,
            "id": uuid.uuid4().hex[:12],
            "recipe": recipe.model_dump(),
            "data": data,
        }
        write_json(self._description, description)

    def allow_repair(self, name: str) -> None:
        """Let the next attempt go on although this input has changed, since a fault in it may have stopped this one."""
        description = self.description()
        if name in description["data"]:
            write_json(self._description, description | {"to_repair": name})

    def record_base(self, recipe: AnyRecipe, digest: str | None) -> None:
        """Record the digest of the weights that training has loaded, unless a checkpoint was trained on others.

        `claim` compares them too, but it cannot see a model on the Hub that has yet to be downloaded.
        """
        if digest is None:
            return
        if self.base_weights() not in (None, digest):
            self._refuse_to_replace_saved_work([_changed_base(recipe)])
        write_json(self._description, self.description() | {"base_weights": digest})

    def base_weights(self) -> str | None:
        """Return the digest of the weights that the run started from, if it has begun and has recorded one."""
        return self.description().get("base_weights") if self.has_begun() else None

    def release(self) -> None:
        """Let other jobs claim the folder. It does no harm if this job never had it."""
        self._lock.close()

    def has_begun(self) -> bool:
        """Say whether the folder holds a run, finished or not. An export or a Hub id names none."""
        return self._description.exists()

    def description(self) -> dict[str, Any]:
        """Return the run's id, its recipe and its corpus's checksums, as they were when it began."""
        return read_versioned(self._description, FORMAT_VERSION)

    def summary(self) -> dict[str, Any] | None:
        """Return the run's results, or None if it has not finished."""
        if not self._summary.exists():
            return None
        return read_versioned(self._summary, FORMAT_VERSION)

    def new_model(self) -> AbstractContextManager[Path]:
        """Give a place to write the model, which becomes `model/` only if the `with` block succeeds."""
        remove(self.model)  # An earlier attempt may have died between writing its model and its summary.
        return atomic(self.model)

    def finish(self, summary: dict[str, Any]) -> None:
        """Mark the run as finished by writing its summary, and delete the checkpoints that it no longer needs."""
        write_json(self._summary, {"format_version": FORMAT_VERSION, **summary})
        remove(self.checkpoints.path)

    def _refuse_other_files(self) -> None:
        visible = [entry for entry in self.path.glob("*") if not entry.name.startswith(".")]
        if self.path.is_file() or (visible and not self.has_begun()):
            raise HeadwayError(f"{self.path} holds other files and is not a run. Choose another --output.")

    def _acquire_lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        refusal = f"Another job is training in {self.path}. Stop it, or choose another --output."
        self._lock.enter_context(exclusive(self.path / ".lock", refusal))

    def _refuse_to_replace_saved_work(self, differences: list[str]) -> None:
        if self.summary():
            state = "a finished"
        elif self.checkpoints.folders():
            state = "an unfinished"
        else:
            return
        listing = indented(differences)
        raise HeadwayError(
            f"{self.path} holds {state} run that differs from this one:{listing}\nChoose another --output."
        )


def _changed_base(recipe: AnyRecipe) -> str:
    return f"{recipe.model.pretrained} holds other weights than those that the run started from"


def _differences(stored: dict[str, Any], recipe: AnyRecipe, checksums: dict[str, str]) -> list[str]:
    """Describe each change since the stored run began that would change its result."""
    stored_family = stored["recipe"]["family"]
    if stored_family != recipe.family:
        stored_name = kind_name(stored | {"family": stored_family})
        return [f"family: was {stored_name}, now {recipe.kind_name}"]
    # Validating fills in the settings that were added to Headway since the run began.
    stored_recipe = type(recipe).model_validate(without_retired(stored["recipe"]))
    before = flatten(result_settings(stored_recipe))
    now = flatten(result_settings(recipe))
    differences = []
    recorded_base = stored.get("base_weights")
    start = locate_start(recipe.model.pretrained) if recorded_base else None
    current_base = weights_digest(start) if start else None
    if current_base and current_base == recorded_base:
        before["model.pretrained"] = now["model.pretrained"]  # The same weights may have moved.
    elif current_base:
        differences.append(_changed_base(recipe))
    differences += changes(before, dict.fromkeys(before) | now)  # A setting that is gone now counts as None.
    for name in checksums | stored["data"]:
        if stored["data"].get(name) != checksums.get(name):
            differences.append(f"{name} has changed")
    return differences
