"""From a corpus to an agent, by one YAML file. A stage's folder is named by its inputs, so it is made only once."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from headway.apps.pipeline_file import TRAINED_STAGES, PipelineFile
from headway.apps.preparing import prepare_corpus
from headway.apps.stage_folders import StageFolders, record_checksums
from headway.apps.stage_hashes import data_hash, evaluation_hash, training_hash
from headway.core.errors import HeadwayError, import_extra
from headway.core.files import exclusive, read_json, read_versioned, short_hash, write_json
from headway.datamodules.corpus import Corpus
from headway.datamodules.tasks import load_task
from headway.models.loading.location import locate_start
from headway.models.loading.weights_digest import weights_changed, weights_digest
from headway.train.config.settings import AnyRecipe
from headway.train.runs.run_folder import RunFolder
from headway.train.training import train

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
# A stage is summed up by the first of these test metrics that it has, beside the trivial baseline that it should beat.
_HEADLINES = {
    "adapt": {"loss": "unigram_loss"},
    "progression": {"mae": "training_mean_mae"},
    "generator": {"perplexity": "unigram_perplexity"},
    "planner": {"act_f1": "most_frequent_act_f1", "perplexity": "unigram_perplexity"},
}


class Pipeline:
    """Prepares a corpus, trains the models that a YAML file asks for, and evaluates the progression model.

    Making a pipeline checks the whole file, so a mistyped setting fails before the first stage.

    Args:
        file: The YAML file, or the name of a shipped one.
        output: A folder to use in place of the one that the file gives.

    Attributes:
        folder: The pipeline's folder.
        stages: The folder of each stage that `run` has reached.
        goal: The agent's goal. It is the file's, or else the corpus's once that is prepared, or else the task's.
    """

    def __init__(self, file: Path, output: Path | None = None) -> None:
        self._file = PipelineFile(file, output)
        self._settings = self._file.settings
        self.folder = self._settings.output
        self._folders = StageFolders(self.folder)
        self.stages: dict[str, Path] = {}
        self.goal = self._settings.goal or load_task(self._settings.task).goal
        for stage in self._file.trained_stages:
            self._file.recipe(stage)

    def run(self, prune: bool = False) -> dict[str, Any]:
        """Make each stage that does not exist yet, and return the test scores and baselines by stage.

        With `prune`, the stages of earlier runs are then deleted, unless this run's models need them.
        """
        self._check_before_starting()
        self.folder.mkdir(parents=True, exist_ok=True)
        with exclusive(self.folder / ".lock", f"Another pipeline is running in {self.folder}."):
            results = self._run_stages()
            old = self._folders.old(self._needed_paths())
            if prune:
                self._folders.drop(old)
                log.info("Deleted %d old stages.", len(old))
            elif old:
                log.info("%d old stages still hold earlier data and models. --prune deletes them.", len(old))
        return results

    def _run_stages(self) -> dict[str, Any]:
        corpus = self._prepare()
        self.goal = self._settings.goal or corpus.manifest["goal"] or self.goal
        for stage in TRAINED_STAGES:
            if stage in self._file.trained_stages:
                self._train(stage, corpus)
        results = {stage: _test_scores(self.stages[stage]) for stage in self._file.trained_stages}
        if "progression" in self.stages:
            results["evaluation"] = self._evaluate(corpus)
        self._write_notes()
        return results

    def _check_before_starting(self) -> None:
        self._folders.refuse_other_files()
        if self._settings.evaluation.report and "progression" in self._file.trained_stages:
            import_extra("plotly", "maps")  # The report comes last, which is too late to find this missing.

    def _prepare(self) -> Corpus:
        options = self._settings.prepare

        def make(folder: Path) -> None:
            prepare_corpus(out=folder, **dict(options))
            record_checksums(folder)

        inputs_hash = data_hash(options)
        self._folders.refuse_to_leave_edits(self._folders.folder("data", inputs_hash))
        corpus = Corpus(self._ensure_stage("data", inputs_hash, "manifest.json", make))
        counts = corpus.manifest["counts"] | corpus.manifest["splits"]
        log.info("Counts: %s.", ", ".join(f"{count:,} {name}" for name, count in counts.items()))
        return corpus

    def _train(self, stage: str, corpus: Corpus) -> None:
        recipe = self._connected_recipe(stage, corpus)

        def make(folder: Path) -> None:
            train(recipe.model_copy(update={"output": str(folder)}))

        inputs_hash = training_hash(recipe)
        # That hash knows another tool's model only by its name, so new weights under the same name need a new stage.
        base = locate_start(recipe.model.pretrained)
        if base and weights_changed(base, RunFolder(self._folders.folder(stage, inputs_hash)).base_weights()):
            inputs_hash = short_hash([inputs_hash, weights_digest(base)])
        self._ensure_stage(stage, inputs_hash, "summary.json", make)

    def _connected_recipe(self, stage: str, corpus: Corpus) -> AnyRecipe:
        """Return the stage's recipe, with what the earlier stages made as its defaults."""
        defaults = [f"--data.path={corpus.folder}"]
        if stage == "progression" and "adapt" in self.stages:
            if self._file.recipe(stage).family != "progression":
                raise HeadwayError(
                    f"{self._file.path}: `adapt` serves a fine-tuned progression model, such as progression/small."
                )
            defaults.append(f"--model.pretrained={self.stages['adapt']}")
        if stage == "planner":
            has_plans = bool(corpus.manifest["with_plans"])
            defaults += [f"--data.goal={self.goal}", f"--data.plans={has_plans}"]
        return self._file.recipe(stage, defaults)

    def _evaluate(self, corpus: Corpus) -> dict[str, Any]:
        model = self.stages["progression"]
        with_report = self._settings.evaluation.report

        def make(folder: Path) -> None:
            from headway.evaluation.progression.evaluate import evaluate

            report = folder / "report.html" if with_report else None
            scores = evaluate(str(model), corpus.folder, report=report)[0]
            write_json(folder / "scores.json", scores)

        folder = self._ensure_stage("evaluation", evaluation_hash(model, corpus, with_report), "scores.json", make)
        return read_json(folder / "scores.json")

    def _ensure_stage(self, stage: str, inputs_hash: str, last_file: str, make: Callable[[Path], None]) -> Path:
        """Make a stage unless it is finished, point its link to it, and return its folder.

        Args:
            stage: The stage's name.
            inputs_hash: The hash of all that the stage depends on.
            last_file: The file that `make` writes last, which marks the stage as finished.
            make: Makes, or resumes, the stage in the folder that it is given.
        """
        folder = self._folders.folder(stage, inputs_hash)
        self.stages[stage] = folder
        if (folder / last_file).exists():
            log.info("%s: unchanged.", stage)
        else:
            log.info("\n%s", stage)
            make(folder)
        self._folders.use(stage, folder)
        return folder

    def _needed_paths(self) -> list[Path]:
        """Return the stages in use, and what they are made from, since that may lie in an earlier stage."""
        options = self._settings.prepare
        needed = [*self.stages.values(), *filter(None, [options.source, options.outcomes])]
        for stage in self._file.trained_stages:
            as_trained = RunFolder(self.stages[stage]).description()["recipe"]["model"]["pretrained"]
            needed += [Path(as_trained), Path(self._file.recipe(stage).model.pretrained)]
        return needed

    def _write_notes(self) -> None:
        """Write `pipeline.json`, from which `products_of` finds the agent's parts from any working directory."""
        task = self._settings.task
        if Path(task).is_file():
            task = str(Path(task).resolve())
        stages = {stage: str(folder.relative_to(self.folder)) for stage, folder in self.stages.items()}
        notes = {"format_version": FORMAT_VERSION, "agent": {"task": task, "goal": self.goal}, "stages": stages}
        write_json(self.folder / "pipeline.json", notes)


