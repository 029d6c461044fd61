"""The rollout generator, speaking for either side of a dialogue."""

from collections.abc import Callable, Sequence
from pathlib import Path

from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message, Role, are_spoken_turns, spoken_turns
from headway.datamodules.text.rendering import SpeakerRenderer
from headway.datamodules.text.sentences import whole_sentences
from headway.models.architectures import max_positions
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.tree_decoder import TreeDecoder
from headway.models.decoding.vocabulary import vocabulary_of
from headway.models.loading.for_inference import load_trained
from headway.models.loading.heads import CAUSAL_LM
from headway.models.masking import input_masker
from headway.models.settings import Sampling

_LEAST_CONTEXT = 16  # In tokens.


class Generator:
    """A trained generator. It starts searches and reads their results; its `decoder` runs them."""

    def __init__(self, model: str | Path, sampling: Sampling, int8: bool = False) -> None:
        network, tokenizer, info, fast_paths = load_trained(model, "generator", CAUSAL_LM, "int8" if int8 else "auto")
        self.sampling = sampling
        self._masker = input_masker(info)
        self.renderer = SpeakerRenderer(tokenizer, info["context_tokens"])
        self.decoder = TreeDecoder(network, vocabulary_of(network, tokenizer, tokenizer.eos_token_id), fast_paths)
        positions = max_positions(network.config)
        self._room = positions - sampling.max_tokens  # The history gives way, so a reply always has its whole budget.
        if self._room < _LEAST_CONTEXT:
            most = positions - _LEAST_CONTEXT
            raise HeadwayError(f"The generator has {positions} positions: --max-new-tokens must be at most {most}.")

    def masked(self, history: Sequence[Message]) -> Sequence[Message]:
        """Return the history as the model reads it: without personal details, if it was trained without them."""
        return self._masker.messages(history) if self._masker else history

    def prompt(self, history: Sequence[Message], role: Role) -> list[int]:
        """Return the tokens that precede `role`'s next utterance."""
        masked = self.masked(history)
        # A decision asks for hundreds of prompts, whose messages are mostly whole turns already.
        said = masked if are_spoken_turns(masked) else spoken_turns(masked)
        return self.renderer.prompt(said, role, self._room)

    def search(
        self,
        tree: TokenTree,
        history: Sequence[Message],
        role: Role,
        seed: Sequence[int],
        halt: Callable[[], bool] | None = None,
    ) -> Search:
        """Start the search for `role`'s next utterance."""
        return Search(tree, self.prompt(history, role), self.sampling, seed, halt=halt)

    def message(self, search: Search, role: Role) -> Message:
        """Return an ended search's utterance. One that the limit cut off loses its unfinished sentence."""
        text = self.renderer.decode(search.tokens)
        if not search.stopped and self.sampling.min_tokens <= 1:
            text = whole_sentences(text)
        # Ordinary tokens can spell out a speaker token.
        return Message(role=role, content=self.renderer.defuse(text.strip() or text))
