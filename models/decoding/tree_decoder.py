"""Advancing any number of searches, in any number of dialogues, by one forward pass a token."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor
from transformers import PreTrainedModel

from headway.models.decoding.drawing import advance_by_drawn, advance_searches
from headway.models.decoding.readers.choice import reader_for
from headway.models.decoding.readers.paged import PagedReader
from headway.models.decoding.readers.per_tree import PerTreeReader
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import Leaf, Node, TokenTree
from headway.models.decoding.vocabulary import Vocabulary, drawn_tokens, likeliest_tokens

T = TypeVar("T")
# Work that needs text generated. It yields searches, and is resumed when all of them have ended.
Job = Generator[Sequence[Search], None, T]
_FREE_ROWS = 6  # On a CPU, a pass of so many tokens takes little longer than a pass of one.


class RunningJob(Generic[T]):
    """A job that is under way.

    Attributes:
        searches: Those that it waits for.
        ended: Whether it has returned.
        result: What it returned, once it has.
    """

    result: T

    def __init__(self, job: Job[T]) -> None:
        self._job = job
        self.searches: Sequence[Search] = ()
        self.ended = False

    def resume(self) -> None:
        """Give up the searches that are halted, and let the job go on if none is left to wait for."""
        waits = False
        for search in self.searches:
            if search.halt and search.halt():
                search.abandon()
            waits = waits or bool(search.live)
        if waits or self.ended:
            return
        try:
            self.searches = next(self._job)
        except StopIteration as returned:
            self.ended = True
            self.result = returned.value


class TreeDecoder:
    """Generates text from a causal language model, on any device. A reader, chosen for both, runs the model.

    Args:
        network: The model. One that is being trained may only decode within `current_weights`.
        vocabulary: The stop token, and the tokens that are banned.
        fast_paths: False leaves the model's attention and cache as transformers has them.
        short_texts: Whether no text will have more than about a thousand tokens, which allows a small model a reader
            that is quicker for many dialogues at once.

    Attributes:
        precision: Gives the context in which the model runs. A trainer sets its autocast here, so that it reaches no
            other model in the dialogue.
        prompt_tokens_a_step: If it is set, a step on a CPU reads only so many of one prompt's tokens. A server sets it,
            so that the other dialogues go on while a long prompt is read.
    """

    precision: Callable[[], AbstractContextManager[object]] = nullcontext
    prompt_tokens_a_step: int | None = None

    def __init__(
        self, network: PreTrainedModel, vocabulary: Vocabulary, fast_paths: bool = True, short_texts: bool = False
    ) -> None:
        self.network = network
        self.vocabulary = vocabulary
        self._trees: WeakSet[TokenTree] = WeakSet()
        with self.current_weights(), torch.inference_mode():
            self.reader = reader_for(network, fast_paths, short_texts)

    @property
    def gains_by_wide_passes(self) -> bool:
        """Whether a pass is bound by its number of operations, so that it takes hundreds of rows to fill one."""
        return self.network.device.type == "cuda" or isinstance(self.reader, PagedReader)

    @contextmanager
    def current_weights(self) -> Iterator[None]:
        """Decode from a network that is being trained. Its weights must not change within the block.

        Dropout is off meanwhile. At the end every cache is dropped, so that none outlasts the next update.
        """
        training = [module for module in self.network.modules() if module.training]
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True
            for tree in self._trees:
                tree.forget()

    @torch.inference_mode()
    def logits(self, leaves: Sequence[Leaf]) -> Tensor:
        """Return the next token's logits after each leaf, [leaf, vocabulary], in fp32."""
        with self.precision():
            return self.reader.logits(leaves)

    @torch.inference_mode()
    def step(self, searches: Sequence[Search]) -> None:
        """Add at least one token to each hypothesis of these searches, which must not have ended.

        If the cache has no room for all their dialogues, the later ones wait for another step. So does a search
        whose prompt takes more than `prompt_tokens_a_step`.

        On a CPU, a pass of few rows spends its time reading the weights, so the spare rows go to guesses. A search that
        chooses a guessed token finds the next one's scores ready. What it chooses is the same either way.
        """
        assert not self.network.training, "A network that is being trained decodes within `current_weights`."
        admitted = set(self.reader.admit(list(dict.fromkeys(search.tree for search in searches))))
        self._trees.update(admitted)
        searches = [search for search in searches if search.tree in admitted]
        partly_read = {search: node for search in searches if (node := self._end_of_next_part(search))}
        searches = [search for search in searches if search not in partly_read]
        searches.sort(key=lambda search: not search.sampling.is_exact)
        leaves = [(search.tree, node) for search in searches for node in search.leaves]
        guesses = []
        if self.reader.takes_guesses and len(leaves) < _FREE_ROWS and not partly_read:
            spare_rows = (_FREE_ROWS - len(leaves)) // len(searches)
            guesses = [(search.tree, node) for search in searches for node in search.guess(spare_rows)]

        log_probs = self.logits(leaves + guesses + [(search.tree, node) for search, node in partly_read.items()])
        torch.log_softmax(log_probs, -1, out=log_probs)
        self._advance(searches, log_probs[: len(leaves)])

        guessed_rows = {node: row for row, (_, node) in enumerate(guesses, start=len(leaves))}
        while guessed_rows:
            searches = [search for search in searches if search.can_guess and search.live[0].node in guessed_rows]
            if not searches:
                break
            self._advance(searches, log_probs[[guessed_rows[search.live[0].node] for search in searches]])

    def _end_of_next_part(self, search: Search) -> Node | None:
        """Return the token up to which this step reads a search's prompt, or None if it reads all that is left."""
        most = self.prompt_tokens_a_step
        if most is None or not isinstance(self.reader, PerTreeReader):
            return None
        unread = search.tree.to_read([search.live[0].node])
        return unread[most - 1] if len(unread) > most else None

    def _advance(self, searches: Sequence[Search], log_probs: Tensor) -> None:
        """The searches that sample exactly must come first. Each of them has one row."""
        vocabulary = self.vocabulary
        count = sum(search.sampling.is_exact for search in searches)
        if exact := searches[:count]:
            advance_by_drawn(exact, *drawn_tokens(log_probs[:count], exact, vocabulary), vocabulary.stop)
        if others := searches[count:]:
            advance_searches(others, *likeliest_tokens(log_probs[count:], others, vocabulary), vocabulary.stop)

    def step_jobs(self, jobs: Iterable[RunningJob[Any]]) -> None:
        """Make one pass for all that these jobs wait for, if they wait for anything."""
        live = [search for job in jobs for search in job.searches if search.live]
        if live:
            self.step(live)

    def run_together(self, jobs: Iterable[Job[T]], width: int) -> Iterator[tuple[int, T]]:
        """Keep `width` jobs under way, and yield each one's index and result as it ends."""
        queue = enumerate(jobs)
        under_way: dict[int, RunningJob[T]] = {}
        while True:
            for index, job in islice(queue, width - len(under_way)):
                under_way[index] = RunningJob(job)
            if not under_way:
                return
            for index, running in list(under_way.items()):
                running.resume()
                if running.ended:
                    del under_way[index]
                    yield index, running.result
            self.step_jobs(under_way.values())

    def run(self, job: Job[T]) -> T:
        """Run one job alone, and return its result."""
        _, result = next(self.run_together([job], 1))
        return result
