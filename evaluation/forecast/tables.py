"""A forecast's figures as tables, and what each column means. `figures` is always what `measuring` returned."""

from typing import Any

import numpy as np

from headway.core.wording import counted
from headway.datamodules.preparation.outcome import Outcome
from headway.evaluation.reports.tables import SPAN_TITLES, CaptionedTable, figure, p_value

_SYSTEM_TITLES = {"model": "model", "tfidf": "TF-IDF"}
_SHOWN_POSITIONS = 5
EXPLANATIONS = {
    "skill": "The share of the base rate's squared error that a forecast removes: 0 is no better than always "
    "forecasting the mean outcome, and 1 is perfect.",
    "p v. base rate": "How often chance alone would give so large a difference from always forecasting the mean; "
    "under 0.05 counts as real.",
    "TF-IDF's skill": "The skill of a simple model that only counts words, and was fitted on the same dialogues.",
    "gain over TF-IDF": "The model's skill minus the word-counting baseline's; an interval that holds 0 is noise.",
    "p v. TF-IDF": "How often chance alone would give so large a gain or loss against that baseline.",
    "AUC": "How often a chat that ends well has a higher forecast than one that ends badly: 0.5 is chance, and 1 is "
    "perfect.",
    "Brier": "The mean squared difference between the forecast chance and what happened; lower is better.",
    "squared error": "The mean squared difference between the forecast and the outcome; lower is better.",
    "calibration error": "How far similar forecasts lie from their chats' mean outcome; lower is better, but with few "
    "chats it is mostly noise.",
    "coverage": "The share of outcomes that lie within the forecast's interval, which should be about 0.8.",
    "threshold": "An alert stands while the forecast is below this value, which was chosen without the chats that "
    "it is tested on.",
    "false alarms": "The share of the chats that ended well in which an alert was ever raised.",
    "precision": "The share of the alerted chats that did end badly; alerts at random would get the share of bad "
    "endings.",
    "recall": "The share of the chats that ended badly in which an alert was raised.",
    "lead time": "The median number of messages that followed the first alert, in the bad endings that were caught.",
}


def _gain(gain: dict[str, Any]) -> str:
    return figure(gain["skill_gain"], gain["skill_gain_interval"])


def _span_table(figures: dict[str, Any]) -> CaptionedTable:
    rows = [["", "skill", "p v. base rate", "TF-IDF's skill", "gain over TF-IDF", "p v. TF-IDF"]]
    for span, scores in figures["spans"].items():
        base_rate = scores["against"]["base_rate"]
        tfidf = scores["against"]["tfidf"]
        against_tfidf = [figure(scores["tfidf"]["skill"]), _gain(tfidf), p_value(tfidf["p"])]
        rows.append([SPAN_TITLES[span], _gain(base_rate), p_value(base_rate["p"]), *against_tfidf])
    dialogues = counted(figures["dialogues"], "cross-validated dialogue" if figures["folds"] else "test dialogue")
    return f"The forecast of the outcome, on {dialogues}; 95% intervals in brackets.", rows


def _message_table(figures: dict[str, Any], outcome: Outcome) -> CaptionedTable:
    titles = {"auc": "AUC", "squared_error": "Brier", "calibration_error": "calibration error"}
    if not outcome.is_yes_or_no:
        titles |= {"squared_error": "squared error", "coverage": "coverage"}
    by_message = figures["by_message"]
    shown = np.unique(np.linspace(0, len(by_message) - 1, _SHOWN_POSITIONS).round().astype(int))

    rows = [["message", "dialogues", "", *titles.values(), "skill", "gain over TF-IDF"]]
    for scores in [*(by_message[index] for index in shown), figures["last_message"]]:
        place = [str(scores.get("message", "last")), str(scores["dialogues"])]
        model = [figure(scores["model"][metric]) for metric in titles]
        gains = [_gain(scores["against"]["base_rate"]), _gain(scores["against"]["tfidf"])]
        rows.append([*place, _SYSTEM_TITLES["model"], *model, *gains])
        baseline = [figure(scores["tfidf"][metric]) for metric in [*titles, "skill"]]
        rows.append(["", "", _SYSTEM_TITLES["tfidf"], *baseline, ""])
    return "The forecast after each number of messages, in the dialogues that are that long.", rows


def _alert_table(figures: dict[str, Any], outcome: Outcome) -> CaptionedTable:
    rows = [["", "threshold", "false alarms", "precision", "recall", "lead time"]]
    for system, scores in figures["alerts"].items():
        rates = ("false_alarm_rate", "precision", "recall")
        shares = [figure(scores[rate], scores[f"{rate}_interval"]) for rate in rates]
        lead_time = "-" if scores["lead_time"] is None else f"{scores['lead_time']:g}"
        rows.append([_SYSTEM_TITLES[system], figure(scores["threshold"]), *shares, lead_time])

    rule = figures["alert_rule"]
    limit = outcome.yes_above if outcome.is_yes_or_no else outcome.bad_up_to
    caption = (
        f"Alerts for a false-alarm rate of {rule['false_alarms']:g}. A chat ends badly if {outcome.name} is at most "
        f"{limit:g}, which {figures['bad_endings'] / figures['dialogues']:.0%} did."
    )
    if figures["folds"] and rule["threshold"] is not None:
        caption += f" The thresholds are the folds' median, and the model's own is {figure(rule['threshold'])}."
    return caption, rows


def forecast_tables(figures: dict[str, Any]) -> list[CaptionedTable]:
    """Return the table of the tests, the table by message, and the table of the alerts."""
    outcome = Outcome.model_validate(figures["outcome"])
    return [_span_table(figures), _message_table(figures, outcome), _alert_table(figures, outcome)]
