import json
import pathlib
import signal
import subprocess
import sys
import zipfile

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fedexec import aggregators, data, learning
from tests.helpers import FAST_ON_JAX
from tests.learning.linear import MODEL, POPULATION, fed_avg

HERE = pathlib.Path(__file__).parent
SAMPLER = data.UniformSampler(POPULATION, 2)


def stateful():
    """It has state at the clients, in the optimizer and in the aggregator."""
    clipping = aggregators.clipping(aggregators.AdaptiveNorm(), aggregators.quantization())
    options = {"population_size": 4, "batch_size": 3, "aggregator": clipping}
    return learning.scaffold(MODEL, 0.1, optax.adam(0.1), **options)


def bits(state):
    def of(leaf):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return (
            leaf.dtype,
            leaf.shape,
            np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes(),
        )

    *server, clients = attrs.astuple(state, recurse=False)
    return jax.tree.map(of, server), {i: jax.tree.map(of, c) for i, c in (clients or {}).items()}


def in_new_process(code, *arguments):
    module = "from tests.learning.test_checkpoints import *; import fedexec as fx"
    command = [sys.executable, "-c", f"{module}\n{code}", *arguments]
    return subprocess.run(command, cwd=HERE.parent.parent, check=False).returncode


@FAST_ON_JAX
def test_five_rounds_and_five_in_a_new_process_equal_ten(strategy, tmp_path):
    process = stateful()
    whole, history = learning.train(process, SAMPLER, 10)
    learning.train(process, SAMPLER, 5, folder=tmp_path)
    resume = "learning.train(stateful(), SAMPLER, 10, folder=sys.argv[1], resume=True)"
    assert in_new_process(f"with fx.use_executor({strategy!r}): {resume}", tmp_path) == 0
    assert len(whole.client_states) > 2
    assert bits(learning.load(tmp_path / "checkpoint.zip", process.initialize())) == bits(whole)
    assert [*map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())] == history


def odd_state():
    """Every kind of leaf and of id. `checkpoint-1.zip` holds this, and must always open."""
    params = {
        "transposed": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "half": np.array([1.5, -np.inf], jnp.bfloat16),
        "empty": np.zeros((0, 2), np.float64),
        "frozen": None,
    }
    model_state = {"key": jax.random.key(7), "flag": np.True_, "count": np.int64(2**40 + 1)}
    clients = learning.ClientStates({"personal": None, "state": np.zeros(2, np.float32)}).updated(
        (id_, (np.float32([n, -n]),)) for n, id_ in enumerate(["01", "1", 1, ("é/..", 2)])
    )
    adam = optax.ScaleByAdamState(np.int32(3), [np.float32(0.25)], [np.float32(0.5)])
    return learning.State(params, model_state, (adam, optax.EmptyState()), (), np.int32(3), clients)


def blank_like(state):
    def blank(leaf):
        return jax.random.key(0) if isinstance(leaf, jax.Array) else np.zeros_like(leaf)

    *server, clients = attrs.astuple(state, recurse=False)
    return learning.State(*jax.tree.map(blank, server), learning.ClientStates(clients.initial))


def test_every_kind_of_leaf_and_id_comes_back(tmp_path):
    learning.save(tmp_path / "new" / "state", odd_state())
    assert bits(learning.load(tmp_path / "new" / "state", blank_like(odd_state()))) == bits(
        odd_state()
    )


def test_format_1_opens():
    assert bits(learning.load(HERE / "checkpoint-1.zip", blank_like(odd_state()))) == bits(
        odd_state()
    )


KILLED_IN_A_SAVE = """
import os
write = zipfile._ZipWriteFile.write
def write_then_die(self, data, calls=[]):
    calls.append(write(self, data))
    self._fileobj.flush()
    if len(calls) == 4: os.kill(os.getpid(), signal.SIGKILL)
zipfile._ZipWriteFile.write = write_then_die
learning.save(sys.argv[1], attrs.evolve(odd_state(), round=np.int32(4)))
"""


def test_a_kill_during_a_save_loses_no_earlier_checkpoint(tmp_path):
    learning.save(tmp_path / "state", odd_state())
    assert in_new_process(KILLED_IN_A_SAVE, tmp_path / "state") == -signal.SIGKILL
    assert bits(learning.load(tmp_path / "state", odd_state())) == bits(odd_state())


