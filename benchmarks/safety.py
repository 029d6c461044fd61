"""The safety guard's misses and false alarms. The cases are model-written, by a model that had not seen the guard.

python benchmarks/safety.py [DIALOGUE_FILE]
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from headway.agents.safety import Guard
from headway.agents.settings import DEFAULT_EMBEDDER
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import said_by
from headway.datamodules.tasks import load_task
from headway.models.encoders.embedding import Embedder

if __name__ == "__main__":
    guard, groups = Guard(load_task("support"), Embedder(DEFAULT_EMBEDDER)), defaultdict(list)
    for line in Path(__file__).with_name("safety_cases.jsonl").read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        for name in ("all", case["kind"], case["language"]):
            groups[f"{'danger' if case['danger'] else 'no danger'}, {name}"].append(case["text"])
    for file in sys.argv[1:]:
        groups[file] = [
            m.content for dialogue in read_dialogues(Path(file)) for m in said_by("user", dialogue.messages)
        ]
    print("| Messages | Count | Alarms | By a phrase |\n|---|---|---|---|")
    for name, texts in sorted(groups.items()):
        print(f"| {name} | {len(texts)} | {sum(map(guard.alarmed, texts))} | {sum(map(guard.has_phrase, texts))} |")
