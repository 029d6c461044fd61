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
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from headway.core.wording import counted

from timing import Row, headway, in_child

ROWS = {"small": 20_000, "large": 100_000}
_TOY_ROWS = 500
_ADDRESS_EVERY = 50
WORDS = (
    "the order parcel refund please thanks when will my arrive have not yet can you check I am sorry about that we "
    "send another today invoice wrong size colour delivery address change cancel warehouse tomorrow help with it"
).split()


def write_export(path: Path, rows: int, seed: int = 0, address_every: int | None = None) -> int:
    """Write dialogues of 4 to 16 messages. Every text and every time is different, and one text in ten has a number.

    Returns how many texts have an e-mail address, which one in `address_every` does.
    """
    draw = random.Random(seed)
    addresses = 0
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
                if address_every and draw.randrange(address_every) == 0:
                    text += f" write to guest{draw.randrange(10**4)}@example.com"
                    addresses += 1
                writer.writerow([f"T{ticket}", ("customer", "agent")[turn % 2], moment, channel, text, rating])
    return addresses


def prepare(watch, export, out):
    """Time `api.prepare`, and return how many e-mail addresses it masked."""
    from headway.apps import api

    with watch:
        corpus = api.prepare(export, out, outcome="rating")
    return corpus.manifest["personal_details"]["counts"]["email"]


def rows(_, inputs, size):
    """No stock tool reads, checks, masks and splits a chat log, so this row has no peer. The command is timed whole."""
    count = _TOY_ROWS if inputs.toy else ROWS[size]
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export.csv")
        addresses = write_export(export, count, inputs.seed, _ADDRESS_EVERY)
        api = in_child("large_table.prepare", export=export, out=f"{folder}/api")
        command = ["prepare", "table", "--outcome=rating", f"--source={export}"]
        cli = headway(*command, f"--out={folder}/masked")
        unmasked = headway(*command, f"--out={folder}/unmasked", "--keep-personal-details")
        left = sum(file.read_text().count("@example.com") for file in Path(folder, "masked").glob("*.jsonl"))
    if left or api.result != addresses:
        raise RuntimeError(f"Of {addresses} e-mail addresses, the API masked {api.result} and the command left {left}.")
    rates = f"{count / cli.seconds:,.0f} rows/s, or {count / unmasked.seconds:,.0f} unmasked"
    notes = f"{rates}; all {addresses:,} addresses masked"
    return [Row("prepare, with masking", counted(count, "row"), None, None, api, cli, notes)]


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
