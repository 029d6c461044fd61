"""Finding people's names with a named-entity model."""

import threading
from collections.abc import Iterator
from itertools import groupby

import torch
from transformers import AutoModelForTokenClassification

from headway.core.errors import HeadwayError
from headway.models.loading.heads import Head
from headway.models.loading.location import locate
from headway.models.loading.pretrained import load_model, load_tokenizer

_PERSON_LABELS = ("PER", "PERSON")
_OVERLAP = 16  # The windows of a long text share this many tokens, so that each name is whole in one of them.


class Names:
    """A `NameFinder` that runs a token classifier, one of whose classes is PER or PERSON."""

    def __init__(self, model: str) -> None:
        self.location = locate(model)
        self._tokenizer = load_tokenizer(self.location)
        self._network = load_model(self.location, Head(AutoModelForTokenClassification), dtype=torch.float32)
        self._network.to("cuda" if torch.cuda.is_available() else "cpu")
        self._tokenizer_lock = threading.Lock()  # Models on several threads may share this one.
        config = self._network.config
        self._max_tokens = min(self._tokenizer.model_max_length, config.max_position_embeddings - 2)
        self._person_classes = {
            index for index, label in (config.id2label or {}).items() if label.upper().split("-")[-1] in _PERSON_LABELS
        }
        if not self._person_classes:
            raise HeadwayError(f"{model} cannot find names: none of its classes is PER or PERSON.")

    def __call__(self, text: str) -> list[tuple[int, int]]:
        """Return the start and end of each name, in order. Neighbouring words make one name."""
        names: list[tuple[int, int]] = []
        for start, end in sorted(self._name_words(text)):
            if names and text[names[-1][1] : start] in ("", " ", "-", "'"):
                names[-1] = (names[-1][0], max(end, names[-1][1]))
            else:
                names.append((start, end))
        return names

    def _name_words(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield each word whose first token is classed as a person's, which is how such models are trained."""
        with self._tokenizer_lock:
            windows = self._tokenizer(
                text, truncation=True, max_length=self._max_tokens, stride=_OVERLAP, return_overflowing_tokens=True
            )
        for window in windows.encodings or ():
            with torch.inference_mode():
                logits = self._network(input_ids=torch.tensor([window.ids], device=self._network.device)).logits
            classes = logits[0].argmax(-1).tolist()
            for word, group in groupby(range(len(classes)), key=window.word_ids.__getitem__):
                tokens = list(group)
                if word is not None and classes[tokens[0]] in self._person_classes:
                    yield window.offsets[tokens[0]][0], window.offsets[tokens[-1]][1]
