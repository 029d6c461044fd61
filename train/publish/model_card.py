"""What travels with a model: its notes for Headway, and its card. Neither holds dialogue text or a local path."""

from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCardData

from headway.core.files import write_json
from headway.datamodules.corpus import Corpus
from headway.datamodules.schema import Message
from headway.datamodules.text.prompts import ACT_MEANINGS, REQUESTS, Prompt
from headway.models.loading.location import ADAPTER_FILE, FORMAT_VERSION, INFO_FILE, locate, read_info
from headway.train.config.settings import AnyRecipe

_PURPOSES = {
    "adapt": ("fill-mask", "MaskedLM", "An encoder adapted to dialogue text, as a start for a progression model."),
    "progression": (
        "text-classification",
        "SequenceClassification",
        "Scores how well a dialogue is going; higher is better.",
    ),
    "clusters": ("text-classification", "", "Scores how well a dialogue is going, by the clusters that it is near."),
    "blend": ("text-classification", "", "Scores how well a dialogue is going, from frozen features of its messages."),
    "intent": (
        "text-classification",
        "SequenceClassification",
        "Tells from the user's messages whether they say that they will do what is asked.",
    ),
    "generator": ("text-generation", "CausalLM", "Continues a dialogue for either speaker, for rollouts."),
    "preference": ("text-generation", "CausalLM", "A generator that has learned which replies rollouts chose."),
    "planner": ("text-generation", "CausalLM", "Plans a turn as dialogue acts, then writes the reply."),
}
_USAGE = {
    "adapt": """inputs = tokenizer(f"User: How {tokenizer.mask_token} you?", return_tensors="pt")
logits = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
print(tokenizer.decode(logits.argmax(-1)))""",
    "progression": """dialogue = "Assistant: Would you like to help?\\nUser: Yes, gladly."
inputs = tokenizer(dialogue, truncation=True, return_tensors="pt")  # keeps the end of a long dialogue
print(model(**inputs).logits.item())""",
    "intent": """inputs = tokenizer("User: Hello.\\nUser: Yes, gladly.", truncation=True, return_tensors="pt")
print(model(**inputs).logits.sigmoid().item())""",
    "generator": """dialogue = f"<|user|>Hello!{tokenizer.eos_token}<|assistant|>"
inputs = tokenizer(dialogue, add_special_tokens=False, return_tensors="pt")
output = model.generate(**inputs, max_new_tokens=48, do_sample=False)
print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))""",
}
_USAGE["preference"] = _USAGE["generator"]
_FROZEN_USAGE = """from headway.datamodules.schema import Message
from headway.models.scoring import load_scorer

name = {name!r}{note}
said = [Message(role="assistant", content="Would you like to help?"), Message(role="user", content="Yes, gladly.")]
print(load_scorer(name).curves([said]))"""
_PRIVATE_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("output", "wandb", "hub", "checkpoint"), True),
    "model": {"pretrained", "sentiment"},
    "data": {"path", "goal"},
}


def _planner_usage(goal: str | None, planned: bool) -> str:
    """A corpus's goal is shown only if Headway wrote it; a user's own may be as private as the dialogues."""
    tasks, opening = ("plan", "reply")[not planned :], [Message(role="user", content="Hello. Can we talk?")]
    system, asked = Prompt(tasks[0], goal or "GOAL", opening, acts=ACT_MEANINGS if planned else {}).chat()
    note = "" if goal else "  # replace GOAL with the goal that training had"
    return f"""chat = [{note}
    {system!r},
    {asked!r},
]
for _ in {tasks!r}:
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False, return_tensors="pt")
    output = model.generate(**inputs, max_new_tokens=96, do_sample=False)
    answer = tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    print(answer)
    chat += [{{"role": "assistant", "content": answer}}, {{"role": "user", "content": {REQUESTS["reply"]!r}}}]"""


def describe(recipe: AnyRecipe, summary: dict[str, Any]) -> dict[str, Any]:
    manifest, location = Corpus(recipe.data.path).manifest, locate(recipe.model.pretrained)
    return {
        "format_version": FORMAT_VERSION,
        "family": recipe.family,
        "goal": manifest.get("goal"),
        "base_model": read_info(location).get("base_model") if Path(location).is_dir() else location,
        "data": {"source": manifest.get("source", "not stated"), "licence": manifest.get("licence", "not stated")},
        "corpora": manifest.get("corpora", []),
        "recipe": recipe.model_dump(exclude=_PRIVATE_SETTINGS),
        "metrics": {key: summary[key] for key in ("dialogues", "untrained", "validation", "test", "baselines")},
    }


def _usage(info: dict[str, Any], is_adapter: bool, name: str) -> str:
    family = info["family"]
    note = "  # the folder that holds this card" if name == "." else ""
    if "fitted" in info:
        return _FROZEN_USAGE.format(name=name, note=note)
    head = _PURPOSES[family][1]
    loader = f"AutoPeftModelFor{head}" if is_adapter else f"AutoModelFor{head}"
    imports = f"from {'peft' if is_adapter else 'transformers'} import {loader}\nfrom transformers import AutoTokenizer"
    if is_adapter and family == "adapt":
        loader, imports = "AutoPeftModel", imports.replace(loader, "AutoPeftModel")
    options = ", num_labels=1" if is_adapter and head == "SequenceClassification" else ""
    loading = f"tokenizer = AutoTokenizer.from_pretrained(name)\nmodel = {loader}.from_pretrained(name{options})"
    body = (
        _planner_usage(info["goal"], info["recipe"]["data"].get("plans", True))
        if family == "planner"
        else _USAGE[family]
    )
    return f"{imports}\n\nname = {name!r}{note}\n{loading}\n{body}"


def _metrics_table(metrics: dict[str, Any]) -> str:
    columns = [metrics["untrained"], *(metrics[s] | metrics["baselines"].get(s, {}) for s in ("validation", "test"))]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [f"| {name} | {' | '.join(f'{c[name]:.4g}' if name in c else '' for c in columns)} |" for name in names]
    return "\n".join(["| Metric or baseline | Validation, untrained | Validation | Test |", "|---|---|---|---|", *rows])


def write_card(folder: Path, info: dict[str, Any], name: str = ".") -> None:
    """`name` is what the usage snippet loads: the Hub id, or this folder."""
    is_adapter = (folder / ADAPTER_FILE).exists()
    task, _, purpose = _PURPOSES[info["family"]]
    library = "headway" if "fitted" in info else "peft" if is_adapter else "transformers"
    header = ModelCardData(base_model=info["base_model"], library_name=library, pipeline_tag=task, tags=["headway"])
    sentiment = info.get("fitted", {}).get("encoders", {}).get("sentiment")
    second = (
        f"\n- Sentiment model: {'a local model' if Path(sentiment).is_absolute() else sentiment}" if sentiment else ""
    )
    recipe = {name: section for name, section in info["recipe"].items() if not ("fitted" in info and name == "trainer")}
    card = f"""---
{header.to_yaml()}
---

# Headway {info["family"]} model

{purpose}

- Base model: {info["base_model"] or "a local model"}{second}
- Data: {info["data"]["source"]}; {info["metrics"]["dialogues"]["train"]} training dialogues
- Data licence: {info["data"]["licence"]}

The licences of the base model and of the data both bear on how this model may be used.

## Usage

```python
{_usage(info, is_adapter, name)}
```

## Metrics

{_metrics_table(info["metrics"])}

## Recipe

```yaml
{yaml.safe_dump(recipe, sort_keys=False)}```
"""
    (folder / "README.md").write_text(card, encoding="utf-8")
    write_json(folder / INFO_FILE, info)
