"""Running a frozen model over single utterances, each only once."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from headway.core.files import cache_folder
from headway.core.progress_bars import progress_bar
from headway.datamodules.batching.steps import Tensors, pack_rows
from headway.models.kernels.half_precision import HalfPrecision
from headway.models.loading.for_inference import prepare_for_inference

# So many results are kept in memory, since a curve, a chat and a rollout all come back to the same history.
RECENT_UTTERANCES = 8192
_CHUNK = 2048  # Utterances between two writes to the disk cache.


class UtteranceModel:
    """Turns each utterance into a vector. A subclass implements `read`.

    Args:
        cache: Whether to keep results on disk too, so that a new split or seed, or a resumed run, computes nothing.
            The disk holds fp32 results only, so `int8` turns it off, and it turns bf16 on a GPU off.

    Attributes:
        label: Names the work in progress bars and in the cache's key.
    """

    label = "reading"

    def __init__(
        self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, cache: bool = False, int8: bool = False
    ) -> None:
        self.network = network
        self.network.to("cuda" if torch.cuda.is_available() else "cpu")
        self.tokenizer = tokenizer
        self.max_tokens = min(tokenizer.model_max_length, network.config.max_position_embeddings - 2)
        self._recent: dict[str, np.ndarray] = {}
        self._cache_file = self._name_cache() if cache and not int8 else None
        prepare_for_inference(self.network, int8)  # This replaces the weights by which the cache is named.
        self._precision = HalfPrecision(self.network, wanted=not cache)

    def read(self, inputs: Tensors) -> Tensor:
        """Return a vector for each utterance of a padded batch, [utterance, feature]."""
        raise NotImplementedError

    def stop_caching(self) -> None:
        """Neither read nor write the disk cache from now on."""
        self._cache_file = None

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Return [text, feature]."""
        found = {text: self._recent[text] for text in texts if text in self._recent}
        missing = sorted(set(texts) - found.keys(), key=lambda text: (len(text), text))
        with progress_bar(desc=self.label, total=len(missing), unit="utterance") as bar:
            for start in range(0, len(missing), _CHUNK):
                chunk = missing[start : start + _CHUNK]
                found.update(self._stored(chunk, self._cache_file) if self._cache_file else self._computed(chunk))
                bar.update(len(chunk))
        if len(self._recent) + len(missing) > RECENT_UTTERANCES:
            self._recent.clear()
        self._recent.update((text, found[text]) for text in texts[-RECENT_UTTERANCES:])
        return np.stack([found[text] for text in texts])

    def _outputs(self, inputs: Tensors) -> list[Tensor]:
        return [self.read(inputs)]

    def _computed(self, texts: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        rows = self.tokenizer(list(texts), truncation=True, max_length=self.max_tokens, split_special_tokens=True)
        for batch, inputs in pack_rows(rows["input_ids"], self.tokenizer.pad_token_id, self.network.device):
            with torch.inference_mode():
                (results,) = self._precision.run(partial(self._outputs, inputs))
            for index, result in zip(batch, results.float().cpu().numpy(), strict=True):
                yield texts[index], result.copy()  # A view would keep the whole batch in memory.

    def _name_cache(self) -> Path:
        """Name the cache by all that the results depend on."""
        identity = hashlib.sha256(f"{self.label} {self.max_tokens} {sorted(self.tokenizer.vocab.items())}".encode())
        for weight in self.network.parameters():
            identity.update(weight.detach().cpu().contiguous().numpy().data)
        return cache_folder("utterances") / f"{identity.hexdigest()}.sqlite"

    def _stored(self, texts: Sequence[str], file: Path) -> dict[str, np.ndarray]:
        """Return the texts' results from the disk cache, after computing and adding those that it lacks."""
        keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
        with closing(sqlite3.connect(file, timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, result BLOB)")
            found = {}
            for text, key in keys.items():
                for (result,) in database.execute("SELECT result FROM results WHERE key = ?", [key]):
                    found[text] = np.frombuffer(result, np.float32)
            missing = [text for text in texts if text not in found]
            if missing:
                found.update(self._computed(missing))
                with database:
                    rows = ((keys[text], found[text].tobytes()) for text in missing)
                    database.executemany("INSERT OR IGNORE INTO results VALUES (?, ?)", rows)
        return found
