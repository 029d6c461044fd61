"""The loop, with the speakers that models drive."""

import asyncio
from dataclasses import replace

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions, StepFailure
from headway.agents.backends.local import LocalModel
from headway.agents.dycop import Agent
from headway.agents.environments.loop import Scenario, Speaker, Start, Turn, play_many
from headway.agents.environments.speakers import AgentSpeaker, ChatSpeaker, GeneratorSpeaker, PlanningSpeaker
from headway.agents.generator import Generator
from headway.agents.rollouts import Guide, RolloutPlanner
from headway.agents.settings import Lookahead, Parts, Rules
from headway.datamodules.schema import Briefs, Message
from headway.datamodules.tasks import load_task
from headway.models.loading.for_inference import LoadedModel
from headway.models.settings import Sampling

EXACT = Sampling(temperature=0.9, top_k=0, max_tokens=8)
BRIEFS = Briefs(
    assistant="1 book worth 4, 2 hats worth 1, 2 balls worth 2", user="1 book worth 0, 2 hats worth 5, 2 balls worth 0"
)
STARTS = [Start(Scenario(str(number), briefs=BRIEFS, first=("assistant", "user")[number % 2])) for number in range(12)]


def played(starts, assistant, user, limit=6, **options):
    found = {}

    async def keep(index, dialogue):
        found[index] = dialogue

    asyncio.run(play_many(starts, assistant, user, Rules(limit), keep, **options))
    return [found[index] for index in sorted(found)]


def texts(dialogues):
    return [[message.content for message in dialogue.messages] for dialogue in dialogues]


class Says(Speaker):
    def __init__(self, text):
        self.text = text
        self.views = []

    async def speak(self, view):
        self.views.append(view)
        return Turn(view.side, Message(role=view.side, content=self.text))


@pytest.fixture(scope="module")
def generator(dealer):
    return Generator(dealer, EXACT)


def test_a_dialogue_follows_from_its_seed_and_scenario_and_not_from_the_batch(generator):
    speaker = GeneratorSpeaker(generator)
    together = texts(played(STARTS, speaker, speaker))
    assert together == texts(played(STARTS[::-1], speaker, speaker, at_once=1))[::-1]
    assert together != texts(played([replace(start, seed=(1,)) for start in STARTS], speaker, speaker))


def test_every_system_meets_the_same_random_numbers_and_sees_only_its_own_brief():
    seeds = []
    for text in ("One system.", "Another."):
        assistant, user = Says(text), Says("Go on.")
        dialogues = played(STARTS, assistant, user, limit=5)
        assert {(len(dialogue.turns), dialogue.ended) for dialogue in dialogues} == {(5, False)}
        assert BRIEFS.user not in repr(assistant.views) and {view.brief for view in user.views} == {BRIEFS.user}
        seeds.append([view.seed for view in assistant.views + user.views])
    assert seeds[0] == seeds[1] and len(set(seeds[0])) == 12 * 5


def test_a_generator_ends_a_dialogue_only_if_it_has_learned_to(generator, runs):
    speaker = GeneratorSpeaker(generator)
    ended = [dialogue for dialogue in played(STARTS, speaker, speaker) if dialogue.turns[-1].message is None]
    assert len(ended) > 8 and all(dialogue.ended for dialogue in ended)
    plain = GeneratorSpeaker(Generator(runs("generator"), EXACT))
    (dialogue,) = played(STARTS[:1], plain, plain)
    assert len(dialogue.messages) == 6 and len(dialogue.turns[0].sample.prompt) == 1  # It is shown no brief either.


def assert_drawn_from(network, vocabulary, sample):
    """The recorded log-probability is that of a plain pass, at the temperature and under the vocabulary's bans."""
    with torch.no_grad():
        logits = network(torch.tensor([[*sample.prompt, *sample.tokens]])).logits[0, len(sample.prompt) - 1 : -1]
    logits[:, vocabulary.never] = -torch.inf
    logits[0, vocabulary.not_first] = -torch.inf
    expected = (logits / EXACT.temperature).log_softmax(-1)[range(len(logits)), sample.tokens].sum()
    assert sample.log_probability == pytest.approx(expected.item(), abs=1e-3)


def test_each_turn_has_the_exact_tokens_that_were_read_and_drawn(generator, dealer):
    speaker = GeneratorSpeaker(generator)
    plain = transformers.AutoModelForCausalLM.from_pretrained(dealer / "model")
    for turn in (turn for dialogue in played(STARTS[:4], speaker, speaker) for turn in dialogue.turns):
        assert_drawn_from(plain, generator.decoder.vocabulary, turn.sample)
        shown = generator.renderer.decode(turn.sample.prompt)
        assert [brief in shown for brief in (BRIEFS.assistant, BRIEFS.user)] == [
            turn.side == "assistant",
            turn.side == "user",
        ]


