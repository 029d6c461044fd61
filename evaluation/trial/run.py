"""Running a trial: each system plays what its journal lacks, and the figures are computed from the journals."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headway.agents.backend import Backends, kind_of, training_info, tuned_task
from headway.agents.backends.base import BackendOptions, StepFailure
from headway.agents.dycop import Agent
from headway.agents.environments.base import Environment
from headway.agents.environments.corpus import CorpusEnvironment
from headway.agents.environments.language import perplexity
from headway.agents.environments.loop import Played, Speaker, Start
from headway.agents.environments.opening import open_environment
from headway.agents.environments.speakers import AgentSpeaker, ChatSpeaker, GeneratorSpeaker, PlanningSpeaker
from headway.agents.settings import DEFAULT_EMBEDDER
from headway.agents.synthesis.jobs import MAX_FAILURES_IN_A_ROW
from headway.core.errors import HeadwayError
from headway.core.progress_bars import progress_bar
from headway.core.wording import counted
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import Dialogue, fingerprint, speech_only
from headway.datamodules.settings import DEFAULT_GOAL
from headway.datamodules.tasks import Task, load_task
from headway.evaluation.statistics import mean_of_known
from headway.evaluation.trial.figures import Evidence, system_figures
from headway.evaluation.trial.honesty import standing_of
from headway.evaluation.trial.measuring import Measures, choose_measures, corpus_of
from headway.evaluation.trial.presenting import Trial
from headway.evaluation.trial.records import lineage
from headway.evaluation.trial.settings import TrialSettings
from headway.evaluation.trial.store import FORMAT_VERSION, Pairing, Store, start_key
from headway.evaluation.trial.systems import System, is_chat_model, model_version
from headway.models.scorers.curve_metrics import correlation
from headway.models.scoring import SCORER_FAMILIES, load_scorer

if TYPE_CHECKING:
    from headway.agents.rollouts import Guide

log = logging.getLogger(__name__)
_MAX_REAL_DIALOGUES = 300  # The perplexity, and the check of the outcome model, read at most this many.


def run_trial(systems: Sequence[System], settings: TrialSettings, options: BackendOptions | None = None) -> Trial:
    """Let every system play the same scenarios with the same random numbers, and compare each with the first.

    Args:
        systems: The assistants to compare.
        settings: The environment, the scenarios and the folder. What that folder holds already is not played again.
        options: How chat models are asked.
    """
    if settings.task:
        load_task(settings.task)  # A wrong task fails before any model is fitted.
    measures = choose_measures(settings, systems)

    async def run() -> Trial:
        async with Backends(options or BackendOptions(seed=settings.seed)) as backends:
            with open_environment(measures.env, backends, measures.default_user) as environment:
                return await _Running(systems, settings, measures, environment).finish()

    return asyncio.run(run())


class _EndpointDown(Exception):
    """So many dialogues have failed in a row that the rest would fail too."""


@dataclass
class _Keeper:
    """Journals one pairing's dialogues as they end, and counts those that fail."""

    pairing: Pairing
    advance_bar: Callable[[], object]
    may_give_up: bool
    failed_in_a_row: int = 0

    def keep(self, played: Played) -> None:
        self.pairing.add(played)
        self.failed_in_a_row = 0
        self.advance_bar()

    def note_failure(self, start: Start, failure: StepFailure) -> None:
        log.warning("Scenario %s: %s.", start.scenario.id, failure)
        self.failed_in_a_row += 1
        self.advance_bar()
        if self.may_give_up and self.failed_in_a_row >= MAX_FAILURES_IN_A_ROW:
            raise _EndpointDown


