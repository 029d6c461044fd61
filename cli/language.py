"""What `evaluate` and `compare` share when they are given tuned language models."""

from argparse import Namespace
from typing import TYPE_CHECKING

from headway.cli.chat_models import backend_options_of
from headway.cli.flags import FlagGroup
from headway.cli.values import whole_number

if TYPE_CHECKING:
    from headway.evaluation.language.evaluate import LanguageOptions
    from headway.evaluation.language.presenting import Findings


def add_replies_flag(group: FlagGroup) -> None:
    """Add `--replies`, the number of turns that the models answer side by side."""
    group.add_argument(
        "--replies",
        type=whole_number,
        metavar="N",
        help="how many turns the models reply to, side by side (default: 20, or 100 with --judge)",
    )


def options_of(options: Namespace) -> "LanguageOptions":
    """Return the library's options. The judge does not sample, so that its choices can be repeated."""
    from dataclasses import replace

    from headway.evaluation.language.evaluate import LanguageOptions

    backends = replace(backend_options_of(options), temperature=0)
    return LanguageOptions(
        split=options.split, limit=options.limit, replies=options.replies, judge=options.judge, backends=backends
    )


def require_every_judgment(findings: "Findings") -> None:
    """End the command with an error if the judge failed on any turn, so that a script can tell."""
    refuse_failed_judgments(findings.failed_judgments)


def refuse_failed_judgments(failed: int) -> None:
    """End the command with an error unless this number of failed turns is 0."""
    from headway.core.errors import HeadwayError

    if failed:
        raise HeadwayError(f"The judge failed on {failed} turns, which its figures leave out.")
