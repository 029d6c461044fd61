"""What a recipe would train on, and what it would take, without loading any weights."""

import json
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from headway.core.console import printable
from headway.core.files import atomic
from headway.datamodules.corpus import SPLITS
from headway.datamodules.families.base import DialogueData, Span
from headway.datamodules.families.causal import CausalDialogueData
from headway.datamodules.families.planner import PlannerDataModule
from headway.train.assembly import assemble
from headway.train.config.settings import Recipe, limited
from headway.train.distributed.launch import Launch
from headway.train.memory_estimate import estimate_memory


def _statistics(data: DialogueData[Any]) -> Table:
    table = Table("split", "dialogues", "left out", "tokens", "labels", "largest segment", box=None)
    for split in SPLITS:
        segments = data.all_segments(split)
        lengths, labels = list(map(len, segments)), sum(segment.labels for segment in segments)
        counts = len(data.segments[split]), data.left_out[split], sum(lengths), labels, max(lengths, default=0)
        table.add_row(split, *(f"{count:,}" for count in counts))
    return table


def _example(spans: list[Span], coloured: bool) -> Text:
    text = Text()
    for span, trained in spans:
        span = printable(span)
        text.append(f"[[{span}]]" if trained and not coloured else span, "bold green" if trained else "dim")
    return text


def _schedule(recipe: Recipe, data: DialogueData[Any]) -> str:
    trainer = recipe.trainer
    per_epoch = limited(len(data.train_dataloader()), trainer.limit_train_batches)
    steps = min(limit for limit in (trainer.max_epochs * per_epoch, trainer.max_steps) if limit > 0)
    return f"Steps: {steps:,} in all, {per_epoch:,} an epoch, {recipe.data.batch_size} dialogues each."


def _memory(recipe: Recipe, launch: Launch, config: Any, data: DialogueData[Any]) -> str:
    segments = data.segments["train"]
    steps = (
        list(chain(*segments[start : start + recipe.data.batch_size]))
        for start in range(0, len(segments), recipe.data.batch_size)
    )
    passes = (batch for step in islice(steps, 200) for batch in data.step(step, processes=launch.processes).batches)
    tokens = max(max(batch.tensors["tokens"].numel() for batch in passes), *map(len, data.all_segments("train")))
    parts = estimate_memory(recipe, launch, config, tokens)
    setting = f"{launch.name}, {launch.processes} x {recipe.trainer.accelerator}, {recipe.trainer.precision}"
    shares = ", ".join(f"{name} {size:.1f}" for name, size in parts.items())
    return f"Memory per device: about {sum(parts.values()):.1f} GiB ({setting}): {shares}."


def preview(recipe: Recipe, launch: Launch, examples: int = 2, dump: Path | None = None) -> None:
    # The launch may be meant for another machine, so a GPU need not be here to be planned for.
    wants_gpu = recipe.trainer.accelerator in ("cuda", "gpu") or (
        recipe.trainer.accelerator == "auto" and launch.processes > 1
    )
    recipe = launch.apply(recipe, assume_gpu=wants_gpu)
    module, data = assemble(recipe)
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(_statistics(data))
    if isinstance(data, CausalDialogueData):
        alone = sum(int(segment.arrays["separate_tokens"].sum()) for segment in data.all_segments("train"))
        ratio = alone / sum(map(len, data.all_segments("train")))
        console.print(f"One example at a time would take {alone:,} training tokens, {ratio:.1f} times as many.")
    console.print(_schedule(recipe, data))
    console.print(_memory(recipe, launch, module.config, data))
    coloured = console.color_system is not None and not console.no_color
    shown = islice(chain.from_iterable(map(data.examples, range(len(data.segments["train"])))), examples)
    for number, spans in enumerate(shown, start=1):
        console.print(
            f"\nExample {number}; trained tokens are {'green' if coloured else 'in [[brackets]]'}:", style="bold"
        )
        console.print(_example(spans, coloured))
    if dump:
        assert isinstance(data, PlannerDataModule)
        with atomic(dump) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in data.prompt_completions())
        console.print(f"\nWrote the training examples to {dump}.")
