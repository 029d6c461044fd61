"""The names that chat logs usually give their columns and fields, each list in order of preference."""

from dataclasses import dataclass

from headway.datamodules.reading.headers import column_keys
from headway.datamodules.settings import Layout, TableLayout

_DIALOGUE_WORDS = "conversation dialogue dialog chat conv convo session thread ticket case call".split()
# Unlike "id" or "chat", these can only be a dialogue's id.
DIALOGUE_IDS = [f"{word}_{ending}" for ending in ("id", "uuid", "number", "no") for word in _DIALOGUE_WORDS]
IDS = [*DIALOGUE_IDS, *_DIALOGUE_WORDS, "id", "uuid"]

_PERSON_WORDS = "speaker sender author from participant actor".split()
SPEAKERS = [
    "role",
    *(f"{word}_{ending}" for ending in ("role", "type") for word in _PERSON_WORDS),
    *_PERSON_WORDS,
    *"who party interlocutor".split(),
    *(f"{word}_{ending}" for ending in ("name", "id") for word in _PERSON_WORDS),
]
TEXTS = [
    *"text message content utterance message_text plain_body body_text body msg value".split(),
    *"message_body message_content utterance_text content_text content_parts parts".split(),
]
MESSAGE_IDS = "message_id msg_id utterance_id utt_id comment_id id".split()
ACTS = "dialogue_act dialog_act dialogue_acts dialog_acts act acts strategy annotation_strategy".split()

# These hold a whole conversation, as a list or as a transcript.
MESSAGE_LISTS = [
    *"messages conversations conversation dialog dialogue turns utterances chat transcript".split(),
    *"conversation_parts comments".split(),
]
PROMPTS = "prompt instruction question query user_message user_input user human customer_message input".split()
REPLIES = "response completion output answer reply bot_response assistant_response assistant bot agent_reply".split()
CHOSEN = "chosen preferred_output chosen_response response_chosen".split()
REJECTED = "rejected non_preferred_output rejected_response response_rejected".split()
SYSTEM_PROMPTS = "system_prompt system_message system_instruction system_instruction.parts system".split()
# A record with one of these has a message that is not in its list.
MORE_MESSAGES = column_keys([*SYSTEM_PROMPTS, *CHOSEN])

TURNS = [
    *"turn turn_id turn_index turn_idx turn_number turn_no message_index message_idx message_number".split(),
    *"message_order utterance_index utterance_idx sequence sequence_number seq order position".split(),
]
TIMES = "timestamp datetime date_time created_at sent_at created create_time ts sent time date".split()


@dataclass(frozen=True)
class Names:
    """The names to look for in one log.

    Attributes:
        stated: What the user said about this log.
        remembered: How a model's corpus was read. It applies wherever this log has the same names.
    """

    stated: TableLayout
    remembered: Layout

    @property
    def ids(self) -> list[str]:
        """The names of the column that says which dialogue a message belongs to."""
        return _preferred(self.stated.id_column, self.remembered.id_column, IDS)

    @property
    def dialogue_ids(self) -> list[str]:
        """Those of `ids` that cannot be a message's own id."""
        if self.stated.id_column:
            return self.stated.id_column.split(",")
        remembered = self.remembered.id_column
        return DIALOGUE_IDS if remembered in (None, *IDS) else [str(remembered), *DIALOGUE_IDS]

    @property
    def speakers(self) -> list[str]:
        """The names of the column that says who wrote a message."""
        return _preferred(self.stated.speaker_column, self.remembered.speaker_column, SPEAKERS)

    @property
    def texts(self) -> list[str]:
        """The names of the column that holds a message's text."""
        return _preferred(self.stated.text_column, self.remembered.text_column, TEXTS)

    @property
    def message_lists(self) -> list[str]:
        """The names of the column that holds a whole conversation."""
        return _preferred(self.stated.messages_column, self.remembered.messages_column, MESSAGE_LISTS)

    @property
    def private(self) -> tuple[str, list[str] | None]:
        """The name of the column that marks private notes, and the values that do so if it was given as NAME=VALUE."""
        name, equals, values = (self.stated.private_column or self.remembered.private_column or "").partition("=")
        return name, [value.strip() for value in values.split(",")] if equals else None

    @property
    def in_header(self) -> list[str]:
        """Every name by which a table's header can be recognised."""
        stated = [self.stated.order_column, self.stated.act_column, self.private[0]]
        usual = [*TURNS, *TIMES, "prompt", "instruction", "response", "completion", *CHOSEN, *REJECTED]
        return [*self.ids, *self.speakers, *self.texts, *self.message_lists, *filter(None, stated), *usual]


def _preferred(stated: str | None, remembered: str | None, usual: list[str]) -> list[str]:
    if stated:
        return [stated]
    return [remembered, *usual] if remembered and remembered not in usual else usual
