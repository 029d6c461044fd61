"""Replacing personal details with placeholders, in a text or in every field of a dialogue."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from headway.core.errors import HeadwayError
from headway.datamodules.privacy.cues import REACH, cue_before
from headway.datamodules.privacy.details import ANY_PLACEHOLDER, KINDS, PLACEHOLDERS, Detail, Kind
from headway.datamodules.privacy.emails import find_emails
from headway.datamodules.privacy.numbers import find_ibans, find_numbers
from headway.datamodules.privacy.secrets import find_keys, find_stated_secrets
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Dialogue, Message

DEFAULT_NAMES_MODEL = "dslim/bert-base-NER"
KEPT = {"masked": False}  # A manifest's `personal_details` after `--keep-personal-details`.

# A finder takes a text and the position at which to start. What lies before that position is only context.
_Finder = Callable[[str, int], Iterable[Detail]]
# Each reads what those before it have left, so that the digits of a key or an address are not taken for a number.
_FINDERS: tuple[_Finder, ...] = (find_keys, find_emails, find_stated_secrets, find_ibans, find_numbers)
# These fields of the schemas identify something, so two that differ must still differ afterwards.
_IDENTIFIERS = {"id", "participants", "tool_call_id"}
# These hold the words of Headway or of a tool's author, and not those of anyone in the dialogue.
_FIXED_FIELDS = {"role", "act", "source_label", "corpus", "name", "tools"}
_RECENT_TEXTS = 4096  # So many results are kept, since curves and rollouts come back to the same history.
_WORD_BREAK = re.compile(r"[_.-]|(?<=[a-z])(?=[A-Z])")
# A field with such a name holds the detail itself. One such as "customer_value" or "call_seconds" is a measure.
_IS_THE_DETAIL = re.compile(
    r"(phone|mobile|cell|\btel|fax|whatsapp|card|account|acct|iban|ssn|\bpin|cvv|number|nummer|\bno|\bid) ?\d?:", re.I
)
_WITHIN_NUMBER = re.compile(r"(?<=\d)[ ().-]{1,2}(?=\d)")
_LONG_NUMBER = re.compile(r"\d{7,}")
_NATIONAL_DIGITS = 9  # A phone number ends with the same digits whether or not it has its country's code.

R = TypeVar("R", bound=BaseModel)


class NameFinder(Protocol):
    """A model that finds people's names.

    Attributes:
        location: The Hub id or folder from which it can be loaded again.
    """

    location: str

    def __call__(self, text: str) -> Iterable[tuple[int, int]]:
        """Return the start and end of each name, in order."""


LoadNames = Callable[[str], NameFinder]


class Masker:
    """Masks personal details, and counts them. Masking what is already masked changes nothing.

    Attributes:
        counts: How many details of each kind it has masked.
    """

    def __init__(self, names: NameFinder | None = None) -> None:
        self.names = names
        self.counts: Counter[Kind] = Counter()
        self._finders = (*_FINDERS, self._find_names) if names else _FINDERS
        self._masked_with_kinds = lru_cache(_RECENT_TEXTS)(self._mask_until_clean)

    def record(self) -> dict[str, Any]:
        """Return a manifest's `personal_details`: how the corpus was masked, and how much of each kind."""
        return {
            "masked": True,
            "names_model": self.names.location if self.names else None,
            "counts": {kind: self.counts[kind] for kind in KINDS if self.names or kind != "name"},
        }

    def text(self, text: str, before: str = "") -> str:
        """Mask a text. `before` is what led up to it, such as the question that it answers.

        A text that is JSON, as a tool's arguments and results often are, stays valid JSON.
        """
        if text.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                parsed = json.loads(text)
                masked_json = self.value(parsed)
                return text if masked_json is parsed else json.dumps(masked_json, ensure_ascii=False)
        masked, kinds = self._masked_with_kinds(text, before[-REACH:])
        if not kinds:
            return text
        self.counts.update(kinds)
        return masked

    def messages(self, messages: Sequence[Message]) -> list[Message]:
        """Mask a history. Each result depends only on its own message and those before it."""
        return self.further_messages(messages, before="")[0]

    def further_messages(self, messages: Sequence[Message], before: str) -> tuple[list[Message], str]:
        """Mask messages that follow the masked text `before`, and return them with the `before` for the next ones."""
        masked_messages = []
        for message in messages:
            # The guard's messages hold the numbers of help lines, and nothing of the user's.
            content = message.content if message.by_guard else self.text(message.content, before)
            speaker = message.name if message.role == "tool" else self.value(message.name)
            masked_messages.append(self._record(message, content=content, name=speaker))
            before = f"{before}\n{content}"[-REACH:]
        return masked_messages, before

    def dialogue(self, dialogue: Dialogue, outcomes: Collection[str] = ()) -> Dialogue:
        """Return a masked copy of a dialogue. Ids stay distinct, and numbers in the attributes `outcomes` stay."""
        found_before = self.counts.total()
        messages = self.messages(dialogue.messages)
        if any(len(message.content) > MAX_MESSAGE_CHARACTERS for message in messages):
            raise HeadwayError(
                f"{dialogue.origin}: with its placeholders, a message has over {MAX_MESSAGE_CHARACTERS:,} characters."
            )
        attributes = {
            name: value if name in outcomes and not isinstance(value, str) else self.value(value, name)
            for name, value in dialogue.attributes.items()
        }
        masked = self._record(dialogue, messages=messages, attributes=attributes)
        return self._with_ids_masked(dialogue, masked) if self.counts.total() > found_before else masked

    def _with_ids_masked(self, original: Dialogue, masked: Dialogue) -> Dialogue:
        """Mask each id that holds a number which was masked elsewhere in its dialogue."""
        ids = [masked.id, *masked.participants]
        numbers = {name: _LONG_NUMBER.findall(_WITHIN_NUMBER.sub("", name)) for name in ids}
        if not any(numbers.values()):
            return masked
        before, after = (
            _WITHIN_NUMBER.sub("", dialogue.model_dump_json(exclude=_IDENTIFIERS, exclude_defaults=True))
            for dialogue in (original, masked)
        )
        for index, name in enumerate(ids):
            for number in numbers[name]:
                ending = number[-_NATIONAL_DIGITS:]
                if before.count(ending) > after.count(ending):
                    details = (*find_numbers(number, 0), *find_numbers(f"+{number}", 0))
                    ids[index] = self._hashed(name, details[0].kind if details else "account")
                    break
        return masked.model_copy(update={"id": ids[0], "participants": ids[1:]})

    def value(self, value: Any, name: str = "") -> Any:
        """Mask any JSON value or record, whose field's `name` serves as a cue. One without details is not copied."""
        if isinstance(value, str):
            return self.text(value, _as_cue(name))
        if isinstance(value, BaseModel):
            return self._record(value)
        if isinstance(value, list | tuple):
            items = [self.value(item, name) for item in value]
            return value if _same(items, value) else type(value)(items)
        if isinstance(value, dict):
            entries = {self._identifier(key): self.value(item, str(key)) for key, item in value.items()}
            return value if _same(entries, value) and _same(entries.values(), value.values()) else entries
        # A whole number is masked only if its field's name calls for that, or it is long enough to be a card number.
        # Attributes and spreadsheets hold it as a float, as they do any measure, so there the name must be surer.
        is_whole_float = type(value) is float and value.is_integer()
        if (type(value) is int and (value >= 10**12 or _names_a_detail(name))) or (is_whole_float and _is_detail(name)):
            masked = self.text(str(int(value)), _as_cue(name))
            return masked if ANY_PLACEHOLDER.fullmatch(masked) else value
        return value

    def _record(self, record: R, **already_masked: Any) -> R:
        """Mask every field of a record, the user's own included, so that a new field is masked unless it is exempt."""
        changes = {}
        for name, value in vars(record).items():
            if not value:
                continue
            if name in already_masked:
                masked = already_masked[name]
            elif name in _FIXED_FIELDS:
                masked = value
            elif name in _IDENTIFIERS:
                masked = self._identifier(value)
            else:
                masked = self.value(value)
            if masked is not value:
                changes[name] = masked
        for name, value in (record.model_extra or {}).items():
            masked = self.value(value, name)
            if masked is not value:
                changes[name] = masked
        return record.model_copy(update=changes) if changes else record

    def _identifier(self, value: Any) -> Any:
        """Give an id that holds an address or an international phone number a placeholder and a hash instead.

        Other ids stay, since they are often long numbers, and users join their own tables by them.
        """
        if isinstance(value, list):
            return [self._identifier(item) for item in value]
        if not isinstance(value, str) or not ("@" in value or "+" in value or "%" in value):
            return value
        for detail in (*find_emails(value, 0), *find_numbers(value, 0)):
            return self._hashed(value, detail.kind)
        return value

    def _hashed(self, identifier: str, kind: Kind) -> str:
        self.counts[kind] += 1
        digest = hashlib.sha256(identifier.encode(errors="replace")).hexdigest()
        return f"{PLACEHOLDERS[kind]}-{digest[:16]}"

    def _mask_until_clean(self, text: str, before: str) -> tuple[str, list[Kind]]:
        """Return the masked text and the kind of each detail in it.

        A placeholder can bring a cue nearer to a number, so a text that changed is read again.
        """
        context = f"{before}\n"
        whole = context + text
        kinds: list[Kind] = []
        while True:
            found_so_far = len(kinds)
            for find in self._finders:
                details = sorted(find(whole, len(context)))
                if details:
                    whole = _replaced(whole, details, kinds)
            if len(kinds) == found_so_far:
                return whole[len(context) :], kinds

    def _find_names(self, text: str, start: int) -> Iterable[Detail]:
        assert self.names is not None
        own_text = text[start:]
        if not any(map(str.isalpha, own_text)):
            return
        # The model may take a placeholder for a name, or for part of one.
        outside_placeholders = ANY_PLACEHOLDER.sub(lambda placeholder: "\0" * len(placeholder[0]), own_text)
        for first, end in self.names(own_text):
            for name in re.finditer(r"\w(?:[^\0]*\w)?", outside_placeholders[first:end]):
                yield Detail(start + first + name.start(), start + first + name.end(), "name")


def _replaced(text: str, details: Sequence[Detail], kinds: list[Kind]) -> str:
    """Put placeholders for sorted details, and add their kinds to `kinds`. Details that overlap become one."""
    pieces = []
    position = 0
    for detail in details:
        if detail.start >= position:
            pieces += [text[position : detail.start], PLACEHOLDERS[detail.kind]]
            kinds.append(detail.kind)
        position = max(position, detail.end)
    return "".join(pieces) + text[position:]


def _same(first: Iterable[object], second: Iterable[object]) -> bool:
    return all(one is other for one, other in zip(first, second, strict=True))


@lru_cache(_RECENT_TEXTS)
def _as_cue(field: str) -> str:
    """Write a field's name as the words that would introduce its value: "accountNumber" as "account Number:"."""
    return f"{_WORD_BREAK.sub(' ', field)}:" if field else ""


@lru_cache(_RECENT_TEXTS)
def _is_detail(field: str) -> bool:
    return _IS_THE_DETAIL.search(_as_cue(field)) is not None and _names_a_detail(field)


def _names_a_detail(field: str) -> bool:
    cue = _as_cue(field)
    return cue_before(cue, len(cue)).subject not in (None, "harmless")
