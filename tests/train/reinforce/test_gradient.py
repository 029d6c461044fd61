"""The gradient of online training: it equals a plain computation, and credit by turn leaves it unbiased."""

import copy
import random
from collections import Counter
from itertools import product

import pytest
import torch
from transformers import AutoModelForCausalLM

from headway.agents.environments.loop import Fork, Outcome, Played, Scenario, Start, Turn
from headway.models.decoding.search import Sample
from headway.train.reinforce.arena import Arena
from headway.train.reinforce.credit import credit_group, plan_group, samples_in, weight_of
from headway.train.reinforce.module import ReinforceModule
from headway.train.reinforce.scenarios import ScenarioData
from headway.train.reinforce.settings import MethodSettings
from support.commands import headway, summary

TEMPERATURE = 0.7
KL_WEIGHT = 0.3
RATE = 0.05


def stock_log_probs(network, sample, vocabulary):
    """Each drawn token's log-probability, from one plain pass, under the bans and the temperature."""
    tokens = torch.tensor([*sample.prompt, *sample.tokens])
    logits = network(tokens[None, :-1]).logits[0, len(sample.prompt) - 1 :] / TEMPERATURE
    banned = torch.zeros_like(logits, dtype=torch.bool)
    banned[:, vocabulary.never] = True
    banned[0, vocabulary.not_first] = True
    return logits.masked_fill(banned, -torch.inf).log_softmax(-1)[range(len(sample.tokens)), sample.tokens]


def stock_model(run):
    if not (run / "model/adapter_config.json").exists():
        return AutoModelForCausalLM.from_pretrained(run / "model")
    from peft import AutoPeftModelForCausalLM

    return AutoPeftModelForCausalLM.from_pretrained(run / "model", is_trainable=True)


