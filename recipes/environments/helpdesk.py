"""A scripted customer wants to cancel a subscription, and stays if the agent responds to what they say.

No person wrote these chats: the customer is the few rules below. Copy this file to start an environment of your own.
It needs the three functions `scenarios`, `respond` and `outcome`, and imports nothing from Headway.

The agent has to find out why the customer is leaving, offer what answers that reason, and then settle one worry. The
customer overlooks one reply that misses the point, and leaves at the second.
"""

import itertools
import random
import re

OPENINGS = [
    "Hi, I would like to cancel my {box} subscription.",
    "Hello. How do I stop my {box} subscription?",
    "Please close my {box} account.",
    "I am thinking of ending my {box} plan.",
]
BOXES = ["coffee", "tea", "fruit", "flower", "snack"]
# Each reason and each worry has the ways in which a customer says it, and the words of a reply that answers it.
REASONS = {
    "price": (["It has become too expensive.", "I cannot afford it now.", "The price went up again."], "discount"),
    "surplus": (["I have more than I can use.", "The boxes are piling up.", "I will be away for weeks."], "pause"),
    "damage": (["The last box arrived crushed.", "Half of it was spoiled.", "It came wet and torn."], "replace"),
    "delay": (["It always comes late.", "I waited two weeks for the last one.", "It never comes on time."], "express"),
}
WORRIES = {
    "start": (["When would that start?", "How soon can you do that?"], "today"),
    "contract": (["Would I be tied in?", "Can I still leave later?"], "any time"),
    "effort": (["Do I have to fill in a form?", "What do I need to do?"], "set it up"),
}
ASKS_WHY = r"\bwhy\b|what went wrong|the reason"
ANSWERS = [ASKS_WHY, *(words for _, words in [*REASONS.values(), *WORRIES.values()])]


def scenarios(split):
    """Return the customers of "train", "validation" or "test". No customer is in two splits."""
    reasons = [(reason, text) for reason, (texts, _) in REASONS.items() for text in texts]
    worries = [(worry, text) for worry, (texts, _) in WORRIES.items() for text in texts]
    customers = [
        {
            "id": f"customer-{number}",
            "messages": [{"role": "user", "content": opening.format(box=box)}],
            "reason": reason,  # These two keys are this file's own, so no model sees them.
            "worry": worry,
        }
        for number, (opening, box, reason, worry) in enumerate(itertools.product(OPENINGS, BOXES, reasons, worries))
    ]
    random.Random(0).shuffle(customers)
    return {"test": customers[:200], "validation": customers[200:300], "train": customers[300:]}[split]


def follow(scenario, messages):
    """Go through the agent's replies. Return the customer's next message, or None, and whether they stay."""
    reason, reason_text = scenario["reason"]
    worry, worry_text = scenario["worry"]
    steps = [  # What the customer waits for, what they say when they get it, and what they say when they do not.
        (ASKS_WHY, reason_text, "You have not even asked what the problem is."),
        (REASONS[reason][1], f"That might work. {worry_text}", f"That does not help. {reason_text}"),
        (WORRIES[worry][1], "Good, then I will stay.", f"That is not what I asked. {worry_text}"),
    ]
    done = 0
    misses = 0
    answer = None
    for reply in (message["content"].lower() for message in messages if message["role"] == "assistant"):
        if done == len(steps) or misses == 2:  # The customer has decided, and this was the agent's goodbye.
            return None, done == len(steps)
        wanted, if_given, if_missed = steps[done]
        # A reply that says everything at once is a miss too. An agent that is trained for the outcome would find that.
        if [words for words in ANSWERS if re.search(words, reply)] == [wanted]:
            done += 1
            answer = if_given
        else:
            misses += 1
            answer = if_missed if misses < 2 else "You are not listening. Just cancel it."
    return answer, done == len(steps)


def respond(scenario, messages):
    """Return the customer's next message, or None to end the chat."""
    return follow(scenario, messages)[0]


def outcome(scenario, messages):
    """Return 1 if the customer stays, and 0 if not."""
    return float(follow(scenario, messages)[1])
