"""The executor, the strategy interface and what a strategy's author can build on."""

from fedexec.execution._arguments import members_of, placed_leaves, require_one_cohort
from fedexec.execution._blame import at_client, clients_from, for_each_client
from fedexec.execution._checks import (
    check_inputs,
    check_keys,
    narrow,
    refuse_keys,
    secure_bounds,
    stack_clients,
)
from fedexec.execution._current import use_executor
from fedexec.execution._delegating import DelegatingStrategy
from fedexec.execution._executor import FederatingExecutor
from fedexec.execution._map_reduce import Function, MapReduceStrategy, Rewiring
from fedexec.execution._numbers import (
    coarse_total,
    extremes_of,
    has_coarse_weights,
    reduce_modulo,
    wide_dtype,
)
from fedexec.execution._reductions import OrderedFold, Reduction, Total
from fedexec.execution._registry import (
    StrategySpec,
    find_object,
    find_strategy,
    installed_strategies,
    name_of_strategy,
    options_of,
)
from fedexec.execution._strategy import FederatingStrategy
from fedexec.execution._value import ExecutorValue

__all__ = [
    "DelegatingStrategy",
    "ExecutorValue",
    "FederatingExecutor",
    "FederatingStrategy",
    "Function",
    "MapReduceStrategy",
    "OrderedFold",
    "Reduction",
    "Rewiring",
    "StrategySpec",
    "Total",
    "at_client",
    "check_inputs",
    "check_keys",
    "clients_from",
    "coarse_total",
    "extremes_of",
    "find_object",
    "find_strategy",
    "for_each_client",
    "has_coarse_weights",
    "installed_strategies",
    "members_of",
    "name_of_strategy",
    "narrow",
    "options_of",
    "placed_leaves",
    "reduce_modulo",
    "refuse_keys",
    "require_one_cohort",
    "secure_bounds",
    "stack_clients",
    "use_executor",
    "wide_dtype",
]
