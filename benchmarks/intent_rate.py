"""How often the user says that they will do what is asked, in each system's dialogues of a trial.

headway trial ... --json > trial.json
python benchmarks/intent_rate.py trial.json INTENT_MODEL
"""

import argparse
import json
from pathlib import Path

import numpy as np

from headway.datamodules.reading.jsonl import read_dialogues
from headway.evaluation.dialogue.selfplay import INTENT_THRESHOLD
from headway.evaluation.reports.tables import markdown
from headway.evaluation.trial.figures import paired
from headway.models.scorers.regressor import IntentClassifier


def intents(file, classifier):
    """Return 1 or 0 for each dialogue in a system's journal, by its id."""
    dialogues = list(read_dialogues(Path(file)))
    probabilities = classifier.probabilities([dialogue.messages for dialogue in dialogues])
    return {dialogue.id: float(p > INTENT_THRESHOLD) for dialogue, p in zip(dialogues, probabilities, strict=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trial", type=Path, help="what `headway trial --json` printed")
    parser.add_argument("intent", help="an intent classifier")
    options = parser.parse_args()
    classifier = IntentClassifier(options.intent)
    systems = json.loads(options.trial.read_text())["systems"]
    found = [intents(system["file"], classifier) for system in systems]
    shared = sorted(set.intersection(*map(set, found)))
    values = [np.array([of_system[name] for name in shared]) for of_system in found]

    rows = [[f"{len(shared)} dialogues", "Intent rate", "p against the first"]]
    for system, own in zip(systems, values, strict=True):
        test = "" if own is values[0] else f"{paired(own, values[0])['p']:.2g}"
        rows.append([system["name"], f"{own.mean():.0%}", test])
    print(markdown(rows))


if __name__ == "__main__":
    main()
