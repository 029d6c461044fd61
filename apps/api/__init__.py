"""Headway from Python: one function for each main command, on paths, lists or DataFrames.

    from headway.apps import api

    corpus = api.prepare(frame, "data/chats", outcome="resolved")
    run = api.train("progression/best", corpus)
    scored = api.score_rows(run, new_frame)

Each blocks until it is done, also inside a running event loop, and raises `HeadwayError` for a fault in its input. The
commands call these functions. So that they start quickly, and refuse a wrong argument at once, each imports what it
needs only when it needs it. The package may import all that `apps` may.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, Unpack

from headway.apps.api.notebooks import run_blocking
from headway.apps.api.options import (
    ChatOptions,
    ComparisonOptions,
    CorpusOptions,
    EvaluationOptions,
    ScoreOptions,
    TrialOptions,
    check_keywords,
    flag_of,
)
from headway.apps.api.results import PreparedCorpus, Results, Run
from headway.apps.api.sources import Log, PathLike, as_file, corpus_path, json_value, open_log, with_scores
from headway.core.console import reporting
from headway.core.errors import HeadwayError

if TYPE_CHECKING:
    from pandas import DataFrame

    from headway.train.publish.gguf import GgufConverter

__all__ = [
    "HeadwayError",
    "PreparedCorpus",
    "Results",
    "Run",
    "compare",
    "dry_run",
    "evaluate",
    "export",
    "prepare",
    "push",
    "score",
    "score_rows",
    "stream_scores",
    "train",
    "trial",
]
_SPEAKING_STAGES = ("reinforce", "planner", "generator")  # The first of these that a pipeline has is its agent.


def prepare(
    source: Log | None, out: PathLike, *, corpus: str = "table", **options: Unpack[CorpusOptions]
) -> PreparedCorpus:
    """Turn chat logs into training, validation and test files, as `headway prepare` does.

    Args:
        source: The logs: a file, a folder, a DataFrame or a list. With None, a published corpus is downloaded.
        out: The folder to write, which must be new or empty.
        corpus: "table" for any chat log, "dialogues" for Headway's own format, "hub" if `source` names a data set on
            the Hub, or a published corpus, such as "p4g".
        options: The command's other flags, such as `outcome="resolved"`.
    """
    return PreparedCorpus(Path(out), _prepare(source, Path(out), corpus, dict(options)))


def dry_run(source: Log | None, *, corpus: str = "table", **options: Unpack[CorpusOptions]) -> None:
    """Show what `prepare` would understand of the logs, and write nothing."""
    _prepare(source, None, corpus, dict(options))


@reporting()
def _prepare(source: Log | None, out: Path | None, corpus: str, options: dict[str, Any]) -> dict[str, Any]:
    from headway.apps.preparing import prepare_corpus

    check_keywords(options, CorpusOptions)
    with ExitStack() as files:
        if options.get("outcomes") is not None:
            options["outcomes"] = files.enter_context(as_file(options["outcomes"], "outcomes"))
        file = None if source is None else files.enter_context(as_file(source))
        return prepare_corpus(corpus, out, file, **json_value(options))


@reporting()
def train(
    recipe: PathLike,
    data: PathLike | None = None,
    output: PathLike | None = None,
    *,
    model: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train a recipe in this process, as `headway train` does. The same call, made again, resumes a stopped run.

    Args:
        recipe: A shipped recipe, such as "progression/best", or a YAML file.
        data: A prepared corpus, in place of the recipe's.
        output: The run's folder. The default is under `checkpoints/`, and is named after the recipe.
        model: The model to start from, in place of the recipe's.
        settings: Any other settings, nested or with dots, such as `{"optimizer.lr": 1e-4}`.
    """
    from headway.core.yaml_entries import entries_of_mapping
    from headway.train.config.recipe import load_recipe
    from headway.train.training import train as train_recipe

    places = _given(
        {"data.path": None if data is None else corpus_path(data), "output": output, "model.pretrained": model}
    )
    entries = [
        *entries_of_mapping(json_value(settings or {}), "settings"),
        *entries_of_mapping(json_value(places), "train"),
    ]
    loaded = load_recipe(os.fspath(recipe), more=entries)
    return Run(Path(loaded.output).expanduser(), run_blocking(lambda: train_recipe(loaded)))


def score(
    model: PathLike, dialogues: Log, *, out: PathLike | None = None, **options: Unpack[ScoreOptions]
) -> list[dict[str, Any]]:
    """Forecast each dialogue's outcome at every message, as `headway score` does.

    Args:
        model: A progression run, model folder or Hub id.
        dialogues: A file, a folder, a DataFrame or a list. It is read as the model's own corpus was.
        out: Where to write the log's own rows with their forecasts: a .xlsx, .csv or .jsonl file.
        options: The command's other flags, such as `false_alarms=0.05`.

    Returns:
        For each dialogue, the line that the command prints: its "id", "forecast", "alert", "reason" and more.
    """
    return list(stream_scores(model, dialogues, out=out, **options))


