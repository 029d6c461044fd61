"""Persuasion For Good (Wang et al. 2019), filtered as in section 4.2 of the progression paper."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.corpora import strategies
from headway.datamodules.corpora.source import PAPER_SENTIMENT_MODEL, UNSPLIT, Reading, Source
from headway.datamodules.reading.download import Remote
from headway.datamodules.schema import Act, Attribute, Dialogue, Message, Plan

GOAL = "Persuade the user, honestly, to donate to Save the Children."
MAX_DONATION = 2.0
_DIALOGUES, _INFO, _LABELS = "FullData/full_dialog.csv", "FullData/full_info.csv", "AnnotatedData/300_dialog.xlsx"
_INTENTS = "AnnotatedData/300_info.xlsx"
_SURVEY = (
    "extrovert agreeable conscientious neurotic open care fairness loyalty authority purity freedom conform tradition "
    "benevolence universalism self_direction stimulation hedonism achievement power security rational intuitive "
    "age income"
)

_NON_ZERO = r"(?:[1-9]\d*(?:\.\d+)?|0*\.0*[1-9]\d*)"
_WORD = r"(?:a|one|two|five|ten|fifteen|twenty|twenty[- ]five|thirty|forty|fifty|seventy[- ]five)"
_AMOUNT = re.compile(
    rf"\$\s?{_NON_ZERO}|(?<![\d.]){_NON_ZERO}\s?(?:\$|¢|c\b|cents?\b|dollars?\b|bucks?\b)"
    rf"|(?<![\d.])[0-2]?\.(?!00)\d\d\b|\b{_WORD} (?:cents?|dollars?|bucks?)\b",
    re.IGNORECASE,
)
_NO_PROMISE = re.compile(r"\?$|n['’]t\b|\b(?:not|cannot|cant|wont|dont|never|per|month(?:ly)?|year)\b", re.IGNORECASE)


def pledges(text: str) -> bool:
    """Whether a sentence names a non-zero amount, and is no question, refusal or account of regular giving."""
    sentences = re.split(r"(?<=[.!?])\s+", text.strip())
    return any(_AMOUNT.search(sentence) and not _NO_PROMISE.search(sentence) for sentence in sentences)


class _Row(BaseModel):
    model_config = ConfigDict(extra="allow")
    dialogue: str = Field(alias="B2")
    side: int = Field(alias="B4", ge=0, le=1)  # 0 persuades, 1 is persuaded


class _Participant(_Row):
    person: str | None = Field(None, alias="B3")
    intended: FiniteFloat = Field(0, alias="B5")  # blank where the annotators saw no amount
    donation: FiniteFloat = Field(alias="B6")


class _Sentence(_Row):
    turn: int = Field(alias="Turn")
    text: str = Field("", alias="Unit")
    er_label_1: str = ""
    er_label_2: str = ""


RowT = TypeVar("RowT", bound=_Row)


def _rows(file: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row that is not empty as its place and its filled cells. "NA" stays text."""
    try:
        if file.suffix == ".xlsx":
            table = pd.read_excel(file, dtype=str, keep_default_na=False)
        else:
            table = pd.read_csv(file, dtype=str, keep_default_na=False, skip_blank_lines=False)
    except (ValueError, BadZipFile) as error:
        raise HeadwayError(f"{file}: cannot read the table: {error}") from None
    for number, row in enumerate(table.fillna("").to_dict("records"), start=2):
        if cells := {column: value for column, value in row.items() if value.strip()}:
            yield f"{file}, row {number}", cells


def _parsed(file: Path, kind: type[RowT]) -> Iterator[tuple[str, RowT]]:
    for origin, cells in _rows(file):
        try:
            yield origin, kind.model_validate(cells)
        except ValidationError as error:
            raise HeadwayError(f"{origin}: column {first_problem(error)}") from None


def _acts(file: Path) -> dict[tuple[str, int], list[Act]]:
    """The persuader's acts by dialogue and turn. The labels are per sentence."""
    acts = defaultdict(list)
    for origin, row in _parsed(file, _Sentence):
        for label in (row.er_label_1, row.er_label_2):
            if label and row.side == 0:
                acts[row.dialogue, row.turn].append(strategies.act_for(label, strategies.P4G, origin))
    return acts


