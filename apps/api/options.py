"""The keyword arguments that the functions share. Each is the command's flag of that name, with underscores.

The flags' help describes them, and docs/reference/api.md lists them with it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

from headway.core.errors import HeadwayError, suggest

if TYPE_CHECKING:
    from headway.apps.api.sources import Log, PathLike


class LogOptions(TypedDict, total=False):
    """How a chat log is read, where the usual names of columns and speakers do not settle it."""

    id_column: str | None
    speaker_column: str | None
    text_column: str | None
    messages_column: str | None
    opening_column: str | None
    order_column: str | None
    private_column: str | None
    act_column: str | None
    acts: Mapping[str, str] | str | None
    assistant: Sequence[str] | None
    user: Sequence[str] | None


class ScoreOptions(LogOptions, total=False):
    """The options of `score`, `score_rows` and `stream_scores`."""

    report: PathLike | None
    false_alarms: float | None
    int8: bool


class CorpusOptions(LogOptions, total=False):
    """The options of `prepare` and `dry_run`."""

    outcome: str | None
    outcomes: Log | None
    outcomes_id_column: str | None
    values: Mapping[str, float | None] | str | None
    decimal_mark: Literal[".", ","] | None
    attributes: Sequence[str] | None
    sentiment_model: str | None
    sentiment_labels: Sequence[str] | None
    seed: int
    split_by: Literal["dialogue", "participant"]
    keep_broken_pledges: bool
    keep_personal_details: bool
    mask_names: bool | str


class ChatOptions(TypedDict, total=False):
    """How chat models are asked. `evaluate`, `compare` and `trial` take these as the dictionary `chat`."""

    temperature: float
    max_tokens: int
    precision: Literal["auto", "fp32", "bf16", "int8"]
    concurrency: int
    timeout: float
    retries: int
    tuned_planner: PathLike


class ProgressionEvaluationOptions(TypedDict, total=False):
    """The options of `evaluate` for a progression model."""

    false_alarms: float | None
    folds: int | None
    ratings: Sequence[PathLike]
    int8: bool


class LanguageEvaluationOptions(TypedDict, total=False):
    """The options of `evaluate` for a language model."""

    base: PathLike | None
    limit: int | None
    replies: int | None
    judge: PathLike | None


class EvaluationOptions(ProgressionEvaluationOptions, LanguageEvaluationOptions, total=False):
    """The options of `evaluate`."""


class ComparisonOptions(TypedDict, total=False):
    """The options of `compare`. The first three are for progression models, and the others for language models."""

    seeds: int | None
    ratings: Sequence[PathLike]
    int8: bool
    limit: int | None
    replies: int | None
    judge: PathLike | None


class TrialOptions(TypedDict, total=False):
    """The options of `trial`."""

    split: Literal["validation", "test"]
    limit: int | None
    seeds: int
    seed: int
    guide: PathLike | None
    halves: PathLike | None
    user_recipe: PathLike | None
    outcome_recipe: PathLike | None
    logs_only: bool
    task: PathLike | None
    embedder: PathLike | None


_BESIDE_CHAT_OPTIONS = (EvaluationOptions, ComparisonOptions, TrialOptions)


def check_keywords(given: Iterable[str], kind: type) -> None:
    """Refuse a keyword that this kind of options lacks, and name the likely one."""
    known = kind.__annotations__
    for keyword in given:
        if keyword in known:
            continue
        by_flag = {flag_of(name): name for name in ChatOptions.__annotations__}
        chat_keyword = by_flag.get(flag_of(keyword)) if kind in _BESIDE_CHAT_OPTIONS else None
        hint = f"Give it as chat={{'{chat_keyword}': …}}." if chat_keyword else suggest(keyword, known)
        raise HeadwayError(f"There is no option '{keyword}'. {hint}")


def flag_of(keyword: str) -> str:
    """Return the flag that a keyword stands for. Errors name the flag, for the commands and for Python alike."""
    return "--max-new-tokens" if keyword == "max_tokens" else f"--{keyword.replace('_', '-')}"


def refuse_flags(misplaced_flags: Iterable[str], reason: str, hints: Mapping[str, str] | None = None) -> None:
    """Refuse the first of these flags, if there is one, rather than ignore it. `hints` say what the user may mean."""
    flag = next(iter(misplaced_flags), None)
    if flag is not None:
        raise HeadwayError(f"{flag} {reason}. {(hints or {}).get(flag, 'Leave it out.')}")
