"""Trials on a corpus: its halves, and what the records say is held out."""

import json
import shutil
from pathlib import Path

import pytest

from headway.datamodules.corpus import Corpus
from headway.evaluation.trial.halves import cross_fit
from support.commands import chat, headway, read_jsonl, refusal, write_splits

BRIEF_TRAINING = ["--trainer.max_steps=1", "--data.batch_size=1", "--method.group_size=3", "--env.turns=1"]
BRIEF_TRAINING += ["--data.max_eval_dialogues=2", "--method.max_new_tokens=3", "--trainer.accelerator=cpu"]


def ids(corpus, *splits):
    return {dialogue["id"] for split in splits for dialogue in read_jsonl(corpus / f"{split}.jsonl")}


def test_the_halves_share_only_the_test_split_and_no_participant(tmp_path):
    def chats(name, count):
        return [chat(f"{name} {n}", "Hello.", id=f"{name}{n}", participants=[f"{name}{n // 3}"]) for n in range(count)]

    whole = write_splits(tmp_path / "whole", chats("a", 20), chats("b", 6), chats("c", 2))
    (whole / "manifest.json").write_text('{"split_by": "participant"}')
    halves = [half.data for half in cross_fit(Corpus(whole), tmp_path / "halves", None, None, for_training=False)]
    first, second = (ids(half, "train", "validation") for half in halves)
    assert first | second == ids(whole, "train", "validation") and abs(len(first) - len(second)) <= 2
    assert not {(name[0], int(name[1:]) // 3) for name in first} & {(name[0], int(name[1:]) // 3) for name in second}
    assert all(ids(half, "test") == {"c0", "c1"} and len(ids(half, "validation")) == 3 for half in halves)


@pytest.mark.slow
def test_only_what_was_optimised_against_the_first_half_is_held_out(deal, dealer, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(deal, "logs")
    models = f"model: {{pretrained: {tiny('roberta')}, sentiment: null}}"
    Path("outcome.yaml").write_text(f"extends: progression/best\n{models}\nblend.features: 16\ndata.max_dialogues: 40")
    Path("user.yaml").write_text("extends: generator/deal\nmodel.pretrained: scratch:1x32\ndata.max_dialogues: 12")
    where = ["--env=logs", "--logs-only", "--halves=halves", "--limit=4", "--env.turns=2"]

    def trial(*words):
        return json.loads(headway("trial", dealer, *words, *where, "--json"))

    results = trial(f"2x1x1:{dealer}", "--outcome-recipe=outcome.yaml", "--user-recipe=user.yaml")
    plain, planning = results["systems"]
    assert (results["user"], results["guide"]) == ("halves/second/user", "halves/first/outcome")
    assert results["outcome_model"]["model"] == "halves/second/outcome" and "reads no brief" in results["setting"][0]
    assert plain["held_out"] and planning["held_out"] and plain["perplexity"] == planning["perplexity"] > 1
    assert planning["own_partner"]["model"] == str(dealer) and plain["own_partner"] is None

    # The command that the trial suggests is the fair route.
    fair = results["setting"][1].partition("RUN")[2].replace("\\", "").split()
    headway("train", "outcome.yaml", "--data.path=logs", "--output=whole")
    routes = {
        "fair": fair,
        "overlapping": ["--env.path=logs", "--env.progression=whole"],
        "measured": ["--env.path=logs", "--env.user=halves/second/user", "--env.progression=halves/first/outcome"],
    }
    for name, route in routes.items():
        headway("train", "reinforce/small", "--model.pretrained", dealer, "--output", name, *route, *BRIEF_TRAINING)
    headway("export", "fair", "--to", "exported")
    results = trial(*routes, "exported", f"best-of-2:{dealer}", "--guide=halves/second/outcome")
    assert "headway train" not in results["setting"][1]  # One of the systems has followed that advice.
    _, *systems = results["systems"]
    assert [system["held_out"] for system in systems] == [True, False, False, None, False]
    assert systems[0]["own_partner"]["model"] == "halves/first/user"
    assert systems[0]["own_outcome_model"]["model"] == "halves/first/outcome"
    assert any("share errors" in remark for remark in systems[1]["remarks"])

    shutil.rmtree("whole")
    assert trial("overlapping")["systems"][1]["held_out"] is None
    train = Path("logs/train.jsonl")
    train.write_text(train.read_text().partition("\n")[2])
    assert "halves of other dialogues" in refusal("trial", dealer, *where)


def test_a_setting_that_the_corpus_would_ignore_is_refused_before_any_model_is_fitted(deal, dealer, tmp_path):
    halves = tmp_path / "halves"
    assert "--env.opening is not for" in refusal("trial", dealer, "--env", deal, "--env.opening=1", "--halves", halves)
    assert not halves.exists()


def test_the_rule_gives_both_sides_points_and_rollouts_do_not_hide_their_partner(deal, dealer, tmp_path):
    limit = 6
    where = ["--env", deal, "--env.user", dealer, "--output", tmp_path, f"--limit={limit}", "--env.turns=2"]
    plain, planning = json.loads(headway("trial", dealer, f"2x1xend:{dealer}", *where, "--json"))["systems"]
    played = [dialogue["attributes"] for dialogue in read_jsonl(Path(plain["file"]))]
    assert plain["user_outcome"] == pytest.approx(sum(facts["user_outcome"] for facts in played) / limit)
    assert plain["facts"] == {"agreed": pytest.approx(sum(facts["agreed"] for facts in played) / limit)}
    assert plain["held_out"] and planning["held_out"] is False
