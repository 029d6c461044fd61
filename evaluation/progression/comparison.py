"""Comparing progression models over several seeds, with paired t-tests: the progression paper's tables 1 and 2."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headway.core.errors import HeadwayError
from headway.core.files import read_versioned, write_json
from headway.evaluation.forecast.scores import SPANS, SYSTEMS, span_skills
from headway.evaluation.progression.manual_metrics import agreement
from headway.evaluation.progression.scores import EvaluationSet, fitted_on_validation, readings_of
from headway.evaluation.reports.tables import TITLES
from headway.evaluation.statistics import mean_and_sd, paired_p
from headway.models.loading.location import locate, read_info
from headway.models.scoring import SCORER_FAMILIES, load_scorer, require_scorer
from headway.train.config.recipe import is_recipe, load_recipe, shipped_names
from headway.train.config.settings import AnyRecipe
from headway.train.training import train

log = logging.getLogger(__name__)
FORMAT_VERSION = 1  # This is the version of the file in which a run keeps its curves.
Curves = list[list[float]]  # One run gives one curve for each dialogue.


def _seeded_recipes(name: str, seeds: int, data: Path, output: Path, overrides: Sequence[str]) -> list[AnyRecipe]:
    """Load the recipe once for each seed, each time with a run folder of its own."""
    folder = output / (name if name in shipped_names() else Path(name).stem)
    recipes = []
    for seed in range(seeds):
        run_overrides = [f"--data.path={data}", f"--seed={seed}", f"--output={folder}/seed-{seed}"]
        recipes.append(load_recipe(name, [*overrides, *run_overrides]))
    if recipes[0].family not in SCORER_FAMILIES:
        raise HeadwayError(f"{name} is a recipe of the {recipes[0].kind_name} family, and makes no progression model.")
    return recipes


def _recipes_to_train(
    systems: Sequence[str], seeds: int, data: Path, output: Path, overrides: Sequence[str]
) -> dict[str, list[AnyRecipe]]:
    """Return the seeded recipes of each system that names a recipe rather than a trained model."""
    recipes = {name: _seeded_recipes(name, seeds, data, output, overrides) for name in systems if is_recipe(name)}
    if overrides and not recipes:
        raise HeadwayError(f"Unexpected '{overrides[0]}': there is no recipe for it to override.")
    folders = {seeded[0].output for seeded in recipes.values()}
    if len(folders) < len(recipes):
        raise HeadwayError("Two of the recipe files have the same name, so their runs would share a folder.")
    return recipes


def _shared_outcome(recipes: Sequence[dict[str, Any]]) -> str | None:
    """Return the outcome that all the recipes learn. Errors on different outcomes could not be compared."""
    outcomes = {recipe["data"]["outcome"] for recipe in recipes}
    if len(outcomes) > 1:
        raise HeadwayError(f"The systems learn different outcomes: {', '.join(sorted(map(str, outcomes)))}.")
    return outcomes.pop()


def _train_starting_model(recipe: AnyRecipe) -> None:
    """Train the model that the recipe starts from, if it is the output of a shipped recipe and is not there yet."""
    pretrained = recipe.model.pretrained
    name = pretrained.removeprefix("checkpoints/")
    if name in shipped_names() and not Path(pretrained, "summary.json").exists():
        log.info("\n%s, from which %s starts", name, recipe.output)
        train(load_recipe(name))


class _Run(NamedTuple):
    """What one model gave: its curves, and the `label` and `span_skills` of its forecast, if that can be scored."""

    curves: Curves
    forecast: dict[str, Any] | None


def _model_run(model: str, evaluation_set: EvaluationSet, int8: bool) -> _Run:
    scorer = load_scorer(model, int8, cache=True)
    readings = readings_of(scorer, evaluation_set.dialogues)
    forecast = None
    if scorer.forecaster and evaluation_set.split == "test":  # Every forecast has learned from the validation split.
        skills = span_skills(scorer.forecaster, evaluation_set.dialogues, readings)
        forecast = {"label": scorer.forecaster.outcome.label} | skills
    return _Run([reading.trace.values.tolist() for reading in readings], forecast)


def _recipe_run(recipe: AnyRecipe, evaluation_set: EvaluationSet, int8: bool) -> _Run:
    """Train the recipe unless its run has finished, and return what its model gives.

    That is kept in the run. It cannot go stale, since `train` refuses a run whose recipe or data has changed.
    """
    log.info("\n%s", recipe.output)
    _train_starting_model(recipe)
    train(recipe)
    evaluation_set.check_held_out(recipe.output)
    suffix = "-int8" if int8 else ""
    curves_file = Path(recipe.output, f"curves-{evaluation_set.split}{suffix}.json")
    if not curves_file.exists():
        run = _model_run(recipe.output, evaluation_set, int8)
        write_json(curves_file, {"format_version": FORMAT_VERSION, **run._asdict()})
    stored = read_versioned(curves_file, FORMAT_VERSION)
    return _Run(stored["curves"], stored.get("forecast"))  # Headway 0.1.0 stored no forecast.


def _mean_skills(runs: Sequence[_Run]) -> dict[str, Any] | None:
    """Return the mean and standard deviation of each skill, over the runs that have a forecast."""
    forecasts = [run.forecast for run in runs if run.forecast]
    if not forecasts:
        return None
    means = {"label": forecasts[0]["label"]}
    for system in SYSTEMS:
        means[system] = {span: mean_and_sd([forecast[system][span] for forecast in forecasts]) for span in SPANS}
    return means


@dataclass
class _SystemScores:
    """What was measured of one system.

    Attributes:
        runs: The scores of each run, in the order of the seeds.
        errors: [dialogues] The absolute error on each dialogue, averaged over the runs.
        forecast: What `_mean_skills` returns.
    """

    runs: list[dict[str, Any]]
    errors: np.ndarray
    forecast: dict[str, Any] | None

    @classmethod
    def measure(cls, runs: Sequence[_Run], evaluation_set: EvaluationSet) -> "_SystemScores":
        scores = [evaluation_set.scores(run.curves) for run in runs]
        errors_by_run = [evaluation_set.errors(run.curves) for run in runs]
        return cls(scores, np.mean(errors_by_run, axis=0), _mean_skills(runs))

    def by_run(self, metric: str) -> list[Any]:
        """Return the metric's value in each run, or None where it is undefined or was not measured."""
        return [run.get(metric) for run in self.runs]

    def summary(self) -> dict[str, Any]:
        """Return each metric's mean and standard deviation over the runs, followed by the runs themselves."""
        metrics = [metric for metric in TITLES if metric in self.runs[0]]
        averages = {metric: mean_and_sd(self.by_run(metric)) for metric in metrics}
        return {"forecast": self.forecast, **averages, "runs": self.runs}


