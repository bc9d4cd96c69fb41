"""Local computations written in JAX."""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from fedexec.errors import FederatedTypeError, ImpureFunctionError, blaming
from fedexec.language._advice import advising, is_tracing_error
from fedexec.language._captures import Captures
from fedexec.language._computation import (
    Computation,
    Decorated,
    LocalComputation,
    PolymorphicComputation,
    calling_with,
    decorator,
    require_unplaced,
)
from fedexec.language._operands import (
    Operands,
    conform,
    example_operands,
    from_operands,
    from_python,
    to_operands,
    to_python,
)
from fedexec.language._signature import Parameters, Signature, name_of
from fedexec.language._traced import Traced, has_failed
from fedexec.types import (
    Member,
    SequenceType,
    StructType,
    TensorType,
    Type,
    is_64_bit,
    join,
    map_leaves,
    order_like,
    to_type,
    type_of,
)

# Each `?` is tried at these sizes: one below what a slice would cut, two that divide many ways.
_PROBE_SIZES = (2, 60, 360)
_NOTHING = StructType([])

# JAX caches the traces of inner `jit`s and loops. A new value here makes it look again.
_fresh_trace = jax.make_user_context(0)
_fresh_values = itertools.count(1)


def local_computation(*types: Any, result: Any = None) -> Decorated:
    """Makes a JAX function a computation on unplaced values.

    The function must be pure and traceable: whatever changes between calls is an argument. It
    runs in JAX's 64-bit mode if, and only if, its signature has a 64-bit leaf.

    Args:
        *types: A type for each parameter. Without them it is typed wherever it is used.
        result: The result's type, where the one that tracing infers will not do.
    """
    declared = None if result is None else to_type(result)
    return decorator(types, functools.partial(JaxComputation, declared=declared))


def _needs_64_bits(*types: Type | None) -> bool:
    parts = (part for value_type in types if value_type for part in value_type.walk())
    return any(isinstance(part, TensorType) and is_64_bit(part.dtype) for part in parts)


