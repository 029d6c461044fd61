"""A run's folder: who may write to it, and whether it is new, resumable or finished."""

import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from headway.core.errors import HeadwayError
from headway.core.files import atomic, read_versioned, remove, write_json
from headway.train.config.recipe import flatten
from headway.train.config.settings import AnyRecipe
from headway.train.runs.checkpoint_store import CheckpointStore

FORMAT_VERSION = 1
# These may change between attempts: they decide how a run is carried out and reported, not what it learns.
_FREE_TO_CHANGE = (
    *("output", "checkpoint.", "wandb.", "hub.", "data.path", "data.batch_tokens", "data.token_tree"),
    *("model.activation_checkpointing", "model.compile", "trainer.accelerator", "trainer.devices", "trainer.num_nodes"),
    *("trainer.enable_", "trainer.log", "trainer.profiler", "trainer.detect_anomaly"),
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = CheckpointStore(self.path / "checkpoints")
        self.model = self.path / "model"
        self._description = self.path / "run.json"
        self._summary = self.path / "summary.json"
        self._lock = FileLock(self.path / ".lock", blocking=False)

    def claim(self, recipe: AnyRecipe, data: dict[str, str]) -> None:
        """Take the folder for this job, or say why it cannot be had. `data` holds the corpus's checksums."""
        visible = [entry for entry in self.path.glob("*") if not entry.name.startswith(".")]
        if self.path.is_file() or (visible and not self._description.exists()):
            raise HeadwayError(f"{self.path} holds other files and is not a run. Choose another --output.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise HeadwayError(
                f"Another job is training in {self.path}. Stop it, or choose another --output."
            ) from None
        wanted = {
            "format_version": FORMAT_VERSION,
            "id": uuid.uuid4().hex[:12],
            "recipe": recipe.model_dump(),
            "data": data,
        }
        stored = self.description() if self._description.exists() else None
        differences = _differences(stored, wanted, type(recipe)) if stored else []
        if differences and (self.summary() or self.checkpoints.folders()):
            state = "a finished" if self.summary() else "an unfinished"
            listing = "".join(f"\n  {difference}" for difference in differences)
            raise HeadwayError(
                f"{self.path} holds {state} run that differs from this one:{listing}\nChoose another --output."
            )
        if differences or not stored:
            write_json(self._description, wanted)

    def release(self) -> None:
        self._lock.release()

    def description(self) -> dict[str, Any]:
        return read_versioned(self._description, FORMAT_VERSION)

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return read_versioned(self._summary, FORMAT_VERSION) if self._summary.exists() else None

    def new_model(self) -> Any:
        remove(self.model)  # an attempt may have died between its model and its summary
        return atomic(self.model)

    def finish(self, summary: dict[str, Any]) -> None:
        write_json(self._summary, {"format_version": FORMAT_VERSION, **summary})
        remove(self.checkpoints.path)


def _differences(stored: dict[str, Any], wanted: dict[str, Any], schema: type[AnyRecipe]) -> list[str]:
    if stored["recipe"]["family"] != wanted["recipe"]["family"]:
        return [f"family: was {stored['recipe']['family']}, now {wanted['recipe']['family']}"]
    # Validating fills in settings that were added since the run began.
    before, now = flatten(schema.model_validate(stored["recipe"]).model_dump()), flatten(wanted["recipe"])
    keys = [key for key in before | now if before.get(key) != now.get(key) and not key.startswith(_FREE_TO_CHANGE)]
    files = [name for name, checksum in wanted["data"].items() if stored["data"][name] != checksum]
    return [f"{key}: was {before.get(key)}, now {now.get(key)}" for key in keys] + [
        f"{name} has changed" for name in files
    ]
