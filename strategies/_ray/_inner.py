"""The strategy inside each actor."""

import functools
from typing import Any

from fedexec import FederatingExecutor, MapReduceStrategy
from fedexec.execution import (
    Function,
    Reduction,
    Rewiring,
    StrategySpec,
    find_strategy,
    for_each_client,
    name_of_strategy,
)
from fedexec.strategies._deferred import DeferringStrategy
from fedexec.strategies._jax import JaxStrategy
from fedexec.strategies._local import LocalStrategy


def inner_factory(inner: StrategySpec, threads: int) -> functools.partial[Any]:
    """The class and options of the actors' strategy, once it is known that it will do.

    An actor sees only a share of the clients, so what its strategy did to an intrinsic, such as
    taking a median or dropping clients, would be lost or wrong.
    """
    factory = functools.partial(find_strategy(inner) if isinstance(inner, str) else inner)
    kind: Any = factory.func
    bases = [b for b in (MapReduceStrategy, LocalStrategy) if b in getattr(kind, "__mro__", ())]
    methods = [name for name in dir(MapReduceStrategy) if name.startswith("compute_")]
    if not bases or any(getattr(kind, name) is not getattr(bases[0], name) for name in methods):
        raise TypeError(
            f'The `inner` of RayStrategy is "jax", "local", or a MapReduceStrategy that overrides '
            f"no intrinsic, got {name_of_strategy(inner)}. To change an intrinsic, subclass "
            'RayStrategy, or wrap it: DropoutStrategy.factory(inner="ray").'
        )
    if issubclass(kind, LocalStrategy):
        return functools.partial(_Eager)
    if kind is JaxStrategy and factory.keywords.get("threads") is None:
        return functools.partial(factory, threads=threads)
    return factory


def takes_jaxprs(factory: functools.partial[Any]) -> bool:
    return DeferringStrategy in getattr(factory.func, "__mro__", ())


def build(factory: functools.partial[Any]) -> MapReduceStrategy:
    strategy = FederatingExecutor(factory).strategy
    assert isinstance(strategy, MapReduceStrategy)
    return strategy


class _Eager(MapReduceStrategy):
    """`LocalStrategy`'s way with clients, one at a time and uncompiled, with totals that merge."""

    def map_clients(self, function: Function, *operands: Any) -> Any:
        apply = function.apply if isinstance(function, Rewiring) else function.apply_eagerly
        return for_each_client(lambda members: apply(*members), zip(*operands, strict=True))

    def reduce_clients(self, reduction: Reduction, clients: Any) -> Any:
        return reduction.finish(reduction.fold(clients))
