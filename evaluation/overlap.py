"""Telling whether a run has learned from the dialogues that it is measured on."""

import logging
from pathlib import Path

from headway.core.files import sha256
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import fingerprint
from headway.train.runs.run_folder import RunFolder

log = logging.getLogger(__name__)


def _texts(file: Path) -> set[str]:
    return set(map(fingerprint, read_dialogues(file)))


def _training_checksum(run: RunFolder) -> str | None:
    """Only a run that learned from a corpus has one."""
    return run.description()["data"].get("train.jsonl") if run.has_begun() else None


def _training_texts(run: RunFolder) -> set[str] | None:
    """Return the fingerprints of a run's training dialogues, or None if their file has changed or gone."""
    file = Path(run.description()["recipe"]["data"].get("path", ""), "train.jsonl").expanduser()
    return _texts(file) if file.is_file() and sha256(file) == _training_checksum(run) else None


def trained_on(model: str | Path, corpus: Corpus) -> bool | None:
    """Say whether a run was trained on the text of this corpus's training split. Its outcomes may have been others.

    Of any other kind of model it is not known.
    """
    run = RunFolder(model)
    checksum = _training_checksum(run)
    if checksum is None:
        return None
    return checksum == sha256(corpus.file("train")) or _training_texts(run) == _texts(corpus.file("train"))


def overlap_warning(model: str | Path, corpus: Corpus, split: str) -> str | None:
    """Return a sentence about a run that has, or may have, learned from dialogues of this split."""
    if trained_on(model, corpus) is not False:
        return None
    learned = _training_texts(RunFolder(model))
    if learned is None:
        return f"{model} was trained on another split. Dialogues that it saw there flatter these scores."
    seen = len(learned & _texts(corpus.file(split)))
    if not seen:
        return None
    return f"{model} was trained on another split, which has {seen} of these dialogues. They flatter its scores."


def warn_of_overlap(model: str | Path, corpus: Corpus, split: str) -> None:
    """Log the `overlap_warning`, if there is one."""
    if warning := overlap_warning(model, corpus, split):
        log.warning("%s", warning)
