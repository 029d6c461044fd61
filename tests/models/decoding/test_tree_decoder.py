"""The tree decoder against transformers' `generate`."""

import gc
from collections import Counter
from functools import cache
from random import Random

import numpy as np
import pytest
import torch
from scipy import stats

from headway.models.decoding.readers.per_tree import PerTreeReader
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.vocabulary import _BLOCK, _largest
from headway.models.settings import DECODINGS, Sampling
from support.decoding import PROMPTS, STOP, finish, generate, twins

ARCHITECTURES = ["gpt2", "llama", "qwen2", "qwen3", "sliding"]
pair = cache(twins)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("beams", "least"), [(1, 1), (1, 6), (3, 1), (6, 4)])
def test_greedy_and_beam_search_equal_generate_token_for_token(tiny, architecture, beams, least):
    (stock, decoder), tree = pair(tiny(architecture)), TokenTree()
    sampling = Sampling(beams=beams, min_tokens=least, max_tokens=14)
    ours = finish(decoder, [Search(tree if i else TokenTree(), prompt, sampling) for i, prompt in enumerate(PROMPTS)])
    for prompt, tokens in zip(PROMPTS, ours, strict=True):
        theirs = generate(stock, prompt, do_sample=False, num_beams=beams, min_new_tokens=least, max_new_tokens=14)
        assert tokens == [token for token in theirs[0, len(prompt) :].tolist() if token != STOP]
    assert isinstance(decoder.reader, PerTreeReader) and min(map(len, ours)) >= least


@pytest.mark.parametrize("beams", [1, 3])
def test_forbidding_repeats_equals_generate(tiny, beams):
    (stock, decoder), lengths = pair(tiny("gpt2")), {"min_tokens": 120, "max_tokens": 120}
    free, ours = finish(
        decoder, [Search(TokenTree(), PROMPTS[0], Sampling(beams, no_repeat=n, **lengths)) for n in (0, 2)]
    )
    theirs = generate(
        stock, PROMPTS[0], num_beams=beams, no_repeat_ngram_size=2, min_new_tokens=120, max_new_tokens=120
    )
    assert free != ours == theirs[0, len(PROMPTS[0]) :].tolist()


@pytest.mark.parametrize("architecture", ARCHITECTURES[:4])
def test_sampling_has_generates_next_token_distribution(tiny, architecture):
    (stock, decoder), tree = pair(tiny(architecture)), TokenTree()
    options = {"temperature": 1.4, "top_k": 20, "top_p": 0.8}
    scores = {"output_scores": True, "return_dict_in_generate": True, "min_new_tokens": 1, "max_new_tokens": 1}
    expected = generate(stock, PROMPTS[0], do_sample=True, **options, **scores).scores[0][0].double().softmax(0).numpy()
    searches = [Search(tree, PROMPTS[0], Sampling(max_tokens=1, **options), (seed,)) for seed in range(3000)]
    drawn = Counter(tokens[0] for tokens in finish(decoder, searches))
    allowed = expected.nonzero()[0]
    assert drawn.keys() == set(allowed) and 3 < len(allowed) < 20
    assert stats.chisquare([drawn[token] for token in allowed], 3000 * expected[allowed]).pvalue > 0.001


@pytest.mark.parametrize("decoding", ["beam", "sample"])
def test_what_else_is_in_the_batch_changes_nothing(tiny, decoding):
    decoder, tree, sampling = pair(tiny("gpt2"))[1], TokenTree(), DECODINGS[decoding]
    together = finish(decoder, [Search(tree, prompt, sampling, (1,)) for prompt in PROMPTS])
    assert together == [finish(decoder, [Search(TokenTree(), prompt, sampling, (1,))])[0] for prompt in PROMPTS]
    assert together != finish(decoder, [Search(tree, prompt, sampling, (2,)) for prompt in PROMPTS])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("architecture", ["gpt2", "qwen2"])
def test_long_prompts_read_by_products_give_the_stock_logits(tiny, monkeypatch, architecture):
    monkeypatch.setattr("headway.models.kernels.linear._HAS_ONEDNN", True)
    (stock, decoder), tree = pair(tiny(architecture)), TokenTree()
    prompts = [[*range(5, 155)], [*range(5, 60), *range(400, 500)]]
    ours = decoder.logits([(tree, tree.grow(None, prompt)) for prompt in prompts])
    theirs = torch.stack([stock(torch.tensor([prompt])).logits[0, -1] for prompt in prompts])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES[:4])
def test_a_wide_tree_read_by_lists_of_keys_gives_the_stock_logits(tiny, monkeypatch, architecture):
    (stock, decoder), tree, random = pair(tiny(architecture)), TokenTree(), Random(0)
    monkeypatch.setattr("headway.models.decoding.readers.per_tree.folded_attention", None)  # neither dense path may run
    monkeypatch.setattr("headway.models.decoding.readers.per_tree.attend_by_products", None)
    paths = [[5, 6, 7] for _ in range(12)]
    for _ in range(5):  # the cache outgrows its first room
        paths = [path + random.choices(range(5, 500), k=random.randint(4, 14)) for path in paths]
        tree.kept = leaves = [(tree, tree.grow(None, path)) for path in paths]
        theirs = torch.stack([stock(torch.tensor([path])).logits[0, -1] for path in paths])
        torch.testing.assert_close(decoder.logits(leaves), theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["gpt2", "sliding"])
