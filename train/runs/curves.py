"""A run's curves, as a CSV file and a picture in its own folder."""

import csv
import io
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from headway.core.files import atomic
from headway.train.runs.chart import Series, chart

_SECONDS_BETWEEN_PICTURES = 60


class Point(NamedTuple):
    """One row of the file."""

    step: int
    split: str
    metric: str
    value: float


def _as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


class Curves:
    """The figures of one run, however many attempts it takes. Each step's are there once.

    Lightning's `CSVLogger` does not serve: each attempt either starts a new file or deletes the earlier rows.
    """

    def __init__(self, folder: Path) -> None:
        self.file = folder / "curves.csv"
        self.picture = folder / "curves.svg"
        self.points: list[Point] = []
        self._drawn = time.monotonic()

    def resume_after(self, step: int) -> None:
        """Keep what earlier attempts recorded up to a checkpoint's step, and drop the rest, which will be repeated."""
        earlier = self._read() if step and self.file.exists() else []
        self.points = [point for point in earlier if point.step <= step and point.split != "test"]
        with atomic(self.file) as draft:
            draft.write_text(_as_csv([Point._fields, *self.points]), encoding="utf-8")
        self.picture.unlink(missing_ok=True)

    def _read(self) -> list[Point]:
        # What follows the last newline is empty, or a row that a kill has cut off.
        *lines, _ = self.file.read_text(encoding="utf-8", errors="replace").split("\n")
        points = []
        for row in csv.reader(line for line in lines if line.isprintable()):
            try:
                step, split, metric, value = row
                points.append(Point(int(step), split, metric, float(value)))
            except ValueError:
                continue  # This is the header, or damage, which should not stop a run from resuming.
        return points

    def add(self, step: int, split: str, figures: Mapping[str, float]) -> None:
        """Append one step's figures. The picture follows every evaluation, and training once a minute."""
        points = [Point(step, split, metric, value) for metric, value in figures.items()]
        self.points += points
        with self.file.open("a", encoding="utf-8") as file:
            file.write(_as_csv(points))
        if split != "train" or time.monotonic() - self._drawn > _SECONDS_BETWEEN_PICTURES:
            self.draw()

    def draw(self) -> None:
        """Write the picture, with a panel for each metric. There is none before the first step."""
        if not any(point.step for point in self.points):
            return
        panels: dict[str, dict[str, Series]] = {}
        for step, split, metric, value in self.points:
            panels.setdefault(metric, {}).setdefault(split, []).append((step, value))
        with atomic(self.picture) as draft:
            draft.write_text(chart(panels), encoding="utf-8")
        self._drawn = time.monotonic()
