"""The Lightning module of online training. Each step first plays its dialogues, and then learns from them once."""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch

from headway.agents.backends.local import LocalModel
from headway.agents.environments.corpus import CorpusEnvironment
from headway.agents.environments.language import perplexity
from headway.agents.environments.loop import Played, Start
from headway.agents.environments.speakers import ChatSpeaker
from headway.core.files import short_hash
from headway.core.perplexity import perplexity_of
from headway.core.processes import gather_objects, on_each, on_main
from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.steps import Step
from headway.datamodules.corpus import Corpus
from headway.models.families.base import Metrics
from headway.models.families.policy import PolicyModule
from headway.models.loading.location import Notes
from headway.models.settings import ModelSettings, OptimizerSettings
from headway.train.publish.personal_details import exposure_by_search, exposure_in, exposure_of
from headway.train.reinforce.arena import Learner, Partner
from headway.train.reinforce.credit import Credit, by_stem, credit_group, plan_group, samples_in, weight_of
from headway.train.reinforce.scenarios import PlannedStep, ScenarioData
from headway.train.reinforce.settings import EnvironmentFailure
from headway.train.reinforce.validation import Result, Score, compare, measure, outcomes_by_scenario

log = logging.getLogger(__name__)
_PEOPLES_DIALOGUES = 64  # The perplexity of people's turns is measured on so many of a split's dialogues.
_NO_HELD_OUT_PARTNER = (
    "No held-out partner is named, so the model is chosen and tested against the user that it is trained against. "
    "Its gain may not carry to another. Where a model plays the user, name one with --env.validation_user."
)


@dataclass
class _Experience:
    """What earlier steps have shown, which the next one goes by. A checkpoint holds it.

    Attributes:
        dialogues: How many have been played for training.
        usual_turns: How many turns the assistant had in a dialogue of the last step.
        squared_advantages: The sum of the turns' squared advantages.
        turns: How many turns that sum is over.
    """

    dialogues: int = 0
    usual_turns: int = 1
    squared_advantages: float = 0.0
    turns: int = 0

    @property
    def spread(self) -> float:
        """The usual size of an advantage. It is 0 while no two outcomes of a group have differed."""
        return math.sqrt(self.squared_advantages / max(1, self.turns))


class _Group(NamedTuple):
    """What the processes share of one scenario's dialogues.

    Attributes:
        number: Its place in the step.
        segments: Its turns as trees.
        results: What is measured of each dialogue.
        weights: For how many of the group's dialogues each of those counts.
        advantages: Each turn's advantage.
        log_probability: That of all its turns, each by its weight, when they were drawn.
    """

    number: int
    segments: list[Segment]
    results: list[Result]
    weights: list[float]
    advantages: list[float]
    log_probability: float


class _Evaluated(NamedTuple):
    """A process's dialogues of an evaluation, and the summed cross-entropy of their replies' tokens at the start."""

    results: list[Result]
    cross_entropy: float
    tokens: int


def _cross_entropy_at_start(step: Step) -> float:
    """Sum the cross-entropy of a step's labels under the starting model, each by its turn's weight."""
    batches = (batch.tensors for batch in step.batches if not batch.filler)
    return float(sum(batch["label_reference"] @ batch["label_kl_weight"] for batch in batches))