def _tests_by_seed(first: _SystemScores, second: _SystemScores) -> dict[str, float | None]:
    """Return the p-value of each metric that every run has, pairing the runs by seed as in section 4.2.4."""
    if len(first.runs) != len(second.runs):
        return {}
    p_values = {}
    for metric in TITLES:
        first_values = first.by_run(metric)
        second_values = second.by_run(metric)
        if None not in first_values and None not in second_values:
            p_values[metric] = paired_p(first_values, second_values)
    return p_values


def _pairwise_tests(systems: dict[str, _SystemScores]) -> list[dict[str, Any]]:
    """Test every pair of systems, once with the dialogues as the paired samples and once with the seeds."""
    return [
        {
            "systems": [first, second],
            "mae_by_dialogue": paired_p(systems[first].errors, systems[second].errors),
            "by_seed": _tests_by_seed(systems[first], systems[second]),
        }
        for first, second in combinations(systems, 2)
    ]


def _results(systems: dict[str, _SystemScores], evaluation_set: EvaluationSet, with_validation: bool) -> dict[str, Any]:
    baselines = evaluation_set.baselines(with_validation)
    results: dict[str, Any] = {
        "split": evaluation_set.split,
        "dialogues": len(evaluation_set.dialogues),
        "systems": {name: scores.summary() for name, scores in systems.items()},
        "baselines": {name: evaluation_set.scores(curves) for name, curves in baselines.items()},
        "tests": _pairwise_tests(systems),
    }
    if evaluation_set.raters:
        results["kappa"] = agreement(evaluation_set.raters)
    return results


def compare(
    systems: Sequence[str],
    data: Path,
    output: Path,
    seeds: int = 1,
    split: str = "test",
    sheets: Sequence[Path] = (),
    int8: bool = False,
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    """Score several progression models on the same dialogues, and test the differences between them.

    Args:
        systems: Each is a trained model, or a recipe, which is trained once for each seed.
        data: The folder of a prepared corpus.
        output: The folder for the recipes' runs. Runs that are already there are resumed or reused.
        seeds: How many runs to make of each recipe.
        split: The split to evaluate on.
        sheets: One filled rating sheet for each rater.
        int8: Whether to score in 8 bits.
        overrides: Command-line settings, such as `--optimizer.lr=1e-4`, for every recipe.

    Returns:
        The JSON that `headway compare` prints: the scores of the systems and of the baselines, and the tests.
    """
    recipes = _recipes_to_train(systems, seeds, data, output, overrides)
    trained_models = [name for name in systems if name not in recipes]
    for model in trained_models:
        require_scorer(model)
    all_recipes = [read_info(locate(model))["recipe"] for model in trained_models]
    all_recipes += [seeded[0].model_dump() for seeded in recipes.values()]

    evaluation_set = EvaluationSet(data, split, _shared_outcome(all_recipes), sheets)
    for model in trained_models:
        evaluation_set.check_held_out(model)
    # Every family but the fine-tuned regressor learns from the validation split too. If one does, so does the ridge.
    any_frozen_family = any(recipe["family"] != "progression" for recipe in all_recipes)
    with_validation = any_frozen_family or any(fitted_on_validation(model) for model in trained_models)

    scores = {}
    for name in systems:
        if name in recipes:
            runs = [_recipe_run(recipe, evaluation_set, int8) for recipe in recipes[name]]
        else:
            runs = [_model_run(name, evaluation_set, int8)]
        scores[name] = _SystemScores.measure(runs, evaluation_set)
    return _results(scores, evaluation_set, with_validation)
