"""Measurements: as a table, as JSON, and against an earlier run."""

from __future__ import annotations

import importlib.metadata
import json
import os
import pathlib
import platform
import statistics
from typing import Any, Literal

import attrs
import jax

REFERENCE = "local"
_FORMAT = 1
Status = Literal["agrees", "wrong", "unchecked", "cut off", "not implemented", "failed"]


@attrs.frozen
class Measurement:
    """One strategy on one workload.

    Attributes:
        status: How its result compares with the reference's. It is "unchecked" if the reference
            gave none in time.
        first_seconds: The first call, with any tracing and compiling.
        median_seconds: Of the `calls` later ones.
        spread_seconds: Half their interquartile range.
        peak_bytes: How far the second call raised the process's resident memory.
        speed_up: Over the reference. Only a result that agrees has one.
    """

    workload: str
    clients: int | None
    size: int | None
    strategy: str
    status: Status = "cut off"
    first_seconds: float | None = None
    median_seconds: float | None = None
    spread_seconds: float | None = None
    calls: int = 0
    peak_bytes: int | None = None
    speed_up: float | None = None
    detail: str = ""

    @property
    def point(self) -> str:
        sweep = [f"{self.clients:,} clients"] if self.clients else []
        sweep += [f"size {self.size:,}"] if self.size else []
        return self.workload + (f" ({', '.join(sweep)})" if sweep else "")


def describe_machine() -> dict[str, Any]:
    cpu_info = pathlib.Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    packages = {
        name: importlib.metadata.version(name) for name in ("fedexec", "jax", "jaxlib", "numpy")
    }
    return {
        "versions": {"python": platform.python_version(), **packages},
        "hardware": {
            "platform": platform.platform(),
            "processor": models[0] if models else platform.processor(),
            "cores": os.cpu_count(),
            "devices": [device.device_kind for device in jax.local_devices()],
        },
    }


@attrs.frozen(repr=False)
class BenchmarkReport:
    """Each workload's measurements, the reference's first. Print it."""

    rows: tuple[Measurement, ...]
    machine: dict[str, Any]

    def to_json(self) -> str:
        rows = [*map(attrs.asdict, self.rows)]
        return json.dumps({"format": _FORMAT, **self.machine, "measurements": rows}, indent=1)

    @classmethod
    def from_json(cls, text: str | bytes) -> BenchmarkReport:
        try:
            stored = json.loads(text)
            if stored["format"] != _FORMAT:
                raise ValueError(f"it has format {stored['format']}, and only {_FORMAT} is known")
            rows = tuple(Measurement(**row) for row in stored["measurements"])
            return cls(rows, {key: stored[key] for key in ("versions", "hardware")})
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"This is not the output of `fedexec bench --json`: {error}"
            ) from error

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws each workload's scaling curves to an image file. It needs matplotlib."""
        from fedexec.benchmarking._plot import plot  # Each needs the other.

        plot(self.rows, path)

    def regressions(self, baseline: BenchmarkReport, factor: float = 1.5) -> list[str]:
        """What has stopped agreeing, or is slower by `factor` and by more than its spread."""
        earlier = {(row.strategy, row.point): row for row in baseline.rows}
        pairs = [
            (earlier[key], row)
            for row in self.rows
            if (key := (row.strategy, row.point)) in earlier
        ]
        own = {row.strategy for row in self.rows} - {REFERENCE}
        if not pairs or (own and own.isdisjoint(row.strategy for _, row in pairs)):
            raise ValueError("The baseline has no strategy and workload in common with this run.")
        found = []
        for old, new in pairs:
            if old.status == "agrees" and new.status not in ("agrees", "unchecked"):
                found.append(f"{new.strategy} on {new.point}: now {new.status}")
            elif old.median_seconds and new.median_seconds:
                noise = 2 * ((old.spread_seconds or 0) + (new.spread_seconds or 0))
                if new.median_seconds > factor * old.median_seconds + noise:
                    was, now = _milliseconds(old.median_seconds), _milliseconds(new.median_seconds)
                    found.append(f"{new.strategy} on {new.point}: {now} ms, from {was} ms")
        return found

    def summary(self) -> list[str]:
        """A line for each strategy. One that is wrong anywhere gets no overall speed-up."""
        lines = []
        for strategy in dict.fromkeys(row.strategy for row in self.rows):
            rows = [row for row in self.rows if row.strategy == strategy]
            statuses = [row.status for row in rows]
            counts = ", ".join(f"{s} on {statuses.count(s)}" for s in dict.fromkeys(statuses))
            speed_ups = [row.speed_up for row in rows if row.speed_up]
            if strategy == REFERENCE:
                counts = counts.replace("agrees", "the reference")
            elif speed_ups and not {"wrong", "failed"} & {*statuses}:
                mean = statistics.geometric_mean(speed_ups)
                counts += f"; speed-up {mean:.2f}x (geometric mean of {len(speed_ups)})"
            lines.append(f"{strategy}: {counts}")
            problems = {row.workload: row for row in reversed(rows) if row.detail}
            lines += [f"  {row.point}: {row.detail[:200]}" for row in reversed(problems.values())]
        return lines

    def __str__(self) -> str:
        header = [
            "workload",
            "strategy",
            "first ms",
            "steady ms",
            "+-",
            "peak MB",
            "speed-up",
            "result",
        ]
        table = [header]
        for row in self.rows:
            is_reference = row.strategy == REFERENCE
            table.append(
                [
                    row.point if is_reference else "",
                    row.strategy,
                    *map(
                        _milliseconds, (row.first_seconds, row.median_seconds, row.spread_seconds)
                    ),
                    "-" if row.peak_bytes is None else f"{row.peak_bytes / 1e6:.1f}",
                    f"{row.speed_up:,.2f}x" if row.speed_up else "-",
                    "reference" if is_reference and row.status == "agrees" else row.status,
                ]
            )
        # A workload heads its own rows, which keeps the table narrow.
        widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
        lines: list[str] = []
        for point, strategy, *numbers, status in table:
            lines += [point] if point and lines else []
            cells = map(str.rjust, numbers, widths[2:])
            lines.append(f"  {strategy.ljust(widths[1])}  {'  '.join(cells)}  {status}")
        is_short = any(row.status in ("cut off", "unchecked") for row in self.rows)
        hint = ["A larger budget would cut off less."] if is_short else []
        return "\n".join([*lines, "", *self.summary(), *hint])

    __repr__ = __str__


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{1000 * seconds:,.{2 if seconds < 0.1 else 0}f}"
