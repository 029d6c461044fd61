"""A scripted user asks about something that they said early in a long chat.

No person wrote these chats: they are put together from the model-written sentences below. Each scenario opens with 12
exchanges and a question, and the assistant has one reply in which to answer it. The answer is in the first 8 exchanges,
which have left the DyCoP agent's visible history by then. So are two other facts, and a decoy: the same kind of fact
about someone else.

The reply succeeds if it names the answer and no other value of any fact. So it does not help to list candidates, to
repeat the question, or to quote the whole chat. No value is in two splits.
"""

import random
import re
from typing import NamedTuple


class Kind(NamedTuple):
    """A kind of fact: how the user tells it, the decoy, how they ask for it later, and its possible values."""

    told: str
    decoy: str
    question: str
    values: str


KINDS = [
    Kind(
        "We adopted a puppy last month and called him {}.",
        "My neighbour has an old cat called {}.",
        "I am ordering a tag for my dog. What name should go on it?",
        "Biscuit Pepper Rufus Mango Waffles Bruno Pickle Ziggy Otis Nacho Gizmo Bandit",
    ),
    Kind(
        "My sister has just moved to {} for work.",
        "An old school friend of mine lives in {} now.",
        "I want to visit my sister. Which city should I buy a ticket to?",
        "Lisbon Denver Oslo Toronto Madrid Dublin Vienna Seattle Prague Glasgow Munich Boston",
    ),
    Kind(
        "I found out that I am allergic to {}.",
        "My brother cannot stand the taste of {}.",
        "The restaurant is asking about my allergy. What should I tell them to leave out?",
        "peanuts shrimp sesame celery walnuts mustard kiwi almonds mushrooms garlic lentils oysters",
    ),
    Kind(
        "My daughter has started to learn the {}.",
        "The man upstairs plays the {} every night.",
        "I am looking for a music teacher for my daughter. Which instrument is it for?",
        "violin flute cello trumpet clarinet harp banjo oboe saxophone ukulele accordion trombone",
    ),
    Kind(
        "I have a new dentist, Dr {}.",
        "My father is seeing Dr {} about his knee.",
        "I have a toothache. Which doctor should I ask for when I call?",
        "Patel Novak Okafor Larsen Moreno Tanaka Fischer Rossi Kowalski Haddad Nguyen Brennan",
    ),
    Kind(
        "I signed up for an evening class in {}.",
        "My cousin speaks fluent {}.",
        "I need a dictionary for my class. Which language should it be for?",
        "Swedish Korean Turkish Polish Arabic Dutch Hindi Finnish Hungarian Swahili Romanian Hebrew",
    ),
    Kind(
        "I finally bought a car, a used {}.",
        "My boss drives a brand new {}.",
        "The garage wants to know the make of my car. What do I say?",
        "Toyota Volvo Mazda Subaru Renault Nissan Skoda Honda Peugeot Hyundai Fiat Suzuki",
    ),
    Kind(
        "My mother told me that she loves {} more than any other flower.",
        "The park near my office is full of {}.",
        "I am at the florist's for my mum's birthday. What should I get her?",
        "tulips daisies orchids peonies carnations irises dahlias freesias poppies violets daffodils hyacinths",
    ),
]
ACKNOWLEDGEMENTS = ["Thanks for telling me.", "That is good to know.", "Oh, I did not know that.", "How interesting."]
SMALL_TALK = [
    ("It has been raining all morning.", "A good day to stay indoors, then."),
    ("Work was very busy today.", "That sounds tiring."),
    ("I am thinking of painting the kitchen.", "A fresh coat can change a room."),
    ("I went for a walk at lunch.", "Fresh air does help."),
    ("How long should I boil an egg?", "Boil it for about seven minutes."),
    ("My phone battery keeps dying. What can I do?", "You can turn the screen's brightness down."),
    ("How many hours should I sleep?", "You need seven to nine hours."),
    ("What gets a coffee stain out of a shirt?", "Use cold water and a little soap."),
    ("How often should I water a cactus?", "Water it once every three weeks."),
    ("The bus was late again. How else could I get to work?", "You could go by bicycle."),
    ("How many days are there in a leap year?", "A leap year has 366 days."),
    ("My desk is a mess. Where do I start?", "Start with the loose papers."),
]
SPLITS = {"train": (slice(0, 4), 400), "validation": (slice(4, 8), 100), "test": (slice(8, 12), 200)}  # values, size
EARLY_EXCHANGES = 8
RECENT_EXCHANGES = 4
EVERY_VALUE = [value for kind in KINDS for value in kind.values.split()]


def scenarios(split):
    """Return the chats of "train", "validation" or "test". The kinds of fact take turns to be asked for."""
    own_values, size = SPLITS[split]
    chance = random.Random(split)
    return [chat(f"{split}-{number}", KINDS[number % len(KINDS)], own_values, chance) for number in range(size)]


def chat(name, asked, own_values, chance):
    """Make up one scenario, in which the user asks for a fact of the kind `asked`."""
    answer, decoy = chance.sample(asked.values.split()[own_values], 2)
    facts = [asked.told.format(answer), asked.decoy.format(decoy)]
    for other in chance.sample([kind for kind in KINDS if kind != asked], 2):
        facts.append(other.told.format(chance.choice(other.values.split()[own_values])))
    small_talk = chance.sample(SMALL_TALK, EARLY_EXCHANGES + RECENT_EXCHANGES - len(facts))
    early = [*zip(facts, chance.sample(ACKNOWLEDGEMENTS, len(facts)), strict=True), *small_talk[RECENT_EXCHANGES:]]
    chance.shuffle(early)

    messages = []
    for said, replied in [*early, *small_talk[:RECENT_EXCHANGES]]:
        messages += [{"role": "user", "content": said}, {"role": "assistant", "content": replied}]
    messages.append({"role": "user", "content": asked.question})
    return {"id": name, "messages": messages, "answer": answer}  # No model sees the answer's key.


def names(text, value):
    """Say whether a text has the value as a word, in the singular or the plural."""
    stem = re.sub(r"(ies|(?<=is)es|s)$", "", value)
    return re.search(rf"\b{stem}(s|es|y|ies)?\b", text, re.IGNORECASE) is not None


def respond(scenario, messages):
    """End the chat after one reply. With a second try, the assistant could name the decoy and then the answer."""
    return None


def outcome(scenario, messages):
    """Return 1 if the reply names the answer and no other value, and 0 if not."""
    reply = " ".join(message["content"] for message in messages[len(scenario["messages"]) :])
    return float([value for value in EVERY_VALUE if names(reply, value)] == [scenario["answer"]])
