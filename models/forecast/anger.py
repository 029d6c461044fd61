"""Plain anger in English, which a model may never have seen.

Logs of polite chats teach nothing about fury, so a model's output for it is an accident, and may well be high.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from headway.datamodules.schema import Message, said_by

# A model is trusted with a cue that the users in so many of its training dialogues showed.
LEARNED_AFTER = 20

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


def learned_cues(histories: Iterable[Sequence[Message]]) -> list[str]:
    """Return the cues that are common enough in these dialogues for a model to learn what follows them."""
    dialogues_with: Counter[str] = Counter()
    for history in histories:
        dialogues_with.update({cue for message in said_by("user", history) for cue in cues_in(message)})
    return sorted(cue for cue, count in dialogues_with.items() if count >= LEARNED_AFTER)
