"""The whole pipeline, small: prepare the sample, train three models, and try each on a dialogue that none has seen."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.dycop import Agent, Situation
from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import Parts
from headway.apps.pipeline import Pipeline, score_lines
from headway.core.console import printable
from headway.datamodules.corpus import Corpus
from headway.datamodules.schema import Dialogue, Message
from headway.datamodules.tasks import load_task
from headway.datamodules.text.prompts import Prompt, plan_text
from headway.models.scoring import load_scorer

PIPELINE = Path("demo")  # This names the shipped recipes/pipelines/demo.yaml.
NEXT_STEPS = """
The sample is model-written and tiny, so expect curves that miss and odd replies. For real corpora:

  headway prepare p4g --out data/p4g
  headway prepare esconv --out data/esconv
  headway train progression/best
  headway train generator/small
  headway train planner/small --data.max_dialogues 100

and on GPUs:

  accelerate launch --multi_gpu -m headway.train planner/qwen2.5-7b-lora"""


def demo(folder: Path) -> None:
    """Train the demo's models in `folder`, unless they are there already, and show what each of them does."""
    scores = Pipeline(PIPELINE, folder).run()
    print(f"\n{score_lines(scores)}")

    dialogue = Corpus(folder / "data").read()["test"][0]
    # The history ends with the user's second message, so that the assistant speaks next.
    history_length = 3 if dialogue.messages[0].role == "user" else 4
    history = dialogue.messages[:history_length]
    _show_curve(folder / "progression", dialogue)
    _show_planned_turn(folder / "planner", dialogue.goal or "", history)
    _show_rollouts(folder, history)
    print(NEXT_STEPS)


def _show_curve(run: Path, dialogue: Dialogue) -> None:
    print(f"\nProgression through a held-out dialogue, whose true acceptability is {dialogue.acceptability:+.2f}:\n")
    curve = load_scorer(run).curves([dialogue.messages])[0]
    for value, message in zip(curve, dialogue.messages, strict=True):
        print(f"  {value:+.2f}  {message.role}: {message.content}")


def _show_planned_turn(run: Path, goal: str, history: Sequence[Message]) -> None:
    # The dialogue is the sample's own and not a user's, so it needs no safety guard.
    task = load_task("support").model_copy(update={"goal": goal, "safety": False})
    backends = Backends(BackendOptions(temperature=0, max_tokens=80))
    agent = Agent(backends[str(run)], task, Parts(memory=False, retriever=False))
    conversation = agent.talk_to("demo")
    situation = Situation(Prompt("plan", goal, history), {})
    turn = asyncio.run(conversation.respond(situation))

    plan = plan_text(turn.plan) if turn.plan else ""
    print(f"\nAfter message {len(history)}, the planner's plan and its reply:\n")
    print(f"  {printable(plan)}\n  {printable(turn.content)}")


def _show_rollouts(folder: Path, history: Sequence[Message]) -> None:
    planner = RolloutPlanner.load(folder / "generator", folder / "progression", "3x2x3")
    decision = planner.decide(history)
    print("\nAt the same point, the generator's candidates, by the forecasts after them and their rollouts:\n")
    for rank, candidate in enumerate(decision.candidates):
        verdict = "chosen" if rank == 0 else "rejected"
        print(f"  {candidate.score:+.2f}  {verdict:<8}  {printable(candidate.text)}")
