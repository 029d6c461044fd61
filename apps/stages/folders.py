"""The folders of a pipeline's stages: which is in use, whether the user has edited it, and dropping the old ones."""

import re
from collections.abc import Collection
from pathlib import Path

from headway.apps.pipeline_file import TRAINED_STAGES
from headway.core.errors import HeadwayError
from headway.core.files import discard, read_json, remove, sha256, write_json

STAGES = ("data", *TRAINED_STAGES, "evaluation", "halves", "trial")
_STAGE_FOLDER = re.compile(rf"\.?({'|'.join(STAGES)})-[0-9a-f]{{12}}(\.partial)?")  # It matches their drafts too.
_CHECKSUMS = ".checksums.json"
_COPYING_SECONDS = 2  # Files that were copied together may differ in age by this much.


class StageFolders:
    """Each stage is kept in `stages/NAME-HASH` under `root`, and a link called NAME points to the one in use."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, stage: str, inputs_hash: str) -> Path:
        """Return the folder of a stage that has these inputs."""
        return self.root / "stages" / f"{stage}-{inputs_hash}"

    def refuse_other_files(self, stages: Collection[str]) -> None:
        """Refuse a root in which something of the user's has the name of a link that these stages need."""
        for stage in stages:
            link = self.root / stage
            if link.exists() and not link.is_symlink():
                raise HeadwayError(f"{link} exists, and no pipeline made it. Choose another `output`.")

    def use(self, stage: str, folder: Path) -> None:
        """Point a stage's link to this folder."""
        link = self.root / stage
        link.unlink(missing_ok=True)
        link.symlink_to(folder.relative_to(self.root))

    def refuse_to_leave_edits(self, next_data: Path) -> None:
        """Refuse to move on to another corpus if the user has edited the one in use, perhaps to redact it."""
        link = self.root / "data"
        if link.resolve() == next_data.resolve():
            return
        edited = _edited_files(link)
        if edited:
            raise HeadwayError(
                f"{edited[0]} was edited after it was prepared. The source or the options of `prepare` have changed "
                "since, and the new corpus would lack those edits. Make them in the source, and then delete the link "
                f"{link} to go on."
            )

    def old(self, needed: Collection[Path]) -> list[Path]:
        """Return the stages' folders that hold none of the `needed` paths."""
        kept = [path.resolve() for path in needed]
        made = [path for path in sorted(self.root.glob("stages/*")) if _STAGE_FOLDER.fullmatch(path.name)]
        return [folder for folder in made if not any(path.is_relative_to(folder.resolve()) for path in kept)]

    def drop(self, folders: Collection[Path]) -> None:
        """Delete these stages' folders, and any link to one of them."""
        for folder in folders:
            if folder.name.startswith("."):
                remove(folder)
            else:
                discard(folder)
        for stage in STAGES:
            link = self.root / stage
            if not link.exists():
                link.unlink(missing_ok=True)


def record_checksums(corpus: Path) -> None:
    """Record what a newly prepared corpus holds, so that edits to it can be noticed."""
    write_json(corpus / _CHECKSUMS, {file.name: sha256(file) for file in corpus.glob("*.json*")})


def _edited_files(corpus: Path) -> list[Path]:
    """Return the files of a prepared corpus that have changed since it was prepared."""
    if (corpus / _CHECKSUMS).exists():
        recorded = {corpus / name: checksum for name, checksum in read_json(corpus / _CHECKSUMS).items()}
        return sorted(file for file, checksum in recorded.items() if file.exists() and sha256(file) != checksum)
    # Release 0.1.0 recorded no checksums, but it wrote the manifest last.
    manifest = corpus / "manifest.json"
    if not manifest.exists():
        return []
    prepared_at = manifest.stat().st_mtime + _COPYING_SECONDS
    return sorted(file for file in corpus.glob("*.jsonl") if file.stat().st_mtime > prepared_at)
