"""From a corpus to an agent, by one YAML file. A stage's folder is named by its inputs, so it is made only once."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from headway.apps.preparing import prepare_corpus
from headway.core.errors import HeadwayError, first_problem, import_extra, suggest
from headway.core.files import SHIPPED, read_json, read_versioned, sha256, short_hash, write_json
from headway.core.yaml_entries import Entry, entries_of, yaml_source
from headway.datamodules.corpus import Corpus
from headway.datamodules.settings import Preparing, Settings
from headway.datamodules.tasks import load_task
from headway.models.loading.location import identity
from headway.models.scoring import SCORER_FAMILIES
from headway.train.config.recipe import load_recipe
from headway.train.config.settings import AnyRecipe
from headway.train.training import train

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
TRAINED = {"adapt": ("adapt",), "progression": SCORER_FAMILIES, "generator": ("generator",), "planner": ("planner",)}
# For each stage: its test metrics, the first that it has being shown, and the trivial baseline that each should beat.
_HEADLINES = {
    "adapt": {"loss": "unigram_loss"},
    "progression": {"mae": "training_mean_mae"},
    "generator": {"perplexity": "unigram_perplexity"},
    "planner": {"act_f1": "most_frequent_act_f1", "perplexity": "unigram_perplexity"},
}
_LISTS = ("attributes", "sentiment_labels", "assistant", "user")


class _Evaluation(Settings):
    report: bool = True


class _Plan(Settings):
    output: Path
    task: str = "support"
    goal: str | None = None
    prepare: Preparing
    evaluation: _Evaluation = _Evaluation()


def products_of(folder: Path) -> dict[str, str]:
    """A finished pipeline's task and goal, and the folder of each stage."""
    if not (folder / "pipeline.json").exists():
        raise HeadwayError(f"{folder} is not the folder of a finished pipeline. Name a model with --agent instead.")
    notes = read_versioned(folder / "pipeline.json", FORMAT_VERSION)
    return {stage: str(folder / path) for stage, path in notes["stages"].items()} | notes["agent"]


def score_lines(results: dict[str, Any]) -> str:
    lines = ["On the test split, each beside a trivial baseline:\n"]
    for stage, pairs in _HEADLINES.items():
        scores = results.get(stage, {})
        known = [
            f"{ours} {scores[ours]:.2f}, {other} {scores[other]:.2f}" for ours, other in pairs.items() if ours in scores
        ]
        lines += [f"  {stage}: {line}" for line in known[:1]]
    return "\n".join(lines)


def _checksums(path: Path | None) -> list[str]:
    files = [] if path is None else sorted(path.rglob("*")) if path.is_dir() else [path]
    return [sha256(file) for file in files if file.is_file()]


