"""Preparing a corpus with a sentiment model at hand, which `datamodules` may not import."""

from collections.abc import Sequence
from functools import partial

from headway.datamodules.preparation.prepare import prepare
from headway.datamodules.schema import Dialogue


def _label_sentiment(dialogues: Sequence[Dialogue], model: str, labels: Sequence[str] | None) -> None:
    # Most corpora need no model, and so should not wait for torch to be imported.
    from headway.models.encoders.sentiment import Sentiment

    Sentiment(model, labels, cache=True).annotate(dialogues)


prepare_corpus = partial(prepare, label_sentiment=_label_sentiment)
