"""The whole pipeline, small: prepare the sample, train three models, and try each on a dialogue that none has seen."""

import logging
from collections.abc import Sequence
from pathlib import Path

from headway.datamodules.corpus import Corpus
from headway.datamodules.prepare import prepare
from headway.datamodules.prompts import Prompt, parse_plan
from headway.datamodules.rendering import ChatRenderer, SpeakerRenderer
from headway.datamodules.schema import Dialogue, Message
from headway.models.decoding import greedy
from headway.models.loading import load_trained
from headway.models.scoring import load_scorer
from headway.train.preview import printable
from headway.train.recipe import load_recipe
from headway.train.training import train

log = logging.getLogger(__name__)
# The sample is a tenth of a real corpus, so the recipes get more and smaller steps.
OVERRIDES = {
    "progression": ["--data.batch_size=4", "--trainer.max_epochs=6", "--early_stopping.patience=null"],
    "generator": ["--data.batch_size=2", "--trainer.max_epochs=2"],
    "planner": ["--data.batch_size=1", "--data.generated_plans=12"],
}
# For each model: its test metric, and the trivial baseline that it should beat.
SCORES = {
    "progression": ("mae", "training_mean_mae"),
    "generator": ("perplexity", "unigram_perplexity"),
    "planner": ("act_f1", "most_frequent_act_f1"),
}
NEXT_STEPS = """
The sample is model-written and tiny. For real corpora:

  headway prepare p4g --out data/p4g
  headway prepare esconv --out data/esconv
  headway train progression/small
  headway train generator/small
  headway train planner/small --data.max_dialogues 100

and on GPUs:

  accelerate launch --multi_gpu -m headway.train planner/qwen2.5-7b-lora"""


def _show_curve(run: Path, dialogue: Dialogue) -> None:
    print(f"\nProgression through a held-out dialogue, whose true acceptability is {dialogue.acceptability:+.2f}:\n")
    for value, message in zip(load_scorer(run).curves([dialogue.messages])[0], dialogue.messages, strict=True):
        print(f"  {value:+.2f}  {message.role}: {message.content}")


def _show_generated_turn(run: Path, history: Sequence[Message]) -> None:
    model, tokenizer, info = load_trained(run, "generator")
    prompt = SpeakerRenderer(tokenizer, info["context_tokens"]).prompt(history, "assistant")
    text = tokenizer.decode(greedy(model, [prompt], tokenizer.eos_token_id, 40)[0])
    print(f"\nAfter message {len(history)}, the rollout generator says:\n\n  {printable(text)}")


def _show_planned_turn(run: Path, goal: str, history: Sequence[Message]) -> None:
    model, tokenizer, info = load_trained(run, "planner")
    renderer = ChatRenderer(tokenizer, info["context_tokens"])

    def answer(prompt: Prompt) -> str:
        return tokenizer.decode(greedy(model, [renderer.prompt(prompt)[1]], renderer.stop_token, 80)[0])

    plan = answer(Prompt("plan", goal, history))
    reply = answer(Prompt("reply", goal, history, answered=(("plan", plan),)))
    print(f"\nThe planner's plan{'' if parse_plan(plan) else ', which is not valid,'} and its reply:\n")
    print(f"  {printable(plan)}\n  {printable(reply)}")


def demo(folder: Path) -> None:
    data = folder / "data"
    if not data.exists():
        prepare("sample", data)
    summaries = {}
    for family, overrides in OVERRIDES.items():
        log.info("\n%s/small", family)
        places = ["--data.path", str(data), "--output", str(folder / family), "--wandb.mode=offline"]
        summaries[family] = train(load_recipe(f"{family}/small", [*overrides, *places]))

    print("\nOn the test split:\n")
    for family, (metric, baseline) in SCORES.items():
        ours, trivial = summaries[family]["test"][metric], summaries[family]["baselines"]["test"][baseline]
        print(f"  {family}: {metric} {ours:.2f}, {baseline} {trivial:.2f}")
    dialogue = Corpus(data).read()["test"][0]
    history = dialogue.messages[: 3 if dialogue.messages[0].role == "user" else 4]
    _show_curve(folder / "progression", dialogue)
    _show_generated_turn(folder / "generator", history)
    _show_planned_turn(folder / "planner", dialogue.goal or "", history)
    print(NEXT_STEPS)