def products_of(folder: Path) -> dict[str, str]:
    """Return the folder of each stage of a finished pipeline by its name, with the agent's "task" and "goal"."""
    if not (folder / "pipeline.json").exists():
        raise HeadwayError(f"{folder} is not the folder of a finished pipeline. Name a model with --agent instead.")
    notes = read_versioned(folder / "pipeline.json", FORMAT_VERSION)
    stages = {stage: str(folder / path) for stage, path in notes["stages"].items()}
    return stages | notes["agent"]


def score_lines(results: dict[str, Any]) -> str:
    """Sum up the results of `Pipeline.run` in one line for each trained stage, and then the evaluation's verdict."""
    lines = ["On the test split, each beside a trivial baseline:\n"]
    for stage, baselines in _HEADLINES.items():
        scores = results.get(stage, {})
        for metric, baseline in baselines.items():
            if metric in scores:
                lines.append(f"  {stage}: {metric} {scores[metric]:.2f}, {baseline} {scores[baseline]:.2f}")
                break
    verdict = results.get("evaluation", {}).get("verdict")  # An evaluation by Headway 0.1.0 has none.
    if verdict:
        lines.append("\nThe progression model:\n")
        lines += [f"  {sentence}" for sentence in verdict]
    return "\n".join(lines)


def _test_scores(run: Path) -> dict[str, float]:
    summary = read_json(run / "summary.json")
    return summary["test"] | summary["baselines"].get("test", {})
