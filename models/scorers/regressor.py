"""Inference with a fine-tuned encoder: the progression regressor and the intent classifier."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from headway.datamodules.batching.steps import Tensors, pack_rows
from headway.datamodules.schema import said_by
from headway.datamodules.text.rendering import TranscriptRenderer
from headway.models.kernels.attention.encoder import keep_first_token
from headway.models.kernels.half_precision import HalfPrecision
from headway.models.loading.for_inference import load_trained
from headway.models.loading.heads import ACCEPTABILITY, INTENT, Head
from headway.models.masking import input_masker
from headway.models.scorers.base import History, Scorer, Trace


class _Encoder:
    """A trained encoder whose head gives one number a transcript."""

    def __init__(self, model: str | Path, family: str, head: Head, int8: bool = False) -> None:
        loaded = load_trained(model, family, head, "int8" if int8 else "fp32")
        self.network = loaded.network
        self.info = loaded.info
        self.renderer = TranscriptRenderer(loaded.tokenizer, loaded.info["context_tokens"])
        self._precision = HalfPrecision(self.network, wanted=loaded.fast_paths)
        if loaded.fast_paths:
            keep_first_token(self.network)

    def _outputs(self, inputs: Tensors) -> tuple[Tensor, Tensor]:
        """Return each row's number, [row], and its first token's embedding, [row, hidden]."""
        embeddings = []
        with self.network.base_model.register_forward_hook(lambda _m, _i, output: embeddings.append(output[0][:, 0])):
            values = self.network(**inputs).logits[:, 0]
        return values.float(), embeddings[0].float()

    @torch.inference_mode()
    def read(self, rows: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
        """Return the output and the first token's embedding for each row of token ids."""
        values = np.empty(len(rows), dtype=np.float32)
        states = np.empty((len(rows), self.network.config.hidden_size), dtype=np.float32)
        for batch, inputs in pack_rows(rows, self.renderer.tokenizer.pad_token_id, self.network.device):
            batch_values, batch_states = self._precision.run(partial(self._outputs, inputs))
            values[batch] = batch_values.cpu().numpy()
            states[batch] = batch_states.cpu().numpy()
        return values, states


class Regressor(_Encoder, Scorer):
    """The supervised progression model, which reads the transcript up to each message."""

    @classmethod
    def load(cls, model: str | Path, int8: bool, cache: bool) -> "Regressor":
        """Load a run of the progression family. It has nothing to cache."""
        return cls(model, "progression", ACCEPTABILITY, int8)

    def trace_speech(
        self, histories: Sequence[History], pasts: Sequence[History | None], ends_only: bool
    ) -> Iterator[tuple[Trace, History]]:
        """Trace each history. A past is the earlier messages that can still be within the context."""
        wholes = [[*(past or ()), *history] for history, past in zip(histories, pasts, strict=True)]
        prefixes: list[tuple[History, int]] = []
        cuts = [0]
        for history, whole in zip(histories, wholes, strict=True):
            row_count = 1 if ends_only else len(history)
            prefixes += [(whole, end + 1) for end in range(len(whole) - row_count, len(whole))]
            cuts.append(len(prefixes))
        reach = self.renderer.context_tokens  # No more messages fit, since each has at least one token.
        values, states = self.read(self.renderer.endings(whole[max(0, end - reach) : end] for whole, end in prefixes))
        for whole, (start, stop) in zip(wholes, pairwise(cuts), strict=True):
            yield Trace(values[start:stop], states[start:stop], evidence=values[start:stop, None]), whole[-reach:]

    def stop_caching(self) -> None:
        """Do nothing, since it has no disk cache."""


class IntentClassifier(_Encoder):
    """Tells from the user's side of a dialogue whether they say that they will do what is asked."""

    def __init__(self, model: str | Path) -> None:
        super().__init__(model, "intent", INTENT)
        self._masker = input_masker(self.info)

    def probabilities(self, histories: Sequence[History]) -> list[float]:
        """Return the probability of intent for each history."""
        if self._masker:
            histories = [self._masker.messages(history) for history in histories]
        logits, _ = self.read([self.renderer.ending(said_by("user", history)) for history in histories])
        return torch.from_numpy(logits).sigmoid().tolist()
