"""Applies each rule wherever its primitive appears, at any depth of a jaxpr."""

from collections.abc import Callable
from typing import Any

import jax

from fedexec.language import map_inner_jaxprs, with_equations
from fedexec.strategies._jax._rewrites import _convolution, _pooling, _products, _recurrence
from fedexec.strategies._jax._rewrites._context import Context

# From an equation to a function that computes the same, or None to leave it alone.
Rule = Callable[[Any, Context], Callable[..., Any] | None]

RULES: dict[str, Rule] = {
    "conv_general_dilated": _convolution.in_native_form,
    "dot_general": _products.by_outer_products,
    "scan": _recurrence.without_running_products,
    "select_and_scatter_add": _pooling.gradient_by_slices,
}
# A recurrent layer's products must stay as they are, for its own rule to find them.
_IN_A_SCAN = {name: rule for name, rule in RULES.items() if name != "dot_general"}


def for_cpu(jaxpr: Any, rules: dict[str, Rule] = RULES, is_backward: bool = False) -> Any:
    """A jaxpr that computes the same; the same object, if no rule applies."""
    equations = [
        _rewritten(equation, Context(jaxpr, _is_backward(equation, is_backward)), rules)
        for equation in jaxpr.eqns
    ]
    return with_equations(jaxpr, equations)


def _is_backward(equation: Any, is_in_backward: bool) -> bool:
    """JAX names the transforms that made an equation, though not again inside a call."""
    names = str(equation.source_info.name_stack)
    return (is_in_backward or "transpose(" in names) and "rematted_computation" not in names


def _rewritten(equation: Any, context: Context, rules: dict[str, Rule]) -> Any:
    inner_rules = _IN_A_SCAN if equation.primitive.name == "scan" else rules
    equation = map_inner_jaxprs(lambda j: for_cpu(j, inner_rules, context.is_backward), equation)
    rule = rules.get(equation.primitive.name)
    function = rule and rule(equation, context)
    if function is None:
        return equation
    # Under `jit`, the replacement is one equation, which takes over the old one's variables.
    arguments = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]
    with jax.enable_x64(True), jax.disable_jit(False):
        wrapper = jax.make_jaxpr(jax.jit(function))(*arguments).jaxpr
    call = wrapper.eqns[-1]
    if (call.invars, call.outvars) != (wrapper.invars, wrapper.outvars):
        return equation  # `jit` passed an input straight through.
    return call.replace(invars=equation.invars, outvars=equation.outvars)
