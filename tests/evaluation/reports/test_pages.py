"""The reports of `headway score` and `headway evaluate`, in a browser."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from headway.datamodules.corpus import Corpus
from headway.datamodules.schema import Dialogue
from headway.evaluation.progression.state_map import StateMap
from headway.evaluation.reports import chats as chats_module
from headway.evaluation.reports.chats import ChatList, write_forecasts
from headway.evaluation.reports.outlook import Outlook, alert_rule
from headway.evaluation.reports.report import track, write_report
from headway.models.forecast.forecaster import Forecast
from headway.models.scorers.base import Reading, Trace
from headway.models.scoring import load_scorer
from support.browser import chromium, opened
from support.commands import chat, headway, read_jsonl, refusal, write_splits
from support.logs import rows, save
from support.scripted_scorer import NOTES, ScriptedScorer, history

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>bold</b> {{ 7 * 7 }}"
WORST = 1777
LONG = 80


def stand_in_reading(values):
    """A reading with these forecasts, which costs far less than a model's."""
    values = np.array(values)
    never = np.zeros(len(values), dtype=bool)
    forecast = Forecast(values, np.empty((len(values), 0)), never, never, np.arange(len(values)) + 1, 0 * values)
    return Reading(Trace(values, values[:, None], values[:, None] - 0.5), forecast)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def big_page(tmp_path_factory):
    """2,000 chats. Every 100th has an alert, and the worst is a long one near the end."""
    scorer = ScriptedScorer()
    rule = alert_rule(scorer, None)
    chats = ChatList(scorer, rule)
    for number in range(2000):
        texts = [f"Where is parcel {number}?", "It is broken." if number % 100 == 0 else "It left today."]
        values = [0.5, 0.2 if number % 100 == 0 else 0.5]
        if number == WORST:
            texts = [MARKUP, "x" * 300, *["Any news?"] * (LONG - 3), "It is broken."]
            values = [0.5] * (LONG - 1) + [0.05]
        own = {"agent": ["Ann", "Bo", "Cy", MARKUP][number % 4], "order": f"order-{number}"}
        dialogue = Dialogue(id=f"chat-{number}", messages=history(*texts), **own)
        chats.add(dialogue, Outlook(scorer, dialogue.messages, stand_in_reading(values), rule))
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_forecasts(path, chats, "my-model", "chats.csv", None)
    return path.as_uri()


def content_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])


def assert_shows(page, number):
    expect(page.locator("#heading .id")).to_have_text(f"chat-{number}")
    expect(page.locator("#list [aria-current] .id")).to_have_text(f"chat-{number}")
    expect(page.locator("#transcript li").first).to_contain_text(MARKUP if number == WORST else f"parcel {number}?")


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_of_2000_chats_the_worst_is_first_and_all_can_be_searched_and_filtered(big_page, browser):
    with opened(big_page, browser) as page:
        expect(page.locator("#list button")).to_have_count(2000)
        expect(page.locator("#list .id").first).to_have_text(f"chat-{WORST}")
        assert_shows(page, WORST)
        expect(page.locator("#transcript li.fall")).to_contain_text("lowered the forecast from 50% to 5%")
        assert "alert below 25%" in page.text_content("#curve") and page.title() == "Forecasts"
        assert page.locator("#breakdown tr").all_inner_texts()[:2] == [
            "agent\tchats\tforecast\talerting",
            "Ann\t500\t49%\t4%",
        ]
        assert page.locator("#breakdown table").count() == 1 and MARKUP in page.inner_text("#breakdown")

        axis = page.locator("#curve .tick.value").all_text_contents()
        page.fill("#search", "PARCEL 1999?")
        assert_shows(page, 1999)
        assert page.locator("#curve .tick.value").all_text_contents() == axis
        page.fill("#search", "")
        expect(page.locator("#count")).to_have_text("2,000 of 2,000 chats")
        page.click("#breakdown button:text('Ann')")
        expect(page.locator("#list button")).to_have_count(500)
        page.check("#only-alerts")
        expect(page.locator("#list button")).to_have_count(20)


def test_after_back_the_controls_the_list_and_the_transcript_agree(big_page, browser):
    with opened(big_page, browser) as page:
        page.check("#only-alerts")
        page.locator("#list button").nth(2).click()
        page.locator("#list button").nth(3).click()
        assert_shows(page, 200)
        page.go_back()
        assert_shows(page, 100)
        page.goto("about:blank")
        page.go_back()
        assert_shows(page, 100)
        expect(page.locator("#only-alerts")).to_be_checked()
        expect(page.locator("#list button")).to_have_count(21)


