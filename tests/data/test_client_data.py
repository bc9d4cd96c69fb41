import subprocess
import sys

import numpy as np
import pytest

import fedexec as fx
from fedexec import data
from tests.helpers import assert_same
from tests.programs import intrinsic


def examples(count):
    return np.full((count, 2), count, np.float32), np.arange(count)


POPULATION = data.ClientData({"alice": examples(3), "bob": examples(0), 7: examples(1)})


def test_clients_are_found_by_id_and_selected_in_order():
    assert (len(POPULATION), POPULATION.ids) == (3, ("alice", "bob", 7))
    cohort = POPULATION.select([7, "alice"])
    assert (cohort.ids, cohort.sizes.tolist()) == ((7, "alice"), [1, 3])
    assert_same(cohort["alice"], examples(3))
    assert np.shares_memory(cohort["alice"][0], POPULATION["alice"][0])
    assert len(POPULATION.select([])) == 0
    with pytest.raises(KeyError, match="no client 'bob'"):
        cohort["bob"]


def test_it_is_a_read_only_copy():
    x = np.ones(2)
    clients = data.ClientData({"a": x})
    x[0] = 5
    assert clients["a"].tolist() == [1, 1]
    with pytest.raises(ValueError, match="read-only"):
        clients["a"][0] = 5


def test_an_empty_client_needs_no_shape():
    clients = data.ClientData({"none": (np.array([]), np.array([])), "some": examples(2)})
    assert_same(clients["none"], examples(0))


def test_examples_are_converted_to_the_declared_order_and_dtypes(strategy):
    clients = data.ClientData(
        {i: {"a": np.array([n]), "z": np.ones(1)} for i, n in enumerate([1, 2**40])}
    )
    sums = intrinsic(
        fx.sequence_sum, fx.at_clients(fx.SequenceType({"z": np.float32, "a": np.int32}))
    )
    assert_same(sums(clients.select([0])), [{"z": np.float32(1), "a": np.int32(1)}])
    with pytest.raises(TypeError, match=r"client 1, field `\[0\].a`: .* does not fit int32"):
        sums(clients)


@pytest.mark.parametrize(
    ("clients", "message"),
    [
        ({}, "at least one client"),
        ([examples(1)], "a dict from client id"),
        ({"a": ([1.0], [1])}, "np.asarray"),
        ({"a": (np.ones(2), np.ones(3))}, "client 'a': its arrays differ in length"),
        (
            {"a": np.ones((1, 2)), "b": np.ones((1, 3))},
            r"'b': expected float64\[\?,2\], got float64\[1,3\]",
        ),
        ({"a": np.arange(2), "b": np.ones(2)}, "'b': expected int64"),
        ({"a": np.array(["text"])}, "numbers or booleans"),
    ],
)
def test_bad_data_is_refused(clients, message):
    with pytest.raises((TypeError, ValueError), match=message):
        data.ClientData(clients)


def test_an_id_hashes_alike_in_every_process():
    code = "import fedexec.data as d, numpy; print(d.ClientData({'bob': numpy.ones(1)}).id_hashes)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed.strip() == str(POPULATION.select(["bob"]).id_hashes)


def test_the_sampler_is_uniform_seeded_and_without_repeats():
    population = data.ClientData({i: np.ones(1) for i in range(10)})
    cohorts = [*map(data.UniformSampler(population, 3, seed=1), range(2000))]
    assert all(len(set(cohort.ids)) == 3 for cohort in cohorts)
    np.testing.assert_allclose(np.bincount([i for c in cohorts for i in c.ids]), 600, rtol=0.12)
    assert data.UniformSampler(population, 3, seed=1)(5).ids == cohorts[5].ids
    assert data.UniformSampler(population, 3, seed=2)(5).ids != cohorts[5].ids
    with pytest.raises(ValueError, match="11 of 10"):
        data.UniformSampler(population, 11)


def test_synthetic_data_follows_its_recipe():
    population = data.synthetic(alpha=1, beta=3, clients=400, seed=0)
    assert str(population.element_type) == "<float32[60],int32>"
    assert population.sizes.min() >= 50
    np.testing.assert_allclose(
        np.log(np.quantile(population.sizes - 50, [0.5, 0.84])), [4, 6], atol=0.4
    )
    features, labels = zip(*(population[i] for i in population), strict=True)
    assert set(np.concatenate(labels)) == set(range(10))
    centred = np.concatenate([x - x.mean(0) for x in features])
    np.testing.assert_allclose(centred.var(0), np.arange(1, 61) ** -1.2, rtol=0.03)
    means = np.array([x.mean(0) for x in features])
    np.testing.assert_allclose([means.mean(1).std(), means.std(1).mean()], [3, 1], rtol=0.12)
    assert_same(data.synthetic(1, 3, clients=2, seed=0)["1"], population["1"])


def test_arrays_mapped_from_disk_stay_there_and_give_the_same(strategy, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(20.0).reshape(10, 2))
    x, y = np.load(tmp_path / "x.npy", mmap_mode="r"), np.arange(10)
    runs = {"a": slice(0, 3), "b": slice(3, 3), "c": slice(3, 10)}
    mapped = data.ClientData({id_: (x[run], y[run]) for id_, run in runs.items()})
    y[:] = 0
    assert np.shares_memory(mapped["c"][0], x)
    element = fx.TensorType(np.float32, [2]), np.int32
    sums = intrinsic(fx.sequence_sum, fx.at_clients(fx.SequenceType(element)))
    assert_same(
        sums(mapped.select(["b", "a"])),
        [(np.float32([0, 0]), np.int32(0)), (np.float32([6, 9]), np.int32(3))],
    )


def test_an_empty_client_may_have_any_dtype():
    clients = data.ClientData({"a": np.ones((2, 3), np.int32), "b": np.zeros((0, 3))})
    assert (clients.sizes.tolist(), clients["b"].dtype) == ([2, 0], np.int32)
