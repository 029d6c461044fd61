"""No part of a reasoning model's thought reaches a listener, or the reply."""

import pytest

from headway.agents.backends.base import StepFailure
from support.asking import PROMPTS
from support.providers import REPLY, THOUGHT, VLLM, asked

THINKING = [
    f"{THOUGHT}\n</think>\n\n",
    f"<think>{THOUGHT}</think>",
    f"\n<think>They typed </think>. {THOUGHT}</think> ",
    f"They typed <think> and </think>. {THOUGHT}</think>",
    f"<thought>{THOUGHT}</thought>",
    f"[THINK]{THOUGHT}[/THINK]",
    f"<|channel>thought\n{THOUGHT}<channel|>",
    f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>final<|message|>",
    f"analysis{THOUGHT}assistantfinal",
]


def whole_and_streamed(provider):
    pieces = []

    async def work(backend):
        return await backend.text(PROMPTS[0], on_text=pieces.append), await backend.text(PROMPTS[0])

    streamed, whole = asked(provider, work)
    return whole, streamed, pieces


@pytest.mark.parametrize("thinking", THINKING)
def test_even_the_first_reply_has_none(thinking):
    whole, streamed, pieces = whole_and_streamed(VLLM(thinking))
    assert whole == streamed == "".join(pieces) == REPLY


def test_a_model_that_does_not_think_is_streamed_from_its_first_reply():
    _, _, pieces = whole_and_streamed(VLLM(thinking=""))
    assert len(pieces) > 5 and "".join(pieces) == REPLY


@pytest.mark.parametrize("finish_reason", ["length", "stop"])
@pytest.mark.parametrize("opening", ["", "<think>"])
def test_a_thought_that_never_ends_is_no_reply(opening, finish_reason):
    provider = VLLM(f"{opening}Hm.</think>")
    unfinished = {"text": opening + THOUGHT, "finish_reason": finish_reason}
    provider.next = [unfinished, f"{opening}Hm.</think>{REPLY}", unfinished]
    whole, streamed, pieces = whole_and_streamed(provider)
    assert whole == streamed == "".join(pieces) == REPLY and len(provider.requests) == 4


def test_a_greeting_that_is_cut_off_proves_nothing():
    provider = VLLM(thinking="Hm. " * 40 + "</think>", context=40)
    provider.next = [THOUGHT * 9, f"{THOUGHT}</think>{REPLY}", REPLY]
    whole, streamed, pieces = whole_and_streamed(provider)
    assert whole == streamed == "".join(pieces) == REPLY


def test_a_server_that_starts_to_think_later_is_no_longer_streamed():
    provider = VLLM(thinking="")
    pieces = []

    async def work(backend):
        await backend.check()
        provider.thinking = f"{THOUGHT}</think>"
        with pytest.raises(StepFailure, match="thoughts"):  # Nothing could have told this one from an answer in time.
            await backend.text(PROMPTS[0], on_text=len)
        await backend.text(PROMPTS[0], on_text=pieces.append)

    asked(provider, work)
    assert pieces == [REPLY]
