"""A transformers chat model in this process. All the requests that are waiting share each forward pass."""

import json
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch

from headway.agents.backends.base import Backend, BackendOptions, Cache, Request, StepFailure, T, Watcher
from headway.agents.backends.driver import Driver
from headway.agents.backends.models_thread import on_models_thread
from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import Example
from headway.datamodules.text.chat_format import chat_format_of
from headway.datamodules.text.chat_rendering import ChatRenderer
from headway.datamodules.text.prompts import TASKS, AnyPrompt, PlainPrompt, Prompt
from headway.datamodules.text.rendering import TooLong
from headway.datamodules.text.sentences import whole_sentences
from headway.models.architectures import max_positions
from headway.models.decoding.grammar import Grammars
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.tree_decoder import TreeDecoder
from headway.models.decoding.vocabulary import vocabulary_of
from headway.models.loading.for_inference import LoadedModel, load_for_inference
from headway.models.loading.heads import CAUSAL_LM
from headway.models.loading.location import read_info, used_as
from headway.models.loading.pretrained import load_tokenizer
from headway.models.masking import input_masker
from headway.models.settings import Sampling

_MAX_CONTEXT_TOKENS = 32768
_THOUGHT_LENGTH = 4  # A thought may be so many times as long as a reply may.
_MAX_ANSWER_TOKENS = 4096
_KEPT_SEARCHES = 4  # So many of a dialogue's searches are enough to hold its history from one turn to the next.
_JSON_STARTS = '{["`'  # Free text may not start with these. After planning in JSON, a small model would go on in it.


class _Dialogue(NamedTuple):
    """What is kept between the requests of one dialogue: its tree, the searches that hold its nodes, and any seed."""

    tree: TokenTree
    searches: deque[Search]
    seed: Sequence[int] = ()


