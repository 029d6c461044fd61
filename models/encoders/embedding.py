"""A frozen sentence encoder, such as MPNet."""

import torch
from torch import Tensor

from headway.core.errors import HeadwayError
from headway.datamodules.batching.steps import Tensors
from headway.models.encoders.utterances import UtteranceModel
from headway.models.loading.heads import NO_HEAD
from headway.models.loading.location import locate
from headway.models.loading.pretrained import load_model, load_tokenizer


class Embedder(UtteranceModel):
    """Embeds an utterance as the mean over its tokens, at unit length, as sentence-transformers' models learned to."""

    label = "embedding"

    def __init__(self, model: str, cache: bool = False, int8: bool = False) -> None:
        location = locate(model)
        tokenizer = load_tokenizer(location)
        if not (tokenizer.cls_token and tokenizer.pad_token):
            raise HeadwayError(f"Embedding needs an encoder such as MPNet, not {model}.")
        torch.manual_seed(0)  # A pooler that the files lack is never used, but its weights are in the cache's key.
        super().__init__(load_model(location, NO_HEAD, dtype=torch.float32), tokenizer, cache, int8)

    def read(self, inputs: Tensors) -> Tensor:
        """Return [utterance, hidden]."""
        states = self.network(**inputs).last_hidden_state
        total = (states * inputs["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(total, dim=-1)
