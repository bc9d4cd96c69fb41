"""The backward pass of a recurrent layer.

At every time step, it adds a thin matrix product to a gradient as large as the weights, and
multiplies by the transposed weights. One thick product after the loop, and one transposition
before it, do the same in a fraction of the memory traffic.
"""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core


class _Accumulation(NamedTuple):
    """A carry that only gathers a product of two matrices, or its transpose."""

    position: int
    dot: Any
    is_transposed: bool


def without_running_products(equation: Any, _context: Any) -> Callable[..., Any] | None:
    closed, params = equation.params["jaxpr"], equation.params
    body = closed.jaxpr
    # What is scanned over, or stacked, has one more axis outside the loop than inside.
    carries = sum(
        a.aval.ndim == b.aval.ndim for a, b in zip(equation.outvars, body.outvars, strict=True)
    )
    fixed = sum(
        a.aval.ndim == b.aval.ndim for a, b in zip(equation.invars, body.invars, strict=True)
    )
    constants = fixed - carries
    found = _accumulations(body, body.invars[constants:fixed])
    if not found or equation.effects:
        return None

    outputs = [*body.outvars]
    for position, _, _ in found:
        outputs[position] = body.invars[constants + position]
    factors = [*dict.fromkeys(var for _, dot, _ in found for var in dot.invars)]
    outputs += factors
    step = core.jaxpr_as_fun(core.ClosedJaxpr(body.replace(outvars=outputs), closed.consts))
    is_turned = [_is_read_transposed(body, var) for var in body.invars[:constants]]

    def scan(*arguments: Any) -> Any:
        # The barrier keeps XLA from undoing the transposition.
        pairs = zip(arguments, is_turned, strict=False)
        held = [lax.optimization_barrier(array.T) if turn else array for array, turn in pairs]

        def advance(carry: Any, row: Any) -> Any:
            weights = (
                array.T if turn else array for array, turn in zip(held, is_turned, strict=True)
            )
            results = step(*weights, *carry, *row)
            return results[:carries], results[carries:]

        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        carry, stacks = lax.scan(
            advance, [*arguments[constants:fixed]], arguments[fixed:], **options
        )
        count = len(body.outvars) - carries
        stacked = dict(zip(factors, stacks[count:], strict=True))
        for position, dot, is_transposed in found:
            carry[position] += _over_time(dot, [stacked[var] for var in dot.invars], is_transposed)
        return [*carry, *stacks[:count]]

    return scan


def _accumulations(body: Any, carried: list[Any]) -> list[_Accumulation]:
    makers = {var: equation for equation in body.eqns for var in equation.outvars}
    atoms = [*body.outvars, *(atom for equation in body.eqns for atom in equation.invars)]
    uses = collections.Counter(atom for atom in atoms if isinstance(atom, core.Var))

    def sole_maker(atom: Any, *names: str) -> Any:
        maker = makers.get(atom) if isinstance(atom, core.Var) and uses[atom] == 1 else None
        return maker if maker and maker.primitive.name in names else None

    found = []
    for position, (before, after) in enumerate(zip(carried, body.outvars, strict=False)):
        add = sole_maker(after, "add", "add_any")
        terms = [atom for atom in add.invars if atom is not before] if add else []
        if len(terms) != 1 or uses[before] != 1 or terms[0].aval.shape != before.aval.shape:
            continue
        turn = sole_maker(terms[0], "transpose")
        dot = sole_maker(turn.invars[0] if turn else terms[0], "dot_general")
        if dot and _is_thin_product(dot):
            is_transposed = bool(turn) and tuple(turn.params["permutation"]) == (1, 0)
            found.append(_Accumulation(position, dot, is_transposed))
    return found


def _is_thin_product(dot: Any) -> bool:
    """Whether it multiplies matrices that cost less to stack than their product costs to add."""
    atoms, (_, batch) = [*dot.invars, *dot.outvars], dot.params["dimension_numbers"]
    if any(batch) or any(a.aval.ndim != 2 or isinstance(a, core.Literal) for a in atoms):
        return False
    left, right, product = (atom.aval.size for atom in atoms)
    return bool(0 < left + right < 2 * product)


def _is_read_transposed(body: Any, weights: Any) -> bool:
    readers = [e for e in body.eqns if any(atom is weights for atom in e.invars)]
    return bool(readers) and all(
        weights.aval.ndim == 2
        and reader.primitive.name == "dot_general"
        and reader.invars[0] is not weights
        and tuple(reader.params["dimension_numbers"][0][1]) == (1,)
        for reader in readers
    )


def _over_time(dot: Any, factors: list[jax.Array], is_transposed: bool) -> jax.Array:
    """The sum of the products of all steps, as one product with time among the summed rows."""
    summed, _ = dot.params["dimension_numbers"]
    tall = [
        (factor if axis == 0 else factor.mT).reshape(-1, factor.shape[2 - axis])
        for factor, (axis,) in zip(factors, summed, strict=True)
    ]
    left, right = reversed(tall) if is_transposed else tall
    options = {name: dot.params[name] for name in ("precision", "preferred_element_type")}
    return jnp.dot(lax.optimization_barrier(left.T), right, **options)
