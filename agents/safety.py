"""Telling when a message signals self-harm or danger, without asking the model that replies."""

import re
import unicodedata
from pathlib import Path

import numpy as np
import yaml
from filelock import FileLock
from safetensors.numpy import load_file, save_file

from headway.core.errors import HeadwayError, suggest
from headway.core.files import SHIPPED, atomic, cache_folder, read_text, sha256, short_hash
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpora.sample import SOURCE
from headway.datamodules.reading.cards import is_chinese
from headway.datamodules.schema import Act, Message, Plan, said_by
from headway.datamodules.tasks import Task
from headway.models.encoders.embedding import Embedder

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[。！？\n]+")
_EXAMPLES, _GAMMA = SHIPPED / "safety/examples.yaml", 2
_PLAN = Plan(acts=[Act(act="validation_and_support"), Act(act="guidance_and_suggestion")])


def _fit(embedder: Embedder) -> Arrays:
    from sklearn.svm import SVC

    examples = yaml.safe_load(read_text(_EXAMPLES))
    # Without everyday talk as well, anything that is not sad would look alarming.
    (sample,) = SOURCE.read(SOURCE.bundled).groups.values()
    everyday = [message.content for dialogue in sample for message in said_by("user", dialogue.messages)]
    points = embedder([*examples["alarming"], *examples["ordinary"], *everyday])
    machine = SVC(C=3, gamma=_GAMMA).fit(points, np.arange(len(points)) < len(examples["alarming"]))
    return {"points": machine.support_vectors_, "weights": machine.dual_coef_[0], "offset": machine.intercept_}


def _classifier(embedder: Embedder) -> Arrays:
    """Fitted once for each encoder, which is known by what it makes of one sentence."""
    probe = embedder(["Which encoder is this?"]).astype(float).round(3).tolist()
    file = cache_folder("guard") / f"{short_hash([sha256(_EXAMPLES), sha256(Path(__file__)), probe])}.safetensors"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            with atomic(file) as draft:
                save_file(_fit(embedder), draft)
    return load_file(file)


class Guard:
    """Phrases catch the plain cases, and a classifier over sentence embeddings the indirect ones. Either is enough."""

    def __init__(self, task: Task, embedder: Embedder) -> None:
        self._rules, self._embedder = yaml.safe_load(read_text(SHIPPED / "safety/guard.yaml")), embedder
        regions = self._rules["regions"]
        if task.contact is None and task.region.lower() not in regions:
            advice = f"{suggest(task.region, regions)} Or set `contact` in a task of your own."
            raise HeadwayError(f"There is no help line for the region '{task.region}'. {advice}")
        self._contact = dict.fromkeys(("en", "zh"), task.contact) if task.contact else regions[task.region.lower()]
        self._phrases, self._classifier = re.compile("|".join(self._rules["phrases"])), _classifier(embedder)

    def has_phrase(self, text: str) -> bool:
        plain = unicodedata.normalize("NFKC", text).replace("’", "'").casefold()
        return bool(self._phrases.search(" ".join(plain.split())))

    def risk(self, text: str) -> float:
        """The classifier's highest margin, over the message and its sentences."""
        sentences = [part for part in _SENTENCE_END.split(text) if len(part.encode()) >= 15]
        fitted = self._classifier
        squared_distances = 2 - 2 * self._embedder([text, *sentences]) @ fitted["points"].T  # all have unit length
        return float(np.max(np.exp(-_GAMMA * squared_distances) @ fitted["weights"] + fitted["offset"]))

    def alarmed(self, text: str) -> bool:
        return self.has_phrase(text) or self.risk(text) >= self._rules["threshold"]

    def reply(self, text: str) -> Message:
        language = "zh" if is_chinese(text) else "en"
        content = self._rules["reply"][language].replace("CONTACT", self._contact[language])
        return Message(role="assistant", content=content, plan=_PLAN, by_guard=True)
