"""Finding the user's cluster. Most of Ray's functions start one if there is none, so ask first."""

import os
import socket
import sys
import urllib.parse
from typing import Any

from fedexec.errors import require_extra

_SECONDS_TO_ANSWER = 10
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOW = (
    "RayStrategy never starts a cluster. Start one with `ray start --head`, then call "
    'ray.init(address="auto") first, or name it: RayStrategy.factory(address="host:6379").'
)


def require_cluster(address: str | None) -> None:
    """Raises unless a cluster is connected or named. It neither imports Ray nor connects."""
    require_extra("ray", "ray", "RayStrategy")
    if address is not None or not is_connected():
        _named(address)


def is_connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def connection() -> Any:
    """What tells this connection from earlier ones, or None if there is none."""
    if not is_connected():
        return None
    context = sys.modules["ray"].get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def connect(address: str | None) -> None:
    """Connects to the named cluster, unless the process is connected already."""
    import ray

    if is_connected():
        current = ray.get_runtime_context().gcs_address
        if address not in (None, "auto") and not _may_be_same(_named(address), current):
            raise ConnectionError(
                f"RayStrategy was given the address {address}, but this process is connected to "
                f"{current}. Leave out `address`, or call ray.shutdown() first."
            )
        return
    named = _named(address)
    if named != "auto":
        try:  # Ray would try for many minutes.
            socket.create_connection(_host_and_port(named), _SECONDS_TO_ANSWER).close()
        except OSError as error:
            raise ConnectionError(f"Nothing answers at {named}: {error}. {_HOW}") from None
    ray.init(address=named)


def _named(address: str | None) -> str:
    if address in (None, "auto"):  # As in `ray.init`, where RAY_ADDRESS=local starts a cluster.
        address = os.environ.get("RAY_ADDRESS") or address
    if address is None:
        raise ConnectionError(f"This process is not connected to Ray. {_HOW}")
    if address != "auto":
        _host_and_port(address)
    return address


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        url = urllib.parse.urlsplit(address if "://" in address else f"gcs://{address}")
        if url.hostname and url.port and url.scheme in ("gcs", "ray"):
            return url.hostname, url.port
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f'An address is "host:port", "ray://host:port" or "auto", got {address!r}. {_HOW}'
    )


def _may_be_same(address: str, current: str) -> bool:
    if address.startswith("ray://"):  # Its port is not the one that Ray reports.
        return True
    (host, port), (current_host, current_port) = map(_host_and_port, (address, current))
    is_same_host = host in (*_LOOPBACK, current_host) or socket.gethostbyname(host) == current_host
    return port == current_port and is_same_host
