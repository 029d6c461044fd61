"""The flags of the commands in which a generator writes replies and a progression model ranks them."""

from argparse import Namespace
from typing import TYPE_CHECKING

from headway.cli.flags import FlagGroup
from headway.cli.values import positive_number, whole_number

if TYPE_CHECKING:
    from headway.models.settings import Sampling

MODES_HELP = (
    "none, best-of-3, 3x3x5 (candidates x rollouts x utterances), 10x5xend (to the dialogue's end), "
    "or with a budget in seconds or tokens, as in 8x1x3@2s and 8x1x3@500t"
)


def add_rollouts_flag(group: FlagGroup, default: str) -> None:
    """Add `--rollouts`, which says how far to look ahead."""
    explained = f"how far to look ahead: {MODES_HELP} (default: {default}, or none without --progression)"
    group.add_argument("--rollouts", metavar="MODE", help=explained)


def add_rollout_model_flags(group: FlagGroup, must_rank: bool = True) -> None:
    """Add `--generator` and `--progression`, the two models that rollouts need."""
    group.add_argument(
        "--generator",
        required=True,
        metavar="MODEL",
        help="the model that writes candidates and rollouts: a generator run, a model folder or a Hub id",
    )
    group.add_argument(
        "--progression", required=must_rank, metavar="MODEL", help="the progression model that ranks the candidates"
    )


def add_decoding_flags(group: FlagGroup) -> None:
    """Add `--decoding` and the flags that adjust it. `sampling_of` reads them."""
    group.add_argument(
        "--decoding",
        choices=("beam", "sample", "greedy"),
        help="how the generator chooses tokens (default: beam; sample if the rollouts have a budget or run to the end)",
    )
    group.add_argument(
        "--beams",
        type=positive_number,
        metavar="N",
        help="the number of beams (default: 6 for beam decoding, otherwise 1)",
    )
    group.add_argument(
        "--temperature",
        type=float,
        metavar="T",
        help="the sampling temperature; 0 takes the likeliest tokens (default: 1.5 for beam, 0.8 for sample)",
    )
    group.add_argument(
        "--top-k", type=positive_number, metavar="K", help="sample only from the K likeliest tokens (default: 50)"
    )
    group.add_argument(
        "--top-p",
        type=float,
        metavar="P",
        help="sample only from the likeliest tokens whose probabilities add up to P (default: 0.95)",
    )
    group.add_argument(
        "--no-repeat",
        type=whole_number,
        metavar="N",
        help="let no run of N tokens occur twice in a dialogue; 0 allows repeats (default: 6, or 0 for greedy)",
    )
    group.add_argument(
        "--min-new-tokens",
        dest="min_tokens",
        type=whole_number,
        metavar="N",
        help="the fewest tokens in an utterance (default: 1)",
    )
    group.add_argument(
        "--max-new-tokens",
        dest="max_tokens",
        type=positive_number,
        metavar="N",
        help="the most tokens in an utterance (default: 64)",
    )


def sampling_of(options: Namespace, default: str) -> "Sampling":
    """Return the preset that `--decoding` names, or else the `default` one, as the other flags adjust it."""
    from dataclasses import replace

    from headway.models.settings import DECODINGS

    preset = DECODINGS[options.decoding or default]
    names = ("beams", "temperature", "top_k", "top_p", "no_repeat", "min_tokens")
    changes = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    # A minimum above the preset's maximum raises that maximum, unless the user set a maximum too.
    changes["max_tokens"] = options.max_tokens or max(preset.max_tokens, options.min_tokens or 0)
    return replace(preset, **changes)
