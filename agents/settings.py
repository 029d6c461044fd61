"""The agents' options. Imports nothing heavy, so that a mistyped one fails at once."""

import re
from dataclasses import dataclass

from headway.core.errors import HeadwayError

MAX_CANDIDATES, MAX_ROLLOUTS, MAX_DEPTH = 64, 256, 32  # rollouts over all the candidates
_FORMS = "Write none, best-of-3, 3x3x5 (candidates x rollouts x utterances), or with a budget 8x1x3@2s or 8x1x3@500t."


@dataclass(frozen=True)
class Lookahead:
    candidates: int
    rollouts: int = 0  # of each candidate; under a budget, how many of its rollouts advance at a time
    depth: int = 0
    seconds: float | None = None
    tokens: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Lookahead":
        typed = text.strip().lower().replace("×", "x")
        if best := re.fullmatch(r"best-of-([1-9]\d{0,8})|none", typed):
            found = cls(int(best[1] or 1))
        elif shape := re.fullmatch(
            r"([1-9]\d{0,8})x([1-9]\d{0,8})x([1-9]\d{0,8})(?:@(?:(\d*\.?\d+)s|(\d{1,9})t))?", typed
        ):
            seconds, tokens = shape[4] and float(shape[4]), shape[5] and int(shape[5])
            found = cls(int(shape[1]), int(shape[2]), int(shape[3]), seconds, tokens)  # type: ignore[arg-type]
        else:
            raise HeadwayError(f"'{text}' is no way to look ahead. {_FORMS}")
        if (
            found.candidates > MAX_CANDIDATES
            or found.candidates * found.rollouts > MAX_ROLLOUTS
            or found.depth > MAX_DEPTH
        ):
            raise HeadwayError(
                f"{text} is past the limits of {MAX_CANDIDATES} candidates, {MAX_ROLLOUTS} rollouts in all "
                f"and {MAX_DEPTH} utterances."
            )
        return found

    @property
    def has_budget(self) -> bool:
        return self.seconds is not None or self.tokens is not None

    @property
    def decoding(self) -> str:
        """The default. Beams would spend a budget on the candidates alone."""
        return "sample" if self.has_budget else "beam"

    def __str__(self) -> str:
        if not self.rollouts:
            return "none" if self.candidates == 1 else f"best-of-{self.candidates}"
        budget = f"@{self.seconds:g}s" if self.seconds is not None else f"@{self.tokens}t" if self.has_budget else ""
        return f"{self.candidates}x{self.rollouts}x{self.depth}{budget}"


@dataclass(frozen=True)
class Parts:
    """The DyCoP agent's. With none, it is a prompted chat model."""

    memory: bool = True
    retriever: bool = True
    planner: bool = True


DEFAULT_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_USER = "haidequanbu/ESC-Role"
VARIANTS = {
    "dycop": Parts(),
    "prompted": Parts(False, False, False),
    "no-memory": Parts(memory=False),
    "no-retriever": Parts(retriever=False),
    "no-planner": Parts(planner=False),
}
