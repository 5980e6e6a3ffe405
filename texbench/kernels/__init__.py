"""The SIMD compiler, the Numba helpers and the chi-square distance."""
