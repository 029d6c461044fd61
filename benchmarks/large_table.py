"""Time `headway prepare table` on a large, model-written help-desk export, and report its peak memory.

    python benchmarks/large_table.py FOLDER [--rows 1000000] [--masked] [--other PYTHONPATH]

`--other` also times the Headway that is found under that PYTHONPATH, such as an earlier release.
"""

import argparse
import csv
import os
import random
import shutil
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

WORDS = (
    "the order parcel refund please thanks when will my arrive have not yet can you check I am sorry about that we "
    "send another today invoice wrong size colour delivery address change cancel warehouse tomorrow help with it"
).split()


def write_export(path: Path, rows: int) -> None:
    """Write dialogues of 4 to 16 messages. Every text and every time is different, and one text in ten has a number."""
    draw = random.Random(0)
    moment = datetime(2024, 1, 1)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["ticket_id", "speaker", "created_at", "channel", "text", "rating"])
        ticket = 0
        while rows:
            ticket += 1
            length = min(rows, draw.randint(4, 16))
            rows -= length
            channel = draw.choice(["web", "app", "email"])
            rating = draw.randint(1, 5)
            for turn in range(length):
                moment += timedelta(seconds=draw.randint(1, 60))
                text = " ".join(draw.choices(WORDS, k=draw.randint(6, 24)))
                if draw.random() < 0.1:
                    text += f" order {draw.randrange(10**7)}"
                writer.writerow([f"T{ticket}", ("customer", "agent")[turn % 2], moment, channel, text, rating])


def measure(name: str, export: Path, flags: list[str], search_path: str | None = None) -> None:
    """Prepare the export in a new process, and print that process's CPU time and peak memory."""
    out = export.with_name("prepared")
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "headway.cli", "prepare", "table", "--outcome=rating", *flags]
    environment = os.environ | {"PYTHONPATH": search_path} if search_path else None
    process = subprocess.Popen(
        [*command, f"--source={export}", f"--out={out}"], env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed.")
    shutil.rmtree(out)
    print(f"{name}: {usage.ru_utime + usage.ru_stime:.1f} CPU seconds, {usage.ru_maxrss / 2**20:.2f} GiB", flush=True)


def main() -> None:
    """Write the export if it is not there yet, and measure each way of preparing it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--masked", action="store_true", help="also time it with personal details masked")
    parser.add_argument("--other", metavar="PYTHONPATH")
    options = parser.parse_args()

    export = options.folder / f"export-{options.rows}.csv"
    if not export.exists():
        options.folder.mkdir(parents=True, exist_ok=True)
        write_export(export, options.rows)
    print(f"{options.rows:,} rows, {export.stat().st_size / 2**20:.0f} MiB", flush=True)
    measure("not masked", export, ["--keep-personal-details"])
    if options.masked:
        measure("masked", export, [])
    if options.other:
        measure("the other Headway", export, [], options.other)


if __name__ == "__main__":
    main()
