"""Deal or No Deal, a corpus and role cards as environments, and what opening one refuses."""

import asyncio
import json
from functools import partial
from unittest.mock import patch

import openai
import pytest

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.environments.loop import Start
from headway.agents.environments.opening import open_environment
from headway.agents.settings import EnvironmentSettings
from headway.apps.assistant import Assistant
from headway.core.errors import HeadwayError
from headway.datamodules.corpora.deal import Stakes
from headway.datamodules.corpus import SPLITS
from headway.datamodules.schema import SIDES, Briefs, Message
from headway.models.negotiation.reader import Talk
from headway.models.scoring import load_scorer
from support.commands import headway, refusal, summary, write_jsonl
from support.serving import client_of, served

OWN, OTHER = Stakes((1, 2, 3), (4, 3, 0)), Stakes((1, 2, 3), (1, 0, 3))


def opened(path, default_user=None, **options):
    settings = EnvironmentSettings(path=str(path), **{name: str(value) for name, value in options.items()})
    return open_environment(settings, Backends(BackendOptions()), default_user and str(default_user))


def play(environment, model, count):
    starts = [Start(scenario) for scenario in environment.scenarios("test")[:count]]
    return asyncio.run(environment.play(environment.speaker(str(model)), starts))


def talk(*texts):
    return [Message(role=SIDES[index % 2], content=text) for index, text in enumerate(texts)]


TALKS = [
    talk("i want the hats", "deal", "<selection>"),
    talk("i want the hats", "deal", "i want the books <selection>"),  # Nobody has agreed to these last words.
    talk("i want the hats", "no", "<selection>"),
    talk("i want the hats", "deal"),
    talk("<selection>"),
]


def test_only_what_was_agreed_and_selected_scores(deal):
    environment = opened(deal)
    results = environment.results([(Briefs(assistant=OWN.brief, user=OTHER.brief), messages) for messages in TALKS])
    assert results == [(True, 6, 10)] * 2 + [(False, 0, 0)] * 3
    expected = environment.guide.values(TALKS, OWN.brief)
    assert 3 < expected[0] < 6 and expected[2:] == [0, 0, 0]


def test_a_statement_is_within_the_pool_and_does_not_depend_on_the_batch(deal):
    shares = opened(deal).shares
    talks = [Talk.of(messages, "user", OTHER) for messages in (*TALKS, talk("unheard of " * 200, "?", "<selection>"))]
    for one, together in zip(talks, shares.beliefs(talks), strict=True):
        (alone,) = shares.beliefs([one])
        assert alone.chance_of((1, 0, 3)) == pytest.approx(together.chance_of((1, 0, 3)), abs=1e-5)
        assert alone.no_deal == pytest.approx(together.no_deal, abs=1e-5) and alone.chance_of((2, 0, 3)) == 0


def test_deal_is_found_by_its_name_and_gives_every_seat_and_opener(deal, dealer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HeadwayError, match="Run `headway prepare deal --out data/deal`"):
        opened("deal")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/deal").symlink_to(deal)
    environment = opened("deal", dealer)
    scenarios = environment.scenarios("test")
    assert len({(s.briefs.assistant, s.first) for s in scenarios}) == len({s.id for s in scenarios}) == 4 * 10
    dialogues = play(environment, dealer, 40)
    assert [dialogue.scenario for dialogue in dialogues] == scenarios
    assert sum(dialogue.outcome.facts["agreed"] for dialogue in dialogues) > 20
    for dialogue in dialogues:
        assert not any("<selection>" in message.content for message in dialogue.messages[:-1])
        (result,) = environment.results([(dialogue.scenario.briefs, dialogue.messages)])
        assert dialogue.dialogue().attributes == dict(zip(("agreed", "outcome", "user_outcome"), result, strict=True))


@pytest.mark.parametrize("kind", ["corpus", "deal"])
def test_with_a_progression_model_the_outcome_is_its_forecast(kind, sample, deal, dealer, frozen):
    environment = opened(sample if kind == "corpus" else deal, dealer, progression=frozen("best"), turns=2)
    dialogues = play(environment, dealer, 5)
    forecasts = load_scorer(frozen("best")).final_forecasts([dialogue.messages for dialogue in dialogues])
    assert [dialogue.outcome.value for dialogue in dialogues] == pytest.approx(forecasts, abs=1e-5)
    assert "shares" not in vars(environment) and environment.guide.is_forecast
    if kind == "corpus":
        real = environment.real_dialogues("test")[0]
        assert [m.content for m in dialogues[0].messages[:2]] == [m.content for m in real.messages[:2]]
        assert dialogues[0].turns[0].side == real.messages[2].role and not any(m.plan for m in dialogues[0].messages)


@pytest.fixture(scope="module")
def points(deal, tmp_path_factory):
    run = tmp_path_factory.mktemp("points") / "run"
    headway("train", "progression/deal", "--data.path", deal, "--output", run)
    return run


