"""`fedexec predict`."""

import pathlib
import sys
from collections.abc import Iterator
from typing import Any

import click

from fedexec import data, learning
from fedexec._atomic import replacing
from fedexec.cli._output import reporting_mistakes, say, write_csv
from fedexec.cli._run import Run
from fedexec.cli._table_options import READING, as_option, reader_arguments, table_options
from fedexec.types import Array

_BATCH_SIZE = 2**16


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=pathlib.Path))
@click.argument("sources", metavar="DATA...", nargs=-1, required=True)
@table_options
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=pathlib.Path),
    help="A new CSV file. By default, standard output.",
)
def predict(
    folder: pathlib.Path, sources: tuple[str, ...], out: pathlib.Path | None, **given: Any
) -> None:
    """Apply the model that `fedexec train --out DIR` saved to new rows.

    They are read with the options of training, unless you give others.
    """
    with reporting_mistakes():
        if out and out.exists():
            raise ValueError(f"{out} exists. Choose another --out.")
        run = Run.load(folder)
        process = run.process()
        state = learning.load(folder / "checkpoint.zip", process.initialize())
        if state.round < run.settings["rounds"]:
            say(f"This run stopped at round {state.round} of {run.settings['rounds']}.", err=True)
        reading = _with_inherited(run, given)
        x, rows, report = data.read_features(sources, run.schema, **reader_arguments(reading))
        say(report, err=True)
        table = _table(run, process.model_at(state), x, rows)
        if out:
            with replacing(out) as file:
                write_csv(file, table)
        else:
            write_csv(sys.stdout.buffer, table)


def _with_inherited(run: Run, given: dict[str, Any]) -> dict[str, Any]:
    inherited = {name: run.settings.get(name) for name in READING if given[name] is None}
    # On a file that has no title or no header, these two would lose its first rows.
    inherited |= {"skip": None, "header": False if inherited.get("header") is False else None}
    inherited = {name: value for name, value in inherited.items() if value is not None}
    if inherited:
        say(f"As in training: {' '.join(map(as_option, inherited, inherited.values()))}", err=True)
    return {**given, **inherited}


def _table(run: Run, model: learning.Model, x: Array, rows: Array) -> Iterator[list[Any]]:
    yield ["row", *run.task.heading]
    for start in range(0, len(x), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        predictions = run.task.predictions(model.predict(run.standardizer(x[batch])))
        for row, cells in zip(rows[batch].tolist(), predictions, strict=True):
            yield [row + 1, *cells]
