"""Strategies with one planted fault each, and the intrinsic at which the kit must catch it."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np

import fedexec as fx
from fedexec.strategies import LocalStrategy

FAULTS = {}


def fault(name):
    """Makes `function(self, arg, right)` the method for `federated_<name>` on the reference."""

    def plant(function):
        method = f"compute_federated_{name}"

        def faulty(self, arg):
            return function(self, arg, functools.partial(getattr(LocalStrategy, method), self))

        strategy = type(function.__name__, (LocalStrategy,), {method: faulty})
        FAULTS[function.__name__] = f"federated_{name}", strategy
        return function

    return plant


def edited(value, edit, type_signature=None):
    return value.executor.create_value(
        edit(value.compute()), type_signature or value.type_signature
    )


def with_field(arg, index, edit):
    fields = [edited(field, edit) if i == index else field for i, field in enumerate(arg)]
    return arg.executor.create_struct(fields)


def each_leaf(function):
    return lambda tree: jax.tree.map(function, tree)


def with_numpy(arg, right, reduce):
    """`reduce(stack)` for each leaf, whenever there are clients."""

    def over_clients(clients):
        with np.errstate(all="ignore"):
            return jax.tree.map(lambda *xs: reduce(np.array(xs)).astype(xs[0].dtype), *clients)

    at_server = fx.at_server(arg.type_signature.member)
    return edited(arg, over_clients, at_server) if arg.reference else right(arg)


def narrowed(wide, narrow):
    return each_leaf(lambda x: x.astype(narrow).astype(wide) if x.dtype == wide else x)


@fault("weighted_mean")
def ignores_weights(self, arg, right):
    return self.compute_federated_mean(arg[0])


@fault("weighted_mean")
def adds_an_epsilon_to_the_weights(self, arg, right):
    is_float = arg[1].type_signature.member.dtype.kind == "f"
    return right(with_field(arg, 1, each_leaf(lambda w: w + 1e-9)) if is_float else arg)


@fault("sum")
def drops_the_last_client(self, arg, right):
    return right(edited(arg, lambda clients: clients[:-1]))


@fault("sum")
def narrows_int64(self, arg, right):
    return right(edited(arg, narrowed(np.int64, np.int32)))


@fault("sum")
def wraps_on_overflow(self, arg, right):
    try:
        return right(arg)
    except OverflowError:
        return with_numpy(arg, right, lambda stack: stack.sum(0))


@fault("sum")
def drifts(self, arg, right):
    is_float32 = arg.type_signature.member == fx.TensorType(np.float32)
    return with_numpy(arg, right, lambda stack: stack.cumsum()[-1]) if is_float32 else right(arg)


@fault("sum")
def is_off_by_a_hundred_thousandth(self, arg, right):
    return edited(right(arg), each_leaf(lambda x: x * 1.00001 if x.dtype == np.float32 else x))


@fault("mean")
def is_wrong_above_100_clients(self, arg, right):
    return right(edited(arg, lambda clients: clients[:100]))


@fault("mean")
def narrows_float64(self, arg, right):
    return edited(right(arg), narrowed(np.float64, np.float32))


@fault("mean")
def gives_zero_for_no_clients(self, arg, right):
    return right(arg) if arg.reference else edited(right(arg), each_leaf(np.zeros_like))


@fault("mean")
def returns_a_stale_result(self, arg, right):
    results = vars(self).setdefault("results", {})
    return results.setdefault((arg.type_signature, len(arg.reference)), right(arg))


@fault("max")
def starts_from_zero(self, arg, right):
    return edited(right(arg), each_leaf(lambda x: np.maximum(x, x.dtype.type(0))))


@fault("min")
def ignores_nan(self, arg, right):
    return with_numpy(arg, right, np.fmin.reduce)


@fault("min")
def mutates_its_input(self, arg, right):
    result = right(arg)
    for leaf in (leaf for member in arg.reference for leaf in member):
        if isinstance(leaf, np.ndarray):
            leaf[...] = 0
    return result


@fault("collect")
def reorders_a_collect(self, arg, right):
    return right(edited(arg, lambda clients: clients[1:] + clients[:1]))


@fault("aggregate")
def folds_backwards(self, arg, right):
    return right(with_field(arg, 0, lambda clients: clients[::-1]))


@fault("aggregate")
def ignores_zero(self, arg, right):
    return right(with_field(arg, 1, each_leaf(np.zeros_like)))


@fault("map")
def runs_each_client_twice(self, arg, right):
    right(arg)
    return right(arg)


@fault("map")
def swaps_two_clients_of_many(self, arg, right):
    return edited(right(arg), lambda clients: clients[:1000] + clients[:999:-1])


@fault("apply")
def remembers_its_first_function(self, arg, right):
    fn = vars(self).setdefault("functions", {}).setdefault(arg[0].type_signature, arg[0])
    return right(self.executor.create_struct([fn, arg[1]]))


@fault("map_all_equal")
def swallows_errors(self, arg, right):
    with contextlib.suppress(Exception):
        return right(arg)
    return arg[1]


@fault("broadcast")
def sends_half_precision(self, arg, right):
    return right(edited(arg, narrowed(np.float32, jnp.bfloat16)))


@fault("value_at_server")
def flattens_to_the_first_row(self, arg, right):
    def spoil(x):
        return np.broadcast_to(x[:1], x.shape) if x.size > 10_000 else x

    return edited(right(arg), each_leaf(spoil))


@fault("value_at_clients")
def replaces_nan(self, arg, right):
    return edited(right(arg), each_leaf(lambda x: np.nan_to_num(x) if x.dtype == np.float32 else x))


@fault("eval_at_clients")
def evaluates_once_for_all(self, arg, right):
    results = [arg.reference.apply()] * self.executor.num_clients
    return self.ingest_value(results, fx.at_clients(arg.type_signature.result))


@fault("eval_at_server")
def returns_zeros(self, arg, right):
    return edited(right(arg), each_leaf(np.zeros_like))


@fault("zip_at_clients")
def misaligns_clients(self, arg, right):
    return right(with_field(arg, 0, lambda clients: clients[::-1]))


@fault("zip_at_server")
def swaps_leaves(self, arg, right):
    result = right(arg)
    is_uniform = len({*result.type_signature.member.leaves}) == 1
    return self.ingest_value(result.reference[:: -1 if is_uniform else 1], result.type_signature)


@fault("select")
def sorts_keys(self, arg, right):
    return right(with_field(arg, 0, each_leaf(np.sort)))


@fault("secure_select")
def ignores_max_key(self, arg, right):
    return right(with_field(arg, 1, lambda _: 10**6))


@fault("secure_sum")
def accepts_one_too_many(self, arg, right):
    return right(with_field(arg, 1, each_leaf(lambda bound: bound + (bound < 1000))))


@fault("secure_sum_bitwidth")
def clips_negative_inputs(self, arg, right):
    return right(with_field(arg, 0, each_leaf(lambda x: np.maximum(x, 0))))


@fault("secure_modular_sum")
def keeps_the_sign(self, arg, right):
    value, modulus = arg
    if value.type_signature.member != fx.TensorType(np.int32):
        return right(arg)
    return with_numpy(value, lambda _: right(arg), lambda s: np.fmod(s.sum(), modulus.compute()))


@fault("weighted_mean")
def sorts_the_keys_of_dicts(self, arg, right):
    def mix_up(tree):
        is_struct = isinstance(tree, dict)
        return {**tree, "z": tree["m"], "m": tree["z"]} if is_struct else tree

    return edited(right(arg), mix_up)


@fault("sum")
def loses_a_last_chunk_of_one(self, arg, right):
    return right(edited(arg, lambda c: c[:-1] if len(c) > 64 and len(c) % 64 == 1 else c))


@fault("collect")
def scrambles_leaves_of_high_rank(self, arg, right):
    return right(edited(arg, each_leaf(lambda x: x.T.reshape(x.shape) if x.ndim > 2 else x)))


@fault("max")
def passes_int64_through_float64(self, arg, right):
    def round_off(x):
        return (
            x.astype(float).astype(x.dtype) if x.dtype == np.int64 and -(2**62) < x < 2**62 else x
        )

    return right(edited(arg, each_leaf(round_off)))


@fault("select")
def narrows_keys(self, arg, right):
    return right(with_field(arg, 0, each_leaf(lambda keys: np.where(keys > 0, keys % 2**16, keys))))


@fault("map")
def retries_after_an_error(self, arg, right):
    with contextlib.suppress(Exception):
        return right(arg)
    return right(arg)
