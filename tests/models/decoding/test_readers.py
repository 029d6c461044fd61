"""Each reader against plain passes of the stock model, and what the GPU's reader is bound by."""

from contextlib import nullcontext
from random import Random

import pytest
import torch

from headway.models.decoding.readers import pool, pooled, stock
from headway.models.decoding.readers.per_tree import PerTreeReader
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import TokenTree
from headway.models.settings import DECODINGS, Sampling
from support.decoding import PROMPTS, STOP, finish, generate, twins, wander
from support.gpu_path import TapeRecorder, counting, gpu_path
from support.tiny import ARCHITECTURES, LONG_ROPE_THRESHOLD, WITHOUT_TREES

CAUSAL = [name for name in ARCHITECTURES if name not in ("roberta", "qwen2_base", "r1", "smollm2")]
WITH_TREES = [name for name in CAUSAL if name not in WITHOUT_TREES]
PATHS = {"cpu": nullcontext, "gpu": gpu_path, "graphs": lambda: gpu_path(graphs=True), "stock": nullcontext}


@pytest.mark.parametrize(
    ("architecture", "path"),
    [
        *((name, "cpu") for name in CAUSAL),
        *((name, "gpu") for name in WITH_TREES),
        *((name, "graphs") for name in ("gpt2", "qwen2", "gemma2", "gemma4")),
        *((name, "stock") for name in ("gpt2", "llama", "gemma3", "gemma4")),
    ],
)
def test_any_forks_in_any_dialogues_give_the_stock_logits_and_generates_tokens(tiny, architecture, path):
    with PATHS[path]() as messages:
        plain, decoder = twins(tiny(architecture), fast_paths=path != "stock")
        wander(plain, decoder, seed=len(architecture))
        for beams in (1, 3):
            sampling = Sampling(beams=beams, min_tokens=4, max_tokens=8)
            found = finish(decoder, [Search(TokenTree(), prompt, sampling) for prompt in PROMPTS[2:]])
            for prompt, tokens in zip(PROMPTS[2:], found, strict=True):
                theirs = generate(plain, prompt, do_sample=False, num_beams=beams, min_new_tokens=4, max_new_tokens=8)
                assert tokens == [token for token in theirs[0, len(prompt) :].tolist() if token != STOP]
    assert not messages
    if path == "graphs":
        assert TapeRecorder.counts["replays"] > 2 * TapeRecorder.counts["recordings"] > 0


