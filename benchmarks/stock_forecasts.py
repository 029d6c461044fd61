"""Forecasts on a spreadsheet with pandas and transformers, from a fitted `progression/best`.

The encoders take nearly all the time, and they are the peer's own. The fitted linear models, which are scikit-learn's
hashing and NumPy's products, are applied by Headway's code on both sides.
"""

import time

import numpy as np
import pandas as pd
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from headway.datamodules.schema import Message
from headway.models.encoders.sentiment import class_values
from headway.models.forecast.forecaster import Forecaster
from headway.models.loading.location import locate
from headway.models.scorers.blend import BlendNotes, BlendScorer
from headway.models.scorers.frozen import by_message, read_fitted

_BATCH_SIZES = (16, 64)
_TRIAL_TEXTS = 128


class StockEncoders:
    """Encodes each distinct text once, in batches of like length, as sentence-transformers does."""

    def __init__(self, locations):
        self.tokenizers = {role: AutoTokenizer.from_pretrained(model) for role, model in locations.items()}
        self.embedder = AutoModel.from_pretrained(locations["embedding"], dtype=torch.float32)
        self.classifier = AutoModelForSequenceClassification.from_pretrained(
            locations["sentiment"], dtype=torch.float32
        )
        labels = [label for _, label in sorted(self.classifier.config.id2label.items())]
        self.values = torch.tensor(class_values(locations["sentiment"], labels))
        self.batch_size = _BATCH_SIZES[0]

    def _inputs(self, role, network, texts):
        tokenizer = self.tokenizers[role]
        longest = min(tokenizer.model_max_length, network.config.max_position_embeddings - 2)
        return tokenizer(texts, padding=True, truncation=True, max_length=longest, return_tensors="pt")

    @torch.inference_mode()
    def _encode_batch(self, texts):
        inputs = self._inputs("embedding", self.embedder, texts)
        states = self.embedder(**inputs).last_hidden_state
        embeddings = torch.nn.functional.normalize((states * inputs["attention_mask"][..., None]).sum(1), dim=-1)
        logits = self.classifier(**self._inputs("sentiment", self.classifier, texts)).logits
        return np.column_stack([embeddings, logits.softmax(-1) @ self.values])

    def in_order_of_tokens(self, texts):
        distinct = list(dict.fromkeys(texts))
        lengths = map(len, self.tokenizers["sentiment"](distinct)["input_ids"])
        return [text for _, text in sorted(zip(lengths, distinct, strict=True))]

    def encode(self, texts):
        ordered = self.in_order_of_tokens(texts)
        batches = (ordered[start : start + self.batch_size] for start in range(0, len(ordered), self.batch_size))
        found = dict(zip(ordered, np.concatenate(list(map(self._encode_batch, batches))), strict=True))
        return np.stack([found[text] for text in texts])

    def choose_batch_size(self, texts):
        """Take the batch size that is faster on texts of middling length."""
        ordered = self.in_order_of_tokens(texts)
        trial = ordered[max(0, len(ordered) - _TRIAL_TEXTS) // 2 :][:_TRIAL_TEXTS]
        self.encode(trial[:2])
        seconds = {}
        for batch_size in _BATCH_SIZES:
            self.batch_size = batch_size
            started = time.perf_counter()
            self.encode(trial)
            seconds[batch_size] = time.perf_counter() - started
        self.batch_size = min(seconds, key=seconds.get)

    def __call__(self, histories):
        return by_message(self.encode, histories)


def score(watch, model, sheet, out):
    """Time reading the sheet, forecasting at each row, and writing the sheet with that column."""
    notes, arrays = read_fitted(model)
    encoders = StockEncoders(notes["encoders"])
    scorer = BlendScorer(encoders, BlendNotes.model_validate(notes), arrays)
    scorer.forecaster = Forecaster.load(locate(model))
    is_csv = sheet.endswith(".csv")

    def read():
        return (pd.read_csv if is_csv else pd.read_excel)(sheet, dtype=str, keep_default_na=False)

    encoders.choose_batch_size(read()["text"].tolist())
    with watch:
        frame = read()
        histories = [
            [Message(role=role, content=text) for role, text in zip(chat["speaker"], chat["text"], strict=True)]
            for _, chat in frame.groupby("chat_id", sort=False)
        ]
        frame["forecast"] = np.concatenate(scorer.forecasts(histories))
        (frame.to_csv if is_csv else frame.to_excel)(out, index=False)
