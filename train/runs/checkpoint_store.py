"""A run's checkpoints on disk. Each appears whole or not at all, and is checked before it is trusted."""

import logging
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from headway.core.errors import HeadwayError
from headway.core.files import NewerFormat, discard, draft_of, publish, read_versioned, remove, sha256, write_json
from headway.core.wording import counted

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_STATE = "state"


class _Manifest(BaseModel):
    """What launch wrote a checkpoint, and the SHA-256 of each file that it needs, by its path from the checkpoint."""

    format_version: int
    strategy: str
    processes: int
    files: dict[str, str] = Field(min_length=1)


class CheckpointStore:
    """The `checkpoints` folder of a run, which holds entries such as these.

    ```
    step-00000120/state          Lightning's checkpoint: a file, or a folder of shards
    step-00000120/manifest.json  the launch that wrote it, and checksums
    best-00000080.safetensors    trainable weights that validated best, shared by the checkpoints that go back to them
    .step-00000160.partial/      a draft, which is being written or deleted
    ```

    The methods that change the folder are for the main process alone.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def folders(self) -> list[Path]:
        """Return the folders of the committed checkpoints, oldest first."""
        return sorted(self.path.glob("step-*"))

    def best_weights(self, step: int) -> Path:
        """Return the file for the weights that became the best at `step`."""
        return self.path / f"best-{step:08d}.safetensors"

    def draft(self, step: int) -> Path:
        """Return where Lightning should write its state, which `commit` then turns into a checkpoint."""
        return draft_of(self._folder(step)) / _STATE

    def commit(self, step: int, best_step: int | None, strategy: str, processes: int, keep: int) -> None:
        """Turn a written draft into a checkpoint, and delete what is no longer needed.

        Args:
            step: The step whose draft is complete.
            best_step: The step of the best weights so far, if any. The checkpoint needs their file.
            strategy: The name of the launch that wrote the draft.
            processes: The number of processes in that launch.
            keep: How many of the newest checkpoints to keep, counting this one.
        """
        draft = self.draft(step).parent
        checksums = {str(file.relative_to(draft)): sha256(file) for file in draft.rglob("*") if file.is_file()}
        if best_step is not None:
            best = self.best_weights(best_step)
            checksums[f"../{best.name}"] = sha256(best)
        manifest = _Manifest(format_version=FORMAT_VERSION, strategy=strategy, processes=processes, files=checksums)
        write_json(draft / _MANIFEST, manifest.model_dump())
        publish(draft, self._folder(step))
        for old in self.folders()[:-keep]:
            discard(old)
        self.prune_best(best_step)

    def prune_best(self, best_step: int | None) -> None:
        """Delete the weights that were the best once, unless a checkpoint goes back to them."""
        current = None if best_step is None else self.best_weights(best_step)
        # The manifests are searched as text, so that a damaged one cannot stop the run.
        manifests = "".join(file.read_text(errors="replace") for file in self.path.glob(f"step-*/{_MANIFEST}"))
        for file in self.path.glob("best-*"):
            if file != current and file.name not in manifests:
                file.unlink()

    def resume_point(self, strategy: str, processes: int) -> Path | None:
        """Return Lightning's state in the newest intact checkpoint, or None if there are no checkpoints.

        Unfinished drafts are deleted, and so are damaged checkpoints that are newer than the one returned.

        Args:
            strategy: The name of the launch that is to resume.
            processes: The number of processes in that launch.

        Raises:
            HeadwayError: If every checkpoint is damaged, or this launch cannot read the newest intact one.
        """
        for draft in self.path.glob(".*.partial"):
            remove(draft)
        damaged: list[Path] = []
        for folder in reversed(self.folders()):
            bad_files = _damaged_files(folder)
            if bad_files:
                log.warning("The checkpoint %s is damaged (%s), so it is passed over.", folder, ", ".join(bad_files))
                damaged.append(folder)
                continue
            _require_same_layout(folder, strategy, processes)
            for newer in damaged:
                discard(newer)
            log.info("Resuming from %s.", folder)
            return folder / _STATE
        if damaged:
            raise HeadwayError(f"Every checkpoint in {self.path} is damaged. Delete that folder to start again.")
        return None

    def _folder(self, step: int) -> Path:
        return self.path / f"step-{step:08d}"


def _read_manifest(folder: Path) -> _Manifest:
    return _Manifest.model_validate(read_versioned(folder / _MANIFEST, FORMAT_VERSION))


def _damaged_files(folder: Path) -> list[str]:
    """Return the names of a checkpoint's files that are missing or have changed."""
    try:
        manifest = _read_manifest(folder)
    except NewerFormat:  # A checkpoint that is passed over is deleted, and a later release could still use this one.
        raise
    except (HeadwayError, FileNotFoundError, ValidationError):
        return [_MANIFEST]
    damaged = []
    for name, checksum in manifest.files.items():
        file = folder / name
        if not file.is_file() or sha256(file) != checksum:
            damaged.append(name)
    return damaged


def _layout(strategy: str, processes: int) -> str:
    """Describe how a launch lays out its checkpoints. Launches with the same layout can read each other's."""
    if strategy in ("single", "ddp"):
        return "one process or --multi_gpu"
    if strategy == "fsdp":
        return "FSDP"
    return f"DeepSpeed {strategy} on {counted(processes, 'process', 'processes')}"


def _require_same_layout(folder: Path, strategy: str, processes: int) -> None:
    manifest = _read_manifest(folder)
    written = _layout(manifest.strategy, manifest.processes)
    wanted = _layout(strategy, processes)
    if written != wanted:
        raise HeadwayError(f"{folder} can only be resumed with {written}, and this launch is {wanted}.")
