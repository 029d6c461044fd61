"""Reading a pipeline's YAML file: its own settings, and a recipe for each stage that it trains."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from headway.agents.settings import EnvironmentSettings, Lookahead
from headway.core.errors import HeadwayError, first_problem, suggest
from headway.core.files import SHIPPED
from headway.core.yaml_entries import Entry, entry_at_fault, read_entries
from headway.datamodules.settings import PrepareOptions, Settings
from headway.evaluation.trial.settings import TrialOptions
from headway.models.scoring import SCORER_FAMILIES
from headway.train.config.recipe import load_recipe, schema_keys
from headway.train.config.settings import AnyRecipe
from headway.train.reinforce.recipe import ReinforceRecipe
from headway.train.reinforce.settings import TrainingEnvironment

OWN_CORPUS = "<the prepared corpus>"  # The environment, unless the file names another.
# These are the stages that train a model, in the order in which they run, each with the families that it accepts.
TRAINED_STAGES = {
    "adapt": ("adapt",),
    "progression": SCORER_FAMILIES,
    "generator": ("generator",),
    "planner": ("planner",),
    "reinforce": ("reinforce",),
}
SPEAKING_STAGES = ("generator", "planner", "reinforce")  # Their models can be the assistant.
_SECTIONS = ("prepare", "evaluation", "trial")  # The pipeline's other settings are single values.
# As on the command line, these options may be written as names with commas between them.
_LIST_OPTIONS = ("attributes", "sentiment_labels", "assistant", "user", "rollouts")
# The earlier stages supply these later. Until then, they let the recipe be checked.
_PLACEHOLDERS = {"reinforce": ["--model.pretrained=generator", f"--env.path={OWN_CORPUS}"]}
# This matches a flag, with any example of its value. It matches a quoted command whole, since the flags in that stay.
_FLAG = re.compile(
    r"`[^`]*`|(?<![\w-])--(?P<flag>[a-z][\w-]*(?:\.[a-z_]+)*)"
    r"(?: (?P<value>'[^']*'|\S*[=,]\S*\w|(?:none|true|false|\d+|[A-Z]{2,})\b))?"
)


class _Evaluation(Settings):
    report: bool = Field(True, description="write the progression model's evaluation as an HTML page too")


class _TrialEnvironment(EnvironmentSettings):
    path: str = Field(
        OWN_CORPUS,
        min_length=1,
        description="the environment: deal, a prepared corpus, a file of role cards or a Python file",
    )


class TrialStage(TrialOptions):
    """The settings of the `trial` stage.

    Attributes:
        env: The environment. What it leaves unset follows the `reinforce` stage, except for the user and the outcome
            model, which should be held out.
    """

    env: _TrialEnvironment = _TrialEnvironment()
    rollouts: list[str] = Field(
        [], description="the modes of rollouts, such as 2x2x3, in which each generator also plays"
    )

    @field_validator("rollouts")
    @classmethod
    def _are_modes(cls, modes: list[str]) -> list[str]:
        try:
            lookaheads = [Lookahead.parse(mode) for mode in modes]
        except HeadwayError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return [mode for mode in dict.fromkeys(map(str, lookaheads)) if mode != "none"]


class PipelineSettings(Settings):
    """What a pipeline's file says outside the sections of its trained stages.

    Attributes:
        prepare: The options of `headway prepare`.
        evaluation: Whether the progression model's evaluation includes an HTML report.
        trial: The trial of the agents that the pipeline makes, if there is one.
    """

    output: Path = Field(description="the pipeline's folder, which is checkpoints/NAME for NAME.yaml unless it is set")
    task: str | None = Field(
        None,
        description="the agent's task, as a shipped name or a file; null follows the corpus, and is general "
        "for your own logs",
    )
    goal: str | None = Field(None, description="the agent's goal; null is the corpus's goal, or else the task's")
    prepare: PrepareOptions
    evaluation: _Evaluation = _Evaluation()
    trial: TrialStage | None = None


class PipelineFile:
    """A pipeline's YAML file, or the shipped one of that name. `output` replaces the folder that the file gives.

    Attributes:
        path: The file.
        settings: The pipeline's own settings.
        trained_stages: The stages that the file asks to train, in its own order.
    """

    def __init__(self, path: Path, output: Path | None = None) -> None:
        shipped = SHIPPED / "pipelines" / f"{path}.yaml"
        self.path = shipped if shipped.is_file() and not path.is_file() else path
        self._stage_entries: dict[str, list[Entry]] = {}
        own_entries = []
        for entry in read_entries(self.path):
            section, _, key = entry.key.partition(".")
            if section in TRAINED_STAGES:
                # `planner: NAME` is short for `planner: {recipe: NAME}`.
                self._stage_entries.setdefault(section, []).append(entry._replace(key=key or "recipe"))
            elif section in PipelineSettings.model_fields:
                own_entries.append(entry)
            else:
                hint = suggest(section, [*PipelineSettings.model_fields, *TRAINED_STAGES])
                raise entry.error(f"a pipeline has no key '{section}'. {hint}")
        self.settings = _validated_settings(own_entries, self.path, output)
        self.trained_stages = list(self._stage_entries)
        self._refuse_stages_without_a_model(own_entries)

    def _refuse_stages_without_a_model(self, own_entries: Sequence[Entry]) -> None:
        stages = set(self.trained_stages)
        reinforce = self._stage_entries.get("reinforce", [])
        if reinforce and not self.sets("reinforce", "model.pretrained") and not stages & {"generator", "planner"}:
            raise reinforce[0].error("`reinforce` needs a `generator` or a `planner` stage to improve.")
        if self.settings.trial:
            trial = next(entry for entry in own_entries if entry.key.partition(".")[0] == "trial")
            if stages.isdisjoint(SPEAKING_STAGES):
                raise trial.error("`trial` needs a `generator` or a `planner` stage to try.")
            if self.settings.trial.rollouts and "generator" not in stages:
                raise trial.error("`trial.rollouts` needs a `generator` stage.")

    def sets(self, stage: str, key: str) -> bool:
        """Say whether the file itself gives one of a trained stage's settings."""
        return any(entry.key == key for entry in self._stage_entries.get(stage, []))

    def recipe(self, stage: str, defaults: Sequence[str] = ()) -> AnyRecipe:
        """Load a trained stage's recipe, which is STAGE/small unless the file names another.

        Args:
            stage: One of `trained_stages`.
            defaults: Overrides in the form of the command line. The stage's settings in the file win over them.
        """
        entries = self._stage_entries[stage]
        named = next((entry.value for entry in entries if entry.key == "recipe"), None)
        name = str(named or f"{stage}/small")
        settings = [entry for entry in entries if entry.key != "recipe"]
        recipe = load_recipe(name, [*_PLACEHOLDERS.get(stage, []), *defaults], settings)
        if recipe.family not in TRAINED_STAGES[stage]:
            raise entries[0].error(f"{name} is no recipe for the {stage} stage.")
        return recipe

    @contextmanager
    def naming_keys(self, section: str) -> Iterator[None]:
        """Within the block, have errors and notes name this section's keys where they would name a command's flags."""
        schemas: dict[str, type[Settings]] = {"prepare": PrepareOptions, "trial": TrialStage}
        keys = dict(schema_keys(schemas.get(section) or type(self.recipe(section))))

        def as_key(found: re.Match[str]) -> str:
            key = (found["flag"] or "").replace("-", "_")
            if key not in keys or key == "output":  # The pipeline chooses each stage's folder.
                return found[0]
            return f"`{section}.{key}: {found['value']}`" if found["value"] else f"`{section}.{key}`"

        def reword(record: logging.LogRecord) -> bool:
            record.msg = _FLAG.sub(as_key, record.getMessage())
            record.args = None
            return True

        handlers = list(logging.getLogger("headway").handlers)
        for handler in handlers:
            handler.addFilter(reword)
        try:
            yield
        except HeadwayError as error:
            error.args = (_FLAG.sub(as_key, str(error)),)
            raise
        finally:
            for handler in handlers:
                handler.removeFilter(reword)

    def training_environment(self) -> TrainingEnvironment:
        """Return the `env` of the `reinforce` stage as the file states it."""
        recipe = self.recipe("reinforce")
        assert isinstance(recipe, ReinforceRecipe)
        return recipe.env