@pytest.mark.parametrize("kind", ["generator", "stock layers", "adapter"])
def test_without_credit_by_turn_it_equals_a_plain_computation(kind, words, seller, runs, shop, tmp_path, monkeypatch):
    start = runs("planner") if kind == "adapter" else seller
    shop.write_text(shop.read_text().replace('reply.startswith(("try", "have", "taste"))', "len(reply)"))
    steps = []
    seen = {}
    play = Arena.play

    def recording(arena, learner, starts):
        dialogues, failed = play(arena, learner, starts)
        steps.append(dialogues)
        seen["vocabulary"] = learner.decoder.vocabulary
        return dialogues, failed

    monkeypatch.setattr(Arena, "play", recording)
    figures = ReinforceModule.step_figures
    monkeypatch.setattr(ReinforceModule, "step_figures", lambda module: seen.update(figures(module)) or {})
    method = ["--method.credit_by_turn=false", f"--method.kl_weight={KL_WEIGHT}", f"--env.temperature={TEMPERATURE}"]
    sgd = [f"--optimizer.lr={RATE}", "--optimizer.schedule=constant", "--trainer.max_steps=2", "--data.batch_size=2"]
    plain = ["--trainer.limit_val_batches=0", "--trainer.limit_test_batches=0", "--data.batch_tokens=400"]
    fast_paths = f"--model.fast_paths={kind != 'stock layers'}"
    headway("train", *words(tmp_path / "run", "--model.pretrained", start, *method, *sgd, *plain, fast_paths))

    # The second step starts from other weights than the reference's, so its KL term has a gradient.
    network = stock_model(start)
    reference = copy.deepcopy(network)
    optimizer = torch.optim.SGD([weight for weight in network.parameters() if weight.requires_grad], lr=RATE)
    spread = None
    for dialogues in steps:
        outcomes = torch.tensor([played.outcome.value for played in dialogues]).view(2, 4)
        advantages = (outcomes - (outcomes.sum(1, keepdim=True) - outcomes) / 3).flatten()
        turns = [
            (a, sample) for a, played in zip(advantages, dialogues, strict=True) for sample in samples_in(played.turns)
        ]
        spread = spread or torch.stack([advantage for advantage, _ in turns]).square().mean().sqrt()
        loss = kl = 0
        for advantage, sample in turns:
            log_probs = stock_log_probs(network, sample, seen["vocabulary"])
            assert sample.log_probability == pytest.approx(log_probs.sum().item(), abs=1e-3)
            drift = log_probs - stock_log_probs(reference, sample, seen["vocabulary"]).detach()
            loss += (-advantage / spread * log_probs + KL_WEIGHT / 2 * drift.square()).sum() / len(dialogues)
            kl += drift.sum().item() / len(dialogues)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    assert summary(tmp_path / "run")["last_train_loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert seen["kl"] == pytest.approx(kl, abs=1e-4) and abs(kl) > 1e-3
    trained = stock_model(tmp_path / "run")
    for ours, theirs in ((network, trained), (network, reference)):
        gap = max((a - b).abs().max().item() for a, b in zip(ours.parameters(), theirs.parameters(), strict=True))
        assert gap < 1e-5 if theirs is trained else gap > 1e-3


# In this game the assistant says 0 or 1, twice. If it begins with 0, the user may end the dialogue at once.
CHANCE_OF_ONE = {(): 0.3, (0,): 0.6, (1,): 0.2}
CHANCE_OF_ENDING = 0.5
OUTCOMES = {(0,): 1.0, (0, 0): 0.0, (0, 1): 5.0, (1, 0): 2.0, (1, 1): -3.0}


def chance_of(said):
    steps = (CHANCE_OF_ONE[said[:i]] if token else 1 - CHANCE_OF_ONE[said[:i]] for i, token in enumerate(said))
    return float(torch.tensor(list(steps), dtype=torch.float64).prod()) * (CHANCE_OF_ENDING if said[0] == 0 else 1)


def score_function(state, token):
    """The gradient of a token's log-probability, by the logit of its state."""
    return token - CHANCE_OF_ONE[state]


def ways_to_play(stem):
    """Every way in which a stem can go: its chance, and its dialogues."""

    def played(said, shared):
        turns = []
        for index, token in enumerate(said):
            turns += [Turn("assistant", None, Sample(said[:index], [token], None)), Turn("user", None)]
        return Played(Start(stem.scenario, turns=tuple(turns[:shared])), tuple(turns), True, Outcome(OUTCOMES[said]))

    for said in OUTCOMES:
        if stem.fork is None or len(said) == 1:
            yield chance_of(said), [played(said, 0)]
            continue
        for token, chance in enumerate([1 - CHANCE_OF_ONE[said[:1]], CHANCE_OF_ONE[said[:1]]]):
            yield chance_of(said) * chance, [played(said, 2), played((said[0], token), 2)]


@pytest.mark.parametrize("forks", [[None] * 3, [Fork(2, 2)] * 2, [Fork(2, 2), None, Fork(2, 2)]])
def test_the_expected_gradient_is_the_true_one(forks):
    true = Counter()
    for said, outcome in OUTCOMES.items():
        for index, token in enumerate(said):
            true[said[:index]] += chance_of(said) * outcome * score_function(said[:index], token)

    stems = [Start(Scenario("game"), fork=fork) for fork in forks]
    expected = Counter()
    for ways in product(*(list(ways_to_play(stem)) for stem in stems)):
        chance = torch.tensor([chance for chance, _ in ways], dtype=torch.float64).prod().item()
        for sample, advantage, weight in credit_group(stems, [dialogues for _, dialogues in ways]):
            share = chance * weight / sum(map(weight_of, stems))
            expected[sample.prompt] += share * advantage * score_function(sample.prompt, sample.tokens[0])
    assert dict(expected) == pytest.approx(dict(true)) and all(abs(value) > 0.1 for value in true.values())


def test_turns_are_learned_once_from_pairs_that_share_them(words, tmp_path, monkeypatch):
    laid_out = []
    segments_of = ScenarioData.segments_of

    def recording(data, credits):
        laid_out.append((credits, segments_of(data, credits)))
        return laid_out[-1][1]

    monkeypatch.setattr(ScenarioData, "segments_of", recording)
    headway("train", *words(tmp_path / "run", "--trainer.limit_val_batches=0", "--trainer.limit_test_batches=0"))
    assert {credit.weight for credits, _ in laid_out for credit in credits} == {1, 2}
    for credits, (tree,) in laid_out:
        opening = min(len(credit.sample.prompt) for credit in credits)
        assert sum(credit.weight for credit in credits if len(credit.sample.prompt) == opening) == 4
        read = [(*credit.sample.prompt, *credit.sample.tokens[:-1]) for credit in credits]
        assert len(tree) == len({tokens[: end + 1] for tokens in read for end in range(len(tokens))})


def test_a_group_has_its_size_and_forks_only_before_the_assistant_speaks():
    chance = random.Random(0)
    for size, first in product(range(3, 10), ("assistant", "user")):
        root = Start(Scenario("any", first=first))
        stems = [plan_group(root, MethodSettings(group_size=size), 3, chance) for _ in range(20)]
        assert {sum(map(weight_of, group)) for group in stems} == {size}
        turns = {stem.fork.turn for group in stems for stem in group if stem.fork}
        assert turns == ({2, 4} if first == "assistant" else {1, 3, 5})
        assert all(len({stem.seed for stem in group}) == len(group) for group in stems)
