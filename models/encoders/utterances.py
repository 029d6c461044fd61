"""Running a frozen model over single utterances, each only once."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from torch import Tensor

from headway.core.files import cache_folder
from headway.core.progress_bars import progress_bar
from headway.datamodules.batching.steps import pack_rows

RECENT_UTTERANCES = 8192  # kept in memory, since a curve, a chat and a rollout all come back to the same history
_CHUNK = 2048  # utterances between two writes to the cache


def hide_weight_bars() -> None:
    """Downloads keep their progress bars; reading and writing weights lose theirs."""
    if not are_progress_bars_disabled():
        transformers.logging.disable_progress_bar()
        enable_progress_bars()


class UtteranceModel:
    """With `cache`, results are kept on disk too, so that a new split or seed, or a resumed run, computes nothing."""

    label = "reading"

    def __init__(self, network: Any, tokenizer: Any, cache: bool = False) -> None:
        self.network = network.to("cuda" if torch.cuda.is_available() else "cpu")
        self.tokenizer = tokenizer
        self.max_tokens = min(tokenizer.model_max_length, network.config.max_position_embeddings - 2)
        self._recent: dict[str, np.ndarray] = {}
        self._cache_file = self._name_cache() if cache else None

    def read(self, inputs: dict[str, Tensor]) -> Tensor:
        """One row for each utterance of a padded batch."""
        raise NotImplementedError

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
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

    def _computed(self, texts: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        rows = self.tokenizer(list(texts), truncation=True, max_length=self.max_tokens, split_special_tokens=True)
        for batch, inputs in pack_rows(rows["input_ids"], self.tokenizer.pad_token_id, self.network.device):
            with torch.inference_mode():
                results = self.read(inputs).float().cpu().numpy()
            yield from ((texts[index], result.copy()) for index, result in zip(batch, results, strict=True))

    def _name_cache(self) -> Path:
        identity = hashlib.sha256(f"{self.label} {self.max_tokens} {sorted(self.tokenizer.vocab.items())}".encode())
        for weight in self.network.parameters():
            identity.update(weight.detach().cpu().contiguous().numpy())
        return cache_folder("utterances") / f"{identity.hexdigest()}.sqlite"

    def _stored(self, texts: Sequence[str], file: Path) -> dict[str, np.ndarray]:
        keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
        with closing(sqlite3.connect(file, timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, result BLOB)")
            found = {
                text: np.frombuffer(result, np.float32)
                for text, key in keys.items()
                for (result,) in database.execute("SELECT result FROM results WHERE key = ?", [key])
            }
            if missing := [text for text in texts if text not in found]:
                found.update(self._computed(missing))
                with database:
                    rows = ((keys[text], found[text].tobytes()) for text in missing)
                    database.executemany("INSERT OR IGNORE INTO results VALUES (?, ?)", rows)
        return found
