"""Compilation, caching and intrinsics shared by the Numba kernels."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast, override

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numpy import ndarray as Array

# Numba's type annotations omit the calling convention of intrinsics.
_intrinsic = cast(Callable[[Callable[..., Any]], Callable[..., Any]], numba.extending.intrinsic)


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first call, releasing the GIL so that threads run it in parallel."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no cache directory is writable
        compiled._cache = _FaultTolerantCache(function)  # type: ignore[attr-defined]
    return compiled


class _FaultTolerantCache(FunctionCache):
    """A Numba cache that recompiles instead of failing on a corrupt file or a full disk."""

    @override
    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling can raise any exception type
            with suppress(OSError):
                self.flush()
            return None

    @override
    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


class ObjectCodeCache:
    """A best-effort cache of LLVM object code, stored in Numba's cache directory."""

    def __init__(self, *source: object) -> None:
        self.name = hashlib.sha256(repr(source).encode()).hexdigest() + ".o"

    def load(self, module: object) -> bytes | None:
        """Return the cached object code, or None if it is missing or fails its checksum."""
        with suppress(OSError, RuntimeError):
            content = (_get_cache_directory() / self.name).read_bytes()
            if content[:32] == hashlib.sha256(content[32:]).digest():
                return content[32:]
        return None

    def save(self, module: object, code: bytes) -> None:
        """Write the object code with its SHA-256 checksum, ignoring I/O errors."""
        with suppress(OSError, RuntimeError):
            (_get_cache_directory() / self.name).write_bytes(hashlib.sha256(code).digest() + code)


@cache
def _get_cache_directory() -> Path:
    return Path(FunctionCache(compile_kernel).cache_path)


@_intrinsic
def call_function(_: Any, address: Any, arguments: Any) -> Any:
    """Call the `SimdFunction` at `address` with a tuple of addresses and integers."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        words = [
            context.cast(builder, builder.extract_value(values[1], i), numba_type, types.int64)
            for i, numba_type in enumerate(arguments)
        ]
        function = ir.FunctionType(ir.VoidType(), [word.type for word in words])
        builder.call(builder.inttoptr(values[0], function.as_pointer()), words)

    return types.void(types.int64, arguments), generate_code


@_intrinsic
def copy_elements(_: Any, source: Any, start: Any, target: Any, offset: Any, count: Any) -> Any:
    """Copy `source[start : start + count]` to `target[offset : offset + count]`.

    The arrays must be contiguous and of one dtype. Numba's slice assignment is several times
    slower.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [
            builder.gep(context.make_array(numba_type)(context, builder, array).data, [index])
            for numba_type, array, index in [
                (target, values[2], values[3]),
                (source, values[0], values[1]),
            ]
        ]
        cgutils.raw_memcpy(builder, pointers[0], pointers[1], values[4], source.dtype.bitwidth // 8)

    return types.void(source, types.intp, target, types.intp, types.intp), generate_code


@compile_kernel
def allocate_aligned(size: int, like: Array) -> Array:
    """Allocate a zero-filled, cache-line-aligned array with the dtype of `like`."""
    memory = np.zeros(size + 64, like.dtype)
    return memory[-np.intp(memory.ctypes.data) % 64 // like.itemsize :][:size]
