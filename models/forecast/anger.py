"""Plain anger in English, which a model may never have seen.

Logs of polite chats teach nothing about fury, so a model's output for it is an accident, and may well be high.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Message

# A model is trusted with a cue that the users in so many of its training dialogues showed.
LEARNED_AFTER = 20
# Until the logs show otherwise, anger is taken to end badly. That belief counts for as much as this many dialogues.
_PRIOR_DIALOGUES = 20

# A model stores the names of the cues that it has learned.
_CUES = {
    "fury": r"furious|livid|infuriat\w+|enraged|outraged?|outrageous|fuming|seething",
    "anger": r"angry|pissed|pissing me|(?:so|really|very) mad|mad at you",
    "annoyance": r"fed up|sick (?:and tired )?of (?:this|you|your|being|waiting|hearing)|had enough of|last straw",
    "disgust": r"disgusting|disgusted|disgrace\w*|appalling|appalled|shame on you|despicable|how dare",
    "swearing": r"f+[u*]+[c*]+[k*]\w*|wtf|stfu|bull ?shit|shit\w*|goddamn\w*|(?:what|why) the hell|go to hell",
    "insult": r"idiots?|idiotic|morons?|stupid|dumb|assholes?|bastards?|clowns|imbeciles?|jerks?|losers?",
    "contempt": r"useless|incompeten\w+|pathetic|worthless|garbage|rubbish|crap|(?:you|this) sucks?|(?:a|what a) joke",
    "protest": r"unacceptable|ridiculous|absurd|insulting|(?:are you|you're|you must be) kidding",
    "worst": r"(?:worst|terrible|awful|horrible|lousy) (?:\w+ )?(?:service|company|support|experience|agent|charity)",
    "hate": r"hate (?:you|this|your)|screw (?:you|this)|shut up|get lost|piss off|leave me alone|go away",
    "pestering": r"stop (?:asking|bothering|harassing|pestering|lying|messaging)|wast(?:e of|ing|ed) my (?:\w+ )?time",
    "accusation": r"liars?|you lied|scammers?|(?:is|it's|what) an? (?:\w+ )?(?:scam|fraud)|rip-?off|thieves|crooks",
    "threat": r"sue you|my lawyer|legal action|report(?:ing)? you|never (?:\w+ ){1,4}you again|done with you",
}
_ANY_CUE = re.compile(r"\b(?:" + "|".join(f"(?P<{name}>{cue})" for name, cue in _CUES.items()) + r")\b", re.IGNORECASE)
_DENIAL = re.compile(r"(?:\bnot|\bnever|\bno|n't)(?: \w+)? $", re.IGNORECASE)
_DENIAL_REACH = 30  # In characters.


def cues_in(message: Message) -> set[str]:
    """Return the names of the cues of anger in a user's message. One that is denied ("not angry") does not count."""
    if message.role != "user":
        return set()
    text = message.content.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return {
        str(found.lastgroup)
        for found in _ANY_CUE.finditer(text)
        if not _DENIAL.search(text, max(0, found.start() - _DENIAL_REACH), found.start())
    }


class Anger(BaseModel):
    """What the training data showed of anger.

    Attributes:
        learned_cues: The cues that were common enough for the model to learn what follows them.
        ceiling: The most that a chat is expected to reach while its user shows any other cue.
    """

    learned_cues: list[str]
    ceiling: float

    def is_in(self, message: Message) -> bool:
        """Say whether a message shows anger of a kind that the training data lacked."""
        return bool(cues_in(message).difference(self.learned_cues))

    @classmethod
    def fit(cls, histories: Sequence[Sequence[Message]], values: np.ndarray, outcome: Outcome) -> "Anger":
        """Learn from the training dialogues and their [dialogues] outcomes."""
        cues_by_dialogue = [{cue for message in history for cue in cues_in(message)} for history in histories]
        counts = Counter(cue for cues in cues_by_dialogue for cue in cues)
        learned = sorted(cue for cue, count in counts.items() if count >= LEARNED_AFTER)
        after_anger = values[[bool(cues.difference(learned)) for cues in cues_by_dialogue]]
        bad_ending = values[outcome.ended_badly(values)].mean()
        expected = (after_anger.sum() + _PRIOR_DIALOGUES * bad_ending) / (len(after_anger) + _PRIOR_DIALOGUES)
        # A forecast that is held down by a rule should not claim to be certain.
        least = (outcome.mean + bad_ending) / 2
        return cls(learned_cues=learned, ceiling=min(max(expected, least), outcome.mean))


class AngerGuard(NamedTuple):
    """Keeps anger that the model never learned from raising the forecast, then or later.

    Attributes:
        forecast: The forecast after the last message.
        ceiling: While the user's latest message is angry, the forecast may not pass this. Otherwise it is infinite.
        discount: How far the model's output has passed a ceiling. It is taken off every later forecast.
    """

    forecast: float
    ceiling: float = np.inf
    discount: float = 0.0

    def after(self, message: Message, unguarded: float, anger: Anger, lowest: float) -> "AngerGuard":
        """Return the guard after a message, at which the model's own forecast is `unguarded`."""
        ceiling = self.ceiling
        if message.role == "user":
            ceiling = min(self.forecast, anger.ceiling) if anger.is_in(message) else np.inf
        discount = max(self.discount, unguarded - ceiling)
        # A discount that would take a low forecast below the outcome's range takes at most nine tenths of the way.
        floor = lowest + (unguarded - lowest) / 10
        return AngerGuard(min(max(unguarded - discount, floor), ceiling), ceiling, discount)
