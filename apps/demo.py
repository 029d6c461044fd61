"""The whole story in a few minutes: chat logs go in, and a forecast, a better agent and the evidence come out."""

import csv
import shlex
import shutil
import textwrap
from pathlib import Path
from statistics import fmean

import yaml

from headway.apps.demo_logs import write_logs
from headway.apps.pipeline import Pipeline
from headway.core.console import printable
from headway.core.errors import HeadwayError
from headway.core.files import SHIPPED, atomic
from headway.core.yaml_entries import read_yaml
from headway.datamodules.corpus import Corpus
from headway.datamodules.schema import Message
from headway.evaluation.trial.presenting import Trial, trial_text
from headway.evaluation.trial.store import Entry
from headway.models.scoring import load_scorer

PIPELINE = SHIPPED / "pipelines" / "demo.yaml"
ENVIRONMENT = SHIPPED / "environments" / "helpdesk.py"
_SPEAKERS = {"assistant": "agent", "user": "customer"}
_NEXT_STEPS = """\
The customer is a script, so this shows that the parts work, and not how people would respond.

  Talk to the trained agent:  headway chat {folder}
  Read every transcript:      {report}
  Write your own environment: start from {environment}
  Use your own chats:         start from {pipeline}, and see the manual's docs/jobs/"""


def demo(folder: Path) -> None:
    """Run the demo's pipeline in `folder`, which keeps what is there already, and show what each step gave."""
    environment = folder / ENVIRONMENT.name
    table = folder / "chats.csv"
    pipeline_file = folder / "pipeline.yaml"
    # The user may have edited any of these three to try something, so none is written twice.
    if not environment.exists():
        with atomic(environment) as draft:
            shutil.copyfile(ENVIRONMENT, draft)
    if not table.exists():
        write_logs(environment, table)
    if not pipeline_file.exists():
        _write_pipeline(pipeline_file, table, environment)

    pipeline = Pipeline(pipeline_file, folder)
    pipeline.run()
    if pipeline.trial is None or not {"progression", "reinforce"} <= pipeline.stages.keys():
        raise HeadwayError(f"{pipeline_file} lacks a stage that the demo shows. Delete it to have it written again.")

    _show_logs(table)
    _show_forecast(Corpus(folder / "data"), folder / "progression")
    _say("3. Online training. The generator imitates the logs. `reinforce` then trains it on its own chats' outcomes.")
    print(f"\n{trial_text(pipeline.trial.results)}")
    _show_transcripts(pipeline.trial)
    report = folder / "trial" / "report.html"
    places = {"report": report, "environment": environment, "pipeline": pipeline_file}
    print(f"\n{_NEXT_STEPS.format(folder=shlex.quote(str(folder)), **places)}")


def _write_pipeline(file: Path, table: Path, environment: Path) -> None:
    """Write the shipped pipeline, with its files' places in this folder."""
    settings = read_yaml(PIPELINE)
    settings["output"] = str(file.parent.absolute())
    settings["prepare"]["source"] = str(table.absolute())
    settings["reinforce"]["env.path"] = str(environment.absolute())
    with atomic(file) as draft:
        draft.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")


def _say(paragraph: str) -> None:
    print(f"\n{textwrap.fill(paragraph, 116, break_on_hyphens=False)}")


def _line(message: Message) -> str:
    return f"{_SPEAKERS[message.role]:>8}: {printable(message.content)}"


def _show_logs(table: Path) -> None:
    with table.open(newline="", encoding="utf-8") as file:
        stayed = {row["conversation_id"]: float(row["stayed"]) for row in csv.DictReader(file)}
    _say(
        f"1. Logs in. {table} holds {len(stayed):,} scripted chats, which no person wrote. A customer wants to cancel, "
        f"and agents of mixed skill try to keep them. They succeed in {fmean(stayed.values()):.0%} of the chats."
    )


def _show_forecast(corpus: Corpus, run: Path) -> None:
    """Show the forecast on the first test chat that failed, and say how typical its course is."""
    chats = corpus.read()["test"]
    curves = load_scorer(run).forecasts([chat.messages for chat in chats])
    lost = [index for index, chat in enumerate(chats) if not chat.attributes["stayed"]]
    # The last two messages are the customer's decision and the agent's goodbye, which need no forecast.
    fallen = {index for index, curve in enumerate(curves) if len(curve) > 2 and curve[-3] < curve[0]}
    _say(
        "2. A forecast. Just before the customer's decision, the chance that they stay is lower than at the start in "
        f"{len(fallen.intersection(lost))} of the {len(lost)} test chats that failed, and in "
        f"{len(fallen.difference(lost))} of the {len(chats) - len(lost)} others."
        + (" This is the first that failed:" if lost else "")
    )
    if not lost:
        return
    print()
    for chance, message in zip(curves[lost[0]], chats[lost[0]].messages, strict=True):
        print(f"  {chance:4.0%}  {_line(message)}")


def _show_transcripts(trial: Trial) -> None:
    """Show both agents in the first scenario that the untrained one lost, whatever the trained one made of it."""
    names = [system["name"] for system in trial.figures["systems"]]
    before = trial.dialogues[0]
    after = trial.dialogues[names.index("reinforce")]
    lost = [index for index, entry in enumerate(before) if not entry.trial.outcome]
    which = "the first test scenario that the generator lost" if lost else "the first test scenario"
    _say(f"4. One chat of each, in {which}.")
    index = lost[0] if lost else 0
    print(f"\n{_transcript('Before training', before[index])}")
    print(f"\n{_transcript('After training', after[index])}")


def _transcript(title: str, entry: Entry) -> str:
    lines = [f"  {_line(message)}" for message in entry.messages]
    return "\n".join([f"{title}, the customer {'stays' if entry.trial.outcome else 'leaves'}:", *lines])
