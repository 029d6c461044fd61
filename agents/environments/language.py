"""Measures of an assistant's language, which show whether it has paid for its outcomes by speaking worse."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from statistics import fmean

from headway.agents.environments.loop import Played
from headway.agents.environments.speakers import ChatSpeaker, GeneratorSpeaker
from headway.core.perplexity import perplexity_of
from headway.datamodules.batching.tree import Example
from headway.datamodules.schema import Dialogue, spoken_turns
from headway.models.decoding.token_tree import Leaf, TokenTree

_TOKENS_AT_ONCE = 256  # Each has a row of logits over the whole vocabulary.


def replies_in(dialogues: Iterable[Played]) -> list[str]:
    """Return all that the assistant said in these dialogues, after their openings."""
    turns = (turn for played in dialogues for turn in played.turns)
    return [turn.message.content for turn in turns if turn.side == "assistant" and turn.message]


def variety(replies: Sequence[str]) -> float:
    """Return the share of the replies that are distinct, apart from case and spacing. It is 0 if there are none.

    It falls as the replies grow in number, so compare it only between systems that played the same scenarios.
    """
    distinct = {" ".join(reply.casefold().split()) for reply in replies}
    return len(distinct) / max(1, len(replies))


def mean_words(replies: Sequence[str]) -> float:
    """Return the mean number of words in a reply. It is 0 if there are none."""
    return fmean(len(reply.split()) for reply in replies) if replies else 0.0


def _peoples_turns(speaker: GeneratorSpeaker | ChatSpeaker, dialogue: Dialogue) -> Iterator[Example]:
    """Yield each turn of the person who was the assistant, after the prompt that the speaker would be given there."""
    instructions = [message for message in dialogue.messages[:1] if message.role == "system"]
    spoken = spoken_turns(dialogue.messages)
    for index, turn in enumerate(spoken):
        if turn.role == "assistant" and turn.content.strip():
            history = [*instructions, *spoken[:index]]
            yield speaker.example(history, turn, dialogue.brief("assistant"), dialogue.goal)


def _tokens_to_predict(
    speaker: GeneratorSpeaker | ChatSpeaker, dialogues: Iterable[Dialogue]
) -> Iterator[tuple[Leaf, int]]:
    """Yield each token of people's turns, with the node before it. A dialogue's turns share one tree."""
    for dialogue in dialogues:
        tree = TokenTree()
        for example in _peoples_turns(speaker, dialogue):
            node = tree.grow(None, example.prompt)
            for token in example.target:
                yield (tree, node), token
                node = tree.grow(node, [token])


def perplexity(speaker: GeneratorSpeaker | ChatSpeaker, dialogues: Iterable[Dialogue]) -> float | None:
    """Return the perplexity of people's own assistant turns under a speaker's model, at a temperature of 1.

    It rises as a model drifts from how people talk. It is by token, so it compares only models with one tokenizer.

    Returns:
        None if the dialogues have no such turn, or if the model is not local.
    """
    decoder = speaker.decoder
    if decoder is None:
        return None
    waiting = _tokens_to_predict(speaker, dialogues)
    total = 0.0
    count = 0
    while batch := list(islice(waiting, _TOKENS_AT_ONCE)):
        leaves, tokens = zip(*batch, strict=True)
        log_probs = decoder.logits(leaves).log_softmax(-1)
        total -= log_probs[range(len(tokens)), tokens].sum().item()
        count += len(tokens)
    return perplexity_of(total / count) if count else None
