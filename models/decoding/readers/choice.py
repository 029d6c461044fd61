"""Choosing the fastest reader that gives a model's true logits on its device."""

import random
from functools import cache, partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from headway.models.architectures import architecture_of, long_rope_threshold
from headway.models.decoding.readers.base import Reader
from headway.models.decoding.readers.long_rope import LongRopeReader
from headway.models.decoding.readers.paged import PagedReader, suits_pages
from headway.models.decoding.readers.per_tree import PerTreeReader
from headway.models.decoding.readers.pooled import PooledReader
from headway.models.decoding.readers.stock import CacheUse, StockReader
from headway.models.decoding.token_tree import TokenTree
from headway.models.kernels.availability import takes_gpu_path
from headway.models.kernels.self_check import compute_dtype, passes, require_close, step_aside

# From the most useful to the least. A model whose cache can do none of these reads its whole text for each token.
_CACHE_USES = (
    CacheUse(),
    CacheUse(continues=False),
    CacheUse(joins=False),
    CacheUse(continues=False, joins=False),
)
# For each call of a trial, how many tokens it reaches in each of three texts. The second forks from the first.
_TRIAL_CALLS = ((9, 0, 4), (10, 10, 5), (11, 11, 6), (16, 0, 11))
_TRIAL_FORK = 9
_TRIAL_LENGTH = 16


class _Trial:
    """A few steps of decoding in two dialogues, one of which forks, with the logits of plain passes to compare."""

    def __init__(self, network: PreTrainedModel) -> None:
        self._network = network
        size = network.config.get_text_config().vocab_size
        draw = partial(random.Random(0).choices, range(size // 4, size // 2))  # Control tokens lie at either end.
        first = draw(k=_TRIAL_LENGTH)
        self._texts = [first, first[:_TRIAL_FORK] + draw(k=_TRIAL_LENGTH - _TRIAL_FORK), draw(k=_TRIAL_LENGTH)]
        self._plain_logits = cache(self._read_plainly)

    def _read_plainly(self) -> Tensor:
        tokens = torch.tensor(self._texts, device=self._network.device)
        return self._network(input_ids=tokens, use_cache=False).logits

    def check(self, reader: Reader) -> None:
        """Raise if the reader cannot run, or gives other logits."""
        dtype = compute_dtype(next(self._network.parameters()))
        forking = TokenTree()
        trees = [forking, forking, TokenTree()]
        for lengths in _TRIAL_CALLS:
            reached = [(text, length) for text, length in enumerate(lengths) if length]
            leaves = [(trees[text], trees[text].grow(None, self._texts[text][:length])) for text, length in reached]
            expected = torch.stack([self._plain_logits()[text, length - 1] for text, length in reached])
            require_close(reader.logits(leaves), expected, dtype)


def _tree_reader(network: PreTrainedModel, short_texts: bool) -> Reader:
    if takes_gpu_path(network.device):
        pooled = PooledReader(network)
        if passes("one attention call for all dialogues", partial(_Trial(network).check, pooled)):
            return pooled
    elif short_texts and suits_pages(network.config):
        paged = PagedReader(network)
        if passes("one attention call for all dialogues", partial(_Trial(network).check, paged)):
            return paged
    return PerTreeReader(network)


def _lost_abilities(use: CacheUse) -> str:
    if not use.steps:
        return "this model's cache"
    abilities = {"batches": use.joins, "the reuse of a dialogue's prefix": use.continues}
    return " or ".join(name for name, kept in abilities.items() if not kept) + " with this model"


def _stock_reader(network: PreTrainedModel) -> Reader:
    """Find by trial what the model's cache can do, since transformers has no record of that."""
    trial = _Trial(network)
    causes = []
    # In half precision, the trial might take a scan that has restarted for rounding.
    restarts_scan = architecture_of(network.config).restarts_scan
    for use in [use for use in _CACHE_USES if not (use.continues and restarts_scan)]:
        reader = StockReader(network, use)
        try:
            trial.check(reader)
        except Exception as error:  # A model's own code may raise anything.
            causes.append(error)
        else:
            break
    else:
        reader = StockReader(network, CacheUse(steps=False, continues=False, joins=False))
    if causes:
        step_aside(_lost_abilities(reader.use), causes[0])
    return reader


def reader_for(network: PreTrainedModel, fast_paths: bool, short_texts: bool = False) -> Reader:
    """Return the reader for a model and the device that it is on. `TreeDecoder` explains the arguments."""
    reads_trees = fast_paths and architecture_of(network.config).token_trees
    reader = _tree_reader(network, short_texts) if reads_trees else _stock_reader(network)
    threshold = long_rope_threshold(network.config)
    return LongRopeReader(network, reader, threshold) if threshold else reader