class Pipeline:
    def __init__(self, file: Path, output: Path | None = None) -> None:
        shipped = SHIPPED / "pipelines" / f"{file}.yaml"
        self.file = file = shipped if not file.is_file() and shipped.is_file() else file
        with yaml_source(file) as root:
            entries = list(entries_of(root, "", str(file), file))
        self._settings: dict[str, list[Entry]] = {}
        tree: dict[str, Any] = {"output": Path("checkpoints", file.stem)}
        for entry in entries:
            section, _, key = entry.key.partition(".")
            value = entry.text if entry.text and entry.value is not None else entry.value  # pydantic converts it
            if section in TRAINED:
                self._settings.setdefault(section, []).append(entry._replace(key=key or "recipe"))
            elif section not in _Plan.model_fields:
                hint = suggest(section, [*_Plan.model_fields, *TRAINED])
                raise HeadwayError(f"{entry.origin}: a pipeline has no key '{section}'. {hint}")
            elif not key:
                tree[section] = {"corpus": value} if section == "prepare" else value
            else:
                listed = key in _LISTS and isinstance(value, str)
                tree.setdefault(section, {})[key] = [name.strip() for name in value.split(",")] if listed else value
        try:
            self.plan = _Plan.model_validate(tree | ({"output": output} if output else {}))
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"][:2]))
            origin = next((entry.origin for entry in entries if entry.key == place), file)
            raise HeadwayError(f"{origin}: {first_problem(error)}.") from None
        self.folder, self.stages = self.plan.output, dict[str, Path]()
        self.goal = self.plan.goal or load_task(self.plan.task).goal
        for stage in self._settings:  # a mistyped setting fails before the first stage
            self._recipe(stage)

    def _recipe(self, stage: str, *defaults: str) -> AnyRecipe:
        entries = self._settings[stage]
        name = next((entry.value for entry in entries if entry.key == "recipe"), None) or f"{stage}/small"
        recipe = load_recipe(str(name), defaults, [entry for entry in entries if entry.key != "recipe"])
        if recipe.family not in TRAINED[stage]:
            raise HeadwayError(f"{entries[0].origin}: {name} is no recipe for the {stage} stage.")
        return recipe

    def _stage(self, name: str, inputs: Any, last_file: str, make: Callable[[Path], Any]) -> Path:
        folder = self.stages[name] = self.folder / "stages" / f"{name}-{short_hash(inputs)}"
        if (folder / last_file).exists():
            log.info("%s: unchanged.", name)
        else:
            log.info("\n%s", name)
            make(folder)
        link = self.folder / name
        if link.is_symlink():
            link.unlink()
        link.symlink_to(folder.relative_to(self.folder))
        return folder

    def _train(self, stage: str, data: Corpus) -> None:
        defaults = [f"--data.path={data.folder}"]
        if stage == "progression" and "adapt" in self.stages:
            if self._recipe(stage).family != "progression":
                raise HeadwayError(
                    f"{self.file}: `adapt` serves a fine-tuned progression model, such as progression/small."
                )
            defaults.append(f"--model.pretrained={self.stages['adapt']}")
        if stage == "planner":
            defaults += [f"--data.goal={self.goal}", f"--data.plans={bool(data.manifest['with_plans'])}"]
        recipe = self._recipe(stage, *defaults)
        free: Any = {"output": True, "wandb": True, "checkpoint": True, "data": {"path"}, "model": {"pretrained"}}
        inputs = (
            recipe.model_dump(exclude=free),
            identity(recipe.model.pretrained),
            Corpus(recipe.data.path).checksums(),
        )
        self._stage(stage, inputs, "summary.json", lambda run: train(recipe.model_copy(update={"output": str(run)})))

    def _evaluate(self, folder: Path) -> None:
        from headway.evaluation.progression.evaluate import evaluate

        report = folder / "report.html" if self.plan.evaluation.report else None
        write_json(
            folder / "scores.json", evaluate(str(self.stages["progression"]), self.stages["data"], report=report)[0]
        )

    def run(self) -> dict[str, Any]:
        """Return each trained stage's test scores and baselines."""
        options, taken = self.plan.prepare, ("data", "evaluation", *TRAINED)
        for path in (self.folder / name for name in taken):
            if path.exists() and not path.is_symlink():
                raise HeadwayError(f"{path} exists, and no pipeline made it. Choose another `output`.")
        if self.plan.evaluation.report and "progression" in self._settings:
            import_extra("plotly", "maps")
        inputs = (
            options.model_dump(mode="json", exclude={"source", "outcomes"}),
            *map(_checksums, (options.source, options.outcomes)),
        )
        data = Corpus(
            self._stage("data", inputs, "manifest.json", lambda out: prepare_corpus(out=out, **dict(options)))
        )
        counts = data.manifest["counts"] | data.manifest["splits"]
        log.info("Counts: %s.", ", ".join(f"{count:,} {name}" for name, count in counts.items()))
        self.goal = self.plan.goal or data.manifest["goal"] or self.goal
        for stage in filter(self._settings.__contains__, TRAINED):
            self._train(stage, data)
        summaries = {stage: read_json(self.stages[stage] / "summary.json") for stage in self._settings}
        results = {stage: found["test"] | found["baselines"].get("test", {}) for stage, found in summaries.items()}
        if "progression" in self.stages:
            scored = [self.stages["progression"].name, data.checksums(), self.plan.evaluation.report]
            results["evaluation"] = read_json(
                self._stage("evaluation", scored, "scores.json", self._evaluate) / "scores.json"
            )
        task = self.plan.task if not Path(self.plan.task).is_file() else str(Path(self.plan.task).resolve())
        stages = {name: str(path.relative_to(self.folder)) for name, path in self.stages.items()}
        notes = {"format_version": FORMAT_VERSION, "agent": {"task": task, "goal": self.goal}, "stages": stages}
        write_json(self.folder / "pipeline.json", notes)
        return results