def test_no_damage_goes_unnoticed(tmp_path):
    whole, path, state = (HERE / "checkpoint-1.zip").read_bytes(), tmp_path / "state", odd_state()
    flipped = (
        whole[:i] + bytes([whole[i] ^ 0x11]) + whole[i + 1 :] for i in range(0, len(whole), 3)
    )
    refused = []
    for content in [*flipped, *(whole[:i] for i in range(0, len(whole), 97))]:
        path.write_bytes(content)
        try:
            loaded = learning.load(path, state)
        except learning.CheckpointError as error:
            refused.append(str(error))
        else:  # A ZIP file has dates and spare fields.
            assert bits(loaded) == bits(state)
    assert len(refused) > len(whole) / 6
    assert all(message.startswith(f"{path} is damaged") for message in refused)


def test_a_newer_format_and_another_shape_are_refused_by_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("manifest.json", '{"format": 2}')
    with pytest.raises(learning.CheckpointError, match=r"newer has format 2.*Upgrade"):
        learning.load(tmp_path / "newer", odd_state())
    learning.save(tmp_path / "small", fed_avg().initialize())
    wider = fed_avg(attrs.evolve(MODEL, params={"w": np.ones(4, np.float32), "b": np.float32(0)}))
    with pytest.raises(ValueError, match=r"small .* `params.w` of float32\[3\] .* float32\[4\]"):
        learning.load(tmp_path / "small", wider.initialize())
    with pytest.raises(ValueError, match=r"client state has nothing where `like` has `personal.b`"):
        learning.load(tmp_path / "small", fed_avg(attrs.evolve(MODEL, personal="b")).initialize())


def test_train_never_overwrites_a_run(tmp_path):
    learning.train(fed_avg(), SAMPLER, 2, folder=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match="resume=True"):
        learning.train(fed_avg(), SAMPLER, 3, folder=tmp_path)
    with pytest.raises(learning.CheckpointError):
        learning.train(stateful(), SAMPLER, 3, folder=tmp_path, resume=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_log_without_its_checkpoint_is_kept(tmp_path):
    learning.train(fed_avg(), SAMPLER, 2, folder=tmp_path)
    (tmp_path / "checkpoint.zip").unlink()
    with pytest.raises(FileNotFoundError, match="cannot be continued"):
        learning.train(fed_avg(), SAMPLER, 3, folder=tmp_path, resume=True)
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 2


def test_ids_that_hold_numpy_numbers_find_their_state_again(tmp_path):
    ids = [("site", np.int64(i)) for i in range(3)]
    process, clients = stateful(), data.ClientData(dict.fromkeys(ids, POPULATION["a"]))
    learning.train(process, clients, 1, folder=tmp_path)
    assert (
        len(learning.train(process, clients, 2, folder=tmp_path, resume=True)[0].client_states) == 3
    )


def test_train_resumes_after_an_interrupt_and_a_torn_line(tmp_path):
    def interrupted(number):
        if number == 3:
            raise KeyboardInterrupt
        return SAMPLER(number)

    process, options = fed_avg(), {"held_out": POPULATION, "evaluate_every": 2}
    with pytest.raises(KeyboardInterrupt):
        learning.train(process, interrupted, 5, folder=tmp_path, **options)
    assert learning.load(tmp_path / "checkpoint.zip", process.initialize()).round == 3
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"round": 4}\n{"rou')
    _, history = learning.train(process, SAMPLER, 5, folder=tmp_path, resume=True, **options)
    assert history == learning.train(process, SAMPLER, 5, **options)[1]
    assert [record["round"] for record in history if "held_out" in record] == [2, 4, 5]


def test_held_out_data_that_does_not_fit_fails_before_round_1():
    wrong = data.ClientData({0: (np.ones((2, 4)), np.ones(2))})
    with pytest.raises(TypeError, match="does not fit"):
        learning.train(fed_avg(), pytest.fail, 20, held_out=wrong)


def test_a_terminal_shows_progress(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    learning.train(fed_avg(), SAMPLER, 3)
    shown = capsys.readouterr().err
    assert "3/3" in shown
    assert "loss" in shown


def test_on_round_hears_of_each_round():
    heard = []
    state, history = learning.train(fed_avg(), SAMPLER, 3, on_round=lambda *a: heard.append(a))
    assert [(own.round, record) for own, record in heard] == [*enumerate(history, 1)]
    assert heard[-1][0] is state
