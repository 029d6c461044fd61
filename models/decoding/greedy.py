"""Greedy decoding by transformers' `generate`, for a model whose weights are sharded over processes."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedModel


@torch.no_grad()
def greedy(
    network: PreTrainedModel, prompts: Sequence[Sequence[int]], stop: int, max_tokens: int, synced: bool = False
) -> list[list[int]]:
    """Continue each prompt up to, and without, `stop`. `synced` keeps all processes calling the model together."""
    width = max(map(len, prompts))
    tokens = [[stop] * (width - len(prompt)) + list(prompt) for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    output = network.generate(  # type: ignore[operator]
        input_ids=torch.tensor(tokens, device=network.device),
        attention_mask=torch.tensor(mask, device=network.device),
        max_new_tokens=max_tokens,
        eos_token_id=stop,
        pad_token_id=stop,
        synced_gpus=synced,
        use_cache=True,
        # A model's own generation config may sample, and penalise the repeats that JSON is full of.
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
    )
    rows = output[:, width:].tolist()
    return [row[: row.index(stop)] if stop in row else row for row in rows]
