"""Several progression recipes over several seeds, with paired t-tests: the progression paper's tables 1 and 2."""

import logging
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from headway.core.errors import HeadwayError
from headway.core.files import read_versioned, write_json
from headway.evaluation.progression.manual_metrics import agreement
from headway.evaluation.progression.scores import EvaluationSet, traces_of
from headway.evaluation.reports.tables import TITLES
from headway.evaluation.statistics import mean_and_sd, paired_p
from headway.models.loading.location import locate, read_info
from headway.models.scoring import SCORER_FAMILIES, load_scorer, require_scorer
from headway.train.config.recipe import is_recipe, load_recipe, shipped_names
from headway.train.config.settings import AnyRecipe
from headway.train.training import train

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
Curves = list[list[float]]


def _recipes(name: str, seeds: int, data: Path, output: Path, overrides: Sequence[str]) -> list[AnyRecipe]:
    folder = output / (name if name in shipped_names() else Path(name).stem)
    places = ([f"--data.path={data}", f"--seed={seed}", f"--output={folder}/seed-{seed}"] for seed in range(seeds))
    recipes = [load_recipe(name, [*overrides, *place]) for place in places]
    if recipes[0].family not in SCORER_FAMILIES:
        raise HeadwayError(f"{name} is a recipe of the {recipes[0].family} family, and makes no progression model.")
    return recipes


def _train_start(recipe: AnyRecipe) -> None:
    """Make the run that the recipe starts from, if that is a shipped recipe's."""
    start = recipe.model.pretrained
    if (name := start.removeprefix("checkpoints/")) in shipped_names() and not Path(start, "summary.json").exists():
        log.info("\n%s, from which %s starts", name, recipe.output)
        train(load_recipe(name))


def _curves(model: str, evaluation_set: EvaluationSet, int8: bool) -> Curves:
    return [
        trace.values.tolist() for trace in traces_of(load_scorer(model, int8, cache=True), evaluation_set.histories)
    ]


def _trained_curves(recipe: AnyRecipe, evaluation_set: EvaluationSet, int8: bool) -> Curves:
    """`train` refuses a run whose recipe or data has changed, so curves that were kept in it still hold."""
    log.info("\n%s", recipe.output)
    _train_start(recipe)
    train(recipe)
    evaluation_set.admit(recipe.output)
    kept = Path(recipe.output, f"curves-{evaluation_set.split}{'-int8' * int8}.json")
    if not kept.exists():
        write_json(kept, {"format_version": FORMAT_VERSION, "curves": _curves(recipe.output, evaluation_set, int8)})
    return read_versioned(kept, FORMAT_VERSION)["curves"]


def _seed_tests(first: list[dict[str, Any]], second: list[dict[str, Any]]) -> dict[str, float | None]:
    metrics = [m for m in TITLES if len(first) == len(second) and all(r.get(m) is not None for r in first + second)]
    return {metric: paired_p([run[metric] for run in first], [run[metric] for run in second]) for metric in metrics}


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
    """Each system is a recipe, which is trained once for each seed, or a trained model."""
    recipes = {name: _recipes(name, seeds, data, output, overrides) for name in systems if is_recipe(name)}
    if overrides and not recipes:
        raise HeadwayError(f"Unexpected '{overrides[0]}': there is no recipe for it to override.")
    if len({runs[0].output for runs in recipes.values()}) < len(recipes):
        raise HeadwayError("Two of the recipe files have the same name, so their runs would share a folder.")
    ready = [name for name in systems if name not in recipes and require_scorer(name)]
    stored = [read_info(locate(name))["recipe"] for name in ready] + [r[0].model_dump() for r in recipes.values()]
    outcomes = {recipe["data"]["outcome"] for recipe in stored}
    if len(outcomes) > 1:
        raise HeadwayError(f"The systems learn different outcomes: {', '.join(sorted(map(str, outcomes)))}.")
    evaluation_set = EvaluationSet(data, split, outcomes.pop(), sheets)
    with_validation = any(
        [evaluation_set.admit(name) for name in ready] + [r["family"] != "progression" for r in stored]
    )
    curves = {
        name: [_trained_curves(r, evaluation_set, int8) for r in recipes[name]]
        if name in recipes
        else [_curves(name, evaluation_set, int8)]
        for name in systems
    }
    runs = {name: [evaluation_set.scores(run) for run in found] for name, found in curves.items()}
    errors = {name: np.mean([evaluation_set.errors(run) for run in found], axis=0) for name, found in curves.items()}
    return {
        "split": split,
        "dialogues": len(evaluation_set.dialogues),
        "systems": {
            name: {m: mean_and_sd([run[m] for run in scored]) for m in TITLES if m in scored[0]} | {"runs": scored}
            for name, scored in runs.items()
        },
        "baselines": {
            name: evaluation_set.scores(theirs) for name, theirs in evaluation_set.baselines(with_validation).items()
        },
        "tests": [
            {
                "systems": [first, second],
                "mae_by_dialogue": paired_p(errors[first], errors[second]),
                "by_seed": _seed_tests(runs[first], runs[second]),
            }
            for first, second in combinations(runs, 2)
        ],
        **({"kappa": agreement(evaluation_set.raters)} if evaluation_set.raters else {}),
    }
