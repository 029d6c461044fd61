"""What was found of tuned language models, as JSON, as text for a terminal, and as an HTML report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from headway.core.console import printable
from headway.core.wording import counted
from headway.datamodules.schema import Message, on_stage
from headway.evaluation.language.turns import ChosenTurn
from headway.evaluation.language.verdict import interval_text
from headway.evaluation.reports.pages import write_page
from headway.evaluation.reports.tables import CaptionedTable, Rows, figure, markdown, p_value

# These are the figures that tables show, in their order, each with its title and its explanation.
_METRICS = {
    "loss": ("loss", "The mean surprise at each token of the corpus's own text, in nats; lower is better."),
    "perplexity": ("perplexity", "The exponential of the loss: among how many tokens the model is, in effect, unsure."),
    "plan_loss": ("loss on plans", "The loss on the plans alone. Much of a gain here is from learning their form."),
    "reply_loss": ("loss on replies", "The loss on the replies alone."),
    "bits_per_character": ("bits a character", "The loss in a unit that does not depend on the tokenizer."),
    "act_f1": ("act F1", "How well the acts that the model plans match the corpus's, from 0 to 1, over all turns."),
    "act_f1_macro": ("act F1, macro", "The mean of each act's own F1, in which a rare act counts as much as any."),
    "margin": ("margin", "The log-probability of a chosen reply, less that of its rejected one; higher is better."),
    "reply_words": ("words a reply", "The mean length of the model's own replies. Judges tend to favour longer ones."),
}


class SideBySide(NamedTuple):
    """What a report shows of a turn, beside the models' replies."""

    dialogue: str
    history: list[Message]
    reply: Message

    @classmethod
    def of(cls, turn: ChosenTurn) -> "SideBySide":
        """Take what the user saw of the dialogue."""
        return cls(turn.so_far.id or f"dialogue {turn.number + 1}", on_stage(turn.history), turn.reply)


def _shown_metrics(figures: dict[str, float]) -> list[str]:
    """A model that learns replies alone has a loss on them that only repeats its loss."""
    repeated = {"reply_loss"} if figures.get("reply_loss") == figures["loss"] else set()
    return [name for name in _METRICS if name in figures.keys() - repeated]


def _rows(results: dict[str, Any]) -> Rows:
    baseline = results["most_frequent_act"]
    rows = [["", "tuned", "untuned", "difference", "p", *(["most frequent act"] if baseline else [])]]
    for name in _shown_metrics(results["tuned"]):
        title, _ = _METRICS[name]
        row = [title, figure(results["tuned"][name]), figure(results["untuned"][name])]
        difference = results["differences"].get(name)
        row += [interval_text(difference), p_value(difference["p"])] if difference else ["", ""]
        if baseline:
            row.append(figure(baseline[name]) if name in baseline else "")
        rows.append(row)
    return rows


def _caption(results: dict[str, Any]) -> str:
    amounts = [counted(results["tokens"], "token")]
    if results["planned_turns"]:
        amounts.append(counted(results["planned_turns"], "plan"))
    if results["replies"]:
        amounts.append(counted(len(results["replies"]), "reply", "replies"))
    return f"{results['model']}: {', '.join(amounts)}. Each p is of a paired t-test over dialogues."


@dataclass
class Findings:
    """What was found of one or more tuned language models.

    Attributes:
        data: The corpus's folder.
        against_base: Each model's results against its untuned base.
        against_first: Those of each model but the first against the first.
        turns: The turns that the models replied to.
    """

    data: str
    against_base: list[dict[str, Any]]
    against_first: list[dict[str, Any]]
    turns: list[SideBySide]

    @property
    def results(self) -> dict[str, Any]:
        """The first model's results, as JSON. Its figures are under "tuned", and its base's under "untuned"."""
        return self.against_base[0]

    @property
    def comparison(self) -> dict[str, Any]:
        """Every model's results by its name, under "systems", and the "tests" against the first, as JSON."""
        return {"systems": {results["model"]: results for results in self.against_base}, "tests": self.against_first}

    @property
    def failed_judgments(self) -> int:
        """The number of turns on which the judge gave no usable answer."""
        judges = [results["judge"] for results in self.against_base + self.against_first]
        return sum(judge["failed"] for judge in judges if judge)

    def _verdicts(self) -> list[list[str]]:
        return [results["verdict"] for results in self.against_base + self.against_first]

    def _tables(self) -> list[CaptionedTable]:
        return [(_caption(results), _rows(results)) for results in self.against_base]

    def text(self) -> str:
        """Return the verdicts and the tables, for a terminal."""
        verdicts = ["\n".join(sentences) for sentences in self._verdicts()]
        tables = [f"{caption}\n\n{markdown(rows)}" for caption, rows in self._tables()]
        return printable("\n\n".join([*verdicts, *tables]))

    def write_report(self, path: Path) -> None:
        """Write the verdicts, the tables and the replies side by side, as an HTML page."""
        shown = {name for results in self.against_base for name in _shown_metrics(results["tuned"])}
        write_page(
            path,
            "language.html",
            "Tuned against untuned",
            self._tables(),
            data=self.data,
            verdicts=self._verdicts(),
            explanations=[entry for name, entry in _METRICS.items() if name in shown],
            turns=self.turns,
            systems=[results for results in self.against_base if results["replies"]],
        )