class LocalModel(Backend):
    """Answers from a model folder or a Hub id, holding structured answers to their schema as they are decoded.

    Args:
        loaded: The model itself, if it is in memory already, as one that is being trained is. It is then asked as its
            `info` says, and `location` only gives its task.
        sampling: How it decodes, in place of what the options say.
    """

    decoder: TreeDecoder

    def __init__(
        self,
        location: str,
        options: BackendOptions,
        loaded: LoadedModel | None = None,
        sampling: Sampling | None = None,
    ) -> None:
        super().__init__(options)
        info = loaded.info if loaded else read_info(location)
        if info and not loaded and used_as(info) != "planner":
            raise HeadwayError(f"This needs a chat model, and {location} is of the {info['family']} family.")
        tokenizer = loaded.tokenizer if loaded else load_tokenizer(location)
        chat_format = chat_format_of(tokenizer, info)  # A model with no template is refused before its weights load.
        network, _, _, fast_paths = loaded or load_for_inference(location, CAUSAL_LM, options.precision, tokenizer)

        self._positions = max_positions(network.config)
        room = max(self._positions - _MAX_ANSWER_TOKENS, self._positions // 2)
        context_tokens = min(info.get("context_tokens", _MAX_CONTEXT_TOKENS), room)
        self.follow_training(location, info)
        system_prompt = self.task.system_prompt if self.task else None
        self.renderer = ChatRenderer(tokenizer, context_tokens, chat_format, system_prompt)
        stop = chat_format.stop_token
        vocabulary = vocabulary_of(network, tokenizer, stop, _JSON_STARTS)
        self._end_of_thought = None
        if chat_format.thinks:
            _, closing = self.renderer.thought_marks()
            self._end_of_thought = next((token for token in closing if token in vocabulary.never), None)
        if self._end_of_thought is not None:
            vocabulary = replace(vocabulary, never=vocabulary.never[vocabulary.never != self._end_of_thought])
        self.decoder = TreeDecoder(network, vocabulary, fast_paths)
        self._grammars = Grammars(tokenizer, network.config.get_text_config().vocab_size, stop)
        self._sampling = sampling or options.sampling
        self._masker = input_masker(info)
        self._driver = Driver(self.decoder)

    def new_cache(self) -> _Dialogue:
        """Return what lets a dialogue's next request reuse the tokens of its earlier ones."""
        return _Dialogue(TokenTree(), deque(maxlen=_KEPT_SEARCHES))

    def for_turn(self, cache: Cache, seed: Sequence[int]) -> _Dialogue:
        """Return a cache with the same tree. Turns of several branches of a dialogue may each use one at once."""
        return _Dialogue(cache.tree, deque(cache.searches, maxlen=_KEPT_SEARCHES), seed)

    def last_search(self, cache: Cache) -> Search:
        """Return the search behind the last answer that was asked for with this cache."""
        return cache.searches[-1]

    def _masked(self, prompt: AnyPrompt) -> AnyPrompt:
        """Mask the dialogue, the memory of it and the brief, if the model was trained on masked dialogues."""
        if self._masker and isinstance(prompt, Prompt):
            prompt = replace(prompt, memory=self._masker.value(prompt.memory), brief=self._masker.value(prompt.brief))
        if self._masker and isinstance(prompt, Prompt | PlainPrompt):
            prompt = replace(prompt, history=self._masker.messages(prompt.history))
        return prompt

    def _tokens_of(self, prompt: AnyPrompt, thinking: bool = False) -> list[int]:
        prompt = self._masked(prompt)
        try:
            tokens = self.renderer.thinking_prompt(prompt) if thinking else self.renderer.prompt(prompt)[1]
        except TooLong as error:
            raise StepFailure(f"the prompt has {error.tokens} tokens, over {self.renderer.context_tokens}") from None
        return tokens

    def example(self, prompt: AnyPrompt, answer: str) -> Example:
        """Return the tokens of a prompt, and those of an answer up to the limit on one."""
        tokens = self._tokens_of(prompt)
        room = min(self._sampling.max_tokens, self._positions - len(tokens))
        return Example(tokens, self.renderer.target(self._masker.value(answer) if self._masker else answer)[:room])

    def _seed(self, dialogue: _Dialogue, prompt: AnyPrompt, tokens: list[int]) -> tuple[int, ...]:
        draw = prompt.draw if isinstance(prompt, Prompt) else 0
        if not dialogue.seed:
            return self.options.seed, zlib.crc32(np.array(tokens).tobytes()), draw
        # Each step of a turn has random numbers of its own.
        return *dialogue.seed, draw, TASKS.index(prompt.task if isinstance(prompt, Prompt) else "reply")

    def _search(
        self,
        dialogue: _Dialogue,
        tokens: list[int],
        schema: dict[str, Any] | None,
        prompt: AnyPrompt,
        wanted: int,
        until: int | None = None,
    ) -> Search:
        sampling = replace(self._sampling, max_tokens=min(wanted, self._positions - len(tokens)))
        constraint = self._grammars.constraint(json.dumps(schema)) if schema else None
        search = Search(dialogue.tree, tokens, sampling, self._seed(dialogue, prompt, tokens), constraint, until=until)
        dialogue.searches.append(search)
        return search

    def _text_of(self, search: Search) -> str:
        tokens = [token for token in search.tokens if token != self._end_of_thought]
        return self.renderer.decode(tokens, tidy_spaces=False)

    async def _decode(self, start: Callable[[], Search], watch: Watcher | None = None) -> Search:
        """Run a search along with all other requests, and show a watcher its text so far after each pass."""
        show = (lambda searches: watch(self._text_of(searches[0]))) if watch else None
        search = await self._driver.search(start, show)
        sample = search.sample()
        self.count_tokens(len(sample.prompt), len(sample.tokens))
        return search

    async def _after_thinking(self, dialogue: _Dialogue, prompt: Prompt) -> list[int]:
        """Let the model reason, unseen, and return the tokens that its reply follows. A long thought is cut off."""
        tokens = self._tokens_of(prompt, thinking=True)
        wanted = min(_THOUGHT_LENGTH * self._sampling.max_tokens, (self._positions - len(tokens)) // 2)
        start = partial(self._search, dialogue, tokens, None, prompt, wanted, self._end_of_thought)
        search = await self._decode(start)
        thought = self.renderer.decode(takewhile(lambda token: token != self._end_of_thought, search.tokens), False)
        _, closing = self.renderer.thought_marks()
        return [*tokens, *self.renderer.encode(thought.strip()), *closing]

    async def complete(self, request: Request, parse: Callable[[str], T]) -> T:
        """Decode the answer along with all other requests, and return it parsed."""
        dialogue = request.cache or self.new_cache()
        assert isinstance(dialogue, _Dialogue)
        prompt = request.prompt
        if self._end_of_thought is not None and isinstance(prompt, Prompt) and not request.schema:
            tokens = await self._after_thinking(dialogue, prompt)
        else:
            tokens = self._tokens_of(prompt)
        wanted = _MAX_ANSWER_TOKENS if request.schema else self._sampling.max_tokens
        start = partial(self._search, dialogue, tokens, request.schema, prompt, wanted)
        search = await self._decode(start, request.watch)
        text = self._text_of(search)
        if search.stopped or request.schema or request.watch:  # What a watcher has been shown cannot be taken back.
            return parse(text)
        return parse(whole_sentences(text))

    @torch.inference_mode()
    def _likelihoods(self, prompts: list[list[int]], answers: list[list[int]]) -> list[list[float]]:
        tree = TokenTree()
        leaves = []
        following = []
        for prompt in prompts:
            end = tree.grow(None, prompt)
            for answer in answers:
                leaves += [(tree, tree.grow(end, answer[:length])) for length in range(len(answer))]
                following += answer
        log_probs = self.decoder.logits(leaves).log_softmax(-1)
        by_token = log_probs[range(len(leaves)), following].view(len(prompts), -1)
        by_answer = [part.sum(1) for part in by_token.split([len(answer) for answer in answers], dim=1)]
        return torch.stack(by_answer, dim=1).tolist()

    async def likelihoods(self, prompts: Sequence[AnyPrompt], answers: Sequence[str]) -> list[list[float]]:
        """Return each whole answer's log-probability, as [prompt][answer]. What prompts share is read once."""
        self.require_open()
        rows = [self._tokens_of(prompt) for prompt in prompts]
        self.count_tokens(sum(map(len, rows)))
        return await on_models_thread(self._likelihoods, rows, [self.renderer.target(answer) for answer in answers])
