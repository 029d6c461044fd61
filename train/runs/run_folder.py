"""A run's folder: who may write to it, and whether it is new, resumable or finished."""

import uuid
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from headway.core.errors import HeadwayError
from headway.core.files import atomic, read_versioned, remove, write_json
from headway.train.config.identity import result_settings
from headway.train.config.recipe import flatten
from headway.train.config.settings import AnyRecipe
from headway.train.runs.checkpoint_store import CheckpointStore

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
        self._lock = FileLock(self.path / ".lock", blocking=False)

    def claim(self, recipe: AnyRecipe, data: dict[str, str]) -> None:
        """Take the folder for this job until `release`, or say why it cannot be had.

        A different run that has saved nothing yet is replaced. One that has a checkpoint or a result is refused.

        Args:
            recipe: What this job trains.
            data: The checksum of each of the corpus's files.
        """
        self._refuse_other_files()
        self._acquire_lock()
        stored = self.description() if self._description.exists() else None
        if stored:
            differences = _differences(stored, recipe, data)
            if not differences:
                return
            self._refuse_to_replace_saved_work(differences)
        description = {
            "format_version": FORMAT_VERSION,
            "id": uuid.uuid4().hex[:12],
            "recipe": recipe.model_dump(),
            "data": data,
        }
        write_json(self._description, description)

    def release(self) -> None:
        """Let other jobs claim the folder. It does no harm if this job never had it."""
        self._lock.release()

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
        if self.path.is_file() or (visible and not self._description.exists()):
            raise HeadwayError(f"{self.path} holds other files and is not a run. Choose another --output.")

    def _acquire_lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            message = f"Another job is training in {self.path}. Stop it, or choose another --output."
            raise HeadwayError(message) from None

    def _refuse_to_replace_saved_work(self, differences: list[str]) -> None:
        if self.summary():
            state = "a finished"
        elif self.checkpoints.folders():
            state = "an unfinished"
        else:
            return
        listing = "".join(f"\n  {difference}" for difference in differences)
        raise HeadwayError(
            f"{self.path} holds {state} run that differs from this one:{listing}\nChoose another --output."
        )


def _differences(stored: dict[str, Any], recipe: AnyRecipe, checksums: dict[str, str]) -> list[str]:
    """Describe each change since the stored run began that would change its result."""
    stored_family = stored["recipe"]["family"]
    if stored_family != recipe.family:
        return [f"family: was {stored_family}, now {recipe.family}"]
    # Validating fills in the settings that were added to Headway since the run began.
    stored_recipe = type(recipe).model_validate(stored["recipe"])
    before = flatten(result_settings(stored_recipe))
    now = flatten(result_settings(recipe))
    differences = []
    for key in before | now:
        if before.get(key) != now.get(key):
            differences.append(f"{key}: was {before.get(key)}, now {now.get(key)}")
    for file_name, checksum in checksums.items():
        if stored["data"][file_name] != checksum:
            differences.append(f"{file_name} has changed")
    return differences
