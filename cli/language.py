"""What `evaluate` and `compare` share when they are given tuned language models."""

from headway.cli.flags import FlagGroup
from headway.cli.values import whole_number


def add_replies_flag(group: FlagGroup) -> None:
    """Add `--replies`, the number of turns that the models answer side by side."""
    group.add_argument(
        "--replies",
        type=whole_number,
        metavar="N",
        help="how many turns the models reply to, side by side (default: 20, or 100 with --judge)",
    )


def refuse_failed_judgments(failed: int) -> None:
    """End the command with an error if the judge failed on any turns, so that a script can tell."""
    from headway.core.errors import HeadwayError

    if failed:
        raise HeadwayError(f"The judge failed on {failed} turns, which its figures leave out.")
