"""The planner and responder: one chat model, tuned on analyses, plans and replies."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from headway.core.processes import gather_objects
from headway.datamodules.batching.steps import Tensors, pack
from headway.datamodules.families.planner import PlannerDataModule, PlanProbe
from headway.datamodules.schema import Act, ActName, Plan
from headway.datamodules.text.chat_format import ChatFormat, chat_format_of, first_chat_format
from headway.datamodules.text.prompts import TASKS, parse_plan
from headway.models.decoding.greedy import greedy
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.tree_decoder import Job, TreeDecoder
from headway.models.decoding.vocabulary import Vocabulary
from headway.models.families.base import Metrics
from headway.models.families.causal import CausalModule
from headway.models.families.plan_metrics import act_f1
from headway.models.kernels.availability import takes_gpu_path
from headway.models.loading.location import Notes
from headway.models.loading.pretrained import add_stop_token
from headway.models.loading.trained_task import notes_on_task, save_task
from headway.models.settings import Sampling

# How many dialogues have their plans generated at once.
_GPU_DIALOGUES = 32
_CPU_DIALOGUES = 8


def _offered_acts(probes: Sequence[PlanProbe]) -> set[ActName]:
    return {name for probe in probes for name in probe.acts}


class PlannerModule(CausalModule):
    """Trains a chat model on each step of a turn. Validation also generates plans, and compares their acts."""

    family = "planner"
    averages = ("loss", *(f"{task}_loss" for task in TASKS))
    data: PlannerDataModule

    def adjust_network(self) -> dict[str, object]:
        """Make the saved model stop where its answers were trained to."""
        add_stop_token(self.network.generation_config, chat_format_of(self.tokenizer).stop_token)
        return {}

    def notes(self) -> Notes:
        """Return the context's length, the chat format, and what may be published of the model's task."""
        data = self.data
        return super().notes() | {
            "chat_format": data.trained_format()._asdict(),
            "plan_contents": data.learns_contents,
            **notes_on_task(data.trained_task(), data.task_name(), data.corpus.manifest.get("goal")),
        }

    def save_pretrained(self, folder: Path, weights: Tensors) -> None:
        """Write the model, and beside it the task that it was trained for."""
        super().save_pretrained(folder, weights)
        save_task(folder, self.data.trained_task())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Note the format in which the model has been asked so far."""
        super().on_save_checkpoint(checkpoint)
        checkpoint["chat_format"] = self.data.renderer.format._asdict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Finish a run in the format in which it began, so that the model learns only one."""
        stored = checkpoint.get("chat_format")
        self.data.use_format(ChatFormat(**stored) if stored else first_chat_format(self.tokenizer))

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        """Return each label's loss, for the whole and for each task."""
        return dict.fromkeys(self.averages, by_label)

    def counted_labels(self, batch: Tensors) -> Tensors:
        """Return which labels belong to each task."""
        return {f"{task}_loss": batch["label_task"] == index for index, task in enumerate(TASKS)}

    def results(self, split: str) -> Metrics:
        """Return the losses, and how generated plans compare with the corpus's."""
        found = super().results(split)
        probes = self.data.probes(split)
        if probes:
            plans = self._generate_plans(probes)
            found["valid_plans"] = sum(plan is not None for plan in plans) / len(plans)
            found |= act_f1(plans, [probe.plan for probe in probes], _offered_acts(probes))
        return found

    def baselines(self, split: str) -> Metrics:
        """Return the unigram model's loss, and the scores of always planning the most frequent act."""
        found = super().baselines(split)
        probes = self.data.probes(split)
        if probes:
            guess = Plan(acts=[Act(act=self.data.most_frequent_act())])
            scores = act_f1([guess] * len(probes), [probe.plan for probe in probes], _offered_acts(probes))
            found |= {f"most_frequent_{name}": score for name, score in scores.items()}
        return found

    def _generate_plans(self, probes: Sequence[PlanProbe]) -> list[Plan | None]:
        """Have each process generate its share greedily, and give every process all the plans."""
        on_trees = self.reads_trees and self.has_whole_weights
        own = self._generate_on_trees(probes) if on_trees else self._generate_in_step(probes)
        outputs = {index: tokens for share in gather_objects(own) for index, tokens in share.items()}
        decode = self.data.renderer.decode
        return [parse_plan(decode(outputs[index]), probe.acts) for index, probe in enumerate(probes)]

    def _room_after(self, probe: PlanProbe) -> int:
        return max(1, min(self.data.settings.plan_tokens, self.data.max_positions - len(probe.prompt)))

    def _generate_on_trees(self, probes: Sequence[PlanProbe]) -> dict[int, list[int]]:
        """Return this process's outputs by the probe's index. The probes of one dialogue share its history."""
        by_dialogue = defaultdict(list)
        for index, probe in enumerate(probes):
            by_dialogue[probe.dialogue].append(index)
        share = list(by_dialogue.values())[self.global_rank :: self.trainer.world_size]

        def generating(indices: list[int]) -> Job[dict[int, list[int]]]:
            tree = TokenTree()
            searches = {}
            for index in indices:
                searches[index] = Search(
                    tree, probes[index].prompt, Sampling(max_tokens=self._room_after(probes[index]))
                )
            yield list(searches.values())
            return {index: search.tokens for index, search in searches.items()}

        decoder = TreeDecoder(self.network, Vocabulary.unrestricted(self.data.renderer.stop_token, self.device))
        at_once = _GPU_DIALOGUES if takes_gpu_path(self.device) else _CPU_DIALOGUES
        outputs: dict[int, list[int]] = {}
        for _, of_dialogue in decoder.run_together(map(generating, share), at_once):
            outputs |= of_dialogue
        return outputs

    def _generate_in_step(self, probes: Sequence[PlanProbe]) -> dict[int, list[int]]:
        """Return this process's outputs by the probe's index, with all processes calling the model together."""
        processes = self.trainer.world_size
        # Generating keeps no activations, so a batch can hold several times the tokens of a training one.
        most_tokens = 4 * self.data.settings.batch_tokens
        batches = pack(range(len(probes)), lambda group: len(group) * len(probes[group[0]].prompt) <= most_tokens)
        outputs: dict[int, list[int]] = {}
        for first in range(0, len(batches), processes):
            batch = batches[min(first + self.global_rank, len(batches) - 1)]  # With none left, it repeats the last.
            prompts = [probes[index].prompt for index in batch]
            room = self._room_after(probes[batch[0]])
            # Layers that were compiled for training would compile again for the cache.
            with torch.compiler.set_stance("force_eager"):
                found = greedy(self.network, prompts, self.data.renderer.stop_token, room, synced=processes > 1)
            outputs.update(zip(batch, found, strict=True))
        return outputs
