"""The range and overflow checks that all strategies share, so that all raise the same errors."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from fedexec.errors import FederatedOverflowError, KeyOutOfRangeError
from fedexec.types import Array, Member, Type, is_stackable, kind_of


def _field(path: str) -> str:
    return f"field `{path.removeprefix('.')}` of " if path else ""


def narrow(uri: str, totals: Sequence[Any], member_type: Type) -> Member:
    """Exact or wide totals in the dtypes of the type. An integer that does not fit raises."""
    for total, leaf, path in zip(totals, member_type.leaves, member_type.paths, strict=True):
        if kind_of(leaf.dtype) == "integer" and np.size(total):
            limits = jnp.iinfo(leaf.dtype)
            for extreme in (int(np.min(total)), int(np.max(total))):
                if not limits.min <= extreme <= limits.max:
                    raise FederatedOverflowError(
                        f"{uri}: {_field(path)}the total is {extreme}, which overflows "
                        f"{leaf.dtype}. Use a wider dtype."
                    )
    with np.errstate(over="ignore"):
        return tuple(
            np.asarray(t).astype(leaf.dtype)
            for t, leaf in zip(totals, member_type.leaves, strict=True)
        )


def secure_bounds(uri: str, given: Member, member_type: Type) -> list[int]:
    """For each leaf of a secure sum: its largest valid input, or for a modular sum its modulus."""
    bounds = [int(bound) for bound in given] * (len(member_type.leaves) if len(given) == 1 else 1)
    name, least = {
        "federated_secure_sum": ("max_input", 0),
        "federated_secure_sum_bitwidth": ("bitwidth", 0),
        "federated_secure_modular_sum": ("modulus", 1),
    }[uri]
    if min(bounds, default=least) < least:
        raise ValueError(f"{uri}: `{name}` must be at least {least}, got {min(bounds)}.")
    return [2 ** min(bound, 64) - 1 for bound in bounds] if name == "bitwidth" else bounds


def check_inputs(
    uri: str, stacks: Member, bounds: list[int], member_type: Type, clients: Array
) -> None:
    """Raises unless a secure sum's inputs are in range. Each leaf has a row for each client."""
    for stack, bound, path in zip(stacks, bounds, member_type.paths, strict=True):
        if len(outside := np.argwhere((stack < 0) | (stack > bound))):
            refuse_input(uri, path, clients[outside[0][0]], bound, stack.min(), stack.max())


def refuse_input(uri: str, path: str, client: int, bound: int, lowest: int, highest: int) -> None:
    """Raises for the first client whose input to a secure sum is out of range."""
    raise ValueError(
        f"{uri}: {_field(path)}the input of client {client} is outside the range [0, {bound}]. "
        f"The inputs run from {lowest} to {highest}."
    )


def check_keys(uri: str, keys: Array, max_key: Any) -> None:
    """Raises unless each key, in a row for each client, lies in `[0, max_key]`."""
    refuse_keys(uri, keys, (keys < 0) | (keys > max_key), f"[0, max_key] = [0, {max_key}]")


def refuse_keys(uri: str, keys: Array, is_outside: Array, outside_what: str = "the table") -> None:
    """Raises for the first key that is marked, if there is one."""
    if is_outside.any():
        client, position = np.argwhere(is_outside)[0]
        raise KeyOutOfRangeError(
            f"{uri}: key {keys[client, position]} of client {client} is outside {outside_what}."
        )


def stack_clients(columns: Sequence[Any], member_type: Type) -> Member:
    """Each column as one array with a row a client, for `federated_collect`."""
    stacks = []
    for column, leaf, path in zip(columns, member_type.leaves, member_type.paths, strict=True):
        if not len(column):
            column = np.zeros((0, *leaf.stored().shape), leaf.stored().dtype)
        elif isinstance(column, list) and not is_stackable(column):
            client = next(i for i, item in enumerate(column) if item.shape != column[0].shape)
            raise ValueError(
                f"federated_collect: {_field(path)}client {client} has shape "
                f"{column[client].shape}, but client 0 has {column[0].shape}. "
                "Pad them, or use federated_aggregate."
            )
        stacks.append(np.asarray(column))
    return tuple(stacks)
