"""The agents' options. This module imports nothing heavy, so that a mistyped option fails at once."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from pydantic import Field, field_validator

from headway.core.errors import HeadwayError
from headway.datamodules.settings import Settings

DEFAULT_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_USER_MODEL = "haidequanbu/ESC-Role"  # This model plays the people on role cards.

USUAL_ROLLOUTS = "3x3x5"
LIVE_ROLLOUTS = "3x2x3"  # Someone is waiting for the reply, so it looks less far ahead.

MAX_CANDIDATES = 64
MAX_ROLLOUTS = 256  # This counts the rollouts of all the candidates together.
MAX_DEPTH = 32
MAX_TURNS = 200  # This counts the turns of one side of a dialogue.
DEAL = "deal"  # This is the name of the shipped environment.

_COUNT = r"[1-9]\d{0,8}"
_BUDGET = r"@(?:(?P<seconds>\d*\.?\d+)s|(?P<tokens>\d{1,9})t)"
_BEST_OF = rf"best-of-(?P<candidates>{_COUNT})"
_ROLLOUTS = rf"(?P<candidates>{_COUNT})x(?P<rollouts>{_COUNT})x(?P<depth>{_COUNT}|end)(?:{_BUDGET})?"
_FORMS = (
    "Write none, best-of-3, 3x3x5 (candidates x rollouts x utterances), 10x5xend, or with a budget 8x1x3@2s or "
    "8x1x3@500t."
)


@dataclass(frozen=True)
class Lookahead:
    """How far a planner looks ahead before it replies.

    Attributes:
        candidates: How many replies are proposed.
        rollouts: How many futures are simulated for each candidate. Under a budget, it is how many of a candidate's
            rollouts advance at a time.
        depth: The most utterances that a rollout has after the candidate. It stops sooner if the dialogue ends.
        seconds: The budget of one decision in seconds, if it has one.
        tokens: The budget of one decision in generated tokens, if it has one.
        to_the_end: Whether the rollouts are meant to reach the end of the dialogue. `depth` is then the limit.
    """

    candidates: int
    rollouts: int = 0
    depth: int = 0
    seconds: float | None = None
    tokens: int | None = None
    to_the_end: bool = False

    @classmethod
    def parse(cls, text: str) -> "Lookahead":
        """Read a mode such as "none", "best-of-3", "3x3x5", "10x5xend" or "8x1x3@500t", and check its limits."""
        lookahead = cls._read(text)
        too_large = (
            lookahead.candidates > MAX_CANDIDATES
            or lookahead.candidates * lookahead.rollouts > MAX_ROLLOUTS
            or lookahead.depth > MAX_DEPTH
        )
        if too_large:
            raise HeadwayError(
                f"{text} is past the limits of {MAX_CANDIDATES} candidates, {MAX_ROLLOUTS} rollouts in all "
                f"and {MAX_DEPTH} utterances."
            )
        return lookahead

    @classmethod
    def chosen(cls, text: str | None, usual: str, has_scorer: bool) -> "Lookahead":
        """Read the mode that was asked for. Without one, it is `usual`, or "none" if nothing can score the replies."""
        lookahead = cls.parse(text or (usual if has_scorer else "none"))
        if lookahead.ranks and not has_scorer:
            raise HeadwayError(f"--rollouts {text} needs a --progression model, to choose among the replies.")
        return lookahead

    @classmethod
    def _read(cls, text: str) -> "Lookahead":
        mode = text.strip().lower().replace("×", "x")
        if mode == "none":
            return cls(candidates=1)
        if found := re.fullmatch(_BEST_OF, mode):
            return cls(candidates=int(found["candidates"]))
        if found := re.fullmatch(_ROLLOUTS, mode):
            return cls(
                candidates=int(found["candidates"]),
                rollouts=int(found["rollouts"]),
                depth=MAX_DEPTH if found["depth"] == "end" else int(found["depth"]),
                seconds=float(found["seconds"]) if found["seconds"] else None,
                tokens=int(found["tokens"]) if found["tokens"] else None,
                to_the_end=found["depth"] == "end",
            )
        raise HeadwayError(f"'{text}' is no way to look ahead. {_FORMS}")

    @property
    def ranks(self) -> bool:
        """Whether replies are scored. If not, the first one is taken."""
        return self.candidates > 1 or self.depth > 0

    @property
    def has_budget(self) -> bool:
        """Whether a budget, and not a fixed number of rollouts, decides when a decision is made."""
        return self.seconds is not None or self.tokens is not None

    @property
    def decoding(self) -> str:
        """The name of the default decoding. Beams would use up a budget, or make whole futures too dear."""
        return "sample" if self.has_budget or self.to_the_end else "beam"

    def __str__(self) -> str:
        if not self.rollouts:
            return "none" if self.candidates == 1 else f"best-of-{self.candidates}"
        size = f"{self.candidates}x{self.rollouts}x{'end' if self.to_the_end else self.depth}"
        if self.seconds is not None:
            return f"{size}@{self.seconds:g}s"
        if self.tokens is not None:
            return f"{size}@{self.tokens}t"
        return size


class Rules(NamedTuple):
    """When a dialogue ends. It also does when a side says nothing.

    Attributes:
        limit: How many more turns it may have, counting both sides'.
        closing: A text that ends it when a side says it, such as Deal or No Deal's `<selection>`.
    """

    limit: int
    closing: str | None = None

    def ends_with(self, text: str) -> bool:
        """Say whether a turn with this text ends the dialogue."""
        return not text or (self.closing is not None and self.closing in text)


class EnvironmentSettings(Settings):
    """Which environment to play in, and its options. One that is null has the default of that kind of environment.

    Attributes:
        flags: How an error names a setting. A command whose flags are spelled otherwise sets this in a subclass.
    """

    flags: ClassVar[str] = "--env.{}"

    path: str = Field(
        min_length=1, description="the environment: deal, a prepared corpus, a file of role cards or a Python file"
    )
    user: str | None = Field(None, description="the generator, chat model or endpoint that plays the user")
    progression: str | None = Field(
        None, description="for a corpus, the progression model whose forecast is the outcome"
    )
    opening: int | None = Field(
        None,
        ge=0,
        description="for a corpus, how many real turns a scenario begins with; null is 2, or 0 if most "
        "dialogues have briefs",
    )
    judge: str | None = Field(None, description="for role cards, the chat model that scores each dialogue")
    task: str | None = Field(
        None, description="for role cards, the task that gives the goal and the metrics; null is support"
    )
    timeout: float | None = Field(
        None, gt=0, le=86_400, description="for a Python file, the seconds that each call may take; null is 60"
    )
    turns: int | None = Field(
        None, ge=1, le=MAX_TURNS, description="the most turns that each side has; null is the environment's own limit"
    )
    temperature: float | None = Field(
        None, ge=0, le=100, description="the temperature at which generators speak; null is 0.8, or 0.5 on deal"
    )

    @field_validator("temperature")
    @classmethod
    def _can_be_sampled_at(cls, temperature: float | None) -> float | None:
        if temperature and temperature < 0.01:
            raise ValueError("it must be 0, or at least 0.01")
        return temperature

    @property
    def location(self) -> Path:
        """The environment's file or folder."""
        return Path("data", DEAL) if self.path == DEAL else Path(self.path).expanduser()

    def flag(self, name: str) -> str:
        """Return the flag with which the user sets one of these settings."""
        return self.flags.format(name)


@dataclass(frozen=True)
class Parts:
    """Which parts of the DyCoP agent are switched on. With none of them, it is a prompted chat model.

    Attributes:
        windowed: Whether it sees only the recent turns even with no memory and no retriever. With either, it does.
    """

    memory: bool = True
    retriever: bool = True
    planner: bool = True
    windowed: bool = False


# The whole agent, the baseline, the baseline with the agent's view of the history, and the paper's three ablations.
VARIANTS = {
    "dycop": Parts(),
    "prompted": Parts(memory=False, retriever=False, planner=False),
    "windowed": Parts(memory=False, retriever=False, planner=False, windowed=True),
    "no-memory": Parts(memory=False),
    "no-retriever": Parts(retriever=False),
    "no-planner": Parts(planner=False),
}