def test_a_model_of_the_logs_learns_whose_deal_it_is(deal, dealer, points):
    scorer = load_scorer(points)
    with_hats, without_hats, refused = scorer.final_forecasts(
        [TALKS[0], TALKS[0], TALKS[2]], [OWN.brief, OTHER.brief, OWN.brief]
    )
    assert with_hats > max(without_hats, refused) + 2

    # Following a talk message by message gives what reading it whole does, and the environment passes the brief.
    bookmark = scorer.start(OWN.brief)
    for message in TALKS[0]:
        reading, bookmark = scorer.follow([message], bookmark)
    assert reading.forecast.expected[-1] == pytest.approx(with_hats, abs=1e-4)
    environment = opened(deal, dealer, progression=points)
    assert environment.guide.values(TALKS[:1], OWN.brief) == pytest.approx([with_hats], abs=1e-4)
    for dialogue in play(environment, dealer, 4):
        alone = scorer.final_forecasts([dialogue.messages], [dialogue.scenario.briefs.assistant])
        assert [dialogue.outcome.value] == pytest.approx(alone, abs=1e-4)
    assert len(scorer.forecasts(TALKS[:1])[0]) == 3  # A talk can be scored without a brief too.


def test_score_and_evaluate_give_that_model_the_briefs(deal, points, tmp_path):
    scorer = load_scorer(points)
    lines = [
        {"messages": [message.model_dump() for message in TALKS[0]], "briefs": {"assistant": brief}}
        for brief in (OWN.brief, OTHER.brief, "Sell the lamp.")
    ]
    scored = headway("score", points, write_jsonl(tmp_path / "good.jsonl", lines[:2])).splitlines()
    expected = scorer.final_forecasts([TALKS[0]] * 2, [OWN.brief, OTHER.brief])
    assert [json.loads(line)["forecast"][-1] for line in scored] == pytest.approx(expected, abs=1e-2)
    assert "bad.jsonl, line 3: each side needs" in refusal("score", points, write_jsonl(tmp_path / "bad.jsonl", lines))

    figures = json.loads(headway("evaluate", points, "--data", deal, "--folds=0", "--json"))
    assert figures["mae"] == pytest.approx(summary(points)["test"]["mae"], abs=1e-4)


def test_a_live_assistant_gives_its_brief_to_the_generator_and_to_that_model(dealer, points):
    def first_turn(brief, **more):
        with Assistant(generator=str(dealer), task="general", brief=brief, **more) as assistant:
            generator = assistant.conversations.agent.steering.planner.generator
            with patch.object(generator, "prompt", wraps=generator.prompt) as prompt:
                turn = assistant.reply(TALKS[0][0].content)
        assert {call.args[2] for call in prompt.call_args_list} == {generator.brief("assistant", brief)} != {None}
        return turn

    alone = first_turn(OWN.brief)
    assert alone.reply and not alone.forecast and len(alone.candidates) == 1

    turn = first_turn(OTHER.brief, progression=str(points), rollouts="best-of-2")
    said = [Message(role="user", content=TALKS[0][0].content), Message(role="assistant", content=turn.reply)]
    (expected,) = load_scorer(points).final_forecasts([said], [OTHER.brief])
    assert [turn.forecast[-1], turn.candidates[0]["score"]] == pytest.approx([expected] * 2, abs=1e-4)


def test_live_scoring_reads_the_brief_of_the_request_or_else_the_servers(points, monkeypatch):
    messages = [message.model_dump(include={"role", "content"}) for message in TALKS[0]]
    found = []

    def ask(app, _):
        with served(app) as url:
            score = partial(client_of(url).post, "/score", cast_to=object)
            for more in ({}, {"brief": OTHER.brief}):
                found.append(score(body={"messages": messages, **more})["forecast"][-1])
            with pytest.raises(openai.BadRequestError, match="each side needs"):
                score(body={"messages": messages, "brief": "Sell the lamp."})

    monkeypatch.setattr("headway.apps.server.serve", ask)
    headway("serve", "--progression", points, "--brief", OWN.brief, "--port=0")
    with Assistant(progression=points) as assistant:
        found.append(assistant.forecast(messages, OWN.brief)["forecast"][-1])
    expected = load_scorer(points).final_forecasts([TALKS[0]] * 3, [OWN.brief, OTHER.brief, OWN.brief])
    assert found == pytest.approx(expected, abs=1e-4)


def test_role_cards_are_split_played_and_judged(cards, endpoint):
    environment = opened(cards, user=endpoint.model, judge=endpoint.model, turns=2)
    assert sorted(s.id for split in SPLITS for s in environment.scenarios(split)) == ["10", "11", "12", "13"]
    endpoint.script = lambda request, title: {"score": 7} if title == "Score" else None
    (dialogue,) = play(environment, endpoint.model, 1)
    assert [message.role for message in dialogue.messages] == ["user", "assistant"] * 2
    assert dialogue.outcome.value == 7 and dialogue.outcome.facts.keys() == environment.task.metrics.keys()
    assert sum(dialogue.scenario.briefs.user in request["messages"][0]["content"] for request in endpoint.requests) == 2


def test_a_missing_or_useless_setting_is_named(sample, deal, cards):
    for path, options, cause in [
        ("nowhere", {}, "There is no nowhere"),
        (sample, {}, "needs --env.progression"),
        (cards, {}, "needs --env.judge"),
        (deal, {"judge": "someone/model"}, "--env.judge is not for deal"),
        (deal, {}, "needs --env.user"),
    ]:
        with pytest.raises(HeadwayError, match=cause):
            assert opened(path, **options).user
