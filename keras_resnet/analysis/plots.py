"""Line charts, drawn without pyplot so that a notebook's own figures are left alone."""

import dataclasses
import io
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    lines: dict[str, tuple[Sequence[float], Sequence[float]]]  # (x, y) by label.
    log_y: bool = False


def draw(panels: Sequence[Panel], image_format: str = "png", columns: int = 3) -> bytes:
    from matplotlib.figure import Figure  # Slow to import.

    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure((4.4 * columns, 3.3 * rows), layout="constrained")
    for number, panel in enumerate(panels, start=1):
        axes: Any = figure.add_subplot(rows, columns, number)
        for label, (x, y) in panel.lines.items():
            axes.plot(x, y, marker="." if len(x) < 30 else None, label=label)
        axes.set(title=panel.title, xlabel=panel.x_label, yscale="log" if panel.log_y else "linear")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if len(panel.lines) > 1:
            axes.legend(frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format=image_format, dpi=110)
    return image.getvalue()
