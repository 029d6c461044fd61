"""Rollouts, curves and an agent's steps, as plain transformers calls."""

from pathlib import Path

import torch
import transformers

from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import Message
from headway.datamodules.text.rendering import SpeakerRenderer, transcript_of


def _scorer(model, device="cpu", dtype=torch.float32):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model, dtype=dtype).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def score(histories):
        inputs = tokenizer(list(map(transcript_of, histories)), truncation=True, padding=True, return_tensors="pt")
        return network(**inputs.to(device)).logits[:, 0].tolist()

    return score


class StockChat:
    """Continues batches of prompts by `generate`."""

    def __init__(self, model, device="cpu", dtype=torch.float32):
        self.network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype).to(device)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    @torch.inference_mode()
    def reply(self, prompts, length, temperature=0.7, top_p=0.95, **options):
        """Return `length` sampled tokens after each prompt, as text."""
        inputs = self.tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        # A model with random weights would otherwise write tokens that its tokenizer lacks, and so shorter texts.
        unknown = list(range(len(self.tokenizer), self.network.config.vocab_size))
        output = self.network.generate(
            **inputs.to(self.network.device),
            do_sample=True,
            temperature=temperature,
            top_p=top_p,
            min_new_tokens=length,
            max_new_tokens=length,
            suppress_tokens=unknown or None,
            **options,
        )
        return self.tokenizer.batch_decode(output[:, -length:], skip_special_tokens=True)


class StockPlanner:
    """Chooses replies by rollouts. The utterances of each depth, in all the dialogues, are one batch."""

    def __init__(self, generator, progression, context_tokens, sampling, device="cpu", dtype=torch.float32):
        self.generator = StockChat(generator, device, dtype)
        self.renderer = SpeakerRenderer(self.generator.tokenizer, context_tokens)
        self.score = _scorer(progression, device, dtype)
        self.sampling = sampling

    def _speak(self, histories, role):
        sampling = self.sampling
        room = self.generator.network.config.max_position_embeddings - sampling["max_tokens"]
        prompts = [self.renderer.prompt(history, role, room) for history in histories]
        texts = self.generator.reply(
            prompts,
            sampling["max_tokens"],
            temperature=sampling["temperature"] + sampling["warming"] * len(prompts[0]),
            top_p=sampling["top_p"],
            top_k=sampling["top_k"],
            num_beams=sampling["beams"],
        )
        return [[*history, Message(role=role, content=text)] for history, text in zip(histories, texts, strict=True)]

    @torch.inference_mode()
    def decide(self, histories, lookahead):
        """Return the index of each dialogue's best candidate."""
        candidates = self._speak(
            [history for history in histories for _ in range(lookahead["candidates"])], "assistant"
        )
        rollouts = [candidate for candidate in candidates for _ in range(lookahead["rollouts"])]
        for level in range(lookahead["depth"]):
            rollouts = self._speak(rollouts, "assistant" if level % 2 else "user")
        scores = torch.tensor(self.score(rollouts)).view(len(histories), lookahead["candidates"], -1)
        return scores.mean(2).argmax(1)


@torch.inference_mode()
def curves(watch, model, dialogues):
    """Time the score after each message, with one call for each, and return the scores."""
    score = _scorer(model)
    histories = [dialogue.messages for dialogue in read_dialogues(Path(dialogues))]
    with watch:
        return [score([history[: end + 1]])[0] for history in histories for end in range(len(history))]


def decision(watch, generator, progression, dialogues, context_tokens, lookahead, sampling):
    """Time one decision, and return the tokens of its context."""
    planner = StockPlanner(generator, progression, context_tokens, sampling)
    (dialogue,) = read_dialogues(Path(dialogues))
    with watch:
        planner.decide([dialogue.messages], lookahead)
    return len(planner.renderer.prompt(dialogue.messages, "assistant"))


@torch.inference_mode()
def requests(watch, model, asked, lookup=None):
    """Time continuing each prompt by so many tokens. `lookup` is how many to guess from the prompt."""
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    options = {"do_sample": True, "temperature": 0.7, "prompt_lookup_num_tokens": lookup}
    network.generation_config.eos_token_id = None  # so that each answer has its length
    torch.manual_seed(0)
    with watch:
        for prompt, length in asked:
            tokens = torch.tensor([prompt])
            output = network.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=length, **options)
            assert output.shape[1] >= len(prompt) + length
