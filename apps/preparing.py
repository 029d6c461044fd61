"""Preparing a corpus with models for sentiment and names at hand, which `datamodules` may not import."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from headway.datamodules.preparation.prepare import prepare
from headway.datamodules.privacy.masker import NameFinder
from headway.datamodules.schema import Dialogue


def _label_sentiment(dialogues: Sequence[Dialogue], model: str, labels: Sequence[str] | None) -> None:
    # Most corpora need no model, and so should not wait for torch to be imported.
    from headway.models.encoders.sentiment import Sentiment

    Sentiment(model, labels, cache=True).annotate(dialogues)


def _load_names(model: str) -> NameFinder:
    from headway.models.masking import load_names

    return load_names(model)


# This takes the arguments of `prepare`, and can also label sentiment and mask names.
prepare_corpus = partial(prepare, label_sentiment=_label_sentiment, load_names=_load_names)


def short_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest for the terminal: without empty entries, and with only the names of acceptability's terms.

    The manifest's file keeps each term's statistics.
    """
    short = {key: value for key, value in manifest.items() if value is not None}
    formula = manifest["acceptability"]
    if formula:
        other_terms = list(formula["terms"])[1:]
        short["acceptability"] = {"primary": formula["primary"], "others": ", ".join(other_terms)}
    return short
