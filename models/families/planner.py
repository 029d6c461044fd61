"""The planner and responder: one chat model tuned on analyses, plans and replies."""

from torch import Tensor

from headway.core.processes import gather_objects
from headway.datamodules.batching.steps import pack
from headway.datamodules.families.planner import PlanProbe
from headway.datamodules.schema import Act, Plan
from headway.datamodules.text.prompts import TASKS, parse_plan
from headway.models.decoding.greedy import greedy
from headway.models.families.base import Tensors
from headway.models.families.causal import CausalModule
from headway.models.families.plan_metrics import act_f1


class PlannerModule(CausalModule):
    family = "planner"
    averages = ("loss", *(f"{task}_loss" for task in TASKS))

    def observations(self, batch: Tensors, by_label: Tensor) -> Tensors:
        by_task = {f"{task}_loss": by_label[batch["label_task"] == index] for index, task in enumerate(TASKS)}
        return {"loss": by_label, **by_task}

    def results(self, split: str) -> dict[str, float]:
        found = super().results(split)
        if probes := self.data.probes(split):
            plans = self._generate_plans(probes)
            found["valid_plans"] = sum(plan is not None for plan in plans) / len(plans)
            found |= act_f1(plans, [probe.plan for probe in probes])
        return found

    def baselines(self, split: str) -> dict[str, float]:
        found = super().baselines(split)
        if probes := self.data.probes(split):
            guess = Plan(acts=[Act(act=self.data.most_frequent_act())])
            scores = act_f1([guess] * len(probes), [probe.plan for probe in probes])
            found |= {f"most_frequent_{name}": score for name, score in scores.items()}
        return found

    def _generate_plans(self, probes: list[PlanProbe]) -> list[Plan | None]:
        settings, rank, processes = self.data.settings, self.global_rank, self.trainer.world_size
        # Generating keeps no activations, so a pass can hold several times the tokens of a training pass.
        batches = pack(
            range(len(probes)), lambda group: len(group) * len(probes[group[0]].prompt) <= 4 * settings.batch_tokens
        )
        texts: dict[int, str] = {}
        for first in range(0, len(batches), processes):
            batch = batches[min(first + rank, len(batches) - 1)]  # a process with none left repeats the last
            prompts = [probes[index].prompt for index in batch]
            room = max(1, min(settings.plan_tokens, self.data.max_positions - len(prompts[0])))
            outputs = greedy(self.network, prompts, self.data.renderer.stop_token, room, synced=processes > 1)
            texts.update(zip(batch, map(self.tokenizer.decode, outputs), strict=True))
        texts = {index: text for share in gather_objects(texts) for index, text in share.items()}
        return [parse_plan(texts[index]) for index in range(len(probes))]
