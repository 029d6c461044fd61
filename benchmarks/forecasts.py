"""Forecasts on a spreadsheet by `progression/best`, against pandas and transformers doing the same."""

import csv
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from openpyxl import Workbook, load_workbook

from headway.core.wording import counted

from timing import Row, beyond_idle, headway, in_child

SHEETS = {"small": (20, ".csv"), "large": (60, ".xlsx")}  # So many chats, in such a file.
_HEADER = ["chat_id", "speaker", "text"]


def _write_sheet(file, lines):
    if file.suffix == ".csv":
        with file.open("w", newline="", encoding="utf-8") as opened:
            csv.writer(opened).writerows([_HEADER, *lines])
        return
    workbook = Workbook()
    for line in [_HEADER, *lines]:
        workbook.active.append(line)
    for _, _, text in workbook.active.iter_rows():
        text.data_type = "s"  # A text that begins with "=" is no formula.
    workbook.save(file)


def _forecasts_in(file):
    if file.suffix == ".csv":
        with file.open(newline="", encoding="utf-8-sig") as opened:
            header, *lines = csv.reader(opened)
    else:
        header, *lines = load_workbook(file).active.values
    return np.array([float(line[header.index("forecast")]) for line in lines])


def _lines(dialogues):
    """Return a row for each message. Its spacing is tidied, so that both sides read the same text."""
    return [
        [f"chat-{number}", message.role, " ".join(message.content.split())]
        for number, dialogue in enumerate(dialogues)
        for message in dialogue.messages
        if message.role in ("user", "assistant") and message.content.strip()
    ]


def score(watch, model, sheet, greeting, out):
    """Time `api.score`, beyond a call on a greeting."""
    from headway.apps import api

    watch.beyond_idle(
        lambda: api.score(model, sheet, out=out),
        idle=lambda: api.score(model, greeting, out=Path(out).with_stem("greeted")),
    )


def _greeting(folder, suffix):
    file = Path(folder, f"greeting{suffix}")
    _write_sheet(file, [["chat-0", "user", "Hello."], ["chat-0", "assistant", "Good morning."]])
    return file


@cache
def _idle(model):
    with tempfile.TemporaryDirectory() as folder:
        return headway("score", model, _greeting(folder, ".csv"), f"--out={folder}/scored.csv")


def rows(_, inputs, size):
    count, suffix = SHEETS[size]
    model = inputs.forecaster()
    lines = _lines(inputs.draw("p4g", count))
    with tempfile.TemporaryDirectory() as folder:
        sheet, *outs = (Path(folder, name + suffix) for name in ("chats", "peer", "api", "cli"))
        _write_sheet(sheet, lines)
        peer = in_child("stock_forecasts.score", model=model, sheet=sheet, out=outs[0])
        api = in_child("forecasts.score", model=model, sheet=sheet, greeting=_greeting(folder, suffix), out=outs[1])
        cli = beyond_idle(headway("score", model, sheet, f"--out={outs[2]}"), _idle(model))
        theirs, *ours = map(_forecasts_in, outs)
    error = np.abs(np.array(ours) - theirs).max()
    if not error < 1e-4:
        raise RuntimeError(f"The forecasts differ by {error}.")
    given = f"{counted(len(lines), 'row')}, {suffix[1:].upper()}"
    return [Row("forecasts on a spreadsheet", given, 2, peer, api, cli, f"within {error:.0e}")]
