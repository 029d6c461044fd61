"""Conversations that are written out as one text, with `Speaker: text` for each message."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs.frame import Fields
from headway.datamodules.reading.logs.speakers import usual_role, writes_notes
from headway.datamodules.settings import TableLayout

_TIME = r"\d[\d\s:./,+TZ-]{2,30}(?:[AaPp][Mm])?"
_NAME = r"[^\W\d][\w.'’@-]{0,40}(?: \(?[\w.'’-]{1,20}\)?){0,2}"
_NOTE_TAG = r"[\[(](?i:private|internal|note|whisper)[\w ]{0,20}[\])]"
# A label may have Markdown's marks around it, and a time before or after the name.
_LABEL = re.compile(
    rf"[ \t]*(?:#+ ?|\*\*)?(?:[\[(](?P<before>{_TIME})[\])] ?|(?P<bare>{_TIME}) (?:- )?)?"
    rf"(?P<name>(?:{_NOTE_TAG} ?)?{_NAME}?(?: ?{_NOTE_TAG})?)"
    rf"(?: ?[\[(](?P<after>{_TIME})[\])])?(?:\*\*)? ?(?::(?!//|\d\d\b)|：)(?:\*\*)?"
)
_END_OF_MESSAGE = re.compile(r"\|EO[MTU]\||<EO[MTU]>|\[(?:EO[MTU]|SEP)\]|__eo[tu]__|</s>", re.IGNORECASE)
_LINE_BREAK = re.compile(r"\r?\n|<br ?/?>")
# On one line, a message starts with a single word and a colon, after a space or a separator.
_BEFORE_WORD_AND_COLON = re.compile(rf"(?<![|;\s])[|;\s]+(?=([^\W\d]\w{{0,40}})(?: ?{_NOTE_TAG})?:)")
# A message's own lines often start with these words and a colon.
_NOT_SPEAKER = re.compile(
    r"(?:note|nb|ps|step|option|tip|example|warning|error|reason|subject|re|date|time|total|price|amount|status|name|"
    r"address|e-?mail|phone|tel|link|url|order|ticket|tracking|reference|ref|code|item|here|answer|solution)\b",
    re.IGNORECASE,
)
_ACT_TAG = re.compile(r"[(\[]([^\W\d][\w -]{0,40})[)\]]\s*")
_TAGGED_SHARE = 0.9


def opens_with_speaker(text: str) -> bool:
    """Return whether a text looks like a transcript: it starts with a label, or two of its lines have a usual one."""
    if _LABEL.match(text.lstrip()):
        return True
    labels = filter(None, map(_LABEL.match, _LINE_BREAK.split(text)))
    return sum(usual_role(label["name"]) is not None for label in labels) >= 2


def split_transcript(text: str, layout: TableLayout) -> list[Fields]:
    """Return a transcript's messages, each with `speaker` and `text`, and with `time` if its label has one."""
    text = text.strip()
    stated = column_keys([*(layout.assistant or ()), *(layout.user or ())])
    all_are_stated = bool(layout.assistant and layout.user)
    is_marked = bool(_END_OF_MESSAGE.search(text))
    if is_marked:
        lines = [line.strip() for line in _END_OF_MESSAGE.split(text)]
    elif _LINE_BREAK.search(text):
        lines = _LINE_BREAK.split(text)
    else:
        lines = _split_one_line(text, stated)

    messages: list[Fields] = []
    for line in lines:
        label = _LABEL.match(line)
        if label and (is_marked or _is_speaker(label["name"], stated, all_are_stated)):
            message = {"speaker": label["name"], "text": [line[label.end() :]]}
            if time := label["before"] or label["bare"] or label["after"]:
                message["time"] = time
            messages.append(message)
        elif messages and not is_marked:
            messages[-1]["text"].append(line)
        elif line.strip():
            # What comes before the first label is a heading. Anywhere else, the speaker is missing.
            messages.append({"speaker": "" if is_marked else "system", "text": [line]})
    return [message | {"text": "\n".join(message["text"]).strip()} for message in messages]


def _split_one_line(text: str, stated: frozenset[str]) -> list[str]:
    """Split before each name that is known to be a speaker's. Any other word and colon are part of a sentence."""
    lines = []
    start = 0
    for gap in _BEFORE_WORD_AND_COLON.finditer(text):
        is_set_off = "|" in gap[0] or (gap[1][0].isupper() and usual_role(gap[1]) in ("user", "assistant"))
        if is_set_off or column_key(gap[1]) in stated:
            lines.append(text[start : gap.start()])
            start = gap.end()
    return [*lines, text[start:]]


@lru_cache(maxsize=4096)
def _is_speaker(name: str, stated: frozenset[str], all_are_stated: bool) -> bool:
    """Tell "Ben: Hello" from "Note: it is fragile". A name that may be either is a speaker, who then needs a side."""
    if column_key(name) in stated or usual_role(name):
        return True
    if writes_notes(name) and column_key(name) not in ("note", "nota", "notiz"):
        return True
    is_capitalised = not any(word[0].islower() for word in name.split()[1:])
    return is_capitalised and not all_are_stated and not _NOT_SPEAKER.match(name)


def take_act_tags(speakers: Sequence[str], texts: list[str]) -> list[str | None] | None:
    """Remove tags such as "(probing)" from the texts of speakers who nearly always start with one, and return them."""
    tags = [_ACT_TAG.match(text) for text in texts]
    spoken = Counter(speakers)
    tagged = Counter(speaker for speaker, tag in zip(speakers, tags, strict=True) if tag)
    taggers = {speaker for speaker, count in tagged.items() if count >= max(3, _TAGGED_SHARE * spoken[speaker])}
    if not taggers:
        return None
    labels: list[str | None] = [None] * len(texts)
    for row, tag in enumerate(tags):
        if tag and speakers[row] in taggers:
            labels[row] = tag[1]
            texts[row] = texts[row][tag.end() :]
    return labels
