"""What passes between the parts of a round. A field that does not apply is None."""

from typing import Any

import attrs


@attrs.frozen(eq=False)
class Held:
    """What the server's own steps take from the `State`, and give back."""

    params: Any
    model_state: Any
    optimizer_state: Any
    round: Any


@attrs.frozen(eq=False)
class Broadcast:
    params: Any
    model_state: Any
    from_finalizer: Any
    round: Any
    key: Any


@attrs.frozen(eq=False)
class ClientInputs:
    """What each client has beside its examples."""

    id_hash: Any
    epochs: Any = None
    kept: Any = None  # As a member, which takes no time to build.


@attrs.frozen(eq=False)
class Counts:
    """What the server learns of the clients as a plain sum."""

    totals: Any
    weight: Any
    dropped: Any


@attrs.frozen(eq=False)
class ClientOutputs:
    value: Any  # This and the next two are for the aggregator.
    weight: Any
    key: Any
    changes: Any  # Of the model's running statistics, which are averaged by `num_examples`.
    num_examples: Any
    counts: Counts
    kept: Any


@attrs.frozen(eq=False)
class Aggregated:
    update: Any
    counts: Any
    changes: Any
