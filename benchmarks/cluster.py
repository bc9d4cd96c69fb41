"""RayStrategy on two one-core nodes beside JaxStrategy, and what each further worker costs.

It runs itself again inside a network namespace that has only loopback, where the nodes start.
"""

import argparse
import dataclasses
import pathlib
import statistics
import sys
import tempfile
import time

sys.path.append(str(pathlib.Path(__file__).parent.parent))

import workloads

from tests.cluster import loopback

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=20, help="timed rounds for each figure")
parser.add_argument("--population", type=int, default=workloads.WORKLOADS["mlp"].population)
parser.add_argument("--cohort", type=int, default=workloads.WORKLOADS["mlp"].cohort)
parser.add_argument("--sweep", nargs="*", metavar="NAME", help="run these rows of sweep.py instead")
args = parser.parse_args()
if not loopback.is_inside():
    sys.exit(loopback.obstacle() or loopback.run_python(*sys.argv).returncode)

import numpy as np
import optax
import ray
import sweep
from model_jax import MODELS

import fedexec as fx
from fedexec import data, learning
from fedexec.strategies import RayStrategy, Traffic
from tests.cluster.programs import started_actors

MANY_WORKERS, MACHINES, LINK_BYTES_A_SECOND = 8, 100, 10e9 / 8
WARM_UP_ROUNDS = 2


@dataclasses.dataclass(frozen=True)
class Rounds:
    """The last weights, and the medians of the timed rounds."""

    params: list
    seconds: float
    driver_cpu_seconds: float
    sent: float
    received: float
    shipped_first: int
    shipped_later: int


def train(executor, cohort):
    def readings():
        traffic = getattr(executor.strategy, "traffic", Traffic())
        clocks = time.perf_counter(), time.process_time()
        return np.array([*clocks, traffic.sent, traffic.received, traffic.shipped])

    state, rounds = process.initialize(), []
    for number in range(WARM_UP_ROUNDS + args.rounds):
        clients = population.select(workloads.cohort(dataclasses.replace(w, cohort=cohort), number))
        before = readings()
        state, _ = process.next(state, clients)
        rounds.append(readings() - before)
    *timed, shipped = np.array(rounds[WARM_UP_ROUNDS:]).T
    return Rounds(state.params, *map(statistics.median, timed), rounds[0][-1], shipped.sum())


def on_ray(workers, *cohorts):
    factory = RayStrategy.factory(num_workers=workers, num_cpus=2 / workers)
    with fx.use_executor(factory) as executor, tempfile.TemporaryDirectory() as scratch:
        started_actors(pathlib.Path(scratch, "met"), workers)
        return [train(executor, cohort) for cohort in cohorts]


w = dataclasses.replace(workloads.WORKLOADS["mlp"], population=args.population)
# The cluster starts before JAX has threads, and ends before JaxStrategy is timed.
with loopback.two_nodes(store_bytes=2**31) as cluster:
    ray.init(address=cluster.address, logging_level="error")
    if args.sweep is not None:
        sweep.main(["--strategy", "ray", *args.sweep])  # It exits.
    population = data.ClientData(dict(enumerate(workloads.clients(w))))
    loss = optax.softmax_cross_entropy_with_integer_labels
    model = learning.Model(workloads.initial_weights(w), MODELS[w.name], loss)
    process = learning.fed_avg(model, optax.sgd(w.lr), batch_size=w.batch, shuffle=False)
    two, few = on_ray(2, args.cohort, MANY_WORKERS)
    (many,) = on_ray(MANY_WORKERS, MANY_WORKERS)
with fx.use_executor("jax") as executor:
    one = train(executor, args.cohort)


def distance(first, second):
    return sum(((a - b) ** 2).sum() for a, b in zip(first, second, strict=True)) ** 0.5


# Rounding can flip a ReLU, and training amplifies that, so the scale is how far the weights moved.
difference = distance(two.params, one.params) / distance(one.params, model.params)
cpu_cost = (many.driver_cpu_seconds - few.driver_cpu_seconds) / (MANY_WORKERS - 2)
bytes_cost = (two.sent + two.received) / 2
link_cost = bytes_cost / LINK_BYTES_A_SECOND
estimate = two.seconds + (MACHINES - 2) * (cpu_cost + link_cost)
print(f"""mlp, {args.cohort} clients a round, medians of {args.rounds} rounds
  JaxStrategy                {one.seconds * 1e3:8.1f} ms
  RayStrategy, 2 actors      {two.seconds * 1e3:8.1f} ms, {two.seconds / one.seconds:.2f}x
  The final weights differ by {difference:.1e} of how far they moved.
Bytes a round, sent / received
  2 actors, {args.cohort:4} clients  {two.sent:12,.0f} / {two.received:,.0f}
  2 actors, {MANY_WORKERS:4} clients  {few.sent:12,.0f} / {few.received:,.0f}
  {MANY_WORKERS} actors, {MANY_WORKERS:4} clients  {many.sent:12,.0f} / {many.received:,.0f}
  Shipped in the first round {two.shipped_first:,.0f}, and in timed rounds {two.shipped_later:,.0f}.
What each further worker costs the driver a round
  {cpu_cost * 1e3:.2f} ms of CPU, and {bytes_cost:,.0f} bytes: {link_cost * 1e3:.2f} ms at 10 Gbit/s
ESTIMATE, not measured: {MACHINES} machines, each with one such actor and as many clients as here
  {MACHINES * args.cohort // 2:,} clients a round in {estimate:.2f} s
  = {two.seconds:.3f} s + {MACHINES - 2} x {(cpu_cost + link_cost) * 1e3:.2f} ms""")
if not difference < 0.01:
    sys.exit("The two strategies disagree.")