def _validated_settings(entries: Sequence[Entry], file: Path, output: Path | None) -> PipelineSettings:
    settings: dict[str, Any] = {"output": Path("checkpoints", file.stem)}
    for entry in entries:
        section, _, key = entry.key.partition(".")
        value = entry.as_typed  # Pydantic converts the text wherever the setting is no string.
        if key in _LIST_OPTIONS and isinstance(value, str):
            value = [name.strip() for name in value.split(",")]
        if key:
            if section not in _SECTIONS:
                raise entry.error(f"'{section}' takes one value, and has no key '{key}'.")
            if not isinstance(settings.setdefault(section, {}), dict):
                raise entry.error(f"'{section}' is set twice.")
            if section == "trial" and key.partition(".")[0] == "env":
                # `env: NAME` is short for `env: {path: NAME}`.
                settings[section].setdefault("env", {})[key.partition(".")[2] or "path"] = value
            else:
                settings[section][key] = value
        elif section == "trial" and value is None:
            settings.setdefault(section, {})  # The heading alone asks for a trial with the defaults.
        elif section == "prepare":
            settings[section] = {"corpus": value}  # `prepare: NAME` is short for `prepare: {corpus: NAME}`.
        else:
            settings[section] = value
    if output:
        settings["output"] = output
    try:
        return PipelineSettings.model_validate(settings)
    except ValidationError as error:
        at_fault = entry_at_fault(error, entries)
        origin = at_fault.origin if at_fault else file
        raise HeadwayError(f"{origin}: {first_problem(error)}.") from None
