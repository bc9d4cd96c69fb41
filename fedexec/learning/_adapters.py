"""The fields of a `Model`, from one of Flax or Equinox. A library is imported only if used."""

import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from fedexec.errors import require_extra

Fields = dict[str, Any]


def flax_fields(module: Any, variables: Any) -> Fields:
    nnx = sys.modules.get("flax.nnx")  # Linen must work where NNX cannot be imported.
    if nnx and isinstance(module, nnx.Module) and variables is None:
        return _nnx_fields(nnx, module)
    if not isinstance(module, imported("flax.linen").Module) or "params" not in (variables or ()):
        raise TypeError(
            "from_flax takes an NNX module alone, or a Linen module with "
            f"variables=module.init(key, x). Got {type(module).__name__} and "
            f"variables={variables and [*variables]}."
        )
    state = {n: own for n, own in variables.items() if n != "params" and not _is_sown(own)}

    def apply(params: Any, state: Any, x: Any, key: jax.Array, training: bool) -> Any:
        flags, mutable = _named(module, **_flags(training)), [*(state or ())]
        fields = {n: flag for n, flag in _flags(training).items() if n in vars(module)}
        own = module.clone(**{name: fields[name] for name in fields.keys() - flags.keys()})
        return own.apply(export(params, state), x, **flags, rngs=key, mutable=mutable)

    def export(params: Any, state: Any) -> Any:
        return {"params": params, **(state or {})}

    return fields_of(variables["params"], state or None, apply, export)


def _is_sown(collection: Any) -> bool:
    """What `sow` records is no state: it is a tuple that grows with each call."""
    leaves = jax.tree.leaves(collection, is_leaf=lambda node: type(node) is tuple)
    return all(type(leaf) is tuple for leaf in leaves)


def _nnx_fields(nnx: Any, module: Any) -> Fields:
    graph, params, streams, rest = nnx.split(nnx.clone(module), nnx.Param, nnx.RngState, ...)

    def export(params: Any, state: Any, key: jax.Array | None = None) -> Any:
        own = nnx.clone(nnx.merge(graph, *templates))
        nnx.update(own, jax.tree.map(jnp.asarray, params), jax.tree.map(jnp.asarray, state or {}))
        if key is not None:
            for number, (_, stream) in enumerate(nnx.to_flat_state(nnx.state(own, nnx.RngKey))):
                stream[...] = _new_keys(jax.random.fold_in(key, number), stream[...])
        return own

    def apply(params: Any, state: Any, x: Any, key: jax.Array, training: bool) -> Any:
        own = export(params, state, key)
        own.train() if training else own.eval()
        output = own(x, **_named(own, **_flags(training), rngs=nnx.Rngs(jax.random.split(key)[1])))
        changed = nnx.to_pure_dict(nnx.state(own, nnx.Not(nnx.Any(nnx.Param, nnx.RngState))))
        return output, state and jax.tree.map(lambda _, new: new, state, changed)

    templates = params, streams, rest
    return fields_of(nnx.to_pure_dict(params), nnx.to_pure_dict(rest) or None, apply, export)


def _new_keys(key: jax.Array, like: Any) -> jax.Array:
    bits = jax.random.bits(key, jax.random.key_data(like).shape, jnp.uint32)
    keys: jax.Array = jax.random.wrap_key_data(bits, dtype=like.dtype)
    return keys


def equinox_fields(module: Any, state: Any) -> Fields:
    equinox = imported("equinox")
    params, static = equinox.partition(module, equinox.is_array)

    def apply(params: Any, state: Any, x: Any, key: jax.Array, training: bool) -> Any:
        own = equinox.nn.inference_mode(equinox.combine(params, static), not training)

        state = jax.tree.map(lambda leaf: leaf, state)  # Equinox spoils a state that it updates.

        def for_example(x: Any, number: jax.Array) -> Any:
            named = _named(own, **_flags(training), key=jax.random.fold_in(key, number))
            return (own(x, **named), None) if state is None else own(x, state, **named)

        numbers = jnp.arange(len(jax.tree.leaves(x)[0]))
        return jax.vmap(for_example, out_axes=(0, None), axis_name="batch")(x, numbers)

    def export(params: Any, state: Any) -> Any:
        params, state = jax.tree.map(jnp.asarray, (params, state))
        own = equinox.combine(params, static)
        return own if state is None else (own, state)

    return fields_of(params, state, apply, export)


def fields_of(params: Any, state: Any, apply: Callable[..., Any], export: Any) -> Fields:
    def without_state(params: Any, x: Any, key: jax.Array, training: bool) -> Any:
        return apply(params, None, x, key, training)[0]

    own = without_state if state is None else apply
    return {"params": params, "state": state, "apply": own, "export": export}


def _flags(training: bool) -> dict[str, bool]:
    """The libraries leave the flag's name to each model. These are the ones in use."""
    flags = dict.fromkeys(["train", "training", "is_training"], training)
    return flags | dict.fromkeys(
        ["deterministic", "inference", "use_running_average"], not training
    )


def _named(module: Any, **offered: Any) -> dict[str, Any]:
    """Those of the arguments that the module's call names."""
    return {n: offered[n] for n in inspect.signature(module.__call__).parameters if n in offered}


def imported(name: str) -> Any:
    package = name.partition(".")[0]
    require_extra(package, package, f"Model.from_{package}")
    return importlib.import_module(name)
