"""A run's checkpoints on disk. Each appears whole or not at all, and is checked before it is trusted."""

import logging
from pathlib import Path

from headway.core.errors import HeadwayError
from headway.core.files import draft_of, publish, read_json, read_versioned, remove, sha256, write_json

log = logging.getLogger(__name__)
FORMAT_VERSION = 1


def _layout(strategy: str, processes: int) -> str:
    """Two launches can read each other's checkpoints if this is the same."""
    if strategy in ("single", "ddp"):
        return "one process or --multi_gpu"
    return "FSDP" if strategy == "fsdp" else f"DeepSpeed {strategy} on {processes} processes"


class CheckpointStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    def folders(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("step-*"))

    def best_weights(self, step: int) -> Path:
        return self.path / f"best-{step:08d}.safetensors"

    def _folder(self, step: int) -> Path:
        return self.path / f"step-{step:08d}"

    def draft(self, step: int) -> Path:
        """Where Lightning writes the state, which `commit` turns into a checkpoint."""
        return draft_of(self._folder(step)) / "state"

    def commit(self, step: int, best_step: int | None, strategy: str, processes: int, keep: int) -> None:
        draft = self.draft(step).parent
        checksums = {str(file.relative_to(draft)): sha256(file) for file in draft.rglob("*") if file.is_file()}
        if best_step is not None:
            checksums[f"../{self.best_weights(best_step).name}"] = sha256(self.best_weights(best_step))
        manifest = {"format_version": FORMAT_VERSION, "strategy": strategy, "processes": processes, "files": checksums}
        write_json(draft / "manifest.json", manifest)
        publish(draft, self._folder(step))
        for old in self.folders()[:-keep]:
            _discard(old)
        self.prune_best(best_step)

    def prune_best(self, best_step: int | None) -> None:
        """Delete the weights that were the best once and that no checkpoint goes back to."""
        wanted = "".join(file.read_text(errors="replace") for file in self.path.glob("step-*/manifest.json"))
        for file in self.path.glob("best-*"):
            if file.name not in wanted and file != self.best_weights(best_step or -1):
                file.unlink()

    def resume_point(self, strategy: str, processes: int) -> Path | None:
        """The state of the newest intact checkpoint. Damaged newer ones and unfinished drafts are deleted."""
        for draft in self.path.glob(".*.partial"):
            remove(draft)
        damaged = []
        for folder in reversed(self.folders()):
            if not _is_json(folder / "manifest.json"):
                broken = ["manifest.json"]
            else:
                manifest = read_versioned(folder / "manifest.json", FORMAT_VERSION)
                broken = [
                    n
                    for n, digest in manifest["files"].items()
                    if not (folder / n).is_file() or sha256(folder / n) != digest
                ]
            if broken:
                log.warning("The checkpoint %s is damaged (%s), so it is passed over.", folder, ", ".join(broken))
                damaged.append(folder)
                continue
            written, wanted = _layout(manifest["strategy"], manifest["processes"]), _layout(strategy, processes)
            if written != wanted:
                raise HeadwayError(f"{folder} can only be resumed with {written}, and this launch is {wanted}.")
            for newer in damaged:
                _discard(newer)
            log.info("Resuming from %s.", folder)
            return folder / "state"
        if damaged:
            raise HeadwayError(f"Every checkpoint in {self.path} is damaged. Delete that folder to start again.")
        return None


def _is_json(file: Path) -> bool:
    try:
        read_json(file)
    except (HeadwayError, FileNotFoundError):
        return False
    return True


def _discard(folder: Path) -> None:
    remove(folder.rename(draft_of(folder)))  # renamed first, so that a kill leaves no half-deleted checkpoint
