"""Fitting a dialogue into a context whose size, and whose tokenizer, only the server knows."""

import json
import math
from bisect import bisect_left
from dataclasses import dataclass

from headway.datamodules.text.prompts import AnyPrompt, Chat, instructions_of

_KEPT_SHARE = 2 / 3  # So much of a prompt that was too long is tried next.


def size_of(chat: Chat) -> int:
    """Return the bytes that messages take. Bytes follow tokens more closely than characters do, across languages."""
    return len(json.dumps(chat, ensure_ascii=False).encode(errors="replace"))


@dataclass
class HistoryWindow:
    """How much of one dialogue is sent. Each dialogue has its own, so that one user's text shortens nobody else's.

    Attributes:
        limit: The most bytes that a prompt may take. It falls each time that the server finds one too long.
    """

    limit: float = math.inf

    def chat(self, prompt: AnyPrompt) -> Chat:
        """Return the messages to send, without as many of the oldest turns as must go. The last one always stays."""
        whole = prompt.chat()
        if self.limit == math.inf or size_of(whole) <= self.limit:
            return whole
        history = prompt.history[len(instructions_of(prompt.history)) :]

        def fits(start: int) -> bool:
            return size_of(prompt.chat(history[start:])) <= self.limit

        first_kept = bisect_left(range(len(history) - 1), True, key=fits)
        return prompt.chat(history[first_kept:])

    def shorten(self, prompt: AnyPrompt, too_long: Chat) -> bool:
        """Lower the limit to below these messages, and return True, unless the prompt cannot be made any shorter."""
        size = size_of(too_long)
        shorter = HistoryWindow(min(self.limit, size * _KEPT_SHARE))
        if size_of(shorter.chat(prompt)) >= size:
            return False
        self.limit = shorter.limit
        return True
