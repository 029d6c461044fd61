import shutil

from headway.datamodules.corpus import Corpus
from headway.evaluation.overlap import overlap_warning
from support.commands import read_jsonl, write_splits


def test_only_dialogues_that_a_run_may_have_seen_give_a_warning(runs, corpus, tmp_path):
    train, test = (read_jsonl(corpus / f"{split}.jsonl") for split in ("train", "test"))
    run = shutil.copytree(runs("progression"), tmp_path / "run")

    def warning(train, test):
        return overlap_warning(run, Corpus(write_splits(tmp_path / "data", train, test=test)), "test")

    assert warning([dialogue | {"acceptability": 7} for dialogue in train], test) is None
    assert warning(train[2:], test) is None
    assert "has 2 of these dialogues" in warning(train[2:], test + train[:2])
    (run / "run.json").write_text((run / "run.json").read_text().replace(str(corpus), "gone"))
    assert "trained on another split" in warning(train[2:], test)
