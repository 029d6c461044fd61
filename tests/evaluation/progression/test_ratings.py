"""A sheet of ratings can always be read back."""

from headway.datamodules.corpus import Corpus
from headway.evaluation.progression.ratings import read_sheet
from support.commands import chat, headway, write_splits
from support.manual import rate


def test_dialogues_with_the_same_text_are_rated_once(tmp_path):
    data = write_splits(tmp_path / "data", [chat("a")], test=[chat("Hi.", "Yes."), chat("Hi.", "Yes."), chat("No.")])
    assert "has 3 sentences" in headway("ratings", "--data", data, "--out", tmp_path / "blank.xlsx")
    rate(tmp_path / "blank.xlsx", tmp_path / "rated.xlsx")
    assert len(read_sheet(tmp_path / "rated.xlsx", Corpus(data).read()["test"])) == 2
