"""Replies to many prompts by transformers, with no server around it. That is as fast as any server on it could be."""

import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, ContinuousBatchingConfig, GenerationConfig

_PAGE_TOKENS = 32


def _by_generate(network, tokenizer, config, prompts, clients):
    """Answer all the waiting clients as one batch, and then their next messages."""
    written = []
    for start in range(0, len(prompts), clients):
        inputs = tokenizer.pad(
            {"input_ids": prompts[start : start + clients]}, padding_side="left", return_tensors="pt"
        )
        written += network.generate(**inputs, generation_config=config)[:, inputs["input_ids"].shape[1] :].tolist()
    return written


def _by_continuous_batching(network, _, config, prompts, clients):
    """Use the engine of `transformers serve --continuous-batching`, which shares the pages of a common prefix."""
    pages = 2 + (max(map(len, prompts)) + config.max_new_tokens) // _PAGE_TOKENS
    paging = ContinuousBatchingConfig(
        page_size=_PAGE_TOKENS, num_blocks=2 * clients * pages, max_batch_tokens=256, max_requests_per_batch=clients
    )
    outputs = network.generate_batch(prompts, config, paging, warmup=False)
    return [output.generated_tokens for output in outputs.values()]


WAYS = {"batched generate": _by_generate, "continuous batching": _by_continuous_batching}


@torch.inference_mode()
def reply(watch, model, warm_up, prompts, clients, max_tokens):
    """Time each way on all the prompts, and return the faster one's name and replies."""
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(model)
    ends = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.eos_token_id}
    runs = []
    for way, write in WAYS.items():
        write(network, tokenizer, GenerationConfig(max_new_tokens=2, do_sample=False, **ends), [warm_up], clients)
        config = GenerationConfig(max_new_tokens=max_tokens, do_sample=False, **ends)
        started = time.perf_counter()
        written = write(network, tokenizer, config, prompts, clients)
        runs.append((time.perf_counter() - started, way, written))
    watch.seconds, way, written = min(runs)
    return {"way": way, "replies": tokenizer.batch_decode(written, skip_special_tokens=True)}
