"""Dialogues packed as JSON, which takes about a fifth of the memory of their objects."""

from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.reading.json_entries import MAX_LINE_BYTES
from headway.datamodules.schema import Attribute, Dialogue

_LABELS = ("attributes", "acceptability", "corpus")  # These are the fields that `prepare` changes.


@dataclass(slots=True)
class PackedDialogue:
    """A dialogue's JSON, and beside it the fields that `prepare` reads or changes.

    Attributes:
        length: The number of its messages.
    """

    json: bytes
    id: str
    origin: str
    length: int
    has_plans: bool
    participants: tuple[str, ...]
    attributes: dict[str, Attribute]
    acceptability: float | None
    corpus: str | None

    @classmethod
    def of(cls, dialogue: Dialogue) -> "PackedDialogue":
        """Pack a dialogue, refusing one that could be written but not read back."""
        try:
            json = dialogue.model_dump_json(exclude_defaults=True).encode()
        except PydanticSerializationError:
            raise HeadwayError(f"{dialogue.origin}: a field is nested too deeply, or is not valid text.") from None
        if len(json) > MAX_LINE_BYTES:
            raise HeadwayError(
                f"{dialogue.origin}: a dialogue is larger than the limit of {MAX_LINE_BYTES // 2**20} MiB."
            )
        return cls(
            json=json,
            id=dialogue.id,
            origin=dialogue.origin,
            length=len(dialogue.messages),
            has_plans=any(message.plan for message in dialogue.messages),
            participants=tuple(dialogue.participants),
            attributes=dialogue.attributes,
            acceptability=dialogue.acceptability,
            corpus=dialogue.corpus,
        )

    def unpack(self) -> Dialogue:
        """Return the dialogue, with the changes that were made while it was packed."""
        try:
            dialogue = Dialogue.model_validate_json(self.json)
        except ValidationError as error:
            raise HeadwayError(f"{self.origin}: {first_problem(error)}.") from None
        return dialogue.model_copy(update={name: getattr(self, name) for name in _LABELS})


PackedSplits = dict[str, list[PackedDialogue]]
