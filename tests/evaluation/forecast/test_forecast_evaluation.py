"""`headway evaluate` on scripted chats whose outcome can be read from one message, or has been shuffled."""

import json
import shutil

import numpy as np
import pytest

from headway.datamodules.schema import Dialogue
from headway.evaluation.forecast import cross_validation
from headway.models.scoring import load_scorer
from support.commands import chat, headway, read_jsonl, refusal, write_splits

WORDS = "order parcel invoice account morning street ticket number colour size".split()


def evaluate(*words):
    return json.loads(headway("evaluate", *words, "--json"))


def scripted(folder, sizes, seed=0, shuffled=False):
    """Write chats in which only the third of four messages tells the outcome, and does so 19 times in 20."""
    random = np.random.default_rng(seed)
    outcomes = np.arange(sum(sizes)) % 2
    told = np.where(random.random(len(outcomes)) < 0.95, outcomes, 1 - outcomes)
    chats = []
    for number, gave in enumerate(random.permutation(outcomes) if shuffled else outcomes):
        opening, answer = (" ".join(random.choice(WORDS, 3)) for _ in range(2))
        decision = "Yes, gladly." if told[number] else "No, not today."
        chats.append(chat(opening, answer, decision, "Goodbye.", id=str(number), attributes={"gave": int(gave)}))
    train, validation, _ = np.cumsum(sizes)
    return write_splits(folder, chats[:train], chats[train:validation], chats[validation:])


@pytest.fixture(scope="module")
def fitted(tiny, tmp_path_factory):
    """Return the words that name a fit of `best` to scripted chats, and those chats."""
    made = {}

    def fit(*sizes, **options):
        key = (sizes, *options.items())
        if key not in made:
            folder = tmp_path_factory.mktemp("scripted")
            data = scripted(folder / "data", sizes, **options)
            places = ["--data.path", data, "--output", folder / "run", "--model.pretrained", tiny("roberta")]
            headway("train", "progression/best", *places, "--model.sentiment=null", "--blend.features=16")
            made[key] = (folder / "run", "--data", data)
        return made[key]

    return fit


def test_a_planted_signal_beats_the_base_rate_but_only_once_it_has_been_said(fitted):
    run, _, data = words = fitted(80, 0, 80)
    found = evaluate(*words, "--false-alarms=0.2")
    forecast = found["forecast"]
    spans = {span: scores["against"]["base_rate"]["verdict"] for span, scores in forecast["spans"].items()}
    assert spans["whole"] == spans["last"] == "beats" != spans["first_half"]
    assert found["verdict"][1].startswith("Over whole chats, the model beats the base rate (p = ")
    assert (forecast["folds"], forecast["dialogues"], forecast["bad_endings"]) == (0, 80, 40)

    scorer = load_scorer(run)
    tested = [Dialogue.model_validate(record) for record in read_jsonl(data / "test.jsonl")]
    gave = np.array([dialogue.attributes["gave"] for dialogue in tested])
    expected = np.array(scorer.forecasts([dialogue.messages for dialogue in tested]))
    briers = [scores["model"]["squared_error"] for scores in forecast["by_message"]]
    assert briers == pytest.approx(np.square(expected - gave[:, None]).mean(0), abs=1e-5)

    alerts = forecast["alerts"]
    assert alerts["model"]["threshold"] == scorer.forecaster.good_endings.rule(0.2).threshold
    assert alerts["model"]["recall"] == (expected.min(1) < alerts["model"]["threshold"])[gave == 0].mean()
    for system in ("model", "tfidf"):
        assert 0 < alerts[system]["false_alarm_rate"] < min(0.35, alerts[system]["recall"] / 2)
    text = headway("evaluate", *words)
    assert text.index("beats the base rate") < text.index("Brier") < text.index("lead time") < text.index("MAE")

    # `compare` takes TF-IDF from the model itself, so this shows that the baseline learned from the same dialogues.
    compared = json.loads(headway("compare", *words, "--json"))["systems"][str(run)]["forecast"]
    for system in ("model", "tfidf"):
        assert compared[system]["whole"]["mean"] == pytest.approx(forecast["spans"]["whole"][system]["skill"])


@pytest.mark.parametrize(("sizes", "seed"), [((60, 0, 60), 0), pytest.param((50, 0, 10), 1, marks=pytest.mark.slow)])
def test_shuffled_outcomes_never_beat_a_baseline(fitted, sizes, seed):
    found = evaluate(*fitted(*sizes, seed=seed, shuffled=True))
    assert found["forecast"]["dialogues"] == 60
    assert "p = " in found["verdict"][1] and not any("beats" in sentence for sentence in found["verdict"])


