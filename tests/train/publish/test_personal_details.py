"""What the notes record of personal details, and which pushes that stops."""

import json
import shutil

import pytest

from headway.datamodules.corpus import Corpus, write_corpus
from headway.datamodules.privacy.masker import KEPT, Masker
from support.commands import headway, refusal

FLAG = "--allow-personal-details"
PASSED = "needs a token"  # This refusal comes after the check for personal details.


def own_corpus(corpus, folder, first_message="Hello.", **manifest):
    splits = Corpus(corpus).read()
    splits["train"][-1].messages[0].content = first_message
    write_corpus(folder, splits, manifest)
    return f"--data.path={folder}"


def notes_of(run):
    return json.loads((run / "model/headway.json").read_text())


def test_kept_details_stop_a_push_even_of_a_later_model(arguments, corpus, tmp_path):
    kept = own_corpus(corpus, tmp_path / "kept", personal_details=KEPT)
    masked = own_corpus(corpus, tmp_path / "masked", personal_details=Masker().record())
    first = arguments("adapt", tmp_path / "first", kept, "--trainer.max_steps=1")
    assert "--keep-personal-details" in refusal("train", *first, "--hub.repo=mine")
    assert PASSED in refusal("train", *first, "--hub.repo=mine", "--hub.allow_personal_details=true")
    assert not (tmp_path / "first").exists()

    headway("train", *first)
    later = tmp_path / "later"
    headway("train", *arguments("progression", later, masked, f"--model.pretrained={tmp_path / 'first'}"))
    assert notes_of(later)["personal_details"] == {"masked": True, "names_model": None, "exposure": "kept"}
    assert "may repeat people's details" in (later / "model/README.md").read_text()
    assert FLAG in refusal("export", later, "--push", "mine")
    assert PASSED in refusal("export", later, "--push", "mine", FLAG)


def test_masking_and_the_layout_reach_the_notes_and_masking_is_inherited(arguments, corpus, tmp_path):
    masked = own_corpus(corpus, tmp_path / "masked", personal_details=Masker().record(), layout={"text": "body"})
    first, later = tmp_path / "first", tmp_path / "later"
    headway("train", *arguments("adapt", first, masked, "--trainer.max_steps=1"))
    headway("train", *arguments("progression", later, f"--model.pretrained={first}", "--trainer.max_steps=1"))
    assert notes_of(first)["layout"] == {"text": "body"} and "layout" not in notes_of(later)
    assert notes_of(later)["personal_details"] == {"masked": True, "names_model": None, "exposure": None}
    assert PASSED in refusal("export", later, "--push", "mine")


@pytest.mark.parametrize(("text", "expected"), [("Hello.", PASSED), ("I am ann@example.com.", FLAG)])
def test_a_corpus_that_nothing_masked_is_searched(text, expected, arguments, corpus, tmp_path):
    by_hand = own_corpus(corpus, tmp_path / "data", text)
    assert expected in refusal("train", *arguments("generator", tmp_path / "run", by_hand, "--hub.repo=mine"))


def test_a_model_from_before_masking_needs_the_flag_only_if_its_data_was_the_users(runs, tmp_path):
    model = shutil.copytree(runs("progression") / "model", tmp_path / "model")
    notes = notes_of(tmp_path)
    del notes["personal_details"]
    for source, expected in [(notes["data"]["source"], PASSED), ("The user's own chat logs", FLAG)]:
        notes["data"]["source"] = source
        (model / "headway.json").write_text(json.dumps(notes))
        assert expected in refusal("export", model, "--push", "mine")