def test_at_375_pixels_nothing_scrolls_sideways_and_the_curve_stays_in_view(big_page, browser):
    with opened(big_page, browser, width=375, height=667) as page:
        page.locator("#list button").first.click()
        for index in (0, LONG // 2, LONG - 1):
            message = page.locator("#transcript li").nth(index)
            message.evaluate("message => message.scrollIntoView()")
            expect(page.locator("#curve")).to_be_in_viewport(ratio=1)
            curve = page.locator("#curve").bounding_box()
            assert curve["y"] + curve["height"] <= message.bounding_box()["y"] < 667
        assert not scrolls_sideways(page)


def test_past_its_limit_a_page_keeps_the_riskiest_and_counts_them_all(tmp_path, monkeypatch):
    monkeypatch.setattr("headway.apps.scoring.log_file.load_scorer", lambda *_: ScriptedScorer())
    monkeypatch.setattr(chats_module, "MAX_CHATS", 2)
    table = rows(
        speaker=lambda number, turn: ["Ann", "Bo"][number % 2] if turn == 1 else "customer",
        text=lambda number, turn: {(9, 2): "Broken.", (4, 2): "Late."}.get((number, turn), f"Hello {turn}."),
        # One chat changes its queue, which makes that a column of the messages.
        queue=lambda number, turn: "billing" if number > 8 and (number, turn) != (9, 0) else "sales",
        minute=lambda number, turn: 3 * number + turn,
    )
    log = save(tmp_path / "chats.csv", table)
    headway("score", NOTES, log, "--user=customer", "--report", tmp_path / "report.html")
    content = content_of(tmp_path / "report.html")
    assert [chat["id"] for chat in content["chats"]] == ["c9", "c4"]
    assert "the 2 riskiest of 12 chats" in (tmp_path / "report.html").read_text()
    assert {column["name"]: column["groups"][0] for column in content["columns"]} == {
        "speaker": {"value": "Bo", "chats": 6, "alerts": 1, "mean": pytest.approx(0.45)},
        "queue": {"value": "billing", "chats": 3, "alerts": 1, "mean": pytest.approx(0.4)},
    }


def test_the_evaluation_gives_its_verdict_and_maps_and_shows_markup_as_text(frozen, sample, browser, tmp_path):
    train, test = (read_jsonl(sample / f"{split}.jsonl") for split in ("train", "test"))
    data = write_splits(tmp_path / "data", train, test=[*test, test[0] | chat(MARKUP, "Fine.", id=MARKUP)])
    terms = {"outcome": {"weight": 1}, "<i>mood</i>": {"weight": 0.3}}
    (data / "manifest.json").write_text(json.dumps({"acceptability": {"primary": "outcome", "terms": terms}}))
    words = ["evaluate", frozen("best"), "--data", data, "--report"]
    results = json.loads(headway(*words, tmp_path / "report.html", "--json"))
    with opened((tmp_path / "report.html").as_uri(), browser, width=375) as page:
        assert page.locator("#verdict p").all_inner_texts() == results["verdict"]
        assert f"{frozen('best')} on {data}" in page.inner_text("header") and "MAE" in page.inner_text("#explanations")
        assert f"{results['baselines']['tfidf_ridge']['mae_p']:.2g}" in page.locator(".table").last.inner_text()
        assert page.locator("#skill .model, #calibration .model").count() == 2
        assert "<i>mood</i>" in page.text_content("#weights")
        assert page.locator("#list button").count() == len(test) + 1 and not scrolls_sideways(page)

        page.fill("#search", "onerror")
        expect(page.locator("#transcript li").first).to_contain_text(MARKUP)
        page.locator("#map-3").scroll_into_view_if_needed()
        expect(page.locator("#map-2")).to_contain_text(MARKUP)
        assert page.locator("#map-2 .point").count() > len(train) and not scrolls_sideways(page)
        page.locator("#map-3 canvas").first.hover()
        before = page.evaluate("scrollY")
        page.mouse.wheel(0, -200)
        page.wait_for_function("before => scrollY < before", arg=before)
        assert page.title() == "Evaluation"
    assert "would overwrite" in refusal(*words, data / "test.jsonl")


def test_a_model_without_a_forecast_is_shown_by_its_curves(frozen, sample, tmp_path, monkeypatch):
    scorer = load_scorer(frozen("best"), cache=True)
    scorer.forecaster = None
    monkeypatch.setattr("headway.evaluation.progression.evaluate.load_scorer", lambda *_, **__: scorer)
    headway("evaluate", frozen("best"), "--data", sample, "--report", tmp_path / "report.html")
    content = content_of(tmp_path / "report.html")
    finals = [chat["values"][-1] for chat in content["chats"]]
    assert content["scale"]["name"] == "progression" and finals == sorted(finals)
    assert finals == pytest.approx([chat["curve"][-1] for chat in content["chats"]], abs=1e-3)
    assert all(chat["moves"] for chat in content["chats"])


@pytest.mark.slow
def test_the_menu_of_a_self_play_report_names_its_transcript_after_back(frozen, sample, browser, tmp_path):
    scorer = load_scorer(frozen("best"), cache=True)
    state_map = StateMap(scorer, Corpus(sample).read()["train"])
    histories = {name: history(*[f"This is {name}."] * LONG) for name in ("first", "second")}
    cases = [(name, [track("none", said, *scorer.trace([said]), state_map)]) for name, said in histories.items()]
    write_report(tmp_path / "report.html", "Self-play", [("Wide.", [["column"] * 20])], state_map, cases)
    with opened((tmp_path / "report.html").as_uri(), browser, width=375) as page:
        page.select_option("#case", "second")
        page.goto("about:blank")
        page.go_back()
        expect(page.locator("#case")).to_have_value("second")
        expect(page.locator("#course li").first).to_contain_text("This is second.")
        page.locator("#course li").last.scroll_into_view_if_needed()
        expect(page.locator("#curves")).to_be_in_viewport()
        assert not scrolls_sideways(page)
