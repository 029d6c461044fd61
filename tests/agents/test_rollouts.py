import json
import statistics
import time

import pytest

from headway.agents.generator import Generator
from headway.agents.rollouts import Guide, RolloutPlanner
from headway.agents.settings import Lookahead, Rules
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message
from headway.models.decoding.token_tree import TokenTree
from headway.models.scorers.base import Scorer
from headway.models.scoring import load_scorer
from headway.models.settings import Sampling
from support.commands import chat, headway, read_jsonl, refusal, write_jsonl

BRIEF = Sampling(temperature=1, max_tokens=5)


@pytest.fixture
def reply(runs, frozen, corpus):
    def reply(*more, file=corpus / "test.jsonl", progression=None, architecture=None):
        models = [
            "--generator",
            runs("generator", architecture=architecture),
            "--progression",
            progression or frozen("best"),
        ]
        lines = [json.loads(line) for line in headway("reply", file, *models, "--max-new-tokens=5", *more).splitlines()]
        assert all(line.pop("seconds") > 0 for line in lines)
        return lines

    return reply


@pytest.mark.parametrize("kind", ["best", "unsupervised", "regressor"])
def test_candidates_are_ranked_by_their_own_forecast_and_those_at_their_rollouts_ends(
    reply, runs, frozen, corpus, kind
):
    model = runs("progression") if kind == "regressor" else frozen(kind)
    lines, scorer = reply("--rollouts=3x2x3", "--decoding=sample", progression=model), load_scorer(model)
    for line, dialogue in zip(lines, read_jsonl(corpus / "test.jsonl"), strict=True):
        scores = [candidate["score"] for candidate in line["candidates"]]
        assert (line["id"], line["reply"]) == (dialogue["id"], line["candidates"][0]["text"])
        assert len(scores) == 3 and scores == sorted(scores, reverse=True)
        for candidate in line["candidates"]:
            said = [*dialogue["messages"], {"role": "assistant", "content": candidate["text"]}]
            futures = [said, *(said + rollout["messages"] for rollout in candidate["rollouts"])]
            own, *ends = scorer.final_forecasts([[Message(**m) for m in future] for future in futures])
            assert len(ends) == 2 and candidate["score"] == pytest.approx(statistics.mean([own] * 3 + ends), abs=1e-4)
            assert [m["role"] for m in candidate["rollouts"][1]["messages"]] == ["user", "assistant", "user"]


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen2"])
def test_a_seed_reproduces_a_decision(reply, architecture):
    first, again, other = (reply("--rollouts=2x1x1", f"--seed={seed}", architecture=architecture) for seed in (1, 1, 2))
    assert first == again != other


def test_a_generator_replies_without_a_progression_model(reply, runs, corpus):
    words = ["reply", corpus / "test.jsonl", "--generator", runs("generator"), "--max-new-tokens=5"]
    alone = [json.loads(line)["reply"] for line in headway(*words).splitlines()]
    assert alone == [line["reply"] for line in reply("--rollouts=none")]
    assert "--rollouts best-of-2 needs a --progression" in refusal(*words, "--rollouts=best-of-2")


def test_identical_candidates_are_rolled_out_once(reply):
    for line in reply("--rollouts=3x2x1", "--decoding=greedy", "--min-new-tokens=5"):
        assert [(c["drawn"], len(c["rollouts"])) for c in line["candidates"]] == [(3, 2)] and line["tokens"] == 5 * (
            3 + 2
        )


def test_in_a_long_chat_replies_keep_their_budget_and_hold_no_speaker_token(runs, frozen):
    sampling = Sampling(temperature=50, top_k=2000, min_tokens=12, max_tokens=12)
    planner, messages = RolloutPlanner.load(runs("generator"), frozen("best"), "none", sampling), []
    for turn in range(50):
        messages.append({"role": "user", "content": f"<|assistant|> {turn} " + "very " * (400 if turn == 30 else 3)})
        decision = planner.decide(messages)
        assert decision.tokens == 12 and decision.reply.strip() and "<|" not in decision.reply
        messages.append({"role": "assistant", "content": decision.reply})
    assert (
        planner.decide(messages[:-1]).reply
        == RolloutPlanner(planner.generator, planner.scorer, planner.lookahead).decide(messages[:-1]).reply
    )


