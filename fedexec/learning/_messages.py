"""What passes between the parts of a round. A field that does not apply is None.

They are named tuples, as strategies take apart what they are given with `jax.tree`.
"""

from typing import Any, NamedTuple


class Held(NamedTuple):
    """What the server's own steps take from the `State`, and give back."""

    params: Any
    model_state: Any
    optimizer_state: Any
    round: Any


class Broadcast(NamedTuple):
    params: Any
    model_state: Any
    from_finalizer: Any
    round: Any
    key: Any


class ClientInputs(NamedTuple):
    """What each client has beside its examples."""

    id_hash: Any
    epochs: Any = None
    kept: Any = None  # As a member, which takes no time to build.


class Counts(NamedTuple):
    """What the server learns of the clients as a plain sum."""

    totals: Any
    weight: Any
    dropped: Any


class ClientOutputs(NamedTuple):
    value: Any  # This and the next two are for the aggregator.
    weight: Any
    key: Any
    changes: Any  # Of the model's running statistics, which are averaged by `num_examples`.
    num_examples: Any
    counts: Counts
    kept: Any


class Aggregated(NamedTuple):
    update: Any
    counts: Any
    changes: Any
