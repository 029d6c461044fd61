"""From a corpus to an agent, by one YAML file. A stage's folder is named by its inputs, so it is made only once."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headway.agents.backend import kind_of, try_endpoints
from headway.agents.backends.base import BackendOptions
from headway.agents.settings import EnvironmentSettings
from headway.apps.pipeline_file import OWN_CORPUS, SPEAKING_STAGES, TRAINED_STAGES, PipelineFile
from headway.apps.preparing import prepare_corpus
from headway.apps.stages.folders import StageFolders, record_checksums
from headway.apps.stages.hashes import data_hash, evaluation_hash, halves_hash, training_hash, trial_hash
from headway.apps.stages.products import write_products
from headway.apps.stages.trial import run_trial_stage, trial_environment
from headway.core.errors import HeadwayError, import_extra
from headway.core.files import exclusive, read_json, read_versioned, short_hash, write_json
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.tasks import GENERAL, default_task_name, load_task
from headway.datamodules.text.prompts import ACT_MEANINGS
from headway.evaluation.trial.halves import Half, cross_fit, halves_in
from headway.evaluation.trial.measuring import corpus_of, needs_outcome_model, outcome_recipe_named, user_recipe_named
from headway.models.loading.location import (
    FROM_SCRATCH,
    PIPELINE_FORMAT_VERSION,
    locate,
    locate_start,
    read_info,
)
from headway.models.loading.trained_task import trained_task
from headway.models.loading.weights_digest import weights_changed, weights_digest
from headway.train.config.settings import AnyRecipe
from headway.train.runs.run_folder import RunFolder
from headway.train.training import train

if TYPE_CHECKING:
    from headway.evaluation.trial.presenting import Trial

log = logging.getLogger(__name__)
_TUNED_STAGES = ("adapt", "generator", "planner")  # A language model's baseline is its own base, unless that is random.


class Pipeline:
    """Prepares a corpus, trains the models that a YAML file asks for, and measures them.

    Making a pipeline checks the whole file, so a mistyped setting fails before the first stage.

    Args:
        file: The YAML file, or the name of a shipped one.
        output: A folder to use in place of the one that the file gives.

    Attributes:
        folder: The pipeline's folder.
        stages: The folder of each stage that `run` has reached.
        task: The agent's task. It is the file's, or else the one that suits the corpus once that is prepared.
        goal: The agent's goal. It is the file's, or else the corpus's once that is prepared, or else the task's.
        trial: The trial, once `run` has made one.
    """

    def __init__(self, file: Path, output: Path | None = None) -> None:
        self._file = PipelineFile(file, output)
        self._settings = self._file.settings
        self.folder = self._settings.output
        self._folders = StageFolders(self.folder)
        self.stages: dict[str, Path] = {}
        self.task = self._settings.task or GENERAL
        self.goal = self._settings.goal or load_task(self.task).goal
        self.trial: Trial | None = None
        for stage in self._file.trained_stages:
            self._file.recipe(stage)

    @property
    def has_agent(self) -> bool:
        """Whether one of its stages trains a model that can be talked to."""
        return any(stage in SPEAKING_STAGES for stage in self._file.trained_stages)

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
        with self._file.naming_keys("prepare"):
            corpus = self._prepare()
        self._choose_task(corpus)
        for stage in TRAINED_STAGES:
            if stage in self._file.trained_stages:
                with self._file.naming_keys(stage):
                    self._train(stage, corpus)
        if "planner" in self.stages:
            self._take_task_of_planner()
        results = {stage: _test_scores(self.stages[stage]) for stage in self._file.trained_stages}
        if "progression" in self.stages:
            results["evaluation"] = self._evaluate(corpus)
        self._write_notes()  # The agent can be used even if what follows fails.
        for stage, found in self._against_untuned(corpus, results).items():
            results[stage]["against_untuned"] = found
        if self._settings.trial:
            with self._file.naming_keys("trial"):
                self.trial = self._try_agents(corpus)
            results["trial"] = self.trial.results
            self._write_notes()
        return results

    def _choose_task(self, corpus: Corpus) -> None:
        if not self._settings.task:
            self.task = default_task_name(read_dialogues(corpus.file("train")), corpus.manifest["corpus"])
            guard = "on" if load_task(self.task).safety else "off"
            log.info(
                "The agent's task is '%s', with the safety guard %s. To change it, set `task` in %s.",
                self.task,
                guard,
                self._file.path,
            )
        self.goal = self._settings.goal or corpus.manifest["goal"] or load_task(self.task).goal

    def _take_task_of_planner(self) -> None:
        """Have the planner asked as it was tuned, unless the file states a goal or a task of its own."""
        tuned = trained_task(self.stages["planner"])
        if tuned and not self._settings.goal:
            self.goal = tuned.goal
        if not self._settings.task:
            self.task = self._file.recipe("planner").model_dump()["data"]["task"] or self.task

    def _check_before_starting(self) -> None:
        stages = ["data", "evaluation", *self._file.trained_stages]
        if self._settings.trial or "reinforce" in stages:
            stages += ["halves", "trial"]
        self._folders.refuse_other_files(stages)
        for env in self._named_environments():
            if env.path != OWN_CORPUS and not corpus_of(env) and not env.location.is_file():
                raise HeadwayError(f"{self._file.path}: there is no environment {env.path}.")
        if self._guides_the_trial() and "progression" not in stages:
            raise HeadwayError(f"{self._file.path}: here `trial.rollouts` needs a `progression` stage to choose by.")
        if self._settings.evaluation.report and "progression" in self._file.trained_stages:
            import_extra("plotly", "maps")  # The report comes last, which is too late to find this missing.
        if not self.folder.exists():  # A pipeline that has run may have no more need of its endpoints.
            models = [model for env in self._named_environments() for model in (env.user, env.judge)]
            if any(model and not kind_of(model).local for model in models):
                asyncio.run(try_endpoints(BackendOptions(), *models))

    def _named_environments(self) -> list[EnvironmentSettings]:
        """Return the environments of `reinforce` and `trial`, as the file states them."""
        trial = self._settings.trial
        environments: list[EnvironmentSettings] = [trial.env] if trial else []
        if "reinforce" in self._file.trained_stages:
            environments.append(self._file.training_environment())
        return environments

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
        if stage == "progression" and self._lacks_needed_forecast(self._folders.folder(stage, inputs_hash)):
            inputs_hash = short_hash([inputs_hash, "with a forecast"])
        self._ensure_stage(stage, inputs_hash, "summary.json", make)

    def _lacks_needed_forecast(self, run: Path) -> bool:
        """Say whether a progression stage is one that Headway 0.1.0 stored, and a later stage needs its forecast."""
        if not RunFolder(run).summary() or "forecast" in read_info(locate(run)):
            return False
        link = (self.folder / "progression").absolute()
        outcome_models = [Path(env.progression).absolute() for env in self._named_environments() if env.progression]
        return link in outcome_models or self._guides_the_trial()

    def _connected_recipe(self, stage: str, corpus: Corpus) -> AnyRecipe:
        """Return the stage's recipe, with what the earlier stages made as its defaults."""
        if stage == "reinforce":
            return self._file.recipe(stage, self._training_defaults(corpus))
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
            task = load_task(self.task)
            # Naming any other task would only rename the stages that users have stored.
            if task.system_prompt or task.acts.keys() - ACT_MEANINGS.keys():
                defaults.append(f"--data.task={self.task}")
        return self._file.recipe(stage, defaults)

    def _start_of_training(self) -> str | None:
        """Return the stage that `reinforce` improves, unless the file names another model."""
        if self._file.sets("reinforce", "model.pretrained"):
            return None
        return "generator" if "generator" in self._file.trained_stages else "planner"

    def _training_defaults(self, corpus: Corpus) -> list[str]:
        """Connect `reinforce` to its start. On the corpus it meets the first half alone, so the second can measure."""
        start = self._start_of_training()
        defaults = [f"--model.pretrained={self.stages[start]}"] if start else []
        env = self._file.training_environment()
        if env.path != OWN_CORPUS:
            return defaults
        first, _ = self._halves(corpus)
        if self._learns_outcome(corpus):
            defaults += [f"--env.path={first.data}", f"--env.progression={env.progression or first.outcome}"]
        else:
            defaults.append(f"--env.path={corpus.folder}")
        if env.user is None:
            defaults.append(f"--env.user={first.user}")
            if "generator" in self.stages and env.validation_user is None and not env.partners:
                defaults.append(f"--env.validation_user={self.stages['generator']}")
        return defaults

    def _learns_outcome(self, corpus: Corpus) -> bool:
        trial = self._settings.trial
        return needs_outcome_model(corpus, logs_only=bool(trial and trial.logs_only))

    def _halves(self, corpus: Corpus) -> tuple[Half, Half]:
        """Make the `halves` stage, whose models have the recipes of the `generator` and `progression` stages."""
        if "halves" in self.stages:
            return halves_in(self.stages["halves"])
        own = {
            stage: self._connected_recipe(stage, corpus)
            for stage in ("generator", "progression")
            if stage in self.stages
        }
        user = own.get("generator") or user_recipe_named(None, corpus)
        outcome = None
        if self._learns_outcome(corpus):
            outcome = own.get("progression") or outcome_recipe_named(None, corpus)

        def make(folder: Path) -> None:
            cross_fit(corpus, folder, user, outcome, for_training=True)

        inputs_hash = halves_hash(corpus, [user, outcome])
        return halves_in(self._ensure_stage("halves", inputs_hash, "first/user/summary.json", make))

    def _guides_the_trial(self) -> bool:
        """Say whether the trial's rollouts choose by the `progression` stage, as they do outside a corpus."""
        trial = self._settings.trial
        if not (trial and trial.rollouts):
            return False
        env = trial_environment(self._file)
        return env.path != OWN_CORPUS and corpus_of(env) is None

    def _try_agents(self, corpus: Corpus) -> "Trial":
        """Run the `trial` stage. It is never skipped, since its journals know best what is still to be played."""
        env = trial_environment(self._file)
        if env.path == OWN_CORPUS:
            env = env.model_copy(update={"path": str(corpus.folder)})
        speakers: dict[str, str] = {stage: str(self.stages[stage]) for stage in SPEAKING_STAGES if stage in self.stages}
        if "reinforce" in self.stages and not self._start_of_training():
            speakers = {"start": self._file.recipe("reinforce").model.pretrained} | speakers

        models = {}
        is_cross_fitted = env.user is None or (env.progression is None and self._learns_outcome(corpus))
        if env.location == corpus.folder and is_cross_fitted:
            self._halves(corpus)
            models["halves"] = str(self.stages["halves"])
        if self._guides_the_trial():
            models["guide"] = str(self.stages["progression"])

        read = [folder for stage, folder in self.stages.items() if stage not in ("evaluation", "trial")]
        folder = self._folders.folder("trial", trial_hash(read))
        log.info("\ntrial")
        trial = run_trial_stage(self._file, env, speakers, folder, self.folder / "data", **models)
        self.stages["trial"] = folder
        self._folders.use("trial", folder)
        return trial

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

    def _against_untuned(self, corpus: Corpus, test_scores: dict[str, Any]) -> dict[str, Any]:
        """Return, for each stage that tuned a language model, how that compares with its base on the test split.

        The results are kept under the names of the stages' folders, which stand for the models and their data.
        """
        file = self.folder / "against-untuned.json"
        kept = read_versioned(file, PIPELINE_FORMAT_VERSION)["stages"] if file.exists() else {}
        found = {}
        for stage in _TUNED_STAGES:
            if not test_scores.get(stage):
                continue
            run = self.stages[stage]
            recipe = self._file.recipe(stage)
            if recipe.model.pretrained.startswith(FROM_SCRATCH):
                continue
            if run.name not in kept:
                from headway.evaluation.language.evaluate import LanguageOptions, evaluate_language_model

                options = LanguageOptions(limit=recipe.data.max_eval_dialogues, replies=0)
                kept[run.name] = evaluate_language_model(run, corpus.folder, options, recipe.model.pretrained).results
                write_json(file, {"format_version": PIPELINE_FORMAT_VERSION, "stages": kept})
            found[stage] = kept[run.name]
        return found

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
        write_products(self.folder, self.stages, self.task, self.goal)


def _test_scores(run: Path) -> dict[str, Any]:
    summary = read_json(run / "summary.json")
    return summary["test"] | summary["baselines"].get("test", {})
