"""`fedexec train`."""

import hashlib
import pathlib
import sys
from typing import Any

import attrs
import click
from click.core import ParameterSource

from fedexec import data, learning
from fedexec._wording import counted, listed
from fedexec.cli._choice import STRATEGY, chosen, option
from fedexec.cli._output import reporting_mistakes, say
from fedexec.cli._recipe import AGGREGATORS, ALGORITHMS, default_rate
from fedexec.cli._results import Results
from fedexec.cli._run import Run
from fedexec.cli._table_options import as_option, listing, reader_arguments, table_options
from fedexec.cli._task import TASKS, infer_task
from fedexec.execution import use_executor

_COUNT = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.argument("sources", metavar="DATA...", nargs=-1, required=True)
@click.option("--client", required=True, metavar="COLUMN", help="The ids, or `filename`.")
@click.option("--label", required=True, metavar="COLUMN", help="What to predict.")
@listing("--features", "COLUMN", "By default, all the others.")
@listing("--exclude", "COLUMN", "Columns that are not features.")
@listing("--categorical", "COLUMN", "Columns of categories that look like numbers.")
@click.option("--max-categories", default=100, type=_COUNT, help="In one column.")
@table_options
@click.option("--task", type=click.Choice([*TASKS]), help="By default it follows from the label.")
@click.option(
    "--holdout",
    default=0.2,
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The share that is held out.",
)
@click.option(
    "--split",
    type=click.Choice(["examples", "clients"]),
    help="Hold out rows of each client (the default), or whole clients.",
)
@click.option("--model", default="linear", type=click.Choice(["linear", "mlp"]))
@click.option(
    "--hidden",
    default=[64],
    multiple=True,
    type=_COUNT,
    callback=lambda _context, _parameter, widths: [*widths],
    help="The width of a layer of the MLP. Repeat it for several.",
)
@click.option("--algorithm", default="fedavg", type=click.Choice(ALGORITHMS))
@click.option("--aggregator", default="mean", type=click.Choice([*AGGREGATORS]))
@click.option("--rounds", default=200, type=_COUNT, help="In all, also when resuming.")
@click.option("--clients-per-round", default=50, type=_COUNT)
@click.option("--steps", default=10, type=_COUNT, help="For each client in a round.")
@click.option("--batch-size", default=32, type=_COUNT)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, min_open=True),
    help="In the first round. By default it follows from the task.",
)
@click.option("--seed", default=0, type=click.IntRange(0, 2**31 - 1))
@click.option("--strategy", default="jax", metavar=STRATEGY)
@option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=pathlib.Path),
    help="A new folder for the model and its metrics.",
)
@click.option("--resume", is_flag=True, help="Continue the run in --out.")
def train(
    sources: tuple[str, ...],
    strategy: str,
    options: dict[str, Any],
    out: pathlib.Path | None,
    resume: bool,
    **settings: Any,
) -> None:
    """Train a model on a table: CSV or Parquet files, patterns or folders.

    A COLUMN is a name, or a position from 0.
    """
    ((strategy, factory),) = chosen([strategy], options).items()
    with reporting_mistakes():
        earlier = _earlier_run(out, resume)
        settings = _resumed(earlier, settings) if earlier else _checked(settings)
        everyone = _read(sources, settings)
        if earlier and earlier.fingerprint != _fingerprint(everyone):
            raise ValueError(f"The run in {out} was trained on other data. Choose another --out.")
        settings["split"] = settings["split"] or (
            "examples" if everyone.sizes.max() > 1 else "clients"
        )
        training, held_out = everyone.split(
            settings["holdout"], by=settings["split"], seed=settings["seed"]
        )
        run = (
            attrs.evolve(earlier, settings=settings)
            if earlier
            else _new_run(settings, everyone, training)
        )
        _describe(run, training, held_out, strategy)
        training, held_out, process = run.prepare(training), run.prepare(held_out), run.process()
        state, history = _fit(run, process, training, held_out, factory, out)
        # Not on the chosen strategy, which may lose clients or round their sums.
        results = Results.of(run.task, process.model, state, history, held_out)
        results.show()
        if out:
            results.save(out)
            say(f"Saved in {out}. Apply it with `fedexec predict`.")


