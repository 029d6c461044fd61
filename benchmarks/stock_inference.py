"""Rollouts, curves and an agent's steps, as plain transformers calls."""

from pathlib import Path

import torch
import transformers

from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import Message
from headway.datamodules.text.rendering import SpeakerRenderer, transcript_of


def _scorer(model):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def score(histories):
        inputs = tokenizer(list(map(transcript_of, histories)), truncation=True, padding=True, return_tensors="pt")
        return network(**inputs).logits[:, 0].tolist()

    return score


@torch.inference_mode()
def curves(watch, model, dialogues):
    score, histories = _scorer(model), [dialogue.messages for dialogue in read_dialogues(Path(dialogues))]
    with watch:
        return [score([history[: end + 1]])[0] for history in histories for end in range(len(history))]


@torch.inference_mode()
def decision(watch, generator, progression, dialogues, context_tokens, lookahead, sampling):
    """The utterances of each depth are one batch."""
    network, score = transformers.AutoModelForCausalLM.from_pretrained(generator), _scorer(progression)
    tokenizer = transformers.AutoTokenizer.from_pretrained(generator)
    renderer, length = SpeakerRenderer(tokenizer, context_tokens), sampling["max_tokens"]

    def speak(histories, role):
        prompts = [renderer.prompt(history, role) for history in histories]
        output = network.generate(
            **tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt"),
            do_sample=True,
            num_beams=sampling["beams"],
            temperature=sampling["temperature"] + sampling["warming"] * len(prompts[0]),
            top_k=sampling["top_k"],
            top_p=sampling["top_p"],
            min_new_tokens=length,
            max_new_tokens=length,
        )
        texts = tokenizer.batch_decode(output[:, -length:], skip_special_tokens=True)
        return [[*history, Message(role=role, content=text)] for history, text in zip(histories, texts, strict=True)]

    (dialogue,) = read_dialogues(Path(dialogues))
    with watch:
        candidates = speak([dialogue.messages] * lookahead["candidates"], "assistant")
        rollouts = [candidate for candidate in candidates for _ in range(lookahead["rollouts"])]
        for level in range(lookahead["depth"]):
            rollouts = speak(rollouts, "assistant" if level % 2 else "user")
        torch.tensor(score(rollouts)).view(len(candidates), -1).mean(1).argmax()
    return len(renderer.prompt(dialogue.messages, "assistant"))


@torch.inference_mode()
def requests(watch, model, asked, lookup=None):
    """Each prompt, continued by so many tokens. `lookup` is how many to guess from the prompt."""
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    options = {"do_sample": True, "temperature": 0.7, "prompt_lookup_num_tokens": lookup}
    network.generation_config.eos_token_id = None  # so that each answer has its length
    torch.manual_seed(0)
    with watch:
        for prompt, length in asked:
            tokens = torch.tensor([prompt])
            output = network.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=length, **options)
            assert output.shape[1] >= len(prompt) + length
