"""What a corpus reader declares and returns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from headway.datamodules.corpus import Splits
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.download import Remote
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import Layout

UNSPLIT = "unsplit"  # This group holds the dialogues that `prepare` is to split.
PAPER_SENTIMENT_MODEL = "cardiffnlp/twitter-roberta-base-sentiment"


@dataclass
class Reading:
    """What a corpus's reader found in its files.

    Attributes:
        groups: The dialogues, under the name of the split that their publisher gave them, or under `UNSPLIT`.
        counts: How many there were at each step of reading, in order. They go into the manifest.
        licence: A licence to record in place of the corpus's own, if the files show that it does not cover them.
        stream: More dialogues, each after the name of its group, from a source that is too large to hold as objects.
        account: What the reader understood and left out. It is complete once `stream` has ended.
        layout: How a chat log was read.
    """

    groups: Splits
    counts: dict[str, int] = field(default_factory=dict)
    licence: str | None = None
    stream: Iterable[tuple[str, Dialogue]] = ()
    account: Account = field(default_factory=Account)
    layout: Layout | None = None

    def dialogues(self) -> Iterator[tuple[str, Dialogue]]:
        """Yield every dialogue after the name of its group."""
        for group, dialogues in self.groups.items():
            for dialogue in dialogues:
                yield group, dialogue
        yield from self.stream


@dataclass(frozen=True)
class Source:
    """A corpus that `headway prepare` can read. Each corpus's module defines one, named `SOURCE`.

    Attributes:
        title: The corpus's name for people, with its citation.
        licence: The terms on which it may be used.
        read: Reads a file or folder. It is called with the path, and with the options too if `is_own` is set.
        is_own: Whether it reads the user's own chats. Those take options such as `--id-column`, and are masked.
        remotes: The files to download when the user gives no `--source`.
        bundled: The folder to read instead, for a corpus that is installed with Headway.
        goal: What the assistant's side is trying to achieve.
        outcome: The attribute that acceptability is mainly computed from.
        attributes: The other attributes that enter acceptability. None means every numeric attribute that is neither
            demographic nor an identifier.
        sentiment_model: The classifier that gives each dialogue the attribute `sentiment`.
        pledges: Says whether a user's message promises the outcome.
        broke_a_pledge: Says whether a dialogue's user promised the outcome and did not deliver. Such dialogues are
            left out, unless `--keep-broken-pledges` is given.
        variants: Gives the forms of a dialogue that could as well have happened. A generator trains on them all.
        test_share: The share of the unsplit dialogues that goes to the test split.
        paper_counts: The numbers of dialogues that a paper reports, to show beside Headway's own.
    """

    title: str
    licence: str
    read: Callable[..., Reading]
    is_own: bool = False
    remotes: tuple[Remote, ...] = ()
    bundled: Path | None = None
    goal: str | None = None
    outcome: str | None = None
    attributes: tuple[str, ...] | None = None
    sentiment_model: str | None = None
    pledges: Callable[[str], bool] | None = None
    broke_a_pledge: Callable[[Dialogue], bool] | None = None
    variants: Callable[[Dialogue], list[Dialogue]] | None = None
    test_share: float = 0.15
    paper_counts: dict[str, int] | None = None
