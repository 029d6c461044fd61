"""Advancing any number of searches, in any number of dialogues, by one forward pass a token."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from headway.models.decoding.drawing import advance_searches
from headway.models.decoding.readers.choice import reader_for
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import Leaf
from headway.models.decoding.vocabulary import Vocabulary, likeliest_tokens

T = TypeVar("T")
# Work that needs text generated. It yields searches, and is resumed when all of them have ended.
Job = Generator[Sequence[Search], None, T]
_FREE_ROWS = 6  # On a CPU, a pass of so many tokens takes little longer than a pass of one.


class TreeDecoder:
    """Generates text from a causal language model, on any device. A reader, chosen for both, runs the model.

    Args:
        network: The model, in eval mode.
        vocabulary: The stop token, and the tokens that are banned.
        fast_paths: False leaves the model's attention and cache as transformers has them.
    """

    def __init__(self, network: PreTrainedModel, vocabulary: Vocabulary, fast_paths: bool = True) -> None:
        self.network = network
        self.vocabulary = vocabulary
        with torch.inference_mode():
            self.reader = reader_for(network, fast_paths)

    @torch.inference_mode()
    def logits(self, leaves: Sequence[Leaf]) -> Tensor:
        """Return the next token's logits after each leaf, [leaf, vocabulary], in fp32."""
        return self.reader.logits(leaves)

    @torch.inference_mode()
    def step(self, searches: Sequence[Search]) -> None:
        """Add at least one token to each hypothesis of these searches, which must not have ended.

        If the cache has no room for all their dialogues, the later ones wait for another step.

        On a CPU, a pass of few rows spends its time reading the weights, so the spare rows go to guesses. A search that
        chooses a guessed token finds the next one's scores ready. What it chooses is the same either way.
        """
        admitted = set(self.reader.admit(list(dict.fromkeys(search.tree for search in searches))))
        searches = [search for search in searches if search.tree in admitted]
        leaves = [(search.tree, hypothesis.node) for search in searches for hypothesis in search.live]
        guesses = []
        if self.reader.takes_guesses and len(leaves) < _FREE_ROWS:
            most = (_FREE_ROWS - len(leaves)) // len(searches)
            guesses = [(search.tree, node) for search in searches for node in search.guess(most)]

        log_probs = self.logits(leaves + guesses)
        torch.log_softmax(log_probs, -1, out=log_probs)
        self._advance(searches, log_probs[: len(leaves)])

        guessed_rows = {node: row for row, (_, node) in enumerate(guesses, start=len(leaves))}
        while guessed_rows:
            searches = [search for search in searches if search.can_guess and search.live[0].node in guessed_rows]
            if not searches:
                break
            self._advance(searches, log_probs[[guessed_rows[search.live[0].node] for search in searches]])

    def _advance(self, searches: Sequence[Search], log_probs: Tensor) -> None:
        best, tokens = likeliest_tokens(log_probs, searches, self.vocabulary)
        advance_searches(searches, best, tokens, self.vocabulary.stop)

    def run_together(self, jobs: Iterable[Job[T]], width: int) -> Iterator[tuple[int, T]]:
        """Keep `width` jobs under way, and yield each one's index and result as it ends."""
        queue = enumerate(jobs)
        under_way: dict[int, tuple[Job[T], Sequence[Search]]] = {}
        while True:
            for index, job in islice(queue, width - len(under_way)):
                under_way[index] = (job, ())
            if not under_way:
                return
            for index, (job, searches) in list(under_way.items()):
                for search in searches:
                    if search.halt and search.halt():
                        search.abandon()
                if any(search.live for search in searches):
                    continue
                try:
                    under_way[index] = (job, next(job))
                except StopIteration as ended:
                    del under_way[index]
                    yield index, ended.value
            live = [search for _, searches in under_way.values() for search in searches if search.live]
            if live:
                self.step(live)

    def run(self, job: Job[T]) -> T:
        """Run one job alone, and return its result."""
        _, result = next(self.run_together([job], 1))
        return result
