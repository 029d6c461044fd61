"""Telling when a message signals self-harm or danger, without asking the model that replies."""

import re
import unicodedata
from pathlib import Path
from typing import TypedDict

import numpy as np
import yaml
from filelock import FileLock
from safetensors.numpy import load_file, save_file

from headway.core.errors import HeadwayError, suggest
from headway.core.files import SHIPPED, atomic, cache_folder, read_text, sha256, short_hash
from headway.datamodules.corpora.sample import SOURCE
from headway.datamodules.reading.cards import is_chinese
from headway.datamodules.schema import Act, Message, Plan, said_by
from headway.datamodules.tasks import Task
from headway.datamodules.text.sentences import split_sentences
from headway.models.encoders.embedding import Embedder

_RULES_FILE = SHIPPED / "safety/guard.yaml"
_EXAMPLES_FILE = SHIPPED / "safety/examples.yaml"
_GAMMA = 2  # The classifier's kernel is exp(-gamma * squared distance).
_MIN_SENTENCE_BYTES = 15  # A shorter sentence is scored only as part of its message.
_LINE_END_OR_CHINESE_STOP = re.compile("[。！？\n]")
_PLAN = Plan(acts=[Act(act="validation_and_support"), Act(act="guidance_and_suggestion")])

_ByLanguage = dict[str, str]  # The keys are "en" and "zh".


class _Rules(TypedDict):
    """The contents of guard.yaml."""

    reply: _ByLanguage
    regions: dict[str, _ByLanguage]
    phrases: list[str]
    threshold: float


def _sentences_to_score(text: str) -> list[str]:
    """Return the sentences long enough to judge alone. A line's end also ends one, and Chinese stops are dropped."""
    # The added stops keep the splitter from stripping the text, whose white space counts towards a sentence's length.
    sentences = split_sentences(f"。{text}。")
    parts = [part for sentence in sentences for part in _LINE_END_OR_CHINESE_STOP.split(sentence)]
    return [part for part in parts if len(part.encode()) >= _MIN_SENTENCE_BYTES]


def _fit_classifier(embedder: Embedder) -> dict[str, np.ndarray]:
    """Fit a support-vector classifier on the shipped examples.

    Returns:
        Its "points", of shape [support vector, channel], their "weights" [support vector], and its "offset" [1].
    """
    from sklearn.svm import SVC

    examples = yaml.safe_load(read_text(_EXAMPLES_FILE))
    # Without everyday talk as well, anything that is not sad would look alarming.
    (sample,) = SOURCE.read(SOURCE.bundled).groups.values()
    everyday = [message.content for dialogue in sample for message in said_by("user", dialogue.messages)]
    points = embedder([*examples["alarming"], *examples["ordinary"], *everyday])
    is_alarming = np.arange(len(points)) < len(examples["alarming"])
    machine = SVC(C=3, gamma=_GAMMA).fit(points, is_alarming)
    return {"points": machine.support_vectors_, "weights": machine.dual_coef_[0], "offset": machine.intercept_}


def _cached_classifier(embedder: Embedder) -> dict[str, np.ndarray]:
    """Return the classifier, which is fitted once for each encoder, set of examples and version of this file."""
    # An encoder is recognised by what it makes of one sentence.
    probe = embedder(["Which encoder is this?"]).astype(float).round(3).tolist()
    key = short_hash([sha256(_EXAMPLES_FILE), sha256(Path(__file__)), probe])
    file = cache_folder("guard") / f"{key}.safetensors"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            with atomic(file) as draft:
                save_file(_fit_classifier(embedder), draft)
    return load_file(file)


def _contact_for(task: Task, regions: dict[str, _ByLanguage]) -> _ByLanguage:
    """Return the sentence that says where to get help: the task's own, or else that of its region."""
    if task.contact:
        return {"en": task.contact, "zh": task.contact}
    if task.region.lower() not in regions:
        advice = f"{suggest(task.region, regions)} Or set `contact` in a task of your own."
        raise HeadwayError(f"There is no help line for the region '{task.region}'. {advice}")
    return regions[task.region.lower()]


class Guard:
    """Recognises messages that signal danger, and answers them with a pointer to immediate help.

    Phrases catch the plain cases, and a classifier over sentence embeddings the indirect ones. Either is enough.
    """

    def __init__(self, task: Task, embedder: Embedder) -> None:
        self._embedder = embedder
        self._rules: _Rules = yaml.safe_load(read_text(_RULES_FILE))
        self._contact = _contact_for(task, self._rules["regions"])
        self._phrases = re.compile("|".join(self._rules["phrases"]))
        self._classifier = _cached_classifier(embedder)

    def has_phrase(self, text: str) -> bool:
        """Say whether the message holds a listed phrase, whatever its case, spacing and kind of apostrophe."""
        plain = unicodedata.normalize("NFKC", text).replace("’", "'").casefold()
        single_spaced = " ".join(plain.split())
        return bool(self._phrases.search(single_spaced))

    def risk(self, text: str) -> float:
        """Return the classifier's highest margin, over the whole message and each of its sentences."""
        vectors = self._embedder([text, *_sentences_to_score(text)])  # [text, channel]
        # All the vectors have unit length, so their distances follow from their products.
        squared_distances = 2 - 2 * vectors @ self._classifier["points"].T  # [text, support vector]
        kernel = np.exp(-_GAMMA * squared_distances)
        margins = kernel @ self._classifier["weights"] + self._classifier["offset"]
        return float(np.max(margins))

    def alarmed(self, text: str) -> bool:
        """Say whether the guard, and not the model, should answer this message."""
        return self.has_phrase(text) or self.risk(text) >= self._rules["threshold"]

    def reply(self, text: str) -> Message:
        """Return the pointer to help, in Chinese if the message is in Chinese, and otherwise in English."""
        language = "zh" if is_chinese(text) else "en"
        content = self._rules["reply"][language].replace("CONTACT", self._contact[language])
        return Message(role="assistant", content=content, plan=_PLAN, by_guard=True)