@pytest.mark.parametrize("path", PATHS)
def test_long_rope_follows_each_paths_own_length(tiny, monkeypatch, path):
    monkeypatch.setattr("headway.models.decoding.readers.per_tree._PASS_TOKENS", 128)
    monkeypatch.setattr(pooled, "_PASS_TOKENS", 128)
    text = Random(0).choices(range(5, 250), k=LONG_ROPE_THRESHOLD + 2)
    with PATHS[path]():
        plain, decoder = twins(tiny("phi3_5"), fast_paths=path != "stock")
        trees = [TokenTree(), TokenTree()]
        for length in (*range(LONG_ROPE_THRESHOLD - 1, len(text) + 1), 30):
            paths = [text[:length], text[: length // 2]]
            leaves = [(tree, tree.grow(None, tokens)) for tree, tokens in zip(trees, paths, strict=True)]
            expected = torch.stack([plain(torch.tensor([tokens])).logits[0, -1] for tokens in paths])
            torch.testing.assert_close(decoder.logits(leaves), expected, atol=5e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", WITHOUT_TREES)
def test_a_model_without_trees_decodes_its_dialogues_in_one_batch_from_a_cache(tiny, architecture):
    _, decoder = twins(tiny(architecture))
    shapes = []
    sampling = Sampling(min_tokens=6, max_tokens=6)
    with decoder.network.get_input_embeddings().register_forward_hook(lambda _m, x, _y: shapes.append(x[0].shape)):
        finish(decoder, [Search(TokenTree(), prompt, sampling) for prompt in PROMPTS])
    assert shapes[-5:] == [(4, 1)] * 5
    assert sum(shape.numel() for shape in shapes) == sum(map(len, PROMPTS)) + 4 * 5


@pytest.mark.parametrize(
    "use",
    [stock.CacheUse(continues=False), stock.CacheUse(joins=False), stock.CacheUse(False, False, False)],
    ids=str,
)
def test_a_cache_that_can_do_less_gives_the_same_logits(tiny, use):
    plain, decoder = twins(tiny("qwen3_5"))
    decoder.reader = stock.StockReader(decoder.network, use)
    wander(plain, decoder, seed=0)


def test_a_cache_that_batches_wrongly_is_found_out(tiny, monkeypatch):
    monkeypatch.setattr("headway.models.decoding.readers.stock_caches.pad", lambda x, sides: _pad_right(x, sides))
    with gpu_path() as messages:
        plain, decoder = twins(tiny("glm"))
        wander(plain, decoder, seed=0)
    assert [message.partition(":")[0] for message in messages] == ["Not using batches with this model"]


def _pad_right(x, sides):
    return torch.nn.functional.pad(x, (0, 0, 0, sides[2]))


@pytest.mark.parametrize("decoding", DECODINGS)
@pytest.mark.parametrize("architecture", ["gpt2", "gemma3"])
def test_a_decoding_pass_costs_the_same_launches_for_1_and_32_dialogues(tiny, architecture, decoding):
    def cost(dialogues):
        _, decoder = twins(tiny(architecture))
        sampling = Sampling(**vars(DECODINGS[decoding]) | {"min_tokens": 9})
        trees = [TokenTree() for _ in range(dialogues)]
        searches = [
            Search(tree, [*range(5, 25 + number), branch], sampling, (branch,))
            for number, tree in enumerate(trees)
            for branch in range(3)
        ]
        decoder.step(searches)
        decoder.step(searches)
        with counting() as counts:
            decoder.step(searches)
        return counts

    with gpu_path():
        one = cost(1)
        assert one == cost(32)
    assert one["attention calls"] == 2 and one["host reads"] == 1 and one["operators"] > 40
    assert cost(32)["operators"] > 2 * cost(1)["operators"]  # the CPU's own path, which shows that the count can differ


def test_dialogues_that_do_not_fit_wait_and_get_the_same_text(tiny, monkeypatch):
    monkeypatch.setattr(pool, "MIN_CAPACITY", 256)
    sampling = Sampling(temperature=1.0, min_tokens=5, max_tokens=12)
    prompts = [[*range(5, 15 + 40 * number)] for number in range(9)]

    def searches():
        return [Search(TokenTree(), prompt, sampling, (len(prompt),)) for prompt in prompts]

    expected = finish(twins(tiny("qwen2"))[1], searches())
    with gpu_path(graphs=True) as messages:
        plain, decoder = twins(tiny("qwen2"))
        cache = decoder.reader.pool
        cache.budget = 2 * cache.nbytes  # four lanes of the least size, or one of twice that
        sizes, together = [], []
        started = searches()
        while live := [search for search in started if search.live]:
            before = sum(search.spent for search in live)
            decoder.step(live)
            sizes.append(cache.nbytes)
            together.append(sum(search.spent for search in live) - before)
        assert [search.tokens for search in started] == expected
        assert max(sizes) <= cache.budget and max(together) == 4
        wander(plain, decoder, seed=1, calls=25, dialogues=8, longest=90)  # trees lose their lanes, and come back
    assert not messages


def test_running_out_of_memory_midway_through_a_resize_only_makes_dialogues_wait(tiny, monkeypatch):
    new_zeros, large = torch.Tensor.new_zeros, []

    def scarce(tensor, *shape):
        if len(shape) == 5 and shape[0] > 4:
            large.append(shape)
            if len(large) % 2 == 0:  # the first layer has moved by then
                raise torch.OutOfMemoryError
        return new_zeros(tensor, *shape)

    with gpu_path():
        plain, decoder = twins(tiny("qwen2"))
        monkeypatch.setattr(torch.Tensor, "new_zeros", scarce)
        wander(plain, decoder, seed=3, calls=25, dialogues=8)
    assert len(large) >= 2 and decoder.reader.pool.lanes <= 4


def test_a_model_without_trees_makes_dialogues_wait_too(tiny, monkeypatch):
    sampling = Sampling(min_tokens=5, max_tokens=5)
    expected = finish(twins(tiny("glm"))[1], [Search(TokenTree(), prompt, sampling) for prompt in PROMPTS])
    monkeypatch.setattr(stock, "free_memory", lambda _: 300_000)
    _, decoder = twins(tiny("glm"))
    rows = []
    with decoder.network.get_input_embeddings().register_forward_hook(lambda _m, x, _y: rows.append(len(x[0]))):
        assert finish(decoder, [Search(TokenTree(), prompt, sampling) for prompt in PROMPTS]) == expected
    assert 1 < max(rows) < 4


def test_a_finished_dialogue_frees_its_lane_at_once(tiny):
    with gpu_path():
        _, decoder = twins(tiny("gpt2"))
        tree = TokenTree()
        tree.kept = [Search(tree, PROMPTS[0], Sampling(max_tokens=3), halt=lambda tree=tree: tree is None)]
        finish(decoder, tree.kept)
        assert list(decoder.reader.pool.lane_of) == [tree]
        del tree
        assert not decoder.reader.pool.lane_of


def test_pooled_attention_that_differs_steps_aside(tiny, monkeypatch):
    right = pooled.additive_mask
    monkeypatch.setattr(pooled, "additive_mask", lambda sees, dtype: right(sees.cummax(-1).values, dtype))
    with gpu_path() as messages:
        plain, decoder = twins(tiny("qwen2"))
        wander(plain, decoder, seed=0)
    assert isinstance(decoder.reader, PerTreeReader)
    assert len(messages) == 1 and "Not using one attention call for all dialogues: its result is off" in messages[0]


@pytest.mark.parametrize("fault", ["reads from the device", "is off by nan"])
def test_a_pass_that_cannot_be_replayed_runs_plainly(tiny, monkeypatch, fault):
    if fault == "is off by nan":
        monkeypatch.setattr(TapeRecorder, "record", lambda _, work: (lambda: None, work()))
    else:
        forward = pooled.PooledReader._forward
        monkeypatch.setattr(pooled.PooledReader, "_forward", lambda *a: [a[2]["nodes"].sum().item(), forward(*a)][1])
    with gpu_path(graphs=True) as messages:
        plain, decoder = twins(tiny("qwen2"))
        wander(plain, decoder, seed=0)
    assert isinstance(decoder.reader, pooled.PooledReader)
    assert len(messages) == 1 and "Not using CUDA graphs for decoding" in messages[0] and fault in messages[0]
