"""What every reader offers the decoder, and what the readers of whole trees share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from headway.models.architectures import logit_cap
from headway.models.decoding.token_tree import Leaf, Node, TokenTree, by_tree
from headway.models.kernels.attention.hook import register

Work = dict[TokenTree, list[Node]]  # The nodes to read in each tree, parents first.


class Reader(ABC):
    """Gives the logits after any nodes of any trees, and keeps what spares it from reading their tokens again.

    Attributes:
        takes_guesses: Whether a few more tokens in a small pass cost next to nothing.
    """

    takes_guesses = False

    def __init__(self, network: PreTrainedModel) -> None:
        self.network = network

    def admit(self, trees: Sequence[TokenTree]) -> Sequence[TokenTree]:
        """Return those of the trees, at least one, that the cache has room for at once."""
        return trees

    @abstractmethod
    def logits(self, leaves: Sequence[Leaf]) -> Tensor:
        """Return the next token's logits after each leaf, [leaf, vocabulary], in fp32."""


class Pass(NamedTuple):
    """The result of one forward pass.

    Attributes:
        states: [token, hidden], the last layer's output.
        rows: The row of `states` for each node that was read.
    """

    states: Tensor
    rows: dict[Node, int]


def path_bits(paths: Sequence[int], width: int) -> np.ndarray:
    """Pack nodes' paths over `width` slots into bytes, [node, byte], with the lowest slot in the lowest bit."""
    size = -(-width // 8)
    packed = bytearray().join([path.to_bytes(size, "little") for path in paths])
    return np.frombuffer(packed, np.uint8).reshape(len(paths), size)


class TreeReader(Reader):
    """Reads any number of a tree's nodes in one pass, each attending to its ancestors in the cache."""

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__(network)
        network.set_attn_implementation(register())
        self._device = network.device
        self._cap = logit_cap(network.config)

    @abstractmethod
    def passes(self, leaves: Work) -> Iterator[Pass]:
        """Read these leaves and their unread ancestors. A pass's states last only until the next is asked for."""

    def logits(self, leaves: Sequence[Leaf]) -> Tensor:
        """Return the next token's logits after each leaf, [leaf, vocabulary], in fp32."""
        wanted = dict.fromkeys(node for _, node in leaves)
        places: dict[Node, int] = {}
        kept = []
        for states, rows in self.passes(by_tree(leaves)):
            found = [node for node in rows if node in wanted]
            places.update(zip(found, range(len(places), len(places) + len(found)), strict=True))
            kept.append(states.index_select(0, self._indices([rows[node] for node in found])))
        # The rows are put in order before the head, where they are short.
        states = torch.cat(kept).index_select(0, self._indices([places[node] for _, node in leaves]))
        logits = self.network.get_output_embeddings()(states).float()
        if self._cap:
            logits.div_(self._cap).tanh_().mul_(self._cap)
        return logits

    def _indices(self, values: list[int]) -> Tensor:
        return torch.from_numpy(np.array(values, np.int64)).to(self._device, non_blocking=True)
