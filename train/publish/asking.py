"""What an export of a language model carries so that any program asks it as Headway does.

That is its chat template, with the system prompt that it was trained with, its stop tokens and its sampling settings.
"""

from pathlib import Path
from typing import NamedTuple

from headway.agents.backends.base import BackendOptions
from headway.core.files import read_json, write_json
from headway.datamodules.tasks import Task
from headway.datamodules.text.chat_format import chat_format_of
from headway.datamodules.text.prompts import system_text
from headway.models.loading.heads import CAUSAL_LM
from headway.models.loading.location import Notes, find_file, knows_plans, used_as
from headway.models.loading.pretrained import adapter_base, load_config, load_tokenizer
from headway.models.loading.trained_task import TASK_FILE, published_task, save_task, trained_task
from headway.models.settings import DECODINGS, Sampling
from headway.train.publish.chat_template import chat_model_template, generator_template, write_template

SPEAKING = ("planner", "generator")  # These are the uses of a model that writes text.
GENERATION_CONFIG = "generation_config.json"


class Asking(NamedTuple):
    """How an exported language model is to be asked.

    Attributes:
        stop_token: The token that ends a turn.
        sampling: How Headway draws its replies by default.
        is_complete: Whether its template has all of its prompt. It lacks a system prompt that was kept private.
    """

    stop_token: int
    sampling: Sampling
    is_complete: bool = True


def write_asking(folder: Path, location: str, info: Notes, with_own_words: bool) -> Asking:
    """Give an exported folder its chat template and its generation settings.

    Args:
        folder: The export, with its tokenizer files.
        location: The model that was exported, which is one of `SPEAKING`.
        info: That model's notes.
        with_own_words: Whether the export may hold a system prompt, a goal or acts that the user wrote.
    """
    tokenizer = load_tokenizer(location)
    if used_as(info) == "generator":
        write_template(folder, generator_template(tokenizer, info.get("briefs", False)))
        asking = Asking(tokenizer.eos_token_id, DECODINGS["sample"])
    else:
        chat_format = chat_format_of(tokenizer, info)
        task = _exported_task(location, info, with_own_words)
        system_prompt = None
        if task:
            acts = task.acts if knows_plans(info) else {}
            system_prompt = system_text(task.goal, acts, task.system_prompt, chat_format.shows_content)
            if with_own_words:
                save_task(folder, task)
        write_template(folder, chat_model_template(tokenizer, chat_format, system_prompt))
        asking = Asking(chat_format.stop_token, BackendOptions().sampling, is_complete=task is not None)
    _write_generation_config(folder, location, asking, tokenizer.pad_token_id)
    return asking


def _exported_task(location: str, info: Notes, with_own_words: bool) -> Task | None:
    """Return the model's task, unless its prompt has words that are private, or that an earlier push left behind."""
    task = trained_task(location)
    assert task is not None
    lacks_prompt = info.get("has_system_prompt") and not task.system_prompt
    lacks_task = info.get("has_own_task") and not find_file(location, TASK_FILE)
    if lacks_prompt or (lacks_task and not task.system_prompt):
        return None
    published = published_task(info)
    is_published = not task.system_prompt and (task.goal, task.acts) == (published.goal, published.acts)
    return task if with_own_words or is_published else None


def _write_generation_config(folder: Path, location: str, asking: Asking, pad_token: int | None) -> None:
    """Write Headway's settings in place of the base's, which the model was never asked with. Its stop tokens stay."""
    file = find_file(adapter_base(location) or location, GENERATION_CONFIG)
    inherited = read_json(file) if file else load_config(location, CAUSAL_LM).get_text_config().to_dict()
    stops = inherited.get("eos_token_id")
    stops = [stops] if isinstance(stops, int) else stops or []
    settings = {
        "bos_token_id": inherited.get("bos_token_id"),
        "eos_token_id": list(dict.fromkeys([asking.stop_token, *stops])),
        "pad_token_id": asking.stop_token if pad_token is None else pad_token,
        "do_sample": True,
        "temperature": asking.sampling.temperature,
        "top_k": asking.sampling.top_k,
        "top_p": asking.sampling.top_p,
        # These two turn off what llama.cpp would otherwise do by default.
        "min_p": 0.0,
        "repetition_penalty": 1.0,
    }
    write_json(folder / GENERATION_CONFIG, settings)
