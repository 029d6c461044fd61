"""A tiny model twice: as transformers loads it, and under Headway's decoder."""

from random import Random

import torch
import transformers

from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.tree_decoder import TreeDecoder
from headway.models.decoding.vocabulary import Vocabulary
from headway.models.loading.for_inference import prepare_for_inference

PROMPTS = [[5, 6, 7, 8, 9, 10], [5, 6, 7, 20], [5, 6, 7, 8, 9, 10, 11], [*range(30, 70)]]
STOP = 300


def twins(path, fast_paths=True, device="cpu"):
    """A stock model, and a decoder on its twin. The head is sharpened and favours stopping, so that lengths vary."""
    stock = transformers.AutoModelForCausalLM.from_pretrained(path, attn_implementation="eager")
    ours = transformers.AutoModelForCausalLM.from_pretrained(path)
    for network in (stock, ours):
        head, random = network.requires_grad_(False).get_output_embeddings(), torch.Generator().manual_seed(0)
        head.weight = torch.nn.Parameter(torch.randn(head.weight.shape, generator=random) / 2, requires_grad=False)
        head.bias = torch.nn.Parameter(7.0 * (torch.arange(len(head.weight)) == STOP), requires_grad=False)
    prepare_for_inference(ours.to(device), fast_paths=fast_paths)
    vocabulary = Vocabulary(
        STOP, torch.tensor([], dtype=torch.long, device=device), torch.tensor([STOP], device=device)
    )
    return stock, TreeDecoder(ours, vocabulary, fast_paths)


def finish(decoder, searches):
    while live := [search for search in searches if search.live]:
        decoder.step(live)
    return [search.tokens for search in searches]


def generate(stock, prompt, **options):
    tokens = torch.tensor([prompt])
    return stock.generate(
        tokens, attention_mask=torch.ones_like(tokens), eos_token_id=STOP, pad_token_id=STOP, **options
    )


def wander(plain, decoder, seed, calls=10, dialogues=3, longest=40):
    """Extend, fork and restart paths at random, and compare the logits after each with a plain pass."""
    random = Random(seed)
    trees = [TokenTree() for _ in range(dialogues)]
    paths = [(tree, []) for tree in trees]
    kept = []
    for _ in range(calls):
        asked = []
        for tree, path in random.choices(paths[-8:], k=random.randint(1, 6)):
            cut = random.choice([len(path), len(path), random.randint(0, len(path))])
            added = random.choices(range(5, 250), k=random.choice([1, 1, 1, 3, random.randint(1, longest)]))
            asked.append((tree, (path[:cut] + added)[: 5 * longest]))
        leaves = [(tree, tree.grow(None, path)) for tree, path in asked]
        expected = torch.stack([plain(torch.tensor([path]), use_cache=False).logits[0, -1] for _, path in asked])
        torch.testing.assert_close(decoder.logits(leaves).cpu(), expected, atol=5e-4, rtol=1e-4)
        paths += asked
        kept = [*kept[-4:], *leaves]
