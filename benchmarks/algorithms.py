"""Times a round of each algorithm, aggregator and wrapper beside plain FedAvg.

python benchmarks/algorithms.py [WORKLOAD...] [--only NAME]...
"""

import contextlib
import statistics
import time

import attrs
import click
import jax
import optax
import rich
import rich.table
import workloads
from model_jax import MODELS

import fedexec as fx
from fedexec import aggregators, data, learning

WRAPPERS = {name: fx.FederatingExecutor(name) for name in ("metering", "dropout", "secure")}


def processes(w, sampler):
    loss = optax.softmax_cross_entropy_with_integer_labels
    model = learning.Model(workloads.initial_weights(w), MODELS[w.name], loss)
    sgd, size = optax.sgd(w.lr), {"batch_size": w.batch}

    def fed_avg(model=model, client=sgd, server=None, **options):
        return learning.fed_avg(model, client, server, **size, **options)

    combining = {
        "clipping": aggregators.clipping(0.1),
        "adaptive clipping": aggregators.clipping(aggregators.AdaptiveNorm()),
        "zeroing": aggregators.zeroing(1.0),
        "quantization": aggregators.quantization(),
        "secure_mean": aggregators.secure_mean(),
        "dp_mean": aggregators.dp_mean(sampler, clip_norm=0.1, noise_multiplier=1),
        "median": aggregators.median(),
        "trimmed_mean": aggregators.trimmed_mean(),
        "krum": aggregators.krum(5),
    }
    last_bias = str(len(model.params) - 1)
    return {
        "FedAvg": fed_avg(),
        "FedAdam": fed_avg(server=optax.adam(0.001)),
        "schedule": fed_avg(client=learning.ByRound(lambda n: optax.sgd(w.lr / (1 + n)))),
        "FedProx": learning.fed_prox(model, sgd, proximal_strength=0.1, **size),
        "FedSGD": learning.fed_sgd(model, sgd, **size),
        "SCAFFOLD": learning.scaffold(model, w.lr, population_size=w.population, **size),
        "personal": fed_avg(attrs.evolve(model, personal=last_bias)),
        "by client": fed_avg(metrics_by_client=True),
        **{name: fed_avg() for name in WRAPPERS},
        **{name: fed_avg(aggregator=each) for name, each in combining.items()},
    }


def time_rounds(w, only, rounds, compiles):
    """All take turns on the same cohorts. Returns each one's times, and its later compilations."""
    population = data.ClientData(dict(enumerate(workloads.clients(w))))
    sampler = data.PoissonSampler(population, w.cohort / w.population, seed=0)
    chosen = {n: p for n, p in processes(w, sampler).items() if not only or n in {"FedAvg", *only}}
    states = {name: process.initialize() for name, process in chosen.items()}
    times, later = {name: [] for name in chosen}, dict.fromkeys(chosen, 0)
    for number in range(rounds):
        time.sleep(0.3)  # After Krum, BLAS's threads spin for a while, which would slow FedAvg.
        if number:  # And the first to touch a cohort's rows would pay for all.
            chosen["FedAvg"].next(states["FedAvg"], sampler(number))
        for name, process in chosen.items():
            cohort, before, start = sampler(number), len(compiles), time.perf_counter()
            with fx.use_executor(WRAPPERS[name]) if name in WRAPPERS else contextlib.nullcontext():
                states[name], _ = process.next(states[name], cohort)
            if number:
                times[name].append(time.perf_counter() - start)
                later[name] += len(compiles) - before
    return times, later


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(["logreg", "mlp", "cnn"]))
@click.option("--only", multiple=True, help="A row to run beside FedAvg's.")
@click.option("--rounds", default=21, show_default=True, type=click.IntRange(2))
def main(names, only, rounds):
    compiles = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compiles.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    for workload in names or ["logreg", "mlp"]:
        times, later = time_rounds(workloads.WORKLOADS[workload], only, rounds, compiles)
        table = rich.table.Table(workload, "ms", "times FedAvg's", "later compilations", box=None)
        for name, own in times.items():
            ratio = statistics.median(a / b for a, b in zip(own, times["FedAvg"], strict=True))
            ms = 1000 * statistics.median(own)
            table.add_row(name, f"{ms:.1f}", f"{ratio:.2f}", str(later[name]))
        rich.print(table)


if __name__ == "__main__":
    main()