def _fit(
    run: Run,
    process: learning.LearningProcess,
    training: data.ClientData,
    held_out: data.ClientData,
    strategy: Any,
    out: pathlib.Path | None,
) -> tuple[learning.State, list[dict[str, Any]]]:
    rounds, size = run.settings["rounds"], min(run.settings["clients_per_round"], len(training))
    sample = data.UniformSampler(training, size, run.settings["seed"])
    # A round that cannot run at all, such as Krum's on three clients, must leave no folder behind.
    process.next(process.initialize(), sample(0))
    if out:
        run.save(out)

    def report(state: learning.State, _metrics: Any) -> None:
        if (state.round - 1) % max(rounds // 5, 1) == 0 and not sys.stderr.isatty():  # No bar.
            say(f"Round {state.round:,} of {rounds:,}", err=True)

    with use_executor(strategy):
        return learning.train(
            process,
            sample,
            rounds,
            held_out=held_out,
            folder=out,
            resume=bool(out),
            on_round=report,
        )


def _earlier_run(out: pathlib.Path | None, resume: bool) -> Run | None:
    if resume and not out:
        raise ValueError("--resume needs the run's folder as --out.")
    if not (out and out.exists() and any(out.iterdir())):
        return None
    if not resume:
        raise ValueError(f"{out} is not empty. Choose another --out, or --resume the run in it.")
    return Run.load(out)


def _was_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    if _was_given("hidden") and settings["model"] != "mlp":
        raise ValueError("--hidden needs --model mlp.")
    return settings


def _resumed(earlier: Run, settings: dict[str, Any]) -> dict[str, Any]:
    """The earlier run's settings. Only the number of rounds may change."""
    given = {name: value for name, value in settings.items() if _was_given(name)}
    for name, value in given.items():
        if name != "rounds" and value != earlier.settings.get(name):
            raise ValueError(
                f"The run to resume has {as_option(name, earlier.settings.get(name))}, "
                f"not {as_option(name, value)}. For a new run, choose another --out."
            )
    return {**settings, **earlier.settings, **given}


def _read(sources: tuple[str, ...], settings: dict[str, Any]) -> data.ClientData:
    names = "client", "label", "features", "exclude", "categorical", "max_categories"
    columns = {name: settings[name] for name in names if settings[name] is not None}
    clients = data.read_table(sources, **columns, **reader_arguments(settings))
    say(clients.report)
    say(clients.summary())
    return clients


def _fingerprint(clients: data.ClientData) -> str:
    digest = hashlib.sha256(ascii((clients.ids, clients.schema and clients.schema.inputs)).encode())
    for array in (clients.sizes, *clients.pooled()):
        digest.update(array.data)
    return digest.hexdigest()


def _new_run(settings: dict[str, Any], everyone: data.ClientData, training: data.ClientData) -> Run:
    schema = everyone.schema
    assert schema is not None
    task, reason = infer_task(
        schema.label, everyone, training, settings["task"], settings["max_categories"]
    )
    say(f"Task: {task.kind}" + ("." if settings["task"] else f", as {reason} (see --task)."))
    rate = settings["learning_rate"] or default_rate(task, len(schema.features))
    settings = {**settings, "task": task.kind, "learning_rate": rate}
    standardizer = data.Standardizer.fit(training)
    return Run(settings, _fingerprint(everyone), len(training), schema, standardizer, task)


def _describe(
    run: Run, training: data.ClientData, held_out: data.ClientData, strategy: str
) -> None:
    settings, features = run.settings, run.schema.features
    say(f"Client: {run.schema.client!r}. Label: {run.schema.label.name!r}.")
    if numbers := [feature.name for feature in features if feature.categories is None]:
        say(f"Numbers, standardized: {listed(numbers, 30)}.")
    if categories := [feature.name for feature in features if feature.categories is not None]:
        say(f"Categories, one-hot: {listed(categories, 30)}.")
    how = "whole clients" if settings["split"] == "clients" else "part of each client"
    say(f"Training on {training.sizes.sum():,} rows; {held_out.sizes.sum():,} held out, as {how}.")
    cohort = counted(min(settings["clients_per_round"], len(training)), "client")
    say(
        f"Model: {settings['model']}. Algorithm: {settings['algorithm']}, with learning rate "
        f"{settings['learning_rate']:.3g}. Aggregator: {settings['aggregator']}.\n"
        f"{counted(settings['rounds'], 'round')} of {cohort}, on the strategy {strategy}."
    )
