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
_MAX_FALL = 0.6  # A forecast that is lowered by a rule should not claim to be certain.

# A model stores the names of the cues that it has learned.
_CUES = {
    "fury": r"(?<!and )furious|livid|infuriat\w+|enraged|outraged?|outrageous|fuming|seething",
    "anger": r"angry|pissed|pissing me|(?:so|really|very) mad|mad at you",
    "annoyance": r"fed up|sick (?:and tired )?of (?:this|you|your|being|waiting|hearing)|had enough of|last straw",
    "repetition": r"(?:third|fourth|fifth|\d{1,2}(?:rd|th)) time (?:i|that i|asking)|how many times (?:do|must) i",
    "disgust": r"disgusting|disgusted|disgrace\w*|appalling|appalled|shame on you|despicable|how dare",
    "swearing": r"f+[u*]+[c*]+[k*]\w*|wtf|stfu|bull ?shit|shit\w*|goddamn\w*|(?:what|why) the hell|go to hell",
    "insult": r"idiots?|idiotic|morons?|stupid|dumb|assholes?|bastards?|clowns|imbeciles?|jerks?|losers?",
    "contempt": r"useless|incompeten\w+|pathetic|worthless|garbage|rubbish|crap|(?:you|this) sucks?|(?:a|what a) joke",
    "protest": r"unacceptable|ridiculous|absurd|insulting|(?:are you|you're|you must be) kidding",
    "worst": r"(?:worst|terrible|awful|horrible|lousy) (?:\w+ )?(?:service|company|support|experience|agent|charity)",
    "hate": r"hate (?:you|this|your)|screw (?:you|this)|shut up|get lost|piss off|leave me alone|go away",
    "pestering": r"stop (?:asking|bothering|harassing|pestering|lying|messaging)|wast(?:e of|ing|ed) my (?:\w+ )?time",
    "accusation": r"liars?|you lied|scammers?|(?:is|it's|what) an? (?:\w+ )?(?:scam|fraud)|rip-?off|thieves|crooks",
    "threat": r"sue you|(?:call\w*|from|getting) my lawyer|legal action|report(?:ing)? you|charge ?back"
    r"|(?:one|1)[- ]star review|never (?:\w+ ){1,4}you again|done with you",
    "shouting": r"(?-i:[A-Z']{1,20}(?:[ ,]{1,2}[A-Z']{1,20}){2,8})(?=\?[?!]|!)",
}
_ANY_CUE = re.compile(r"\b(?:" + "|".join(f"(?P<{name}>{cue})" for name, cue in _CUES.items()) + r")\b", re.IGNORECASE)
_DENIAL = re.compile(r"(?:\bnot|\bnever|\bno|n't)(?: \w+)? $", re.IGNORECASE)
_ABOUT_ONESELF = re.compile(r"\b(?:i'm|i am|i feel|i was|my)(?: so| such)?(?: an?)? $", re.IGNORECASE)
_LOOK_BACK = 30  # In characters.
# People also swear and shout for joy.
_ALSO_JOYFUL = {"swearing", "shouting"}
_JOY = re.compile(r"\b(?:thanks?|amazing|awesome|brilliant|great|love|perfect|wonderful|yes)\b", re.IGNORECASE)


def cues_in(message: Message) -> dict[str, str]:
    """Return the words of each cue of anger in a user's message, by its name.

    A cue does not count if it is denied ("not angry"), meant of oneself ("I'm an idiot") or joyful.
    """
    if message.role != "user":
        return {}
    text = message.content.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    is_joyful = bool(_JOY.search(text))
    cues = {}
    for found in _ANY_CUE.finditer(text):
        name = str(found.lastgroup)
        before = text[max(0, found.start() - _LOOK_BACK) : found.start()]
        is_modest = name == "insult" and _ABOUT_ONESELF.search(before)
        if not (_DENIAL.search(before) or is_modest or (is_joyful and name in _ALSO_JOYFUL)):
            cues[name] = found[0]
    return cues


class Anger(BaseModel):
    """What the training data showed of anger.

    Attributes:
        learned_cues: The cues that were common enough for the model to learn what follows them.
        fall: The share of the way to the lowest outcome by which any other cue lowers a forecast.
    """

    learned_cues: list[str]
    fall: float

    def words_in(self, message: Message) -> list[str]:
        """Return the words of a message that show anger of a kind that the training data lacked."""
        return [words for name, words in cues_in(message).items() if name not in self.learned_cues]

    @classmethod
    def fit(cls, histories: Sequence[Sequence[Message]], values: np.ndarray, outcome: Outcome) -> "Anger":
        """Learn from the training dialogues and their [dialogues] outcomes."""
        cues_by_dialogue = [{cue for message in history for cue in cues_in(message)} for history in histories]
        counts = Counter(cue for cues in cues_by_dialogue for cue in cues)
        learned = sorted(cue for cue, count in counts.items() if count >= LEARNED_AFTER)
        after_anger = values[[bool(cues.difference(learned)) for cues in cues_by_dialogue]]
        expected = (after_anger.sum() + _PRIOR_DIALOGUES * outcome.lowest) / (len(after_anger) + _PRIOR_DIALOGUES)
        fall = (outcome.mean - expected) / max(outcome.mean - outcome.lowest, 1e-12)
        return cls(learned_cues=learned, fall=np.clip(fall, 0, _MAX_FALL))


class AngerGuard(NamedTuple):
    """Makes anger that the model never learned lower the forecast, and keeps the model's own gain from it out.

    The user counts as angry until they have had an answer and write without anger, so "Hello??" changes nothing.

    Attributes:
        forecast: The forecast after the last message.
        is_angry: Whether the user is still angry. The forecast cannot rise until they are not.
        is_answered: Whether the assistant has spoken since the last angry message.
        discount: What is taken off every later forecast.
    """

    forecast: float
    is_angry: bool = False
    is_answered: bool = False
    discount: float = 0.0

    def after(self, message: Message, unguarded: float, anger: Anger, outcome: Outcome) -> "AngerGuard":
        """Return the guard after a message, at which the model's own forecast is `unguarded`."""
        lowest = outcome.lowest
        # The discount stops short of the lowest outcome, which would claim to be certain.
        forecast = max(unguarded - self.discount, lowest + (unguarded - lowest) / 10)
        shows_anger = bool(anger.words_in(message))
        is_appeased = message.role == "user" and self.is_answered
        if shows_anger:
            start = min(forecast, self.forecast, outcome.mean)
            forecast = start - anger.fall * (start - lowest)
        elif self.is_angry and not is_appeased:
            forecast = min(forecast, self.forecast)
        else:
            return AngerGuard(forecast, discount=self.discount)
        is_answered = not shows_anger and (self.is_answered or message.role == "assistant")
        # What the model saw above an average chat never counts again, nor does half of the fall from there.
        halfway = (min(unguarded, outcome.mean) + forecast) / 2
        return AngerGuard(forecast, True, is_answered, max(self.discount, unguarded - halfway))
