"""Digests of the code that can affect a result: texbench, its libraries, and plug-ins."""

import ast
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType
from typing import TypedDict

import texbench
from texbench._utils.hashing import compute_digest
from texbench.descriptors.base import Descriptor, is_plain_value

type Code = type | Callable[..., object]

_PACKAGE = Path(texbench.__file__).parent
_LIBRARIES = "numpy scipy numba scikit-learn scikit-image pillow imagecodecs tifffile hydra-core"
_VERSIONED_MODULES = {"texbench", "numpy", "scipy", "sklearn", "skimage", *sys.stdlib_module_names}
_SCAN_DEPTH = 3  # subdirectory levels beside a plug-in that are hashed even if not imported
# Entries that Python adds to a class's dict. They vary with its line number or with introspection;
# `__annotate_func__` holds that whole dict in its closure.
_CLASS_METADATA = {
    "__annotate_func__",
    "__annotations_cache__",
    "__firstlineno__",
    "__slotnames__",
    "_abc_impl",
}


class Plugin(TypedDict):
    """The digest and the location of a plug-in module."""

    digest: str
    import_directory: str | None  # None if the module is installed or has no file
    installed: bool


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of texbench, Python and the libraries that can affect a result."""
    versions = {"texbench": texbench.__version__, "python": sys.version.split()[0]}
    return versions | {name: version(name) for name in _LIBRARIES.split()}


def get_dependencies(descriptor: Descriptor) -> dict[str, dict[str, str]]:
    """Return the manifest field `depends_on` for `descriptor`, or {} if it has no dependencies."""
    dependencies = descriptor.depends_on()
    return {"depends_on": dependencies} if dependencies else {}


@cache
def compute_source_digest() -> str:
    """Hash texbench's source files, except those of `reporting`."""
    return _hash_files(path for path in _PACKAGE.rglob("*.py") if path.parent.name != "reporting")


@cache
def compute_environment_digest() -> str:
    """Hash the names and versions of all installed distributions, which a plug-in can import."""
    paths = Path(sysconfig.get_path("purelib")).glob("*.dist-info")
    return compute_digest(sorted(path.name for path in paths))


def find_plugin_code(referenced_code: Iterable[Code]) -> dict[str, list[Code]]:
    """Group the plug-in entries of `referenced_code` and their bases by top-level module."""
    code_by_module: dict[str, list[Code]] = {}
    for code in referenced_code:
        for base in getattr(code, "__mro__", [code]):
            module = (getattr(base, "__module__", None) or "builtins").partition(".")[0]
            if module not in _VERSIONED_MODULES:
                code_by_module.setdefault(module, []).append(base)
    return code_by_module


def inspect_plugin(module: str, referenced_code: list[Code]) -> Plugin:
    """Return the location and source digest of the plug-in `module`.

    If it has no source file, the digest is that of the bytecode of `referenced_code`.
    """
    paths = [] if module == "__main__" else _find_module_paths(module)
    if not paths:
        digest = compute_digest(*map(compute_bytecode_digest, referenced_code))
        return Plugin(digest=digest, import_directory=None, installed=False)
    if _is_installed(paths[0]):
        return Plugin(
            digest=_hash_files(_list_source_files(paths)), import_directory=None, installed=True
        )
    directory = paths[0].parent
    files = _find_imported_files(module) | set(_scan_code_files(directory, _SCAN_DEPTH))
    return Plugin(digest=_hash_files(files), import_directory=str(directory), installed=False)


def _find_module_paths(module: str) -> list[Path]:
    """Return the file of the top-level `module`, or its directories if it is a package."""
    try:
        spec = find_spec(module)
    except ImportError, ValueError:
        return []
    if spec and spec.submodule_search_locations:
        return [Path(directory).absolute() for directory in spec.submodule_search_locations]
    return [Path(spec.origin).absolute()] if spec and spec.origin and spec.has_location else []


def _list_source_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])]


def _find_imported_files(module: str) -> set[Path]:
    """Return the uninstalled files that `module` imports transitively, also inside functions."""
    files, visited, pending = set(), {module, *_VERSIONED_MODULES}, [module]
    while pending:
        paths = _find_module_paths(pending.pop())
        for file in _list_source_files(path for path in paths if not _is_installed(path)):
            files.add(file)
            with suppress(SyntaxError, ValueError, OSError):
                names = set(_iterate_imports(ast.parse(file.read_bytes()))) - visited
                pending += names
                visited |= names
    return files


def _iterate_imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _scan_code_files(directory: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        for entry in os.scandir(directory):
            if entry.name.endswith((".py", *EXTENSION_SUFFIXES)):
                yield Path(entry.path)
            elif depth and entry.is_dir() and not entry.name.startswith("."):
                path = Path(entry.path)
                if not _is_installed(path) and not (path / "pyvenv.cfg").exists():
                    yield from _scan_code_files(path, depth - 1)


def _is_installed(path: Path) -> bool:
    roots = str(_PACKAGE), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    return any(map(path.is_relative_to, roots)) or "site-packages" in path.parts


def _hash_files(files: Iterable[Path]) -> str:
    return compute_digest(*(path.read_bytes() for path in sorted(files) if path.is_file()))


def is_importable(code: Code) -> bool:
    """Return whether `code` is importable: not a lambda, local, or defined in `__main__`."""
    return getattr(code, "__module__", "") != "__main__" and "<" not in code.__qualname__


def compute_bytecode_digest(code: Code) -> str:
    """Hash the bytecode of `code`, and the definitions and values in its module that it uses."""
    visited: list[object] = []

    def flatten_value(value: object) -> Iterator[object]:
        value = getattr(value, "fget", value) if isinstance(value, property) else value
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if isinstance(value, CodeType):
            yield from (value.co_code, value.co_names)
            children = list(value.co_consts)
        elif isinstance(value, type | FunctionType):
            if value.__module__ != code.__module__ or value in visited:
                return
            visited.append(value)
            children = _list_members(value)
        elif isinstance(value, dict):
            children = [item for pair in value.items() for item in pair]
        elif isinstance(value, slice):  # the compiler folds `[1:3]` into one constant
            children = ["slice", value.start, value.stop, value.step]
        elif isinstance(value, frozenset):  # iteration order depends on the hash seed
            yield sorted(compute_digest(*flatten_value(element)) for element in value)
            return
        elif isinstance(value, tuple) and not is_plain_value(value):
            children = [len(value), *value]
        elif isinstance(value, bytes | complex):
            yield value
            return
        else:
            yield value if is_plain_value(value) else type(value).__name__
            return
        for item in children:
            yield from flatten_value(item)

    return compute_digest(*flatten_value(code))


def _list_members(code: type | FunctionType) -> list[object]:
    if isinstance(code, type):
        members = (value for name, value in vars(code).items() if name not in _CLASS_METADATA)
        return [*code.__bases__, *members]
    global_values = [code.__globals__.get(name) for name in _list_referenced_names(code.__code__)]
    closure_values = [cell.cell_contents for cell in code.__closure__ or ()]
    return [code.__code__, code.__defaults__, code.__kwdefaults__, *global_values, *closure_values]


def _list_referenced_names(code: CodeType) -> list[str]:
    constants = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for item in constants for name in _list_referenced_names(item))]
