"""The reference for the Python API. `PUBLIC` says what belongs to it."""

import ast
from collections.abc import Iterator

from docs.generate import commands
from docs.generate.docstrings import docstring, fields, find, methods, signature
from docs.generate.markup import code, listed, table
from headway.apps import api

# Each module's public names. A class's public methods follow its name.
PUBLIC = {
    "headway.apps.api": sorted(api.__all__, key=lambda name: name[0].isupper()),
    "headway.apps.assistant": ["Assistant reply score forecast close"],
    "headway.apps.serving.turns": ["Turn"],
    "headway.models.scoring": ["load_scorer"],
    "headway.models.scorers.base": ["Scorer curves final_values forecasts final_forecasts"],
    "headway.agents.rollouts": ["RolloutPlanner load decide decide_all", "Decision", "Candidate", "Rollout"],
    "headway.agents.dycop": ["Agent talk_to", "Conversation reply settle dialogue"],
    "headway.agents.memory_store": ["MemoryStore users conversations turns memory export erase"],
    "headway.agents.backend": ["Backends tokens", "BackendOptions", "Backend text structured complete close"],
    "headway.agents.backends.usage": ["counting_tokens"],
    "headway.agents.settings": ["EnvironmentSettings", "Parts"],
    "headway.agents.environments.opening": ["open_environment"],
    "headway.agents.environments.base": ["Environment scenarios speaker play guide close"],
    "headway.agents.environments.loop": [
        "Scenario",
        "Start branches",
        "Played messages figures branches dialogue",
        "Outcome",
        "Speaker speak",
        "View",
    ],
    "headway.agents.environments.speakers": ["GeneratorSpeaker", "PlanningSpeaker", "ChatSpeaker", "AgentSpeaker"],
    "headway.datamodules.schema": ["Dialogue", "Message", "Briefs", "Plan", "Act", "Memory"],
    "headway.datamodules.tasks": ["load_task", "Task with_goal"],
    "headway.datamodules.corpora.source": ["Source", "Reading"],
}
# These are the keyword arguments of `headway.apps.api`, each kind with a command whose flags describe them.
_OPTIONS = {
    "LogOptions": "prepare",
    "CorpusOptions": "prepare",
    "ScoreOptions": "score",
    "EvaluationOptions": "evaluate",
    "ProgressionEvaluationOptions": "evaluate",
    "LanguageEvaluationOptions": "evaluate",
    "ComparisonOptions": "compare",
    "TrialOptions": "trial",
    "ChatOptions": "trial",
}
_INTRODUCTION = """\
[Headway from Python](../python.md) shows how these are used. Most programs need only
[`headway.apps.api`](#headwayappsapi) and [`Assistant`](#assistant). The other modules are the parts that those are
made of.

In the signatures, a `PathLike` is a string, a `Path`, or a run or corpus that a function returned. A `Log` is a path, a
DataFrame, or a list of rows or dialogues."""


def page() -> Iterator[str]:
    """Yield the blocks of the page."""
    yield "# Python API"
    yield _INTRODUCTION
    for module, entries in PUBLIC.items():
        yield f"## {module}"
        for entry in entries:
            name, *method_names = entry.split()
            yield from _definition(module, name, method_names)
        if module == api.__name__:
            yield from _options()


def _definition(module: str, name: str, method_names: list[str]) -> Iterator[str]:
    definition = find(f"{module}.{name}")
    yield f"### {name}"
    yield signature(definition, name)
    yield from docstring(definition, f"{module}.{name}")
    for method_name in method_names:
        method = methods(definition)[method_name]
        yield f"#### {name}.{method_name}"
        yield signature(method, method_name)
        yield from docstring(method, f"{module}.{name}.{method_name}")


def _options() -> Iterator[str]:
    parsers = commands.parsers()
    for name, command in _OPTIONS.items():
        definition = find(f"{api.__name__}.options.{name}")
        yield f"### {name}"
        yield from docstring(definition, name)
        bases = [f"[`{base}`](#{base.lower()})" for base in map(ast.unparse, definition.bases) if base in _OPTIONS]
        if bases:
            yield f"They include the keywords of {listed(bases)}."
        meanings = commands.flag_meanings(parsers[command])
        types = {keyword: ast.unparse(node.annotation) for keyword, node in fields(definition).items()}
        if types:
            rows = [(code(keyword), code(type_), meanings[keyword]) for keyword, type_ in types.items()]
            yield table(["Keyword", "Type", "Meaning"], rows)
