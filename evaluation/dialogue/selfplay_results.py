"""The progression paper's table 3, from played dialogues."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from headway.datamodules.schema import Dialogue, Role, fingerprint, said_by
from headway.evaluation.dialogue.selfplay import INTENT_THRESHOLD, Experiment, PlayKey, notes_of
from headway.evaluation.progression.scores import traces_of
from headway.evaluation.progression.state_map import StateMap
from headway.evaluation.reports import report
from headway.evaluation.reports.tables import Rows, figure, p_value
from headway.evaluation.statistics import mean_and_sd, mean_interval, paired_p
from headway.models.encoders.sentiment import Sentiment
from headway.models.scorers.base import History, Scorer
from headway.models.scorers.regressor import IntentClassifier

# A measure gives one value for each dialogue.
Measure = Callable[[Sequence[Dialogue]], Sequence[float]]

TITLES = {
    "progression": "progression (the guide's)",
    "independent_progression": "independent progression",
    "assistant_sentiment": "assistant's sentiment",
    "user_sentiment": "user's sentiment",
    "intent_rate": "intent rate",
    "repeated": "repeated utterances",
}
MAX_CASES = 40  # The report shows this many contexts.


def measures(
    given: int, guide: Scorer, independent: Scorer | None, sentiment: Sentiment | None, intent: IntentClassifier | None
) -> dict[str, Measure]:
    """Return the measures that these models allow, by their names in `TITLES`.

    Args:
        given: The number of utterances in a context. Sentiment and repetition are measured on those that follow.
        guide: The progression model that chose the replies.
        independent: A progression model that had no part in choosing them.
        sentiment: Measures each side's sentiment.
        intent: Tells whether the user has agreed by the end.
    """
    found: dict[str, Measure] = {"progression": partial(_final_progression, guide)}
    if independent:
        found["independent_progression"] = partial(_final_progression, independent)
    if sentiment:
        found["assistant_sentiment"] = partial(_mean_sentiment, sentiment, "assistant", given)
        found["user_sentiment"] = partial(_mean_sentiment, sentiment, "user", given)
    if intent:
        found["intent_rate"] = partial(_has_intent, intent)
    found["repeated"] = lambda dialogues: [_repeated_share(dialogue.messages, given) for dialogue in dialogues]
    return found


def _final_progression(scorer: Scorer, dialogues: Sequence[Dialogue]) -> list[float]:
    return [float(trace.values[0]) for trace in traces_of(scorer, dialogues, ends_only=True)]


def _mean_sentiment(model: Sentiment, role: Role, given: int, dialogues: Sequence[Dialogue]) -> list[float]:
    """Return, for each dialogue, the mean sentiment of the utterances generated for `role`, or 0 if none was."""
    generated = [said_by(role, dialogue.messages[given:]) for dialogue in dialogues]
    # The utterances of all dialogues go through the model together, and their scores are then dealt back in order.
    texts = [message.content for messages in generated for message in messages]
    scores = iter(model.score(texts))
    means = []
    for messages in generated:
        own_scores = [next(scores) for _ in messages]
        means.append(float(np.mean(own_scores or [0])))
    return means


def _has_intent(classifier: IntentClassifier, dialogues: Sequence[Dialogue]) -> list[float]:
    histories = [dialogue.messages for dialogue in dialogues]
    return [float(probability > INTENT_THRESHOLD) for probability in classifier.probabilities(histories)]


def _repeated_share(history: History, given: int) -> float:
    """Return the share of generated utterances that say again, word for word, what was said before."""
    texts = [message.content.casefold() for message in history]
    is_repeat = [texts[index] in texts[:index] for index in range(given, len(texts))]
    return float(np.mean(is_repeat or [False]))


def results(experiment: Experiment, played: dict[PlayKey, Dialogue], measured: dict[str, Measure]) -> dict[str, Any]:
    """Measure the played dialogues, and return each mode's figures, ready for JSON.

    A mode has its mean number of tokens a dialogue. For each measure, it has the mean and the standard deviation over
    the seeds, and under `against` a paired test against each earlier mode.
    """
    names = [str(mode) for mode in experiment.modes]
    dialogues = [played[key] for key in experiment.planned()]
    # The plan is in this order, so one value a dialogue can be reshaped to [seed, mode, context].
    shape = (experiment.seeds, len(names), len(experiment.contexts))

    tokens = np.reshape([notes_of(dialogue)["tokens"] for dialogue in dialogues], shape)
    modes: dict[str, Any] = {name: {"tokens": float(tokens[:, index].mean())} for index, name in enumerate(names)}
    for mode, sampling in experiment.modes.items():
        modes[str(mode)]["beams"] = sampling.beams
    for metric, measure in measured.items():
        values = np.reshape(measure(dialogues), shape)
        # As in the paper, a test pairs each context's mean over the seeds.
        context_means = values.mean(axis=0)
        for index, name in enumerate(names):
            seed_means = values[:, index].mean(axis=1).tolist()
            against = _tests_against_earlier_modes(context_means, names, index)
            modes[name][metric] = mean_and_sd(seed_means) | {"against": against}
    return {"contexts": len(experiment.contexts), "seeds": experiment.seeds, "modes": modes}


def _tests_against_earlier_modes(context_means: np.ndarray, names: Sequence[str], index: int) -> dict[str, Any]:
    """Test the mode at `index` against each one before it. `context_means` has the shape [mode, context]."""
    ours = context_means[index]
    tests = {}
    for name, theirs in zip(names[:index], context_means[:index], strict=True):
        tests[name] = {"p": paired_p(ours, theirs), "difference_interval": mean_interval(ours - theirs)}
    return tests


def result_table(found: dict[str, Any]) -> tuple[str, Rows]:
    """Lay out the figures of `results` with one row for each mode. Return the caption and the rows."""
    first = next(iter(found["modes"]))
    metrics = [metric for metric in TITLES if metric in found["modes"][first]]
    titles = [TITLES[metric] for metric in metrics]
    rows = [["", *titles, "tokens a dialogue"]]
    for name, mode in found["modes"].items():
        cells = [_score_cell(mode[metric], first) for metric in metrics]
        rows.append([name, *cells, f"{mode['tokens']:,.0f}"])
    caption = f"Contexts: {found['contexts']}. Seeds: {found['seeds']}. Each p is of a paired t-test against {first}."
    beams = found["modes"][first]["beams"]
    if others := [name for name, mode in found["modes"].items() if mode["beams"] != beams]:
        caption += (
            f" {first} is not decoded like {', '.join(others)}, so more than the lookahead differs between them."
            " --decoding gives all the modes one decoding."
        )
    return caption, rows


def _score_cell(score: dict[str, Any], first_mode: str) -> str:
    cell = figure(score["mean"], sd=score["sd"])
    if score["against"]:
        cell += f", p {p_value(score['against'][first_mode]['p'])}"
    return cell


def write_selfplay_report(
    path: Path,
    experiment: Experiment,
    played: dict[PlayKey, Dialogue],
    scorer: Scorer,
    training: Sequence[Dialogue],
    table: tuple[str, Rows],
) -> None:
    """Write an HTML report that shows, for each context, how the modes continued it with the first seed.

    Args:
        path: The file to write.
        experiment: The experiment that was played.
        played: Its dialogues.
        scorer: The progression model that gives the curves and the map.
        training: The dialogues from which the map is drawn.
        table: The caption and the rows from `result_table`.
    """
    state_map = StateMap(scorer, training)
    names = [str(mode) for mode in experiment.modes]
    cases = []
    for context in experiment.contexts[:MAX_CASES]:
        keys = [PlayKey(mode=name, seed=0, context=fingerprint(context)) for name in names]
        histories = [played[key].messages for key in keys]
        traces = scorer.trace_dialogues([played[key] for key in keys])
        tracks = [
            report.track(name, history, trace, state_map, len(context.messages))
            for name, history, trace in zip(names, histories, traces, strict=True)
        ]
        cases.append((context.id, tracks))
    report.write_report(path, "Self-play report", [table], state_map, cases)
