"""Small things to do with a tree of weights."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from fedexec.types import is_float

Selection = str | Iterable[str] | Callable[[str], bool]
_LARGE = 2**12


def is_finite(tree: Any) -> jax.Array:
    # XLA compiles three kernels for each reduction, except for a large sum. So the small leaves
    # share one, and each large one is summed: zero times a number is zero, and otherwise NaN.
    floats = (jnp.ravel(leaf) for leaf in jax.tree.leaves(tree) if is_float(leaf))
    parts = [leaf if leaf.size < _LARGE else (0 * leaf).sum(keepdims=True) for leaf in floats]
    flags = jnp.concatenate([jnp.ones(1, bool), *map(jnp.isfinite, parts)])
    joined: jax.Array = jax.lax.optimization_barrier(flags)  # Or XLA splits the reduction again.
    return joined.all()


def where(condition: jax.Array, tree: Any, otherwise: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), tree, otherwise)


def paths_of(tree: Any) -> list[str]:
    """Each leaf's keys from the root, such as `encoder/kernel`."""
    pairs = jax.tree.leaves_with_path(tree)
    return [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in pairs]


def selected(name: str, selection: Selection, paths: Sequence[str]) -> list[bool]:
    """Whether each path is one of the selection, or lies under one."""
    if callable(selection):
        return [bool(selection(path)) for path in paths]
    prefixes = [f"{p}/" for p in ([selection] if isinstance(selection, str) else selection)]
    for prefix in prefixes:
        if not any(f"{path}/".startswith(prefix) for path in paths):
            raise ValueError(f"`{name}` names {prefix[:-1]!r}, but the weights are {paths}.")
    return [f"{path}/".startswith(tuple(prefixes)) for path in paths]


def only(chosen: Iterable[bool], tree: Any) -> Any:
    """The tree with None for each leaf that is not chosen."""
    keeps = iter(chosen)
    return jax.tree.map(lambda leaf: leaf if next(keeps) else None, tree)


def filled(part: Any, whole: Any) -> Any:
    """`whole`, with the leaves that `part` has."""
    return jax.tree.map(lambda old, new: old if new is None else new, whole, part)
