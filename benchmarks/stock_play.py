"""Dialogues between two generators, played by batched `generate`. Online training and trials share this peer."""

import asyncio
import math
from dataclasses import dataclass, field

import torch
from transformers import AutoModelForCausalLM

from headway.agents.environments.loop import Played, Scenario, Start, Turn
from headway.datamodules.schema import OTHER_SIDE, Message
from headway.models.loading.location import locate

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class StockDialogue:
    """A dialogue that is being played.

    Attributes:
        next: The side that is to speak, or None once it is over.
        tokens: All that the assistant has read and written.
        is_own: For each of those tokens, 1 if the assistant wrote it.
    """

    scenario: Scenario
    next: str | None
    turns: list[Turn] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    is_own: list[int] = field(default_factory=list)
    outcome: float = math.nan


class StockPlay:
    """The sides take turns, each with one call of `generate` for all the dialogues that go on.

    The scenarios, the prompts, the rules and the outcomes are the environment's, as they are for Headway.
    """

    def __init__(self, environment, assistant):
        self.environment = environment
        # Headway's generators only write the prompts here.
        self.writers = {
            "assistant": environment.generator(assistant),
            "user": environment.generator(environment.user_model),
        }
        dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
        self.user = AutoModelForCausalLM.from_pretrained(locate(environment.user_model), dtype=dtype).to(DEVICE).eval()

    def _generate(self, network, prompts, stop):
        longest = max(map(len, prompts))
        tokens = torch.tensor([[stop] * (longest - len(prompt)) + prompt for prompt in prompts], device=DEVICE)
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=DEVICE)
        sampling = self.environment.sampling
        written = network.generate(
            input_ids=tokens,
            attention_mask=(torch.arange(longest, device=DEVICE) >= longest - lengths[:, None]).long(),
            do_sample=True,
            temperature=sampling.temperature,
            top_k=0,
            max_new_tokens=sampling.max_tokens,
            eos_token_id=stop,
            pad_token_id=stop,
            use_cache=True,
        )[:, longest:].tolist()
        return [row[: row.index(stop) + 1] if stop in row else row for row in written]

    def _prompt(self, dialogue, side):
        writer = self.writers[side]
        if side == "assistant" and dialogue.tokens:  # It goes on from the very tokens that TRL will learn from.
            return dialogue.tokens + writer.renderer.prompt([dialogue.turns[-1].message], side)
        said = [*dialogue.scenario.messages, *(turn.message for turn in dialogue.turns)]
        return writer.prompt(said, side, writer.brief(side, dialogue.scenario.briefs.of(side)))

    def _take_turns(self, network, dialogues, side):
        rules = self.environment.rules
        renderer = self.writers[side].renderer
        stop = renderer.tokenizer.eos_token_id
        prompts = [self._prompt(dialogue, side) for dialogue in dialogues]
        for dialogue, prompt, drawn in zip(dialogues, prompts, self._generate(network, prompts, stop), strict=True):
            if side == "assistant":
                dialogue.is_own += [0] * (len(prompt) - len(dialogue.tokens)) + [1] * len(drawn)
                dialogue.tokens = prompt + drawn
            text = renderer.decode(token for token in drawn if token != stop).strip()
            dialogue.turns.append(Turn(side, Message(role=side, content=text) if text else None))
            is_over = rules.ends_with(text) or len(dialogue.turns) == rules.limit
            dialogue.next = None if is_over else OTHER_SIDE[side]

    @torch.inference_mode()
    def play(self, assistant, scenarios):
        """Play these scenarios as one batch, with a network as the assistant, and return the dialogues."""
        dialogues = [StockDialogue(scenario, scenario.first) for scenario in scenarios]
        networks = {"user": self.user, "assistant": assistant}
        while any(dialogue.next for dialogue in dialogues):
            for side, network in networks.items():
                if waiting := [dialogue for dialogue in dialogues if dialogue.next == side]:
                    self._take_turns(network, waiting, side)
        played = [Played(Start(dialogue.scenario), tuple(dialogue.turns), True) for dialogue in dialogues]
        for dialogue, outcome in zip(dialogues, asyncio.run(self.environment.outcomes(played)), strict=True):
            dialogue.outcome = outcome.value
        return dialogues
