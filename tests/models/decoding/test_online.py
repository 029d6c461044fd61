"""What online training needs of the decoder: exact sampling, a quick reader for small models, and changing weights."""

from collections import Counter

import pytest
import torch
import transformers
from scipy import stats

from headway.models.decoding.readers.paged import PagedReader
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.tree_decoder import TreeDecoder
from headway.models.decoding.vocabulary import Vocabulary
from headway.models.settings import DECODINGS, Sampling
from support.decoding import PROMPTS, STOP, finish, twins, wander
from support.gpu_path import counting


def paged_twins(path):
    plain, decoder = twins(path)
    return plain, TreeDecoder(decoder.network, decoder.vocabulary, short_texts=True)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "sliding"])
def test_the_paged_reader_gives_the_stock_logits_as_trees_come_and_go(tiny, architecture):
    plain, decoder = paged_twins(tiny(architecture))
    assert isinstance(decoder.reader, PagedReader) == (architecture != "sliding")
    for seed in range(3):  # Each round's trees get the pages of the last one's.
        wander(plain, decoder, seed, calls=8, dialogues=4)


def test_a_paged_pass_costs_the_same_operators_for_any_number_of_dialogues_and_pages_are_reused(tiny):
    _, decoder = paged_twins(tiny("gpt2"))

    def cost(dialogues):
        sampling = Sampling(temperature=1, top_k=0, min_tokens=9)
        searches = [Search(TokenTree(), PROMPTS[0], sampling, (number,)) for number in range(dialogues)]
        decoder.step(searches)
        with counting() as counts:
            decoder.step(searches)
        return counts["operators"], decoder.reader._cache._page_count

    assert cost(64) == cost(8) == cost(64)


def test_exact_sampling_draws_from_the_whole_tempered_distribution_beside_any_other_search(tiny):
    plain, decoder = twins(tiny("gpt2"))
    logits = plain(torch.tensor([PROMPTS[0]])).logits[0, -1].double()
    logits[STOP] = -torch.inf
    expected = (logits / 1.5).softmax(0)
    tree = TokenTree()
    sampling = Sampling(temperature=1.5, top_k=0, max_tokens=1)
    searches = [Search(tree, PROMPTS[0], sampling, (seed,)) for seed in range(3000)]
    beams = finish(decoder, [Search(tree, PROMPTS[1], DECODINGS["beam"]), *searches])[0]
    assert beams == finish(decoder, [Search(tree, PROMPTS[1], DECODINGS["beam"])])[0]

    drawn = Counter(search.tokens[0] for search in searches)
    likeliest = expected.topk(20).indices.tolist()
    counts = [drawn[token] for token in likeliest]
    shares = [*expected[likeliest].tolist(), 1 - expected[likeliest].sum().item()]
    assert stats.chisquare([*counts, 3000 - sum(counts)], [3000 * share for share in shares]).pvalue > 0.001
    assert len(drawn) > 100 and STOP not in drawn
    sample = searches[0].sample()
    assert sample.log_probability == pytest.approx(expected[sample.tokens[0]].log().item(), abs=1e-4)


@pytest.mark.parametrize("short_texts", [False, True])
def test_a_network_in_training_decodes_without_dropout_and_no_cache_outlasts_an_update(tiny, short_texts):
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2")).train()
    decoder = TreeDecoder(network, Vocabulary.unrestricted(STOP, network.device), short_texts=short_texts)
    tree = TokenTree()
    for _ in range(2):
        with decoder.current_weights():
            tree.kept = search = Search(tree, PROMPTS[3], Sampling(temperature=1, top_k=0, max_tokens=1))
            (tokens,) = finish(decoder, [search])
            expected = network(torch.tensor([PROMPTS[3]])).logits[0, -1].log_softmax(0)[tokens[0]]
        assert search.sample().log_probability == pytest.approx(expected.item(), abs=1e-5)
        assert all(module.training for module in network.modules())
        with torch.no_grad():
            network.transformer.h[0].attn.c_attn.weight.mul_(20)
