"""A finished trial in words and tables, for the terminal and for the report."""

import shlex
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headway.core.console import printable
from headway.core.wording import counted
from headway.evaluation.reports.pages import write_page
from headway.evaluation.reports.tables import CaptionedTable, Rows, figure, markdown, p_value
from headway.evaluation.statistics import SIGNIFICANCE
from headway.evaluation.trial.halves import halves_in
from headway.evaluation.trial.store import Entry

MAX_SHOWN_SCENARIOS = 200  # The report shows the transcripts of the first so many. The journals have all.
_LINE_WIDTH = 116
_HELD_OUT = {True: "yes", False: "no", None: "unknown"}

Results = dict[str, Any]  # What `headway trial --json` prints.
Figures = dict[str, Any]  # One of its "systems".


@dataclass
class Trial:
    """A finished trial.

    Attributes:
        figures: Every figure, without the sentences.
        dialogues: Each system's dialogues, in the same order of scenarios and seeds.
    """

    figures: Results
    dialogues: list[list[Entry]]

    @property
    def results(self) -> Results:
        """Every figure, with the `setting` and the `verdict` in sentences."""
        return self.figures | {"setting": _setting(self.figures), "verdict": _verdict(self.figures)}

    def write_report(self, path: Path) -> None:
        """Write a page with the verdict, the tables, and the systems' transcripts side by side."""
        results = self.results
        names = [system["name"] for system in results["systems"]]
        first_seeds = list(zip(*self.dialogues, strict=True))[:: results["seeds"]]
        write_page(
            path,
            "trial.html",
            f"Trial in {_environment_name(results)}",
            tables(results),
            results=results,
            scenarios=[list(zip(names, entries, strict=True)) for entries in first_seeds[:MAX_SHOWN_SCENARIOS]],
        )


def trial_text(results: Results) -> str:
    """Return the tables, each under its caption, then the verdict, and then how the trial measured."""
    parts = [f"{_wrapped(caption)}\n\n{markdown(rows)}" for caption, rows in tables(results)]
    parts += map(_wrapped, [*results["verdict"], *results["setting"]])
    return printable("\n\n".join(parts))


def _wrapped(paragraph: str) -> str:
    """Wrap a paragraph, but leave whole any indented line that follows it, since that is a command to copy."""
    text, *commands = paragraph.split("\n")
    return "\n".join([textwrap.fill(text, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False), *commands])


def _environment_name(results: Results) -> str:
    """Name a file by itself, and a corpus by its path, since a folder called `data` or `mine` says little alone."""
    path = Path(results["environment"])
    return path.name if path.suffix else str(path)


def _difference(test: dict[str, Any]) -> str:
    interval = " ({:+.2f} to {:+.2f})".format(*test["interval"]) if test["interval"] else ""
    return f"{test['difference']:+.3f}{interval}"


def _rows(systems: Sequence[Figures], columns: dict[str, Callable[[Figures], str | None]]) -> Rows:
    """Make a row for each system. A cell without a value gets a dash, and a column of dashes is left out."""
    cells = {title: [cell(system) or "-" for system in systems] for title, cell in columns.items()}
    kept = {title: column for title, column in cells.items() if set(column) != {"-"}}
    body = [[system["name"], *(column[row] for column in kept.values())] for row, system in enumerate(systems)]
    return [["", *kept], *body]


def _fact_column(name: str) -> Callable[[Figures], str]:
    return lambda system: figure(system["facts"].get(name))


def tables(results: Results) -> list[CaptionedTable]:
    """Tabulate the outcomes, the signs of gaming, and the scores by the models that systems were optimised against."""
    systems = results["systems"]
    outcomes = _rows(
        systems,
        {
            "outcome": lambda system: figure(system["outcome"]["mean"], system["outcome"]["interval"]),
            "against the first": lambda system: system["against_first"] and _difference(system["against_first"]),
            "p": lambda system: system["against_first"] and p_value(system["against_first"]["p_corrected"]),
            "held out": lambda system: _HELD_OUT[system["held_out"]],
        },
    )
    signs = _rows(
        systems,
        {
            "user's outcome": lambda system: figure(system["user_outcome"]),
            **{name: _fact_column(name) for system in systems for name in system["facts"]},
            "variety": lambda system: f"{system['variety']:.1%}",
            "replies": lambda system: f"{system['replies_a_dialogue']:.1f}",
            "words a reply": lambda system: f"{system['words_a_reply']:.1f}",
            "ended": lambda system: f"{system['ended']:.0%}",
            "perplexity": lambda system: system["perplexity"] and f"{system['perplexity']:.2f}",
        },
    )
    plays = f", each played {results['seeds']} times" if results["seeds"] > 1 else ""
    scenarios = counted(results["scenarios"], f"{results['split']} scenario")
    scope = f"{scenarios} of {_environment_name(results)}{plays}"
    correction = f" Each p is corrected for {len(systems) - 1} comparisons." if len(systems) > 2 else ""
    people = f", and perplexity is of the assistant's turns in {results['people']}" if "perplexity" in signs[0] else ""
    found = [
        (f"The outcome on {scope}, with 95% intervals.{correction}", outcomes),
        (f"Signs of gaming. Variety is the share of distinct replies{people}.", signs),
    ]
    optimised = [system for system in systems if system["own_partner"] or system["own_outcome_model"]]
    if optimised:
        caption = "By the models that each system was optimised against. None of these figures is held out."
        found.append((caption, _own_rows(optimised)))
    return found


