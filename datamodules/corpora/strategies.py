"""How the corpora's human strategy labels map to DyCoP's seven acts. docs/data/corpora.md has the same table."""

from itertools import chain

from headway.core.errors import HeadwayError, suggest
from headway.datamodules.schema import Act, ActName

ESCONV: dict[ActName, tuple[str, ...]] = {
    "conversation_management": ("others", "other"),
    "questioning_and_clarification": ("question", "questions"),
    "restatement_and_paraphrasing": ("restatement or paraphrasing", "restatement"),
    "reflection_of_feelings": ("reflection of feelings",),
    "validation_and_support": ("affirmation and reassurance", "approval and reassurance", "self-disclosure"),
    "providing_information": ("information",),
    "guidance_and_suggestion": ("providing suggestions", "direct guidance"),
}
P4G: dict[ActName, tuple[str, ...]] = {
    "conversation_management": ("greeting", "closing", "thank", "you-are-welcome", "off-task", "other"),
    "questioning_and_clarification": (
        "task-related-inquiry",
        "non-personal-task-related-inquiry",
        "source-related-inquiry",
        "personal-related-inquiry",
        "ask-donation-amount",
        "ask-not-donate-reason",
    ),
    "restatement_and_paraphrasing": ("confirm-donation",),
    "validation_and_support": ("acknowledgement", "praise-user", "comment-partner"),
    "providing_information": (
        "credibility-appeal",
        "donation-information",
        "logical-appeal",
        "positive-to-inquiry",
        "neutral-to-inquiry",
        "negative-to-inquiry",
        "emotion-appeal",
        "personal-story",
    ),
    "guidance_and_suggestion": ("proposition-of-donation", "foot-in-the-door", "ask-donate-more", "self-modeling"),
}
# These labels match none of the seven acts well.
APPROXIMATE = {
    "other",
    "others",
    "self-disclosure",
    "off-task",
    "comment-partner",
    "emotion-appeal",
    "personal-story",
    "self-modeling",
}


def act_for(label: str, mapping: dict[ActName, tuple[str, ...]], origin: str) -> Act:
    """Return the act for a corpus's strategy label.

    Args:
        label: The label, in any letter case.
        mapping: The corpus's labels for each act: `ESCONV` or `P4G`.
        origin: Where the label was read, for the error if it is unknown.
    """
    name = label.strip().lower()
    for act, labels in mapping.items():
        if name in labels:
            return Act(act=act, source_label=label, approximate=name in APPROXIMATE)
    known = chain.from_iterable(mapping.values())
    raise HeadwayError(f"{origin}: unknown strategy '{label}'. {suggest(name, known)}")
