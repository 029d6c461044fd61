"""A frozen sentence encoder, such as MPNet."""

import torch
from torch import Tensor

from headway.core.errors import HeadwayError
from headway.models.encoders.utterances import UtteranceModel
from headway.models.loading.for_inference import prepare_for_inference
from headway.models.loading.heads import NO_HEAD
from headway.models.loading.location import locate
from headway.models.loading.pretrained import load_model, load_tokenizer


class Embedder(UtteranceModel):
    """The mean over an utterance's tokens, at unit length, as the sentence-transformers models were trained."""

    label = "embedding"

    def __init__(self, model: str, cache: bool = False, int8: bool = False) -> None:
        location = locate(model)
        tokenizer = load_tokenizer(location)
        if not (tokenizer.cls_token and tokenizer.pad_token):
            raise HeadwayError(f"Embedding needs an encoder such as MPNet, not {model}.")
        torch.manual_seed(0)  # a pooler that the files lack is never used, but its weights are in the cache's key
        super().__init__(load_model(location, NO_HEAD, dtype=torch.float32), tokenizer, cache and not int8)
        prepare_for_inference(self.network, int8)

    def read(self, inputs: dict[str, Tensor]) -> Tensor:
        states = self.network(**inputs).last_hidden_state
        return torch.nn.functional.normalize((states * inputs["attention_mask"][..., None]).sum(1), dim=-1)
