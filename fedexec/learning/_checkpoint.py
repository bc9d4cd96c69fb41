"""Saving a state, and loading it again.

docs/learning.md describes the format.
"""

import itertools
import json
import os
import pathlib
import zipfile
import zlib
from typing import Any

import attrs
import numpy as np

from fedexec._atomic import replacing
from fedexec.learning._state import ClientStates, State
from fedexec.types import Array, Rows, StructType, Type, describe, from_member, to_member, type_of

FORMAT = 1
Path = str | os.PathLike[str]
# What zipfile and json raise for bytes that are cut short or changed.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, TypeError, OSError)


class CheckpointError(ValueError):
    """A checkpoint is damaged, from a newer version, or of another shape."""


def save(path: Path, state: State) -> None:
    """Writes a checkpoint. Until it is whole and on the disk, any earlier one at `path` stays."""
    (server_type, client_type), server = _types_of(state), attrs.evolve(state, client_states=None)
    stored = state.client_states or ClientStates(())
    manifest = {
        "format": FORMAT,
        "server": _layout(server_type),
        "client": _layout(client_type),
        "ids": [*map(_id_to_json, stored)],
    }
    members = {
        "server": [to_member(server, server_type)],
        "client": stored.members(stored),
    }
    with replacing(pathlib.Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("manifest.json"), json.dumps(manifest))
        for part, rows in members.items():
            for number in range(len(manifest[part])):  # type: ignore[arg-type]
                with archive.open(f"{part}/{number}", "w", force_zip64=True) as entry:
                    for row in rows:
                        entry.write(np.ravel(row[number]).view(np.uint8).data)


def load(path: Path, like: State) -> State:
    """Reads a checkpoint into the structure of `like`, such as `process.initialize()`."""
    server_type, client_type = _types_of(like)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(archive.read("manifest.json"))
                _check(path, manifest, server=_layout(server_type), client=_layout(client_type))
                ids = [*map(_id_from_json, manifest["ids"])]
                (server,) = _read(archive, manifest, "server", server_type, 1)
                clients = _read(archive, manifest, "client", client_type, len(ids))
        except CheckpointError:
            raise
        except (*_DAMAGE, ValueError) as error:
            message = f"{path} is damaged, or is no fedexec checkpoint: {error}"
            raise CheckpointError(message) from error
    state: State = from_member(server, server_type)
    if like.client_states is None:
        return state
    kept = zip(ids, (tuple(map(np.array, member)) for member in clients), strict=True)
    return attrs.evolve(state, client_states=ClientStates(like.client_states.initial).updated(kept))


def _types_of(state: State) -> tuple[Type, Type]:
    if not isinstance(state, State):
        raise TypeError(f"Expected a State, such as process.initialize(), got {describe(state)}.")
    stored = state.client_states
    client_type = StructType([]) if stored is None else stored.type
    return type_of(attrs.evolve(state, client_states=None)), client_type


def _layout(value_type: Type) -> list[dict[str, Any]]:
    leaves: dict[str, Any] = {}
    for path, leaf in zip(value_type.paths, value_type.leaves, strict=True):
        name = path.removeprefix(".")
        while name in leaves:  # A key may have a dot in it.
            name += "'"
        leaves[name] = {"path": name, "dtype": str(leaf.dtype), "shape": [*leaf.shape]}
    return [*leaves.values()]


def _check(path: Path, manifest: dict[str, Any], **expected: list[dict[str, Any]]) -> None:
    if manifest["format"] > FORMAT:
        raise CheckpointError(
            f"{path} has format {manifest['format']}, and this fedexec reads up to {FORMAT}. "
            "Upgrade fedexec."
        )

    def show(leaf: Any) -> str:
        return "nothing" if leaf is None else "`{path}` of {dtype}{shape}".format(**leaf)

    def by_path(leaves: list[dict[str, Any]]) -> dict[str, Any]:
        return {leaf["path"]: leaf for leaf in leaves}

    for part, leaves in expected.items():
        saved, wanted = by_path(manifest[part]), by_path(leaves)
        for name in itertools.chain(wanted, saved):
            if saved.get(name) != wanted.get(name):
                raise CheckpointError(
                    f"{path} is of another shape: its {part} state has {show(saved.get(name))} "
                    f"where `like` has {show(wanted.get(name))}."
                )


def _read(
    archive: zipfile.ZipFile, manifest: dict[str, Any], part: str, value_type: Type, count: int
) -> Rows:
    """Leaves go by path, as the order of a dict's keys does not matter."""
    numbers = {leaf["path"]: number for number, leaf in enumerate(manifest[part])}

    def column(entry: dict[str, Any], leaf: Any) -> Array:
        raw, stored = archive.read(f"{part}/{numbers[entry['path']]}"), leaf.stored()
        return np.frombuffer(raw, stored.dtype).reshape(count, *stored.shape)

    return Rows(tuple(map(column, _layout(value_type), value_type.leaves)), count)


def _id_to_json(id_: Any) -> Any:
    if type(id_) is tuple:
        return [*map(_id_to_json, id_)]
    plain = id_.item() if isinstance(id_, np.number | np.bool_) else id_
    if not isinstance(plain, str | int | float):
        raise TypeError(
            f"A checkpoint holds ids that are text, numbers or tuples of them, got {describe(id_)}."
        )
    return plain


def _id_from_json(id_: Any) -> Any:
    return tuple(map(_id_from_json, id_)) if isinstance(id_, list) else id_
