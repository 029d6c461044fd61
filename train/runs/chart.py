"""Drawing curves as SVG. A plotting library would add a dependency, and seconds to every short run."""

import math
from collections.abc import Iterator, Mapping
from html import escape

import numpy as np

Series = list[tuple[int, float]]  # These are steps, each with its value.

_COLOURS = {"train": "#8b93a1", "validation": "#1d4ed8", "test": "#b93815"}
_COLUMNS = 3
_MAX_POINTS = 400  # A longer curve is drawn as the means of so many stretches.
# These are in pixels. A plot lies inside its panel, which leaves room for the title and the ticks.
_LEGEND_HEIGHT = 36
_PANEL_WIDTH = 360
_PANEL_HEIGHT = 220
_PLOT_LEFT = 64
_PLOT_RIGHT = 340
_PLOT_TOP = 32
_PLOT_BOTTOM = 185


def chart(panels: Mapping[str, Mapping[str, Series]]) -> str:
    """Return an SVG picture with a panel for each metric, which has a curve for each split. Steps run left to right."""
    last_step = max(step for by_split in panels.values() for series in by_split.values() for step, _ in series)
    width = _COLUMNS * _PANEL_WIDTH
    height = _LEGEND_HEIGHT + math.ceil(len(panels) / _COLUMNS) * _PANEL_HEIGHT
    legend = "".join(f'<tspan dx="16" fill="{colour}">● {split}</tspan>' for split, colour in _COLOURS.items())
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#1f2937">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_PLOT_LEFT}" y="24">By optimiser step; the test is of the weights that were kept.{legend}</text>',
    ]
    for place, (metric, by_split) in enumerate(panels.items()):
        row, column = divmod(place, _COLUMNS)
        lines.append(f'<g transform="translate({column * _PANEL_WIDTH} {_LEGEND_HEIGHT + row * _PANEL_HEIGHT})">')
        lines.append(f'<text x="{_PLOT_LEFT}" y="20" font-weight="bold">{escape(metric)}</text>')
        lines += _plot(by_split, last_step)
        lines.append("</g>")
    return "\n".join([*lines, "</svg>\n"])


def _thinned(series: Series) -> np.ndarray:
    """Return [point, 2]: the finite points, averaged if they are too many to draw."""
    points = np.array([point for point in series if math.isfinite(point[1])], dtype=float).reshape(-1, 2)
    if len(points) <= _MAX_POINTS:
        return points
    return np.array([stretch.mean(axis=0) for stretch in np.array_split(points, _MAX_POINTS)])


def _ticks(low: float, high: float) -> np.ndarray:
    """Return a few round numbers in a range."""
    rough = (high - low) / 5
    unit = 10.0 ** math.floor(math.log10(rough))
    spacing = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return np.arange(math.ceil(low / spacing), math.floor(high / spacing) + 1) * spacing


def _plot(by_split: Mapping[str, Series], last_step: int) -> Iterator[str]:
    curves = {split: _thinned(series) for split, series in by_split.items()}
    values = np.concatenate([points[:, 1] for points in curves.values()])
    if not len(values):
        return
    # The range never shrinks to a point, nor so far that rounding noise would fill it.
    margin = max(0.05 * np.ptp(values), 0.005 * abs(values).max()) or 1
    low = values.min() - margin
    high = values.max() + margin

    def x_of(step: float) -> float:
        return round(_PLOT_LEFT + step / last_step * (_PLOT_RIGHT - _PLOT_LEFT), 1)

    def y_of(value: float) -> float:
        return round(_PLOT_BOTTOM - (value - low) / (high - low) * (_PLOT_BOTTOM - _PLOT_TOP), 1)

    for value in _ticks(low, high):
        yield f'<path d="M{_PLOT_LEFT} {y_of(value)}H{_PLOT_RIGHT}" stroke="#e5e7eb"/>'
        yield f'<text x="{_PLOT_LEFT - 6}" y="{y_of(value)}" dy="4" text-anchor="end">{value:.5g}</text>'
    for step in filter(float.is_integer, _ticks(0, last_step)):
        yield f'<text x="{x_of(step)}" y="{_PLOT_BOTTOM + 18}" text-anchor="middle">{step:.0f}</text>'
    for split in sorted(curves, key=list(_COLOURS).index):
        places = [(x_of(step), y_of(value)) for step, value in curves[split]]
        path = " ".join(f"{x},{y}" for x, y in places)
        yield f'<polyline points="{path}" fill="none" stroke="{_COLOURS[split]}" stroke-width="1.5"/>'
        if split != "train" or len(places) == 1:
            yield from (f'<circle cx="{x}" cy="{y}" r="3" fill="{_COLOURS[split]}"/>' for x, y in places)
