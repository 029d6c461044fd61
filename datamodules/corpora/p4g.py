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
from headway.datamodules.reading.download import remotes_under
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Act, Attribute, Dialogue, Message, Plan, said_by
from headway.datamodules.text.sentences import split_sentences

GOAL = "Persuade the user, honestly, to donate to Save the Children."
MAX_DONATION = 2.0  # Donations are in dollars.

_DIALOGUES = "FullData/full_dialog.csv"
_INFO = "FullData/full_info.csv"
_LABELS = "AnnotatedData/300_dialog.xlsx"
_INTENTS = "AnnotatedData/300_info.xlsx"

# These are the values of the column B4, which says whose row it is.
_PERSUADER = 0
_PERSUADEE = 1

# Each participant answered a survey on these. The column of each is its name followed by ".x".
_SURVEY = (
    "extrovert agreeable conscientious neurotic open care fairness loyalty authority purity freedom conform tradition "
    "benevolence universalism self_direction stimulation hedonism achievement power security rational intuitive "
    "age income"
).split()

_NON_ZERO = r"(?:[1-9]\d*(?:\.\d+)?|0*\.0*[1-9]\d*)"
_WORD = r"(?:a|one|two|five|ten|fifteen|twenty|twenty[- ]five|thirty|forty|fifty|seventy[- ]five)"
_AMOUNT = re.compile(
    rf"\$\s?{_NON_ZERO}"  # This matches "$1".
    rf"|(?<![\d.]){_NON_ZERO}\s?(?:\$|¢|c\b|cents?\b|dollars?\b|bucks?\b)"  # This matches "25 cents".
    r"|(?<![\d.])[0-2]?\.(?!00)\d\d\b"  # This matches ".50".
    rf"|\b{_WORD} (?:cents?|dollars?|bucks?)\b",  # This matches "a dollar".
    re.IGNORECASE,
)
_NO_PROMISE = re.compile(r"\?$|n['’]t\b|\b(?:not|cannot|cant|wont|dont|never|per|month(?:ly)?|year)\b", re.IGNORECASE)


def pledges(text: str) -> bool:
    """Return whether a message promises a donation.

    It does if one of its sentences names a non-zero amount, and is not a question, a refusal or an account of
    regular giving.
    """
    return any(_AMOUNT.search(sentence) and not _NO_PROMISE.search(sentence) for sentence in split_sentences(text))


class _Row(BaseModel):
    """The columns that all of the corpus's tables have."""

    model_config = ConfigDict(extra="allow")
    dialogue: str = Field(alias="B2")
    side: int = Field(alias="B4", ge=_PERSUADER, le=_PERSUADEE)


class _Participant(_Row):
    """A row about one person in one dialogue. The survey's answers are among its extra fields."""

    person: str | None = Field(None, alias="B3")
    intended: FiniteFloat = Field(0, alias="B5")  # The cell is blank where the annotators saw no amount.
    donation: FiniteFloat = Field(alias="B6")


class _Utterance(_Row):
    """A row of a dialogue. In the annotated table it is one sentence, with up to two of the persuader's strategies."""

    turn: int = Field(alias="Turn")
    text: str = Field("", alias="Unit", max_length=MAX_MESSAGE_CHARACTERS)
    er_label_1: str = ""
    er_label_2: str = ""


RowT = TypeVar("RowT", bound=_Row)
_ActsByTurn = dict[tuple[str, int], list[Act]]  # The key is the dialogue's name and the turn's number.


def _read_frame(file: Path) -> pd.DataFrame:
    """Read a table with every cell as text, even one that says "NA"."""
    try:
        if file.suffix == ".xlsx":
            return pd.read_excel(file, dtype=str, keep_default_na=False)
        return pd.read_csv(file, dtype=str, keep_default_na=False, skip_blank_lines=False)
    except (ValueError, BadZipFile) as error:
        raise HeadwayError(f"{file}: cannot read the table: {error}") from None


def _read_rows(file: Path, schema: type[RowT]) -> Iterator[tuple[str, RowT]]:
    """Yield each row that is not empty, after the place that an error about it should name."""
    records = _read_frame(file).fillna("").to_dict("records")
    for number, record in enumerate(records, start=2):  # The header is row 1.
        filled = {column: value for column, value in record.items() if value.strip()}
        if not filled:
            continue
        origin = f"{file}, row {number}"
        try:
            row = schema.model_validate(filled)
        except ValidationError as error:
            raise HeadwayError(f"{origin}: column {first_problem(error)}") from None
        yield origin, row