def _own_rows(systems: Sequence[Figures]) -> Rows:
    def of(kind: str, cell: Callable[[dict[str, Any]], str]) -> Callable[[Figures], str | None]:
        return lambda system: system[kind] and cell(system[kind])

    return _rows(
        systems,
        {
            "with its own partner": of("own_partner", lambda own: figure(own["mean"])),
            "gap to the trial's": of("own_partner", lambda own: _difference(own["gap"])),
            "by its own outcome model": of("own_outcome_model", lambda own: figure(own["mean"])),
            "against the first, by that": of("own_outcome_model", lambda own: _difference(own["against_first"])),
        },
    )


def _comparison(system: Figures, first: Figures) -> str:
    test = system["against_first"]
    name = system["name"]
    if not test["better"] and not test["worse"]:
        return f"{name} has the same outcome as {first['name']} in every scenario."
    evidence = (
        f"{test['difference']:+.3f}; better in {counted(test['better'], 'scenario')} and worse in {test['worse']:,}; "
        f"p = {p_value(test['p_corrected'])} by a paired {test['test']}"
    )
    if test["p_corrected"] >= SIGNIFICANCE:
        return f"{name} is not shown to differ from {first['name']} ({evidence})."
    return f"{name} scores {'higher' if test['difference'] > 0 else 'lower'} than {first['name']} ({evidence})."


def _warnings(system: Figures, first: Figures) -> list[str]:
    """Put into words the signs of gaming that stand out."""
    sentences = []
    if system["variety"] < first["variety"] / 2:
        sentences.append(f"Its variety is less than half that of {first['name']}.")
    gap = system["own_partner"] and system["own_partner"]["gap"]
    if gap and gap["difference"] > 0 and gap["p"] < SIGNIFICANCE:
        sentences.append(f"It does better with its own partner, by {gap['difference']:.3f}.")
    return sentences


def _verdict(results: Results) -> list[str]:
    """Return a paragraph for each system of which there is something to say."""
    first = results["systems"][0]
    paragraphs = []
    for system in results["systems"]:
        sentences = [*system["remarks"], *_warnings(system, first)]
        if system["held_out"] is False:
            sentences.insert(0, "Its score is not held out.")
        if system["against_first"]:
            paragraphs.append(" ".join([_comparison(system, first), *sentences]))
        elif sentences:
            paragraphs.append(" ".join([f"{system['name']}:", *sentences]))
    if results["failed_scenarios"]:
        failed = counted(results["failed_scenarios"], "scenario is", "scenarios are")
        paragraphs.append(
            f"{failed} left out for every system, because a dialogue failed there. If a system fails on the hard "
            "ones, that flatters it."
        )
    return paragraphs


def _outcome_sentences(model: dict[str, Any]) -> list[str]:
    sentences = [f"The outcome is an estimate: {model['forecast']}, as {model['model']} forecasts it."]
    if model["r"] is not None:
        sentences.append(
            f"On {model['real_dialogues']:,} real dialogues, whose mean outcome is {model['real_mean']:.3f}, that "
            f"forecast has a correlation of {model['r']:.2f} with the outcome."
        )
    if model["ignores_briefs"]:
        sentences.append("It reads no brief, so it misses whatever the outcome owes to the assistant's.")
    return sentences


def _setting(results: Results) -> list[str]:
    """Return paragraphs on who played the user and what gave the outcome."""
    sentences = [f"The user is {results['user'] or 'played by the environment itself'}."]
    if results["outcome_model"]:
        sentences += _outcome_sentences(results["outcome_model"])
    elif results["judge"]:
        sentences.append(f"The outcome is the opinion of the judge, {results['judge']}.")
    else:
        sentences.append("The outcome is by the environment's rule.")
    if results["guide"]:
        sentences.append(f"Rollouts choose by {results['guide']}.")
    return [" ".join(sentences), *_advice_on_halves(results)]


def _advice_on_halves(results: Results) -> list[str]:
    """If the trial measured with a corpus's second half, say so, and how to train fairly unless a system has."""
    if not (results["halves"] and results["outcome_model"]):
        return []
    first, second = halves_in(Path(results["halves"]))
    if (results["user"], results["outcome_model"]["model"]) != (str(second.user), str(second.outcome)):
        return []
    fact = "The user and the outcome model learned from the second half of the corpus alone."
    partners = [system["own_partner"]["model"] for system in results["systems"] if system["own_partner"]]
    if any(Path(partner).resolve() == first.user.resolve() for partner in partners):
        return [fact]
    flags = {"path": first.data, "user": first.user, "progression": first.outcome}
    lines = [f"    --env.{name} {shlex.quote(str(path))}" for name, path in flags.items()]
    command = " \\\n".join(["  headway train reinforce/small --model.pretrained RUN", *lines])
    return [f"{fact} To train an assistant that they can measure fairly, optimise against the first half:\n{command}"]
