"""The flags of the commands in which a generator writes replies and a progression model ranks them."""

from argparse import Namespace
from typing import TYPE_CHECKING

from headway.cli.flags import FlagGroup
from headway.cli.values import positive_number, whole_number

if TYPE_CHECKING:
    from headway.models.settings import Sampling

MODES_HELP = "none, best-of-3, 3x3x5 (candidates x rollouts x utterances), 10x5xend, or with a budget 8x1x3@2s or @500t"


def add_rollouts_flag(group: FlagGroup, default: str) -> None:
    """Add `--rollouts`, which says how far to look ahead."""
    explained = f"{MODES_HELP} (default: {default}, or none without --progression)"
    group.add_argument("--rollouts", metavar="MODE", help=explained)


def add_rollout_model_flags(group: FlagGroup, must_rank: bool = True) -> None:
    """Add `--generator` and `--progression`, the two models that rollouts need."""
    group.add_argument("--generator", required=True, metavar="MODEL", help="a generator run, model folder or Hub id")
    group.add_argument("--progression", required=must_rank, metavar="MODEL", help="the model that ranks the candidates")


def add_decoding_flags(group: FlagGroup) -> None:
    """Add `--decoding` and the flags that adjust it. `sampling_of` reads them."""
    group.add_argument(
        "--decoding",
        choices=("beam", "sample", "greedy"),
        help="default: beam, the paper's; sample under a budget or to the end",
    )
    group.add_argument("--beams", type=positive_number, metavar="N", help="this and the next four adjust --decoding")
    group.add_argument("--temperature", type=float, metavar="T", help="0 does not sample")
    group.add_argument("--top-k", type=positive_number, metavar="K", help="default: 50")
    group.add_argument("--top-p", type=float, metavar="P", help="default: 0.95")
    group.add_argument(
        "--no-repeat", type=whole_number, metavar="N", help="no N tokens in a row occur twice; 0 for off"
    )
    group.add_argument("--min-new-tokens", dest="min_tokens", type=whole_number, metavar="N", help="in an utterance")
    group.add_argument("--max-new-tokens", dest="max_tokens", type=positive_number, metavar="N", help="default: 64")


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
