"""ESConv (Liu et al. 2021): emotional support dialogues.

The corpus circulates in three versions, which name their speakers and fields differently. All three are read.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.corpora import strategies
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.download import remotes_under
from headway.datamodules.reading.json_entries import read_lines, read_list
from headway.datamodules.schema import Dialogue, Message, Plan

GOAL = "Help the user feel less distressed."
_SPLIT_FILES = {"train.txt": "train", "valid.txt": "validation", "test.txt": "test"}
_MAIN = "ESConv.json"
_FAILED = "FailedESConv.json"
_SUPPORTER_NAMES = ("supporter", "listener", "sys")


class _Utterance(BaseModel):
    speaker: Literal["seeker", "speaker", "usr", "supporter", "listener", "sys"]
    text: str = Field(validation_alias=AliasChoices("text", "content"))
    strategy: str | None = Field(None, validation_alias=AliasChoices("strategy", AliasPath("annotation", "strategy")))


class _Survey(BaseModel):
    initial_emotion_intensity: float | None = None
    final_emotion_intensity: float | None = None
    empathy: float | None = None
    relevance: float | None = None


class _Conversation(BaseModel):
    dialog: list[_Utterance] = Field(min_length=1)
    survey: _Survey = Field(_Survey(), validation_alias=AliasPath("survey_score", "seeker"))


def _message(utterance: _Utterance, origin: str) -> Message:
    text = utterance.text.strip()
    if utterance.speaker not in _SUPPORTER_NAMES:
        return Message(role="user", content=text)
    message = Message(role="assistant", content=text)
    if utterance.strategy:
        act = strategies.act_for(utterance.strategy, strategies.ESCONV, origin)
        message.plan = Plan(acts=[act])
    return message


def _dialogue(conversation: _Conversation, name: str, origin: str) -> Dialogue:
    messages = [_message(utterance, origin) for utterance in conversation.dialog]
    survey = conversation.survey
    attributes = survey.model_dump(exclude_none=True)
    if survey.initial_emotion_intensity is not None and survey.final_emotion_intensity is not None:
        attributes["intensity_drop"] = survey.initial_emotion_intensity - survey.final_emotion_intensity
    return Dialogue(id=name, goal=GOAL, messages=messages, attributes=attributes)


def _read_file(file: Path) -> Iterator[Dialogue]:
    """A .json file holds one list of conversations. Any other file holds one conversation a line."""
    entries: Iterable[tuple[int, Any]]
    validate: Callable[[Any], _Conversation]
    if file.suffix.lower() == ".json":
        unit = "dialogue"
        entries = enumerate(read_list(file), start=1)
        validate = _Conversation.model_validate
    else:
        unit = "line"
        entries = read_lines(file)
        validate = _Conversation.model_validate_json
    for number, entry in entries:
        origin = f"{file}, {unit} {number}"
        try:
            dialogue = _dialogue(validate(entry), f"{file.stem.lower()}-{number}", origin)
        except ValidationError as error:
            raise HeadwayError(f"{origin}: {first_problem(error)}") from None
        yield dialogue


def _files_in(folder: Path) -> dict[Path, str]:
    """Return the files to read, each with the name of its split."""
    files = {}
    # ESConv.json holds the same dialogues as the three split files, so only one of the two is read.
    if all((folder / name).exists() for name in _SPLIT_FILES):
        files = {folder / name: split for name, split in _SPLIT_FILES.items()}
    elif (folder / _MAIN).exists():
        files = {folder / _MAIN: UNSPLIT}
    # The failed conversations may stand alone, but not beside text files that look like some of the splits.
    elif not (folder / _FAILED).exists() or any(folder.glob("*.txt")):
        raise HeadwayError(f"{folder} must hold {_MAIN} or all of {', '.join(_SPLIT_FILES)}, and may add {_FAILED}.")
    if (folder / _FAILED).exists():
        files[folder / _FAILED] = UNSPLIT
    return files


def read(path: Path) -> Reading:
    """Read one of the corpus's files, or a folder of them. The publisher's splits are kept if the folder has them."""
    files = _files_in(path) if path.is_dir() else {path: UNSPLIT}
    reading = Reading({})
    for file, group in files.items():
        dialogues = list(_read_file(file))
        reading.groups.setdefault(group, []).extend(dialogues)
        reading.counts[f"in {file.name}"] = len(dialogues)
    return reading


_URL = (
    "https://raw.githubusercontent.com/thu-coai/Emotional-Support-Conversation/f262d062ad74cb39b17ea476facc81568ddcba24"
)
_CHECKSUMS = {
    _MAIN: "aa0556c5b330562ba009c1cd5137486bfa2a7255f33225a6524cd58f7efdd9af",
    _FAILED: "d21bad5409d88ecbca18abfee26a8c188d09c34b03962cb53a4c30d8de95b279",
}
SOURCE = Source(
    title="ESConv (Liu et al. 2021), with its authors' strategy labels",
    licence="CC BY-NC 4.0, research use only",
    read=read,
    remotes=remotes_under(_URL, _CHECKSUMS),
    goal=GOAL,
    outcome="intensity_drop",
    attributes=(),
)
