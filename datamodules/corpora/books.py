"""Speech and narrative from Project Gutenberg books, and the Gutenberg Dialogue file format (Csaky and Recski 2021)."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from headway.core.errors import HeadwayError
from headway.core.files import read_text
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.download import Remote
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Dialogue, Message

log = logging.getLogger(__name__)
GAP_CHARACTERS = 150  # more narrative than this between two speeches ends a conversation
PASSAGE_MESSAGES = 60
_START = re.compile(r"^\*\*\* ?START OF TH(?:E|IS) PROJECT GUTENBERG.*$", re.MULTILINE | re.IGNORECASE)
_END = re.compile(r"^(?:\*\*\* ?)?END OF (?:THE |THIS )?PROJECT GUTENBERG", re.MULTILINE | re.IGNORECASE)
_BLANK_LINE = re.compile(r"\n\s*\n")
_HEADING = re.compile(r"(?i:chapter|volume|book|part) [\dIVXLC]+\b.{0,80}|Produced by .*|\[Illustration.*|[^a-z]*")
# A speech that runs over several paragraphs closes its quotation only in the last.
_QUOTATIONS = {
    "“": re.compile(r"“([^”]*)(?:”|$)"),
    '"': re.compile(r'"([^"]*)(?:"|$)'),
    "‘": re.compile(r"‘(.*?)(?:(?<!\w)’|’(?!\w)|$)"),
}

Paragraph = list[tuple[bool, str]]  # its stretches, each marked as spoken or not


def _paragraphs(text: str) -> Iterator[Paragraph]:
    quotation = _QUOTATIONS[max(_QUOTATIONS, key=text.count)]
    for block in _BLANK_LINE.split(text):
        flat = " ".join(block.replace("_", "").split())  # underscores mark italics
        if quotation.search(flat) or not _HEADING.fullmatch(flat):
            stretches = enumerate(quotation.split(flat))
            yield [(index % 2 == 1, stretch.strip()) for index, stretch in stretches if re.search(r"\w", stretch)]


def _conversations(paragraphs: Iterable[Paragraph]) -> Iterator[list[Paragraph]]:
    """Group paragraphs into conversations, each led by the narrative before it."""
    passage: list[Paragraph] = []
    has_speech = False
    for paragraph in paragraphs:
        spoken = any(is_speech for is_speech, _ in paragraph)
        if has_speech and not spoken and sum(len(text) for _, text in paragraph) > GAP_CHARACTERS:
            yield passage
            passage, has_speech = [], False
        passage.append(paragraph)
        has_speech |= spoken
    yield passage


def _dialogue_file(text: str) -> Iterator[list[Paragraph]]:
    """One utterance a line and a blank line between dialogues; "[D]: " and "[N]: " mark speech and narrative."""
    for block in _BLANK_LINE.split(text):
        lines = [line.strip() for line in block.splitlines() if line.strip()]
        yield [[(not line.startswith("[N]:"), re.sub(r"^\[[DN]\]:\s*", "", line))] for line in lines]


def _messages(passage: list[Paragraph], file: Path) -> Iterator[Message]:
    """Speakers are taken to alternate by paragraph. Narrative has the role `system`."""
    user_speaks = True
    for paragraph in passage:
        for is_speech, text in paragraph:
            if len(text) > MAX_MESSAGE_CHARACTERS:
                raise HeadwayError(f"{file}: the paragraph '{text[:30]}…' is over {MAX_MESSAGE_CHARACTERS} characters.")
            yield Message(role=("user" if user_speaks else "assistant") if is_speech else "system", content=text)
        user_speaks ^= any(is_speech for is_speech, _ in paragraph)


def _passages(text: str, file: Path) -> Iterator[list[Message]]:
    if start := _START.search(text):
        end = _END.search(text, start.end())
        passages = _conversations(_paragraphs(text[start.end() : end.start() if end else None]))
    else:
        passages = _dialogue_file(text)
    for passage in passages:
        messages = list(_messages(passage, file))
        yield from (messages[i : i + PASSAGE_MESSAGES] for i in range(0, len(messages), PASSAGE_MESSAGES))


def read(path: Path) -> Reading:
    """Read a file, or a folder's *.txt files. One without Project Gutenberg's START line is a dialogue file."""
    reading = Reading({UNSPLIT: []})
    for file in sorted(path.glob("*.txt")) if path.is_dir() else [path]:
        text = read_text(file)
        if not _START.search(text):
            log.info("%s has no Project Gutenberg START line, so it is read as one utterance a line.", file)
            reading.licence = "not stated"
        passages = [Dialogue(id=f"{file.stem}-{n}", messages=m) for n, m in enumerate(_passages(text, file), start=1)]
        reading.groups[UNSPLIT] += passages
        reading.counts[f"in {file.name}"] = len(passages)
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
