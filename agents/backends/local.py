"""A transformers chat model in this process. All the requests that are waiting share each forward pass."""

import asyncio
import json
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from headway.agents.backends.base import Backend, BackendOptions, Listener, Request, StepFailure, T
from headway.agents.backends.models_thread import on_models_thread
from headway.core.errors import HeadwayError
from headway.datamodules.text.prompts import AnyPrompt
from headway.datamodules.text.rendering import ChatRenderer, TooLong
from headway.datamodules.text.sentences import whole_sentences
from headway.models.decoding.grammar import Grammars
from headway.models.decoding.search import Search
from headway.models.decoding.tree_cache import TokenTree
from headway.models.decoding.tree_decoder import TreeDecoder, vocabulary_of
from headway.models.loading.heads import CAUSAL_LM
from headway.models.loading.location import read_info
from headway.models.loading.pretrained import load_for_inference, load_tokenizer, max_positions
from headway.models.settings import Sampling

_MAX_CONTEXT, _MAX_ANSWER = 32768, 4096  # tokens
_KEPT_SEARCHES = 4  # of a dialogue: enough to hold its history from one turn to the next


class _Asked(NamedTuple):
    start: Callable[[], Search]
    result: asyncio.Future[Search]
    watch: Listener | None


class LocalModel(Backend):
    def __init__(self, location: str, options: BackendOptions) -> None:
        super().__init__(options)
        info, tokenizer = read_info(location), load_tokenizer(location)
        if info and info["family"] != "planner":
            raise HeadwayError(f"This needs a chat model, and {location} is of the {info['family']} family.")
        self.renderer = ChatRenderer(tokenizer, 0)
        network = load_for_inference(location, CAUSAL_LM, options.precision)
        self._positions = max_positions(network.config)
        room = max(self._positions - _MAX_ANSWER, self._positions // 2)
        self.renderer.context_tokens = min(info.get("context_tokens", _MAX_CONTEXT), room)
        # After planning in JSON, a small model would go on in JSON.
        self.decoder = TreeDecoder(network, vocabulary_of(network, tokenizer, self.renderer.stop_token, '{["`'))
        self._grammars = Grammars(tokenizer, network.config.vocab_size, self.renderer.stop_token)
        self._sampling = Sampling(temperature=options.temperature, top_p=0.95, max_tokens=options.max_tokens)
        self._waiting: list[_Asked] = []
        self._driver: asyncio.Task[None] | None = None

    def new_cache(self) -> TokenTree:
        tree = TokenTree()
        tree.kept = deque(maxlen=_KEPT_SEARCHES)
        return tree

    def _tokens_of(self, prompt: AnyPrompt) -> list[int]:
        try:
            tokens = self.renderer.prompt(prompt)[1]
        except TooLong as error:
            raise StepFailure(f"the prompt has {error.tokens} tokens, over {self.renderer.context_tokens}") from None
        self.tokens["prompt"] += len(tokens)
        return tokens

    def _search(self, tree: Any, tokens: list[int], schema: dict[str, Any] | None, draw: int) -> Search:
        limit = min(_MAX_ANSWER if schema else self._sampling.max_tokens, self._positions - len(tokens))
        seed = self.options.seed, zlib.crc32(np.array(tokens).tobytes()), draw
        constraint = self._grammars.constraint(json.dumps(schema)) if schema else None
        search = Search(tree, tokens, replace(self._sampling, max_tokens=limit), seed, constraint)
        tree.kept.append(search)
        return search

    def _decode(self, tokens: Sequence[int]) -> str:
        return self.renderer.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    async def _drive(self) -> None:
        running: dict[Search, _Asked] = {}
        try:
            while self._waiting or running:
                while self._waiting:  # trees grow only between passes
                    running[self._waiting[0].start()] = self._waiting[0]
                    del self._waiting[0]
                await on_models_thread(self.decoder.step, list(running))
                for search, (_, result, watch) in list(running.items()):
                    if search.live and not result.done():
                        if watch:
                            watch(self._decode(search.live[0].tokens))
                        continue
                    del running[search]
                    if not result.done():
                        result.set_result(search)
                await asyncio.sleep(0)  # an answered dialogue's next request joins the next pass
        except Exception as error:
            for asked in (*running.values(), *self._waiting):
                if not asked.result.done():
                    asked.result.set_exception(error)
            self._waiting.clear()

    async def complete(self, request: Request, parse: Callable[[str], T]) -> T:
        result: asyncio.Future[Search] = asyncio.get_running_loop().create_future()
        tree, draw = request.cache or self.new_cache(), getattr(request.prompt, "draw", 0)
        start = partial(self._search, tree, self._tokens_of(request.prompt), request.schema, draw)
        self._waiting.append(_Asked(start, result, request.watch))
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        search = await result
        self.tokens["completion"] += len(search.tokens) + search.stopped
        text = self._decode(search.tokens)
        # What has been shown cannot be taken back.
        return parse(text if search.stopped or request.schema or request.watch else whole_sentences(text))

    @torch.inference_mode()
    def _likelihoods(self, prompts: list[list[int]], answers: list[list[int]]) -> list[list[float]]:
        tree = TokenTree()
        ends = [tree.grow(None, prompt) for prompt in prompts]
        leaves = [(tree, tree.grow(end, answer[:i])) for end in ends for answer in answers for i in range(len(answer))]
        following = [token for answer in answers for token in answer] * len(ends)
        steps = self.decoder.logits(leaves).log_softmax(-1)[range(len(leaves)), following].view(len(ends), -1)
        return torch.stack([part.sum(1) for part in steps.split(list(map(len, answers)), dim=1)], dim=1).tolist()

    async def likelihoods(self, prompts: Sequence[AnyPrompt], answers: Sequence[str]) -> list[list[float]]:
        rows = list(map(self._tokens_of, prompts))
        return await on_models_thread(self._likelihoods, rows, list(map(self.renderer.target, answers)))