class ReinforceModule(PolicyModule):
    """Trains a generator or a chat model on its own dialogues, by a policy gradient with a group baseline.

    Each process plays its share of a step's groups. They then pool the turns, and share those out as any family does.
    """

    family = "reinforce"
    averages = ()
    may_keep_start = True
    needs_environment = True
    data: ScenarioData

    def __init__(self, settings: ModelSettings, optimizer: OptimizerSettings, seed: int = 0) -> None:
        super().__init__(settings, optimizer, seed)
        self._experience = _Experience()
        self._starts_scores: dict[str, Score] = {}  # The starting model's, by split.
        self._to_evaluate: list[int] = []
        self._step_figures: Metrics = {}

    @cached_property
    def learner(self) -> Learner:
        """The speaker that the network drives. It must first be asked for once the network is on its device."""
        arena = self.data.arena
        max_tokens = self.data.method.max_new_tokens
        precision = self.trainer.precision_plugin.forward_context
        with precision():
            if self.is_generator:
                speaker: Learner = arena.generator_speaker(self.as_loaded(), max_tokens)
            else:
                speaker = arena.chat_speaker(self.as_loaded(), self.location, max_tokens)
        assert speaker.decoder is not None
        speaker.decoder.precision = precision
        return speaker

    def on_fit_start(self) -> None:
        """Have the loss take the distribution that the decoder draws from, and load the partners."""
        super().on_fit_start()
        assert self.learner.decoder is not None
        self.vocabulary = self.learner.decoder.vocabulary
        self.temperature = self.data.arena.environment.sampling.temperature
        for partner in self.data.arena.training_partners:  # One that cannot be loaded then fails before any step.
            self.data.arena.user(partner)
        if not self.data.arena.settings.validation_user:
            log.warning(_NO_HELD_OUT_PARTNER)

    def _own_share(self, indices: list[int]) -> list[tuple[int, int]]:
        """Return this process's part of a list, each entry after its place in it."""
        return list(enumerate(indices))[self.global_rank :: self.trainer.world_size]

    # Training.

    def on_train_batch_start(self, step: Step, index: int) -> None:
        """Play the step's dialogues and fill in its micro-batches, which are then learned as any family's are."""
        assert isinstance(step, PlannedStep)
        shares = on_each(lambda: self._play_groups(step.indices))
        groups = sorted((group for share in shares for group in share), key=lambda group: group.number)
        segments = [segment for group in groups for segment in group.segments]
        if not segments:
            raise EnvironmentFailure(f"The assistant has no turn to learn from at step {self.global_step + 1}.")
        results = [result for group in groups for result in group.results]
        figures = measure(results, [weight for group in groups for weight in group.weights])
        spread = self._gain_experience(groups, figures)

        own = self._on_device(self.data.step(segments, rank=self.global_rank, processes=self.trainer.world_size))
        self.add_reference([batch.tensors for batch in own.batches])
        step.batches = own.batches
        step.tokens = own.tokens
        step.labels = len(groups) * self.data.method.group_size  # The loss is a mean over dialogues, not tokens.
        # The turns' log-probability now, less that under the starting model, estimates the KL divergence.
        log_probability = sum(group.log_probability for group in groups)
        drift = log_probability + sum(gather_objects(_cross_entropy_at_start(own)))
        self._step_figures = figures | {"kl": drift / step.labels, "dialogues_played": self._experience.dialogues}

        for batch in step.batches:
            batch.tensors["label_advantage"] /= spread
            batch.tensors["label_kl_weight"] *= self.data.method.kl_weight
        super().on_train_batch_start(step, index)

    def _on_device(self, step: Step) -> Step:
        return self.transfer_batch_to_device(step, self.device, 0)

    def _play_groups(self, indices: list[int]) -> list[_Group]:
        """Play this process's groups. One in which a dialogue fails is left out whole, since its baselines need it."""
        arena = self.data.arena
        stems_by_group = {}
        starts: dict[Partner, list[Start]] = defaultdict(list)
        for number, index in self._own_share(indices):
            root = Start(self.data.scenarios["train"][index], (self.seed, self.global_step, number))
            chance = random.Random(str(root.seed))
            partner = chance.choice(arena.training_partners)
            stems_by_group[number] = plan_group(root, self.data.method, self._experience.usual_turns, chance)
            starts[partner] += stems_by_group[number]
        dialogues, failed = arena.play(self.learner, starts)
        of_stem = by_stem([stem for stems in stems_by_group.values() for stem in stems], dialogues)
        return [
            self._group(number, stems, [of_stem[stem.seed] for stem in stems])
            for number, stems in stems_by_group.items()
            if not any(stem in failed for stem in stems)
        ]

    def _group(self, number: int, stems: Sequence[Start], dialogues: Sequence[Sequence[Played]]) -> _Group:
        credits = list(credit_group(stems, dialogues))
        weights = []
        for stem, siblings in zip(stems, dialogues, strict=True):
            weights += [weight_of(stem) / len(siblings)] * len(siblings)
        return _Group(
            number=number,
            segments=self.data.segments_of(credits),
            results=[Result.of(played) for siblings in dialogues for played in siblings],
            weights=weights,
            advantages=[credit.advantage for credit in credits],
            log_probability=sum(credit.weight * (credit.sample.log_probability or 0.0) for credit in credits),
        )

    def _gain_experience(self, groups: Sequence[_Group], figures: Metrics) -> float:
        """Add a step to the experience, and return the number by which to divide its advantages.

        That frees the KL weight from the outcome's units. It comes from earlier steps, as soon as they give one, since
        a step's own would bias its gradient.
        """
        experience = self._experience
        earlier_spread = experience.spread
        advantages = [advantage for group in groups for advantage in group.advantages]
        experience.dialogues += sum(len(group.results) for group in groups)
        experience.usual_turns = max(1, round(figures["turns"]))
        if any(advantages):
            experience.squared_advantages += sum(advantage**2 for advantage in advantages)
            experience.turns += len(advantages)
        return earlier_spread or experience.spread or 1.0

    def step_figures(self) -> Metrics:
        """Return the measures of the step's dialogues, and their `kl` from the start, in nats a dialogue."""
        return self._step_figures

    # Evaluation.

    def validation_step(self, step: Step, index: int = 0) -> None:
        """Note the step's dialogues. `results` plays those of all the steps together, which is far quicker."""
        assert isinstance(step, PlannedStep)
        self._to_evaluate += step.indices

    def results(self, split: str) -> Metrics:
        """Play the dialogues that were noted, and return their metrics and how those compare with the start's."""
        indices = self._to_evaluate
        self._to_evaluate = []
        if self.trainer.sanity_checking:
            return {}
        # The trainer's autocast is for the network alone, and not for the partners or the outcome's model.
        with torch.autocast(self.device.type, enabled=False):
            score = self._score(split, indices)
            if split not in self._starts_scores:
                self._starts_scores[split] = self._score_of_start(split, indices) if self.global_step else score
        found = compare(score, self._starts_scores[split], self.data.method)
        if found["collapsed"]:
            log.warning("After step %d the model's language has collapsed, on the %s split.", self.global_step, split)
        if split == "validation":
            found["dialogues_played"] = self._experience.dialogues
        return found

    def _score_of_start(self, split: str, indices: list[int]) -> Score:
        with self.starting_weights():
            return self._score(split, indices)

    def _score(self, split: str, indices: list[int]) -> Score:
        shares = on_each(lambda: self._play_to_evaluate(split, indices))
        results = [result for share in shares for result in share.results]
        if not results:
            raise EnvironmentFailure(f"Every dialogue of the {split} split has failed.")
        metrics = measure(results)
        if tokens := sum(share.tokens for share in shares):
            loss = sum(share.cross_entropy for share in shares) / tokens
            metrics["reply_perplexity"] = perplexity_of(loss)
        if of_peoples_turns := on_main(lambda: self._perplexity_of_people(split)):
            metrics["perplexity"] = of_peoples_turns
        if len(results) < len(indices):
            metrics["failed"] = len(indices) - len(results)
        return Score(metrics, outcomes_by_scenario(results))

    def _play_to_evaluate(self, split: str, indices: list[int]) -> _Evaluated:
        """Play this process's dialogues. Every validation has the same random numbers, whatever the run's seed."""
        arena = self.data.arena
        starts = [Start(self.data.scenarios[split][index], (index,)) for _, index in self._own_share(indices)]
        dialogues, _ = arena.play(self.learner, {arena.settings.validation_user: starts})
        credits = [[Credit(sample, 0.0, 1) for sample in samples_in(played.turns)] for played in dialogues]
        segments = [segment for of_dialogue in credits for segment in self.data.segments_of(of_dialogue)]
        step = self._on_device(self.data.step(segments))
        self.add_reference([batch.tensors for batch in step.batches])
        return _Evaluated([Result.of(played) for played in dialogues], _cross_entropy_at_start(step), step.labels)

    def _perplexity_of_people(self, split: str) -> float | None:
        dialogues = self.data.arena.environment.real_dialogues(split)
        chosen = random.Random(0).sample(dialogues, min(len(dialogues), _PEOPLES_DIALOGUES))
        assert self.learner.decoder is not None
        with self.learner.decoder.current_weights():
            return perplexity(self.learner, chosen)

    @staticmethod
    def selection_key(metrics: Metrics) -> tuple[float, ...]:
        """Rank by the outcome. A model that has collapsed comes after the start, which by definition has not."""
        return metrics["collapsed"], -metrics["outcome"]

    def baselines(self, split: str) -> Metrics:
        """Return the starting model's metrics, on the same scenarios and random numbers."""
        return {f"start_{name}": value for name, value in self._starts_scores[split].metrics.items()}

    # Saving.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the experience and the start's scores."""
        super().on_save_checkpoint(checkpoint)
        checkpoint["experience"] = asdict(self._experience)
        checkpoint["starts_scores"] = {split: score._asdict() for split, score in self._starts_scores.items()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the experience and the start's scores."""
        self._experience = _Experience(**checkpoint["experience"])
        self._starts_scores = {split: Score(**score) for split, score in checkpoint["starts_scores"].items()}

    def further_results(self) -> dict[str, Any]:
        """Return how many dialogues training has played, and whether the metrics are against a held-out partner."""
        is_held_out = self.data.arena.settings.validation_user is not None
        results = {"dialogues_played": self._experience.dialogues, "held_out_partner": is_held_out}
        return results if is_held_out else results | {"warning": _NO_HELD_OUT_PARTNER}

    def notes(self) -> Notes:
        """Add the environment, by its kind and a checksum, and what the model has kept of its start's training."""
        arena = self.data.arena
        start = self.start_notes
        corpus = arena.environment.corpus if isinstance(arena.environment, CorpusEnvironment) else None
        notes = super().notes() | {"personal_details": self._personal_details(corpus)}
        own_corpora = corpus.manifest.get("corpora", []) if corpus else []
        notes["corpora"] = sorted({*start.get("corpora", []), *own_corpora})
        if start.get("goal"):
            notes["goal"] = start["goal"]
        if start and corpus is None:
            notes["data"] = start["data"]
        if isinstance(self.learner, ChatSpeaker) and isinstance(self.learner.backend, LocalModel):
            notes["context_tokens"] = self.learner.backend.renderer.context_tokens
        environment = {
            "kind": arena.environment.kind,
            "checksum": short_hash(arena.checksums()),
            "held_out_partner": arena.settings.validation_user is not None,
        }
        return notes | {"environment": environment}

    def _personal_details(self, corpus: Corpus | None) -> dict[str, Any]:
        """A model masks its input if its start does. If not, it has read the scenarios with any details in them."""
        details = self.start_notes.get("personal_details") or {"masked": False, "names_model": None}
        exposure = exposure_of(self.start_notes)
        if not (exposure or details["masked"]):
            openings = (Played(Start(scenario), (), False).dialogue() for scenario in self.data.scenarios["train"])
            exposure = exposure_in(corpus) if corpus else exposure_by_search(openings)
        return details | {"exposure": exposure}
