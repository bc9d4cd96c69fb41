"""A local computation traced at fixed shapes: the jaxpr that it owns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from jax.extend import core

from fedexec.errors import FederatedOverflowError
from fedexec.language._jaxprs import fingerprint, inner_jaxprs, with_own_constants
from fedexec.language._operands import Operands

OVERFLOW = "sequence_sum: the total does not fit"


@attrs.frozen(eq=False)
class Traced:
    """A jaxpr from operands to `(error, operands)`. The error is None if nothing is checked."""

    jaxpr: Any
    shapes: Any
    fingerprint: list[Any]  # Of the jaxpr before its checks were added.

    @classmethod
    def of(cls, function: Callable[[Operands], Operands], operands: Operands) -> Traced:
        def trace(function: Callable[[Operands], Any]) -> tuple[Any, Any]:
            jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(operands)
            return with_own_constants(jaxpr), shapes

        with jax.disable_jit(False):
            jaxpr, shapes = trace(lambda operands: (None, function(operands)))
            plain = cls(jaxpr, shapes, fingerprint(jaxpr))
            if "check" not in plain.primitives:
                return plain
            checked = trace(checkify.checkify(lambda operands: plain.evaluate(operands)[1]))
            return cls(*checked, plain.fingerprint)

    @property
    def outputs(self) -> Operands:
        """The shapes of the result's operands."""
        return tuple(self.shapes[1])

    def evaluate(self, operands: Operands) -> tuple[Any, Operands]:
        """Runs the jaxpr inside whatever is being traced."""
        results = core.jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(operands))
        error, outputs = jax.tree.unflatten(jax.tree.structure(self.shapes), results)
        return error, outputs

    @cached_property
    def _compiled(self) -> Any:
        return jax.jit(self.evaluate)

    def compile(self, operands: Operands) -> None:
        """Does now what the first `run` on operands of these shapes would have to."""
        self._compiled.lower(operands).compile()

    def run(self, operands: Operands) -> Operands:
        """Runs it compiled, and raises if one of its checks fails."""
        error, outputs = self._compiled(operands)
        if error is not None and (message := error.get()):
            if message.startswith(OVERFLOW):
                raise FederatedOverflowError(message.removesuffix(" (`check` failed)"))
            error.throw()
        return tuple(outputs)

    def equations(self) -> Iterator[Any]:
        """Every equation, those inside loops and calls included."""
        return _equations(self.jaxpr)

    @cached_property
    def primitives(self) -> frozenset[str]:
        return frozenset(equation.primitive.name for equation in self.equations())


def has_failed(error: Any) -> jax.Array:
    """Whether a checkify error is set, as a traced boolean."""
    flags = [leaf for leaf in jax.tree.leaves(error) if jnp.result_type(leaf) == np.bool_]
    return jnp.asarray([False, *map(jnp.any, flags)]).any()


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from _equations(inner)