def score_rows(model: PathLike, dialogues: Log, **options: Unpack[ScoreOptions]) -> DataFrame:
    """Return the log's own rows, with the columns that `headway score --out` adds, such as "forecast" and "alert".

    The arguments are those of `score`. A DataFrame is not changed, and the result has its index, order and types.
    """
    with TemporaryDirectory(prefix="headway-") as folder:
        file = Path(folder, "scored.jsonl")
        score(model, dialogues, out=file, **options)
        return with_scores(dialogues, file)


def stream_scores(
    model: PathLike, dialogues: Log, *, out: PathLike | None = None, **options: Unpack[ScoreOptions]
) -> Iterator[dict[str, Any]]:
    """Yield what `score` returns, each as soon as it is known. The files are written after the last."""
    check_keywords(options, ScoreOptions)
    name = _existing_model(model, "progression")

    from headway.apps.scoring.log_file import ScoreJob

    layout: dict[str, Any] = dict(options)
    report = _optional_path(layout.pop("report", None))
    false_alarms = layout.pop("false_alarms", None)
    int8 = layout.pop("int8", False)
    with reporting(), as_file(dialogues) as file:
        job = ScoreJob(name, file, _optional_path(out), report, false_alarms, int8)
        for dialogue, outlook in job.run(open_log(file, layout, name)):
            yield {"id": dialogue.id} | outlook.as_json()


@reporting()
def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    split: Literal["validation", "test"] = "test",
    report: PathLike | None = None,
    chat: ChatOptions | None = None,
    **options: Unpack[EvaluationOptions],
) -> Results:
    """Compare a progression model with two baselines, or a language model with its base, like `headway evaluate`.

    Args:
        model: A run, a model folder or a Hub id.
        data: A prepared corpus.
        split: The split to measure on.
        report: Where to write the findings and the dialogues, as one HTML page.
        chat: How language models and their judge are run, such as `{"max_tokens": 64}`.
        options: The command's other flags, such as `folds=5` or `judge="NAME@URL"`. Each is for one kind of model.
    """
    check_keywords(options, EvaluationOptions)
    check_keywords(chat or {}, ChatOptions)
    folder = corpus_path(data)
    name = _existing_model(model, "progression", *_SPEAKING_STAGES)

    from headway.apps.api.evaluating import evaluate_any

    given = _given(json_value(options))
    return run_blocking(lambda: evaluate_any(name, folder, split, _optional_path(report), given, chat or {}))


@reporting()
def compare(
    systems: Sequence[PathLike],
    data: PathLike,
    output: PathLike = "checkpoints/compare",
    *,
    split: Literal["validation", "test"] = "test",
    overrides: Sequence[str] = (),
    report: PathLike | None = None,
    chat: ChatOptions | None = None,
    **options: Unpack[ComparisonOptions],
) -> Results:
    """Test progression models, or tuned language models, against each other, like `headway compare --data`.

    Args:
        systems: Runs, model folders or Hub ids, all of one kind. A progression recipe is trained first.
        data: A prepared corpus.
        output: The folder for the recipes' runs. Those that it holds already are not trained again.
        split: The split to measure on.
        overrides: Settings for every recipe, written as flags, such as `["--optimizer.lr=1e-4"]`.
        report: Where to write the findings on language models, as one HTML page.
        chat: How language models and their judge are run, such as `{"max_tokens": 64}`.
        options: The command's other flags, such as `seeds=3` or `judge="NAME@URL"`. Each is for one kind of model.
    """
    from headway.apps.api.evaluating import compare_any

    names = list(dict.fromkeys(_names_of(systems)))
    check_keywords(options, ComparisonOptions)
    check_keywords(chat or {}, ChatOptions)
    folder = corpus_path(data)
    page = _optional_path(report)
    given = _given(json_value(options))
    return run_blocking(lambda: compare_any(names, folder, Path(output), split, page, overrides, given, chat or {}))