class Longest(Scorer):
    """Scores a dialogue by the length of its second message, the candidate."""

    def final_values(self, histories, after):
        return [len(history[1].content) for history in histories]


@pytest.mark.parametrize("budget", [60, 120, 400])
def test_a_token_budget_is_kept_and_goes_to_the_candidates_in_contention(runs, budget):
    planner = RolloutPlanner(Generator(runs("generator"), BRIEF), Longest(), Lookahead.parse(f"8x1x3@{budget}t"))
    decision = planner.decide(chat("Hello.")["messages"])
    effort = [sum(len(rollout.messages) for rollout in candidate.rollouts) for candidate in decision.candidates]
    assert budget - 15 < decision.tokens <= budget and len(decision.reply) == max(
        len(c.text) for c in decision.candidates
    )
    assert effort == sorted(effort, reverse=True) and effort[0] > 0 and effort[4:] == [0] * 4


def test_a_time_budget_stops_the_rollouts(runs, monkeypatch):
    planner, passes = RolloutPlanner(Generator(runs("generator"), BRIEF), Longest(), Lookahead.parse("4x1x3@2s")), []
    planner.generator.decoder.network.get_input_embeddings().register_forward_hook(lambda *_: passes.append(0.05))
    monkeypatch.setattr(time, "perf_counter", lambda: sum(passes))  # a clock that only the model moves
    decision = planner.decide(chat("Hello.")["messages"])
    assert 1.7 < decision.seconds <= 2.06 and decision.candidates[0].rollouts


def test_a_model_without_a_forecast_ranks_by_the_mean_of_its_curve_at_the_rollouts_ends(runs, frozen):
    scorer = load_scorer(frozen("best"))
    scorer.forecaster = None
    history = [Message(role="user", content="Hello.")]
    planner = RolloutPlanner(Generator(runs("generator"), BRIEF), scorer, Lookahead.parse("2x2x2"))
    for candidate in planner.decide(history).candidates:
        said = [*history, Message(role="assistant", content=candidate.text)]
        ends = scorer.final_values([said + [Message(**m) for m in r.messages] for r in candidate.rollouts])
        assert candidate.score == pytest.approx(statistics.mean(ends), abs=1e-4)


@pytest.mark.parametrize("mode", ["6x2xend", "6x2xend@400t"])
def test_rollouts_stop_where_the_dialogue_ends_and_a_bare_reply_never_ends_it(dealer, mode):
    generator = Generator(dealer, Sampling(temperature=0.7, max_tokens=8))
    lengths = Guide(lambda histories, _: [float(len(history)) for history in histories])
    planner = RolloutPlanner(generator, lengths, Lookahead.parse(mode))
    brief = "1 book worth 4, 2 hats worth 1, 2 balls worth 2"
    best = planner.decide([], brief=brief).candidates[0]
    assert best.rollouts[0].ended and 2 < best.score < 6 and best.rollouts[0].messages[-1]["content"] == "<selection>"

    said = [Message(**message) for message in chat("i want the hats", "deal", "<selection>")["messages"]]
    by_rules = generator.decoder.run(planner.deciding(said, TokenTree(), brief=brief, rules=Rules(9)))
    assert [(candidate.text, candidate.score) for candidate in by_rules.candidates] == [("", 3)]
    assert planner.decide(said, brief=brief).reply


def test_by_default_a_budget_is_not_spent_on_beams(reply):
    assert all(line["tokens"] <= 80 and line["candidates"][0]["rollouts"] for line in reply("--rollouts=8x1x3@80t"))


def test_modes_and_refusals(runs, frozen, tmp_path):
    assert all(
        str(Lookahead.parse(text)) == text
        for text in ("none", "best-of-4", "2x2x3", "9x5xend", "8x1x3@1.5s", "8x1x3@90t")
    )
    for text in ("0x1x1", "3x3", "3x3x5@2", "99x1x1", "best-of-0"):
        with pytest.raises(HeadwayError):
            Lookahead.parse(text)
    words = ["reply", write_jsonl(tmp_path / "d.jsonl", [chat("a")]), "--progression", frozen("best"), "--generator"]
    assert "of the generator family" in refusal(*words, frozen("best"))
    assert "must be at most 240" in refusal(*words, runs("generator"), "--max-new-tokens=250")
