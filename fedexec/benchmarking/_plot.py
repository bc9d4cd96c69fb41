"""Scaling curves."""

import math
import os
import pathlib
from collections.abc import Sequence
from typing import Any

from fedexec.benchmarking._report import Measurement
from fedexec.errors import require_extra


def require_writable(path: pathlib.Path) -> None:
    """Refuses a path before the measuring, which takes a while, and not after it."""
    require_extra("plot", "matplotlib", "Plotting")
    from matplotlib.backend_bases import FigureCanvasBase

    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise ValueError(f"the name must end in one of {', '.join(formats)}, got {path.name!r}.")
    if not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent}.")


def plot(rows: Sequence[Measurement], path: str | os.PathLike[str]) -> None:
    require_extra("plot", "matplotlib", "Plotting")
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    names = [*dict.fromkeys(row.workload for row in rows)]
    colours = {s: f"C{i}" for i, s in enumerate(dict.fromkeys(row.strategy for row in rows))}
    columns = min(len(names), math.ceil(1.2 * len(names) ** 0.5))
    lines = math.ceil(len(names) / columns)
    figure = Figure(figsize=(max(3 * columns, 6), 2.5 * lines + 1), layout="constrained")
    for number, name in enumerate(names, 1):
        own = [row for row in rows if row.workload == name]
        _draw(figure.add_subplot(lines, columns, number, title=name), own, colours)
    handles = [Line2D([], [], color=colour, marker="o", label=s) for s, colour in colours.items()]
    if any(row.status == "wrong" for row in rows):
        handles.append(
            Line2D([], [], color="black", marker="x", linestyle="", label="wrong result")
        )
    figure.legend(handles=handles, loc="outside upper center", ncols=min(len(handles), 4))
    figure.supylabel("milliseconds a call (median)")
    figure.savefig(path, dpi=110)


def _draw(axes: Any, rows: list[Measurement], colours: dict[str, str]) -> None:
    """A curve for each strategy and size, over the clients; or over the size, if that is all."""
    by_clients = len({row.clients for row in rows}) > 1 or len({row.size for row in rows}) == 1
    sizes = sorted({row.size or 0 for row in rows}) if by_clients else [0]
    for strategy, colour in colours.items():
        for size in sizes:
            points = sorted(
                (
                    (row.clients if by_clients else row.size) or 1,
                    1000 * row.median_seconds,
                    row.status,
                )
                for row in rows
                if row.median_seconds
                and row.strategy == strategy
                and (not by_clients or (row.size or 0) == size)
            )
            right = [(x, y) for x, y, status in points if status != "wrong"]
            wrong = [(x, y) for x, y, status in points if status == "wrong"]
            style = "o-" if size == sizes[0] else "s--"
            axes.plot(
                [x for x, _ in right], [y for _, y in right], style, color=colour, markersize=4
            )
            axes.plot([x for x, _ in wrong], [y for _, y in wrong], "x", color=colour, markersize=8)
    if any(row.median_seconds for row in rows):
        axes.set(xscale="log", yscale="log")
    ticks = sorted({(row.clients if by_clients else row.size) or 1 for row in rows})
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.tick_params(which="both", labelsize=8)
    axes.yaxis.set_major_formatter("{x:,g}")
    low, high = axes.get_ylim()
    if 0 < high < 30 * low:  # A narrow range would make a small gap look large.
        margin = (30 * low / high) ** 0.5
        axes.set_ylim(low / margin, high * margin)
    axes.yaxis.set_minor_formatter("")
    shapes = f" (● size {sizes[0]:,}, ■ {', '.join(f'{s:,}' for s in sizes[1:])})" * (
        len(sizes) > 1
    )
    axes.set_xlabel(f"clients{shapes}" if by_clients else "size", fontsize=9)
    axes.grid(alpha=0.3)
