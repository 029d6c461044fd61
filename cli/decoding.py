"""The decoding options that `reply` and `selfplay` share."""

from argparse import Namespace
from dataclasses import replace

from headway.models.settings import DECODINGS, Sampling


def sampling_of(options: Namespace, default: str) -> Sampling:
    given = {
        name: getattr(options, name) for name in ("beams", "temperature", "top_k", "top_p", "no_repeat", "min_tokens")
    }
    base = DECODINGS[options.decoding or default]
    given["max_tokens"] = options.max_tokens or max(base.max_tokens, options.min_tokens or 0)
    return replace(base, **{name: value for name, value in given.items() if value is not None})