def _attributes(people: Sequence[_Participant]) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {}
    for row in people:
        side, cells = ("persuader", "persuadee")[row.side], row.model_extra or {}
        attributes["donation" if row.side else "persuader_donation"] = row.donation
        for name in _SURVEY.split():
            if cells.get(f"{name}.x", "NA") != "NA":
                attributes[f"{side}_{name}"] = cells[f"{name}.x"]
    return attributes


def _gave_within_range(dialogues: Sequence[Dialogue], attribute: str) -> list[Dialogue]:
    return [
        d for d in dialogues if isinstance(gift := d.attributes.get(attribute), float) and 0 <= gift <= MAX_DONATION
    ]


def _broke_a_pledge(dialogue: Dialogue) -> bool:
    said = (message.content for message in dialogue.messages if message.role == "user")
    return dialogue.attributes["donation"] == 0 and any(map(pledges, said))


def read(path: Path) -> Reading:
    if (path / "data" / _DIALOGUES).exists():  # a clone of the publisher's repository
        path = path / "data"
    if not ((path / _DIALOGUES).exists() and (path / _INFO).exists()):
        raise HeadwayError(f"{path} must be a folder that holds {_DIALOGUES} and {_INFO}, and for plans {_LABELS}.")
    acts = _acts(path / _LABELS) if (path / _LABELS).exists() else {}
    messages = defaultdict(list)
    for _, row in _parsed(path / _DIALOGUES, _Sentence):
        planned = acts.get((row.dialogue, row.turn)) if row.side == 0 else None
        plan = Plan.of(planned) if planned else None
        messages[row.dialogue].append(
            Message(role="user" if row.side else "assistant", content=row.text.strip(), plan=plan)
        )
    people = defaultdict(list)
    for _, person in _parsed(path / _INFO, _Participant):
        people[person.dialogue].append(person)
    annotated = _parsed(path / _INTENTS, _Participant) if (path / _INTENTS).exists() else ()
    intents = {person.dialogue: person.intended > 0 for _, person in annotated if person.side}
    everything = [
        Dialogue(
            id=name,
            goal=GOAL,
            messages=said,
            attributes=_attributes(people[name]),
            intent=intents.get(name),
            participants=[row.person for row in people[name] if row.person],
        )
        for name, said in messages.items()
    ]
    persuadee_in_range = _gave_within_range(everything, "donation")
    both_in_range = _gave_within_range(persuadee_in_range, "persuader_donation")
    counts = {
        "in the source": len(everything),
        "persuadee's donation within $0-2": len(persuadee_in_range),
        "both donations within $0-2": len(both_in_range),
    }
    return Reading({UNSPLIT: both_in_range}, counts)


_URL = "https://raw.githubusercontent.com/ohyj1002/persuasionforgood/3fbc0df7bd2a081413cad6e6092e7c712efc26c4/data"
_CHECKSUMS = {
    _DIALOGUES: "3ecaa3e9f0577170b91c3306d2439c910150cf010b76e7637ef3bab724075a9f",
    _INFO: "93be6f62d41f4925e8be21534c23cd75444e1a5d5384abe13b15eda2b37838b4",
    _INTENTS: "5d07b790f7794cba6c1cb96f680ccb38053fac133077b613fa121c2588172f2f",
    _LABELS: "48e292ceb4b5574694e82581eb2a25883ce9ef75817193820dfe3c5621c62767",
}
SOURCE = Source(
    title="Persuasion For Good (Wang et al. 2019), with its authors' strategy labels",
    licence="Apache-2.0",
    read=read,
    remotes=tuple(Remote(name, f"{_URL}/{name}", checksum) for name, checksum in _CHECKSUMS.items()),
    goal=GOAL,
    outcome="donation",
    sentiment_model=PAPER_SENTIMENT_MODEL,
    pledges=pledges,
    broke_a_pledge=_broke_a_pledge,
    test_share=174 / 751,
    paper_counts={"after both filters": 751, "train and validation": 577, "test": 174},
)
