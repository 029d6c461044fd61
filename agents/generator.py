"""The rollout generator, speaking for either side of a dialogue."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from headway.agents.backends.driver import Driver
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message, Role, Side, are_spoken_turns, spoken_turns
from headway.datamodules.text.rendering import Brief, SpeakerRenderer, brief_of
from headway.datamodules.text.sentences import whole_sentences
from headway.models.architectures import max_positions
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.tree_decoder import TreeDecoder
from headway.models.decoding.vocabulary import vocabulary_of
from headway.models.loading.for_inference import LoadedModel, load_trained
from headway.models.loading.heads import CAUSAL_LM
from headway.models.masking import input_masker
from headway.models.settings import Sampling

log = logging.getLogger(__name__)

# These are in tokens.
_LEAST_CONTEXT = 16
_SHORT_CONTEXT = 1024


class Generator:
    """A trained generator. It starts searches and reads their results; its `decoder` runs them.

    Args:
        model: A run, a folder or a Hub id, or a model that is in memory already, as one that is being trained is.
        sampling: How it decodes.
        int8: Whether to quantise a model that is loaded here.

    Attributes:
        driver: Runs the decoder for coroutines.
        reads_briefs: Whether it was trained with briefs. If not, it is shown none.
    """

    def __init__(self, model: str | Path | LoadedModel, sampling: Sampling, int8: bool = False) -> None:
        if not isinstance(model, LoadedModel):
            model = load_trained(model, "generator", CAUSAL_LM, "int8" if int8 else "auto")
        network, tokenizer, info, fast_paths = model
        self.sampling = sampling
        self.reads_briefs: bool = info.get("briefs", False)
        self._warned_of_briefs = False
        self._masker = input_masker(info)
        self.renderer = SpeakerRenderer(tokenizer, info["context_tokens"])
        vocabulary = vocabulary_of(network, tokenizer, tokenizer.eos_token_id, may_be_empty=info.get("endings", False))
        self.decoder = TreeDecoder(
            network, vocabulary, fast_paths, short_texts=info["context_tokens"] <= _SHORT_CONTEXT
        )
        self.driver = Driver(self.decoder)
        positions = max_positions(network.config)
        self._room = positions - sampling.max_tokens  # The history gives way, so a reply always has its whole budget.
        if self._room < _LEAST_CONTEXT:
            most = positions - _LEAST_CONTEXT
            raise HeadwayError(f"The generator has {positions} positions: --max-new-tokens must be at most {most}.")

    def masked(self, history: Sequence[Message]) -> Sequence[Message]:
        """Return the history as the model reads it: without personal details, if it was trained without them."""
        return self._masker.messages(history) if self._masker else history

    def brief(self, side: Side, text: str | None) -> Brief | None:
        """Return a side's brief as the model reads it, or None if it is to read none."""
        if text and not self.reads_briefs:
            if not self._warned_of_briefs:
                log.warning("A generator was trained without briefs, so it is not shown its own.")
            self._warned_of_briefs = True
            return None
        return brief_of(side, self._masker.value(text) if self._masker else text)

    def prompt(self, history: Sequence[Message], role: Role, brief: Brief | None = None) -> list[int]:
        """Return the tokens that precede `role`'s next utterance. `brief` comes from the method of that name."""
        masked = self.masked(history)
        # A decision asks for hundreds of prompts, whose messages are mostly whole turns already.
        said = masked if are_spoken_turns(masked) else spoken_turns(masked)
        return self.renderer.prompt(said, role, self._room, brief)

    def search(
        self,
        tree: TokenTree,
        history: Sequence[Message],
        role: Role,
        seed: Sequence[int],
        brief: Brief | None = None,
        halt: Callable[[], bool] | None = None,
        may_end: bool = True,
    ) -> Search:
        """Start the search for `role`'s next utterance.

        Args:
            brief: The brief of the side whose knowledge the model is to have. In a rollout that is the assistant's,
                also while it imagines the user.
            may_end: Whether a generator that has learned to may end the dialogue, by saying nothing.
        """
        must_speak = not may_end or self.sampling.min_tokens > 1
        return Search(tree, self.prompt(history, role, brief), self.sampling, seed, halt=halt, must_speak=must_speak)

    def message(self, search: Search, role: Role) -> Message:
        """Return an ended search's utterance, which has no text if it ends the dialogue.

        One that the limit cut off loses its unfinished sentence.
        """
        text = self.renderer.decode(search.tokens)
        if not search.stopped and self.sampling.min_tokens <= 1:
            text = whole_sentences(text)
        # Ordinary tokens can spell out a speaker token.
        return Message(role=role, content=self.renderer.defuse(text.strip() or text))
