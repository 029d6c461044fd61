"""The progression paper's table 3, from played dialogues."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headway.datamodules.schema import Dialogue, Role, fingerprint, said_by
from headway.evaluation.dialogue.selfplay import Experiment, Key
from headway.evaluation.progression.scores import traces_of
from headway.evaluation.progression.state_map import StateMap
from headway.evaluation.reports import report
from headway.evaluation.reports.tables import Rows, figure, p_value
from headway.evaluation.statistics import mean_and_sd, mean_interval, paired_p
from headway.models.encoders.sentiment import Sentiment
from headway.models.scorers.regressor import IntentClassifier
from headway.models.scoring import History, Scorer

Measure = Callable[[Sequence[History]], Sequence[float]]
TITLES = {
    "progression": "progression (the guide's)",
    "independent_progression": "independent progression",
    "assistant_sentiment": "assistant's sentiment",
    "user_sentiment": "user's sentiment",
    "intent_rate": "intent rate",
    "repeated": "repeated utterances",
}
MAX_CASES = 40


def _repeated(history: History, given: int) -> float:
    """The share of generated utterances that say again, word for word, what was said before."""
    said = [message.content.casefold() for message in history]
    return float(np.mean([said[index] in said[:index] for index in range(given, len(said))]))


def measures(
    given: int, guide: Scorer, independent: Scorer | None, sentiment: Sentiment | None, intent: IntentClassifier | None
) -> dict[str, Measure]:
    """Sentiment is of the generated utterances, which follow the first `given`."""

    def progression(scorer: Scorer) -> Measure:
        return lambda histories: [float(trace.values[0]) for trace in traces_of(scorer, histories, ends_only=True)]

    def mood(model: Sentiment, role: Role) -> Measure:
        def measure(histories: Sequence[History]) -> list[float]:
            said = [[message.content for message in said_by(role, history[given:])] for history in histories]
            scores = iter(model.score([text for texts in said for text in texts]))
            return [float(np.mean([next(scores) for _ in texts])) for texts in said]

        return measure

    found = {"progression": progression(guide)}
    if independent:
        found["independent_progression"] = progression(independent)
    if sentiment:
        found |= {"assistant_sentiment": mood(sentiment, "assistant"), "user_sentiment": mood(sentiment, "user")}
    if intent:
        found["intent_rate"] = lambda histories: [float(chance > 0.5) for chance in intent.probabilities(histories)]
    return found | {"repeated": lambda histories: [_repeated(history, given) for history in histories]}


def results(experiment: Experiment, played: dict[Key, Dialogue], measured: dict[str, Measure]) -> dict[str, Any]:
    """As in the paper, a test pairs each context's mean over the seeds. A mode is tested against the earlier ones."""
    names, dialogues = list(map(str, experiment.modes)), [played[key] for key in experiment.keys()]  # noqa: SIM118
    shape = experiment.seeds, len(names), len(experiment.contexts)
    tokens = np.reshape([(dialogue.model_extra or {})["selfplay"]["tokens"] for dialogue in dialogues], shape)
    modes: dict[str, Any] = {name: {"tokens": float(tokens[:, i].mean())} for i, name in enumerate(names)}
    for metric, measure in measured.items():
        values = np.reshape(measure([dialogue.messages for dialogue in dialogues]), shape)
        by_context = values.mean(0)
        for i, name in enumerate(names):
            against = {
                names[j]: {
                    "p": paired_p(by_context[i], by_context[j]),
                    "difference_interval": mean_interval(by_context[i] - by_context[j]),
                }
                for j in range(i)
            }
            modes[name][metric] = mean_and_sd(values[:, i].mean(1).tolist()) | {"against": against}
    return {"contexts": shape[2], "seeds": experiment.seeds, "modes": modes}


def result_table(found: dict[str, Any]) -> tuple[str, Rows]:
    first = next(iter(found["modes"]))
    metrics = [metric for metric in TITLES if metric in found["modes"][first]]

    def cell(score: dict[str, Any]) -> str:
        test = f", p {p_value(score['against'][first]['p'])}" if score["against"] else ""
        return figure(score["mean"], sd=score["sd"]) + test

    rows = [
        [name, *(cell(mode[m]) for m in metrics), f"{mode['tokens']:,.0f}"] for name, mode in found["modes"].items()
    ]
    caption = f"Contexts: {found['contexts']}. Seeds: {found['seeds']}. Each p is of a paired t-test against {first}."
    return caption, [["", *(TITLES[metric] for metric in metrics), "tokens a dialogue"], *rows]


def write_selfplay_report(
    path: Path,
    experiment: Experiment,
    played: dict[Key, Dialogue],
    scorer: Scorer,
    training: Sequence[Dialogue],
    table: tuple[str, Rows],
) -> None:
    state_map, names, cases = StateMap(scorer, training), list(map(str, experiment.modes)), []
    for context in experiment.contexts[:MAX_CASES]:
        histories = [played[name, 0, fingerprint(context)].messages for name in names]
        courses = zip(names, histories, scorer.trace(histories), strict=True)
        cases.append((context.id, [report.track(*course, state_map, len(context.messages)) for course in courses]))
    report.write_report(path, "Self-play report", [table], state_map, cases)
