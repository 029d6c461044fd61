"""Passes that are computed without transformers' modules, against the stock model."""

import pytest
import torch
import transformers

from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.tree_decoder import TreeDecoder
from headway.models.decoding.vocabulary import Vocabulary
from headway.models.loading.for_inference import _PACKS, prepare_for_inference
from headway.models.loading.packed_layers import Columns
from support.decoding import PROMPTS, STOP, wander


def perturbed(path, **options):
    """Load a tiny model with other weights, since a fresh one's biases are 0 and its norms' weights are 1."""
    network = transformers.AutoModelForCausalLM.from_pretrained(path, **options).requires_grad_(False)
    random = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight += torch.randn(weight.shape, generator=random) / 8
    return network


def decoder_of(network, **options):
    return TreeDecoder(network, Vocabulary.unrestricted(STOP, network.device), **options)


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize(
    ("architecture", "options", "is_direct"),
    [
        ("gpt2", {}, True),
        ("llama", {}, True),
        ("qwen2", {}, True),
        ("sliding", {}, True),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, False),
        ("llama", {"hidden_act": "gelu"}, False),
    ],
)
def test_a_direct_pass_gives_the_stock_logits(tiny, architecture, options, is_direct, pack):
    network = perturbed(tiny(architecture), **options)
    prepare_for_inference(network, pack=pack)
    decoder = decoder_of(network, short_texts=not pack)  # Only a small generator's layers stay as they are.
    calls = []
    network.base_model.register_forward_hook(lambda *_: calls.append(1))
    wander(perturbed(tiny(architecture), **options), decoder, seed=0, calls=5)
    assert bool(calls) != is_direct


@pytest.mark.skipif(not _PACKS, reason="layers are joined only for oneDNN")
@pytest.mark.parametrize("int8", [False, True])
def test_joined_layers_give_what_separate_ones_do(tiny, int8):
    separate = perturbed(tiny("qwen2"))
    prepare_for_inference(separate, int8, fast_paths=False)
    joined = perturbed(tiny("qwen2"))
    prepare_for_inference(joined, int8)
    counts = [sum(isinstance(module, Columns) for module in network.modules()) for network in (separate, joined)]
    assert counts == [0, 5 * joined.config.num_hidden_layers]

    tokens = torch.tensor([PROMPTS[0]])
    expected = separate(tokens).logits
    torch.testing.assert_close(joined(tokens).logits, expected, atol=1e-4, rtol=1e-4)
    tree = TokenTree()
    found = decoder_of(joined).logits([(tree, tree.grow(None, PROMPTS[0]))])
    torch.testing.assert_close(found, expected[:, -1], atol=1e-4, rtol=1e-4)
