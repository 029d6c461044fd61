"""Inference with a fine-tuned encoder: the progression regressor and the intent classifier."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from headway.datamodules.batching.steps import pack_rows
from headway.datamodules.schema import said_by
from headway.datamodules.text.rendering import TranscriptRenderer
from headway.models.kernels.first_token import keep_first_token
from headway.models.loading.heads import ACCEPTABILITY, INTENT, Head
from headway.models.loading.pretrained import load_trained
from headway.models.scorers.base import History, Scorer, Trace


class _Encoder:
    def __init__(self, model: str | Path, family: str, head: Head, int8: bool = False) -> None:
        self.network, tokenizer, info = load_trained(model, family, head, "int8" if int8 else "fp32")
        self.renderer = TranscriptRenderer(tokenizer, info["context_tokens"])
        keep_first_token(self.network)

    @torch.inference_mode()
    def read(self, rows: Sequence[Sequence[int]]) -> Trace:
        """Each row's output, and its first token's embedding."""
        values = np.empty(len(rows), dtype=np.float32)
        states = np.empty((len(rows), self.network.config.hidden_size), dtype=np.float32)
        embeddings = []
        with self.network.base_model.register_forward_hook(lambda _m, _i, output: embeddings.append(output[0][:, 0])):
            for batch, inputs in pack_rows(rows, self.renderer.tokenizer.pad_token_id, self.network.device):
                values[batch] = self.network(**inputs).logits[:, 0].float().cpu().numpy()
                states[batch] = embeddings.pop().float().cpu().numpy()
        return Trace(values, states)


class Regressor(_Encoder, Scorer):
    @classmethod
    def load(cls, model: str | Path, int8: bool, cache: bool) -> "Regressor":
        return cls(model, "progression", ACCEPTABILITY, int8)

    def trace(self, histories: Sequence[History], ends_only: bool = False) -> list[Trace]:
        ends = [range(len(history) if ends_only else 1, len(history) + 1) for history in histories]
        whole = self.read(
            [self.renderer.ending(h[:end]) for h, some in zip(histories, ends, strict=True) for end in some]
        )
        cuts = np.cumsum([len(some) for some in ends])[:-1]
        return list(map(Trace, np.split(whole.values, cuts), np.split(whole.states, cuts)))


class IntentClassifier(_Encoder):
    def __init__(self, model: str | Path) -> None:
        super().__init__(model, "intent", INTENT)

    def probabilities(self, histories: Sequence[History]) -> list[float]:
        logits = self.read([self.renderer.ending(said_by("user", history)) for history in histories]).values
        return torch.from_numpy(logits).sigmoid().tolist()
