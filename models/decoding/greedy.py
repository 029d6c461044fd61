"""Greedy decoding of several prompts at once."""

from collections.abc import Sequence
from typing import Any

import torch


@torch.no_grad()
@torch.compiler.set_stance("force_eager")  # layers compiled for training would compile again for the cache
def greedy(
    model: Any, prompts: Sequence[Sequence[int]], stop: int, max_tokens: int, synced: bool = False
) -> list[list[int]]:
    """Continue each prompt up to, and without, `stop`. `synced` keeps all processes calling the model together."""
    width = max(map(len, prompts))
    tokens = torch.tensor([[stop] * (width - len(prompt)) + list(prompt) for prompt in prompts], device=model.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=model.device)
    output = model.generate(
        input_ids=tokens,
        attention_mask=mask,
        max_new_tokens=max_tokens,
        eos_token_id=stop,
        pad_token_id=stop,
        synced_gpus=synced,
        use_cache=True,
        # A model's own generation config may sample and penalise repeats, which JSON is full of.
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
    )
    return [row[: [*row, stop].index(stop)] for row in output[:, width:].tolist()]
