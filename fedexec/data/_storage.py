"""The file that `ClientData.save` writes.

It holds a line `fedexec clients VERSION CRC`, a line of JSON with that CRC-32, and the arrays'
little-endian bytes, each from a multiple of 64 so that it can be mapped in place.
"""

import json
import math
import os
import pathlib
import zlib
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from fedexec._atomic import replacing
from fedexec.data._schema import Schema
from fedexec.types import Array, describe

_MAGIC, _VERSION, _ALIGNMENT = b"fedexec clients", 1, 64


def write_clients(
    path: str | os.PathLike[str],
    ids: Sequence[Any],
    sizes: Array,
    examples: Any,
    schema: Schema | None,
) -> None:
    if not ids or len({*ids}) < len(ids):
        raise ValueError(f"Saving needs one or more distinct clients, got {describe(ids)}.")
    arrays: list[Array] = []
    header = {
        "ids": [*map(_plain, ids)],
        "sizes": sizes.tolist(),
        "examples": _to_json(examples, arrays),
        "schema": schema and schema.to_dict(),
    }
    line = json.dumps(header).encode() + b"\n"
    with replacing(pathlib.Path(path)) as file:
        file.write(b"%s %d %d\n%s" % (_MAGIC, _VERSION, zlib.crc32(line), line))
        for array in arrays:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(array.data)


def _plain(key: Any) -> str | int:
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int):
        raise TypeError(f"Saved ids and dict keys are text or integers, got {describe(key)}.")
    return key


def _to_json(tree: Any, arrays: list[Array]) -> dict[str, Any]:
    """Describes `tree`, and appends the bytes of its arrays to `arrays`."""
    if isinstance(tree, np.ndarray):
        arrays.append(np.ascontiguousarray(tree).reshape(-1).view(np.uint8))
        return {"dtype": tree.dtype.name, "shape": tree.shape, "crc": zlib.crc32(arrays[-1].data)}
    if type(tree) is dict:
        return {"dict": [(_plain(key), _to_json(part, arrays)) for key, part in tree.items()]}
    if type(tree) in (tuple, list):
        return {type(tree).__name__: [_to_json(part, arrays) for part in tree]}
    raise TypeError(
        f"Saved examples are arrays in tuples, lists and dicts, got a {type(tree).__name__}. "
        "Convert them with `map`."
    )


def read_clients(
    path: str | os.PathLike[str], verify: bool
) -> tuple[list[Any], list[int], Any, Schema | None]:
    damaged = f"{os.fspath(path)} is damaged"
    with open(path, "rb") as file:
        first = file.readline(64)
        if not first.startswith(_MAGIC):
            raise ValueError(f"{os.fspath(path)} was not written by ClientData.save.")
        version, _, checksum = first.removeprefix(_MAGIC).strip().partition(b" ")
        if version.isdigit() and int(version) > _VERSION:
            raise ValueError(
                f"{os.fspath(path)} has format {int(version)}, and this fedexec reads up to "
                f"{_VERSION}. Upgrade fedexec."
            )
        line = file.readline()
        if not version.isdigit() or checksum != b"%d" % zlib.crc32(line):
            raise ValueError(f"{damaged}: its header does not match its checksum.")
        position, mapped = file.tell(), np.memmap(file, mode="r")

    def from_json(node: dict[str, Any]) -> Any:
        nonlocal position
        if "dict" in node:
            return {key: from_json(part) for key, part in node["dict"]}
        for kind in (tuple, list):
            if kind.__name__ in node:
                return kind(map(from_json, node[kind.__name__]))
        dtype, start = jnp.dtype(node["dtype"]), position + -position % _ALIGNMENT
        position = start + math.prod(node["shape"]) * dtype.itemsize
        if position > len(mapped):
            raise ValueError(f"{damaged}: it is cut short.")
        if verify and zlib.crc32(mapped[start:position].data) != node["crc"]:
            raise ValueError(f"{damaged}: an array does not match its checksum.")
        return mapped[start:position].view(dtype).reshape(node["shape"])

    header = json.loads(line)
    schema = header["schema"] and Schema.from_dict(header["schema"])
    return header["ids"], header["sizes"], from_json(header["examples"]), schema
