"""Choosing the user and the outcome model that a trial measures with, and the guide that its rollouts plan with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from headway.agents.environments.opening import checked_kind
from headway.agents.settings import DEAL, EnvironmentSettings
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.evaluation.trial.halves import cross_fit, usual_folder
from headway.evaluation.trial.records import Run, lineage, training_of
from headway.evaluation.trial.settings import TrialSettings
from headway.evaluation.trial.systems import System
from headway.models.scoring import SCORER_FAMILIES, require_scorer
from headway.train.config.recipe import load_recipe
from headway.train.config.settings import AnyRecipe


@dataclass(frozen=True)
class Measures:
    """The models of a trial, other than its systems'.

    Attributes:
        env: The environment's settings, with any cross-fitted user and progression model filled in.
        guide: The progression model by which rollouts choose. Without one, they use the environment's own guide.
        default_user: The generator that plays the user if nothing else does.
        halves: The folder of the corpus's halves, if a model of theirs is used.
    """

    env: EnvironmentSettings
    guide: str | None
    default_user: str | None = None
    halves: Path | None = None


def corpus_of(env: EnvironmentSettings) -> Corpus | None:
    """Return the corpus that an environment's name stands for, if it is one."""
    return Corpus(env.location) if env.path == DEAL or env.location.is_dir() else None


def needs_outcome_model(corpus: Corpus | None, logs_only: bool) -> bool:
    """Say whether only a progression model can give the outcome, as on any corpus but Deal or No Deal."""
    return corpus is not None and (logs_only or corpus.manifest.get("corpus") != DEAL)


def choose_measures(settings: TrialSettings, systems: Sequence[System]) -> Measures:
    """Decide on a trial's models, and fit those of the corpus's halves that it needs and that do not exist yet."""
    env = settings.env
    checked_kind(env)
    corpus = corpus_of(env)
    fits_user = corpus is not None and env.user is None
    fits_outcome = needs_outcome_model(corpus, settings.logs_only) and env.progression is None
    _refuse_idle_flags(settings, systems, corpus, fits_user, fits_outcome)
    for model in filter(None, (settings.guide, env.progression)):
        require_scorer(model)
    if corpus is None:
        if settings.guide is None and any(system.lookahead for system in systems):
            raise HeadwayError(f"Rollouts in {env.path} need --guide: the progression model by which they choose.")
        return Measures(env, settings.guide, _imitating_generator(systems))
    if not (fits_user or fits_outcome):
        return Measures(env, settings.guide or env.progression)

    user_recipe = _user_recipe(settings, systems, corpus) if fits_user else None
    outcome_recipe = _outcome_recipe(settings, systems, corpus) if fits_outcome else None
    folder = settings.halves or usual_folder(corpus, [settings.user_recipe, settings.outcome_recipe])
    named = [name for name, recipe in (("user", settings.user_recipe), ("outcome", settings.outcome_recipe)) if recipe]
    first, second = cross_fit(corpus, folder, user_recipe, outcome_recipe, for_training=fits_outcome, insist=named)

    filled = {"user": env.user or str(second.user)}
    guide = settings.guide or env.progression
    if fits_outcome:
        filled["progression"] = str(second.outcome)
        guide = guide or str(first.outcome)
    return Measures(env.model_copy(update=filled), guide, halves=folder)


def _refuse_idle_flags(
    settings: TrialSettings, systems: Sequence[System], corpus: Corpus | None, fits_user: bool, fits_outcome: bool
) -> None:
    is_deal = corpus is not None and corpus.manifest.get("corpus") == DEAL
    has_agent = any(system.variant for system in systems)
    uses = {
        "guide": (any(system.lookahead for system in systems), "a system with rollouts, such as 2x2x3:RUN"),
        "task": (has_agent, "an agent, such as dycop:MODEL"),
        "embedder": (has_agent, "an agent, such as dycop:MODEL"),
        "logs_only": (is_deal and fits_outcome, f"`{DEAL}` without --env.progression"),
        "halves": (fits_user or fits_outcome, "a corpus whose user or outcome model is cross-fitted"),
        "user_recipe": (fits_user, "a corpus without --env.user"),
        "outcome_recipe": (fits_outcome, "a corpus whose outcome model is cross-fitted"),
    }
    for name, (is_used, purpose) in uses.items():
        if getattr(settings, name) and not is_used:
            raise HeadwayError(f"--{name.replace('_', '-')} is for {purpose}, which this trial does not have.")


def _generator_runs(systems: Sequence[System]) -> list[Run]:
    """Return the runs in which the first system that has any learned to imitate dialogues, latest first."""
    for system in systems:
        runs = [run for run in lineage(system.model) if run.family == "generator"]
        if runs:
            return runs
    return []


def _imitating_generator(systems: Sequence[System]) -> str | None:
    """Return a generator to play the user: if possible, one that has not been optimised for the other side."""
    runs = _generator_runs(systems)
    return str(runs[0].folder) if runs else next((system.model for system in systems if system.is_generator), None)


def _named_recipe(name: str, families: Sequence[str], corpus: Corpus) -> AnyRecipe:
    recipe = load_recipe(name, [f"--data.path={corpus.folder}"])
    if recipe.family not in families:
        raise HeadwayError(
            f"{name} is a recipe of the {recipe.kind_name} family, and this needs a {families[0]} model."
        )
    return recipe


def user_recipe_named(name: str | None, corpus: Corpus) -> AnyRecipe:
    """Load a recipe for the users of a corpus's halves, or the usual one."""
    usual = "generator/deal" if corpus.manifest.get("corpus") == DEAL else "generator/small"
    return _named_recipe(name or usual, ["generator"], corpus)


def outcome_recipe_named(name: str | None, corpus: Corpus) -> AnyRecipe:
    """Load a recipe for the outcome models of a corpus's halves, or the usual one."""
    usual = "progression/deal" if corpus.manifest.get("corpus") == DEAL else "progression/best"
    return _named_recipe(name or usual, SCORER_FAMILIES, corpus)


def _user_recipe(settings: TrialSettings, systems: Sequence[System], corpus: Corpus) -> AnyRecipe:
    """By default a user is trained as the systems' generator was, from a model that has not read the corpus."""
    runs = [] if settings.user_recipe else _generator_runs(systems)
    if runs:
        on_this_corpus = [run for run in runs if run.has_read(corpus)]
        return (on_this_corpus[-1] if on_this_corpus else runs[0]).recipe()
    return user_recipe_named(settings.user_recipe, corpus)


def _outcome_recipe(settings: TrialSettings, systems: Sequence[System], corpus: Corpus) -> AnyRecipe:
    """By default an outcome model is trained as the one that was optimised against, so it forecasts the same thing."""
    if not settings.outcome_recipe:
        trained_against = [used.path for system in systems for used in training_of(system.model).outcome_models]
        for model in filter(None, [settings.guide, *trained_against]):
            runs = [run for run in lineage(model) if run.family in SCORER_FAMILIES]
            if runs:
                return runs[-1].recipe()
    return outcome_recipe_named(settings.outcome_recipe, corpus)
