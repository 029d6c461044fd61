"""What a recipe would train on, and what it would take, without loading any weights."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from rich.console import Console
from rich.table import Table
from rich.text import Text
from transformers import PretrainedConfig

from headway.core.console import printable
from headway.core.files import atomic
from headway.core.wording import counted
from headway.datamodules.corpus import SPLITS
from headway.datamodules.families.base import DialogueData, Span
from headway.datamodules.families.causal import CausalDialogueData
from headway.train.assembly import assemble, planned_steps, steps_per_epoch
from headway.train.config.settings import Recipe
from headway.train.distributed.launch import Launch
from headway.train.memory_estimate import estimate_memory

# This many of the first steps are searched for the largest forward pass.
_STEPS_MEASURED = 200


@runtime_checkable
class _HasPromptCompletions(Protocol):
    """A data module whose training examples can be written out for other trainers."""

    def prompt_completions(self) -> Iterator[dict[str, Any]]: ...


def preview(recipe: Recipe, launch: Launch, examples: int = 2, dump: Path | None = None) -> None:
    """Print the corpus's token counts, the number of steps, an estimate of memory, and the first training examples.

    Args:
        recipe: What would be trained.
        launch: The launch to plan for. It may be meant for another machine, so its GPUs need not be here.
        examples: How many training examples to show.
        dump: A JSON Lines file for all the training examples. The data module must have `prompt_completions`.
    """
    recipe = launch.apply(recipe, assume_gpu=_is_meant_for_gpus(recipe, launch))
    module, data = assemble(recipe)
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(_statistics(data))
    if isinstance(data, CausalDialogueData) and data.settings.token_tree:
        console.print(_token_tree_saving(data))
    console.print(_schedule(recipe, data))
    console.print(_memory(recipe, launch, module.config, data))
    _print_examples(console, data, examples)
    if dump:
        _write_examples(dump, data)
        console.print(f"\nWrote the training examples to {dump}.")


def _is_meant_for_gpus(recipe: Recipe, launch: Launch) -> bool:
    if recipe.trainer.accelerator == "auto":
        return launch.processes > 1
    return recipe.trainer.accelerator in ("cuda", "gpu")


def _statistics(data: DialogueData[Any]) -> Table:
    table = Table("split", "dialogues", "left out", "tokens", "labels", "largest segment", box=None)
    for split in SPLITS:
        segments = data.all_segments(split)
        lengths = [len(segment) for segment in segments]
        labels = sum(segment.labels for segment in segments)
        counts = [len(data.segments[split]), data.left_out[split], sum(lengths), labels, max(lengths, default=0)]
        table.add_row(split, *(f"{count:,}" for count in counts))
    return table


def _token_tree_saving(data: CausalDialogueData[Any]) -> str:
    segments = data.all_segments("train")
    separate = sum(int(segment.arrays["separate_tokens"].sum()) for segment in segments)
    shared = sum(len(segment) for segment in segments)
    return f"One example at a time would take {separate:,} training tokens, {separate / shared:.1f} times as many."


def _schedule(recipe: Recipe, data: DialogueData[Any]) -> str:
    steps = planned_steps(recipe, data)
    per_epoch = steps_per_epoch(recipe, data)
    return f"Steps: {steps:,} in all, {per_epoch:,} an epoch, {counted(recipe.data.batch_size, 'dialogue')} each."


def _memory(recipe: Recipe, launch: Launch, config: PretrainedConfig, data: DialogueData[Any]) -> str:
    tokens = _largest_pass(data, recipe.data.batch_size, launch.processes)
    sizes = estimate_memory(recipe, launch, config, tokens)
    setting = f"{launch.name}, {launch.processes} x {recipe.trainer.accelerator}, {recipe.trainer.precision}"
    shares = ", ".join(f"{name} {size:.1f}" for name, size in sizes.items())
    return f"Memory per device: about {sum(sizes.values()):.1f} GiB ({setting}): {shares}."


def _largest_pass(data: DialogueData[Any], batch_size: int, processes: int) -> int:
    """Return the tokens, padding included, of the largest pass of the first steps, or of a longer segment anywhere."""
    largest = max(len(segment) for segment in data.all_segments("train"))
    dialogues = data.segments["train"][: _STEPS_MEASURED * batch_size]
    for start in range(0, len(dialogues), batch_size):
        segments = list(chain.from_iterable(dialogues[start : start + batch_size]))
        for batch in data.step(segments, processes=processes).batches:
            largest = max(largest, batch.tensors["tokens"].numel())
    return largest


def _print_examples(console: Console, data: DialogueData[Any], count: int) -> None:
    coloured = console.color_system is not None and not console.no_color
    marking = "green" if coloured else "in [[brackets]]"
    by_dialogue = (data.examples(index) for index in range(len(data.segments["train"])))
    first_examples = islice(chain.from_iterable(by_dialogue), count)
    for number, spans in enumerate(first_examples, start=1):
        console.print(f"\nExample {number}; trained tokens are {marking}:", style="bold")
        console.print(_marked_example(spans, coloured))


def _marked_example(spans: list[Span], coloured: bool) -> Text:
    example = Text()
    for text, trained in spans:
        text = printable(text)
        if trained and not coloured:
            text = f"[[{text}]]"
        example.append(text, "bold green" if trained else "dim")
    return example


def _write_examples(path: Path, data: DialogueData[Any]) -> None:
    assert isinstance(data, _HasPromptCompletions)
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as file:
        for index, record in enumerate(data.prompt_completions()):
            line = json.dumps(record, ensure_ascii=False)
            if index == 0:  # A tab, which JSON ignores, marks the file as a dump that a later one may replace.
                line = line.replace("{", "{\t", 1)
            file.write(line + "\n")
