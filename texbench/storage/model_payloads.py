"""Objects of unregistered types, as skops archives.

skops records module paths and attribute names. For texbench's classes and their subclasses, a
stored payload has ``texbench.TYPE`` and ``@FIELD`` instead, with the registry's names.
"""

import io
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self
from zipfile import ZipFile

import numpy as np
from numpy import ndarray as Array

import texbench
from texbench._utils.errors import InputError
from texbench.storage.archive import MIB, check_format, check_size
from texbench.storage.estimator_registry import REGISTRY, get_fields, get_type_name

MAX_SCHEMA_BYTES = 256 * MIB

type Node = dict[str, Any]
type TrustCheck = Callable[[list[str]], None]  # raises InputError for an untrusted name


class SkopsArchive:
    """An editable skops archive: its parsed schema.json and its other members."""

    def __init__(self, content: bytes) -> None:
        with ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            check_format(
                sum(member.file_size for member in members) <= len(content)
                and not any(member.compress_type for member in members),
                "a skops payload has compressed members; expected an uncompressed zip file",
            )
            check_size("schema.json", archive.getinfo("schema.json").file_size, MAX_SCHEMA_BYTES)
            self.members = {member.filename: archive.read(member) for member in members}
        self.schema = json.loads(self.members.pop("schema.json"))

    @classmethod
    def from_object(cls, value: object) -> Self:
        """Serialize `value` under the stored names. Raise InputError if it would not load."""
        import skops.io  # the import takes seconds

        try:
            content = skops.io.dumps(value)
            skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
        except Exception as error:  # skops raises many exception types
            raise InputError(
                f"{type(value).__name__} cannot be saved ({error}); it must contain only arrays,"
                " built-in values, and module-level classes and functions"
            ) from None
        archive = cls(content)
        for _, node in archive.iterate_nodes():
            if (target := resolve_node(node)) is None:
                continue
            if isinstance(target, type):
                rename_state(node, {v.attribute: f"@{k}" for k, v in get_fields(target).items()})
            if node["__module__"].startswith("texbench."):
                public_name = node["__class__"] if node["__class__"] in texbench.__all__ else None
                if name := get_type_name(target) or public_name:
                    node.update(__module__="texbench", __class__=name)
        return archive

    def to_bytes(self) -> bytes:
        """Return the archive as an uncompressed zip file."""
        with ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("schema.json", json.dumps(self.schema))
            for name, content in self.members.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    def iterate_nodes(self) -> Iterator[tuple[str, Node]]:
        """Yield each node with its path, parents first. A node may be edited when it is yielded."""
        pending = [("", self.schema)]
        while pending:
            path, value = pending.pop()
            if isinstance(value, dict) and isinstance(value.get("__loader__"), str):
                yield path, value
            children = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{path}/{k}", v) for k, v in children if isinstance(v, dict | list)]

    def get_modules(self) -> set[str]:
        """Return the top-level modules that the payload names."""
        return {str(node.get("__module__")).partition(".")[0] for _, node in self.iterate_nodes()}

    def get_arrays(self) -> dict[str, Array]:
        """Return the numeric arrays by node path, with one per field of a structured array."""
        arrays = {}
        for path, node in self.iterate_nodes():
            if node["__loader__"] == "NdArrayNode" and "file" in node:
                array = np.load(io.BytesIO(self.members[node["file"]]), allow_pickle=False)
                for name in array.dtype.names or [""]:
                    arrays[f"{path}/{name}"] = array[name] if name else array
        return {path: array for path, array in arrays.items() if array.dtype.kind in "biuf"}

    def load_object(self, check_trust: TrustCheck, fitted: bool = True) -> Any:
        """Deserialize the object, after passing its non-default type names to `check_trust`.

        If `fitted` is false, scikit-learn estimators are restored without their fitted attributes.
        """
        import skops.io

        check_trust([])  # imports the trusted plug-ins, for resolve_node
        for _, node in self.iterate_nodes():
            target: Any = resolve_node(node)
            if node.get("__module__") == "texbench":
                node.update(__module__=target.__module__, __class__=target.__name__)
            if isinstance(target, type):
                rename_state(node, {f"@{k}": v.attribute for k, v in get_fields(target).items()})
            if not fitted and "_sklearn_version" in (state := _get_state(node)):
                rename_state(node, {key: None for key in state if key != key.strip("_")})
        content = self.to_bytes()
        untrusted_types = skops.io.get_untrusted_types(data=content)
        check_trust(untrusted_types)
        # Version mismatch warnings are redundant, because model_upgrades.py verifies the outputs.
        with warnings.catch_warnings(action="ignore"):
            return skops.io.loads(content, trusted=untrusted_types)


def resolve_node(node: Node) -> object:
    """Return the class or function that `node` names, or None if its module is not imported."""
    module, name = node.get("__module__", ""), node.get("__class__", "")
    if module == "texbench":
        check_format(
            name in REGISTRY or name in texbench.__all__, f"texbench.{name} does not exist"
        )
        return REGISTRY[name].cls if name in REGISTRY else getattr(texbench, name)
    return vars(sys.modules[module]).get(name) if module in sys.modules else None


def _get_state(node: Node) -> dict[str, Node]:
    content = node.get("content", {}) if node["__loader__"] == "ObjectNode" else {}
    return content["content"] if content.get("__loader__") == "DictNode" else {}


def rename_state(node: Node, names: dict[str, str] | dict[str, None]) -> None:
    """Rename the state keys of the object `node` in place, by the old-to-new mapping `names`.

    A new name of None deletes the key.
    """
    if names and (state := _get_state(node)):
        renamed = ((names.get(key, key), value) for key, value in state.items())
        node["content"]["content"] = {key: value for key, value in renamed if key is not None}
