"""The peak memory of `headway score` on few dialogues and on many.

python benchmarks/score_memory.py MODEL FILE
"""

import json
import sys
import tempfile
from pathlib import Path

from headway.datamodules.reading.jsonl import read_dialogues

from timing import headway

if __name__ == "__main__":
    model, openings = sys.argv[1], [dialogue.messages[:4] for dialogue in read_dialogues(Path(sys.argv[2]))]
    for count in (1000, 10_000):
        with tempfile.NamedTemporaryFile("w") as file:
            for index in range(count):  # numbered, so that no cache helps
                said = [{"role": m.role, "content": f"{m.content} {index}"} for m in openings[index % len(openings)]]
                print(json.dumps({"messages": said}), file=file, flush=True)
            print(f"{count:,} dialogues: {headway('score', model, file.name).memory * 1024:.0f} MiB", flush=True)
