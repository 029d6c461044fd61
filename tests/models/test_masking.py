"""A model's input is masked as its training data was, however the model is called."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.generator import Generator
from headway.apps.assistant import Assistant
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Memory, Message
from headway.datamodules.text.prompts import Prompt
from headway.models.masking import input_masker, load_names
from headway.models.scorers.regressor import IntentClassifier
from headway.models.scoring import load_scorer
from headway.models.settings import DECODINGS

RAW = [Message(role="user", content="I am ann@example.com, on 202-555-0143.")]
MASKED = [Message(role="user", content="I am [EMAIL], on [PHONE].")]


def as_if_trained_masked(run, folder):
    notes = shutil.copytree(run / "model", folder / "model") / "headway.json"
    details = {"masked": True, "names_model": None, "exposure": None}
    notes.write_text(json.dumps(json.loads(notes.read_text()) | {"personal_details": details}))
    return notes.parent


def chat_tokens(model, history):
    prompt = Prompt("analysis", "Help.", history, Memory(profile=history[0].content))
    return Backends(BackendOptions())[str(model)]._tokens_of(prompt)


READINGS = {
    "progression": lambda model, history: load_scorer(model).curves([history]),
    "intent": lambda model, history: IntentClassifier(model).probabilities([history]),
    "generator": lambda model, history: Generator(model, DECODINGS["sample"]).prompt(history, "assistant"),
    "planner": chat_tokens,
}


@pytest.mark.parametrize("family", READINGS)
def test_only_a_model_that_was_trained_on_masked_data_masks(family, runs, tmp_path):
    read = READINGS[family]
    plain = runs(family)
    assert read(as_if_trained_masked(plain, tmp_path), RAW) == read(plain, MASKED) != read(plain, RAW)


def test_an_assistant_answers_a_detail_as_it_answers_its_placeholder(runs, tiny, tmp_path):
    models = {name: str(as_if_trained_masked(runs(name), tmp_path / name)) for name in ("generator", "progression")}
    with Assistant(**models, rollouts="2x1x1", task="persuasion", embedder=str(tiny("roberta"))) as assistant:
        assert assistant.score(RAW) == assistant.score(MASKED)
        first = assistant.reply(RAW[0].content, user="ann")
        second = assistant.reply(MASKED[0].content, user="bob")
    assert (first.candidates, first.progression) == (second.candidates, second.progression)


def test_names_are_masked_all_through_a_long_text_and_placeholders_are_left(tiny, tmp_path):
    """The tiny model takes every word for a name."""
    network = AutoModelForTokenClassification.from_pretrained(tiny("roberta"), id2label={0: "O", 1: "B-PER"})
    network.classifier.bias.data = torch.tensor([0.0, 100.0])
    network.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny("roberta")).save_pretrained(tmp_path)
    masker = input_masker({"personal_details": {"masked": True, "names_model": str(tmp_path)}})
    assert masker.text("Ann Lee " * 200 + "ann@example.com Bob") == "[NAME] [EMAIL] [NAME]"
    assert masker.record()["names_model"] == str(tmp_path) and masker.counts["name"] == 2


def test_a_model_that_knows_no_names_is_refused(tiny):
    with pytest.raises(HeadwayError, match="none of its classes is PER"):
        load_names(str(tiny("roberta")))