def test_a_lora_chat_model_in_training_speaks_with_its_brief_and_its_current_weights(tiny):
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny("qwen2"))
    get_peft_model(network, LoraConfig(target_modules=["v_proj"], lora_dropout=0.5, init_lora_weights=False))
    loaded = LoadedModel(network.train(), transformers.AutoTokenizer.from_pretrained(tiny("qwen2")), {}, True)
    model = LocalModel(str(tiny("qwen2")), BackendOptions(), loaded, EXACT)
    starts = STARTS[0].branches(2)
    for _ in range(2):
        with model.decoder.current_weights():
            first, second = played(starts, ChatSpeaker(model), Says("Go on."), limit=3)
            assert_drawn_from(network, model.decoder.vocabulary, first.turns[2].sample)
        shown = model.renderer.decode(first.turns[2].sample.prompt)
        assert BRIEFS.assistant in shown and BRIEFS.user not in shown and first.messages != second.messages
        with torch.no_grad():
            network.model.layers[0].self_attn.v_proj.lora_B["default"].weight.mul_(-3)


def test_branches_keep_the_earlier_turns_and_no_model_reads_those_again(dealer):
    assistant, user = (GeneratorSpeaker(Generator(dealer, replace(EXACT, temperature=3))) for _ in range(2))
    (trunk,) = played(STARTS[0].branches(1), assistant, user, limit=8)
    lowest = {}

    def note(module, _, inputs):
        lowest[module] = min(lowest.get(module, 1000), inputs["position_ids"].min().item())

    for speaker in (assistant, user):
        speaker.generator.decoder.network.base_model.rotary_emb.register_forward_pre_hook(note, with_kwargs=True)
    branches = played(trunk.branches(4, 5), assistant, user, limit=8)
    assert all(branch.turns[:4] == trunk.turns[:4] for branch in branches)
    assert len({dialogue.messages[4].content for dialogue in (trunk, *branches)}) == 6
    assert list(lowest.values()) >= [len(trunk.turns[turn].sample.prompt) - 1 for turn in (4, 3)]
    assert min(lowest.values()) >= len(trunk.turns[3].sample.prompt)
    alone = [replace(start, caches=None) for start in trunk.branches(4, 5)]
    assert texts(played(alone, assistant, user, limit=8)) == texts(branches)


def test_rollouts_imagine_the_user_without_the_users_brief_and_stop_at_the_limit(dealer, monkeypatch):
    generator = Generator(dealer, replace(EXACT, temperature=3))
    prompts, judged = [], []
    prompt = generator.prompt
    monkeypatch.setattr(generator, "prompt", lambda *given: prompts.append(prompt(*given)) or prompts[-1])

    def values(histories, brief):
        judged.extend((len(history), brief) for history in histories)
        return [0.0] * len(histories)

    planner = RolloutPlanner(generator, Guide(values), Lookahead.parse("2x2xend"))
    played(STARTS[:2], PlanningSpeaker(planner), Says("deal"), limit=4)
    shown = [generator.renderer.decode(tokens) for tokens in prompts]
    assert all(BRIEFS.assistant in text and BRIEFS.user not in text for text in shown)
    assert any(text.endswith("<|user|>") for text in shown) and max(judged) == (4, BRIEFS.assistant)


def test_the_agent_and_a_chat_user_each_get_their_own_brief_and_a_failure_costs_one_dialogue(endpoint):
    opening = [Message(role="user", content="Earlier words."), Message(role="assistant", content="An earlier reply.")]
    starts = [STARTS[0], Start(Scenario("opened", messages=opening, briefs=BRIEFS, first="user"))]
    starts.append(Start(Scenario("doomed", briefs=Briefs(user="Doomed."), first="user")))
    endpoint.script = lambda request, _: (500, b"") if "Doomed" in request["text"] else None
    backend = Backends(BackendOptions(retries=0))[endpoint.model]
    task = load_task("support").model_copy(update={"safety": False})
    speakers = AgentSpeaker(Agent(backend, task, Parts(retriever=False))), ChatSpeaker(backend)
    failures = []
    dialogues = played(
        starts, *speakers, limit=3, on_failure=lambda start, error: failures.append((start, type(error)))
    )
    assert [len(dialogue.messages) for dialogue in dialogues] == [3, 5] and dialogues[0].messages[2].plan
    assert failures == [(starts[2], StepFailure)]
    asked = [request for request in endpoint.requests if "Doomed" not in request["text"]]
    for request in asked:
        plays_user = "Stay in this part" in request["text"]
        assert (BRIEFS.user in request["text"], BRIEFS.assistant in request["text"]) == (plays_user, not plays_user)
    assert any("An earlier reply." in request["text"] and request["title"] == "Assessment" for request in asked)