def test_a_small_test_split_is_cross_validated_by_fits_that_never_saw_the_dialogue(fitted, monkeypatch):
    words = fitted(38, 6, 6)
    learned = []
    tested = []
    fit, beside = cross_validation.fit_with_forecast, cross_validation.Baselines.beside

    def watched_fit(recipe, splits, outcome):
        learned.append({dialogue.id for dialogues in splits.values() for dialogue in dialogues})
        return fit(recipe, splits, outcome)

    def watched_beside(self, dialogues, *rest):
        tested.append({dialogue.id for dialogue in dialogues})
        return beside(self, dialogues, *rest)

    monkeypatch.setattr(cross_validation, "fit_with_forecast", watched_fit)
    monkeypatch.setattr(cross_validation.Baselines, "beside", watched_beside)
    found = evaluate(*words)
    everything = set(map(str, range(50)))
    assert len(learned) == 5 and [everything - own for own in learned] == tested and set().union(*tested) == everything
    assert "cross-validation" in found["verdict"][0] and "the model beats the base rate" in found["verdict"][1]

    plain = evaluate(*words, "--folds=0")
    assert "cannot be told apart" in plain["verdict"][1] and plain["forecast"]["dialogues"] == 6
    assert found | {"verdict": None, "forecast": None} == plain | {"verdict": None, "forecast": None}


def test_folds_keep_a_participant_together_and_share_the_outcomes_evenly():
    dialogues = [Dialogue.model_validate(chat("Hello.", participants=[number // 3])) for number in range(30)]
    values = (np.arange(30) < 15).astype(float)
    together = cross_validation.deal_folds(dialogues, values, 5, by_participant=True)
    assert np.ptp(together.reshape(10, 3), axis=1).max() == 0
    for folds in (together, cross_validation.deal_folds(dialogues, values, 5, by_participant=False)):
        assert np.bincount(folds, values).tolist() == [3] * 5


def test_what_cannot_be_refitted_gets_the_test_split_and_the_reason(fitted, tmp_path):
    run, _, data = fitted(38, 6, 6)
    found = evaluate(run / "model", "--data", data)
    assert found["forecast"]["dialogues"] == 6 and "needs the model's run folder" in found["verdict"][1]
    assert "needs the model's run folder" in refusal("evaluate", run / "model", "--data", data, "--folds=3")

    other = evaluate(run, "--data", scripted(tmp_path / "other", (30, 0, 12), seed=5))
    assert other["forecast"]["folds"] == 0 and "a model that learned from others" in other["verdict"][1]
    unlabelled = [chat("Hello.", acceptability=number) for number in range(3)]
    lacking = evaluate(run, "--data", write_splits(tmp_path / "lacking", unlabelled, test=unlabelled))
    assert lacking["forecast"] is None and "No train dialogue has 'gave'" in lacking["verdict"][0]

    for flags, cause in [
        (["--folds=1"], "at least 2"),
        (["--folds=51"], "There are 50"),
        (["--folds=2", "--int8"], "cannot go with --int8"),
    ]:
        assert cause in refusal("evaluate", run, "--data", data, *flags)


def test_a_model_without_a_forecast_is_judged_by_its_curves(fitted, tmp_path):
    run, _, data = words = fitted(80, 0, 80)
    model = shutil.copytree(run / "model", tmp_path / "model")
    notes = json.loads((model / "headway.json").read_text())
    del notes["forecast"]
    (model / "headway.json").write_text(json.dumps(notes))
    found = evaluate(model, "--data", data)
    assert found["forecast"] is None and found["mae"] == evaluate(*words)["mae"]
    assert "no forecast" in found["verdict"][0] and "beats the base rate" in found["verdict"][1]
    assert "no forecast" in refusal("evaluate", model, "--data", data, "--false-alarms=0.1")


def test_a_fine_tuned_encoder_is_cross_validated_only_when_asked(arguments, tmp_path):
    data = scripted(tmp_path / "data", (16, 4, 4))
    quick = ["--data.path", data, "--trainer.max_steps=1"]
    headway("train", *arguments("progression", tmp_path / "run", *quick))
    words = [tmp_path / "run", "--data", data]
    found = evaluate(*words)
    assert found["forecast"]["folds"] == 0 and "waits for --folds 5" in found["verdict"][1]
    assert evaluate(*words, "--split=validation")["forecast"] is None
    assert evaluate(*words, "--split=validation", "--folds=2")["forecast"]["dialogues"] == 20

    headway("train", *arguments("progression", tmp_path / "again", *quick, "--model.pretrained", tmp_path / "run"))
    assert "may have seen the dialogues" in refusal("evaluate", tmp_path / "again", "--data", data, "--folds=2")


def test_a_model_from_scratch_can_be_cross_validated(deal, tmp_path):
    headway("train", "progression/deal", "--data.path", deal, "--output", tmp_path, "--epochs=1")
    results = json.loads(headway("evaluate", tmp_path, "--data", deal, "--folds=2", "--json"))
    assert results["forecast"]["folds"] == 2