@pytest.mark.parametrize("added", [1, 30, 140])
def test_a_branch_that_sees_few_of_the_slots_gives_the_stock_logits(tiny, architecture, added):
    stock, decoder = pair(tiny(architecture))
    tree = TokenTree()
    for path in ([*range(5, 25)], [*range(100, 300)], [*range(5, 25 + added)]):
        tree.kept = (tree.kept, leaf := tree.grow(None, path))
        theirs = stock(torch.tensor([path])).logits[0, -1]
        torch.testing.assert_close(decoder.logits([(tree, leaf)])[0], theirs, atol=1e-4, rtol=1e-4)


def test_equal_beams_share_a_row_and_draw_the_same_tokens(tiny, monkeypatch):
    _, decoder = pair(tiny("gpt2"))

    def written():
        rows = []
        with decoder.network.get_output_embeddings().register_forward_hook(lambda _m, x, _y: rows.append(len(x[0]))):
            return finish(decoder, [Search(TokenTree(), prompt, DECODINGS["beam"]) for prompt in PROMPTS]), rows[0]

    shared, first_rows = written()
    monkeypatch.setattr(Search, "leaves", property(lambda search: [beam.node for beam in search.live]))
    assert written() == (shared, 6 * first_rows)


@pytest.mark.parametrize("width", [1000, 12_800, 50_259])
def test_the_largest_scores_found_by_blocks_are_topks(width):
    scores = torch.randn(8, width, generator=torch.Generator().manual_seed(width))
    scores[0, -50:] += 9  # past the last whole block
    scores[1, 7 :: width // _BLOCK] += 9  # a whole block
    scores[2, 60:] = -torch.inf  # as under a schema
    assert all(map(torch.equal, _largest(scores, 50), scores.topk(50)))


class FewTokens:
    """So that the text repeats. As under a schema, one token forces two more."""

    def allowed(self):
        return np.isin(np.arange(2000), range(10, 14))

    def accept(self, token):
        return [7, 8] if token == 10 else []


@pytest.mark.parametrize("temperature", [0, 3])
@pytest.mark.parametrize("together", [1, 2])
def test_guessing_saves_passes_and_changes_no_token(tiny, monkeypatch, temperature, together):
    decoder, sampling = pair(tiny("gpt2"))[1], Sampling(temperature=temperature, max_tokens=150)

    def written():
        passes = []
        with decoder.network.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1)):
            searches = [Search(TokenTree(), prompt, sampling, constraint=FewTokens()) for prompt in PROMPTS[:together]]
            return finish(decoder, searches), [search.spent for search in searches], len(passes)

    *guessing, fewer = written()
    monkeypatch.setattr("headway.models.decoding.tree_decoder._FREE_ROWS", 0)
    *plain, passes = written()
    assert guessing == plain and fewer < 0.9 * passes


def test_beam_sampling_stays_finite_at_a_low_temperature_over_200_tokens(tiny):
    sampling = Sampling(beams=6, temperature=0.2, compound=True, min_tokens=200, max_tokens=200)
    search = Search(TokenTree(), PROMPTS[0], sampling)
    assert len(finish(pair(tiny("gpt2"))[1], [search])[0]) == 200 and -100 < search.finished[0].score < 0


def test_a_history_is_read_once_and_dead_branches_give_their_room_back(tiny):
    decoder, tree, read = pair(tiny("llama"))[1], TokenTree(), []
    sampling, history = Sampling(beams=4, min_tokens=10, max_tokens=10), list(range(400, 600))
    hook = decoder.network.get_input_embeddings().register_forward_hook(lambda _m, x, _y: read.append(x[0].numel()))
    gc.disable()  # the room must come back at once, not at a collection
    try:
        with hook:
            for _ in range(20):
                tree.kept = search = Search(tree, history, sampling)
                history = [*history, *finish(decoder, [search])[0], STOP]
    finally:
        gc.enable()
    assert sum(read) <= 200 + 20 * (2 + 4 * 9) and tree.slots.count < len(history) + 40


def test_a_prompt_grown_from_the_last_one_is_the_path_grown_from_the_root():
    tree, random, kept = TokenTree(), Random(0), []
    for _ in range(300):
        prompt = random.choices([1, 1, 1, 1, 0xD800, 150_000], k=random.randint(1, 8))  # one is a surrogate's number
        search = Search(tree, prompt, Sampling())
        assert search.start.node is tree.grow(None, prompt) and list(map(ord, search.start.text)) == prompt
        kept = [*kept[-2:], search][: random.randint(0, 3)]
        del search


def test_a_long_prompt_is_read_in_parts_while_others_go_on_and_gives_the_same_text(tiny):
    _, decoder = twins(tiny("llama"))
    sampling = Sampling(min_tokens=8, max_tokens=8)
    prompts = [PROMPTS[0], PROMPTS[3]]
    whole = finish(decoder, [Search(TokenTree(), prompt, sampling) for prompt in prompts])
    decoder.prompt_tokens_a_step = 10
    short, long = (Search(TokenTree(), prompt, sampling) for prompt in prompts)
    for _ in range(3):
        decoder.step([short, long])
    assert [search.live[0].node.depth for search in (short, long)] == [len(prompts[0]) + 2, len(prompts[1]) - 1]
    assert finish(decoder, [short, long]) == whole
    assert finish(decoder, [Search(TokenTree(), prompts[1], sampling)]) == whole[1:]
