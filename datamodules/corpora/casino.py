"""CaSiNo (Chawla et al. 2021): two campers negotiate over food, water and firewood."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

from pydantic import AliasPath, BaseModel, Field, ValidationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.download import remotes_under
from headway.datamodules.reading.json_entries import read_list
from headway.datamodules.schema import Attribute, Dialogue, Message, Role

GOAL = "Agree on how to share food, water and firewood, and leave the user satisfied."
_SPLIT_FILES = {"casino_train.json": "train", "casino_valid.json": "validation", "casino_test.json": "test"}
_ROLES: dict[str, Role] = {"mturk_agent_1": "assistant", "mturk_agent_2": "user"}
# These button presses are logged as messages, but nobody typed them.
_BUTTONS = {"Submit-Deal", "Accept-Deal", "Reject-Deal", "Walk-Away"}
# The answers are in order, and count as 1 to 5.
_Satisfaction = Literal[
    "Extremely dissatisfied", "Slightly dissatisfied", "Undecided", "Slightly satisfied", "Extremely satisfied"
]


class _Utterance(BaseModel):
    id: Literal["mturk_agent_1", "mturk_agent_2"]
    text: str


class _Outcomes(BaseModel):
    points_scored: float
    satisfaction: _Satisfaction


class _Negotiation(BaseModel):
    dialogue_id: int
    chat_logs: list[_Utterance]
    assistant: _Outcomes = Field(validation_alias=AliasPath("participant_info", "mturk_agent_1", "outcomes"))
    user: _Outcomes = Field(validation_alias=AliasPath("participant_info", "mturk_agent_2", "outcomes"))


def _dialogue(negotiation: _Negotiation) -> Dialogue:
    messages = [
        Message(role=_ROLES[utterance.id], content=utterance.text.strip())
        for utterance in negotiation.chat_logs
        if utterance.text not in _BUTTONS
    ]
    attributes: dict[str, Attribute] = {
        "satisfaction": get_args(_Satisfaction).index(negotiation.user.satisfaction) + 1.0,
        "points": negotiation.assistant.points_scored,
        "partner_points": negotiation.user.points_scored,
    }
    return Dialogue(id=f"casino-{negotiation.dialogue_id}", goal=GOAL, messages=messages, attributes=attributes)


def _read_file(file: Path) -> Iterator[Dialogue]:
    for number, entry in enumerate(read_list(file), start=1):
        try:
            yield _dialogue(_Negotiation.model_validate(entry))
        except ValidationError as error:
            raise HeadwayError(f"{file}, dialogue {number}: {first_problem(error)}") from None


def read(path: Path) -> Reading:
    """Read one file of negotiations, or a folder with the publisher's three split files, whose splits are kept."""
    if not path.is_dir():
        return Reading({UNSPLIT: list(_read_file(path))})
    if (path / "data/split").is_dir():  # The folder is a clone of the publisher's repository.
        path = path / "data/split"
    if not all((path / name).exists() for name in _SPLIT_FILES):
        raise HeadwayError(f"{path} must hold {', '.join(_SPLIT_FILES)}.")
    return Reading({split: list(_read_file(path / name)) for name, split in _SPLIT_FILES.items()})


_URL = "https://raw.githubusercontent.com/kushalchawla/CaSiNo/2f6ed4a6a55110152a7699fbaa8150d6036314be/data/split"
_CHECKSUMS = {
    "casino_train.json": "6b953d153fc8c78f27e911c1439b93b9b3519357e3ba825091b2e567845ba3a7",
    "casino_valid.json": "91f2d1f09accedf98667ac081fd5083752738390734e991601b036643da077e0",
    "casino_test.json": "bf6da2d7c105396300d85a65819c04d99304ac9abb8a590ba342fd0c86b4dd12",
}
SOURCE = Source(
    title="CaSiNo (Chawla et al. 2021)",
    licence="CC BY 4.0",
    read=read,
    remotes=remotes_under(_URL, _CHECKSUMS),
    goal=GOAL,
    outcome="satisfaction",
    attributes=(),
)