class JaxComputation(LocalComputation):
    """A typed JAX function. It owns its jaxprs, one for each set of shapes that it has met."""

    def __init__(self, signature: Signature, like: Type | None, declared: Type | None) -> None:
        self.name = name_of(signature.parameters.function)
        require_unplaced(self.name, signature.parameter, declared)
        self.signature, self._like, self._declared = signature, like, declared
        self._parameter = signature.parameter or _NOTHING
        self._x64 = _needs_64_bits(self._parameter, declared)
        self._trace_at = functools.lru_cache(maxsize=4096)(self._trace_shapes)

        generators = _generator_states()
        self._probes = self._probe_all()
        result = declared or functools.reduce(join, (found for _, _, found in self._probes))
        if _needs_64_bits(result) and not self._x64:  # It returned a 64-bit NumPy constant.
            self._x64 = True
            self._probes = self._probe_all()
            result = functools.reduce(join, (found for _, _, found in self._probes))
        super().__init__(signature, result)
        self._captures = self._snapshot(frozenset())
        self._check_purity(drew=generators != _generator_states())
        # What the function changes on every call, such as a list that it logs to, is no input.
        if logs := self._captures.changed():
            self._captures = self._snapshot(frozenset(logs))

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process has the same types, and traces again when it is used."""
        own = ("_trace_at", "_probes", "_captures", "with_bounds_check")
        return {name: value for name, value in vars(self).items() if name not in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._trace_at = functools.lru_cache(maxsize=4096)(self._trace_shapes)
        self._probes, self._captures = [], Captures(None)

    def trace(self, operands: Operands) -> Traced:
        """The function traced at the shapes of these operands."""
        leaves, treedef = jax.tree.flatten(operands)
        return self._trace_at(treedef, tuple((leaf.shape, leaf.dtype) for leaf in leaves))

    def compile(self, traced: Traced, operands: Operands) -> None:
        """Compiles `trace(operands)` ahead of `apply`. Any thread may call it."""
        with jax.enable_x64(self._x64):
            traced.compile(operands)

    def apply(self, *members: Member) -> Member:
        operands = to_operands(itertools.chain(*members))
        traced = self.trace(operands)
        with jax.enable_x64(self._x64):
            return from_operands(traced.run(operands), self.type_signature.result)

    def apply_eagerly(self, *members: Member) -> Member:
        with jax.disable_jit(), self._scope():
            outputs = self._evaluate(to_operands(itertools.chain(*members), padded=False))
            return from_operands(outputs, self.type_signature.result)

    def inline(self, value: Any) -> Any:
        """Calls it from inside another local computation."""
        with self._scope():
            with blaming(f"The argument of `{self.name}`"):
                value = conform(value, self._parameter)
            result = self.signature.call(value)
            with self._blaming_result():
                return conform(result, self.type_signature.result)

    @functools.cached_property
    def with_bounds_check(self) -> JaxComputation:
        """The same function with one more result leaf: whether it indexed out of bounds.

        JAX clamps such an index without a word, even when it runs eagerly.
        """
        result_type = self.type_signature.result

        def checked(value: Any) -> Any:
            error, outputs = checkify.checkify(
                lambda: from_python(self.inline(value), result_type), checkify.index_checks
            )()
            return to_python(outputs, result_type), has_failed(error)

        signature = Signature.of_value(Parameters.of(checked), self._parameter)
        return _BoundsChecked(signature, None, StructType([result_type, np.bool_]))

    def check_captures(self) -> None:
        changed = self._captures.changed()
        if not changed:
            return
        problem = ImpureFunctionError(
            f"`{self.name}` captures {', '.join(f'`{name}`' for name in dict.fromkeys(changed))}, "
            "which changed after it was first traced. Compiled code would keep the old value. "
            "Pass what changes as an argument, or define the computation again."
        )
        try:
            is_same = bool(self._probes) and all(map(self._traces_alike, self._probes))
        except Exception as error:
            raise problem from error
        if not is_same or self._captures.has_stale_array():
            jax.clear_caches()  # Or JAX would give a new definition the old values too.
            raise problem
        self._captures = self._snapshot(self._captures.ignored)

    def _snapshot(self, ignored: frozenset[str]) -> Captures:
        # An argument may be of a class whose methods capture something.
        containers = (getattr(part, "container", None) for part in self._parameter.walk())
        return Captures((self.parameters.function, *{c.kind for c in containers if c}), ignored)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        with jax.enable_x64(self._x64), calling_with(call_inline), advising(self.name):
            yield

    def _blaming_result(self) -> contextlib.AbstractContextManager[None]:
        advice = "" if self._declared else " (its type was inferred: declare it with `result=`)"
        return blaming(f"The result of `{self.name}`{advice}")

    def _evaluate(self, operands: Operands) -> Operands:
        result = self.signature.call(to_python(operands, self._parameter))
        with self._blaming_result():
            return from_python(result, self.type_signature.result)

    def _trace_shapes(self, treedef: Any, shapes: tuple[Any, ...]) -> Traced:
        operands = treedef.unflatten(itertools.starmap(jax.ShapeDtypeStruct, shapes))
        if self._probes and all(map(_is_fixed, self._parameter.leaves)):
            return self._probes[0][1]
        with self._scope(), _fresh_trace(self._generation):
            return Traced.of(self._evaluate, operands)

    def _probe(self, size: int) -> tuple[int, Traced, Type]:
        """Traces the function with each `?` at `size`, and finds its result's type there."""
        found: list[Type] = []

        def evaluate(operands: Operands) -> Operands:
            result = self.signature.call(to_python(operands, self._parameter))
            model = self._like or self._parameter
            found.append(
                self._declared or order_like(type_of(result), model, only_sorted=self._like is None)
            )
            require_unplaced(self.name, found[0])
            # The sizes are made up, so a declared size need not come out here.
            shaped = map_leaves(_any_size, found[0]) if self._has_unknown_size else found[0]
            with self._blaming_result():
                return from_python(result, shaped)

        self._generation = next(_fresh_values)
        with self._scope(), _fresh_trace(self._generation):
            return size, Traced.of(evaluate, example_operands(self._parameter, size)), found[0]

    @property
    def _has_unknown_size(self) -> bool:
        tensors = (part for part in self._parameter.walk() if isinstance(part, TensorType))
        return not all(tensor.has_fixed_shape for tensor in tensors)

    def _probe_all(self) -> list[tuple[int, Traced, Type]]:
        if not self._has_unknown_size:
            return [self._probe(_PROBE_SIZES[0])]
        probes, errors = [], []
        for size in _PROBE_SIZES:
            try:
                probes.append(self._probe(size))
            except Exception as error:
                errors.append(error)
        if len(probes) >= 2 or (self._declared and (probes or not is_tracing_error(errors[-1]))):
            return probes
        errors[-1].add_note(
            f"`{self.name}` was tried with each `?` of {self._parameter} set to {_PROBE_SIZES}. "
            "If it works only at other sizes, declare its type with `result=`."
        )
        raise errors[-1]

    def _traces_alike(self, probe: tuple[int, Traced, Type]) -> bool:
        size, traced, _ = probe
        return self._probe(size)[1].fingerprint == traced.fingerprint

    def _check_purity(self, *, drew: bool) -> None:
        generators = _generator_states()
        is_repeatable = all(map(self._traces_alike, self._probes[:1]))
        if drew and generators != _generator_states():
            problem = "draws from NumPy's or Python's global random generator"
        elif not is_repeatable:
            problem = "is not pure: it reads a random generator, a clock or a counter"
        else:
            return
        raise ImpureFunctionError(
            f"`{self.name}` {problem}, so compiled code would repeat one value for ever. "
            "Pass a jax.random key, or whatever changes, as an argument; or use python_computation."
        )


class _BoundsChecked(JaxComputation):
    def _check_purity(self, *, drew: bool) -> None:
        """The function inside has passed. Its wrapper never would: checkify counts its uses."""


def _is_fixed(leaf: Type) -> bool:
    return isinstance(leaf, TensorType) and leaf.has_fixed_shape


def _any_size(leaf: Type) -> Type:
    if isinstance(leaf, SequenceType):
        return SequenceType(map_leaves(_any_size, leaf.element))
    assert isinstance(leaf, TensorType)
    return TensorType(leaf.dtype, leaf.shape and [None] * len(leaf.shape))


def _generator_states() -> Any:
    _, words, *rest = np.random.get_state()
    return np.asarray(words).tobytes(), rest, random.getstate()


def call_inline(computation: Computation, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What calling a computation means inside a local computation."""
    typed, value = computation.bind(args, kwargs)
    return _inlined(typed)(value)


def as_unary(function: Callable[..., Any], *, are_arguments: bool = False) -> Callable[[Any], Any]:
    """Any function or computation, as a local computation calls it on one value."""
    if isinstance(function, PolymorphicComputation):
        specialize = functools.partial(function.specialize, are_arguments=are_arguments)
        return lambda value: _inlined(specialize(type_of(value)))(value)
    if isinstance(function, Computation):
        return _inlined(function)
    return functools.partial(Parameters.of(function).call_on, are_arguments=are_arguments)


def _inlined(computation: Computation) -> Callable[[Any], Any]:
    if not isinstance(computation, JaxComputation):
        raise FederatedTypeError(
            f"`{computation.name}` is not JAX code, so a local computation cannot call it. "
            "Call it from the federated computation, with federated_map if its argument is placed."
        )
    return computation.inline
