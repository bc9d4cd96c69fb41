"""The schedule for accelerators. With no accelerator at hand, their limits are simulated."""

import os
import re
import signal
import subprocess
import sys
import threading

import jax
import numpy as np
import optax
import pytest

import fedexec as fx
from fedexec import data, learning
from fedexec.strategies import JaxStrategy
from fedexec.strategies._jax import _feed, _workers
from fedexec.strategies._jax._layout import group_width
from fedexec.strategies._jax._shard import Shard
from fedexec.testing import check_strategy
from tests.helpers import assert_same
from tests.programs import mapped


def examples(client):
    x = np.random.default_rng(client).standard_normal((client * 7 % 23, 6), np.float32)
    return x, x[:, :3].argmax(1)


POPULATION = data.ClientData({client: examples(client) for client in range(37)})
PROCESS = learning.fed_avg(
    learning.Model(
        np.zeros((6, 3), np.float32),
        lambda w, x: x @ w,
        optax.softmax_cross_entropy_with_integer_labels,
    ),
    optax.sgd(0.1, momentum=0.5),
    batch_size=8,
)


def train(strategy, sizes=(37, 5)):
    with fx.use_executor(strategy):
        state = PROCESS.initialize()
        for size in sizes:
            state, metrics = PROCESS.next(state, data.UniformSampler(POPULATION, size)(size))
    return state.params, metrics


@pytest.fixture(scope="module")
def expected():
    return train("local")


def on_four_devices():
    wide = JaxStrategy.factory(group_size=8)
    used, run = set(), Shard.run
    Shard.run = lambda self, *args: used.add(self.device.id) or run(self, *args)
    assert_same(train(wide), train("local"))
    assert used == {0, 1, 2, 3}
    used.clear()
    assert_same(train(JaxStrategy.factory(devices=jax.devices()[2:], group_size=8)), train(wide))
    report = check_strategy(wide)
    assert report.ok, report


def in_four_devices(function, **environment):
    """Runs a function of this module in a process with four devices, and returns its log."""
    environment |= {**os.environ, "JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    code = f"import {__name__} as tests; tests.{function.__name__}()"
    done = subprocess.run([sys.executable, "-c", code], env=environment, stderr=subprocess.PIPE)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


@pytest.mark.slow
def test_wide_groups_on_four_devices_train_alike_and_pass_the_kit():
    in_four_devices(on_four_devices)


def second_round():
    with fx.use_executor(JaxStrategy.factory(group_size=8)):
        state, _ = PROCESS.next(PROCESS.initialize(), POPULATION)
        print("Second round", file=sys.stderr, flush=True)
        PROCESS.next(state, POPULATION)


def test_the_weights_go_to_the_devices_once_a_round_and_the_population_once_in_all():
    first, second = in_four_devices(second_round, JAX_TRANSFER_GUARD="log_explicit").split("Second")
    weights, examples = r"host-to-device.*\[6,3\]", r"host-to-device.*\[\d{3,},6\]"
    assert [len(re.findall(examples, log)) for log in (first, second)] == [4, 0]
    assert len(re.findall(weights, second)) == 1


def test_groups_are_sized_from_free_memory(monkeypatch):
    programs, run = [], Shard.run
    monkeypatch.setattr(Shard, "run", lambda s, *a: programs.append(s.stage.program) or run(s, *a))
    mapped(lambda x: x * 2, fx.TensorType(np.float32, [2**18]))(np.ones((1, 2**18)))
    widths = [group_width(programs[0], megabytes * 2**20, None) for megabytes in (0, 9, 40, 9000)]
    assert widths == [1, 8, 32, 256]


def test_a_group_is_halved_on_running_out_of_memory(monkeypatch, expected):
    widths, compiled_loop = [], _workers.compiled_loop

    def limited(program, layout, device):
        def loop(*arguments):
            widths.append(layout.width)
            if layout.width > 4:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
            return compiled_loop(program, layout, device)(*arguments)

        return loop

    monkeypatch.setattr(_workers, "compiled_loop", limited)
    assert_same(train(JaxStrategy.factory(threads=1, group_size=16)), expected)
    assert widths[:2] == [16, 8]
    assert set(widths[2:]) == {4}  # The second round remembers.


def test_a_population_too_big_for_the_device_is_streamed(monkeypatch, expected):
    rows, load = [], _feed.Feed._window

    def counting(self, chunk):
        window = load(self, chunk)
        rows.append(int((window.start + window.length).max()))
        return window

    monkeypatch.setattr(_feed, "free_bytes", lambda device: 4 * 60 * 28)  # 28 bytes a row.
    monkeypatch.setattr(_feed.Feed, "_window", counting)
    assert_same(train(JaxStrategy.factory(group_size=2)), expected)
    assert max(rows) <= 60 < POPULATION.sizes.sum()


def test_ctrl_c_stops_a_long_round_and_leaves_the_executor_usable():
    def spin(steps):
        return jax.lax.fori_loop(0, steps, lambda _, x: jax.numpy.cos(x), 0.0)

    program = mapped(spin, np.int32)
    with fx.use_executor(JaxStrategy.factory(group_size=1)):
        assert program([0]) == [0]
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            program([10**6] * 10**6)  # Hours, if it is not stopped.
        assert program([1, 0]) == [1, 0]


@pytest.mark.parametrize("width", [1, 2, 8])
def test_a_large_table_is_streamed_through_loops_and_branches(monkeypatch, width):
    x = np.random.default_rng(0).standard_normal((12, 3000, 100), np.float32)  # Beyond 4 MB.
    population = data.ClientData({i: (rows, rows[:, 0]) for i, rows in enumerate(x)})
    model = learning.Model(np.zeros(100, np.float32), lambda w, x: x @ w, optax.l2_loss)
    process = learning.fed_avg(model, optax.sgd(0.1), batch_size=500)
    whole, _ = process.next(process.initialize(), population)

    def total(rows):
        return jax.lax.cond(rows.length > 0, lambda: fx.sequence_sum(rows)[0], lambda: x[0, 0] * 0)

    sums = mapped(total, population.type_signature.member)
    expected = sums(population)
    monkeypatch.setattr(_feed, "free_bytes", lambda device: 12 * 2**20)
    with fx.use_executor(JaxStrategy.factory(group_size=width)):
        assert_same(process.next(process.initialize(), population)[0].params, whole.params)
        assert_same(sums(population), expected)
