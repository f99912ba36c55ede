"""Line charts as SVG. With matplotlib installed, Keras would load it on every import."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

WIDTH, HEIGHT = 380, 280
LEFT, RIGHT, TOP, BOTTOM = 56, 364, 48, 236
LEGEND_LETTERS = 42  # As many as fit at full size.
COLOURS = ("#1f6fc4", "#e07b1a", "#2a9457", "#c43b4e", "#7b54b8", "#6b7280")


@dataclasses.dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    lines: Mapping[str, tuple[Sequence[float], Sequence[float]]]  # (x, y) by label.
    log_y: bool = False
    dots: tuple[str, ...] = ()  # The labels whose points are not joined.


def draw(panels: Sequence[Panel], columns: int = 3) -> str:
    width, height = WIDTH * min(columns, len(panels)), HEIGHT * math.ceil(len(panels) / columns)
    placed = "".join(
        f'<g transform="translate({number % columns * WIDTH} {number // columns * HEIGHT})">{_chart(panel)}</g>\n'
        for number, panel in enumerate(panels)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="sans-serif" font-size="11">\n<rect width="100%" height="100%" fill="#fff"/>\n{placed}</svg>\n'
    )


def round_ticks(values: np.ndarray) -> np.ndarray:
    """A few round numbers, from at most the lowest value to at least the highest."""
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    rough = ((high - low) or abs(high) or 1) / 5
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step + 1e-9)
    return step * np.arange(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)


def log_ticks(exponents: np.ndarray) -> np.ndarray:
    """The same for logarithms: of powers of ten or, over a short range, of 1, 2 and 5 times those."""
    if not len(exponents) or np.ptp(exponents) > 2.5:
        return round_ticks(exponents)
    decades = np.arange(math.floor(exponents.min()), math.floor(exponents.max()) + 2)
    ticks = np.add.outer(decades, np.log10([1, 2, 5])).ravel()
    first = np.searchsorted(ticks, exponents.min(), "right") - 1
    return ticks[first : max(np.searchsorted(ticks, exponents.max()), first + 1) + 1]


def _text(x: float, y: float, content: str, anchor: str = "middle", style: str = 'fill="#444"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(content)}</text>'


def _chart(panel: Panel) -> str:
    lines = {}
    for label, (x, y) in panel.lines.items():
        with np.errstate(divide="ignore", invalid="ignore"):
            points = np.column_stack([x, np.log10(y) if panel.log_y else y])
        lines[label] = points[np.isfinite(points).all(axis=1)]
    everything = np.concatenate(list(lines.values()))
    x_ticks, y_ticks = round_ticks(everything[:, 0]), (log_ticks if panel.log_y else round_ticks)(everything[:, 1])

    def across(values: np.ndarray) -> np.ndarray:
        return np.interp(values, x_ticks[[0, -1]], [LEFT, RIGHT])

    def down(values: np.ndarray) -> np.ndarray:
        return np.interp(values, y_ticks[[0, -1]], [BOTTOM, TOP])

    parts = [_text(LEFT, 20, panel.title, "start", 'font-size="13" font-weight="bold"')]
    parts.append(_text((LEFT + RIGHT) / 2, BOTTOM + 32, panel.x_label))
    parts += (_text(at, BOTTOM + 16, f"{tick:g}") for tick, at in zip(x_ticks, across(x_ticks), strict=True))
    for tick, at in zip(y_ticks, down(y_ticks), strict=True):
        parts.append(f'<path d="M{LEFT} {at:.1f}H{RIGHT}" stroke="#e2e5ea"/>')
        parts.append(_text(LEFT - 6, at + 4, f"{10**tick if panel.log_y else tick:.4g}", "end"))
    legend = ""
    for number, (label, points) in enumerate(lines.items()):
        colour = COLOURS[number % len(COLOURS)]
        places = np.column_stack([across(points[:, 0]), down(points[:, 1])]).round(1)
        path = " ".join(f"{x},{y}" for x, y in places)
        if label not in panel.dots:
            parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.6"/>')
        if len(places) < 30 or label in panel.dots:
            parts += (f'<circle cx="{x}" cy="{y}" r="2.4" fill="{colour}"/>' for x, y in places)
        if len(lines) > 1:
            legend += f'<tspan fill="{colour}" dx="{8 * bool(number)}">{escape(label)}</tspan>'
    if legend:
        size = min(11, LEGEND_LETTERS * 11 / sum(len(label) + 1 for label in lines))
        parts.append(f'<text x="{LEFT}" y="37" font-size="{size:.1f}" font-weight="bold">{legend}</text>')
    return "".join(parts)
