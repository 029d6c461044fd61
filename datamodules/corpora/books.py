"""Speech and narrative from Project Gutenberg books, and the Gutenberg Dialogue file format (Csaky and Recski 2021)."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from headway.core.errors import HeadwayError
from headway.core.files import read_text
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.download import Remote
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Dialogue, Message, Role

log = logging.getLogger(__name__)

GAP_CHARACTERS = 150  # A paragraph of narrative that is longer than this ends a conversation.
PASSAGE_MESSAGES = 60  # A longer conversation is cut into dialogues of this many messages.

_START = re.compile(r"^\*\*\* ?START OF TH(?:E|IS) PROJECT GUTENBERG.*$", re.MULTILINE | re.IGNORECASE)
_END = re.compile(r"^(?:\*\*\* ?)?END OF (?:THE |THIS )?PROJECT GUTENBERG", re.MULTILINE | re.IGNORECASE)
_BLANK_LINE = re.compile(r"\n\s*\n")
_HEADING = re.compile(r"(?i:chapter|volume|book|part) [\dIVXLC]+\b.{0,80}|Produced by .*|\[Illustration.*|[^a-z]*")
_LINE_PREFIX = re.compile(r"^\[[DN]\]:\s*")
# There is a pattern for each opening mark. The end of a paragraph also ends a quotation, because a speech that runs
# over several paragraphs has a closing mark only in the last.
_QUOTATIONS = {
    "“": re.compile(r"“([^”]*)(?:”|$)"),
    '"': re.compile(r'"([^"]*)(?:"|$)'),
    "‘": re.compile(r"‘(.*?)(?:(?<!\w)’|’(?!\w)|$)"),
}


class _Span(NamedTuple):
    """A stretch of a paragraph that is all speech or all narrative."""

    is_speech: bool
    text: str


_Paragraph = list[_Span]


def _has_speech(paragraph: _Paragraph) -> bool:
    return any(span.is_speech for span in paragraph)


def _spans(text: str, quotation: re.Pattern[str]) -> _Paragraph:
    spans = []
    # Splitting on a pattern with one group gives narrative and quoted speech by turns.
    for index, part in enumerate(quotation.split(text)):
        if re.search(r"\w", part):
            spans.append(_Span(is_speech=index % 2 == 1, text=part.strip()))
    return spans


def _paragraphs(book: str) -> Iterator[_Paragraph]:
    """Yield a book's paragraphs, without its headings. Its most frequent quotation mark is taken to open speech."""
    opening_mark = max(_QUOTATIONS, key=book.count)
    quotation = _QUOTATIONS[opening_mark]
    for block in _BLANK_LINE.split(book):
        words = block.replace("_", "").split()  # Underscores mark italics.
        text = " ".join(words)
        if quotation.search(text) or not _HEADING.fullmatch(text):
            yield _spans(text, quotation)


def _conversations(paragraphs: Iterable[_Paragraph]) -> Iterator[list[_Paragraph]]:
    """Group paragraphs into conversations, each of which starts with the narrative that leads up to it."""
    conversation: list[_Paragraph] = []
    speech_has_begun = False
    for paragraph in paragraphs:
        if _has_speech(paragraph):
            speech_has_begun = True
        elif speech_has_begun and sum(len(span.text) for span in paragraph) > GAP_CHARACTERS:
            yield conversation
            conversation = []
            speech_has_begun = False
        conversation.append(paragraph)
    yield conversation


def _dialogue_file_conversations(text: str) -> Iterator[list[_Paragraph]]:
    """Read the Gutenberg Dialogue format, which has one utterance a line and a blank line between dialogues.

    A line is narrative if it starts with "[N]: ". It is speech if it starts with "[D]: " or has no prefix.
    """
    for block in _BLANK_LINE.split(text):
        conversation = []
        for line in map(str.strip, block.splitlines()):
            if line:
                span = _Span(is_speech=not line.startswith("[N]:"), text=_LINE_PREFIX.sub("", line))
                conversation.append([span])
        yield conversation


def _messages(conversation: list[_Paragraph], file: Path) -> Iterator[Message]:
    """Yield a message for each span. Speakers are taken to alternate by paragraph, and narrative is `system`."""
    speaker: Role = "user"
    for paragraph in conversation:
        for is_speech, text in paragraph:
            if len(text) > MAX_MESSAGE_CHARACTERS:
                raise HeadwayError(f"{file}: the paragraph '{text[:30]}…' is over {MAX_MESSAGE_CHARACTERS} characters.")
            yield Message(role=speaker if is_speech else "system", content=text)
        if _has_speech(paragraph):
            speaker = "assistant" if speaker == "user" else "user"


def _book_text(text: str) -> str | None:
    """Return the book without Project Gutenberg's header and licence, or None if there is no START line."""
    start = _START.search(text)
    if start is None:
        return None
    end = _END.search(text, start.end())
    stop = end.start() if end else len(text)
    return text[start.end() : stop]


def _dialogues(conversations: Iterable[list[_Paragraph]], file: Path) -> list[Dialogue]:
    dialogues: list[Dialogue] = []
    for conversation in conversations:
        messages = list(_messages(conversation, file))
        for start in range(0, len(messages), PASSAGE_MESSAGES):
            name = f"{file.stem}-{len(dialogues) + 1}"
            dialogues.append(Dialogue(id=name, messages=messages[start : start + PASSAGE_MESSAGES]))
    return dialogues


def read(path: Path) -> Reading:
    """Read a file, or a folder's *.txt files. A file without Project Gutenberg's START line is a dialogue file."""
    files = sorted(path.glob("*.txt")) if path.is_dir() else [path]
    reading = Reading({UNSPLIT: []})
    for file in files:
        text = read_text(file)
        book = _book_text(text)
        if book is None:
            log.info("%s has no Project Gutenberg START line, so it is read as one utterance a line.", file)
            reading.licence = "not stated"
            conversations = _dialogue_file_conversations(text)
        else:
            conversations = _conversations(_paragraphs(book))
        dialogues = _dialogues(conversations, file)
        reading.groups[UNSPLIT] += dialogues
        reading.counts[f"in {file.name}"] = len(dialogues)
    return reading


# gutenberg.org revises its files in place; the GITenberg mirror keeps each revision.
_URL = "https://raw.githubusercontent.com/GITenberg"
SOURCE = Source(
    title="Project Gutenberg books",
    licence="public domain in the USA",
    read=read,
    remotes=(
        Remote(
            "1342-0.txt",
            f"{_URL}/Pride-and-Prejudice_1342/81db45c9c48c592f0b77f01fc59e677ad0a5634e/1342-0.txt",
            "48e0522844402a86a3ea98f0947ba85ea54838db3c59022299298ed968a5a163",
        ),
        Remote(
            "158-0.txt",
            f"{_URL}/Emma_158/9943f6422b9246e7ad37625d6bd014b035fbfdea/158-0.txt",
            "89b601ce13c21eca31766bdd1a554842fc9ecb7d3638cc769f41712a523e24cf",
        ),
        Remote(
            "1661.txt",
            f"{_URL}/The-Adventures-of-Sherlock-Holmes_1661/7e5dd2703fbf503c004063e96ab7c61262375e5f/1661.txt",
            "2a0ce5568625a304f54fbb6bfdeeadf527a1437254b5f0e06b5a9e233d4784a2",
        ),
    ),
    test_share=0.05,
)
