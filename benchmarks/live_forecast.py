"""The time to forecast one more message of a live chat, after histories of growing length.

python benchmarks/live_forecast.py MODEL DIALOGUES.jsonl
"""

import sys
import time
from itertools import cycle
from pathlib import Path
from statistics import median

from headway.datamodules.reading.jsonl import read_dialogues
from headway.models.scoring import load_scorer

LENGTHS = (10, 100, 1000)
TIMED_MESSAGES = 20


def main(model: str, file: str) -> None:
    scorer = load_scorer(model)
    messages = [message for dialogue in read_dialogues(Path(file)) for message in dialogue.messages]
    timed = messages[:TIMED_MESSAGES]
    earlier = cycle(messages[TIMED_MESSAGES : 3 * TIMED_MESSAGES])
    for length in LENGTHS:
        _, bookmark = scorer.follow([next(earlier) for _ in range(length)])
        seconds = []
        for message in timed:
            # An encoder remembers the texts that it has read, so each round has texts of its own.
            unread = message.model_copy(update={"content": f"{message.content} {length}"})
            started = time.process_time()
            scorer.follow([unread], bookmark)
            seconds.append(time.process_time() - started)
        print(f"after {length:,} messages: {1000 * median(seconds):.0f} ms of CPU time")


if __name__ == "__main__":
    main(*sys.argv[1:])
