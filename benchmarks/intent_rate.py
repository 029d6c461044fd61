"""How often the user promises a donation in each system's dialogues of a trial on Persuasion For Good.

headway trial ... --json > trial.json
python benchmarks/intent_rate.py trial.json

A promise is what the corpus's pledge pattern finds. No system was optimised for that.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from headway.datamodules.corpora.p4g import pledges
from headway.datamodules.reading.jsonl import read_dialogues
from headway.evaluation.reports.tables import markdown
from headway.evaluation.trial.figures import paired


def intents(file):
    """Return 1 or 0 for each scenario in a system's journal, which must have been played with one seed."""
    return {
        dialogue.id: float(any(pledges(message.content) for message in dialogue.messages if message.role == "user"))
        for dialogue in read_dialogues(Path(file))
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trial", type=Path, help="what `headway trial --json` printed")
    options = parser.parse_args()
    systems = json.loads(options.trial.read_text())["systems"]
    found = [intents(system["file"]) for system in systems]
    shared = sorted(set.intersection(*map(set, found)))
    values = [np.array([of_system[name] for name in shared]) for of_system in found]

    rows = [[f"{len(shared)} dialogues", "Intent rate", "p against the first"]]
    for system, own in zip(systems, values, strict=True):
        test = "" if own is values[0] else f"{paired(own, values[0])['p']:.2g}"
        rows.append([system["name"], f"{own.mean():.0%}", test])
    print(markdown(rows))


if __name__ == "__main__":
    main()
