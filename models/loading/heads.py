"""The kinds of network that Headway loads, each named by the head that it ends in."""

from dataclasses import dataclass
from typing import Any

import transformers


@dataclass(frozen=True)
class Head:
    """Which transformers class loads a network, and what a new one-number head predicts.

    Attributes:
        auto_class: One of transformers' `AutoModel` classes. They share no public base class.
        label: The name of the number, for a head that replaces the pretrained one.
        problem_type: transformers' name for that head's loss.
    """

    auto_class: Any
    label: str | None = None
    problem_type: str | None = None


NO_HEAD = Head(transformers.AutoModel)
MASKED_LM = Head(transformers.AutoModelForMaskedLM)
CAUSAL_LM = Head(transformers.AutoModelForCausalLM)
ACCEPTABILITY = Head(transformers.AutoModelForSequenceClassification, "acceptability", "regression")
INTENT = Head(transformers.AutoModelForSequenceClassification, "intent", "multi_label_classification")
