"""Line charts side by side, as SVG."""

import math
from html import escape

Series = dict[str, list[float | None]]  # By the line's name. None is a point that is missing.

COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"]
PANEL_WIDTH, HEIGHT = 320, 310
LEFT, RIGHT, TOP, BOTTOM = 60, 300, 36, 236


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def log_ticks(values: list[float]) -> list[float]:
    """Round numbers that enclose the values: powers of ten, with 2 and 5 if there is room."""
    powers = range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)
    steps = [1, 2, 5] if len(powers) < 5 else [1]
    ticks = [step * 10.0**power for power in powers for step in steps]
    least = max(tick for tick in ticks if tick <= min(values))
    most = min(tick for tick in ticks if tick > max(values))
    return [tick for tick in ticks if least <= tick <= most]


def panel(title: str, x_title: str, labels: list[str], series: Series) -> list[str]:
    ticks = log_ticks([value for line in series.values() for value in line if value] or [1])

    def x_of(index: int) -> float:
        return LEFT + (RIGHT - LEFT) * (index + 0.5) / len(labels)

    def y_of(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * math.log(value / ticks[0], ticks[-1] / ticks[0])

    middle = (LEFT + RIGHT) / 2
    parts = [text(middle, TOP - 16, title), text(middle, BOTTOM + 36, x_title)]
    parts += [text(x_of(index), BOTTOM + 18, label) for index, label in enumerate(labels)]
    for tick in ticks:
        parts.append(f'<path d="M{LEFT} {y_of(tick):.1f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 6, y_of(tick) + 4, f"{tick:,g}", "end"))
    for line, colour in zip(series.values(), COLOURS, strict=False):
        points = [(x_of(index), y_of(value)) for index, value in enumerate(line) if value]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points]
    return parts


def draw(panels: dict[str, Series], x_title: str, labels: list[str], legend: str) -> str:
    """Every panel has the same lines, and a logarithmic scale."""
    width = PANEL_WIDTH * len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}"'
        f' viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2 - 160, HEIGHT - 12, legend, "end"),
    ]
    for index, name in enumerate(next(iter(panels.values()))):
        x = width / 2 - 140 + 100 * index
        parts.append(text(x, HEIGHT - 12, f"● {name}", "start", COLOURS[index]))
    for index, (title, series) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({PANEL_WIDTH * index})">')
        parts += [*panel(title, x_title, labels, series), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
