"""In-place Cholesky routines that release the GIL, so that splits are fitted in parallel.

The functions of `scipy.linalg` hold the GIL, and those of `numpy.linalg` copy the matrix twice.
These call the same LAPACK routines through `scipy.linalg.cython_lapack`.
"""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address
from numpy import ndarray as Array


def factorize_cholesky(matrix: Array) -> Array:
    """Return the lower triangular L with ``L @ L.T == matrix``, overwriting the symmetric `matrix`.

    Raise `numpy.linalg.LinAlgError` if `matrix` is not positive definite.
    """
    factor = np.require(matrix, float, ["C", "W"])
    _call_lapack("dpotrf", b"U", len(factor), factor, len(factor))
    factor[~np.tri(len(factor), dtype=bool)] = 0
    return factor


def solve_cholesky(factor: Array, targets: Array) -> Array:
    """Return the X with ``factor @ factor.T @ X == targets``, for 2-D `targets`."""
    solution, size = np.array(targets, float, order="F"), len(factor)
    _call_lapack("dpotrs", b"U", size, solution.shape[1], factor, size, solution, size)
    return solution


def invert_factor(factor: Array) -> Array:
    """Overwrite the result of `factorize_cholesky` with its inverse, and return it."""
    _call_lapack("dtrtri", b"U", b"N", len(factor), factor, len(factor))
    return factor


def _call_lapack(name: str, *arguments: bytes | int | Array) -> None:
    """Call a routine with pointers to `arguments` and to its status code.

    LAPACK is column-major, so its upper triangle ("U") is the lower one of a C-contiguous array.
    """
    status = np.zeros(1, np.intc)
    arrays = [np.asarray(item, np.intc if isinstance(item, int) else None) for item in arguments]
    pointers = [array.ctypes.data for array in (*arrays, status)]
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))(address)(*pointers)
    if status[0]:
        raise np.linalg.LinAlgError(f"{name} returned info={status[0]}")