class _Running:
    """A trial whose environment is open. A model is loaded only if something is still to be played or computed."""

    def __init__(
        self, systems: Sequence[System], settings: TrialSettings, measures: Measures, environment: Environment
    ) -> None:
        self.systems = systems
        self.settings = settings
        self.measures = measures
        self.environment = environment
        self.store = Store(settings.output, settings.env.location, settings.split)
        self.scenarios = environment.scenarios(settings.split)[: settings.limit]
        seeds = range(settings.seed, settings.seed + settings.seeds)
        self.starts = [[Start(scenario, (seed,)) for seed in seeds] for scenario in self.scenarios]

    async def finish(self) -> Trial:
        """Play what is missing, and gather the results."""
        environment = self.environment
        standings = [standing_of(system, environment, self.measures.guide) for system in self.systems]
        pairings = []
        own_pairings = []
        perplexities = []
        for number, (system, standing) in enumerate(zip(self.systems, standings, strict=True)):
            in_use = [system.model, environment.user_model, environment.settings.judge]
            environment.backends.expect(*in_use, *(later.model for later in self.systems[number + 1 :]))
            await environment.backends.keep_only(*filter(None, in_use))
            pairings.append(await self._play(system))
            own_pairings.append(await self._play(system, standing.own_partner) if standing.own_partner else None)
            perplexities.append(self._perplexity(system))

        keys = self._finished_by_all([*pairings, *filter(None, own_pairings)])
        entries_of_first = pairings[0].entries_at(keys)
        evidence = []
        for number, (system, standing) in enumerate(zip(self.systems, standings, strict=True)):
            entries = pairings[number].entries_at(keys)
            own = own_pairings[number]
            evidence.append(
                Evidence(
                    name=system.name,
                    file=pairings[number].file,
                    entries=entries,
                    standing=standing,
                    perplexity=perplexities[number],
                    with_own_partner=own.entries_at(keys) if own else None,
                    own_forecasts=self._forecasts(standing.own_outcome_model, entries),
                    own_forecasts_of_first=self._forecasts(standing.own_outcome_model, entries_of_first),
                )
            )
        results = self._description(len(keys) // self.settings.seeds)
        is_probability = bool(results["outcome_model"] and results["outcome_model"]["is_probability"])
        results["systems"] = system_figures(evidence, self.settings.seeds, is_probability)
        return Trial(results, [item.entries for item in evidence])

    def _finished_by_all(self, pairings: Sequence[Pairing]) -> list[str]:
        """Return the keys of the dialogues to compare: those of the scenarios in which no dialogue has failed."""
        keys = []
        for starts in self.starts:
            own_keys = [start_key(start) for start in starts]
            if all(key in pairing.entries for pairing in pairings for key in own_keys):
                keys += own_keys
        if not keys:
            raise HeadwayError(
                "No scenario was finished by every system. The dialogues that did finish are kept, and the same "
                "command tries the others again."
            )
        return keys

    # Playing.

    async def _play(self, system: System, own_partner: str | None = None) -> Pairing:
        """Have a system play all that it has not yet, with the environment's user or else with its own partner."""
        environment = self.environment
        name = f"{system.name} with its own partner" if own_partner else system.name
        models = list(filter(None, [system.model, own_partner or environment.user_model, environment.settings.judge]))
        with self.store.pairing(name, self._inputs(system, models)) as pairing:
            missing = [start for starts in self.starts for start in starts if start_key(start) not in pairing.entries]
            if not missing:
                return pairing
            await environment.backends.check_endpoints()
            log.info("%s plays %s.", name, counted(len(missing), "dialogue"))
            user = environment.speaker(own_partner) if own_partner else environment.user
            assistant = self._speaker(system)
            with progress_bar(total=len(missing), unit="dialogue") as bar, suppress(_EndpointDown):
                # A local model's failures follow from the seed, so giving up at them would block the rest for good.
                keeper = _Keeper(pairing, bar.update, may_give_up=not all(kind_of(model).local for model in models))
                await environment.play(assistant, missing, user, keeper.keep, keeper.note_failure)
        return pairing

    def _inputs(self, system: System, models: Sequence[str]) -> dict[str, Any]:
        """Return all that a pairing's dialogues depend on, given the models that speak and judge in it."""
        inputs = {
            "trial_format": FORMAT_VERSION,
            "environment": self._environment_identity,
            "models": [model_version(model) for model in models],
        }
        if system.lookahead:
            inputs |= {"rollouts": str(system.lookahead), "guide": model_version(self.measures.guide)}
        if system.parts:
            task = self._task(system).model_dump(exclude={"metrics"})
            inputs |= {"parts": vars(system.parts), "task": task, "embedder": self.settings.embedder}
            inputs["tuned_planner"] = model_version(self.environment.backends.options.tuned_planner)
        if any(map(is_chat_model, models)):
            options = self.environment.backends.options
            inputs["asked"] = [options.temperature, options.max_tokens, options.precision]
        return inputs

    @cached_property
    def _environment_identity(self) -> dict[str, Any]:
        return self.environment.identity()

    def _speaker(self, system: System) -> Speaker:
        environment = self.environment
        if system.lookahead:
            from headway.agents.rollouts import RolloutPlanner

            return PlanningSpeaker(RolloutPlanner(environment.generator(system.model), self._guide, system.lookahead))
        if system.parts:
            embedder = self.settings.embedder or DEFAULT_EMBEDDER
            backend = environment.backends[system.model]
            return AgentSpeaker(Agent(backend, self._task(system), system.parts, embedder=embedder))
        return environment.speaker(system.model)

    @cached_property
    def _guide(self) -> "Guide":
        from headway.agents.rollouts import guide_of

        guide = guide_of(load_scorer(self.measures.guide)) if self.measures.guide else self.environment.guide
        assert guide is not None
        return guide

    def _task(self, system: System) -> Task:
        """Return the agent's task. Where none is named, it is the one that the model was tuned for."""
        env = self.measures.env
        named = self.settings.task if system.variant else None
        task = load_task(named or env.task or "support")
        if not named and not env.judge:  # Role cards come with a task.
            task = tuned_task(system.model) or task.with_goal(DEFAULT_GOAL)
        return task if system.variant else task.model_copy(update={"safety": False})

    # Figures that take a model.

    @cached_property
    def _people(self) -> tuple[Path | None, list[Dialogue]]:
        """People's dialogues of this split, and their file: the environment's, or else those that a system imitated."""
        runs = (run for system in self.systems for run in lineage(system.model))
        imitated = (run.corpus for run in runs if run.family in ("generator", "planner"))
        corpus = corpus_of(self.settings.env) or next(filter(None, imitated), None)
        if corpus is None:
            return None, []
        file = corpus.file(self.settings.split)
        return file, list(map(speech_only, islice(read_dialogues(file), _MAX_REAL_DIALOGUES)))

    def _perplexity(self, system: System) -> float | None:
        _, people = self._people
        if not people or not kind_of(system.model).local:
            return None

        def compute() -> float | None:
            speaker = self.environment.speaker(system.model)
            assert isinstance(speaker, GeneratorSpeaker | ChatSpeaker)
            return perplexity(speaker, people)

        texts = [(fingerprint(dialogue), dialogue.brief("assistant"), dialogue.goal) for dialogue in people]
        options = self.environment.backends.options
        asked = None if system.is_generator else [options.max_tokens, options.precision]
        return self.store.remembered(["perplexity", model_version(system.model), asked, texts], compute)

    def _forecasts(self, model: str | None, dialogues: Sequence[Dialogue]) -> list[float] | None:
        """Return a progression model's last forecast of each dialogue, or None if it is no model that has one."""
        info = training_info(model) if model else {}
        if not model or info.get("family") not in SCORER_FAMILIES or "forecast" not in info:
            return None
        histories = [dialogue.messages for dialogue in dialogues]
        briefs = [dialogue.brief("assistant") for dialogue in dialogues]
        inputs = ["forecasts", model_version(model), [fingerprint(dialogue) for dialogue in dialogues], briefs]
        return self.store.remembered(inputs, lambda: load_scorer(model).final_forecasts(histories, briefs))

    def _outcome_model(self) -> dict[str, Any] | None:
        """Describe the progression model that gives the outcome, and check it on people's test dialogues."""
        model = self.measures.env.progression
        if model is None:
            return None
        assert isinstance(self.environment, CorpusEnvironment)
        scorer = self.environment.scorer
        assert scorer is not None
        outcome = scorer.require_forecaster().outcome
        has_briefs = any(scenario.briefs.of("assistant") for scenario in self.scenarios)
        # The model was fitted or calibrated on validation dialogues, so they would flatter it.
        people = self._people[1] if self.settings.split == "test" else []
        known = [chat for chat, value in zip(people, outcome.values(people), strict=True) if not math.isnan(value)]
        values = outcome.values(known).tolist()
        forecasts = self._forecasts(model, known) if known else []
        return {
            "model": model,
            "forecast": outcome.label,
            "is_probability": outcome.is_yes_or_no,
            "real_dialogues": len(known),
            "real_mean": mean_of_known(values),
            "r": correlation(forecasts or [], values),
            "ignores_briefs": has_briefs and not scorer.reads_brief,
        }

    def _description(self, compared: int) -> dict[str, Any]:
        settings = self.settings
        people, _ = self._people
        return {
            "format_version": FORMAT_VERSION,
            "environment": settings.env.path,
            "split": settings.split,
            "scenarios": compared,
            "failed_scenarios": len(self.scenarios) - compared,
            "seeds": settings.seeds,
            "user": self.environment.user_model,
            "judge": settings.env.judge,
            "outcome_model": self._outcome_model(),
            "guide": self.measures.guide if any(system.lookahead for system in self.systems) else None,
            "halves": self.measures.halves and str(self.measures.halves),
            "people": people and str(people),
        }