def _read_acts(file: Path) -> _ActsByTurn:
    """Collect the persuader's acts in each turn, from the labels of its sentences. The file is optional."""
    if not file.exists():
        return {}
    acts = defaultdict(list)
    for origin, row in _read_rows(file, _Utterance):
        for label in (row.er_label_1, row.er_label_2):
            if label and row.side == _PERSUADER:
                acts[row.dialogue, row.turn].append(strategies.act_for(label, strategies.P4G, origin))
    return acts


def _read_messages(file: Path, acts: _ActsByTurn) -> dict[str, list[Message]]:
    """Return each dialogue's messages. The persuader is the assistant, and has plans where there are `acts`."""
    messages = defaultdict(list)
    for _, row in _read_rows(file, _Utterance):
        text = row.text.strip()
        if row.side == _PERSUADER:
            turn_acts = acts.get((row.dialogue, row.turn))
            plan = Plan.of(turn_acts) if turn_acts else None
            message = Message(role="assistant", content=text, plan=plan)
        else:
            message = Message(role="user", content=text)
        messages[row.dialogue].append(message)
    return messages


def _read_participants(file: Path) -> dict[str, list[_Participant]]:
    participants = defaultdict(list)
    for _, row in _read_rows(file, _Participant):
        participants[row.dialogue].append(row)
    return participants


def _read_intents(file: Path) -> dict[str, bool]:
    """Return whether each annotated dialogue's persuadee said that they would donate. The file is optional."""
    if not file.exists():
        return {}
    rows = _read_rows(file, _Participant)
    return {row.dialogue: row.intended > 0 for _, row in rows if row.side == _PERSUADEE}


def _attributes(people: Sequence[_Participant]) -> dict[str, Attribute]:
    """Return both sides' donations and survey answers. The persuadee's donation is the outcome, `donation`."""
    attributes: dict[str, Attribute] = {}
    for person in people:
        if person.side == _PERSUADEE:
            side = "persuadee"
            attributes["donation"] = person.donation
        else:
            side = "persuader"
            attributes["persuader_donation"] = person.donation
        answers = person.model_extra or {}
        for name in _SURVEY:
            answer = answers.get(f"{name}.x", "NA")
            if answer != "NA":
                attributes[f"{side}_{name}"] = answer
    return attributes


def _read_dialogues(folder: Path) -> list[Dialogue]:
    acts = _read_acts(folder / _LABELS)
    messages = _read_messages(folder / _DIALOGUES, acts)
    participants = _read_participants(folder / _INFO)
    intents = _read_intents(folder / _INTENTS)
    dialogues = []
    for name in messages:
        people = participants.get(name, [])
        dialogue = Dialogue(
            id=name,
            goal=GOAL,
            messages=messages[name],
            attributes=_attributes(people),
            intent=intents.get(name),
            participants=[row.person for row in people if row.person],
        )
        dialogues.append(dialogue)
    return dialogues


def _gave_within_range(dialogue: Dialogue, attribute: str) -> bool:
    donation = dialogue.attributes.get(attribute)
    return isinstance(donation, float) and 0 <= donation <= MAX_DONATION


def _broke_a_pledge(dialogue: Dialogue) -> bool:
    """Return whether the persuadee promised a donation and then gave nothing."""
    if dialogue.attributes["donation"] != 0:
        return False
    return any(pledges(message.content) for message in said_by("user", dialogue.messages))


def read(path: Path) -> Reading:
    """Read the corpus's folder, and keep the dialogues in which both sides gave between $0 and $2."""
    if (path / "data" / _DIALOGUES).exists():  # The folder is a clone of the publisher's repository.
        path = path / "data"
    if not ((path / _DIALOGUES).exists() and (path / _INFO).exists()):
        raise HeadwayError(f"{path} must be a folder that holds {_DIALOGUES} and {_INFO}, and for plans {_LABELS}.")
    everything = _read_dialogues(path)
    persuadee_in_range = [dialogue for dialogue in everything if _gave_within_range(dialogue, "donation")]
    both_in_range = [dialogue for dialogue in persuadee_in_range if _gave_within_range(dialogue, "persuader_donation")]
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
    remotes=remotes_under(_URL, _CHECKSUMS),
    goal=GOAL,
    outcome="donation",
    sentiment_model=PAPER_SENTIMENT_MODEL,
    pledges=pledges,
    broke_a_pledge=_broke_a_pledge,
    test_share=174 / 751,
    paper_counts={"after both filters": 751, "train and validation": 577, "test": 174},
)
