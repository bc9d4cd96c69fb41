"""`fedexec bench`."""

import contextlib
import pathlib
import sys
from collections.abc import Sequence
from typing import Any

import click

from fedexec.benchmarking import BenchmarkReport, Workload, compare, standard_workloads
from fedexec.benchmarking._plot import require_writable
from fedexec.cli._choice import STRATEGY, chosen, loading, option, progress
from fedexec.execution import find_object

_COUNT = click.IntRange(1)


@click.command()
@click.argument("names", metavar="[STRATEGY]...", nargs=-1)
@click.option(
    "--strategy", "more", multiple=True, metavar=STRATEGY, help="The same as an argument."
)
@option
@click.option(
    "--workload",
    "-w",
    "workloads",
    multiple=True,
    metavar="PATTERN|file.py:name",
    help="Built-in workloads, such as mean or 'train*'; or your own Workload, or list of them.",
)
@click.option("--clients", multiple=True, type=_COUNT, help="A cohort size to sweep.")
@click.option("--size", "sizes", multiple=True, type=_COUNT, help="A size of values to sweep.")
@click.option(
    "--budget",
    default=60.0,
    show_default=True,
    type=click.FloatRange(0, min_open=True),
    help="Seconds for each strategy in all.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with versions and hardware.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=pathlib.Path),
    help="An image of scaling curves.",
)
@click.option(
    "--baseline", type=click.File("rb"), help="Earlier JSON. A regression sets exit status 1."
)
def bench(
    names: tuple[str, ...],
    more: tuple[str, ...],
    options: dict[str, Any],
    workloads: tuple[str, ...],
    clients: tuple[int, ...],
    sizes: tuple[int, ...],
    budget: float,
    as_json: bool,
    plot: pathlib.Path | None,
    baseline: Any,
) -> None:
    """Time strategies (by default, jax) beside the reference, and check their results."""
    strategies = chosen([*names, *more] or ["jax"], options)
    with loading("--baseline"):
        earlier = baseline and BenchmarkReport.from_json(baseline.read())
    if plot:
        with loading("--plot"):
            require_writable(plot)
    # What a strategy prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr), progress() as bar:
        task = bar.add_task("Preparing", total=None)
        report = compare(
            strategies,
            _workloads(workloads or ["*"], clients, sizes),
            budget=budget,
            on_progress=lambda done, total, doing: bar.update(
                task, completed=done, total=total, description=doing.ljust(36), refresh=True
            ),
        )
    click.echo(report.to_json() if as_json else report)
    if plot:
        report.plot(plot)
    if earlier:
        _flag_regressions(report, earlier, to_stderr=as_json)


def _workloads(
    given: Sequence[str], clients: Sequence[int], sizes: Sequence[int]
) -> list[Workload]:
    with loading("--workload"):
        workloads = standard_workloads([name for name in given if ":" not in name], clients, sizes)
    for name in (name for name in given if ":" in name):
        with loading(name):
            found = find_object(name)
            own = found if isinstance(found, list | tuple) else [found]
            if not all(isinstance(workload, Workload) for workload in own):
                raise ValueError("expected a Workload(name, computation, args), or a list of them.")
        workloads += own
    return workloads


def _flag_regressions(report: BenchmarkReport, earlier: BenchmarkReport, to_stderr: bool) -> None:
    with loading("--baseline"):
        regressions = report.regressions(earlier)
    lines = [f"Regression: {line}" for line in regressions] or ["No regression from the baseline."]
    for name in sorted(
        {row.strategy for row in report.rows} - {row.strategy for row in earlier.rows}
    ):
        lines.append(f"The baseline does not have {name}, which was not compared.")
    if earlier.machine["hardware"] != report.machine["hardware"]:
        lines.append("The baseline was measured on other hardware.")
    click.echo("\n".join(["", *lines]), err=to_stderr)
    sys.exit(1 if regressions else 0)
