"""The parts of an exported language model's card that say how to ask it, and how to serve it."""

import shlex
from pathlib import Path

from headway.datamodules.text.chat_format import THINKING_OPTION
from headway.datamodules.text.prompts import REQUESTS, system_text
from headway.models.loading.location import ADAPTER_FILE, Notes, knows_plans, used_as
from headway.models.loading.trained_task import published_task
from headway.train.publish.asking import Asking
from headway.train.publish.gguf import GGUF_FILE
from headway.train.publish.ollama import MODELFILE

_GREETING = "Hello. Can we talk?"


def chat_example(info: Notes, asking: Asking) -> str:
    """Write code that asks the export through its template: for a plan, if it learned to plan, and for the reply."""
    plans = _plans(info)
    thinks = info.get("chat_format", {}).get("thinks", False)
    requests = [f"{_GREETING}\n\n{REQUESTS['plan']}", REQUESTS["reply"]] if plans else [_GREETING]
    thinking = f", {THINKING_OPTION}=False" if thinks and plans else ""  # A plan is never preceded by a thought.
    length = 1024 if thinks and not plans else 96
    # An adapter is loaded with its base's generation settings, so the stop token is named.
    return f"""\
chat = {_opening(info, asking)}
for request in {requests!r}:
    chat.append({{"role": "user", "content": request}})
    inputs = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"{thinking}
    )
    output = model.generate(**inputs, max_new_tokens={length}, do_sample=False, eos_token_id={asking.stop_token})
    answer = tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    chat.append({{"role": "assistant", "content": answer}})
    print(answer)"""


def serving_section(folder: Path, info: Notes, name: str, asking: Asking) -> str:
    """Write the card's section on what the template does, with the command of each server that can load the folder."""
    quoted = shlex.quote(name)
    commands = [f"vllm serve {quoted} --served-model-name headway"]
    if (folder / ADAPTER_FILE).exists():
        commands = [f"headway export {quoted} --merge --to merged", "vllm serve merged --served-model-name headway"]
    if (folder / GGUF_FILE).exists():
        commands.append(f"llama-server --model {GGUF_FILE} --jinja")
        commands.append(f"ollama create headway --file {MODELFILE} && ollama run headway")
    listing = "\n".join(commands)
    return f"""\
## Serving

{_template_note(info, asking)} `generation_config.json` has the stop tokens and the sampling settings.

```
{listing}
```

"""


def _plans(info: Notes) -> bool:
    return used_as(info) == "planner" and knows_plans(info)


def _opening(info: Notes, asking: Asking) -> str:
    """Write the chat's start. It is empty unless the system prompt was kept private, and has to be supplied."""
    if asking.is_complete:
        return "[]"
    acts = published_task(info).acts if _plans(info) else {}
    own = "SYSTEM_PROMPT" if info.get("has_system_prompt") else None
    text = system_text("GOAL", acts, own, info.get("chat_format", {}).get("shows_content", False))
    return f"""[  # replace {own or "GOAL"} with the one that training had
    {{"role": "system", "content": {text!r}}},
]"""


def _template_note(info: Notes, asking: Asking) -> str:
    if used_as(info) == "generator":
        brief = " A system message is that side's brief." if info.get("briefs") else ""
        return f'The chat template has the assistant speak next, or the user if it is given `speaker="user"`.{brief}'
    note = "The chat template gives the system prompt of training to any chat that has none."
    if not asking.is_complete:
        note = "The system prompt of training is not published, so every chat must begin with it."
    if _plans(info):
        note += " A turn takes two requests, for the plan and for the reply, as in the code above."
    return note
