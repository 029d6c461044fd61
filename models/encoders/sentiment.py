"""Utterance sentiment in [-1, 1]: the expectation over a classifier's classes."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedTokenizerFast

from headway.core.errors import HeadwayError
from headway.datamodules.corpora.source import PAPER_SENTIMENT_MODEL
from headway.datamodules.schema import Dialogue, speech_only
from headway.models.encoders.utterances import UtteranceModel
from headway.models.loading.pretrained import hide_weight_bars

# Its config says only LABEL_0 to LABEL_2; its model card gives their meaning.
_PAPER_LABELS = {"LABEL_0": "negative", "LABEL_1": "neutral", "LABEL_2": "positive"}
_VALUES = {"negative": -1.0, "neg": -1.0, "neutral": 0.0, "neu": 0.0, "positive": 1.0, "pos": 1.0}


def class_values(model: str, labels: Sequence[str], given: Sequence[str] | None = None) -> list[float]:
    """Return the worth of each class, in the classifier's own order. `given` names them, if its labels do not."""
    meanings = _PAPER_LABELS if model == PAPER_SENTIMENT_MODEL else {}
    names = given or [meanings.get(label, label) for label in labels]
    if len(names) != len(labels) or any(name.lower() not in _VALUES for name in names):
        raise HeadwayError(
            f"Cannot tell which of the classes of {model} ({', '.join(labels)}) are negative, neutral and positive. "
            "Name each in order, for example --sentiment-labels negative,neutral,positive."
        )
    return [_VALUES[name.lower()] for name in names]


class Sentiment(UtteranceModel):
    """Scores utterances with a sentiment classifier. `labels` names its classes, if its own labels do not."""

    label = "sentiment"

    def __init__(
        self, model: str, labels: Sequence[str] | None = None, cache: bool = False, int8: bool = False
    ) -> None:
        hide_weight_bars()
        try:
            tokenizer = cast(PreTrainedTokenizerFast, AutoTokenizer.from_pretrained(model))
            network = AutoModelForSequenceClassification.from_pretrained(model, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise HeadwayError(
                f"Cannot load the sentiment model {model}: {str(error).strip().splitlines()[0]}\n"
                "Choose another, such as distilbert/distilbert-base-uncased-finetuned-sst-2-english "
                "(with --sentiment-model for `prepare`, or --model.sentiment in a recipe)."
            ) from None
        super().__init__(network, tokenizer, cache, int8)
        config = network.config
        self.values = class_values(model, [config.id2label[i] for i in range(config.num_labels)], labels)

    def read(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return the logits, [utterance, class]."""
        return self.network(**inputs).logits

    def score(self, texts: Sequence[str]) -> list[float]:
        """Return each text's sentiment."""
        probabilities = torch.from_numpy(self(texts)).softmax(-1)
        return (probabilities @ torch.tensor(self.values)).tolist()

    def annotate(self, dialogues: Sequence[Dialogue]) -> None:
        """Give each dialogue the attribute `sentiment`: the mean over its messages."""
        histories = [speech_only(dialogue).messages for dialogue in dialogues]
        scores = iter(self.score([message.content for history in histories for message in history]))
        for dialogue, history in zip(dialogues, histories, strict=True):
            dialogue.attributes["sentiment"] = sum(next(scores) for _ in history) / len(history)
