"""ESConv (Liu et al. 2021), in the three spellings in which it circulates."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.core.files import read_json
from headway.datamodules.corpora import strategies
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.download import Remote
from headway.datamodules.reading.jsonl import read_lines
from headway.datamodules.schema import Dialogue, Message, Plan

GOAL = "Help the user feel less distressed."
_SPLIT_FILES = {"train.txt": "train", "valid.txt": "validation", "test.txt": "test"}
_MAIN, _FAILED = "ESConv.json", "FailedESConv.json"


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


def _dialogue(conversation: _Conversation, name: str, origin: str) -> Dialogue:
    messages = []
    for utterance in conversation.dialog:
        supports = utterance.speaker in ("supporter", "listener", "sys")
        message = Message(role="assistant" if supports else "user", content=utterance.text.strip())
        if supports and utterance.strategy:
            message.plan = Plan(acts=[strategies.act_for(utterance.strategy, strategies.ESCONV, origin)])
        messages.append(message)
    survey = conversation.survey
    attributes = survey.model_dump(exclude_none=True)
    if survey.initial_emotion_intensity is not None and survey.final_emotion_intensity is not None:
        attributes["intensity_drop"] = survey.initial_emotion_intensity - survey.final_emotion_intensity
    return Dialogue(id=name, goal=GOAL, messages=messages, attributes=attributes)


def _read_file(file: Path) -> Iterator[Dialogue]:
    is_list = file.suffix.lower() == ".json"
    for number, entry in enumerate(read_json(file), start=1) if is_list else read_lines(file):
        origin = f"{file}, {'dialogue' if is_list else 'line'} {number}"
        try:
            conversation = _Conversation.model_validate(entry) if is_list else _Conversation.model_validate_json(entry)
        except ValidationError as error:
            raise HeadwayError(f"{origin}: {first_problem(error)}") from None
        yield _dialogue(conversation, f"{file.stem.lower()}-{number}", origin)


def read(path: Path) -> Reading:
    groups = {path: UNSPLIT}
    if path.is_dir():
        # ESConv.json holds the same dialogues as the three split files.
        main = _SPLIT_FILES if all((path / name).exists() for name in _SPLIT_FILES) else {_MAIN: UNSPLIT}
        groups = {path / name: group for name, group in {**main, _FAILED: UNSPLIT}.items() if (path / name).exists()}
        if not groups or (main is not _SPLIT_FILES and path / _MAIN not in groups and any(path.glob("*.txt"))):
            raise HeadwayError(f"{path} must hold {_MAIN} or all of {', '.join(_SPLIT_FILES)}, and may add {_FAILED}.")
    reading = Reading({})
    for file, group in groups.items():
        dialogues = list(_read_file(file))
        reading.groups.setdefault(group, []).extend(dialogues)
        reading.counts[f"in {file.name}"] = len(dialogues)
    return reading


_URL = (
    "https://raw.githubusercontent.com/thu-coai/Emotional-Support-Conversation/f262d062ad74cb39b17ea476facc81568ddcba24"
)
SOURCE = Source(
    title="ESConv (Liu et al. 2021), with its authors' strategy labels",
    licence="CC BY-NC 4.0, research use only",
    read=read,
    remotes=(
        Remote(_MAIN, f"{_URL}/{_MAIN}", "aa0556c5b330562ba009c1cd5137486bfa2a7255f33225a6524cd58f7efdd9af"),
        Remote(_FAILED, f"{_URL}/{_FAILED}", "d21bad5409d88ecbca18abfee26a8c188d09c34b03962cb53a4c30d8de95b279"),
    ),
    goal=GOAL,
    outcome="intensity_drop",
    attributes=(),
)
