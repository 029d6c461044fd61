"""What a corpus reader declares and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from headway.datamodules.corpus import Splits
from headway.datamodules.reading.download import Remote
from headway.datamodules.schema import Dialogue

UNSPLIT = "unsplit"
PAPER_SENTIMENT_MODEL = "cardiffnlp/twitter-roberta-base-sentiment"


@dataclass
class Reading:
    """Dialogues under the name of the split that their publisher gave them, or under UNSPLIT."""

    groups: Splits
    counts: dict[str, int] = field(default_factory=dict)  # after each filter, in order
    licence: str | None = None  # where the files show that the corpus's own does not cover them


@dataclass(frozen=True)
class Source:
    title: str
    licence: str
    read: Callable[..., Reading]  # from a path, and the options if it takes a layout
    takes_layout: bool = False
    remotes: tuple[Remote, ...] = ()
    bundled: Path | None = None
    goal: str | None = None
    outcome: str | None = None
    attributes: tuple[str, ...] | None = None  # beside the outcome; None is the default ones
    sentiment_model: str | None = None
    pledges: Callable[[str], bool] | None = None  # whether a user's message promises the outcome
    broke_a_pledge: Callable[[Dialogue], bool] | None = None  # such dialogues are left out, unless asked for
    test_share: float = 0.15
    paper_counts: dict[str, int] | None = None
