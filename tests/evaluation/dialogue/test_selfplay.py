import json
import shutil

import numpy as np
import pytest
from scipy import stats

from headway.datamodules.corpus import Corpus
from headway.datamodules.schema import Dialogue, Message
from headway.evaluation.dialogue.selfplay import choose_contexts
from headway.evaluation.dialogue.selfplay_results import measures
from headway.models.scorers.regressor import IntentClassifier
from headway.models.scoring import load_scorer
from support.browser import opened
from support.commands import chat, headway, launcher, read_jsonl, refusal, spawn, write_splits


@pytest.fixture(scope="module")
def words(runs, frozen, sample):
    models = ["--generator", runs("generator"), "--progression", frozen("best"), "--decoding=sample"]
    brief = ["--context=3", "--utterances=4", "--limit=5", "--seeds=2", "--max-new-tokens=4"]
    return ["selfplay", "--data", sample, *models, *brief, "--modes", "none", "best-of-3", "2x2x2"]


@pytest.fixture(scope="module")
def finished(words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("selfplay")
    headway(*words, "--output", folder)
    return folder


def played(folder):
    return sorted((d for file in folder.glob("dialogues-*.jsonl") for d in read_jsonl(file)), key=lambda d: d["id"])


def test_the_table_follows_from_the_stored_dialogues(words, finished, runs, tiny, sample):
    judges = ["--scorer", runs("progression"), "--sentiment-model", tiny.classifier("neg", "pos")]
    dialogues, scorer = played(finished), load_scorer(runs("progression"))
    openings = {d["id"]: [m["content"] for m in d["messages"][:3]] for d in read_jsonl(sample / "test.jsonl")}
    assert len(dialogues) == 5 * 2 * 3 and {len(d["messages"]) for d in dialogues} == {7}
    assert all([m["content"] for m in d["messages"][:3]] == openings[d["id"].split("/")[0]] for d in dialogues)
    found = json.loads(headway(*words, "--output", finished, *judges, "--json"))["modes"]
    ends = scorer.final_values([[Message(**message) for message in d["messages"]] for d in dialogues])
    rollouts, _, none = np.reshape(ends, (5, 3, 2)).mean(2).T
    score = found["2x2x2"]["independent_progression"]
    assert score["mean"] == pytest.approx(rollouts.mean(), abs=1e-5)
    assert score["against"]["none"]["p"] == pytest.approx(stats.ttest_rel(rollouts, none).pvalue, abs=0.02)
    assert found["best-of-3"]["progression"]["mean"] > found["none"]["progression"]["mean"]
    assert found["none"]["tokens"] < found["best-of-3"]["tokens"] < found["2x2x2"]["tokens"]
    assert all(-1 <= found["none"][f"{role}_sentiment"]["mean"] <= 1 for role in ("user", "assistant"))


def test_a_stopped_run_resumes_with_no_dialogue_lost_or_doubled(words, finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    whole = (folder / "dialogues-0.jsonl").read_bytes()
    (folder / "dialogues-0.jsonl").write_bytes(whole[: len(whole) // 2 - 7])
    assert headway(*words, "--output", folder) == headway(*words, "--output", finished)
    assert played(folder) == played(finished)
    assert "max_tokens: was 4, now 5" in refusal(*words, "--output", folder, "--max-new-tokens=5")

    # Release 0.1.0 kept one decoding among the folder's other settings.
    stored = json.loads((folder / "selfplay.json").read_text())
    stored["settings"] |= json.loads((folder / "decodings.json").read_text())["modes"]["none"]
    (folder / "selfplay.json").write_text(json.dumps(stored))
    (folder / "decodings.json").unlink()
    assert "max_tokens: was 4, now 5" in refusal(*words, "--output", folder, "--max-new-tokens=5")
    assert headway(*words, "--output", folder) == headway(*words, "--output", finished)


def test_adding_a_mode_with_a_budget_leaves_the_others_decoding_alone(runs, frozen, sample, tmp_path):
    words = ["selfplay", "--data", sample, "--generator", runs("generator"), "--progression", frozen("best")]
    words += ["--context=3", "--utterances=2", "--limit=2", "--max-new-tokens=4", "--modes", "none"]
    headway(*words, "--output", tmp_path / "later")
    for folder in ("later", "together"):
        assert "none is not decoded like 2x1x1@9t" in headway(*words, "2x1x1@9t", "--output", tmp_path / folder)
    assert played(tmp_path / "later") == played(tmp_path / "together")
    assert "beams: was 6, now 1" in refusal(*words, "--decoding=sample", "--output", tmp_path / "together")


def test_the_sentiment_labels_that_a_corpus_was_prepared_with_are_used_again(words, finished, tiny, tmp_path):
    def user_sentiment(*more):
        found = json.loads(headway(*words, "--data", tmp_path, "--output", finished, "--json", *more))
        return found["modes"]["none"]["user_sentiment"]["mean"]

    unlabelled = ["--sentiment-model", tiny.classifier("A", "B"), "--sentiment-labels=negative,positive"]
    headway("prepare", "sample", "--out", tmp_path, *unlabelled)
    assert user_sentiment() == pytest.approx(-user_sentiment("--sentiment-labels=positive,negative")) != 0


@pytest.mark.slow
def test_accelerate_launch_shards_it(words, finished, tmp_path):
    done = spawn(*launcher("--multi_gpu"), "-m", "headway.cli", *words, "--output", tmp_path)
    assert played(tmp_path) == played(finished) and len(read_jsonl(tmp_path / "dialogues-1.jsonl")) == 15
    assert done.stdout.count("paired t-test") == 1


def test_a_generator_plays_with_the_briefs_and_may_end_a_dialogue(deal, dealer, frozen, tmp_path):
    models = ["--generator", dealer, "--progression", frozen("best")]
    headway("selfplay", "--data", deal, *models, "--context=1", "--limit=3", "--modes=2x1xend", "--output", tmp_path)
    dialogues = played(tmp_path)
    assert [(len(d["briefs"]), d["messages"][-1]["content"]) for d in dialogues] == [(2, "<selection>")] * 3


def test_contexts_with_an_early_pledge_are_left_out(tmp_path):
    class Keen:
        def probabilities(self, histories):
            return [float("Hi" in history[0].content) for history in histories]

    test = [chat("I will give $1.", "Thanks"), chat("Hi", "Give?", "Fine, $1."), chat("Short")]
    data = write_splits(tmp_path, [], test=test)
    assert [context.id for context in choose_contexts(Corpus(data), "test", 2, Keen())[0]] == ["1"]
    (data / "manifest.json").write_text('{"corpus": "p4g"}')
    contexts, counts = choose_contexts(Corpus(data), "test", 2, None)
    assert [context.id for context in contexts] == ["2"] and list(counts.values()) == [3, 2, 1]


@pytest.mark.slow
def test_the_report_shows_the_modes_side_by_side(words, finished, tmp_path):
    headway(*words, "--output", finished, "--report", tmp_path / "report.html")
    with opened((tmp_path / "report.html").as_uri()) as page:
        assert page.locator("#course section > b").all_inner_texts() == ["none", "best-of-3", "2x2x2"]
        assert page.locator("#course li.given").count() == 9 and "2x2x2" in page.text_content("#map-2")


def test_the_intent_rate_is_the_share_of_dialogues_that_the_classifier_accepts(runs):
    classifier = IntentClassifier(runs("intent"))
    histories = [[Message(role="user", content=text)] * 2 for text in ("Yes.", "No, not now.", "Maybe")]
    dialogues = [Dialogue(messages=history) for history in histories]
    measured = measures(1, None, None, None, classifier)
    assert measured["intent_rate"](dialogues) == [chance > 0.5 for chance in classifier.probabilities(histories)]
    assert measured["repeated"](dialogues) == [1, 1, 1]
