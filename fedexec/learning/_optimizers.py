"""Optimizers whose settings follow the round."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import jax
import optax


@attrs.frozen
class ByRound:
    """An optimizer for each round. The round is a traced number, so nothing compiles again.

    A schedule that is given to optax itself counts steps, which at a client restart each round.

    Example:
        >>> schedule = optax.cosine_decay_schedule(0.1, decay_steps=100)
        >>> client_optimizer = ByRound(lambda round: optax.sgd(schedule(round)))
    """

    make: Callable[[jax.Array], optax.GradientTransformation]


Optimizer: TypeAlias = optax.GradientTransformation | ByRound


def optimizer_at(optimizer: Optimizer, round_number: Any) -> Any:
    require_optimizer("`optimizer`", optimizer)
    own = optimizer.make(round_number) if isinstance(optimizer, ByRound) else optimizer
    require_optimizer("What ByRound makes", own)
    return optax.with_extra_args_support(own)


def require_optimizer(name: str, optimizer: Any) -> None:
    is_optax = hasattr(optimizer, "init") and hasattr(optimizer, "update")
    if not (is_optax or isinstance(optimizer, ByRound)):
        raise TypeError(f"{name} must be an optimizer such as optax.sgd(0.1), got {optimizer!r}.")