@reporting()
def trial(
    systems: Sequence[PathLike],
    env: PathLike,
    output: PathLike = "checkpoints/trials",
    *,
    env_settings: Mapping[str, Any] | None = None,
    chat: ChatOptions | None = None,
    report: PathLike | None = None,
    **options: Unpack[TrialOptions],
) -> Results:
    """Let systems meet the same scenarios, and test each against the first, as `headway trial` does.

    Args:
        systems: Runs, Hub ids or endpoints, each with any prefix, as in `f"2x2x3:{run}"`.
        env: "deal", a prepared corpus, a file of role cards or a Python file.
        output: The folder that keeps the dialogues. What it holds already is not played again.
        env_settings: The command's `--env.…` flags, such as `{"turns": 4}`.
        chat: How chat models are asked, such as `{"temperature": 0}`.
        report: Where to write the tables and the transcripts, as one HTML page.
        options: The command's other flags, such as `limit=100`.
    """
    from headway.agents.backends.base import BackendOptions
    from headway.datamodules.settings import validated_options
    from headway.evaluation.reports.pages import check_page
    from headway.evaluation.trial.settings import TrialSettings
    from headway.evaluation.trial.systems import System, is_chat_model

    names = _names_of(systems)
    check_keywords(options, TrialOptions)
    check_keywords(chat or {}, ChatOptions)
    given = {**options, "env": {**(env_settings or {}), "path": env}, "output": output}
    settings = validated_options(TrialSettings, json_value(given))
    parsed = [System.parse(name) for name in names]
    models = [*(system.model for system in parsed), settings.env.user, settings.env.judge]
    if chat and not any(map(is_chat_model, models)):
        _refuse_idle_chat_option(next(iter(chat)))
    backend_options = BackendOptions(seed=settings.seed, **json_value(chat or {}))
    if report:
        check_page(Path(report))

    from headway.evaluation.trial.presenting import trial_text
    from headway.evaluation.trial.run import run_trial

    finished = run_blocking(lambda: run_trial(parsed, settings, backend_options))
    if report:
        finished.write_report(Path(report))
    results = finished.results
    return Results(results, trial_text(results), results["failed_scenarios"])


def _refuse_idle_chat_option(name: str) -> None:
    from headway.agents.settings import EnvironmentSettings

    hint = f" Did you mean --env.{name}?" if name in EnvironmentSettings.model_fields else ""
    raise HeadwayError(f"{flag_of(name)} is for chat models and endpoints, and this trial has none.{hint}")


@reporting()
def export(
    model: PathLike, to: PathLike, *, merge: bool = False, gguf: str | None = None, llama_cpp: PathLike | None = None
) -> Path:
    """Write a model to a folder that other programs load, as `headway export --to` does, and return the folder.

    Args:
        model: A finished run, a model folder or a Hub id.
        to: The folder to write, which must be new or empty.
        merge: Whether to fold a LoRA adapter into its base model.
        gguf: A type of weights, such as "f16" or "q4_k_m". The model is then merged, and gets a GGUF file for
            llama.cpp and a Modelfile for Ollama.
        llama_cpp: llama.cpp's source folder, which holds its converter. The default is in `HEADWAY_LLAMA_CPP`.
    """
    name = _existing_model(model, *_SPEAKING_STAGES, "progression")
    converter = _gguf_converter(gguf, llama_cpp)

    from headway.train.publish.export import export as export_model

    export_model(name, Path(to), merge, gguf=converter)
    return Path(to)


@reporting()
def push(
    model: PathLike,
    repo: str,
    *,
    merge: bool = False,
    gguf: str | None = None,
    llama_cpp: PathLike | None = None,
    public: bool = False,
    allow_personal_details: bool = False,
    include_system_prompt: bool = False,
) -> str:
    """Upload a model to the Hugging Face Hub, as `headway export --push` does, and return the repository's id.

    Args:
        model: A finished run, a model folder or a Hub id.
        repo: The repository, which is created if need be.
        merge: Whether to fold a LoRA adapter into its base model.
        gguf: A type of weights for a GGUF file, as for `export`.
        llama_cpp: llama.cpp's source folder, as for `export`.
        public: Whether the repository may be public.
        allow_personal_details: Whether to push a model that may have learned personal details.
        include_system_prompt: Whether your own system prompt or goal goes with the model.
    """
    name = _existing_model(model, *_SPEAKING_STAGES, "progression")
    converter = _gguf_converter(gguf, llama_cpp)

    from headway.train.publish.hub import push as push_model

    return push_model(name, repo, merge, public, allow_personal_details, include_system_prompt, converter)


def _gguf_converter(weights: str | None, llama_cpp: PathLike | None) -> GgufConverter | None:
    from headway.train.publish.gguf import GgufConverter

    if weights is None and llama_cpp is not None:
        raise HeadwayError("--llama-cpp is for --gguf, which names the type of the weights, such as f16.")
    return None if weights is None else GgufConverter.find(weights, _optional_path(llama_cpp))


def _existing_model(model: PathLike, *stages: str) -> str:
    """Return a model's name. A mistyped one is refused before the slow imports.

    A pipeline's folder stands for the first of `stages` that it has.
    """
    from headway.models.loading.location import locate, within_pipeline

    name = os.fspath(within_pipeline(os.fspath(model), *stages))
    locate(name)
    return name


def _names_of(systems: Sequence[PathLike]) -> list[str]:
    if isinstance(systems, str | os.PathLike) or not systems:
        raise HeadwayError("systems must be a list of at least one run, Hub id or endpoint.")
    return [os.fspath(system) for system in systems]


def _optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
