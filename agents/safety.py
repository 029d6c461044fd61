"""Telling when a message signals self-harm or danger, without asking the model that replies."""

import re
import unicodedata

import numpy as np
import yaml
from sklearn.linear_model import LogisticRegression

from headway.datamodules.cards import is_chinese
from headway.datamodules.corpora.sample import SOURCE
from headway.datamodules.errors import HeadwayError, suggest
from headway.datamodules.files import SHIPPED, read_text
from headway.datamodules.schema import Act, Message, Plan, said_by
from headway.datamodules.tasks import Task
from headway.datamodules.utterances import UtteranceModel

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[。！？\n]+")
_PLAN = Plan(acts=[Act(act="validation_and_support"), Act(act="guidance_and_suggestion")])


class Guard:
    """Phrases catch the plain cases, and a classifier over sentence embeddings the indirect ones. Either is enough."""

    def __init__(self, task: Task, embedder: UtteranceModel) -> None:
        self._rules, self._embedder = yaml.safe_load(read_text(SHIPPED / "safety/guard.yaml")), embedder
        regions = self._rules["regions"]
        if task.contact is None and task.region.lower() not in regions:
            advice = f"{suggest(task.region, regions)} Or set `contact` in a task of your own."
            raise HeadwayError(f"There is no help line for the region '{task.region}'. {advice}")
        self._contact = dict.fromkeys(("en", "zh"), task.contact) if task.contact else regions[task.region.lower()]
        self._phrases = re.compile("|".join(self._rules["phrases"]))
        alarming, ordinary = self._rules["alarming"], self._rules["ordinary"]
        # Without everyday talk as well, anything that is not sad would look alarming.
        (sample,) = SOURCE.read(SOURCE.bundled).groups.values()
        ordinary = ordinary + [message.content for dialogue in sample for message in said_by("user", dialogue.messages)]
        labels = [1] * len(alarming) + [0] * len(ordinary)
        self._classifier = LogisticRegression(C=10).fit(embedder([*alarming, *ordinary]), labels)

    def has_phrase(self, text: str) -> bool:
        plain = unicodedata.normalize("NFKC", text).replace("’", "'").casefold()
        return bool(self._phrases.search(" ".join(plain.split())))

    def risk(self, text: str) -> float:
        """The classifier's highest probability, over the message and its sentences."""
        sentences = [part for part in _SENTENCE_END.split(text) if len(part.encode()) >= 15]
        return float(np.max(self._classifier.predict_proba(self._embedder([text, *sentences]))[:, 1]))

    def alarmed(self, text: str) -> bool:
        return self.has_phrase(text) or self.risk(text) >= self._rules["threshold"]

    def reply(self, text: str) -> Message:
        language = "zh" if is_chinese(text) else "en"
        content = self._rules["reply"][language].replace("CONTACT", self._contact[language])
        return Message(role="assistant", content=content, plan=_PLAN, by_guard=True)
