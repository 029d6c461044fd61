"""Forecasts: their calibration, intervals, alerts, reasons and guards, and reading a chat one message at a time."""

import json
import shutil

import numpy as np
import pytest
from scipy.special import expit

from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Dialogue, Message
from headway.models.forecast.alerts import GoodEndings
from headway.models.forecast.anger import cues_in
from headway.models.forecast.calibration import Calibration
from headway.models.forecast.fitting import fit_forecaster
from headway.models.forecast.word_model import WordFitting
from headway.models.scorers.reasons import ANGER, Explanation, _as_written
from headway.models.scoring import load_scorer
from support.commands import headway, refusal, write_splits

FILLERS = ["I see.", "Let me check.", "One moment.", "Right.", "Go on.", "That is the order."]


def messages(*texts):
    return [Message(role=("assistant", "user")[index % 2], content=text) for index, text in enumerate(texts)]


def scripted(count, seed):
    """Chats whose fourth message gives a 90% or a 10% chance of a sale. Nothing before it tells anything."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        keen = random.random() < 0.5
        said = random.choice(FILLERS, 6).tolist()
        said[3] = "That sounds lovely." if keen else "That is too pricey."
        sold = float(random.random() < (0.9 if keen else 0.1))
        yield Dialogue(messages=messages(*said), attributes={"sold": sold}, acceptability=sold)


@pytest.fixture(scope="module")
def sales(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    data = write_splits(folder / "data", (dialogue.model_dump(exclude_defaults=True) for dialogue in scripted(200, 0)))
    places = ["--data.path", data, "--output", folder / "run", "--model.pretrained", tiny("roberta")]
    headway("train", "progression/best", *places, "--model.sentiment=null", "--blend.features=16")
    return load_scorer(folder / "run")


@pytest.fixture(params=["regressor", "clusters", "blend"])
def model(request, runs, frozen):
    if request.param == "regressor":
        return runs("progression", "--optimizer.name=adamw", "--optimizer.lr=0.01")
    return frozen("best" if request.param == "blend" else "unsupervised")


def test_the_forecast_waits_for_the_evidence_and_then_gives_its_probability(sales):
    dialogues = list(scripted(40, seed=1))
    forecasts = np.array(sales.forecasts([dialogue.messages for dialogue in dialogues]))
    chances = np.array([[0.9 if "lovely" in dialogue.messages[3].content else 0.1] for dialogue in dialogues])
    assert np.abs(forecasts[:, :3] - 0.5).mean(0).max() < 0.1
    assert np.abs(forecasts[:, 3:] - chances).mean(0).max() < 0.1


def test_the_reason_names_the_message_and_its_words(sales):
    history = messages("I see.", "Right.", "Go on.", "That is too pricey.", "Right.", "I see.")
    (reason,) = Explanation(sales, history, sales.readings([history])[0]).largest_moves(1)
    assert (reason.index, reason.change < -0.2) == (3, True)
    assert "pricey" in reason.cause and "wording" in reason.features


@pytest.mark.parametrize(
    ("ngram", "phrase"),
    [
        ("don", "don't"),
        ("t want", "don't want"),
        ("want .", "want"),
        ("$ 5", "$5"),
        ("贵", "贵"),
        ("vergüenza", "vergüenza"),
        (",", ""),
    ],
)
def test_a_reason_quotes_whole_words(ngram, phrase):
    assert _as_written(ngram, "london is $5, and i don't want. 太贵了 vergüenza,") == phrase


def test_anger_that_the_logs_lacked_is_never_good_news(sales):
    calm = messages("I see.", "Right.", "Go on.", "That sounds lovely.", "Right.", "I see.")
    furious = messages("I see.", "Right.", "Go on.", "That sounds lovely. Are you kidding?", "Right.", "I see.")
    (_, of_calm), reading = sales.readings([calm, furious])
    forecast = reading.forecast
    assert of_calm.expected[-1] > 0.7 and not of_calm.unfamiliar.any()
    assert forecast.expected[3:].max() < forecast.expected[2] - 0.05
    assert forecast.angry.tolist() == [False, False, False, True, True, False] and forecast.unfamiliar[3:].all()
    assert sales.forecaster.good_endings.rule()(forecast.expected, forecast.angry)[3]
    assert Explanation(sales, furious, reading).at(3).cause == f'{ANGER} ("Are you kidding")'
    assert sales.final_forecasts([calm, furious]) == pytest.approx([of_calm.expected[-1], forecast.expected[-1]])


def test_a_user_stays_angry_until_they_are_answered_and_more_anger_is_worse(sales):
    said = ["You useless idiots.", "Hello??", "I am calling my lawyer."]
    history = [*(Message(role="user", content=text) for text in said), *messages("Let me check.", "Right.")]
    forecast = sales.readings([history])[0].forecast
    assert forecast.angry.tolist() == [True, True, True, True, False]
    assert (np.diff(forecast.expected[:4]) <= 0).all() and forecast.expected[2] < forecast.expected[0] < 0.25


def test_anger_that_the_logs_hold_is_left_to_the_model():
    dialogues = list(scripted(120, seed=2))
    for dialogue in dialogues:
        dialogue.messages[3].content = dialogue.messages[3].content.replace("lovely", "ridiculous")
    forecaster = fit_forecaster(dialogues, Outcome.fit(dialogues, "sold"), {}, seed=0)
    forecast, _ = forecaster.read(messages("I see.", "Right.", "Go on.", "That sounds ridiculous."), np.zeros((4, 1)))
    assert forecast.expected[-1] > 0.7 and not forecast.angry.any()


@pytest.mark.parametrize(
    ("text", "is_angry"),
    [
        ("This is the WORST service ever", True),
        ("WHERE IS MY MONEY??", True),
        ("THANK YOU SO MUCH!", False),
        ("Sorry, I'm an idiot.", False),
        ("Send it to my lawyer.", False),
        ("I\u2019m not angry, just curious.", False),
        ("Hello, Shelly!", False),
    ],
)
def test_cues_of_anger(text, is_angry):
    assert bool(cues_in(Message(role="user", content=text))) == is_angry
    assert not cues_in(Message(role="assistant", content=text))


def test_a_chat_about_something_else_is_flagged(sales):
    other = messages("Which quadratic equation troubles you today?", "Mostly completing squares with odd fractions.")
    assert sales.readings([other])[0].forecast.unfamiliar[-1]
    flagged = [reading.forecast.unfamiliar.any() for reading in sales.readings([d.messages for d in scripted(60, 3)])]
    assert np.mean(flagged) < 0.15


@pytest.mark.parametrize("logistic", [False, True])
def test_calibration_finds_how_far_a_signal_can_be_trusted_at_each_position(logistic):
    random = np.random.default_rng(0)
    truth = random.normal(size=2000)
    outcomes = (random.random(2000) < expit(2 * truth)).astype(float) if logistic else 3 + 2 * truth
    # The signal is noise for three messages, with an offset that a plain reading would take for bad news.
    signals = [np.array([*random.normal(-5, 1, 3), *[value] * 3])[:, None] for value in truth]
    calibration = Calibration.fit(signals, outcomes, outcomes.mean(), logistic)
    expected = calibration(np.array([2, 6]), np.array([[-4.0], [1.0]]))
    assert expected == pytest.approx([0.5, expit(2)] if logistic else [3, 5], rel=0.06)


def test_intervals_and_alerts_keep_their_rates_on_new_dialogues():
    random = np.random.default_rng(0)

    def draw(count):
        evidence = random.normal(size=(count, 3)).cumsum(1)
        points = evidence[:, -1] + random.normal(size=count)
        return [Dialogue(messages=messages("a", "b", "c"), attributes={"points": p}) for p in points], evidence

    dialogues, evidence = draw(400)
    outcome = Outcome.fit(dialogues, "points")
    forecaster = fit_forecaster(dialogues, outcome, dict(enumerate(evidence)), seed=0)
    dialogues, evidence = draw(400)
    values = outcome.values(dialogues)
    forecasts = [forecaster.read(d.messages, own[:, None])[0] for d, own in zip(dialogues, evidence, strict=True)]
    low, high = np.array([forecast.interval for forecast in forecasts]).T
    assert ((low <= values) & (values <= high)).mean(1) == pytest.approx([0.8] * 3, abs=0.07)
    assert (high - low)[2].mean() < 0.7 * (high - low)[0].mean()
    rule = forecaster.good_endings.rule(0.2)
    alerted = np.array([rule(forecast.expected, forecast.angry).any() for forecast in forecasts])
    bad = outcome.ended_badly(values)
    assert alerted[~bad].mean() == pytest.approx(0.2, abs=0.08) and alerted[bad].mean() > 0.6


def test_too_few_good_endings_give_no_threshold_and_common_anger_no_alert():
    few = GoodEndings(lowest_forecasts=[0.4] * 5, angry=[False] * 5)
    assert few.rule(0.1).threshold == -np.inf
    heated = GoodEndings(lowest_forecasts=np.linspace(0, 0.98, 99).tolist(), angry=[False, True, False] * 33)
    assert heated.rule(0.1) == (pytest.approx(0.09), False)
    with pytest.raises(HeadwayError, match="between 0 and 1"):
        few.rule(10)


def test_one_message_at_a_time_equals_the_whole_and_reads_only_that_message(model, sample, monkeypatch):
    scorer = load_scorer(model)
    call = Message(role="assistant", content="", tool_calls=[{"function": {"name": "look_up"}}])
    spoken = Corpus(sample).read()["test"][0].messages[:4]
    history = [call, *spoken[:2], call, *messages("That is $20.", "You idiots, I said 5 dollars!"), *spoken[2:]]
    (whole,) = scorer.readings([history])
    assert scorer.final_forecasts([history, history[:3]]) == pytest.approx(whole.forecast.expected[[-1, 2]], abs=1e-5)
    for cut in (2, 4, 6):
        _, after = scorer.follow(history[:cut])
        futures = [history[cut : cut + 2], history[cut:]]
        ends = [cut + 1, -1]
        assert scorer.final_forecasts(futures, after=after) == pytest.approx(whole.forecast.expected[ends], abs=1e-4)
        assert scorer.final_values(futures, after) == pytest.approx(whole.trace.values[ends], abs=1e-4)

    read = []
    trace_speech = scorer.trace_speech
    monkeypatch.setattr(scorer, "trace_speech", lambda h, *a, **k: read.extend(h) or trace_speech(h, *a, **k))
    bookmark = None
    for index, message in enumerate(history):
        scorer.follow(messages("A turn that failed."), bookmark)
        reading, bookmark = scorer.follow([message], bookmark)
        for part, whole_part in zip((*reading.trace, *reading.forecast), (*whole.trace, *whole.forecast), strict=True):
            if part is not None:
                np.testing.assert_allclose(part[0], whole_part[index], atol=1e-4)
    assert {len(messages) for messages in read} == {1}


def test_an_export_forecasts_as_its_run_does_and_is_refused_without_its_forecast(model, sample, tmp_path):
    headway("export", model, "--to", tmp_path / "model")
    histories = [dialogue.messages for dialogue in Corpus(sample).read()["test"][:2]]
    assert load_scorer(tmp_path / "model").forecasts(histories) == load_scorer(model).forecasts(histories)
    (tmp_path / "model/forecast.json").unlink()
    assert "has no forecast.json" in refusal("score", tmp_path / "model", sample / "test.jsonl")


def test_a_model_without_a_forecast_says_how_to_get_one(frozen, tmp_path):
    model = shutil.copytree(frozen("unsupervised") / "model", tmp_path / "model")
    notes = json.loads((model / "headway.json").read_text())
    del notes["forecast"]
    (model / "headway.json").write_text(json.dumps(notes))
    scorer = load_scorer(model)
    assert len(scorer.curves([messages("Hello.")])[0]) == 1
    with pytest.raises(HeadwayError, match="Train it again"):
        scorer.forecasts([messages("Hello.")])


@pytest.mark.parametrize(
    ("values", "threshold", "label", "bad_up_to"),
    [
        ([1, 5, 5], None, "the chance that stars is above 1", 0),
        ([1, 3, 4, 5, 5], None, "the expected stars", 3),
        ([1, 3, 4, 5, 5], 3, "the chance that stars is above 3", 0),
        ([0, 0, 0, 1, 2], None, "the expected stars", 0),
    ],
)
def test_what_is_forecast_and_what_counts_as_ending_badly(values, threshold, label, bad_up_to):
    dialogues = [Dialogue(messages=messages("Hello."), attributes={"stars": value}) for value in values]
    outcome = Outcome.fit(dialogues, "stars", threshold)
    assert (outcome.label, outcome.bad_up_to) == (label, bad_up_to)


def test_a_threshold_that_no_dialogue_passes_is_refused_before_training(arguments, tmp_path):
    assert "Some dialogues must be above it" in refusal(
        "train", *arguments("progression", tmp_path, "--data.threshold=99")
    )
    assert not (tmp_path / "checkpoints").exists()


def test_held_out_word_scores_tell_outcomes_as_far_apart_as_the_final_model_does_on_new_chats(monkeypatch):
    """Alerts are calibrated on the first and raised on the second. A strong penalty shows any difference most."""
    monkeypatch.setattr("headway.models.forecast.word_model._PENALTIES", (3000,))
    values = np.arange(200) % 2.0
    histories = [[Message(role="user", content="thanks a lot" if value else "not good enough")] for value in values]
    outcome = Outcome.fit(
        [Dialogue(messages=h, attributes={"y": v}) for h, v in zip(histories, values, strict=True)], "y", None
    )
    fitting = WordFitting(histories, values, outcome, seed=0)
    held_out = np.concatenate(fitting.held_out_scores(range(200)))
    bad, good = (fitting.model().scores(history)[0].item() for history in histories[:2])
    assert held_out[1::2].mean() - held_out[::2].mean() == pytest.approx(good - bad, rel=0.03)
