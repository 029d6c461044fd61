"""The agents' options. This module imports nothing heavy, so that a mistyped option fails at once."""

import re
from dataclasses import dataclass

from headway.core.errors import HeadwayError

DEFAULT_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_USER = "haidequanbu/ESC-Role"

MAX_CANDIDATES = 64
MAX_ROLLOUTS = 256  # This counts the rollouts of all the candidates together.
MAX_DEPTH = 32

_COUNT = r"[1-9]\d{0,8}"
_BUDGET = r"@(?:(?P<seconds>\d*\.?\d+)s|(?P<tokens>\d{1,9})t)"
_BEST_OF = rf"best-of-(?P<candidates>{_COUNT})"
_ROLLOUTS = rf"(?P<candidates>{_COUNT})x(?P<rollouts>{_COUNT})x(?P<depth>{_COUNT})(?:{_BUDGET})?"
_FORMS = "Write none, best-of-3, 3x3x5 (candidates x rollouts x utterances), or with a budget 8x1x3@2s or 8x1x3@500t."


@dataclass(frozen=True)
class Lookahead:
    """How far a planner looks ahead before it replies.

    Attributes:
        candidates: How many replies are proposed.
        rollouts: How many futures are simulated for each candidate. Under a budget, it is how many of a candidate's
            rollouts advance at a time.
        depth: How many utterances a rollout has after the candidate.
        seconds: The budget of one decision in seconds, if it has one.
        tokens: The budget of one decision in generated tokens, if it has one.
    """

    candidates: int
    rollouts: int = 0
    depth: int = 0
    seconds: float | None = None
    tokens: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Lookahead":
        """Read a mode such as "none", "best-of-3", "3x3x5", "8x1x3@2s" or "8x1x3@500t", and check its limits."""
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
                depth=int(found["depth"]),
                seconds=float(found["seconds"]) if found["seconds"] else None,
                tokens=int(found["tokens"]) if found["tokens"] else None,
            )
        raise HeadwayError(f"'{text}' is no way to look ahead. {_FORMS}")

    @property
    def has_budget(self) -> bool:
        """Whether a budget, and not a fixed number of rollouts, decides when a decision is made."""
        return self.seconds is not None or self.tokens is not None

    @property
    def decoding(self) -> str:
        """The name of the default decoding. Beams would spend a budget on the candidates alone."""
        return "sample" if self.has_budget else "beam"

    def __str__(self) -> str:
        if not self.rollouts:
            return "none" if self.candidates == 1 else f"best-of-{self.candidates}"
        size = f"{self.candidates}x{self.rollouts}x{self.depth}"
        if self.seconds is not None:
            return f"{size}@{self.seconds:g}s"
        if self.tokens is not None:
            return f"{size}@{self.tokens}t"
        return size


@dataclass(frozen=True)
class Parts:
    """Which parts of the DyCoP agent are switched on. With none of them, it is a prompted chat model."""

    memory: bool = True
    retriever: bool = True
    planner: bool = True


# The whole agent, the baseline, and the paper's three ablations.
VARIANTS = {
    "dycop": Parts(),
    "prompted": Parts(memory=False, retriever=False, planner=False),
    "no-memory": Parts(memory=False),
    "no-retriever": Parts(retriever=False),
    "no-planner": Parts(planner=False),
}
